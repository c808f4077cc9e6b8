"""What a hook adds to a tool call, against starting Python and defining one pydantic model.

    python benchmarks/hook.py [ROUNDS]

Each is a whole process, with compiled bytecode as in an installed wheel, under the policy of examples/coding-agent.
They take turns, and the medians are compared.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

EXAMPLE = Path(__file__).parents[1] / "examples/coding-agent/policy.yaml"
BASELINE = "from pydantic import BaseModel\nclass Call(BaseModel):\n    tool: str\n"
GUARD = "guards: {secrets: {check: no_secrets, stages: [tool_call]}}\n"


def timed(command, stdin, expected, environment):
    """Seconds of CPU, and on the clock."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    said = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, check=True).stdout
    clock, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if expected not in said or (said and not expected):
        sys.exit(f"{command} answered {said!r}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, clock


def jobs_in(root):
    """For each name: a command, its input, and what it must answer."""
    policy = EXAMPLE.read_text().replace("mode: monitor", "mode: enforce")
    (root / "policy.yaml").write_text(policy)
    (root / "guarded.yaml").write_text(policy + GUARD)

    def hook(tool, arguments, expected, event="PreToolUse", policy="policy.yaml"):
        fields = {"hook_event_name": event, "tool_name": tool, "tool_input": arguments, "tool_response": {}}
        command = [sys.executable, "-P", "-m", "handrail", "hook", "claude-code", "--policy", str(root / policy)]
        return command, json.dumps({**fields, "cwd": str(root), "tool_use_id": "call_1"}), expected

    return {
        "Python and one pydantic model": ([sys.executable, "-c", BASELINE], "", ""),
        "Before a read": hook("Read", {"file_path": str(root / "src/app.py")}, '"allow"'),
        "Before a command": hook("Bash", {"command": "git status && pytest -q tests | tail"}, '"allow"'),
        "Before a command that is denied": hook("Bash", {"command": "cat .env"}, "read.deny"),
        "After a command": hook("Bash", {"command": "git status"}, "", event="PostToolUse"),
        "Before a command, with a guard": hook("Bash", {"command": "git status"}, '"allow"', policy="guarded.yaml"),
    }


def main(rounds=21):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as bytecode:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        jobs = jobs_in(Path(root))
        # The first round compiles the bytecode and makes the store.
        taken = [[timed(*job, environment) for job in jobs.values()] for _ in range(rounds + 1)][1:]
    medians = [[median(each) for each in zip(*times, strict=True)] for times in zip(*taken, strict=True)]
    base_cpu, base_clock = medians[0]
    print("| Process | CPU, ms | Ratio | Clock, ms | Ratio |\n|---|---|---|---|---|")
    for name, (cpu, clock) in zip(jobs, medians, strict=True):
        print(f"| {name} | {cpu * 1e3:.0f} | {cpu / base_cpu:.2f} | {clock * 1e3:.0f} | {clock / base_clock:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
