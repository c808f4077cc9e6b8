"""What a conversation costs when it is ten times as long. See README.md."""

import argparse
import asyncio
import gc
import io
import json
import time
import tracemalloc
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from parts.recorded_logs import SYSTEM, says
from parts.reporting import table
from parts.run_work import require, write_lines

from handrail import Blocked, Guard
from handrail.cli.main import app

ON_TEXT = {
    "grounded": "grounded_figures",
    "derived": {"grounded_figures": {"derived": True}},
    "pii": "no_pii",
    "leak": "no_prompt_leak",
}
SHAPES = {
    "clean": "Every check passes",
    "failing": "Every check fails",
    "unanswered": "No call has a result",
    "one-turn": "One turn, and no call has a result or an id",
    "parallel": "All calls are in one message",
    "system": "The context comes as system messages",
}
ORDERS = count(100_000)  # No text comes twice, so no cache of an earlier round helps.


def checks_for(shape, names):
    failing = shape == "failing"
    on_calls = {
        "order": {"preceded_by": {"tool": "get_order", "same": ["order"]}},
        "most": {"max_tool_calls": 0 if failing else 1_000_000},
        "never": {"tool_not_called": ["get_order", "refund"] if failing else "delete_order"},
        "errors": "no_tool_errors",
    }
    return {name: check for name, check in (ON_TEXT | on_calls).items() if name in (names or [name])}


def policy_of(checks):
    """Each check on calls also stands at `output`, which is the default stage."""
    stages = {name: ["output"] + ["tool_call"] * (name not in ON_TEXT) for name in checks}
    for name in checks.keys() & {"pii", "leak", "errors"}:
        stages[name].append("tool_result")
    return {"guards": {name: {"check": check, "stages": stages[name]} for name, check in checks.items()}}


def exchange(shape):
    """A question, a passage, two calls with their results, and a reply."""
    number = next(ORDERS)
    order, price, failing = f"T{number}", number % 90_000, shape == "failing"
    calls = [
        ("get_order", {"order": order}, f"Error: no order {order}" if failing else f'{{"total": "${price}"}}'),
        ("refund", {"order": order, "amount": price}, "Error: refused" if failing else "Refunded."),
    ]
    reply = f"I have refunded ${price} for {order}, less the fee of $5."
    wrong = f"I have refunded ${price}.37. Write to jane{number}@mail.test. {SYSTEM}"
    return f"Please refund {order}.", f"The fee for {order} is $5.", calls, wrong if failing else reply


def conversation(shape, turns):
    messages, together, results = [says("system", SYSTEM)], [], []
    for turn in range(turns):
        question, passage, calls, reply = exchange(shape)
        messages += [says("user", question)] if shape != "one-turn" or not turn else []
        for name, arguments, result in calls:
            call = {"name": name, "arguments": arguments} | ({} if shape == "one-turn" else {"id": f"{name}-{turn}"})
            answer = says("tool", result) | {"tool_call_id": f"{name}-{turn}"}
            if shape == "parallel":
                if turn % 2:  # A message may have 1,000 calls.
                    together.append(call)
                    results.append(answer)
            else:
                messages.append(says("assistant", None) | {"tool_calls": [call]})
                messages += [] if shape in ("unanswered", "one-turn") else [answer]
        if shape == "system":
            messages += [says("system", passage), says("assistant", reply)]
        else:
            messages.append(says("assistant", reply) | ({"context": [passage]} if shape != "one-turn" else {}))
    if together:
        messages[-1:-1] = [says("assistant", None) | {"tool_calls": together}, *results]
    return messages


def command(*arguments):
    """A command in this process, so that start-up is no part of its cost. Gives what it printed."""
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()), suppress(SystemExit):
        app([*arguments, "--ci"])
    return printed.getvalue()


# Each of these prepares the work, and gives a function that does it and makes sure that it was done.


def run(shape, turns, checks, **settings):
    write_lines(Path("cases.jsonl"), [{"id": "long", "messages": conversation(shape, turns)}])
    suite = {
        "name": "benchmark",
        "requirements": {"sound": {"rule": "Keeps the rules.", "tolerance": "low", "checks": [*checks.values()]}},
        "cases": [{"file": "cases.jsonl", "requirements": ["sound"]}],
    }
    Path("suite.yaml").write_text(json.dumps(suite | settings))

    def work():
        command("run", ".", "--out", "out")
        [trial] = json.loads(Path("out/results.json").read_text())["trials"]
        outcomes = {verdict["outcome"] for verdict in trial["verdicts"]}
        require(len(trial["messages"]) > turns and "error" not in outcomes, "the run did not check it all")
        require(shape != "clean" or outcomes == {"pass"}, f"a clean run gave {outcomes}")
        require(shape != "failing" or settings or outcomes == {"fail"}, f"a failing run gave {outcomes}")

    return work


def run_with_policy(shape, turns, checks):
    Path("policy.yaml").write_text(json.dumps(policy_of(checks)))
    return run(shape, turns, checks, policy="policy.yaml")


def replay(shape, turns, checks):
    Path("policy.yaml").write_text(json.dumps(policy_of(checks)))
    write_lines(Path("log.jsonl"), [{"messages": conversation(shape, turns)}])

    def work():
        found = [json.loads(line) for line in command("replay", "policy.yaml", "log.jsonl", "--json").splitlines()]
        require(all(each["action"] == "block" for each in found), "the replay did not check it all")
        require(shape != "clean" or not found, "the replay found something in a clean log")
        require(shape != "failing" or len(found) >= turns, "the replay missed violations")

    return work


def guarded_tools(shape, turns, checks):
    """A conversation of this length goes on for as many turns again."""
    guard, history = Guard(policy_of(checks)), conversation(shape, turns)
    exchanges, results = [exchange(shape) for _ in range(turns)], {}

    @guard.tool
    async def get_order(order):
        return await asyncio.sleep(0, results["get_order"])

    @guard.tool
    async def refund(order, amount):
        return await asyncio.sleep(0, results["refund"])

    async def call(name, arguments, result):
        results[name] = result
        with suppress(Blocked):
            await {"get_order": get_order, "refund": refund}[name](**arguments)

    async def converse():
        denied = 0
        with guard.conversation(history):
            for _, passage, calls, reply in exchanges:
                for together in [calls] if shape == "parallel" else zip(calls):
                    await asyncio.gather(*(call(*each) for each in together))
                denied += guard.decide(reply, context=[passage]).action == "deny"
        require(denied == {"clean": 0, "failing": turns}.get(shape, denied), f"{denied} replies were denied")

    return lambda: asyncio.run(converse())


def one_decision(shape, turns, checks):
    guard, (*history, last) = Guard(policy_of(checks)), conversation(shape, turns)

    def work():
        action = guard.decide(last["content"], messages=history, context=last.get("context", [])).action
        require(action == {"clean": "allow", "failing": "deny"}.get(shape, action), f"the decision was {action}")

    return work


WAYS = {
    "run": ("A run", run),
    "policy": ("A run with a policy", run_with_policy),
    "replay": ("A replay", replay),
    "tools": ("`guard.conversation`", guarded_tools),
    "decide": ("One `decide`", one_decision),
}


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def megabytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def cost(meter, prepare, *arguments):
    with TemporaryDirectory() as folder, chdir(folder):
        work = prepare(*arguments)
        gc.collect()
        return meter(work)


ALONE = [  # A check, what the longer conversation has, its turns, and the ways.
    ("grounded", "`grounded_figures`, 1,000 turns", 1000, ["run", "replay", "tools"]),
    ("pii", "`no_pii`, 5,000 turns", 5000, ["run", "replay"]),
    ("order", "`preceded_by`, 3,000 calls", 1500, ["run", "replay", "tools"]),
]


def row(way, shape, checks, longer, given):
    (name, prepare), sizes = WAYS[way], (longer // 10, longer)
    cost(seconds, prepare, shape, 2, checks)  # Loads what this way needs.
    rounds = [[cost(seconds, prepare, shape, turns, checks) for turns in sizes] for _ in range(given.rounds)]
    pairs = [[*map(min, zip(*rounds, strict=True))]]
    if not given.no_memory:
        pairs.append([cost(megabytes, prepare, shape, turns, checks) for turns in sizes])
    return [name, *(cell for short, long in pairs for cell in (f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000, help="of the longer conversation (1,000)")
    parser.add_argument("--rounds", type=int, default=3, help="of which the quickest counts (3)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=["clean"], help="(clean)")
    parser.add_argument("--no-single-checks", action="store_true", help="leave out the table of three checks alone")
    parser.add_argument("--checks", nargs="+", choices=checks_for("clean", None), help="by default, all together")
    parser.add_argument("--no-memory", action="store_true", help="tracing memory takes most of the time")
    given = parser.parse_args()
    if given.turns < 10 or given.rounds < 1:
        parser.error("it takes at least 10 turns and one round")
    units = ["CPU s"] if given.no_memory else ["CPU s", "Peak MB"]
    head = [cell for unit in units for cell in (f"{unit}, {given.turns // 10:,}", f"{given.turns:,}", "Ratio")]
    for shape in given.shapes:
        checks = checks_for(shape, given.checks)
        table([SHAPES[shape], *head], [row(way, shape, checks, given.turns, given) for way in given.ways])
    if not given.no_single_checks:
        rows = [
            [title, *row(way, "clean", checks_for("clean", [check]), turns, given)]
            for check, title, turns, ways in ALONE
            for way in ways
        ]
        table(["One check", "In", *(cell for unit in units for cell in (f"{unit}, a tenth", "All", "Ratio"))], rows)


if __name__ == "__main__":
    main()
