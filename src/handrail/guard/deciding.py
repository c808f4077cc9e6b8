"""From the verdicts of a stage's guards to one decision."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self, get_args

from handrail.core.check import Check
from handrail.core.conversation import GuardVerdict, OnFail, Stage
from handrail.core.executor import execute, execute_within
from handrail.core.redaction import mask
from handrail.core.reply import Reply
from handrail.core.verdict import Outcome, Span, Verdict
from handrail.core.waiting import together
from handrail.guard.arguments import as_json
from handrail.guard.decision import DEFAULT_MESSAGES, Action, Decision
from handrail.guard.escapes import Unescaped, has_escapes
from handrail.guard.policy import TOOL_STAGES, GuardSettings, Limits
from handrail.guard.truncation import truncated

_STRENGTH = {on_fail: rank for rank, on_fail in enumerate(get_args(OnFail))}
OBJECTING = (Outcome.FAIL, Outcome.ERROR)
_uneventful = lru_cache(maxsize=256)(GuardVerdict)  # These mostly repeat, and a frozen record is slow to make.


@dataclass(frozen=True, slots=True)
class Rule:
    """A guard, ready to run."""

    name: str
    check: Check
    settings: GuardSettings
    seconds: float | None
    """Its deadline. Only a rule that has one needs an event loop."""

    @classmethod
    def of(cls, name: str, settings: GuardSettings, limits: Limits) -> Self:
        check = settings.check
        return cls(name, check, settings, settings.timeout or (limits.model_seconds if check.waits else None))

    async def verdict(self, reply: Reply, stage: Stage) -> GuardVerdict:
        check, shown = self.check, reply
        if reply.call and any(leaf.own or leaf.kind.traits.get("parses_json") for leaf in check.leaves()):
            shown = replace(reply, text=as_json(reply.call.arguments))
        said = await self._execute(shown)
        if stage in TOOL_STAGES and self._finds_words and has_escapes(shown.text):
            said = await self._with_second_reading(said, shown)
        spans = said.spans if shown.text == reply.text else ()  # Otherwise they would be in the wrong places.
        record = GuardVerdict if spans or said.outcome in OBJECTING else _uneventful
        return record(self.name, stage, self.settings.on_fail, said.outcome, said.reason, spans)

    def _execute(self, reply: Reply) -> Awaitable[Verdict]:
        return execute_within(self.seconds, self.check, reply) if self.seconds else execute(self.check, reply)

    @property
    def _finds_words(self) -> bool:
        """It looks for something in the text, wherever that stands, and does not measure the whole."""
        traits = self.check.kind.traits
        return "settled" in traits and "after" not in traits and self.check.subject in ("reply", "raw")

    async def _with_second_reading(self, first: Verdict, reply: Reply) -> Verdict:
        unescaped = Unescaped(reply.text)
        second = await self._execute(replace(reply, text=unescaped.text))
        if first.outcome is Outcome.ERROR or second.outcome not in OBJECTING:
            return first
        spans = {*map(unescaped.whole, first.spans), *map(unescaped.in_original, second.spans)}
        return replace(second, spans=tuple(sorted(spans)))


async def decide(rules: Sequence[Rule], reply: Reply, stage: Stage, tool: str | None = None) -> Decision:
    """Runs every rule. The strongest one that fires decides, and the order of the rules does not matter."""
    verdicts = []
    if len([rule for rule in rules if rule.seconds]) > 1:
        verdicts = await together([rule.verdict(reply, stage) for rule in rules])
    else:
        for rule in rules:  # An async comprehension would be one more coroutine on the hot path.
            verdicts.append(await rule.verdict(reply, stage))
    if any(map(effect, verdicts)):
        return await _acted_on(rules, verdicts, reply, stage, tool)
    return Decision(Action.ALLOW, reply.text, stage, tuple(verdicts), tool=tool)


async def _acted_on(
    rules: Sequence[Rule], verdicts: list[GuardVerdict], reply: Reply, stage: Stage, tool: str | None
) -> Decision:
    text = reply.text
    if spans := spans_to("redact", verdicts):
        text = mask(text, spans)
        # A mask can be longer than what it hides, and a limit on length is about what is delivered.
        for index, rule in enumerate(rules):
            if rule.settings.on_fail == "truncate":
                verdicts[index] = await rule.verdict(replace(reply, text=text), stage)
    if spans := spans_to("truncate", verdicts):
        text = truncated(text, min(spans).start)
    fired = [(rule, verdict) for rule, verdict in zip(rules, verdicts, strict=True) if effect(verdict)]
    return _strongest(fired, Decision(Action.REWRITE, text, stage, tuple(verdicts), tool=tool))


def effect(verdict: GuardVerdict) -> OnFail | None:
    """What a verdict does to the traffic. An error blocks, and so does a rewrite that does not know where."""
    if verdict.outcome not in OBJECTING or verdict.on_fail == "monitor":
        return None
    lost = verdict.on_fail in ("redact", "truncate") and not verdict.spans
    no_call_to_make = verdict.on_fail == "replace" and verdict.stage == "tool_call"
    return "block" if verdict.outcome is Outcome.ERROR or lost or no_call_to_make else verdict.on_fail


def spans_to(on_fail: OnFail, verdicts: Sequence[GuardVerdict]) -> list[Span]:
    return [
        span for each in verdicts if each.outcome is Outcome.FAIL and each.on_fail == on_fail for span in each.spans
    ]


def _strongest(fired: list[tuple[Rule, GuardVerdict]], rewrite: Decision) -> Decision:
    fired.sort(key=lambda each: (_STRENGTH[effect(each[1])], each[0].name))
    rule, verdict = fired[0]
    decision = replace(rewrite, rule=rule.name, reason=verdict.reason, message=_message(rule, verdict))
    if effect(verdict) == "block":
        return replace(decision, action=Action.DENY, text=decision.message)
    if replacing := next((each for each in fired if effect(each[1]) == "replace"), None):
        decision = replace(decision, text=_message(*replacing), replaced=True)
    return replace(decision, action=Action.ASK) if effect(verdict) == "ask" else decision


def _message(rule: Rule, verdict: GuardVerdict) -> str:
    if rule.settings.message or verdict.stage != "tool_call":
        return rule.settings.message or DEFAULT_MESSAGES[verdict.stage]
    # The agent wrote these arguments itself, and can do better if it is told what is wrong with them.
    return f'The guard "{rule.name}" denied the call: {verdict.reason}.'
