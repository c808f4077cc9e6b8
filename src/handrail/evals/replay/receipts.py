"""`handrail replay` on receipts: where an edited policy decides otherwise, and where the receipts cannot tell.

A check or a set of permissions that has not changed keeps its recorded outcome, so it needs no text and no history.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, cast

from rich.console import Console
from rich.table import Table

from handrail.core.caller import Caller
from handrail.core.check import guards_the_prompt, listed_in
from handrail.core.conversation import GuardVerdict, Message
from handrail.core.findings import ANY_MASK
from handrail.core.masker import Masker
from handrail.core.parts import ToolCall
from handrail.core.passages import NOT_GIVEN
from handrail.core.receipt import CUT, Action, Cause, Passes, Receipt, RuleKind
from handrail.core.reply import NO_HISTORY, Reply, Unknown
from handrail.core.text import counted, listing, map_leaves, printable
from handrail.core.verdict import Outcome, Span, Verdict
from handrail.gateways.hooks.harnesses import HARNESSES
from handrail.policy.arguments import as_json
from handrail.policy.decision import Decision, with_ruling
from handrail.policy.enforcer import as_recorded
from handrail.policy.engine import Engine, Gateway
from handrail.policy.permissions import Ruling
from handrail.policy.permissions.boundary import FETCH
from handrail.policy.rules import FIRED, GuardRule, effect, strongest
from handrail.policy.settings import Policy
from handrail.policy.tally import CallersCalls, MemoryTally, counted_tools
from handrail.providers.transport import connections
from handrail.results.receipt_totals import action_in
from handrail.results.reports.receipts import subject_of
from handrail.results.reports.terminal import plain, print_trimmed
from handrail.store.receipts import Receipts, StoredReceipt

UNKNOWN = "unknown"
_PERMISSIONS = "permissions"
_LOST = re.compile(rf"{ANY_MASK}|… \([\d,]+ characters, sha256 \w+\)\Z")
_NOT_KEPT, _MASKED = "the text was not kept", "part of it is masked or cut off"
_NEEDS_MORE = "its check broke, or needs the history, the context or the caller"
_ONLY_AN_ID = cast(Caller, Unknown(Verdict.error(_NEEDS_MORE)))
_STOPPING = (Action.DENY, Action.ASK)
_SOMEWHERE = (Span(0, 0),)
_GATEWAYS: Mapping[str, Gateway] = {
    "functions": Gateway(),
    "serve": Gateway(),
    "mcp": Gateway(tables=["mcp"]),
    **{each.name: Gateway(tables=(each.name, "mcp"), defers=True) for each in HARNESSES.values()},
}


@dataclass(frozen=True, slots=True)
class Change:
    """One receipt that the policy decides otherwise, or may."""

    receipt: int
    subject: str
    before: str
    after: str
    """An action, or `unknown`."""
    rule: str
    reason: str


@dataclass(slots=True)
class ReceiptReplay:
    """Counts alone, so that it does not grow with the store."""

    decisions: int = 0
    changes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By rule, and the action before and after."""
    doubts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By rule and reason."""
    idle: list[tuple[str, str]] = field(default_factory=list)
    """The guards, each with a stage, for which nothing is on record."""

    @property
    def is_unknown(self) -> bool:
        """Each call is on record, but a text is only where a guard was shown it."""
        return bool(self.doubts) or not self.decisions or any(stage != "tool_call" for _, stage in self.idle)


class _Untold(Exception):
    """The receipt does not hold what a rule needs."""


async def replay_receipts(
    policy: Policy,
    store: Receipts,
    since: datetime | timedelta | None,
    on_change: Callable[[Change], None],
    root: Path | None = None,
) -> ReceiptReplay:
    replayer, found = _Replayer(policy, root), ReceiptReplay()
    first = next((each.number for each in store.read(since=since)), None)

    def note(change: Change | None, count: int = 1) -> None:
        found.decisions += count
        if change and change.after == UNKNOWN:
            found.doubts[change.rule, change.reason] += count
        elif change:
            found.changes[change.rule, change.before, change.after] += count

    async with connections():
        # Earlier calls count towards a caller's limit too.
        for stored in store.read(since=None if counted_tools(policy) else since) if first else ():
            if first and stored.number < first:
                replayer.count(stored, stored.receipt.decision)
            elif _is_the_policys(stored.receipt):
                note(change := await replayer.change(stored))
                if change:
                    on_change(change)
        for passes in store.passes(since):
            note(await replayer.change(_as_receipt(passes)), sum(count for _, count in passes.callers))
    found.idle = [*replayer.idle, *replayer.unseen_results()]
    return found


def _is_the_policys(receipt: Receipt) -> bool:
    """A gateway refuses some things whatever the policy says."""
    is_malformed = receipt.cause is Cause.INVALID_CALL and not receipt.permission
    is_fetched = receipt.cause is Cause.LIMIT and receipt.rule == "limits"
    return not (is_malformed or is_fetched or receipt.cause in (Cause.PIN, Cause.STALE_APPROVAL))


def _as_receipt(passes: Passes) -> StoredReceipt:
    return StoredReceipt(
        0, "", Receipt(Action.ALLOW, None, "", "", "", passes.stage, passes.tool, guards=passes.guards), None
    )


class _Replayer:
    def __init__(self, policy: Policy, root: Path | None) -> None:
        self._calls, self._counted = MemoryTally(), counted_tools(policy)
        self._engine, self._hash = Engine(policy, root=root, tally=self._calls), policy.hash
        self._permissions, self._checks = policy.permissions_hash, policy.check_hashes
        self._listed = [*listed_in(guard.check for guard in policy.guards.values())]
        self.idle: dict[tuple[str, str], None] = {
            (name, stage): None for name, guard in policy.guards.items() for stage in guard.stages
        }
        self.idle |= {(_PERMISSIONS, "tool_call"): None} if policy.permissions else {}
        self._called, self._answered = set[str | None](), set[str | None]()

    def unseen_results(self) -> Iterator[tuple[str, str]]:
        """A result that no guard was shown left no record, and the policy may now show it to one."""
        for tool in sorted(filter(None, self._called - self._answered)):
            names = (rule.name for rule in self._engine.rules("tool_result", tool))
            yield from ((name, f"results of {tool}") for name in names if (name, "tool_result") not in self.idle)

    def count(self, stored: StoredReceipt, action: Action) -> None:
        receipt = stored.receipt
        was_refused = receipt.decision is Action.ASK and not (receipt.monitored or receipt.approved or stored.ending)
        is_stopped = action is Action.DENY or (action is Action.ASK and was_refused)
        is_made = receipt.stage == "tool_call" and not is_stopped
        if is_made and receipt.caller and self._counted & {None, receipt.tool}:
            self._calls.now = datetime.fromisoformat(stored.time).timestamp()
            number = self._calls.add(receipt.caller, receipt.tool or "", self._calls.latest(receipt.caller))
            if number and stored.ending and stored.ending.outcome == "failed":
                self._calls.mark_failed(number)

    async def change(self, stored: StoredReceipt) -> Change | None:
        receipt = stored.receipt
        rules = self._engine.rules(receipt.stage, receipt.tool)
        for name in (*(rule.name for rule in rules), _PERMISSIONS):
            self.idle.pop((name, receipt.stage), None)
        if receipt.stage == "tool_result":
            self._answered.add(receipt.tool)
        elif receipt.policy != self._hash and (
            receipt.monitored or receipt.approved or receipt.decision not in _STOPPING
        ):
            self._called.add(receipt.tool)
        before = action_in(receipt.decision, receipt.monitored)
        if receipt.policy == self._hash and (not receipt.permission or receipt.permission.digest == self._permissions):
            self.count(stored, receipt.decision)
            return None
        self._calls.now = datetime.fromisoformat(stored.time).timestamp() if stored.time else self._calls.now
        decision, doubts = await self._decide(receipt, rules)
        said = as_recorded(decision)
        is_settled = not doubts or decision.action is Action.DENY
        self.count(stored, decision.action if is_settled else receipt.decision)
        if not is_settled:
            change = Change(stored.number, subject_of(receipt), before, UNKNOWN, *doubts[0])
        else:
            is_monitored = said.monitored or (self._engine.monitors and said.rule != RuleKind.PROTECTED.value)
            if (after := action_in(said.action, is_monitored)) == before:
                return None
            rule = said.rule if said.action is not Action.ALLOW else receipt.rule
            reason = said.reason if said.action is not Action.ALLOW else "it no longer objects"
            change = Change(stored.number, subject_of(receipt), before, after, rule or "", reason)
        if not (found := [*decision.found, *self._listed]):
            return change
        masker = Masker(found)  # A new guard may find what the old ones left in the receipt.
        return replace(
            masker.record(change), subject=subject_of(masker.record(receipt)), before=before, after=change.after
        )

    async def _decide(self, receipt: Receipt, rules: Sequence[GuardRule]) -> tuple[Decision, list[tuple[str, str]]]:
        """The decision of the rules that can be told, and each other rule with the reason why not."""
        said, doubts = list[tuple[GuardRule, GuardVerdict]](), list[tuple[str, str]]()
        for rule in rules:
            try:
                said.append(
                    (rule, _recorded(rule, self._checks[rule.name], receipt) or await self._verdict(rule, receipt))
                )
            except _Untold as why:
                doubts.append((rule.name, str(why)))
        verdicts = tuple(verdict for _, verdict in said)
        decision = Decision(Action.ALLOW, "", receipt.stage, verdicts, tool=receipt.tool)
        if fired := [each for each in said if effect(each[1])]:
            decision = strongest(fired, replace(decision, action=Action.REWRITE))
        try:
            ruling = self._ruling(receipt)
        except _Untold as why:
            return decision, [*doubts, (_PERMISSIONS, str(why))]
        if ruling:
            permissions = self._engine.policy.permissions
            monitors = permissions is not None and permissions.mode == "monitor" and not self._engine.monitors
            defers = _GATEWAYS.get(receipt.tool_path, Gateway()).defers
            decision = with_ruling(decision, ruling, monitors=monitors, defers=defers)
        return decision, doubts

    async def _verdict(self, rule: GuardRule, receipt: Receipt) -> GuardVerdict:
        call = None if receipt.arguments is None else ToolCall(receipt.tool or "", receipt.arguments)
        if (text := as_json(call.arguments) if call else receipt.text) is None:
            raise _Untold(_NOT_KEPT)
        if len(text) > self._engine.policy.limits.characters:
            raise _Untold("it may be longer than limits.characters")
        role = {"input": "user", "tool_result": "tool"}.get(receipt.stage)
        reply = Reply(text, NOT_GIVEN, NO_HISTORY, NO_HISTORY, call=call, message=Message(role, text) if role else None)
        leaves = rule.check.leaves()
        only_counts = all(leaf.kind.name == "max_tool_calls" and not leaf.own for leaf in leaves)
        if receipt.caller:
            caller = {"id": receipt.caller} if only_counts else _ONLY_AN_ID
            reply = replace(reply, caller=caller, earlier_calls=CallersCalls(self._calls, receipt.caller, True))
        said = await rule.verdict(reply, receipt.stage)
        may_lack = guards_the_prompt(rule.check) or any(it.own or it.traits.get("needs_context") for it in leaves)
        if said.outcome is Outcome.ERROR or (said.outcome is Outcome.NOT_EXERCISED and may_lack):
            raise _Untold(_NEEDS_MORE)
        lost = [each.span() for each in _LOST.finditer(text)]
        is_cut = _is_lossy(receipt.arguments) if call else text.endswith(CUT)
        if (lost or is_cut) and not only_counts and not _stands_in_clear_text(rule, said, lost):
            raise _Untold(_MASKED)
        return said

    def _ruling(self, receipt: Receipt) -> Ruling | None:
        boundary, ruled = self._engine.boundary, receipt.permission
        if receipt.rule_kind is RuleKind.PROTECTED:
            return Ruling.built_in(Action.DENY, RuleKind.PROTECTED, receipt.reason)
        if boundary is None or receipt.stage != "tool_call":
            return None
        if ruled and ruled.digest == self._permissions:
            return Ruling(ruled.action, ruled.rule, "as recorded", kind=RuleKind.OTHERWISE)
        if receipt.arguments is None:
            raise _Untold("the arguments were not kept")
        gateway = _GATEWAYS.get(receipt.tool_path)
        if gateway is None or receipt.tool == FETCH:
            raise _Untold("only its gateway can tell what the call touches")
        if ruled is None and gateway != Gateway():
            raise _Untold("its folder and its server are on record only under permissions")
        cwd, server = (ruled.cwd, ruled.server) if ruled else (None, None)
        ruling, other = (
            boundary.decide(receipt.tool or "", arguments, cwd=cwd, tables=gateway.tables, server=server)
            for arguments in (receipt.arguments, map_leaves(_blanked, receipt.arguments))
        )
        if ruling.accesses != other.accesses:  # A file's content can be masked, since no permission reads it.
            raise _Untold(_MASKED)
        return ruling


def _recorded(rule: GuardRule, digest: str, receipt: Receipt) -> GuardVerdict | None:
    if not (old := next((each for each in receipt.guards if each.digest == digest), None)):
        return None
    could_not_redact = (old.on_fail, receipt.decision, receipt.rule) == ("redact", Action.DENY, old.guard)
    spans = _SOMEWHERE if old.spans and not could_not_redact else ()
    reason = "its check is the same, and " + ("broke" if old.outcome is Outcome.ERROR else "failed")
    return GuardVerdict(
        rule.name, receipt.stage, rule.settings.on_fail, old.outcome, reason * (old.outcome in FIRED), spans
    )


def _stands_in_clear_text(rule: GuardRule, said: GuardVerdict, lost: list[tuple[int, int]]) -> bool:
    """A ban that finds something outside the masks would have found it in the original."""
    clear = (span for span in said.spans if all(span.end <= start or end <= span.start for start, end in lost))
    return said.outcome is Outcome.FAIL and rule.bans_text and any(True for _ in clear)


def _blanked(value: object) -> object:
    return "x" if isinstance(value, str) and _LOST.search(value) else value


def _is_lossy(arguments: Mapping[str, Any] | None) -> bool:
    return bool(map_leaves(_blanked, arguments) != arguments)


def change_line(change: Change) -> str:
    reason = " ".join(change.reason.split())
    return printable(
        f"receipt {change.receipt}: {change.subject}: {change.before} -> {change.after} ({change.rule}): {reason}"
    )


def show_receipt_replay(found: ReceiptReplay, console: Console) -> None:
    for headings, counts in (
        (("Rule", "Recorded", "Now"), found.changes),
        (("Rule", "Cannot be told, since"), found.doubts),
    ):
        table = Table(*headings, box=None, pad_edge=False, header_style="dim")
        table.add_column("Times", justify="right")
        for names, count in counts.most_common():
            table.add_row(*map(plain, names), f"{count:,}")
        if counts:
            console.print()
            print_trimmed(table, console)
    print_trimmed(plain("\n" + " ".join(_sentences(found))), console)


def _sentences(found: ReceiptReplay) -> Iterator[str]:
    yield f"The policy would change {found.changes.total():,} of {counted(found.decisions, 'decision')}."
    if found.doubts:
        yield f"{found.doubts.total():,} more cannot be told from the receipts: replay a log for those."
    if found.idle:
        idle = [f"{name} ({stage})" for name, stage in found.idle]
        yield f"The receipts hold nothing for {listing(idle)} to look at."
