"""Deciding how much of a stream may go out.

Text is released in pieces that every check agrees it can judge alone (its `settled` trait), and each piece goes
through the same `decide` as a whole text. The whole is decided again at the end, so a stream cannot differ from it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from io import StringIO

from handrail.core.conversation import Stage
from handrail.core.executor import settled
from handrail.core.records import copy_with
from handrail.core.reply import Reply
from handrail.core.scanner import STOPS
from handrail.core.views import has_escapes, is_plain, may_hold_thoughts
from handrail.policy.decision import Decision
from handrail.policy.rules import GuardRule, decide, effect
from handrail.policy.telemetry import start_of_span

_BREAK = re.compile(rf"[\s{STOPS}]")
_MOST_ROUNDS = 8
_SHORT = 256  # A longer tail is looked at only when it has grown by a quarter, which keeps the time linear.


class Holdback:
    """One stream's text so far, and the part of it that has been released."""

    def __init__(self, rules: Sequence[GuardRule], around: Reply, stage: Stage, most_characters: int) -> None:
        self._rules: Sequence[GuardRule] = rules
        if any(rule.settings.on_fail == "monitor" for rule in rules):
            self._rules = [rule for rule in rules if rule.settings.on_fail != "monitor"]
        self._around, self.stage = around, stage
        self._room = most_characters if self._rules else float("inf")
        self._flowing = all("settled" in rule.check.traits and not rule.check.sees for rule in self._rules)
        self._has_budget = any("after" in rule.check.traits for rule in self._rules)
        self._truncating = [rule.settings.on_fail == "truncate" for rule in rules]
        self._text, self._released = StringIO(newline=""), StringIO(newline="")
        self._cleared = self._next_look = 0
        self._space = ""
        self.waits = any(rule.seconds for rule in self._rules)
        self.started = start_of_span()
        self.over = False
        """Nothing that may still come would change the result."""
        self.violation: Decision | None = None

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def released(self) -> str:
        return self._released.getvalue()

    def add(self, chunk: str) -> bool:
        """Takes a chunk, and says whether `advance` may have something to release."""
        if not isinstance(chunk, str):
            raise TypeError(
                f"A stream's chunks should be str, not {type(chunk).__name__}."
                ' Pass on only the text of each event, such as `event.choices[0].delta.content or ""`.'
            )
        self._room -= self._text.write(chunk)
        if self._room < 0:
            self.over = True
            return False
        return (
            self._flowing and self._text.tell() >= self._next_look and (not self._rules or bool(_BREAK.search(chunk)))
        )

    async def advance(self) -> str:
        """The text that can no longer make any check fail."""
        self._text.seek(self._cleared)
        tail = self._text.read()
        cut = self._common_cut(tail)
        self._cleared += cut
        held = len(tail) - cut
        self._next_look = self._cleared + held + held // 4 if held > _SHORT else 0
        return await self._clear(tail[:cut]) if cut else ""

    async def before_violation(self, chunk: str) -> int:
        """Where to part a chunk of several words so that those before a violation can go out, or 0.

        It is only advice: any split of a stream is safe.
        """
        if not self._flowing or self.over or len(chunk) > self._room or len(chunk.split(maxsplit=1)) < 2:
            return 0
        stopping = [rule for rule in self._rules if rule.settings.on_fail in ("block", "replace", "ask")]
        decision = await decide(stopping, copy_with(self._around, text=chunk), self.stage)
        return min((span.start for each in decision.verdicts if effect(each) for span in each.spans), default=0)

    def _common_cut(self, tail: str) -> int:
        for _ in range(_MOST_ROUNDS):
            try:
                cuts = settled([rule.check for rule in self._rules], tail)
            except Exception:  # Holding the text back is always safe.
                return 0
            cut = min(cuts, default=len(tail))
            if len(cuts) <= 1 or not cut:
                return cut
            tail = tail[: cut + 1]  # A check may have to see that a word starts there.
        return 0

    async def _can_be_read_alone(self, piece: str) -> bool:
        """What its escapes mean, and whether it holds thoughts, depends on the whole."""
        if is_plain(piece) or not self._rules:
            return True
        if self._has_budget:
            return not has_escapes(piece) and not may_hold_thoughts(piece)
        if not has_escapes(piece):
            return True
        quoted = await decide(self._rules, copy_with(self._around, text=f'"{piece}'), self.stage)
        return not any(map(effect, quoted.verdicts))

    async def _clear(self, piece: str) -> str:
        if not await self._can_be_read_alone(piece):
            self._flowing = False
            return ""
        decision = await decide(self._rules, copy_with(self._around, text=piece), self.stage)
        effects = set(map(effect, decision.verdicts))
        if effects & {"block", "replace"}:
            self.violation = decision
        if self.violation is not None or ("truncate" in effects and all(self._truncating)):
            self.over = True
            self._text.truncate(self._cleared)
            return ""
        spent = self._has_budget and any(
            "after" in rule.check.kind.traits and effect(each)
            for rule, each in zip(self._rules, decision.verdicts, strict=True)
        )
        if spent or effects - {None, "redact"}:  # What comes of this depends on all the rest.
            self._flowing = False
            return ""
        if self._has_budget:
            self._rules = [
                _after(rule, decision.text if rule.settings.on_fail == "truncate" else piece) for rule in self._rules
            ]
        cleared = self._space + decision.text
        # A truncated text ends with no space, so space goes out only with the word after it.
        out = cleared.rstrip() if any(self._truncating) else cleared
        self._space = cleared[len(out) :]
        self._released.write(out)
        return out


def _after(rule: GuardRule, piece: str) -> GuardRule:
    """The rule for the rest of the stream, with what the piece used taken from its budget."""
    check = rule.check
    if (after := check.kind.traits.get("after")) is None:
        return rule
    return replace(rule, check=replace(check, parameters={**check.parameters, **after(piece, **check.parameters)}))
