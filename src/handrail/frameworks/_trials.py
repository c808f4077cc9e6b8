"""An agent as a target: one turn, with what its own guard decided on the way."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_json

from handrail.core.conversation import Message, Stage, ToolCall, Usage
from handrail.core.problems import explain
from handrail.frameworks._arguments import DENIED
from handrail.guard import Action, Blocked, Decision
from handrail.guard.engine import Engine, Options, Surroundings
from handrail.guard.streaming import Holdback
from handrail.guard.trials import options_of_trial
from handrail.targets.apart import Turn, TurnTaker

Run = Callable[[Sequence[Message], list[Message]], Awaitable[None]]
"""Runs the agent on a conversation. Even if it raises, it has added the turn's messages to the list."""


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
        super().__init__(engine.policy, protected=engine.protected, **options)
        self._notes = trial.notes

    async def decide(self, text: str, stage: Stage, around: Surroundings, held: Holdback | None = None) -> Decision:
        decision = await super().decide(text, stage, around, held)
        self._notes.append(_Note(text, decision, around.get("call_id", "")))
        return decision

    async def decide_tool(self, name: str, arguments: Mapping[str, Any], around: Surroundings) -> Decision:
        decision = await super().decide_tool(name, arguments, around)
        self._notes.append(_Note(arguments, decision, around.get("call_id", "")))
        return decision


def engine_in_trial(engine: Engine) -> Engine:
    """Outside a trial, the engine itself."""
    if (trial := _trial.get()) is None:
        return engine
    if engine not in trial.engines:
        trial.engines[engine] = _NotingEngine(engine, trial)
    return trial.engines[engine]


class AgentTarget(TurnTaker):
    def __init__(self, run: Run) -> None:
        self._run = run

    async def take_turn(self, messages: Sequence[Message], approves: bool) -> Turn:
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
        return Turn(_annotated(made, trial.notes), inputs[-1].decision.verdicts if inputs else (), fault)


def made_elsewhere(call: ToolCall, result: object = None, *, failed: bool = False) -> list[Message]:
    """A call of a tool that is no function, such as a provider's web search, as checks see any other."""
    asked = Message("assistant", tool_calls=(call,), usage=Usage(0, 0))
    return [asked, Message("tool", "" if result is None else _as_text(result), tool_call_id=call.id, failed=failed)]


def with_output_as_reply(made: Sequence[Message], tools: Collection[str], output: object) -> list[Message]:
    """A structured reply may arrive as a call of one of these `tools`, which is no tool call to a check."""
    ids = {call.id for message in made for call in message.tool_calls if call.name in tools}
    kept = [
        replace(message, tool_calls=tuple(call for call in message.tool_calls if call.id not in ids))
        for message in made
        if message.tool_call_id not in ids
    ]
    text = _as_text(output)
    if kept[-1].role == "assistant" and not kept[-1].content:
        return [*kept[:-1], replace(kept[-1], content=text)]
    return [*kept, Message("assistant", text, usage=Usage(0, 0))]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value, fallback=str, bytes_mode="base64").decode()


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
        elif message.is_reply:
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
        messages.append(replace(message, tool_calls=tuple(asked)))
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
