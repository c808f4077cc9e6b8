import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from handrail import Answer, Approvals, Blocked, Guard, InputError, Receipts

POLICY = """
permissions:
  write: {allow: ["output/**"], ask: ["review/**"]}
  read: {deny: ["review/secret.txt"]}
  tools: {allow: [refund]}
guards:
  big-refund: {stages: [tool_call], tools: [refund], check: {json_path: {path: $.amount, max: 200}}, on_fail: ask}
"""
NOTE = ("write_file", {"path": "review/note.txt", "content": "new\n"})


@pytest.fixture(autouse=True)
def policy(write):
    write("review/note.txt", "old\n")
    return write("policy.yaml", POLICY)


def outcome(guard, call=NOTE):
    try:
        guard.enforce_tool(*call)
    except Blocked as blocked:
        return blocked.message
    return "made"


def waiting_id():
    return Approvals().waiting()[0].id


def test_the_reviewer_sees_the_exact_action_and_cannot_change_it():
    seen = []

    def approve(request):
        seen.append(request)
        request.arguments["path"] = "elsewhere"
        return Answer(True, "tester")

    assert Guard.load("policy.yaml", approver=approve).enforce_tool(*NOTE) == NOTE[1]
    assert (seen[0].rule, seen[0].touches) == (
        "write.ask: review/**",
        (f"write {Path.cwd().as_posix()}/review/note.txt",),
    )
    assert seen[0].diff.endswith("-old\n+new")


def test_a_diff_does_not_show_a_file_that_may_not_be_read(write):
    write("review/secret.txt", "hidden")
    seen = []
    outcome(
        Guard.load("policy.yaml", approver=seen.append), ("write_file", {"path": "review/secret.txt", "content": "x"})
    )
    assert seen[0].diff == "No diff: the policy lets nobody read this file."


def relink():
    Path("review/note.txt").unlink()
    Path("review/note.txt").symlink_to("../policy.yaml")


@pytest.mark.parametrize(
    ("meanwhile", "message"),
    [
        (lambda: Path("policy.yaml").write_text(POLICY.replace('ask: ["review', 'deny: ["review')), "write.deny"),
        (lambda: Path("policy.yaml").write_text("permissions: ["), "can no longer be read"),
        (lambda: Path("review/note.txt").write_text("another's work"), "changed while it waited"),
        (relink, "no tool may change the policy"),
    ],
)
def test_the_call_is_decided_again_after_its_approval(meanwhile, message):
    assert message in outcome(Guard.load("policy.yaml", approver=lambda request: (meanwhile(), True)[1]))


def test_an_approval_survives_a_restart_fits_only_its_call_and_is_used_once(handrail):
    def attempt(amount):
        return outcome(Guard.load("policy.yaml", approver=Approvals(wait=0)), ("refund", {"amount": amount}))

    assert f"handrail approvals --approve {attempt(500) and waiting_id()}" in attempt(500)
    assert '"amount": 500' in handrail("approvals").out
    assert handrail("approvals", "--approve", (approval := waiting_id())).code == 0
    assert "answered already" in handrail("approvals", "--reject", approval).err
    assert [attempt(amount) == "made" for amount in (501, 500, 500)] == [False, True, False]


def test_one_approval_lets_through_one_of_several_identical_calls():
    guard = Guard.load("policy.yaml", approver=Approvals(wait=0))
    outcome(guard)
    Approvals().answer(waiting_id(), True, "tester")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(outcome, [guard] * 6)).count("made") == 1


def test_a_rejection_tells_the_agent_why(handrail):
    guard = Guard.load("policy.yaml", approver=Approvals(wait=0))
    outcome(guard)
    handrail("approvals", "--reject", waiting_id(), "--note", "Use the other file.")
    assert outcome(guard).endswith("It was rejected. Use the other file.")


def test_an_approval_expires(monkeypatch):
    guard = Guard.load("policy.yaml", approver=Approvals(wait=0, expires=60))
    outcome(guard), outcome(guard, ("refund", {"amount": 500}))
    answered, unanswered = Approvals().waiting()
    Approvals().answer(answered.id, True, "tester")
    monkeypatch.setattr("time.time", lambda: unanswered.expires + 1)
    with pytest.raises(InputError, match="has expired"):
        Approvals().answer(unanswered.id, True, "tester")
    assert outcome(guard) != "made"


async def test_a_call_that_is_given_up_while_it_waits_still_has_a_receipt():
    asked = asyncio.Event()
    guard = Guard.load("policy.yaml", approver=Approvals(on_wait=lambda _: asked.set()), receipts=Receipts())
    call = asyncio.create_task(guard.aenforce_tool(*NOTE))
    await asked.wait()
    call.cancel()
    await asyncio.wait([call])
    assert [(each.receipt.decision, each.receipt.approved) for each in Receipts().read()] == [("ask", None)]


@pytest.mark.parametrize("answered_first", [False, True])
async def test_no_approval_outlives_a_call_that_was_given_up(answered_first):
    asked = asyncio.Queue()
    guard = Guard.load("policy.yaml", approver=Approvals(on_wait=asked.put_nowait))
    call = asyncio.create_task(guard.aenforce_tool(*NOTE))
    approval = await asked.get()
    if answered_first:
        Approvals().answer(approval, True, "tester")
    call.cancel()
    await asyncio.wait([call])
    assert Approvals().waiting() == []
    with pytest.raises(InputError, match="answered already" if answered_first else "its agent gave up"):
        Approvals().answer(approval, True, "tester")
    assert "Nobody has answered" in outcome(Guard.load("policy.yaml", approver=Approvals(wait=0)))


async def test_a_request_waits_for_as_long_as_any_of_its_identical_calls_does():
    asked = asyncio.Queue()
    guard = Guard.load("policy.yaml", approver=Approvals(on_wait=asked.put_nowait))
    first, second = (asyncio.create_task(guard.aenforce_tool(*NOTE)) for _ in range(2))
    (approval,) = {await asked.get(), await asked.get()}
    first.cancel()
    await asyncio.wait([first])
    Approvals().answer(approval, True, "tester")
    assert await second == NOTE[1]
    assert not os.listdir(".handrail/waiting")  # noqa: PTH208


def test_a_call_that_was_told_to_try_again_is_listed_as_such(handrail):
    guard = Guard.load("policy.yaml", approver=Approvals(wait=0.15))
    assert "make the same call again" in outcome(guard)
    assert "Approving lets the next identical call through" in handrail("approvals").out
    assert "The next identical call goes ahead, once." in handrail("approvals", "--approve", waiting_id()).out
    assert outcome(guard) == "made"


ASKS = f"from handrail import *; Guard.load('policy.yaml', approver=ask_at_terminal).enforce_tool(*{NOTE})"


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"\n", 1)])
def test_a_person_answers_at_the_terminal(typed, code):
    ours, theirs = pytest.importorskip("pty", exc_type=ImportError).openpty()
    program = f"import os; os.login_tty(0); {ASKS}"
    with subprocess.Popen([sys.executable, "-c", program], stdin=theirs) as process:
        shown = b""
        while b"Approve?" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, typed)
        assert (process.wait(60), b"+new" in shown) == (code, True)
    os.close(ours), os.close(theirs)


@pytest.mark.slow
def test_piped_input_approves_nothing():
    options = {"input": "y\n", "text": True, "capture_output": True, "start_new_session": True}
    assert "no terminal to ask at" in subprocess.run([sys.executable, "-c", ASKS], **options).stderr


def test_a_policy_that_begins_to_redact_while_a_call_waits_voids_its_approval():
    def approve(request):
        redacts = "guards: {mail: {check: no_pii, stages: [tool_call], on_fail: redact}}"
        return bool(Path("policy.yaml").write_text(redacts))

    call = ("refund", {"amount": 500, "to": "desk@shop.test"})
    assert "changed while it waited" in outcome(Guard.load("policy.yaml", approver=approve), call)


def test_arguments_that_change_while_a_call_waits_void_its_approval():
    accounts = ["first"]

    @Guard.load("policy.yaml", approver=lambda request: accounts.append("second") is None).tool
    def refund(amount, to): ...

    with pytest.raises(Blocked, match="changed while it waited"):
        refund(500, accounts)


def test_an_approved_command_is_not_approved_in_another_folder():
    permissions = {"commands": {"ask": ["git push"]}, "arguments": {"shell": {"command": "commands"}}}
    guard = Guard({"permissions": permissions}, approver=Approvals(wait=0))
    with pytest.raises(Blocked):
        guard.enforce_tool("shell", {"command": "git push"}, cwd="review")
    Approvals().answer(waiting_id(), True, "tester")
    with pytest.raises(Blocked):
        guard.enforce_tool("shell", {"command": "git push"})
    assert guard.enforce_tool("shell", {"command": "git push"}, cwd="review")


def test_a_call_with_an_infinite_argument_gets_its_receipt():
    guard = Guard({"permissions": {"tools": {"allow": ["wait"]}}}, receipts=Receipts())
    assert outcome(guard, ("wait", {"timeout": float("inf")})) == "made"
    assert next(Receipts().read()).receipt.arguments["timeout"] == "inf"


def test_a_receipt_keeps_neither_a_numeric_password_nor_the_start_of_a_key_that_its_reason_cuts_short():
    guard = Guard({"permissions": {"arguments": {"shell": {"command": "commands"}}}}, receipts=Receipts())
    outcome(guard, ("shell", {"command": "echo " + "x " * 89 + "ghp_" + "Fake1234" * 5, "password": 24681357}))
    (stored,) = map(repr, Receipts().read())
    assert ("Fake" in stored, "24681357" in stored) == (False, False)
