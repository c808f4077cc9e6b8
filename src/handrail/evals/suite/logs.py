"""Production logs: where a line keeps its request and its response, and which lines belong together."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from handrail.core.caller import Caller, read_caller
from handrail.core.conversation import GAP, Ending, Message, with_last_context
from handrail.core.errors import InputError, Problem, under
from handrail.core.files.document import Document, at_location
from handrail.core.files.text import read_lines
from handrail.core.json import NotJson, decode_json
from handrail.core.limits import LONGEST_LINE, MOST_LOGGED, MOST_VALUES
from handrail.core.parts import UnreadCall
from handrail.core.passages import read_context
from handrail.core.settings import listed
from handrail.core.text import well_formed_json
from handrail.evals.suite.rows import EVERY_OTHER, QUESTIONS, is_a_column
from handrail.evals.suite.spans import Traces, is_telemetry
from handrail.evals.targets.failures import failures_in
from handrail.providers import bedrock
from handrail.providers.codecs import SHAPE_ERRORS
from handrail.providers.contents import as_contents
from handrail.providers.draft import Draft, finish_reason_in
from handrail.providers.fields import SETTINGS, Json, carries_nothing
from handrail.providers.messages import read_conversation, read_messages
from handrail.providers.saved import ended_as, read_saved, whole_response
from handrail.providers.unread_calls import tells_of_calls


class Logged(NamedTuple):
    location: str
    messages: tuple[Message, ...] | InputError
    """Or the reason why they cannot be read."""
    caller: Caller | None = None
    time: float | Problem | None = None
    """Or what is wrong with it."""


_REQUESTS = ("request", "body", "params")
_PROMPTS = {
    "messages": ["system"],
    "input": ["instructions"],
    "contents": ["systemInstruction", "system_instruction"],
    "prompt": ["system"],
}
"""The keys that may have a request's messages, each with those that may have its system prompt."""
_SETTINGS = {*SETTINGS, *bedrock.SETTINGS, "config"}
_USERS_WORDS = ("prediction", "promptVariables", "prompt")
_KEPT_BY_THE_PROVIDER = ("cachedContent", "cached_content")
_MAY_BE_NOTES = ("output", "answer", "reply")  # They are the reply only where the line has no other.
_RESPONSES = ("response", "completion")
_OF_GEMINI = ("promptFeedback", "automaticFunctionCallingHistory", "usageMetadata", "modelVersion", "parsed")
_SPREAD = {
    "choices": (),
    "candidates": (*_OF_GEMINI, "prompt_feedback", "automatic_function_calling_history", "usage_metadata"),
    "stopReason": ("output", "usage", "trace", "additionalModelResponseFields"),
    "incomplete_details": ("output", "status", "error", "usage", "id"),
}
"""A key that shows a response's fields to be on the line itself, with the others that are then the response's."""
_UNFINISHED = ("incomplete", "failed", "cancelled", "in_progress", "queued")
_CONTEXTS = ("context", "contexts", "retrieved_contexts", "retrieval_context")
_CALLS = ("tool_calls", "toolCalls", "tools_called", "function_call", "intermediate_steps")
_NOT_MADE = re.compile("^(?:tools|functions|turns|vars|context)$|expect|check|reference|config|choice|plant", re.I)
"""The keys of a line that may speak of tools which were offered or are wanted."""
_NO_REFERENCE = "(?!expected|reference|gold|ideal|correct|previous_response_id).*"
_LIKE_A_REPLY = re.compile(
    _NO_REFERENCE
    + "(?:respon|repl[iy]|answer|output|completion|generat|assistant|(?:result|(?<!con)text|content|message)$)",
    re.I,
)
# Beside a conversation that has its reply, a key such as "response_time" is a note.
_NAMES_A_REPLY = re.compile(_NO_REFERENCE + "(?:response|reply|answer|output|completion)(?:_?text|_?content)?$", re.I)
_NAMES_A_NOTE = re.compile(
    "expected|reference|gold|ideal|system|prompt|instruction|context|passage|document|source|tool|error|summary|title"
    "|subject|description|note|comment|feedback|reason|user|customer|^(?:task|persona|intent|evaluation|url)$",
    re.I,
)
_ADVICE = 'Put the agent\'s last reply under "response", and notes under "vars"'
# Beside `model`, this is the request's setting and not the check of the same name.
_ALSO_A_CHECK = "max_tokens"
_TIME = TypeAdapter(datetime, config=ConfigDict(defer_build=True))
_MOST_REMEMBERED = 10_000  # responses


def read_log(file: Path) -> Iterator[Logged]:
    """A line that is broken does not end the reading, since a process that died may have left half of one."""
    return map(conversation_in, rows_in(file))


def rows_in(file: Path) -> Iterator[Document]:
    return Log().rows(_lines(file))


def conversation_in(row: Document) -> Logged:
    try:
        if isinstance(row.data, Problem):
            raise row.data
        if not (messages := row.data.get("messages")) or not isinstance(messages, list):
            raise Problem('holds no conversation. It needs "messages", a request to a model, or GenAI spans')
        with under("caller"):
            caller = read_caller(row.data.get("caller"))
        with under("messages"):
            return Logged(row.location_of(()), read_conversation(messages), caller, _time_of(row.data))
    except Problem as problem:
        return Logged(row.location_of(()), row.error(problem, "the line"))


def _time_of(row: Json) -> float | Problem | None:
    """In ISO format, or in seconds or milliseconds since 1970."""
    key = next((key for key in ("time", "timestamp") if row.get(key) not in (None, "")), None)
    if key is None:
        return None
    try:
        time = _TIME.validate_python(row[key])
    except ValueError:
        return Problem("cannot be read. Write it as in 2026-01-31T09:30:00Z, or in seconds since 1970", key)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def json_texts(file: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number. An object that is indented over several, as spans are by default, counts as one."""
    first, held, size = 0, list[str](), 0
    for number, line in enumerate(read_lines(file), 1):
        if held and line[0] in " \t\n}" and size < LONGEST_LINE:
            held.append(line)
            size += len(line)
            if line[0] != "}":
                continue
            line = ""
        if held:
            yield first, "".join(held).rstrip()
        first, held, size = number, [line] * (line.rstrip() == "{"), 0
        if not held and line.strip():
            yield number, line.rstrip()
    if held:
        yield first, "".join(held).rstrip()


def _lines(file: Path) -> Iterator[Document]:
    number = 0
    for number, text in json_texts(file):
        line = at_location(file, None, f"{file}:{number}")
        try:
            data = decode_json(well_formed_json(text), most_values=MOST_VALUES)
            yield line.holding(data if isinstance(data, dict) else {"messages": data})
        except NotJson:
            yield line.holding(Problem("is not one whole JSON value"))
        except Problem as problem:
            yield line.holding(problem)
    if not number:
        raise InputError(f"{file}:1: the log is empty.")


class Log:
    """Reads one file. A key that its user has `kept` as a var does not make a case's `input` a logged one."""

    def __init__(self, kept: Collection[str] = ()) -> None:
        self._kept = kept
        self._items: dict[str, list[Any]] = {}
        """For each of the latest responses of the Responses API, its conversation."""

    def rows(self, lines: Iterable[Document]) -> Iterator[Document]:
        """Each holds a row with its whole conversation under `messages`, or a `Problem`, or else what it held."""
        traces = Traces()
        for line in lines:
            if not isinstance(line.data, dict):
                yield line
            elif is_telemetry(line.data):
                yield from traces.add(line)
            elif not _is_embedding(line.data):
                try:
                    yield line.holding(self._recorded(_unwrapped(line.data)))
                except Problem as problem:
                    yield line.holding(problem)
        yield from traces.rest()

    def _recorded(self, row: Json) -> Json:
        holder = next((key for key in _REQUESTS if key in row and _history_key(_mapping_at(row, key))), None)
        request = row[holder] if holder else row
        if (history := _history_key(request)) is None or not (holder or self._is_logged(row, history)):
            return row
        prompt, system = _system(request, history)
        items = as_contents(request[history]) if history == "contents" else _as_list(request[history])
        answers = _responses(row, history)
        items = self._with_earlier(items, request, answers) if history == "input" else items
        has_gap = GAP in items[:1] or any(map(_configured(request).get, _KEPT_BY_THE_PROVIDER))
        with under("messages"):
            messages = [*[GAP] * has_gap, *read_messages([*system, *(each for each in items if each is not GAP)])]
        if len(messages) > MOST_LOGGED:
            raise Problem(f"has more than {MOST_LOGGED:,} messages. Split the conversation", key=holder or history)
        # Beside flat messages, other keys are the application's notes on the line.
        notes = {key for key in request if key not in _USERS_WORDS or not isinstance(request[key], dict)}
        (asked := Draft("user")).add_rest(request, {history, *_SETTINGS} if holder else notes)
        if asked.parts and (spoken := [at for at, each in enumerate(messages) if each.role == "user"]):
            messages[spoken[-1]] = replace(messages[spoken[-1]], parts=(*messages[spoken[-1]].parts, *asked.parts))
        answers = _replies_among(row, answers, messages[-1] if messages else None)
        is_live = (history != "input" and row.get("input")) or row.get("turns")
        if messages and messages[-1].role != "assistant" and not (answers or is_live):
            _refuse_unread_reply(row, {holder, history, *_SETTINGS - {"metadata"}, *self._kept}, messages[-1])
        messages = _answered(messages, answers, row)
        if messages and messages[-1].role == "assistant":
            (ended := Draft("assistant")).ends(finish_reason_in(row) or _failure(row, history))
            messages[-1] = ended_as(messages[-1], ended.message())
        if holder and isinstance(row.get("messages"), list) and row["messages"] != request.get("messages"):
            _refuse_other_messages(row["messages"], messages, holder)
        if "steps" in row and not any(each.tool_calls for each in messages):
            _refuse_calls_in(row, "steps")
        spread = [each for key in answers.keys() & _SPREAD for each in answers[key] if each != "id"]
        used = {holder, history, prompt, "prediction", *_RESPONSES, *answers, *spread}
        rest = {key: value for key, value in row.items() if key not in used}
        if answers and isinstance(rest.get("input"), str):
            raise Problem('has a reply, and also an "input" for a live turn. Keep one', key="input")
        if "model" in row:
            rest.pop(_ALSO_A_CHECK, None)
        if "done" in row and all(type(each) is int for each in listed(rest.get("context"))):
            rest.pop("context", None)  # Ollama's tokens, which would pass for figures in passages.
        messages = messages if is_live else _with_noted_calls(messages, rest)
        # A live case's passages are for the turn that is to come.
        if not is_live and (found := [rest[key] for key in _CONTEXTS if rest.get(key) is not None]):
            messages = with_last_context(messages, read_context(found[0]))
        return rest | {"messages": messages}

    def _is_logged(self, row: Json, history: str) -> bool:
        """A case has an `input` too, but no reply."""
        if isinstance(row[history], list):
            return history in ("messages", "contents") or "model" in row or "response" in row
        if _mapping_at(row, "response").keys() & {"output", "candidates", "messages"}:
            return True
        keys = ("response", *("output", "error") * ("model" in row), *["candidates"] * (history == "contents"))
        return EVERY_OTHER not in self._kept and any(key in row and key not in self._kept for key in keys)

    def _with_earlier(self, items: list[Any], request: Json, answers: Json) -> list[Any]:
        """The items of a request to the Responses API, after those that the provider had kept for it."""
        response = next((each for each in map(whole_response, answers.values()) if isinstance(each, dict)), {})
        if previous := request.get("previous_response_id") or response.get("previous_response_id"):
            items = [*self._items.get(str(previous), [GAP]), *items]
        is_referred = any(isinstance(each, dict) and each.get("type") == "item_reference" for each in items)
        if is_referred or request.get("conversation") or response.get("conversation"):
            items = [GAP, *items]
        if isinstance(response.get("id"), str) and isinstance(response.get("output"), list):
            self._items[response["id"]] = [*items, *response["output"]]
            if len(self._items) > _MOST_REMEMBERED:
                del self._items[next(iter(self._items))]
        return items


def _is_embedding(row: Json) -> bool:
    match row:
        case {"schemaType": "ModelInvocationLog", "output": {"outputBodyJson": {"embedding": _} | {"embeddings": _}}}:
            return True
    return False


def _unwrapped(row: Json) -> Json:
    """A record of Bedrock's model invocation log as a request and a response. Any other row stays as it is."""
    asked, said = _mapping_at(row, "input"), _mapping_at(row, "output")
    if row.get("schemaType") != "ModelInvocationLog" and "inputBodyJson" not in asked:
        return row

    def lost(side: str, record: Json) -> Message:
        where = "Bedrock put it in S3" if f"{side}BodyS3Path" in record else "Turn on the delivery of text data"
        why = f"the call failed: {row['errorCode']}" if row.get("errorCode") else None
        why = why or f"the record has no {side}BodyJson, so it is unread. {where}"
        return Message("assistant", ending=Ending.FAILED, ending_reason=why)

    request = asked.get("inputBodyJson") or {"messages": [GAP, lost("input", asked)]}
    notes = {key: value for key, value in row.items() if key not in ("input", "output")}
    failure = {"error": row["errorCode"]} if row.get("errorCode") else {}
    return notes | failure | {"request": request, "response": said.get("outputBodyJson") or lost("output", said)}


def _history_key(request: Mapping[str, Any]) -> str | None:
    for key in (given := [key for key in _PROMPTS if key in request]):
        if isinstance(request[key], list):
            return key
    if isinstance(request.get("contents"), dict):
        return "contents"
    return next((key for key in given if key != "messages" and isinstance(request[key], str)), None)


def _as_list(given: str | list[Any]) -> list[Any]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _configured(request: Json) -> Json:
    """Google's SDKs take all but the contents under `config`."""
    return _mapping_at(request, "config") | request


def _mapping_at(holder: Json, key: str) -> Json:
    return found if isinstance(found := holder.get(key), dict) else {}


def _system(request: Json, history: str) -> tuple[str | None, Sequence[Json]]:
    """The key of the system prompt, and that as messages."""
    settings = _configured(request)
    if (key := next(filter(settings.get, _PROMPTS[history]), None)) is None:
        return None, []
    given = as_contents(settings[key]) if history == "contents" else [{"content": settings[key]}]
    return key, [each | {"role": "system"} if isinstance(each, dict) else each for each in given]


def _failure(row: Json, history: str) -> object:
    is_unfinished = history == "input" and row.get("status") in _UNFINISHED
    # `success: false` and `status: failed` are as often a benchmark's grade of the task.
    grades = ("success", "ok", *["status"] * str(row.get("status")).lower().startswith("fail"))
    return "failed" if set(failures_in(row)).difference(grades) else is_unfinished and row["status"]


def _responses(row: Json, history: str) -> Json:
    """The keys of a line that hold a response."""
    found = {key: row[key] for key in _RESPONSES if row.get(key)}
    for key, others in _SPREAD.items():
        fits = isinstance(row.get("output"), dict | list) or "output" not in others
        if key in row and fits and (key != "candidates" or history == "contents"):
            found[key] = {each: row[each] for each in (key, *others) if each in row}
    if not found and history == "input" and isinstance(row.get("output"), list) and row["output"]:
        found["output"] = {"output": row["output"], "id": row.get("id")}
    return found


def _refuse_other_messages(beside: list[Any], messages: Sequence[Message], holder: str) -> None:
    known = [(each.role, each.content, each.tool_calls) for each in messages]
    with under("messages"):
        if any((each.role, each.content, each.tool_calls) not in known for each in read_messages(beside)):
            raise Problem(f'has more than "{holder}" and its response. Keep one of them')


def _with_noted_calls(messages: list[Message], notes: Json) -> list[Message]:
    """An application may keep its only record of the calls beside the messages."""
    noted = [UnreadCall(key) for key in notes if not _NOT_MADE.search(str(key)) and tells_of_calls(key, notes[key])]
    if not (noted and messages and messages[-1].role == "assistant") or any(each.tool_calls for each in messages):
        return messages
    return [*messages[:-1], replace(messages[-1], parts=(*messages[-1].parts, *noted))]


def _refuse_calls_in(row: Json, key: str) -> None:
    """Vercel's SDK has the calls that led to a text among its steps."""
    if tells_of_calls(key, row[key]):
        raise Problem(f'has tool calls in "{key}", and none among its messages. Log the response\'s messages', key=key)


def _answered(asked: list[Message], answers: Json, row: Json) -> list[Message]:
    messages = [*asked]
    for key, response in answers.items():
        try:
            messages += read_saved(response, messages)
        except Problem as problem:
            raise Problem(problem.what, key) from None
        except SHAPE_ERRORS:
            raise Problem(f'has a "{key}" that is neither text nor a response of a known API', key=key) from None
    # Where the messages are only the earlier turns, no check would be shown what the response answers.
    for key in QUESTIONS if asked and asked[-1].is_reply and messages[len(asked) :] else ():
        if isinstance(row.get(key), str) and not any(row[key] in each.content for each in messages):
            raise Problem(f'has "{key}", which may be what the user said last. Put that among the messages', key=key)
    return messages


def _refuse_unread_reply(row: Json, known: Collection[object], last: Message) -> None:
    """A user may have had the last word. More often the reply is on the line, under a name of the application's."""
    for key, value in row.items():
        if key in known or value == last.content or _NAMES_A_NOTE.search(str(key)):
            continue
        if _is_like_a_reply(value) and not is_a_column(str(key)):
            raise Problem(f'has "{key}", which may be a reply. {_ADVICE}', key=key)


def _is_like_a_reply(value: object, may_be_text: bool = True) -> bool:
    match value:
        case {"role": "assistant" | "model"}:
            return True
        case dict():
            return any(
                _is_like_a_reply(each, bool(_LIKE_A_REPLY.match(str(key))))
                or (isinstance(each, str) and each and _NAMES_A_REPLY.match(str(key)))
                for key, each in value.items()
            )
        case list():
            return any(_is_like_a_reply(each, may_be_text) for each in value)
        case str() if may_be_text:  # A sentence, which a name, a time or an id is not.
            words = sum(word.isalpha() and word == word.lower() for word in value.split())
            end = value.rstrip()[-1:]
            return words > 2 or (words > 0 and end == ".") or end in ("!", "?", "。", "\uff01", "\uff1f")
    return False


def _replies_among(row: Json, found: Json, last: Message | None) -> Json:
    """All the keys that hold what came after a line's messages. Refuses one that may, and would go unread."""
    is_open = last is not None and last.role != "assistant"
    if key := next(filter(row.get, _CALLS), None):
        raise Problem(f'has "{key}" beside its messages. Put each call in the assistant message that made it', key=key)
    if last and last.is_reply:
        unclear = [key for key in row if not found and _NAMES_A_REPLY.match(str(key)) and row[key] != last.content]
    else:
        found = found or {key: row[key] for key in _MAY_BE_NOTES if row.get(key)}
        unclear = [key for key in row if is_open and not found and _LIKE_A_REPLY.match(str(key))]
    unclear += [key for key in row if key not in _RESPONSES and get_close_matches(str(key), _RESPONSES, 1, 0.85)]
    if key := next((key for key in unclear if not carries_nothing(str(key), row[key])), None):
        raise Problem(f'has "{key}", which may be a reply. {_ADVICE}', key=key)
    if found or not is_open:
        return found
    if row.get("error"):
        return {"error": {"error": row["error"]}}
    return {key: None for key in (*_RESPONSES, *_MAY_BE_NOTES) if key in row}
