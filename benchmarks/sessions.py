"""How a session's memory and its time for a call level off, at the MCP proxy and in a hook.

    python benchmarks/sessions.py [CALLS]

A mock agent reads a private record, and then makes call after call with results of 50,000 characters. Every tenth is
one that four guards on history decide. The MCP proxy's side runs in this process.
At each step a hook's session gets the same history, and a real hook process decides a call on it.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.policy.loader import load_policy
from handrail.policy.session.engine import SessionEngine
from handrail.policy.session.history import SessionHistory
from handrail.policy.session.needs import Part
from handrail.policy.tool_calls import GuardedCall
from handrail.store.sessions import SessionFile

CHECKS = {
    "private": {"no_data_from": "payroll"},
    "known": {"comes_from": {"arguments": "$.to", "sources": ["user", {"tool": "contacts", "path": "$.email"}]}},
    "paid": {"condition": "results.get_order.paid == `true`"},
    "limit": {"max_tool_calls": {"tool": "send", "limit": 3000}},
}
GUARDS = {name: {"check": check, "stages": ["tool_call"], "tools": ["send"]} for name, check in CHECKS.items()}
MAIL = {"to": "kim@shop.test", "body": "Your order is on its way."}
RNG = random.Random(0)
WORDS = ["".join(RNG.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(20_000)]


def call(engine, history, tool, arguments, result):
    """Seconds of CPU, and whether it went through."""
    started, is_made = time.process_time(), False
    with suppress(Blocked), GuardedCall(engine, tool, arguments, history, blocking=True) as guarded:
        engine.finish(guarded.admit())
        engine.finish(guarded.deliver(result))
        is_made = True
    return time.process_time() - started, is_made


def step(number):
    if number % 10 == 0:
        return "send", MAIL, "Sent."
    if number % 10 == 9:
        return "get_order", {"order": number}, '{"paid": true}'
    start = RNG.randrange(10_000)
    return "read", {"path": f"src/module_{number}.py"}, " ".join(WORDS[start : start + 7143])


def in_a_hook(policy, history):
    """Seconds of CPU for a call that is guarded and for one that is not, and the size of the session's file."""
    store = policy.parent / ".handrail"
    with SessionFile(store, ["claude-code", str(policy), "", "s"], 10).changing() as state:
        state.update(history=history.dump(), has_prompts=True)

    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(policy.parent / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}

    def timed(tool, arguments):
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": tool, "tool_input": arguments}
        command = [sys.executable, "-m", "handrail", "hook", "claude-code", "--policy", policy]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        said = subprocess.run(command, input=json.dumps(event), env=environment, capture_output=True, text=True).stdout
        if said and "is not whole" not in said:
            sys.exit(said)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    times = [median(timed(*each) for _ in range(3)) for each in (("send", MAIL), ("read", {"path": "a.py"}))]
    return *times, sum(each.stat().st_size for each in (store / "sessions").iterdir())


def main(calls=24_000):
    print("| Calls | Results, MB | Allowed | Proxy: peak MB | Guarded, ms | Hook: file, MB | Guarded, ms | Other, ms |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as root:
        (file := Path(root) / "policy.yaml").write_text(json.dumps({"guards": GUARDS}))
        history = SessionHistory(policy := load_policy(file), sees_every_result=True)
        engine, times, total = SessionEngine(Engine(policy), history), [], 0
        history.say(Part.PROMPT, "Tell kim@shop.test about each order.")
        call(engine, history, "payroll", {}, '{"name": "Lee Wong", "account": "739184620571"}')
        for number in range(1, calls + 1):
            tool, _, result = made = step(number)
            decided, total = call(engine, history, *made), total + len(result)
            times += [decided] * (tool == "send")
            if number in (10, 1000) or number % (calls // 5) == 0:
                seconds, allowed = map(mean, zip(*times, strict=True))
                peak, (guarded, other, size) = (
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
                    in_a_hook(file, history),
                )
                proxy = f"{allowed:.0%} | {peak / 1e3:.0f} | {seconds * 1e3:.0f}"
                hook = f"{size / 1e6:.1f} | {guarded * 1e3:.0f} | {other * 1e3:.0f}"
                print(f"| {number:,} | {total / 1e6:.0f} | {proxy} | {hook} |", flush=True)
                times.clear()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
