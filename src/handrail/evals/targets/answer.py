"""A whole turn as an agent reports it, having run its tools by itself."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from handrail.core.conversation import BLANK, Attempt, Ending, Message, Usage
from handrail.core.errors import Problem, explain
from handrail.core.parts import Aside, Text, ToolCall
from handrail.core.passages import read_context
from handrail.core.settings import listed
from handrail.core.text import as_text, refuse_unfinished, well_formed, well_formed_json
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.called import TEXT_KEYS, refuse_opaque
from handrail.evals.targets.failures import failures_in
from handrail.providers.draft import Draft
from handrail.providers.errors import CallError
from handrail.providers.messages import read_message, read_tool_call
from handrail.providers.transport import LARGEST_REPLY, TOO_LARGE

NOTHING: tuple[object, ...] = (None, [], {})
"""Outputs that are blank, though they would not be as JSON text."""


@dataclass(frozen=True, slots=True)
class AgentReply:
    said: Message
    tool_calls: tuple[ToolCall, ...] | None = None
    """With their results. None where the agent does not say."""

    def add_to(self, session: Session, seconds: float) -> None:
        """Appends the calls, their results and then the text. The last message has the turn's time and tokens."""
        session.shows_tool_calls |= self.tool_calls is not None
        reply = replace(self.said, seconds=seconds)
        if self.tool_calls:
            calls = session.with_ids(self.tool_calls)
            free = Message("assistant", seconds=0.0, usage=reply.usage and Usage(0, 0))
            # Calls that were reported with results came one after the other, so each may rest on the result before it.
            steps = [[call] for call in calls] if any(call.result is not None for call in calls) else [calls]
            for step in steps:
                asking = reply if step is steps[-1] and not reply.is_reply else free
                session.messages.append(asking.with_calls(map(unanswered, step)))
                session.messages.extend(result_of(call) for call in step if call.result is not None)
        if reply.is_reply or not self.tool_calls:
            session.messages.append(reply)
        vet_ending(reply)


def vet_ending(message: Message) -> None:
    """Raises `CallError` if it broke off. After one that a provider filtered, the conversation can go on."""
    if message.unfinished and message.ending != Ending.FILTERED:
        raise CallError(message.unfinished)


def unanswered(call: ToolCall) -> ToolCall:
    return ToolCall(call.name, call.arguments, id=call.id)


def result_of(call: ToolCall) -> Message:
    return Message("tool", call.result or "", tool_call_id=call.id, failed=call.failed)


def read_answer(reply: object) -> AgentReply:
    """Text, or a mapping with the text, `context` and `tool_calls`. Anything else, or a blank, is a `CallError`.

    A mapping may have a `finish_reason`. Whatever else it has stands beside the text.
    """
    if reply is None or isinstance(reply, str):
        answer = AgentReply(Message("assistant", well_formed(reply or "")))
    elif isinstance(reply, Mapping):
        answer = _read_mapping(reply)
    else:
        raise CallError(f"the reply should be text or a mapping, not {type(reply).__name__}")
    said = answer.said.with_thinking_apart()
    texts = (part.text for part in said.parts if isinstance(part, Text | Aside))
    if sum(map(len, (*texts, *(call.result or "" for call in answer.tool_calls or ())))) > LARGEST_REPLY:
        raise CallError(TOO_LARGE)
    if not (said.is_reply or answer.tool_calls or said.unfinished):
        raise CallError(BLANK)
    return replace(answer, said=said)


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


def _read_mapping(reply: Mapping[str, Any]) -> AgentReply:
    if not reply.keys() & {*TEXT_KEYS, "tool_calls"}:
        raise CallError(f'the reply has no "output", "text" or "content", only {list(reply)}')
    key = next((key for key in TEXT_KEYS if reply.get(key) not in NOTHING), "")
    try:
        refuse_opaque(reply)
        # Only a provider's own message has blocks. Any other list is a structured reply.
        content = reply.get(key, "") if "role" in reply else _text(reply.get(key, ""))
        beside = {name: value for name, value in reply.items() if name not in (key, "tool_calls")}
        if beside.get("status") in (200, "ok", "success"):  # It would be read as an unknown ending.
            del beside["status"]
        refuse_unfinished(reply.get("context"))
        context = read_context(reply.get("context"))
        passages = [each.dump() for each in context.passages] if context.is_known else None
        beside |= {"content": content, "context": passages}
        read_message(json.loads(well_formed_json(_text(beside))), draft := Draft("assistant"))
        if not (said := draft.message()).unfinished and (flag := next(failures_in(reply), None)):
            raise Problem(f"reports an error: {flag} is {_text(reply[flag])}")
        calls = (*said.tool_calls, *map(_read_call, listed(reply.get("tool_calls"))))
        return AgentReply(said.with_calls(()), calls if calls or "tool_calls" in reply else None)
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


def _text(value: object) -> str:
    refuse_unfinished(value)
    return well_formed(as_text(value))
