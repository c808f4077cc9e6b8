"""The one walk that puts a conversation to a policy: in a replay, a test run, a proxy and a framework."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from handrail.core.conversation import Message, Stage, has_gap
from handrail.core.history import History, Ledger
from handrail.core.parts import ToolCall
from handrail.core.receipt import Action
from handrail.policy.decision import Decision
from handrail.policy.engine import UNASKED, Engine
from handrail.policy.surroundings import Surroundings

_STAGES: dict[str, Stage] = {"user": "input", "assistant": "output", "tool": "tool_result"}


@dataclass(frozen=True, slots=True)
class Step:
    """A message, or one of its calls, with what its guards are shown of the conversation."""

    index: int
    stage: Stage
    message: Message
    around: Surroundings
    call: ToolCall | None = None

    def __post_init__(self) -> None:
        if isinstance(history := self.around.get("messages"), History) and has_gap(history):
            self.around["messages"] = None

    async def decide(self, engine: Engine, *, admits: Collection[Action] = ()) -> Decision:
        if self.call:
            return await engine.decide_tool(self.call.name, self.call.arguments, self.around, admits=admits)
        return await engine.decide(self.message, self.stage, self.around)


class Tallier:
    """Decides the steps of a test or a log, and counts their calls for the caller as a gateway would have."""

    def __init__(self, engine: Engine, *, approves: bool) -> None:
        self._engine, self._admits = engine, (*UNASKED, Action.ASK) if approves else UNASKED
        self._unanswered: dict[str, Decision] = {}

    async def decide(self, step: Step) -> Decision:
        made = self._unanswered.pop(step.message.tool_call_id, None) if step.stage == "tool_result" else None
        if made is not None and step.message.failed:
            self._engine.enforcer.end(made, "failed")
        decision = await step.decide(self._engine, admits=self._admits)
        if step.call and step.call.failed:
            self._engine.enforcer.end(decision, "failed")
        elif step.call and step.call.result is None:
            self._unanswered[step.call.id] = decision
        return decision


def walk(messages: Sequence[Message], start: int = 0) -> Iterator[Step]:
    """Each step from `start` on, in order. A message that is replaced in the list at its step is the history after."""
    history = History(messages)
    for index in range(start, len(messages)):
        message = messages[index]
        if message.role in ("user", "tool") or message.is_reply or (message.role == "assistant" and message.asides):
            yield next_step(history.before(index), message)
        for call in message.tool_calls:
            yield call_step(history.before(index + 1), call)


def next_step(history: History, message: Message) -> Step:
    """The step for a message that follows these."""
    ledger, stage = history.summary(Ledger), _STAGES[message.role]
    around = Surroundings(messages=history, context=ledger.context_of(message))
    if stage == "tool_result":
        around["tool"] = ledger.tool_of(message)
    return Step(len(history), stage, message, around)


def call_step(history: History, call: ToolCall) -> Step:
    """The step for a call that has been asked for in these messages."""
    around = Surroundings(messages=history, context=history.summary(Ledger).context, call_id=call.id)
    return Step(len(history) - 1, "tool_call", history[-1], around, call)
