"""Acting on decisions: asking a person, and leaving a receipt."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, Self

from handrail.core.caller import asker, id_of
from handrail.core.check import listed_in
from handrail.core.concurrency import reaching
from handrail.core.conversation import GuardVerdict, Stage
from handrail.core.errors import InputError, explain
from handrail.core.receipt import (
    Action,
    Answer,
    ApprovalRequest,
    CallOutcome,
    Cause,
    GuardOutcome,
    Passes,
    PermissionOutcome,
    Receipt,
    ReceiptSink,
    StoreSink,
)
from handrail.core.reply import Reply
from handrail.core.verdict import Outcome
from handrail.policy.approval import Approver, ask, request_for
from handrail.policy.decision import Blocked, Decision, denial, rule_kind_of
from handrail.policy.permissions import Boundary, Ruling
from handrail.policy.rules import FIRED, GuardRule, cause_of, found_in
from handrail.policy.settings import Policy
from handrail.policy.tally import Tally, trial_tally
from handrail.policy.telemetry import logger, report_outcome

_SECTIONS = {"read": "read", "list": "read", "search": "read", "write": "write"}
_NO_PASSES = (None, None)


class Enforcer:
    """The approver and the receipt sink of one gateway."""

    def __init__(
        self,
        policy: Policy,
        boundary: Boundary | None,
        tool_path: str,
        approver: Approver | None,
        sink: ReceiptSink | None,
        server: str,
        rules: Sequence[GuardRule],
        tally: Tally | None,
    ) -> None:
        self._policy, self._boundary, self._tool_path = policy.hash, boundary, tool_path
        self._permissions = policy.permissions_hash if sink is not None else ""
        self._checks = policy.check_hashes if sink is not None else {}
        self._store = sink if isinstance(sink, StoreSink) else None
        self._remote = self._store if self._store and self._store.is_remote else None
        self._passes_of = lru_cache(maxsize=1024)(self._new_passes)
        self._last_passes: dict[Stage, tuple[object, Passes | None]] = {}
        self._approver, self._sink, self._rules, self._tally = approver, sink, rules, tally
        self._is_for_test = False
        self._listed = tuple(listed_in(rule.check for rule in rules))
        self._request = partial(request_for, boundary=boundary, tool_path=tool_path, server=server, listed=self._listed)

    @property
    def tally(self) -> Tally | None:
        """None where no limit counts for each caller."""
        return self._tally if self._is_for_test else self._tally and (trial_tally.get() or self._tally)

    @property
    def keeps_receipts(self) -> bool:
        return self._sink is not None

    def counting_in(self, tally: Tally | None) -> Self:
        enforcer = copy(self)
        enforcer._tally, enforcer._is_for_test = tally, True
        return enforcer

    async def enforce(
        self, decision: Decision, again: Callable[[], Awaitable[Decision]] | None, blocking: bool, call: str = ""
    ) -> Decision:
        """A decision to go ahead, or raises `Blocked`. After an approval, the action is decided `again`."""
        if decision.action is Action.ALLOW and (self._sink is None or self._is_only_counted(decision)):
            return report_outcome(decision)
        if decision.action is not Action.ASK:
            return _passed(await self.arecord(decision, call=call))
        request = self._request(decision)
        if request.diff:  # It shows what the file held, which no guard has read.
            request = replace(request, found=(*request.found, *await found_in(Reply(request.diff), self._rules)))
        answer = Answer(None)
        try:
            answer = await ask(self._approver, deepcopy(request), blocking)
        finally:  # Also when the caller gives up waiting.
            decision = await self.arecord(decision, answer, call)
        if decision.action is Action.ASK and answer.approved is True:
            now = await again() if again else decision
            if now.action is not Action.DENY and not self._is_approved(now, request):
                self.withdraw(now)
                reason = "What it would do changed while it waited for approval."
                now = denial(now.stage, Cause.STALE_APPROVAL, "approval", reason, now.tool)
            if now.action is not Action.DENY:
                return replace(decision, action=Action.ALLOW, tallied=now.tallied)
            unanswered = Answer(None, approval=answer.approval)
            now = replace(now, arguments=decision.arguments, caller=decision.caller, also_found=tuple(decision.found))
            decision = await self.arecord(now, unanswered, call)
        elif decision.action is Action.ASK:
            decision = _refused(decision, answer)
        raise Blocked(decision)

    def record(self, decision: Decision, answer: Answer | None = None, call: str = "") -> Decision:
        """The decision with its receipt's number. What cannot be put on record is denied, unless all is monitored."""
        if self._sink is None or self._is_only_counted(decision):
            return report_outcome(decision)
        report_outcome(as_recorded(decision := self._stored(self._sink, decision, answer, call)))
        return decision

    def _stored(self, sink: ReceiptSink, decision: Decision, answer: Answer | None, call: str) -> Decision:
        try:
            return replace(decision, receipt=sink.add(self._receipt(decision, answer or Answer(None), call)))
        except Exception as error:
            if decision.would is not None:
                logger.error("a receipt could not be stored: %s", explain(error))
                self._record_later(decision, answer, call)
                return decision
            self.withdraw(decision)
            refused = denial(decision.stage, Cause.ERROR, "receipts", "Its receipt could not be stored.", decision.tool)
            if self._remote:
                logger.error("denied, since its receipt could not be stored: %s", explain(error))
                arguments = None if decision.is_unread else decision.arguments
                denied = replace(refused, arguments=arguments, verdicts=decision.verdicts, caller=decision.caller)
                self._record_later(decision if decision.action is Action.DENY else denied, answer, call)
            return replace(refused, reason=explain(error))

    def _record_later(self, decision: Decision, answer: Answer | None, call: str) -> None:
        """Once the database is back."""
        try:
            if self._remote:
                self._remote.add_soon(self._receipt(decision, answer or Answer(None), call))
        except InputError as error:
            logger.error("a receipt is lost: %s", error)

    async def arecord(self, decision: Decision, answer: Answer | None = None, call: str = "") -> Decision:
        """`record`, during which an event loop goes on."""
        if self._sink is None or self._is_only_counted(decision):
            return report_outcome(decision)
        return await reaching(self._remote is not None, partial(self.record, decision, answer, call))

    def end(self, decision: Decision, outcome: Literal["succeeded", "failed", "unknown"], detail: str = "") -> None:
        """Records what came of a call. By now it has happened, so an error here is only logged."""
        try:
            if self._sink and decision.receipt:
                (self._remote.add_soon if self._remote else self._sink.add)(
                    CallOutcome(decision.receipt, outcome, detail)
                )
            if self.tally and decision.tallied and outcome == "failed":
                self.tally.mark_failed(decision.tallied)
        except Exception:
            logger.exception("the outcome of receipt %s could not be stored", decision.receipt)

    def withdraw(self, decision: Decision) -> None:
        """For a call that was let through and is not made after all, so that its caller's limits do not count it."""
        try:
            if self.tally and decision.tallied:
                self.tally.withdraw(decision.tallied)
        except Exception:
            logger.exception("a call that was not made still counts for its caller")

    def _is_approved(self, now: Decision, approved: ApprovalRequest) -> bool:
        """Whether it is still the action that was approved. The policy may have stopped asking, or begun to redact."""
        if now.action is Action.ASK:
            return self._request(now) == approved
        return now.arguments == approved.arguments

    def _is_only_counted(self, decision: Decision) -> bool:
        """Counts a text on which no guard fired. Anything else needs a receipt."""
        said = decision if decision.would is None else decision.would
        if said.stage == "tool_call" or said.cause:
            return False
        verdicts, kind = self._last_passes.get(said.stage, _NO_PASSES)
        # A text that is cleared at a glance gets the very verdicts of the one before.
        if kind is None or verdicts is not said.verdicts or kind.tool != said.tool:
            names = [each.guard for each in said.verdicts if each.outcome not in FIRED]
            if not names or len(names) < len(said.verdicts):
                return not said.verdicts
            kind = self._passes_of(said.stage, said.tool, *names)
            self._last_passes[said.stage] = said.verdicts, kind
        if self._store:
            self._store.count_pass(kind, id_of(said.caller))
        return True

    def _new_passes(self, stage: Stage, tool: str | None, *guards: str) -> Passes:
        on_fail = {rule.name: rule.settings.on_fail for rule in self._rules}
        outcomes = (GuardOutcome(name, Outcome.PASS, on_fail[name], self._checks[name]) for name in guards)
        return Passes(stage, tool, tuple(outcomes))

    def _outcome(self, said: GuardVerdict) -> GuardOutcome:
        check, monitored = self._checks.get(said.guard, ""), said.on_fail == "monitor"
        return GuardOutcome(said.guard, said.outcome, said.would or said.on_fail, check, len(said.spans), monitored)

    def _permission(self, ruling: Ruling | None, monitored: bool) -> PermissionOutcome | None:
        if ruling is None or self._boundary is None:
            return None
        cwd = _from_root(ruling.cwd, self._boundary.root) if ruling.cwd else ""
        server = next((each.server for each in ruling.accesses if each.kind == "tool"), None)
        return PermissionOutcome(ruling.action, ruling.rule, self._permissions, cwd, server, monitored)

    def _receipt(self, decision: Decision, answer: Answer, call: str) -> Receipt:
        made, decision = decision, as_recorded(decision)
        ruling, reason = decision.ruling, decision.reason
        if decision.stage != "tool_call" and decision.verdicts:  # A check's reason may quote the text.
            reason = _naming(_fired(decision))
        grants = tuple(dict.fromkeys(_grants_for(ruling, self._boundary.root))) if ruling and self._boundary else ()
        receipt = Receipt(
            decision.action,
            decision.rule,
            reason,
            self._policy,
            self._tool_path,
            decision.stage,
            decision.tool,
            None if decision.is_unread else decision.arguments,
            answer.approved,
            answer.by,
            decision.monitored,
            grants,
            call,
            decision.cause,
            tuple(map(self._outcome, made.verdicts)),
            rule_kind_of(decision),
            answer.approval,
            id_of(decision.caller or asker.get().caller),
            asker.get().request,
            made.example,
            self._permission(ruling, made.monitored),
        )
        if decision.stage != "tool_call" or not (found := [*decision.found, *made.also_found, *self._listed]):
            return receipt
        from handrail.core.masker import Masker

        return Masker(found).record(receipt)  # Here, so that a sink of the user's own gets it masked too.


def as_recorded(decision: Decision) -> Decision:
    """For an action that goes ahead, the receipt has what a monitoring rule would have done, or the deferral."""
    if decision.would is not None:
        return replace(as_recorded(decision.would), monitored=True)
    ruling, fired, allowed = decision.ruling, _fired(decision), decision.action is Action.ALLOW
    if allowed and fired and not (ruling and ruling.action is Action.DENY):
        first = min(fired, key=lambda each: each.guard)
        would_deny = replace(decision, action=Action.DENY, monitored=True)
        return replace(would_deny, rule=first.guard, cause=cause_of(first), reason=_naming(fired))
    if ruling and (allowed or (decision.action is Action.REWRITE and ruling.action in (Action.DENY, Action.ASK))):
        return replace(decision, action=ruling.action, rule=ruling.rule, cause=ruling.cause, reason=ruling.reason)
    return replace(decision, monitored=False)


def _fired(decision: Decision) -> list[GuardVerdict]:
    return [verdict for verdict in decision.verdicts if verdict.outcome in FIRED]


def _naming(fired: list[GuardVerdict]) -> str:
    return f"fired: {', '.join(each.guard for each in fired)}"


def _passed(decision: Decision) -> Decision:
    if decision.action is Action.DENY:
        raise Blocked(decision)
    return decision


def _refused(decision: Decision, answer: Answer) -> Decision:
    why = f"{'It was not approved.' if answer.approved is None else 'It was rejected.'} {answer.note}".strip()
    # A user is told only the guard's message, and an agent also why its call did not go ahead.
    message = f"{decision.message} {why}" if decision.stage == "tool_call" else decision.message
    reason = f"{decision.reason} {why}"
    refused = replace(decision, action=Action.DENY, text=message, message=message, reason=reason)
    return replace(refused, cause=Cause.NOT_APPROVED, waits_as=answer.approval if answer.approved is None else "")


def _from_root(target: str, root: Path) -> str:
    path = Path(target)
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _grants_for(ruling: Ruling, root: Path) -> Iterator[tuple[str, str]]:
    """The narrowest allow rules that cover a call: each section, with an entry."""
    for access in ruling.accesses:
        if not access.needs_grant or access.doubt:
            continue
        if access.kind in _SECTIONS:
            yield _SECTIONS[access.kind], _from_root(access.target, root)
        elif access.kind == "command":
            yield "commands", access.target
        elif access.kind in ("host", "tool"):
            yield f"{access.kind}s", access.target
