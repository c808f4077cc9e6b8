"""The output and tool_call guards, on one answer of a model, in the terms of no API."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from handrail.core.conversation import Ending, Message
from handrail.core.history import History
from handrail.core.parts import Aside, Media, Part, Reasoning, Text, ToolCall, ToolResult, Unread
from handrail.core.receipt import Cause
from handrail.core.records import copy_with
from handrail.gateways.chat.errors import ProxyError
from handrail.gateways.chat.recovery import NOT_MADE, Recovery
from handrail.policy.decision import DEFAULT_MESSAGES, Blocked, Decision, changed_verdict
from handrail.policy.engine import Engine
from handrail.policy.holdback import Holdback
from handrail.policy.messages import without_echoes
from handrail.policy.rules import effect
from handrail.policy.surroundings import Surroundings
from handrail.policy.walk import call_step, next_step
from handrail.providers.draft import Draft, Thought
from handrail.providers.fields import Json

_WITHHELD = "The upstream's message was withheld by a guard."
_UNCHECKED = "The call was denied, because a guard could not check it."
_MOVES = (("cd",), ("pushd",), ("popd",), ("source",), (".",))
_REPLY = Message("assistant")

KeepThoughts = Callable[[ToolCall, Sequence[Thought]], None]
"""Is given a reply's first call and all its reasoning, if the call goes out and some of the reasoning does not."""


@dataclass(frozen=True, slots=True)
class Conclusion:
    changed: bool
    ending: Ending | None = None
    """Where a guard stopped or truncated the answer."""
    notice: str = ""
    """What to say after the text that is left."""


class _Denied(Blocked):
    def __init__(self, blocked: Blocked, number: int, calls: int) -> None:
        super().__init__(blocked.decision)
        # A check's error may quote anything, which the provider would see and the model could repeat.
        why = _UNCHECKED if blocked.decision.cause is Cause.GUARD_ERROR else self.message
        self.results = [why if each == number else NOT_MADE for each in range(calls)]
        """What the model is told of each call."""


class Answer:
    """Only its first text flows. Everything after that waits for `conclude`, where the whole is known."""

    def __init__(
        self,
        engine: Engine,
        history: Sequence[Message] | None,
        *,
        may_call: bool,
        keep: KeepThoughts | None = None,
        recovery: Recovery | None = None,
    ) -> None:
        """With no `history`, the guards that need one cannot decide, and so deny."""
        self._engine, self._history, self._may_call = engine, history, may_call
        self._around = Surroundings() if history is None else next_step(History(history), _REPLY).around
        self._keep, self._thoughts, self._lost_thoughts = keep, list[Thought](), False
        self.recovery = recovery
        self._rejected: list[tuple[ToolCall, Decision]] = []
        self._held: Holdback | None = None
        self.last_piece = ""
        """Of the first text, if `conclude` follows at once. It has to flow only if the whole is stopped."""
        self._used: list[Part] = []
        """The calls and results of the provider's own tools that were cleared ahead of the rest."""
        self.watched = engine.enforces("output")
        """Some guard could change its text."""
        self.stops_calls = engine.enforces("tool_call") or engine.enforces_permissions

    @property
    def released(self) -> str:
        return self._held.released if self._held else ""

    @property
    def over(self) -> bool:
        """Nothing that the model may still send would go out. Tool calls can follow a text that is truncated."""
        held = self._held
        return held is not None and held.over and (held.violation is not None or not self._may_call)

    def must_wait(self, draft: Draft) -> bool:
        """Whether a stretch of the answer can go out only with the whole: it may be a call, or has text to guard."""
        kinds = (Unread, Media, Text) if self.watched else (Unread, Media)
        return bool(draft.asked) or any(isinstance(part, kinds) for part in draft.parts)

    async def flow(self, piece: str) -> str:
        """Takes a piece of the first text, and gives the text that is cleared by now."""
        held = self._held = self._held or self._engine.holdback("output", self._around)
        cut, cleared = await held.before_violation(piece), ""
        for part in (piece[:cut], piece[cut:]) if cut else (piece,):
            if not held.over and held.add(part):
                cleared += await held.advance()
        return cleared

    async def clear_fields(self, fields: Json, *, echoing: Sequence[Message] = ()) -> bool:
        """Leaves out of some fields beside the text what may not go out, and says whether there was any.

        `echoing` are replies that guards have changed.
        """
        (draft := Draft("assistant")).add_rest(fields)
        return await self.clear_asides(draft, echoing)

    async def clear_asides(self, draft: Draft, echoing: Sequence[Message] = ()) -> bool:
        """The same for a draft that has no text."""
        parts = list(draft.parts)
        for original in echoing:
            parts = without_echoes(parts, original, stopped=True)
        parts = await self._beside(parts)
        self._used += [part for part in parts if isinstance(part, ToolCall | ToolResult)]
        return self._put(draft, parts)

    async def clear_error(self, body: Json) -> bool:
        """An upstream's error may quote what its model generated."""
        error = body["error"] if isinstance(body.get("error"), dict) else {}
        spoke, beside = "message" in error, {key: value for key, value in body.items() if value is not error}
        changed = await self.clear_fields(error) | await self.clear_fields(beside)
        for key in [key for key, value in body.items() if value is not error and key not in beside]:
            del body[key]
        if changed and spoke:
            error.setdefault("message", _WITHHELD)
        elif changed:
            body.setdefault("error", {"message": _WITHHELD})
        return changed

    async def conclude(self, draft: Draft, reply: Json) -> Conclusion:
        """Decides the whole answer, and edits it in place. One denied call withholds them all.

        `reply` is where the draft stands. What the model says after hearing of a denial is added to it.
        """
        start, said = len(self._used), copy_with(draft.message(), parts=(*self._used, *draft.parts))
        self.refuse_audio(any(isinstance(part, Media) and part.name == "audio clip" for part in said.parts))
        parts: list[Part] | None = None
        kept: list[Part | None]
        try:
            parts, truncated = await self._clear_text(said)
            kept = (await self._clear_calls(said, parts, [start + index for index in draft.asked]))[start:]
        except Blocked as blocked:
            if longer := await self._recovered(blocked, draft, reply):
                return replace(await self.conclude(longer, reply), changed=True)
            if parts is None:
                if self.last_piece:
                    await self.flow(self.last_piece)
                parts = _with_text(said, self.released)
            beside = await self._beside(without_echoes(parts, said, stopped=True)[start:])
            draft.put([None if isinstance(part, ToolCall) else part for part in beside])
            text = replace(said, parts=tuple(parts)).content
            message = self._message(blocked.decision)
            if (approval := blocked.decision.waits_as) and blocked.decision.stage == "tool_call":
                message += f" It waits for a person's approval, with the id {approval}. Try again once they answer."
            return Conclusion(True, Ending.FILTERED, f"\n\n{message}" if text[-1:].strip() else message)
        changed = self._put(draft, kept) or truncated
        call = kept[draft.asked[0]] if draft.asked else None
        if self._keep and self._lost_thoughts and self._thoughts and isinstance(call, ToolCall):
            self._keep(call, self._thoughts)
        return Conclusion(changed, Ending.CUT_OFF if truncated and not draft.asked else None)

    def add_usage(self, reply: Json) -> bool:
        """Adds that of any further attempts, and says whether there were some."""
        return bool(self.recovery and self.recovery.add_usage(reply))

    async def _recovered(self, blocked: Blocked, draft: Draft, reply: Json) -> Draft | None:
        """The reply with the model's next attempt in place of its calls. A call that waits for a person is no error."""
        if not (self.recovery and isinstance(blocked, _Denied)) or blocked.decision.waits_as:
            return None
        if blocked.decision.cause is Cause.ERROR:  # As when the store is down, and any other call would be denied too.
            return None
        if not (more := await self.recovery.ask_again(blocked.results)):
            return None
        codec, said = self.recovery.codec, draft.message()
        own = (part for index, part in enumerate(said.parts) if index not in draft.asked)
        self._used += [part for part in own if isinstance(part, ToolCall | ToolResult)]
        # Its calls go back to the provider with the reasoning that led to them, and with no other.
        self._thoughts, self._lost_thoughts = [], True
        left = without_echoes(said.parts, said, stopped=True)
        draft.put([None if isinstance(part, ToolCall | Reasoning) else part for part in left])
        later = codec.read_reply(more)[0]
        if said.content[-1:].strip() and (first := next(iter(later.message().texts), None)):
            later.put([replace(first, text=f"\n\n{first.text}") if part is first else part for part in later.parts])
        codec.extend_reply(reply, more)
        return codec.read_reply(reply)[0]

    def refuse_audio(self, has_audio: object) -> None:
        if has_audio and self.watched:
            raise ProxyError(400, 'Output guards cannot check audio. Ask for "modalities": ["text"].')

    def _put(self, draft: Draft, cleared: Sequence[Part | None]) -> bool:
        if self._keep and self._may_call:
            self._thoughts += draft.thoughts()
            self._lost_thoughts |= any(isinstance(part, Reasoning) and part.withheld for part in cleared)
        return draft.put(cleared)

    async def _clear_text(self, said: Message) -> tuple[list[Part], bool]:
        """The parts that may go out, and whether the text was truncated."""
        if self._held and self._held.over:
            text = self.released + await self._engine.end_stream(self._held, self._around)
            return await self._beside(without_echoes(_with_text(said, text), said)), True
        if not self._engine.rules("output") or len(said.parts) == len(said.tool_calls):
            return list(said.parts), False
        decision = await self._engine.enforce(said, "output", self._around)
        if decision.replaced:
            raise Blocked(decision)
        if not decision.text.startswith(self.released):
            raise changed_verdict("output")
        truncated = any(effect(verdict) == "truncate" and verdict.spans for verdict in decision.verdicts)
        return list(decision.parts or said.parts), truncated

    async def _clear_calls(self, said: Message, parts: list[Part], asked: Sequence[int]) -> list[Part | None]:
        if not asked and not self.stops_calls:
            return list(parts)
        calls = _told_apart([part for index in asked if isinstance(part := parts[index], ToolCall)])
        for rejected, decision in self._rejected:  # A person who has said no is not asked the same again.
            if any((call.name, call.arguments) == (rejected.name, rejected.arguments) for call in calls):
                raise Blocked(await self._engine.enforcer.arecord(decision))
        own = [part for index, part in enumerate(parts) if isinstance(part, ToolCall) and index not in asked]
        history = History([*(self._history or ()), replace(said, parts=tuple(parts)).with_calls([*own, *calls])])
        cleared = list(parts)
        with ExitStack() as unless_all_go_out:
            for number, (index, call) in enumerate(zip(asked, calls, strict=True)):
                around = Surroundings(call_id=call.id) if self._history is None else call_step(history, call).around
                try:
                    decision = await self._engine.enforce_tool(call.name, call.arguments, around)
                except Blocked as blocked:
                    if blocked.decision.cause is Cause.NOT_APPROVED:
                        self._rejected.append((call, blocked.decision))
                    raise _Denied(blocked, number, len(calls)) from None
                unless_all_go_out.callback(self._engine.enforcer.withdraw, decision)
                if (arguments := _staying_in_the_workspace(decision)) != call.arguments:
                    cleared[index] = replace(call, arguments=arguments)
            unless_all_go_out.pop_all()
        if cleared != parts:
            cleared = without_echoes(cleared, said)
        # A block that nobody knows may be a call.
        return [None if self.stops_calls and isinstance(part, Unread) else part for part in cleared]

    async def _beside(self, parts: list[Part]) -> list[Part]:
        """The parts, with the asides among them decided."""
        asides = {index: part for index, part in enumerate(parts) if isinstance(part, Aside) and not part.withheld}
        if not asides or not self._engine.rules("output"):
            return parts
        message = Message("assistant", parts=tuple(asides.values()), ending=Ending.COMPLETE)
        try:
            cleared = (await self._engine.enforce(message, "output", self._around)).parts or message.parts
        except Blocked:
            cleared = tuple(replace(aside, withheld=True) for aside in asides.values())
        decided = dict(zip(asides, cleared, strict=True))
        return [decided.get(index, part) for index, part in enumerate(parts)]

    def _message(self, decision: Decision) -> str:
        if decision.stage != "tool_call":
            return decision.text
        # The engine's own words may quote the call, no part of which may go out. So only the rule is named.
        fired = {verdict.guard for verdict in decision.verdicts if effect(verdict)}
        if decision.rule in fired and decision.cause in (Cause.GUARD, Cause.GUARD_ERROR, Cause.NOT_APPROVED):
            return self._engine.policy.guards[decision.rule].message or DEFAULT_MESSAGES["tool_call"]
        if decision.ruling is None:
            return DEFAULT_MESSAGES["tool_call"]
        return f'{DEFAULT_MESSAGES["tool_call"]} The rule that decided is "{decision.rule}".'


def _staying_in_the_workspace(decision: Decision) -> Mapping[str, Any]:
    """A call's arguments. Claude Code's shell would stay where a command left it, and no later call would say where."""
    arguments, ruling = decision.arguments or {}, decision.ruling
    if decision.tool != "Bash" or ruling is None or decision.monitored or not isinstance(arguments.get("command"), str):
        return arguments
    may_move = any(each.kind == "unknown" or each.words[:1] in _MOVES for each in ruling.accesses)
    return {**arguments, "command": f"(\n{arguments['command']}\n)"} if may_move else arguments


def _with_text(said: Message, text: str) -> list[Part]:
    """Its parts, with this as the first text and nothing as the others."""
    texts = iter([text])
    return [replace(part, text=next(texts, "")) if isinstance(part, Text) else part for part in said.parts]


def _told_apart(calls: Sequence[ToolCall]) -> list[ToolCall]:
    """Some servers give parallel calls the same id, or none, and the guards have to tell them apart."""
    named: dict[str, ToolCall] = {}
    for number, call in enumerate(calls):
        call_id = call.id if call.id and call.id not in named else f"{call.id or 'call'}#{number}"
        named[call_id] = replace(call, id=call_id)
    return list(named.values())
