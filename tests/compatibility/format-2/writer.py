"""The program that wrote the stores, results and reviews beside it, in a copy of this folder without them."""

import os
import subprocess
import sys
from contextlib import suppress

from handrail import Approvals, Blocked, Guard, Receipts


def handrail(*arguments, **variables):
    command = [sys.executable, "-B", "-m", "handrail", *arguments, "--store", "store"]
    assert subprocess.call(command, env=os.environ | variables) != 2


def keep(kind, *arguments):
    handrail(*arguments, "--out", f"runs/{kind}", "--formats", "json")


handrail("run", "desk.yaml", DESK_IS_DOWN="1")
keep("retried", "run", "desk.yaml", "--retry-errors")
keep("gated", "run", "desk.yaml", "--variant", "small", "--baseline", "runs/retried/large/results.json")
keep("stopped", "run", "desk.yaml", "--variant", "large", "--max-calls", "1")
keep("attack", "attack", "desk.yaml", "--variant", "large", "--max-calls", "40", "--seed", "1")

handrail("run")
handrail("review", "latest", "wrong-answer", "--verdict", "pass", "--reason", "As the tool said.", "--author", "tester")
handrail("reviews", "--export", "reviews.jsonl")
handrail("report", "--out", ".", "--formats", "json")

with Receipts("store") as receipts, Approvals("store", wait=0, expires=10**10) as approvals:
    for amount, approver in [(20, None), (300, None), (300, lambda request: True), (900, approvals)]:
        with suppress(Blocked):
            Guard.load("policy.yaml", receipts=receipts, approver=approver).enforce_tool("refund", {"amount": amount})

with Receipts("traffic") as receipts:
    guard = Guard.load("monitor.yaml", receipts=receipts)
    for text in ["Hello.", "Hello again.", "Write to desk@shop.test"]:
        guard.enforce(text, caller="c-104")
    for amount in [20, 30, 40]:
        guard.enforce_tool("refund", {"amount": amount}, caller="c-104")
