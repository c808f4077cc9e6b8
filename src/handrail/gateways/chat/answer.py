"""The output and tool_call guards, on one answer of a model, in the terms of neither API."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail.core.conversation import Message, ToolCall
from handrail.core.problems import Problem
from handrail.gateways.chat.parts import clear_parts
from handrail.gateways.chat.wire import read_object
from handrail.guard import Action, Blocked, Decision
from handrail.guard.arguments import as_prose
from handrail.guard.deciding import effect
from handrail.guard.decision import DEFAULT_MESSAGES, changed_verdict
from handrail.guard.engine import Engine, Surroundings
from handrail.guard.streaming import Holdback

_OPAQUE = frozenset({"type", "id", "tool_use_id", "signature", "encrypted_content", "encrypted_index"})
_ENCRYPTED = ("redacted_thinking", "reasoning.encrypted")


@dataclass(slots=True)
class Cleared:
    """What may go out of an answer."""

    texts: list[str]
    """One for each of its texts. The first starts with whatever a stream has released."""
    arguments: list[Mapping[str, Any] | None] = field(default_factory=list)
    """One for each of its calls, and None for a call that is withheld."""
    notice: str | None = None
    """If a guard stopped the answer, what to say after the texts."""
    truncated: bool = False


class Answer:
    """Only its first text flows. Everything after that waits for `conclude`, where the whole is known."""

    def __init__(self, engine: Engine, history: Sequence[Message], *, may_call: bool) -> None:
        self._engine, self._history, self._may_call = engine, history, may_call
        self._around = Surroundings(messages=history)
        self._held: Holdback | None = None
        self._enforcing = [rule for rule in engine.rules("output") if rule.settings.on_fail != "monitor"]

    @property
    def watched(self) -> bool:
        """Some guard could change its text."""
        return bool(self._enforcing)

    @property
    def released(self) -> str:
        return self._held.released if self._held else ""

    @property
    def over(self) -> bool:
        """Nothing that the model may still send would go out. Tool calls can follow a text that is truncated."""
        held = self._held
        return held is not None and held.over and (held.objection is not None or not self._may_call)

    async def flow(self, piece: str) -> str:
        """Takes a piece of the first text, and gives the text that is cleared by now."""
        held = self._held = self._held or self._engine.holdback("output", self._around)
        cut, cleared = await held.before_objection(piece), ""
        for part in (piece[:cut], piece[cut:]) if cut else (piece,):
            if not held.over and held.add(part):
                cleared += await held.advance()
        return cleared

    async def allows(self, aside: object) -> bool:
        """Whether something beside the reply, such as reasoning or a citation, may go out. It is never rewritten."""
        if not self.watched or not (text := "\n".join(_strings(aside))).strip():
            return True
        decision = await self._engine.decide(text, "output", self._around)
        budgets = {rule.name for rule in self._enforcing if "after" in rule.check.kind.traits}
        fired = {verdict.guard for verdict in decision.verdicts if effect(verdict)}
        return fired <= budgets if fired else decision.action is Action.ALLOW  # A limit on length is about the reply.

    async def conclude(self, texts: Sequence[str], calls: Sequence[ToolCall | None]) -> Cleared:
        """Decides the whole answer. A call that was cut off is given as None. One denied call withholds them all."""
        cleared = Cleared([self.released, *[""] * len(texts)][: len(texts)], [None] * len(calls))
        try:
            cleared.texts, cleared.truncated = await self._clear_texts(texts)
            said = Message("assistant", "".join(cleared.texts), tuple(call for call in calls if call))
            cleared.arguments = [await self._clear_call(call, said) if call else None for call in calls]
        except Blocked as blocked:
            message = self._message(blocked.decision)
            cleared.notice = f"\n\n{message}" if "".join(cleared.texts)[-1:].strip() else message
        return cleared

    def _message(self, decision: Decision) -> str:
        if decision.stage != "tool_call":
            return decision.text
        # The engine's own words may quote the call, no part of which may go out. So only the rule is named.
        if guard := self._engine.policy.guards.get(decision.rule or ""):
            return guard.message or DEFAULT_MESSAGES["tool_call"]
        if decision.ruling is None:
            return DEFAULT_MESSAGES["tool_call"]
        return f'{DEFAULT_MESSAGES["tool_call"]} The rule that decided is "{decision.rule}".'

    async def _clear_texts(self, texts: Sequence[str]) -> tuple[list[str], bool]:
        if self._held and self._held.over:
            rest = await self._engine.end_stream(self._held, self._around)
            return [self.released + rest, *[""] * (len(texts) - 1)], True
        if not self._engine.rules("output") or not any(text.strip() for text in texts):
            return list(texts), False
        cleared, truncated = await clear_parts(self._engine, texts, "output", self._around)
        if not cleared[0].startswith(self.released):
            raise changed_verdict("output")
        return cleared, truncated

    async def _clear_call(self, call: ToolCall, said: Message) -> Mapping[str, Any]:
        around = Surroundings(messages=(*self._history, said), call_id=call.id)
        return (await self._engine.enforce_tool(call.name, call.arguments, around)).arguments or {}


def whole_calls(asked: Sequence[tuple[object, object, object]], *, cut: bool) -> list[ToolCall | None]:
    """The calls for each (id, name, arguments). If the answer was `cut`, its last call may only look whole."""
    calls: list[ToolCall | None] = []
    for call_id, name, arguments in asked:
        try:
            data = read_object(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        except ValueError:
            data = None
        if cut and (len(calls) == len(asked) - 1 or not arguments or data is None):
            calls.append(None)
        elif not name or not isinstance(name, str) or not isinstance(data, dict):
            raise Problem("has a tool call with no name, or whose arguments are not a JSON object")
        else:
            # Some servers give parallel calls the same id, or none, and the guards have to tell them apart.
            distinct = call_id and all(call_id != call.id for call in calls if call)
            calls.append(ToolCall(name, data, id=str(call_id) if distinct else f"{call_id or 'call'}#{len(calls)}"))
    return calls


def _strings(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, list):
        for each in data:
            yield from _strings(each)
    elif isinstance(data, dict):
        for key, value in data.items():
            if key == "input":  # A model chooses these keys, so none of them is opaque.
                yield as_prose(value)
            elif key not in _OPAQUE and not (key == "data" and data.get("type") in _ENCRYPTED):
                yield from _strings(value)
