"""Production logs: a conversation on each line, as an application or a provider wrote it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from handrail.core.conversation import Message
from handrail.core.messages import read_messages
from handrail.core.problems import InputError, Problem
from handrail.core.surrogates import well_formed_json
from handrail.files.document import at_line
from handrail.files.text import read_lines

Logged = tuple[str, tuple[Message, ...] | InputError]
"""A line's place, with its conversation or the reason why it holds none."""

_REQUESTS = ("request", "body", "params")
_RESPONSES = ("response", "completion")
# Beside `model`, this is the request's setting and not the check of the same name.
_ALSO_A_CHECK = "max_tokens"


def read_log(file: Path) -> Iterator[Logged]:
    """A line that is broken does not end the reading, since a process that died may have left half of one."""
    empty = True
    for number, text in enumerate(read_lines(file), 1):
        if text.strip():
            empty = False
            try:
                yield f"{file}:{number}", _conversation(text, file, number)
            except InputError as error:
                yield f"{file}:{number}", error
    if empty:
        raise InputError(f"{file}:1: the log is empty.")


def _conversation(text: str, file: Path, number: int) -> tuple[Message, ...]:
    try:
        data = json.loads(well_formed_json(text))
        messages = as_recorded(data).get("messages") if isinstance(data, dict) else data
        if not messages or not isinstance(messages, list):
            raise Problem("needs \"messages\", a list in OpenAI's or Anthropic's format")
        try:
            return read_messages(messages)
        except Problem as problem:
            raise problem.under("messages") from None
    except Problem as problem:
        raise at_line(file, None, number).error(problem, "the line") from None
    except (ValueError, RecursionError):
        raise InputError(f"{file}:{number}: the line is not one whole JSON value.") from None


def as_recorded(row: dict[str, Any]) -> dict[str, Any]:
    """A row with its whole conversation under `messages`. One that holds no conversation stays as it is.

    A log may keep the request under a key of its own, the system prompt apart from the messages, and the last reply
    only in the provider's response.
    """
    holder = next((key for key in _REQUESTS if isinstance(row.get(key), dict) and _history_key(row[key])), None)
    request = row[holder] if holder else row
    if (history := _history_key(request)) is None:
        return row
    prompt = "system" if history == "messages" else "instructions"
    opening = [{"role": "system", "content": request[prompt]}] if request.get(prompt) else []
    replies = [reply for key in _RESPONSES if row.get(key) for reply in _reply_in(row[key], key)]
    replies += _reply_in(row, "choices") if "choices" in row else []
    used = {holder, history, prompt, "choices", *_RESPONSES, _ALSO_A_CHECK if "model" in row else None}
    rest = {key: value for key, value in row.items() if key not in used}
    return rest | {"messages": [*opening, *request[history], *replies]}


def _history_key(request: Mapping[str, Any]) -> str | None:
    if isinstance(request.get("messages"), list):
        return "messages"
    # OpenAI's Responses format. A case has an "input" too, but names no model.
    return "input" if "model" in request and isinstance(request.get("input"), list) else None


def _reply_in(response: object, key: str) -> Iterator[object]:
    match response:
        case str():
            yield {"role": "assistant", "content": response}
        case {"choices": [{"message": message}]} | {"message": {"role": _} as message} | ({"role": _} as message):
            yield message
        case {"choices": [_, _, *_]}:
            raise Problem("has several choices, so it is not known which one the user got", key=key)
        case {"output": [*items]}:
            yield from items
        case {"body": Mapping() as body}:
            yield from _reply_in(body, key)
        case {"error": error} if error:
            return  # The call failed, so the conversation ends without a reply.
        case _:
            raise Problem(f"has a \"{key}\" that is neither text nor a response of OpenAI's or Anthropic's", key=key)
