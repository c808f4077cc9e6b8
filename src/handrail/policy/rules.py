"""Running a stage's guards, and making one decision of their verdicts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Self, get_args

from handrail.core import views
from handrail.core.check import Check
from handrail.core.concurrency import finish, reaching, together
from handrail.core.conversation import GuardVerdict, OnFail, Stage
from handrail.core.executor import (
    bans,
    execute,
    execute_plain,
    execute_within,
    for_several_checks,
    is_simple,
    shown_to_bans,
)
from handrail.core.findings import Finding
from handrail.core.normalization import Folded, without_underscores
from handrail.core.prose import word_spans
from handrail.core.receipt import Action, Cause
from handrail.core.records import copy_with
from handrail.core.redaction import mask
from handrail.core.reply import Reply
from handrail.core.scanner import STOPS, Sieve
from handrail.core.verdict import Outcome, Span, Verdict
from handrail.policy.decision import DEFAULT_MESSAGES, Decision
from handrail.policy.settings import GuardSettings, Limits
from handrail.policy.tally import counted_by

_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


def truncated(text: str, limit: int) -> str:
    """The text up to its last word boundary at or before `limit`, with no space at the end."""
    spaced = _UP_TO_LAST_SPACE.match(text, 0, limit + 1)
    # A stream is released after CJK punctuation as after a space, so that has to stay.
    start = max(spaced.end() if spaced else 0, *(text.rfind(stop, 0, limit) + 1 for stop in STOPS))
    # Dashes part words too, and Chinese and Japanese have no spaces. The extra character shows if a word goes on.
    ends = [start + word.end for word in word_spans(text[start : limit + 1])]
    return text[: max((end for end in ends if end <= limit), default=start)].rstrip()


_STRENGTH = {on_fail: rank for rank, on_fail in enumerate(get_args(OnFail))}
FIRED = (Outcome.FAIL, Outcome.ERROR)
_uneventful = lru_cache(maxsize=256)(GuardVerdict)  # These mostly repeat, and a frozen record is slow to make.
_Passes = Mapping[str, GuardVerdict]
_NOT_PLAIN = 0  # The index of `views.CUE` among a stage's cues.
_ALLOWED = Decision(Action.ALLOW, "", "output")


@dataclass(frozen=True, slots=True)
class GuardRule:
    """A guard, ready to run."""

    name: str
    check: Check
    settings: GuardSettings
    seconds: float | None
    """Its deadline. Only a rule that has one needs an event loop."""
    simple: bool
    """A plain text can go straight to its check."""

    @classmethod
    def of(cls, name: str, settings: GuardSettings, limits: Limits) -> Self:
        check = settings.check
        seconds = settings.timeout or (limits.model_seconds if check.waits else None)
        return cls(name, check, settings, seconds, is_simple(check) and not seconds)

    @property
    def reads_text(self) -> bool:
        """It is about the text that is being decided, and not about the calls or the conversation."""
        return self.check.subject in ("reply", "raw")

    @property
    def bans_text(self) -> bool:
        """It searches for what must not be there, so it also applies to whatever stands beside a text."""
        return self.reads_text and bans(self.check)

    async def verdict(self, reply: Reply, stage: Stage) -> GuardVerdict:
        work = execute_within(self.seconds, self.check, reply) if self.seconds else execute(self.check, reply)
        if reply.earlier_calls and reply.earlier_calls.is_remote and counted_by(self.check):
            work = reaching(True, partial(finish, work, waits=bool(self.seconds)))
        return self.record(await work, stage)

    def record(self, said: Verdict, stage: Stage) -> GuardVerdict:
        on_fail = self.settings.on_fail
        if said.spans or said.found or said.outcome in FIRED:
            return GuardVerdict(self.name, stage, on_fail, said.outcome, said.reason, said.spans, found=said.found)
        return _uneventful(self.name, stage, on_fail, said.outcome, said.reason)


async def found_in(reply: Reply, rules: Iterable[GuardRule], stage: Stage = "output") -> list[Finding]:
    """What the bans among the rules find in a text that is stored, though no guard had to decide on it."""
    return [each for rule in rules if rule.bans_text for each in (await rule.verdict(reply, stage)).found]


class StageRules(list[GuardRule]):
    """The guards of one stage. Where each has `cues`, one scan clears most texts for them all."""

    def __init__(self, rules: Iterable[GuardRule], stage: Stage) -> None:
        super().__init__(rules)
        self._stage = stage
        self._has_cues = bool(self) and all(
            rule.simple and rule.bans_text and "cues" in rule.check.traits for rule in self
        )

    def passes_at_a_glance(self, text: str) -> _Passes:
        """The verdicts of the guards that have no cue in any reading of a text which stands alone."""
        if not self._has_cues:
            return {}
        if not (found := self._cues_in(text)):
            return self._passes
        if _NOT_PLAIN in found:
            for other in shown_to_bans(text) - {text}:
                found += self._cues_in(other)
        cued = {self._cues[index][0] for index in found}
        return {name: passed for name, passed in self._passes.items() if name not in cued}

    def allowed(self, text: str, passes: _Passes) -> Decision | None:
        """The decision on a text, if those are the verdicts of all."""
        return copy_with(self._allowed, text=text) if passes and len(passes) == len(self) else None

    def _cues_in(self, text: str) -> list[int]:
        if text.isascii():
            found = self._sieve.found_in(data := text.encode())
        else:
            folded = Folded(text)
            found = self._sieve.found_in(data := folded.data)
            if folded.written != data:
                found += self._sieve.found_in(folded.written)
        if _NOT_PLAIN in found and b"_" in data:
            found += self._sieve.found_in(without_underscores(data))
        return found

    @cached_property
    def _cues(self) -> list[tuple[str | None, str]]:
        """Each after its guard's name."""
        own = ((rule.name, cue) for rule in self for cue in rule.check.traits["cues"](**rule.check.parameters))
        return [(None, views.CUE), *own]

    @cached_property
    def _sieve(self) -> Sieve:
        return Sieve([cue for _, cue in self._cues])

    @cached_property
    def _passes(self) -> dict[str, GuardVerdict]:
        return {rule.name: rule.record(execute_plain(rule.check, Reply()), self._stage) for rule in self}

    @cached_property
    def _allowed(self) -> Decision:
        return Decision(Action.ALLOW, "", self._stage, tuple(self._passes.values()))


async def decide(
    rules: Sequence[GuardRule], reply: Reply, stage: Stage, tool: str | None = None, passes: _Passes | None = None
) -> Decision:
    """Runs every rule. The strongest one that fires decides, and the order of the rules does not matter.

    `passes` are those of a glance, if one has been taken already.
    """
    if passes is None and isinstance(rules, StageRules) and reply.is_bare:
        passes = rules.passes_at_a_glance(reply.text)
        if (allowed := rules.allowed(reply.text, passes)) is not None:
            return allowed if tool is None else copy_with(allowed, tool=tool)
    verdicts = []
    if len([rule for rule in rules if rule.seconds]) > 1:
        verdicts = await together([rule.verdict(reply, stage) for rule in rules])
    else:
        if not (is_plain := reply.is_plain):
            reply = for_several_checks(reply)
        for rule in rules:
            if passes and rule.name in passes:
                verdicts.append(passes[rule.name])
            elif is_plain and rule.simple:
                verdicts.append(rule.record(execute_plain(rule.check, reply), stage))
            else:
                verdicts.append(await rule.verdict(reply, stage))
    if any(map(effect, verdicts)):
        return await _acted_on(rules, verdicts, reply, stage, tool)
    return copy_with(_ALLOWED, text=reply.text, stage=stage, verdicts=tuple(verdicts), tool=tool)


async def _acted_on(
    rules: Sequence[GuardRule], verdicts: list[GuardVerdict], reply: Reply, stage: Stage, tool: str | None
) -> Decision:
    text = reply.text
    if spans := spans_to("redact", verdicts):
        text = mask(text, spans)
        # A mask can be longer than what it hides, and a limit on length is about what is delivered.
        for index, rule in enumerate(rules):
            if rule.settings.on_fail == "truncate":
                verdicts[index] = await rule.verdict(copy_with(reply, text=text), stage)
    if spans := spans_to("truncate", verdicts):
        text = truncated(text, min(spans).start)
    fired = [(rule, verdict) for rule, verdict in zip(rules, verdicts, strict=True) if effect(verdict)]
    return strongest(fired, Decision(Action.REWRITE, text, stage, tuple(verdicts), tool=tool))


def effect(verdict: GuardVerdict) -> OnFail | None:
    """What a verdict does to the traffic. An error blocks, and so does a rewrite that does not know where."""
    if verdict.outcome not in FIRED or verdict.on_fail == "monitor":
        return None
    lost = verdict.on_fail in ("redact", "truncate") and not verdict.spans
    no_call_to_make = verdict.on_fail == "replace" and verdict.stage == "tool_call"
    return "block" if verdict.outcome is Outcome.ERROR or lost or no_call_to_make else verdict.on_fail


def has_fired(decision: Decision) -> bool:
    """Whether a guard fired or a rule stood in the way, if only one that monitors."""
    decision = decision.as_enforced
    return decision.action is not Action.ALLOW or any(each.outcome in FIRED for each in decision.verdicts)


def cause_of(verdict: GuardVerdict) -> Cause:
    """The cause of a decision that this guard's verdict made."""
    return Cause.GUARD_ERROR if verdict.outcome is Outcome.ERROR else Cause.GUARD


def spans_to(on_fail: OnFail, verdicts: Sequence[GuardVerdict]) -> list[Span]:
    return [
        span for each in verdicts if each.outcome is Outcome.FAIL and each.on_fail == on_fail for span in each.spans
    ]


def strongest(fired: list[tuple[GuardRule, GuardVerdict]], rewrite: Decision) -> Decision:
    """The decision of the guards that have an effect. `rewrite` has the text as they would leave it."""
    fired.sort(key=lambda each: (_STRENGTH[effect(each[1])], each[0].name))
    rule, verdict = fired[0]
    message = _message(rule, verdict)
    decision = copy_with(rewrite, rule=rule.name, reason=verdict.reason, message=message, cause=cause_of(verdict))
    if effect(verdict) == "block":
        return copy_with(decision, action=Action.DENY, text=decision.message)
    if replacing := next((each for each in fired if effect(each[1]) == "replace"), None):
        decision = copy_with(decision, text=_message(*replacing), replaced=True)
    return copy_with(decision, action=Action.ASK) if effect(verdict) == "ask" else decision


def _message(rule: GuardRule, verdict: GuardVerdict) -> str:
    if rule.settings.message or verdict.stage != "tool_call":
        return rule.settings.message or DEFAULT_MESSAGES[verdict.stage]
    # The agent wrote these arguments itself, and can do better if it is told what is wrong with them.
    return f'The guard "{rule.name}" denied the call: {verdict.reason}{"" if verdict.reason.endswith("?") else "."}'
