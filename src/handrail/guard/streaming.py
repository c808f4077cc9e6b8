"""Deciding how much of a stream may go out.

Text is released in pieces that every check agrees it can judge alone (its `settled` trait), and each piece goes
through the same `decide` as a whole text. The whole is decided again at the end, so a stream cannot differ from it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from io import StringIO

from handrail.core.conversation import Stage
from handrail.core.reply import Reply
from handrail.core.scanning import STOPS
from handrail.guard.deciding import Rule, decide, effect
from handrail.guard.decision import Decision
from handrail.guard.policy import TOOL_STAGES
from handrail.guard.tracing import start_of_span

_BREAK = re.compile(rf"[\s{STOPS}]")
_MOST_ROUNDS = 8
_SHORT = 256  # A longer tail is looked at only when it has grown by a quarter, which keeps the time linear.


class Holdback:
    """One stream's text so far, and the part of it that has been released."""

    def __init__(self, rules: Sequence[Rule], around: Reply, stage: Stage, most_characters: int) -> None:
        self._rules = [rule for rule in rules if rule.settings.on_fail != "monitor"]
        self._around, self.stage = around, stage
        self._room = most_characters if self._rules else float("inf")
        # A tool's text may be JSON, whose escapes cannot be read a piece at a time.
        self._flowing = all(
            "settled" in rule.check.kind.traits and not rule.check.sees and stage not in TOOL_STAGES
            for rule in self._rules
        )
        self._truncating = [rule.settings.on_fail == "truncate" for rule in rules]
        self._text, self._released = StringIO(newline=""), StringIO(newline="")
        self._cleared = self._next_look = 0
        self._space = ""
        self.waits = any(rule.seconds for rule in self._rules)
        self.started = start_of_span()
        self.over = False
        """Nothing that may still come would change the result."""
        self.objection: Decision | None = None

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
        """The text that no check can object to any more."""
        self._text.seek(self._cleared)
        tail = self._text.read()
        cut = self._common_cut(tail)
        self._cleared += cut
        held = len(tail) - cut
        self._next_look = self._cleared + held + held // 4 if held > _SHORT else 0
        return await self._clear(tail[:cut]) if cut else ""

    async def before_objection(self, chunk: str) -> int:
        """Where to part a chunk of several words so that those before an objection can go out, or 0.

        It is only advice: any split of a stream is safe.
        """
        if not self._flowing or self.over or len(chunk) > self._room or len(chunk.split(maxsplit=1)) < 2:
            return 0
        stopping = [rule for rule in self._rules if rule.settings.on_fail in ("block", "replace", "ask")]
        decision = await decide(stopping, replace(self._around, text=chunk), self.stage)
        return min((span.start for each in decision.verdicts if effect(each) for span in each.spans), default=0)

    def _common_cut(self, tail: str) -> int:
        for _ in range(_MOST_ROUNDS):
            try:
                cuts = {rule.check.kind.traits["settled"](tail, **rule.check.parameters) for rule in self._rules}
            except Exception:  # Holding the text back is always safe.
                return 0
            cut = min(cuts, default=len(tail))
            if len(cuts) <= 1 or not cut:
                return cut
            tail = tail[: cut + 1]  # A check may have to see that a word starts there.
        return 0

    async def _clear(self, piece: str) -> str:
        decision = await decide(self._rules, replace(self._around, text=piece), self.stage)
        effects = set(map(effect, decision.verdicts))
        if effects & {"block", "replace"}:
            self.objection = decision
        if self.objection is not None or ("truncate" in effects and all(self._truncating)):
            self.over = True
            self._text.truncate(self._cleared)
            return ""
        spent = any(
            "after" in rule.check.kind.traits and effect(each)
            for rule, each in zip(self._rules, decision.verdicts, strict=True)
        )
        if spent or effects - {None, "redact"}:  # What comes of this depends on all the rest.
            self._flowing = False
            return ""
        self._rules = [
            _after(rule, decision.text if rule.settings.on_fail == "truncate" else piece) for rule in self._rules
        ]
        cleared = self._space + decision.text
        # A truncated text ends with no space, so space goes out only with the word after it.
        out = cleared.rstrip() if any(self._truncating) else cleared
        self._space = cleared[len(out) :]
        self._released.write(out)
        return out


def _after(rule: Rule, piece: str) -> Rule:
    """The rule for the rest of the stream, with what the piece used taken from its budget."""
    check = rule.check
    if (after := check.kind.traits.get("after")) is None:
        return rule
    return replace(rule, check=replace(check, parameters={**check.parameters, **after(piece, **check.parameters)}))
