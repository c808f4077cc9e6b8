"""Acting on decisions: asking a person, and leaving a receipt."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from handrail.core.problems import explain
from handrail.core.receipt import Answer, ApprovalRequest, Ending, Receipt, ReceiptSink
from handrail.core.verdict import Outcome
from handrail.guard.approving import Approver, ask, request_for
from handrail.guard.deciding import OBJECTING
from handrail.guard.decision import Action, Blocked, Decision, denial
from handrail.guard.observing import logger
from handrail.guard.permitting import grants_for
from handrail.permissions import Boundary


class Enforcer:
    """The approver and the receipt sink of one front door."""

    def __init__(
        self,
        policy: str,
        boundary: Boundary | None,
        tool_path: str,
        approver: Approver | None,
        sink: ReceiptSink | None,
        server: str = "",
    ) -> None:
        self._policy, self._boundary, self._tool_path = policy, boundary, tool_path
        self._approver, self._sink = approver, sink
        self._request = partial(request_for, boundary=boundary, tool_path=tool_path, server=server)

    async def enforce(
        self, decision: Decision, again: Callable[[], Awaitable[Decision]] | None, blocking: bool, call: str = ""
    ) -> Decision:
        """A decision to go ahead, or raises `Blocked`. After an approval, the action is decided `again`."""
        if decision.action is not Action.ASK:
            return _passed(self.record(decision, call=call))
        request = self._request(decision)
        answer = Answer(None)
        try:
            answer = await ask(self._approver, deepcopy(request), blocking)
        finally:  # Also when the caller gives up waiting.
            decision = self.record(decision, answer, call)
        if decision.action is Action.ASK and answer.approved is True:
            now = await again() if again else decision
            if now.action is not Action.DENY and not self._is_approved(now, request):
                now = denial(now.stage, "approval", "What it would do changed while it waited for approval.", now.tool)
            if now.action is not Action.DENY:
                return replace(decision, action=Action.ALLOW)
            decision = self.record(replace(now, arguments=decision.arguments), call=call)
        elif decision.action is Action.ASK:
            decision = _refused(decision, answer)
        raise Blocked(decision)

    def record(self, decision: Decision, answer: Answer | None = None, call: str = "") -> Decision:
        """The decision with its receipt's number. What cannot be put on record is denied."""
        is_call = decision.stage == "tool_call"
        if self._sink is None or not (is_call or decision.rule or _fired(decision)):
            return decision
        try:
            return replace(decision, receipt=self._sink.add(self._receipt(decision, answer or Answer(None), call)))
        except Exception as error:
            refused = denial(decision.stage, "receipts", "Its receipt could not be stored.", decision.tool)
            return replace(refused, reason=explain(error))

    def end(self, decision: Decision, outcome: Literal["succeeded", "failed", "unknown"], detail: str = "") -> None:
        """Records what came of a call. By now it has happened, so a fault here is only logged."""
        try:
            if self._sink and decision.receipt:
                self._sink.add(Ending(decision.receipt, outcome, detail))
        except Exception:
            logger.exception("the outcome of receipt %s could not be stored", decision.receipt)

    def _is_approved(self, now: Decision, approved: ApprovalRequest) -> bool:
        """Whether it is still the action that was approved. The policy may have stopped asking, or begun to redact."""
        if now.action is Action.ASK:
            return self._request(now) == approved
        return now.arguments == approved.arguments

    def _receipt(self, decision: Decision, answer: Answer, call: str) -> Receipt:
        action: Any = decision.action.value
        rule, reason, ruling = decision.rule, decision.reason, decision.ruling
        unenforced = ruling is not None and decision.action is Action.ALLOW
        if ruling and unenforced:
            action, rule, reason = ruling.action.value, ruling.rule, ruling.reason
        if decision.stage != "tool_call":  # A check's reason may quote the text.
            reason = f"fired: {', '.join(_fired(decision))}" if decision.verdicts else reason
        elif any((each.guard, each.outcome) == (rule, Outcome.ERROR) for each in decision.verdicts):
            rule, reason = "error", f"{rule}: {reason}"  # It denied the call, but has decided nothing about it.
        grants = tuple(dict.fromkeys(grants_for(ruling, self._boundary.root))) if ruling and self._boundary else ()
        return Receipt(
            action,
            rule,
            reason,
            self._policy,
            self._tool_path,
            decision.stage,
            decision.tool,
            decision.arguments,
            answer.approved,
            answer.by,
            decision.monitored and unenforced,
            grants,
            call,
        )


def _fired(decision: Decision) -> list[str]:
    return [verdict.guard for verdict in decision.verdicts if verdict.outcome in OBJECTING]


def _passed(decision: Decision) -> Decision:
    if decision.action is Action.DENY:
        raise Blocked(decision)
    return decision


def _refused(decision: Decision, answer: Answer) -> Decision:
    why = f"{'It was not approved.' if answer.approved is None else 'It was rejected.'} {answer.note}".strip()
    # A user is told only the guard's message, and an agent also why its call did not go ahead.
    message = f"{decision.message} {why}" if decision.stage == "tool_call" else decision.message
    return replace(decision, action=Action.DENY, text=message, message=message, reason=f"{decision.reason} {why}")
