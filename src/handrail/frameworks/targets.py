"""An agent as a target: one turn, with what its own guard decided on the way."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from handrail.core.conversation import GuardVerdict, Message, MessageLike, Stage, Usage
from handrail.core.errors import explain
from handrail.core.parts import ToolCall, ToolResult
from handrail.core.receipt import Action
from handrail.frameworks.dumps import DENIED
from handrail.policy.decision import Blocked, Decision
from handrail.policy.engine import Engine, Options
from handrail.policy.guard import options_of_trial
from handrail.policy.holdback import Holdback
from handrail.policy.surroundings import Surroundings
from handrail.policy.tally import MemoryTally
from handrail.providers.draft import Draft
from handrail.providers.messages import read_messages

Run = Callable[[Sequence[Message], list[Message]], Awaitable[None]]
"""Runs the agent on a conversation. Even if it raises, it has added the turn's messages to the list."""


@dataclass(frozen=True, slots=True)
class AgentTurn:
    """All that an agent did in a turn, up to the error that ended it, if any."""

    messages: tuple[Message, ...]
    on_input: tuple[GuardVerdict, ...] = ()
    """What the agent's own guard said about the user's message."""
    fault: str | None = None


def read_turn(reported: object) -> AgentTurn:
    return _turn_format().validate_python(reported)


@cache
def _turn_format() -> TypeAdapter[AgentTurn]:
    return TypeAdapter(AgentTurn)


@dataclass(frozen=True, slots=True)
class _Note:
    given: str | Mapping[str, Any]
    """The text, or a call's arguments."""
    decision: Decision
    call_id: str


@dataclass(slots=True)
class _Trial:
    approves: bool
    notes: list[_Note] = field(default_factory=list)
    engines: dict[Engine, Engine] = field(default_factory=dict)


_trial: ContextVar[_Trial | None] = ContextVar("handrail_trial", default=None)


class _NotingEngine(Engine):
    """The agent's policy without its production approver and receipts."""

    def __init__(self, engine: Engine, trial: _Trial) -> None:
        root = engine.boundary.root if engine.boundary else None
        options = options_of_trial() or Options(root=root, approver=lambda request: trial.approves)
        super().__init__(
            engine.policy, protected=engine.protected, tally=None if options_of_trial() else MemoryTally(), **options
        )
        self._notes = trial.notes

    async def decide(
        self, said: str | Message, stage: Stage, around: Surroundings, held: Holdback | None = None, **options: Any
    ) -> Decision:
        decision = await super().decide(said, stage, around, held, **options)
        text = said.content if isinstance(said, Message) else said
        self._notes.append(_Note(text, decision, around.get("call_id", "")))
        return decision

    async def decide_tool(
        self, name: str, arguments: Mapping[str, Any], around: Surroundings, **options: Any
    ) -> Decision:
        decision = await super().decide_tool(name, arguments, around, **options)
        self._notes.append(_Note(arguments, decision, around.get("call_id", "")))
        return decision


def engine_in_trial(engine: Engine) -> Engine:
    """Outside a trial, the engine itself."""
    if (trial := _trial.get()) is None:
        return engine
    if engine not in trial.engines:
        trial.engines[engine] = _NotingEngine(engine, trial)
    return trial.engines[engine]


class AgentTarget:
    """A function that reports whole turns. It takes and gives JSON, so that another process can call it."""

    def __init__(self, run: Run) -> None:
        self._run = run

    async def __call__(self, messages: Sequence[MessageLike], approves: bool = False) -> Any:
        return _turn_format().dump_python(await self._take_turn(read_messages(messages), approves))

    async def _take_turn(self, messages: Sequence[Message], approves: bool) -> AgentTurn:
        made: list[Message] = []
        fault, token = None, _trial.set(trial := _Trial(approves))
        try:
            await self._run(messages, made)
        except Blocked as blocked:
            made.append(Message("assistant", blocked.message, raw="" if blocked.decision.stage == "input" else None))
        except Exception as error:
            fault = explain(error)
        finally:
            _trial.reset(token)
        inputs = [note for note in _at("input", trial.notes) if note.given == messages[-1].content]
        return AgentTurn(_annotated(made, trial.notes), inputs[-1].decision.verdicts if inputs else (), fault)


def transcript_of(reply: Draft) -> list[Message]:
    """The reply, after each call that the provider made itself and its result, so that a next turn can send them."""
    said, made = reply.message(), []
    results = {part.call_id: part for part in said.parts if isinstance(part, ToolResult)}
    own = {at: part for at, part in enumerate(said.parts) if isinstance(part, ToolCall) and at not in reply.asked}
    for call in own.values():
        result = results.get(call.id, ToolResult(call.name))
        made.append(Message("assistant", tool_calls=(call,), usage=Usage(0, 0)))
        made.append(Message("tool", result.text, tool_call_id=call.id, failed=result.failed))
    return [*made, replace(said, parts=tuple(part for at, part in enumerate(said.parts) if at not in own))]


def with_output_as_reply(made: Sequence[Message], tools: Collection[str], output: object) -> list[Message]:
    """A structured reply may arrive as a call of one of these `tools`, which is no tool call to a check."""
    ids = {call.id for message in made for call in message.tool_calls if call.name in tools}
    kept = [
        message.with_calls(call for call in message.tool_calls if call.id not in ids)
        for message in made
        if message.tool_call_id not in ids
    ]
    text = output if isinstance(output, str) else to_json(output, fallback=str, bytes_mode="base64").decode()
    if kept[-1].role == "assistant" and not kept[-1].content:
        return [*kept[:-1], kept[-1].with_content(text)]
    return [*kept, Message("assistant", text, usage=Usage(0, 0))]


def _at(stage: Stage, notes: Iterable[_Note]) -> list[_Note]:
    return [note for note in notes if note.decision.stage == stage]


def _annotated(made: Sequence[Message], notes: Sequence[_Note]) -> tuple[Message, ...]:
    """Each message with the verdicts on it, and with what was said or asked before a guard changed it."""
    replies, calls, results = (_at(stage, notes) for stage in ("output", "tool_call", "tool_result"))
    changes = [note for note in calls if note.decision.rule]
    messages = []
    for number, message in enumerate(made, 1):
        if message.role == "tool":
            message = _with(message, _take(results, [n for n in results if n.call_id == message.tool_call_id]))
        elif message.is_reply and number == len(made):  # It may be a structured reply, or a guard's message.
            message = _with(message, _take(replies, replies[-1:]))
        elif message.role == "assistant":
            message = _with(message, _take(replies, [n for n in replies if n.decision.text == message.content]))
        asked: list[ToolCall] = []
        for call in message.tool_calls:
            # A call is decided twice if a stream shows it, the second time with what was left of its arguments.
            own = [note for note in calls if note.call_id == call.id]
            verdicts = dict.fromkeys(verdict for note in own for verdict in note.decision.verdicts)
            message = replace(message, guards=(*message.guards, *verdicts))
            change = _take(changes, [note for note in changes if note.call_id == call.id and _led_to(note, call)])
            asked.append(
                replace(call, arguments=change.given) if change and isinstance(change.given, Mapping) else call
            )
        messages.append(message.with_calls(asked))
    return tuple(messages)


def _led_to(note: _Note, call: ToolCall) -> bool:
    """Whether the call stands in the history as this decision left it. Its id alone may be another call's too."""
    if DENIED in call.arguments:
        return note.decision.action in (Action.DENY, Action.ASK)
    return note.decision.arguments == call.arguments


def _take(notes: list[_Note], fitting: Sequence[_Note]) -> _Note | None:
    return notes.pop(notes.index(fitting[0])) if fitting else None


def _with(message: Message, note: _Note | None) -> Message:
    if note is None:
        return message
    changed = note.decision.rule is not None and note.given != message.content
    return replace(message, guards=note.decision.verdicts, raw=str(note.given) if changed else None)
