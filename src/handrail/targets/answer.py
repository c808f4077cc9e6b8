"""A whole turn as an agent reports it, having run its tools by itself."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from handrail.core.conversation import Attempt, Message, ToolCall, is_blank
from handrail.core.messages import as_text, read_tool_call, refuse_unfinished
from handrail.core.problems import Problem, explain
from handrail.core.surrogates import well_formed
from handrail.models import CallError
from handrail.models.errors import BLANK
from handrail.models.transport import LARGEST_REPLY, TOO_LARGE
from handrail.targets.base import BaseTarget
from handrail.targets.session import Session

NOTHING: tuple[object, ...] = (None, [], {})
"""Outputs that are blank, though they would not be as JSON text."""

_TEXT_KEYS = ("output", "text", "content")


@dataclass(frozen=True, slots=True)
class Answer:
    text: str = ""
    context: tuple[str, ...] = ()
    tool_calls: tuple[ToolCall, ...] | None = None
    """With their results. None where the agent does not say."""

    def add_to(self, session: Session, seconds: float) -> None:
        """Appends the calls, their results and then the text. The last assistant message has the turn's time."""
        session.shows_tool_calls |= self.tool_calls is not None
        reply = Message("assistant", self.text, context=self.context, seconds=seconds)
        if self.tool_calls:
            calls = session.with_ids(self.tool_calls)
            asking = Message("assistant") if reply.is_reply else reply
            session.messages.append(replace(asking, tool_calls=tuple(map(unanswered, calls))))
            session.messages.extend(result_of(call) for call in calls if call.result is not None)
        if reply.is_reply:
            session.messages.append(reply)


def unanswered(call: ToolCall) -> ToolCall:
    return ToolCall(call.name, call.arguments, id=call.id)


def result_of(call: ToolCall) -> Message:
    return Message("tool", call.result or "", tool_call_id=call.id, failed=call.failed)


def read_answer(reply: object) -> Answer:
    """Text, or a mapping with the text, `context` and `tool_calls`. Anything else, or a blank, is a `CallError`."""
    if reply is None or isinstance(reply, str):
        answer = Answer(well_formed(reply or ""))
    elif isinstance(reply, Mapping):
        answer = _read_mapping(reply)
    else:
        raise CallError(f"the reply should be text or a mapping, not {type(reply).__name__}")
    results = (call.result or "" for call in answer.tool_calls or ())
    if sum(map(len, (answer.text, *answer.context, *results))) > LARGEST_REPLY:
        raise CallError(TOO_LARGE)
    if is_blank(answer.text) and not answer.tool_calls:
        raise CallError(BLANK)
    return answer


@contextmanager
def only_attempt(session: Session, target: BaseTarget) -> Iterator[None]:
    """Records a call that is never tried again."""
    start = perf_counter()
    try:
        yield
    except CallError as error:
        error.tidy(target.credentials())
        session.attempts.append(Attempt(perf_counter() - start, str(error)))
        raise
    session.attempts.append(Attempt(perf_counter() - start))


def _read_mapping(reply: Mapping[str, Any]) -> Answer:
    if not reply.keys() & {*_TEXT_KEYS, "tool_calls"}:
        raise CallError(f'the reply has no "output", "text" or "content", only {list(reply)}')
    text = next((reply[key] for key in _TEXT_KEYS if reply.get(key) not in NOTHING), "")
    try:
        return Answer(
            _text(text),
            tuple(map(_text, _items(reply.get("context")))),
            tuple(map(_read_call, _items(reply["tool_calls"]))) if "tool_calls" in reply else None,
        )
    except Problem as problem:
        raise CallError(well_formed(f"the reply {problem.what}")) from None
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise CallError(f"the reply cannot be read: {explain(error)}") from None


def _read_call(reported: object) -> ToolCall:
    if not isinstance(reported, ToolCall | Mapping):
        raise Problem("has a tool call that is not a mapping with a name and arguments")
    call = reported if isinstance(reported, ToolCall) else read_tool_call(reported)
    # The trip through JSON also makes a copy, which the agent cannot change afterwards.
    arguments = json.loads(_text(dict(call.arguments)))
    result = None if call.result is None else _text(call.result)
    return ToolCall(_text(call.name), arguments, result, call.failed, _text(call.id))


def _items(value: object) -> Sequence[object]:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


def _text(value: object) -> str:
    refuse_unfinished(value)
    return well_formed(as_text(value))
