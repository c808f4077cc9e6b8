"""Production logs: a conversation on each line, as an application or a provider wrote it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from handrail.core.conversation import Message, with_last_context
from handrail.core.errors import InputError, Problem, under
from handrail.core.files.document import at_location
from handrail.core.files.text import read_lines
from handrail.core.json import NotJson, decode_json
from handrail.core.limits import MOST_LOGGED, MOST_VALUES
from handrail.core.passages import read_context
from handrail.core.text import well_formed_json
from handrail.providers.codecs import CODECS
from handrail.providers.draft import Draft, finish_reason_in
from handrail.providers.fields import SETTINGS, Json, carries_nothing
from handrail.providers.messages import read_conversation, read_message, read_messages

Logged = tuple[str, tuple[Message, ...] | InputError]
"""A line's location, with its conversation or the reason why it holds none."""

_REQUESTS = ("request", "body", "params")
_PROMPTS = {"messages": ["system"], "input": ["instructions"], "contents": ["systemInstruction", "system_instruction"]}
_MAY_BE_NOTES = ("output", "answer", "reply")  # They are the reply only where the line has no other.
_RESPONSES = ("response", "completion")
_CONTEXTS = ("context", "contexts", "retrieved_contexts", "retrieval_context")
_CALLS = ("tool_calls", "toolCalls", "tools_called", "function_call", "intermediate_steps")
_NO_REFERENCE = "(?!expected|reference|gold|ideal|correct).*"
_LIKE_A_REPLY = re.compile(
    _NO_REFERENCE
    + "(?:respon|repl[iy]|answer|output|completion|generat|assistant|(?:result|(?<!con)text|content|message)$)",
    re.I,
)
# Beside a conversation that has its reply, a key such as "response_time" is a note.
_NAMES_A_REPLY = re.compile(_NO_REFERENCE + "(?:response|reply|answer|output|completion)(?:_?text|_?content)?$", re.I)
_ADVICE = 'Put the agent\'s last reply under "response", and notes under "vars"'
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
        data = decode_json(well_formed_json(text), most_values=MOST_VALUES)
        messages = as_recorded(data if isinstance(data, dict) else {"messages": data}).get("messages")
        if not messages or not isinstance(messages, list):
            raise Problem("needs \"messages\", a list in OpenAI's or Anthropic's format")
        with under("messages"):
            return read_conversation(messages)
    except NotJson:
        raise InputError(f"{file}:{number}: the line is not one whole JSON value.") from None
    except Problem as problem:
        raise at_location(file, None, f"{file}:{number}").error(problem, "the line") from None


def as_recorded(row: Json) -> Json:
    """A row with its whole conversation under `messages`. One that holds no conversation stays as it is.

    A log may keep the request under a key of its own, the system prompt apart from the messages, and the last reply
    only in the provider's response.
    """
    holder = next((key for key in _REQUESTS if isinstance(row.get(key), dict) and _history_key(row[key])), None)
    request = row[holder] if holder else row
    if (history := _history_key(request)) is None:
        return row
    prompt = next(filter(request.get, _PROMPTS[history]), None)
    try:
        messages = list(read_messages([*([_as_system(request[prompt])] if prompt else ()), *request[history]]))
    except Problem as problem:
        raise Problem(problem.what, "messages", *problem.path) from None
    if len(messages) > MOST_LOGGED:
        raise Problem(f"has more than {MOST_LOGGED:,} messages. Split the conversation", key=holder or history)
    # Beside flat messages, other keys are the application's notes on the line.
    (asked := Draft("user")).add_rest(request, {history, *SETTINGS} if holder else request.keys() - {"prediction"})
    if asked.parts and (spoken := [at for at, each in enumerate(messages) if each.role == "user"]):
        messages[spoken[-1]] = replace(messages[spoken[-1]], parts=(*messages[spoken[-1]].parts, *asked.parts))
    answers = _responses(row, messages[-1] if messages else None)
    used = {holder, history, prompt, "prediction", *_RESPONSES, *answers, _ALSO_A_CHECK if "model" in row else None}
    rest = {key: value for key, value in row.items() if key not in used}
    messages += _replies(answers)
    if messages and messages[-1].role == "assistant":
        (ended := Draft("assistant")).ends(finish_reason_in(row) or (row.get("error") and "failed"))
        messages[-1] = _with(messages[-1], ended.message())
    if key := next((key for key in _CONTEXTS if rest.get(key) is not None), None):
        messages = with_last_context(messages, read_context(rest[key]))
    return rest | {"messages": messages}


def _history_key(request: Mapping[str, Any]) -> str | None:
    if key := next((key for key in ("messages", "contents") if isinstance(request.get(key), list)), None):
        return key
    # OpenAI's Responses format. A case has an "input" too, but names no model.
    return "input" if "model" in request and isinstance(request.get("input"), list) else None


def _as_system(prompt: object) -> Json:
    return (prompt if isinstance(prompt, dict) and "parts" in prompt else {"content": prompt}) | {"role": "system"}


def _responses(row: Json, last: Message | None) -> Json:
    """The keys of a line that hold what came after its messages. Refuses one that may, and would go unread."""
    is_open = last is not None and last.role != "assistant"
    found = {key: row[key] for key in _RESPONSES if row.get(key)}
    found |= {"choices": {"choices": row["choices"]}} if "choices" in row else {}
    if key := next(filter(row.get, _CALLS), None):
        raise Problem(f'has "{key}" beside its messages. Put each call in the assistant message that made it', key=key)
    if last and last.is_reply:
        unclear = [key for key in row if not found and _NAMES_A_REPLY.match(str(key)) and row[key] != last.content]
    else:
        found |= {key: row[key] for key in _MAY_BE_NOTES if row.get(key) and not found}
        unclear = [key for key in row if is_open and not found and _LIKE_A_REPLY.match(str(key))]
    unclear += [key for key in row if key not in _RESPONSES and get_close_matches(str(key), _RESPONSES, 1, 0.85)]
    if key := next((key for key in unclear if not carries_nothing(str(key), row[key])), None):
        raise Problem(f'has "{key}", which may be a reply. {_ADVICE}', key=key)
    if found or not is_open:
        return found
    if row.get("error"):
        return {"error": {"error": row["error"]}}
    return {key: None for key in (*_RESPONSES, *_MAY_BE_NOTES) if key in row}


def _replies(answers: Json) -> list[Message]:
    replies: list[Message] = []
    for key, response in answers.items():
        try:
            replies += _read_response(response)
        except Problem as problem:
            raise Problem(problem.what, key) from None
        except (LookupError, TypeError, AttributeError):
            what = f"has a \"{key}\" that is neither text nor a response of OpenAI's or Anthropic's"
            raise Problem(what, key=key) from None
    return replies


def _read_response(response: Any) -> Sequence[Message]:
    """One message, or for the Responses format, one for each item."""
    draft = Draft("assistant")
    messages: Sequence[Message] = []
    match response:
        case str() | None:
            draft.add_text({"content": response}, "content")
            return [draft.message()]
        case {"choices": [_, _, *_]} | {"candidates": [_, _, *_]}:
            raise Problem("has several choices, so it is not known which one the user got")
        case _ if api := _api_of(response):
            return [CODECS[api].read_reply(response)[0].message()]
        case {"role": _}:
            return read_messages([response])
        case {"message": {"role": _} as message} | {"output": {"message": message}}:  # Ollama's and Bedrock's
            draft.ends(finish_reason_in(response))
            read_message(message, draft)
            draft.add_rest(response, ("message", "output"))
            return [draft.message()]
        case {"output": [*items]} | [*items]:
            messages, read = read_messages(items), {"output", *SETTINGS}
        case {"body": Mapping() as body}:
            messages, read = _read_response(body), {"body", "headers"}
        case {"error": error} if error:
            read = set()
        case _:
            raise TypeError
    if isinstance(response, Mapping):
        draft.ends((response.get("incomplete_details") or {}).get("reason"))
        draft.ends("failed" if response.get("error") else "output" in read and response.get("status"))
        draft.add_rest(dict(response), read)
    if not messages or messages[-1].role != "assistant":
        return [*messages, draft.message()]
    return [*messages[:-1], _with(messages[-1], draft.message())]


def _api_of(response: object) -> str | None:
    match response:
        case {"choices": [_]}:
            return "openai"
        case {"candidates": [_]} | {"promptFeedback": {"blockReason": _}}:
            return "gemini"
        case {"output": [*items]} if all("type" in each for each in items):
            return "responses"
    return None


def _with(reply: Message, beside: Message) -> Message:
    """The reply with the parts that stood beside it, and with the ending given there unless it broke off itself."""
    ended = reply if reply.unfinished else beside
    return replace(reply, parts=(*reply.parts, *beside.parts), ending=ended.ending, ending_reason=ended.ending_reason)
