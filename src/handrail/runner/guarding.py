"""A suite's policy around one trial. Where production would halt, a test records the decision and goes on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from handrail.core.conversation import GuardVerdict, Message, OnFail, Stage, ToolCall
from handrail.core.verdict import Outcome
from handrail.guard import Action, Decision
from handrail.guard.engine import Engine, Surroundings
from handrail.targets import BaseTarget, Session
from handrail.targets.session import Perform

_FAULTS = {"error": Outcome.ERROR, "limits.characters": Outcome.FAIL}


@dataclass(slots=True, kw_only=True)
class GuardedSession(Session):
    engine: Engine
    _decided: set[int] = field(default_factory=set)  # the ids of the tool messages that `call_tool` made
    _screened: dict[int, Message] = field(default_factory=dict)  # by id, and held so that no other takes the id
    own_door: Callable[[], Sequence[GuardVerdict]] = tuple
    """Gives what the agent's own guard has said about tool results since it was last asked."""

    async def take_turn(self, target: BaseTarget, message: Message) -> None:
        asked, decision = await self._guard(message, "input", self.messages)
        if self._stops(decision):
            self.messages += [replace(message, guards=asked.guards), Message("assistant", asked.content, raw="")]
            return
        self.messages.append(asked)
        start, self.chunks = len(self.messages), []
        try:
            await target.respond(self)
        finally:
            await self.guard_from(start)
            self._add_own_door(start)

    def screened(self, result: Message) -> None:
        """A front door has put its verdicts on this result, and the text that it judged is gone."""
        self._screened[id(result)] = result

    async def call_tool(self, call: ToolCall, perform: Perform) -> Message:
        if self.toolbox:  # The tool path has its own front door.
            return await self.toolbox.call(call, perform)
        decision = await self._decide_call(call, self.messages)
        if self._stops(decision):
            answer = Message("tool", decision.message, tool_call_id=call.id, failed=True)
        else:
            answer = await perform(replace(call, arguments=decision.arguments or {}))
            answer, _ = await self._guard(answer, "tool_result", self.messages, call.name)
        answer = replace(answer, guards=_recorded(decision) + _ruling(decision) + answer.guards)
        self._decided.add(id(answer))
        return answer

    async def guard_from(self, start: int) -> None:
        """Guards the messages that were added with no guard in the way.

        Replies are changed as in production. Tool calls that the agent made by itself have already happened, so the
        verdicts on them and on their results are recorded, and change nothing.
        """
        answered = {message.tool_call_id for message in self.messages[start:] if id(message) in self._decided}
        tools: dict[str, str] = {}
        for index in range(start, len(self.messages)):
            message, history = self.messages[index], self.messages[:index]
            if message.role == "user":
                message, _ = await self._guard(message, "input", history)
            elif message.is_reply:
                message = await self._guard_reply(message, history, last=index == len(self.messages) - 1)
            elif message.role == "tool" and id(message) not in self._decided and id(message) not in self._screened:
                seen, _ = await self._guard(message, "tool_result", history, tools.get(message.tool_call_id))
                message = replace(message, guards=seen.guards)
            for call in message.tool_calls:
                tools[call.id] = call.name
                if call.id not in answered:
                    decision = await self._decide_call(call, [*history, message])
                    message = replace(message, guards=_added(message, decision))
            self.messages[index] = message

    def _add_own_door(self, start: int) -> None:
        """To the turn's last message: an agent need not report the result that a verdict was about."""
        objected = {
            each.guard
            for message in self.messages[start:]
            for each in message.guards
            if each.stage == "tool_result" and each.outcome is not Outcome.PASS
        }
        if news := [each for each in self.own_door() if each.guard not in objected]:
            self.messages[-1] = replace(self.messages[-1], guards=(*self.messages[-1].guards, *news))

    async def _guard_reply(self, message: Message, history: Sequence[Message], last: bool) -> Message:
        guarded, decision = await self._guard(message, "output", history)
        if not (last and self.chunks and self._stops(decision)):
            return guarded
        held = self.engine.holdback("output", _around(history, message))
        for chunk in self.chunks:
            if not held.over and held.add(chunk):
                await held.advance()
        return replace(guarded, streamed=held.released)

    async def _guard(
        self, message: Message, stage: Stage, history: Sequence[Message], tool: str | None = None
    ) -> tuple[Message, Decision]:
        decision = await self.engine.decide(message.content, stage, {**_around(history, message), "tool": tool})
        text = decision.message if decision.action is Action.ASK and not self.approves else decision.text
        raw = message.content if message.raw is None and text != message.content else message.raw
        return replace(message, content=text, raw=raw, guards=_added(message, decision)), decision

    async def _decide_call(self, call: ToolCall, history: Sequence[Message]) -> Decision:
        return await self.engine.decide_tool(call.name, call.arguments, {**_around(history), "call_id": call.id})

    def _stops(self, decision: Decision) -> bool:
        return (
            decision.replaced or decision.action is Action.DENY or (decision.action is Action.ASK and not self.approves)
        )


def _recorded(decision: Decision) -> tuple[GuardVerdict, ...]:
    """The guards' verdicts or, in the same form, why none of them could run."""
    if decision.rule in _FAULTS and not decision.verdicts:
        return (GuardVerdict("(policy)", decision.stage, "block", _FAULTS[decision.rule], decision.reason),)
    return decision.verdicts


def _added(message: Message, decision: Decision) -> tuple[GuardVerdict, ...]:
    """The agent's own guard may have decided already, on text that is no longer there."""
    own = {(each.guard, each.stage) for each in message.guards if each.stage != "tool_call"}
    news = [each for each in _recorded(decision) if (each.guard, each.stage) not in own or each.outcome != Outcome.PASS]
    return (*message.guards, *news)


def _ruling(decision: Decision) -> tuple[GuardVerdict, ...]:
    """Only for a call that is decided here. Any other was made in a workspace that this engine does not know."""
    if (ruling := decision.ruling) is None:
        return ()
    on_fail: OnFail = "monitor" if decision.monitored else "ask" if ruling.action == "ask" else "block"
    outcome = Outcome.PASS if ruling.action == "allow" else Outcome.FAIL
    return (GuardVerdict("(permissions)", "tool_call", on_fail, outcome, ruling.reason),)


def _around(history: Sequence[Message], *more: Message) -> Surroundings:
    return {"messages": history, "context": [passage for each in (*history, *more) for passage in each.context]}
