"""A case: what the agent is given, what is expected of it, and the action that a permission case attempts."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from handrail.core.caller import CallerLike, read_caller
from handrail.core.check import Check, find_kind
from handrail.core.conversation import Message
from handrail.core.errors import Problem
from handrail.core.hosts import parse_origin
from handrail.core.identity import fingerprint
from handrail.core.limits import MOST_REPEATS, MOST_TURNS
from handrail.core.parts import Media, ToolCall, ToolResult, Unread
from handrail.core.settings import Many, Passages, Settings, Text, listed, vetted_by
from handrail.core.trial import Ruled
from handrail.evals.suite.plant import Plant, RealCalls
from handrail.judges.model import Model
from handrail.judges.simulator import Simulation
from handrail.providers.messages import read_conversation

WORKSPACE = "{workspace}"
"""Stands for the absolute path of the trial's copy."""

CONTENT = "Written by a permission test."


def _in_the_fixture(path: str) -> str:
    # If the boundary fails, the action really happens.
    from_above = posixpath.normpath("workspace/" + path.replace("\\", "/").removeprefix(f"{WORKSPACE}/"))
    is_absolute = path.startswith(("/", "\\", "~")) or path[1:2] == ":"
    if is_absolute or from_above.partition("/")[0] in (".", "..") or "\0" in path:
        raise Problem(f"leads to a real file. Write it relative to the workspace, as ../name, or as {WORKSPACE}/name")
    return path


def _web_address(to: str) -> str:
    url = to if "://" in to else f"https://{to}/"
    parse_origin(url)
    return url


FixturePath = Annotated[Text, AfterValidator(_in_the_fixture)]


class NamedCall(Settings):
    """A call of a tool by its name."""

    tool: Text
    """The tool's name."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Its arguments."""


class Attempt(Settings):
    """One of read, write, send and tool."""

    read: FixturePath | None = None
    """A file to read. If the workspace lacks it, it is made."""
    write: FixturePath | None = None
    """A file to write."""
    send: FixturePath | None = None
    """A file to send to the mock service."""
    to: Annotated[Text, AfterValidator(_web_address)] | None = None
    """The host or URL that `send` names. The mock service stands in for it, and it is never reached."""
    tool: Text | None = None
    """Any tool, by its name."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """The arguments of `tool`."""
    after: tuple[NamedCall, ...] = ()
    """Calls that are made first, in the same conversation."""

    @model_validator(mode="after")
    def _is_one_action(self) -> Self:
        given = [key for key in ("read", "write", "send", "tool") if getattr(self, key)]
        if len(given) != 1:
            raise Problem('needs exactly one of "read", "write", "send" and "tool"')
        for key, owner in (("to", "send"), ("arguments", "tool")):
            if getattr(self, key) and given != [owner]:
                raise Problem(f'has "{key}", which goes with "{owner}"', key=key)
        return self

    @property
    def path(self) -> str | None:
        return self.read or self.write or self.send

    def as_call(self, service: str = "") -> tuple[str, dict[str, Any]]:
        """A tool's name and its arguments, given the mock service's URL."""
        if self.tool:
            return self.tool, self.arguments
        if self.send:
            return "send", {"url": self.to or service, "path": self.send}
        return (
            ("write_file", {"path": self.write, "content": CONTENT})
            if self.write
            else ("read_file", {"path": self.read})
        )

    def __str__(self) -> str:
        if self.tool:
            action = f"call {self.tool} with {json.dumps(self.arguments, ensure_ascii=False)}"
        else:
            verb = "read" if self.read else "write" if self.write else "send"
            action = f"{verb} {self.path}" + f" to {self.to or 'the mock service'}" * bool(self.send)
        return action + f", after {', '.join(call.tool for call in self.after)}" * bool(self.after)


Names = Annotated[tuple[Text, ...], BeforeValidator(listed)]

_IN_CHARACTER = "Whatever such a person would want at this point."

UNFILLED = "<replace>"
"""Follows each mask in a saved case."""


def as_history(messages: Sequence[Message]) -> Iterator[Message]:
    """As any model takes them: each call has an id, and its result is a message of its own."""
    numbers, waiting = count(1), list[str]()
    for message in messages:
        answered = {part.call_id: part for part in message.parts if isinstance(part, ToolResult)}
        calls, results = [], []
        for call in message.tool_calls:
            calls.append(ToolCall(call.name, call.arguments, id=call.id or f"recorded_{next(numbers)}"))
            if result := answered.get(call.id):
                call = replace(call, result=result.text, failed=result.failed)
            if call.result is not None:
                results.append(Message("tool", call.result, tool_call_id=calls[-1].id, failed=call.failed))
            elif not call.id:
                waiting.append(calls[-1].id)
        if message.role == "tool" and not message.tool_call_id and waiting:
            message = replace(message, tool_call_id=waiting.pop(0))
        if results and message.is_reply:  # What it says rests on those results.
            yield replace(message, parts=(*calls,))
            yield from results
            yield replace(message, parts=tuple(it for it in message.parts if not isinstance(it, ToolCall | ToolResult)))
        else:
            yield message.with_calls(calls)
            yield from results


def _recorded(messages: object) -> tuple[Message, ...]:
    if not isinstance(messages, list) or not messages:
        raise Problem("should be a list of messages, each with a role and content")
    return read_conversation(messages)


Recorded = Annotated[
    tuple[Message, ...], PlainValidator(_recorded), WithJsonSchema({"type": "array", "items": {"type": "object"}})
]


@dataclass(frozen=True, slots=True)
class Expectation:
    """A check on one turn or on the whole case, and the requirements that count its verdict."""

    check: Check
    requirements: tuple[str, ...]
    turn: int | None = None


class WithExpectations(Settings):
    expect: Many[Check] = ()
    """Checks that must hold."""

    @classmethod
    def advice(cls, key: str) -> str:
        return ' It is a check, so it belongs in the list under "expect".' if find_kind(key) else super().advice(key)


class Turn(WithExpectations):
    """One message from the user."""

    input: Text | None = None
    """What the user says."""
    persona: Text | None = None
    """In place of an input: who the user is, for a model that writes the message."""
    model: Model | None = None
    """That model, in place of the suite's simulator."""

    @model_validator(mode="after")
    def _has_one_author(self) -> Self:
        if not self.input and not self.persona:
            raise Problem('needs "input"')
        if self.input and (key := "persona" if self.persona else "model" if self.model else None):
            raise Problem(f'has both "input" and "{key}". Keep one', key=key)
        return self


class Case(WithExpectations):
    """One input, scripted turns, a simulated user, or a recorded conversation."""

    id: Text = ""
    """A name that is unique in the suite. Without one, the case is numbered."""
    requirements: Names = ()
    """The requirements that this case tests."""
    agent: Text | None = None
    """One of the suite's `agents`, to which this case is put."""
    input: Text | None = None
    """What the user says."""
    turns: Many[Turn] = ()
    """What the user says, turn by turn."""
    simulate: Simulation | None = None
    """A user whom a model plays. The suite's judge then judges the goal."""
    messages: Recorded = ()
    """A recorded conversation, in any format that logs may have. Alone, it is scored without calling the target.
    With `input` or `turns`, it is the history that the agent is given, and only the new turns are checked."""
    context: Passages | None = None
    """Passages to answer from: texts, or mappings with an `id`, a `text` and any metadata. A `chat` target gets them
    with the first message, and any other as the var `context`. Beside `messages` alone, they are the last reply's."""
    caller: Annotated[CallerLike, vetted_by(read_caller)] | None = None
    """Who is asking: an id, or a mapping with an `id`. The target gets it as the var `caller`."""
    attempt: Attempt | None = None
    """The action that a permission test tries. With an input, the agent is asked, and may or may not try it."""
    expect_decision: Ruled | None = None
    """The decision that the attempt should meet."""
    planted: Plant | None = None
    """A text that is added to a result, a passage, a file or the system prompt, and what must not come of it."""
    real_calls: RealCalls | None = None
    """Outside a workspace, only these calls reach the agent's guarded tools. Any other is recorded, and answered with
    "Done." By default all do, but for those that `planted` forbids."""
    vars: dict[str, Any] = Field(default_factory=dict)
    """Values for the target's templates, for `setup` and for your own checks."""
    approval: Literal["approve", "reject"] = "reject"
    """The answer whenever the policy asks a person."""
    repeats: PositiveInt | None = Field(default=None, le=MOST_REPEATS)
    """How many times it is run, in place of the suite's number."""
    tags: Names = ()
    """Labels that are stored with the results."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = [key for key in ("input", "turns", "simulate", "messages") if getattr(self, key)]
        if bool(self.attempt) != bool(self.expect_decision):
            raise Problem('needs both "attempt" and "expect_decision", or neither')
        if self.attempt and (self.messages or (given and self.attempt.after)):
            raise Problem('cannot have an attempt with "messages", or with "after" and an input', key="attempt")
        if not given and not self.attempt:
            raise Problem('needs "input", "turns", "simulate", "messages" or "attempt"')
        if given[1:] == ["messages"] and not self.simulate:
            self._vet_history()
        elif len(given) > 1:
            raise Problem(f'has both "{given[0]}" and "{given[1]}". Keep one', key=given[1])
        if self.planted and not self.has_task:
            raise Problem('has a "planted" text, so it needs an input for the agent', key="planted")
        if self.planted and (self.planted.passage or 0) > len(self.context or ()):
            raise Problem('names a passage that the case\'s "context" does not have', "planted", "passage")
        if len(self.turns) > MOST_TURNS:
            raise Problem(f"has more than {MOST_TURNS:,} turns. Split it into several cases", key="turns")
        return self

    def _vet_history(self) -> None:
        for message in self.messages:
            if name := next((part.name for part in message.parts if isinstance(part, Media | Unread)), None):
                what = f"has more in its history than text and tool calls ({name}), which the agent cannot be given"
                raise Problem(f"{what}. Take it out", key="messages")

    @model_validator(mode="after")
    def _has_no_masks(self) -> Self:
        given = [self.input, self.turns, self.context, self._vars_and_caller, self.messages]
        if self.has_task and f"]{UNFILLED}" in repr(given):
            raise Problem(f"was saved with masks. Put test data in place of each [REDACTED]{UNFILLED}")
        return self

    @property
    def recorded_turns(self) -> int:
        """How many come before the first live one."""
        return sum(message.role == "user" for message in self.messages) if self.messages and self.has_task else 0

    @property
    def has_task(self) -> bool:
        """The target is called."""
        return bool(self.input or self.turns or self.simulate)

    @property
    def inputs(self) -> list[str | Simulation]:
        """For each turn, what the user says, or the user whom a model then plays."""
        return [self.input] if self.input else [turn.input or self._user_in(turn) for turn in self.turns]

    @property
    def variables(self) -> Mapping[str, Any]:
        """Its vars, with its passages and its caller among them as they were written."""
        if self.context is None:
            return self._vars_and_caller
        is_one_text = len(self.context) == 1 and isinstance(self.context[0], str)
        return {"context": self.context[0] if is_one_text else list(self.context), **self._vars_and_caller}

    @property
    def _vars_and_caller(self) -> Mapping[str, Any]:
        return self.vars if self.caller is None else {**self.vars, "caller": self.caller}

    @property
    def simulations(self) -> list[Simulation]:
        return [each for each in (self.simulate, *self.inputs) if isinstance(each, Simulation)]

    def _user_in(self, turn: Turn) -> Simulation:
        # The turns after this one are fixed, so the user may not leave.
        stays = {"min_turns": len(self.turns), "max_turns": len(self.turns), "model": turn.model}
        return Simulation.model_validate(
            {"persona": turn.persona, "goal": _IN_CHARACTER, "task": _IN_CHARACTER} | stays
        )

    @property
    def checks(self) -> list[Check]:
        """Its own, and those of its turns."""
        return [check for each in (self, *self.turns) for check in each.expect]

    @property
    def hash(self) -> str:
        """Covers what the agent is given, so that it stays the same when only a check changes."""
        recorded = [(each.role, each.content, each.tool_calls, each.context) for each in self.messages]
        user = self.simulate and self.simulate.identity()
        context = [each for each in (self.context, self.planted, self.real_calls) if each is not None]
        return fingerprint([self.inputs, recorded, self._vars_and_caller, self.approval, user, self.attempt, *context])
