"""The codec for Anthropic's messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from uuid import uuid4

from handrail.core.conversation import Ending, Message, Usage
from handrail.core.errors import Problem
from handrail.providers.draft import Denials, Draft
from handrail.providers.events import OTHER_EVENTS, Event, read_event, write_named
from handrail.providers.fields import Json, carries_nothing, gather, whole
from handrail.providers.messages import read_message
from handrail.providers.messages import read_request as read_request
from handrail.providers.question import Question

STOP = {"type": "message_stop"}

_MAX_TOKENS = 4096  # The API has no default.
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_ERRORS = {400: "invalid_request_error", 404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}
_READ = ("type", "index", "message", "content_block", "delta", "usage")


def path(base: str, model: str, streamed: bool) -> str:
    return f"{base.removesuffix('/v1/messages').removesuffix('/v1')}/v1/messages"


def headers(api_key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": api_key} if api_key else {})}


def write_request(question: Question) -> Json:
    body = question.common_fields() | {"system": question.system or None, "messages": list(_write_turns(question))}
    match question.settings.parameters:
        case {"thinking": {"budget_tokens": int(budget)}}:  # It counts towards the limit.
            body["max_tokens"] = body["max_tokens"] or _MAX_TOKENS + budget
        case _:
            body["max_tokens"] = body["max_tokens"] or _MAX_TOKENS
    if tools := question.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in tools
        ]
    if (schema := question.schema) is not None:
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return body


def read_reply(reply: Json) -> list[Draft]:
    if not isinstance(content := reply["content"], list):
        raise Problem('has no list of blocks as its "content"')
    draft, usage = Draft("assistant", model=reply.get("model")), reply.get("usage") or {}
    if reply.get("stop_reason") == "stop_sequence" and content and content[-1]["type"] == "tool_use":
        draft.ends("a stop sequence inside a call")
    read_message(reply, draft, delivered=True)
    draft.expect_call(reply.get("stop_reason"))
    if isinstance(usage.get("input_tokens"), int) and isinstance(usage.get("output_tokens"), int):
        draft.usage = Usage(sum(usage.get(count) or 0 for count in _INPUT_COUNTS), usage["output_tokens"])
    draft.after_edit = partial(_keep_pairs, list(content), content)
    return [draft]


def end_reply(reply: Json, index: int, ending: Ending | None, notice: str) -> None:
    """After guards have edited a reply: any new ending, and what they say after its text."""
    if notice:
        reply["content"].append({"type": "text", "text": notice})
    if ending:
        reply |= {"stop_reason": "refusal" if ending is Ending.FILTERED else "max_tokens", "stop_sequence": None}


def add_denials(request: Json, reply: Json, denials: Denials) -> bool:
    results = [
        {"type": "tool_result", "tool_use_id": call["id"], "content": why, "is_error": True} for call, why in denials
    ]
    said = list(_sent_back(read_reply(reply)[0].message(), reply))
    request["messages"] += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
    return True


def extend_reply(reply: Json, more: Json) -> None:
    reply["content"] += more["content"]
    reply |= {key: more.get(key) for key in ("stop_reason", "stop_sequence")}


def write_filtered(request: Json, text: str) -> Json:
    """The reply to a request that was stopped."""
    reply: Json = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    end_reply(reply, 0, Ending.FILTERED, text)
    return reply | {"model": request.get("model", ""), "usage": {"input_tokens": 0, "output_tokens": 0}}


def write_stream(request: Json, reply: Json) -> bytes:
    """A whole reply as a stream."""
    start = {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    blocks = [write_block(events_of(block), index) for index, block in enumerate(reply["content"])]
    stop = {key: reply[key] for key in ("stop_reason", "stop_sequence")}
    ending = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply["usage"]["output_tokens"]}}
    return b"".join([write_event(start), *blocks, write_event(ending), write_event(STOP)])


def events_of(block: Json) -> list[Json]:
    """The events that deliver a whole block. Clients look for some of its fields only in deltas."""
    kind, start = block["type"], dict(block)
    deltas: list[Json] = []
    if kind.endswith("tool_use") and "input" in block:
        arguments = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        deltas.append({"type": "input_json_delta", "partial_json": arguments or "{}"})
        start["input"] = {}
    elif kind == "text":
        deltas += [{"type": "citations_delta", "citation": each} for each in start.pop("citations", None) or ()]
    for key in {"text": ["text"], "thinking": ["thinking", "signature"]}.get(kind, ()):
        deltas += [{"type": f"{key}_delta", key: block[key]}] if block.get(key) else []
        start[key] = ""
    return [
        {"type": "content_block_start", "content_block": start},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]


def write_block(events: Iterable[Json], index: int) -> bytes:
    return b"".join([write_event(each | {"index": index}) for each in events])


write_event = write_named


def write_error(status: int, message: str) -> Json:
    return {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}


def parse_event(event: Event) -> Json:
    return read_event(event.data) if event.data else {"type": event.name}


class Stream:
    """Gathers events into the reply that they spell."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.blocks: dict[object, Json] = {}
        self.texts: list[str] = []
        """The pieces in which the text came."""
        self.ended = False

    @property
    def may_end(self) -> bool:
        return self.ended

    def add(self, event: Json) -> None:
        read: Sequence[str] = _READ
        match event["type"]:
            case "content_block_delta":
                self._add_to_block(event.get("index"), dict(event["delta"]))
            case "content_block_start":
                if event.get("index") in self.blocks:
                    raise Problem("starts the same block twice")
                gather(self.blocks.setdefault(event.get("index"), {}), event["content_block"])
            case "message_start":
                if event["message"].get("content"):
                    raise Problem("has content before its first block")
                gather(self.envelope, event["message"], repeats=True)
            case "message_delta":
                gather(self.envelope, event["delta"] | {"usage": event.get("usage")}, repeats=True)
            case "message_stop":
                self.ended = True
            case "content_block_stop" | "ping":
                read = ("type", "index")
            case _:
                self.envelope.setdefault(OTHER_EVENTS, []).append(event)
                return
        if rest := {key: value for key, value in event.items() if key not in read and not carries_nothing(key, value)}:
            self.envelope.setdefault(OTHER_EVENTS, []).append({"type": "ping"} | rest)

    def block(self, index: object) -> Json:
        block: Json = whole(self.blocks[index])
        if (arguments := block.pop("partial_json", None)) is not None:
            block["input"] = arguments or block.get("input") or ""
        return block

    def reply(self) -> Json:
        reply: Json = whole(self.envelope)
        return reply | {"content": list(map(self.block, self.blocks))}

    def _add_to_block(self, index: object, delta: Json) -> None:
        kind = delta.pop("type")
        if kind == "text_delta":
            self.blocks.setdefault(index, {"type": "text"})
            self.texts += [delta["text"]] if delta["text"] else []
        elif kind == "citations_delta":
            delta["citations"] = [delta.pop("citation")]
        elif not carries_nothing("type", kind):
            delta["delta"] = kind
        gather(self.blocks[index], delta)


def _keep_pairs(before: Sequence[Json], content: list[Json]) -> None:
    """The API takes back a call of its own tools only with its result, and the result only with the call."""
    kept = set(map(id, content))
    halved = {_call_of(block) for block in before if id(block) not in kept} - {None}
    content[:] = [block for block in content if _call_of(block) not in halved]


def _call_of(block: Json) -> object:
    return block.get("id") if str(block.get("type")).endswith("_tool_use") else block.get("tool_use_id")


def _write_turns(question: Question) -> Iterator[Json]:
    """Roles take turns, and the results of parallel tool calls stand together in one user message."""
    for is_models, turn in groupby(question.spoken(read_reply), lambda each: each[0].role == "assistant"):
        blocks = [
            each for message, reply in turn for each in (_sent_back(message, reply) if reply else _blocks(message))
        ]
        only_text = len(blocks) == 1 and blocks[0]["type"] == "text"
        yield {"role": "assistant" if is_models else "user", "content": blocks[0]["text"] if only_text else blocks}


def _sent_back(message: Message, reply: Json) -> Iterator[Json]:
    """The blocks as they came, since signed thinking may not change. A stream had each call's input as text."""
    calls = iter(message.tool_calls)
    for block in reply["content"]:
        if block["type"].endswith("tool_use"):
            call = next(calls)
            yield block | {"id": call.id, "input": call.arguments}
        elif block["type"] != "text" or block["text"].strip():
            yield block


def _blocks(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        result = {"tool_use_id": message.tool_call_id, "content": message.content, "is_error": message.failed}
        yield {"type": "tool_result", **result}
    elif message.content.strip() or not message.tool_calls:  # The API refuses a blank text beside a call.
        yield {"type": "text", "text": message.content}
    for call in message.tool_calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
