"""OpenTelemetry's GenAI spans, from OTLP's JSON or the Python SDK's, and the conversations that a trace holds."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from handrail.core import parts
from handrail.core.conversation import GAP, Ending, Message
from handrail.core.errors import Problem
from handrail.core.files.document import Document, at_location
from handrail.core.json import decode_json
from handrail.core.parts import Text, ToolCall, Unread
from handrail.core.settings import listed
from handrail.core.text import as_text, well_formed_json
from handrail.providers.draft import Draft
from handrail.providers.fields import MEDIA, Json
from handrail.providers.messages import read_messages
from handrail.providers.saved import ended_as, spoken

_SIGNALS = {
    "resourceSpans": ("scopeSpans", "spans"),
    "resourceLogs": ("scopeLogs", "logRecords"),  # An instrumentation may put a span's messages in an event.
    "resourceMetrics": ("", ""),
}
_SYSTEM, _INPUT, _OUTPUT = "gen_ai.system_instructions", "gen_ai.input.messages", "gen_ai.output.messages"
_OPERATION, _TOOL = "gen_ai.operation.name", "execute_tool"
_OF_GEN_AI = (_OPERATION, "gen_ai.request.model", "gen_ai.provider.name", "gen_ai.system", _INPUT, _OUTPUT)
_OTHER_OUTPUTS = ("gen_ai.completion", "llm.output_messages")  # in an older form, and in OpenInference's
_OTHER_CALLS = (("openinference.span.kind", "LLM"), ("langfuse.observation.type", "generation"))
_AGENTS = ("invoke_agent", "invoke_workflow")
_NO_CONVERSATION = ("embeddings", "retrieval", "create_agent")
_MEDIA = ("blob", "binary", "uri", "file", "image-url", "audio-url", "video-url", "document-url")
_REASONS = ("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason")
_RESULTS = ("response", "result", "server_tool_call_response")
_ERRORS = (2, "2", "ERROR", "STATUS_CODE_ERROR")
_MOST_BRANCHES = 200  # of one trace that a call may go on from
_MOST_OPEN = 1_000  # traces. No line says that one is over, so the one that has been quiet longest is taken to be.


@dataclass(slots=True)
class _Span:
    trace: str
    id: str
    start: str
    attributes: Json
    failed: bool
    document: Document

    @property
    def operation(self) -> object:
        return self.attributes.get(_OPERATION)


@dataclass(slots=True)
class _Conversation:
    span: _Span
    """Its latest."""
    messages: list[Message] = field(default_factory=list)


def is_telemetry(data: object) -> bool:
    match data:
        case {"context": {"trace_id": _, "span_id": _}, "attributes": _}:
            return True
    return isinstance(data, dict) and not data.keys().isdisjoint(_SIGNALS)


class Traces:
    """Collects a file's spans, and gives each conversation in them as a row with its `messages`, or a `Problem`."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, _Span]] = {}

    def add(self, document: Document) -> Iterator[Document]:
        try:
            spans = list(_spans(document))
        except (LookupError, TypeError, AttributeError, ValueError):
            yield document.holding(Problem("is not in the form in which OpenTelemetry writes spans"))
            return
        for span in spans:
            trace = self._open[span.trace or span.id] = self._open.pop(span.trace or span.id, {})
            if (same := trace.setdefault(span.id, span)) is span:
                continue
            if _are_two_calls(same, span):
                span.id, span.attributes = f"{span.id}-{len(trace)}", same.attributes | span.attributes
                trace[span.id], span.start = span, same.start
            else:
                same.attributes, same.failed = span.attributes | same.attributes, same.failed or span.failed
                same.start = same.start or span.start
        while len(self._open) > _MOST_OPEN:
            yield from _rows(self._open.pop(next(iter(self._open))).values())

    def rest(self) -> Iterator[Document]:
        for trace in self._open.values():
            yield from _rows(trace.values())


def _are_two_calls(first: _Span, second: _Span) -> bool:
    """The events of several calls may stand on one span."""
    one, other = (_listed(each.attributes.get(_OUTPUT)) for each in (first, second))
    return bool(one and other) and one != other


def _spans(document: Document) -> Iterator[_Span]:
    """Those that are about GenAI, each followed by its events."""
    data, found = document.data, []
    if "context" in data:
        found.append((data, data["context"]["trace_id"], data["context"]["span_id"], data.get("start_time") or ""))
    for signal, (scopes, records) in _SIGNALS.items():
        for scope in (scope for resource in data.get(signal) or () for scope in resource.get(scopes) or ()):
            for each in scope.get(records) or ():
                start = str(each.get("startTimeUnixNano") or "")
                found.append((each, each.get("traceId") or "", each.get("spanId") or "", start))
    for number, (record, trace, span_id, start) in enumerate(found):
        given = [holder.get("attributes") or {} for holder in (record, *(record.get("events") or ()))]
        layers = [each if isinstance(each, dict) else _mapping(each) for each in given]
        attributes = ChainMap(*layers)
        status = record.get("status") or {}
        failed = status.get("code", status.get("status_code")) in _ERRORS or "error.type" in attributes
        is_gen_ai = any(key in _OF_GEN_AI or key.startswith(_OTHER_OUTPUTS) for key in attributes)
        is_gen_ai = is_gen_ai or any(attributes.get(key) == kind for key, kind in _OTHER_CALLS)
        if is_gen_ai and attributes.get(_OPERATION) not in _NO_CONVERSATION:
            trace, span_id = trace.removeprefix("0x"), span_id.removeprefix("0x")
            location = document.location_of(()) + f": span {span_id}" * bool(span_id)
            # Without an id, nothing says that two records belong together.
            span_id, where = span_id or f"{location}/{number}", at_location(document.file, None, location)
            yield from (_Span(trace, span_id, str(start), each, failed, where) for each in layers)


def _mapping(pairs: Iterable[Json]) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs}


def _value(typed: Json) -> Any:
    match typed:
        case {"arrayValue": array}:
            return list(map(_value, array.get("values") or ()))
        case {"kvlistValue": pairs}:
            return _mapping(pairs.get("values") or ())
        case {"intValue": digits}:
            return int(digits)
    return next(iter(typed.values()), None)


def _rows(spans: Iterable[_Span]) -> Iterator[Document]:
    """A trace's calls of models come first, since the spans of its tools and agents mostly say the same again."""
    conversations: list[_Conversation] = []
    for span in sorted(spans, key=lambda each: (each.operation in _AGENTS, each.operation == _TOOL, each.start)):
        try:
            add = _add_agent if span.operation in _AGENTS else _add_tool if span.operation == _TOOL else _add_call
            add(span, conversations)
        except Problem as problem:
            yield span.document.holding(problem.under("messages"))
        except (LookupError, TypeError, AttributeError):
            yield span.document.holding(Problem("has messages that do not follow the GenAI conventions"))
    for each in conversations:
        ids = {"trace_id": each.span.trace, "id": each.span.id} if each.span.trace else {}
        yield each.span.document.holding(ids | {"messages": each.messages})


def _add_call(span: _Span, conversations: list[_Conversation]) -> None:
    """A call that goes on from an earlier one adds only what is new to that one's conversation."""
    asked, replies = _read(span)
    given, previous = spoken(asked), span.attributes.get("gen_ai.request.previous_response.id")
    answered = given[0].tool_call_id if given and given[0].role == "tool" else None
    for each in reversed(conversations[-_MOST_BRANCHES:]):
        known, said = spoken(each.messages), [*given, *replies]
        if previous:
            new = said if previous == each.span.attributes.get("gen_ai.response.id") else None
        elif answered:  # The provider kept the rest.
            new = said if _open_call(each.messages, answered) else None
        else:  # Where two libraries trace one call, even its reply is known.
            has_room = len(known) <= len(given) or (len(known) == len(said) and _is_whole(said))
            new = said[len(known) :] if has_room and all(map(_repeats, said, known)) else None
        if new is not None:
            prompts = [message for message in asked if message.role == "system" and message not in each.messages]
            each.span, each.messages = span, [*each.messages, *prompts, *new]
            return
    has_gap = previous or answered is not None or (_INPUT not in span.attributes and _OUTPUT in span.attributes)
    conversations.append(_Conversation(span, [*[GAP] * bool(has_gap), *asked, *replies]))


def _add_tool(span: _Span, conversations: list[_Conversation]) -> None:
    """Its call and its result, where no call of a model has them."""
    name, call_id, arguments, result = (
        span.attributes.get(f"gen_ai.tool.{key}") for key in ("name", "call.id", "call.arguments", "call.result")
    )
    asked = {"type": "tool_call", "id": call_id, "name": name, "arguments": _arguments(arguments)}
    answer = {"role": "tool", "tool_call_id": call_id, "name": name, "content": result, "is_error": span.failed}
    made, answered = read_messages([{"role": "assistant", "content": [asked]}, answer])
    [call] = made.tool_calls

    def is_same(other: ToolCall) -> bool:
        is_named = other.name == call.name and call.id in ("", other.id)
        return is_named and (arguments is None or other.arguments == call.arguments)

    for each in conversations:
        for other in (other for message in each.messages for other in message.tool_calls if is_same(other)):
            at = [n for n, said in enumerate(each.messages) if said.role == "tool" and said.tool_call_id == other.id]
            if at:
                each.messages[at[-1]] = _with_outcome(each.messages[at[-1]], answered)
            elif result is not None or span.failed:
                each.messages.append(replace(answered, tool_call_id=other.id))
            return
    if arguments is not None or all(_is_whole(each.messages) for each in conversations):
        lost = [] if arguments is not None and result is not None else [_lost("gen_ai.tool.call.*")]
        conversations.append(_Conversation(span, [GAP, made, answered, *lost]))


def _with_outcome(told: Message, returned: Message) -> Message:
    """What the model was told of a result cannot say that the tool failed, and may be less than it returned."""
    more = () if returned.content in told.content else (parts.Json("gen_ai.tool.call.result", (*returned.texts,)),)
    return replace(told, parts=(*told.parts, *more), failed=told.failed or returned.failed)


def _add_agent(span: _Span, conversations: list[_Conversation]) -> None:
    """Its messages, unless those of its own calls have them all. They do not show how it got to its answer."""
    if conversations and not span.failed and span.attributes.keys().isdisjoint((_INPUT, _OUTPUT)):
        return
    asked, replies = _read(span)
    known = [message for each in conversations for message in each.messages]
    if span.failed and not _is_whole(known) and _OUTPUT not in span.attributes:
        replies = []
    said = [*asked, *replies]
    if not all(any(_repeats(each, other) for other in known) for each in said):
        conversations.append(_Conversation(span, [GAP, *said]))


def _repeats(again: Message, first: Message) -> bool:
    """It says the same, and has nothing more."""
    same = all(getattr(again, key) == getattr(first, key) for key in ("role", "content", "tool_calls", "tool_call_id"))
    return same and again.unfinished in (None, first.unfinished) and all(each in first.parts for each in again.asides)


def _open_call(messages: Sequence[Message], call_id: str) -> bool:
    is_made = any(call.id == call_id for message in messages for call in message.tool_calls)
    return is_made and messages[-1].role == "assistant"


def _is_whole(messages: Iterable[Message]) -> bool:
    return not any(each.unfinished for each in messages)


def _read(span: _Span) -> tuple[list[Message], list[Message]]:
    """What the model was given, and what it said. In place of what was not captured stands a reply that failed."""
    given = {key: _listed(span.attributes.get(key)) for key in (_SYSTEM, _INPUT, _OUTPUT)}
    lost = [key for key, value in given.items() if value is None and (key != _SYSTEM or span.attributes.get(key))]
    system = [{"role": "system", "parts": given[_SYSTEM]}] if given[_SYSTEM] else []
    messages: list[list[Any]] = [[*system, *(given[_INPUT] or ())], given[_OUTPUT] or []]
    # Told to leave content out, Pydantic AI still writes each part's type.
    if any(part == {"type": "text"} for side in messages for message in side for part in message["parts"]):
        return [], [_lost(_INPUT)]
    asked, replies = ([*read_messages(map(_translate, side))] for side in messages)
    if span.failed:
        why = f"the call failed: {span.attributes.get('error.type') or 'its span has the status ERROR'}"
        last = replies.pop() if replies and replies[-1].role == "assistant" else Message("assistant")
        replies.append(replace(last, ending=Ending.FAILED, ending_reason=why))
        lost = [key for key in lost if span.attributes.get(key) or (key == _INPUT and _OUTPUT in span.attributes)]
    elif replies or not lost:
        ended = Draft("assistant")
        reasons = next(filter(None, map(span.attributes.get, _REASONS)), None)
        for reason in listed(reasons) if (decoded := _listed(reasons)) is None else decoded:
            ended.ends(reason)
        replies.append(ended_as(replies.pop() if replies else Message("assistant"), ended.message()))
    if lost:
        replies.append(_lost(" or ".join(lost), [as_text(span.attributes.get(key) or "") for key in lost]))
    return asked, replies


def _listed(value: object) -> list[Any] | None:
    """An attribute is a list, or that as JSON, which a limit on its length may have cut."""
    try:
        value = decode_json(well_formed_json(value)) if isinstance(value, str) else value
    except Problem:
        return None
    return value if isinstance(value, list) else None


def _lost(attribute: str, remains: Sequence[str] = ()) -> Message:
    why = f"the span has no whole {attribute}, so it is unread. Have its instrumentation capture message content"
    pieces = tuple(Text(text, "model", "\n\n") for text in remains if text)
    unread = (Unread(attribute, pieces, "model"),) if pieces else ()
    return Message("assistant", parts=unread, ending=Ending.FAILED, ending_reason=why)


def _translate(message: Json) -> Json:
    """As a message of typed blocks."""
    blocks = list(map(_block, message["parts"]))
    rest = {key: value for key, value in message.items() if key != "parts"}
    role = {"model": "assistant"}.get(rest["role"], rest["role"])
    if "content" in rest:
        blocks.append({"type": "text", "text": rest["content"]})
    return rest | {"role": role, "content": blocks}


def _block(part: Json) -> Json:
    kind, rest = part["type"], {key: value for key, value in part.items() if key != "content"}
    if kind in ("text", "refusal") and "content" in part and kind not in part:
        return rest | {kind: part["content"]}
    if kind in ("tool_call", "server_tool_call"):
        key = next((key for key in ("server_tool_call", "arguments") if key in part), "arguments")
        is_own = kind != "tool_call" or part.get("builtin")
        call = {name: value for name, value in part.items() if name != key}
        return call | {"type": "server_tool_use" if is_own else kind, "arguments": _arguments(part.get(key))}
    if kind in ("tool_call_response", "server_tool_call_response"):
        said = [as_text(part[key]) for key in (*_RESULTS, "content") if part.get(key) is not None]
        result = {name: value for name, value in rest.items() if name not in _RESULTS}
        return result | {"type": "tool_result", "tool_use_id": part.get("id"), "content": "\n".join(said)}
    if kind in _MEDIA:
        medium = str(part.get("modality") or kind.removesuffix("-url"))
        payload = {"data": part.get("content"), "url": rest.pop("uri", None) or part.get("url")}
        return rest | payload | {"type": medium if medium in MEDIA and medium != "document" else "file"}
    return part


def _arguments(given: object) -> object:
    """A tool that takes free text has that as its one `input`."""
    try:
        read = decode_json(well_formed_json(given or "{}")) if isinstance(given, str) else given
    except Problem:
        read = given
    return read if isinstance(read, dict | None) else {"input": read}
