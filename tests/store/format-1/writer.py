"""The program with which Handrail 0.1.0 wrote store.sqlite, in an empty folder. Neither is ever edited."""

from contextlib import suppress
from pathlib import Path

from handrail import Approvals, Blocked, Guard, Receipts, check


@check
def broken(reply):
    raise RuntimeError("no answer")


BIG = {"stages": ["tool_call"], "check": {"json_path": {"path": "$.amount", "max": 200}}}
PERMISSIONS = {"permissions": {"tools": {"allow": ["find"], "ask": ["refund"]}}}
REFUND = ("refund", {"amount": 900})
WAITS = {"guards": {"big": BIG | {"on_fail": "ask"}}}


def spoil_policy(request):
    Path("policy.yaml").write_text("guards: 7")
    return True


def attempt(enforce, *arguments, **keywords):
    with suppress(Blocked):
        enforce(*arguments, **keywords)


with Receipts() as receipts, Approvals(wait=0, expires=10**10) as approvals:

    def guard(policy, approver=lambda request: True):
        return Guard(policy, receipts=receipts, approver=approver)

    attempt(guard({}).enforce_tool, *REFUND)
    attempt(guard({"guards": {"big": BIG}}).enforce_tool, *REFUND)
    attempt(guard({"guards": {"approval": BIG}}).enforce_tool, *REFUND)
    attempt(guard({"guards": {"error": {"check": {"contains": "Hello"}}}}).enforce, "Bye")
    attempt(guard({"guards": {"g": {"stages": ["tool_call"], "check": broken}}}).enforce_tool, *REFUND)
    attempt(guard({"guards": {"big": BIG}}).enforce_tool, *REFUND, messages=[7])
    attempt(guard({"guards": {"big": BIG}, "limits": {"characters": 3}}).enforce_tool, *REFUND)
    for call in [("find", {}), ("delete", {}), ("read_file", {}), REFUND, REFUND]:
        attempt(guard(PERMISSIONS).enforce_tool, *call)
    Path("policy.yaml").write_text("permissions: {otherwise: ask}")
    attempt(Guard.load("policy.yaml", receipts=receipts, approver=spoil_policy).enforce_tool, "ping", {})
    attempt(guard(WAITS, approvals).enforce_tool, *REFUND)
    print(receipts.verify().head)
