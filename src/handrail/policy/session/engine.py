"""Guards on a session's history, none of which passes because something is missing from it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, cast

from cachetools import LRUCache

from handrail.core.conversation import GuardVerdict, Message, Stage
from handrail.core.history import Calls, History
from handrail.core.names import is_among
from handrail.core.parts import Text, ToolCall
from handrail.core.records import copy_with
from handrail.core.reply import Reply, Unknown
from handrail.core.verdict import Outcome, Verdict
from handrail.policy.engine import Engine
from handrail.policy.rules import FIRED, GuardRule
from handrail.policy.session.history import Entry, Gap, SessionHistory
from handrail.policy.session.needs import Need, OnGap, Part, Worth, needs_of
from handrail.policy.settings import Policy

_STALE = 4_000_000
"""The characters that a view may hold after its session forgot them. Making it anew has checks read all of it again."""
_NO_CALL = "\0"  # An id that answers none, where an empty one would answer the latest.
_ROLES = {Part.PROMPT: "user", Part.REPLY: "assistant"}


class SessionEngine(Engine):
    """Its decisions take no `messages`: each guard that reads the history is shown the session's."""

    def __init__(self, engine: Engine, session: SessionHistory) -> None:
        """With that engine's policy, approver and receipts."""
        vars(self).update(vars(engine))
        self._views, self._needs = _Views(session), needs_of(engine.policy)

    def rules(self, stage: Stage, tool: str | None = None) -> Sequence[GuardRule]:
        rules = super().rules(stage, tool)
        return list(map(self._on_session, rules)) if any(rule.name in self._needs for rule in rules) else rules

    def _under(self, policy: Policy) -> Engine:
        return SessionEngine(super()._under(policy), self._views.session)

    def _on_session(self, rule: GuardRule) -> GuardRule:
        if needs := self._needs.get(rule.name):
            return _SessionRule(rule.name, rule.check, rule.settings, rule.seconds, False, needs, self._views)
        return rule


@dataclass(frozen=True)
class _SessionRule(GuardRule):
    needs: tuple[Need, ...]
    views: "_Views"

    async def verdict(self, reply: Reply, stage: Stage) -> GuardVerdict:
        needs = (need for need in self.needs if need.on_gap is not OnGap.IGNORE)
        gaps = [(need.on_gap, gap) for need in needs for gap in self.views.session.gaps(need, reply.call)]
        doubt = next((gap for on_gap, gap in gaps if on_gap is OnGap.DOUBT), None)
        if doubt and (self.check.own or self.check.waits):  # Those are not run twice.
            return await self._in_doubt(reply, stage, doubt)
        history = self.views.history(self.needs, gaps, reply.call)
        said = await super().verdict(copy_with(reply, messages=history, tool_calls=Calls(history, reply.call)), stage)
        if doubt and (said.outcome not in FIRED or said.on_fail in ("redact", "truncate")):  # It may edit too little.
            return replace(await self._in_doubt(reply, stage, doubt), found=said.found)
        if said.outcome in FIRED and gaps:
            return replace(said, reason=f"{said.reason} (the history is not whole: {(doubt or gaps[0][1]).why})")
        return said

    async def _in_doubt(self, reply: Reply, stage: Stage, gap: Gap) -> GuardVerdict:
        """It passes only if it does not look, as when the call is of a tool that it is not about."""
        why = f"it needs the session's history, which is not whole: {gap.why}"
        if self.check.own or not self.check.waits:  # A judge would go on without.
            unknown = Unknown(Verdict.error(why))
            said = await super().verdict(copy_with(reply, messages=unknown, tool_calls=unknown), stage)
            if said.outcome is not Outcome.ERROR or said.reason != why:
                return said
        # Nothing broke, so a guard that asks can ask.
        return self.record(Verdict(Outcome.FAIL if self.settings.on_fail == "ask" else Outcome.ERROR, why), stage)


class _Cut(NamedTuple):
    """How a history is changed for a guard, so that it assumes the worst of its gaps."""

    since: int
    distrusts: bool
    exposed: bool
    private: tuple[str, ...]
    """Once one of these tools is called, any other may be handing on what it gave: as a subagent's report, say, or as
    the file to which a harness moved a long result. That must not count as a second source."""
    read: tuple[Need, ...]
    """The results that are shown even then."""


class _View:
    """A session as messages. It grows with the session, so that checks read each of them once."""

    def __init__(self, cut: _Cut, forgotten: int) -> None:
        self._cut, self._latest, self.forgotten = cut, cut.since, forgotten
        self._messages = [Message("tool", "", tool_call_id=_NO_CALL)] if cut.exposed else []
        self._history = History(self._messages)
        self._lengths: dict[str, int] = {}
        self._is_after_private = False

    def before(self, call: ToolCall | None, entries: Iterable[Entry]) -> History:
        """Up to that call, as it stood before anybody was asked about it. The `entries` come latest first."""
        for entry in list(takewhile(lambda each: each.number > self._latest, entries))[::-1]:
            self._latest = entry.number
            if not 0 < entry.call <= self._cut.since:
                self._messages.append(self._message(entry))
            if entry.part is Part.ARGUMENTS:
                self._lengths[entry.id] = len(self._messages)
            elif entry.call:
                self._lengths.pop(entry.id, None)
        return self._history.before(self._lengths.get(call.id if call else "", len(self._messages)))

    def _message(self, entry: Entry) -> Message:
        cut = self._cut
        if entry.part is Part.ARGUMENTS:
            self._is_after_private |= is_among(entry.tool, cut.private, True)
            return Message("assistant", tool_calls=(ToolCall(entry.tool, json.loads(entry.text or "{}"), id=entry.id),))
        if entry.part in _ROLES:
            return Message(_ROLES[entry.part], entry.text)
        if not entry.tool:
            return Message("context", entry.text)
        may_hand_on = self._is_after_private and not any(need.covers(Part.RESULT, entry.tool) for need in cut.read)
        said = (Text("" if cut.distrusts or may_hand_on else entry.text, f"tool:{entry.tool}"),)
        return Message("tool", parts=said, tool_call_id=entry.id, failed=entry.failed)


class _Views:
    def __init__(self, session: SessionHistory) -> None:
        self.session = session
        self._views: LRUCache[_Cut, _View] = LRUCache(max(len(session.needs), 1))

    def history(self, needs: Sequence[Need], gaps: Sequence[tuple[OnGap, Gap]], call: ToolCall | None) -> History:
        session, ways = self.session, {on_gap for on_gap, _ in gaps}
        since = max((gap.number for on_gap, gap in gaps if on_gap in (OnGap.CUT, OnGap.REPEAT)), default=0)
        private = () if session.sees_every_result else tuple(tool for need in needs for tool in need.after)
        read = tuple(need for need in needs if private and need.worth > Worth.HINT)
        cut = _Cut(since, OnGap.DISTRUST in ways, OnGap.EXPOSE in ways, private, read)
        if (view := self._views.get(cut)) is None or session.forgotten - view.forgotten > _STALE:
            view = self._views[cut] = _View(cut, session.forgotten)
        history = view.before(call, reversed(session.entries.values()))
        if OnGap.REPEAT not in ways:
            return history
        twin = replace(cast(ToolCall, call), id=_NO_CALL)
        return History([Message("assistant", tool_calls=(twin,)), Message("tool", "", tool_call_id=twin.id), *history])
