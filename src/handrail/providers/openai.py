"""The codec for OpenAI's chat completions, which most other servers speak too."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from pydantic_core import to_json

from handrail.core.conversation import Ending, Message, Usage
from handrail.core.errors import Problem
from handrail.core.limits import MOST_CALLS, MOST_CHOICES
from handrail.core.parts import ToolCall
from handrail.providers.draft import REASONING, Denials, Draft, is_final
from handrail.providers.events import Event, read_event, write_data
from handrail.providers.fields import Json, gather, whole
from handrail.providers.messages import read_message
from handrail.providers.messages import read_request as read_request
from handrail.providers.question import Question

END_MARKER = b"[DONE]"
END = b"data: %b\n\n" % END_MARKER
LAST: Json = {}
"""Stands for the end marker, which is not JSON."""
TEXTS = ("content", "refusal")
CALLS = ("tool_calls", "function_call")


def path(base: str, model: str, streamed: bool) -> str:
    return f"{base.removesuffix('/chat/completions')}/chat/completions"


def headers(api_key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {api_key}"} if api_key else {}


def write_request(question: Question) -> Json:
    body = question.common_fields(question.settings.renamed.get("max_tokens", "max_tokens")) | {
        "messages": write_messages(question.messages)
    }
    if question.settings.stream:
        body["stream_options"] = {"include_usage": True}
    if question.tools:
        body["tools"] = [{"type": "function", "function": tool.declaration()} for tool in question.tools]
        for index, reply in question.bodies.items():  # Only with tools do servers want their reasoning back.
            _add_reasoning(body["messages"][index], reply["choices"][0]["message"])
    if (schema := question.schema) is not None:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "strict": True, "schema": schema},
        }
    return body


def write_messages(messages: Iterable[Message]) -> list[Json]:
    return [_write_message(message) for message in messages]


def read_reply(reply: Json) -> list[Draft]:
    """One draft for each choice. Each has the fields that they share."""
    if not isinstance(reply["choices"], list):
        raise Problem('has no list of "choices"')
    drafts = [read_choice(choice) for choice in reply["choices"]]
    usage = reply.get("usage") or {}
    counts: Any = usage.get("prompt_tokens"), usage.get("completion_tokens")
    for draft, choice in zip(drafts, reply["choices"], strict=True):
        for key in ("finish_reason", "native_finish_reason"):
            draft.expect_call(choice.get(key))
        draft.ends((reply.get("x_groq") or {}).get("error") and "error")
        draft.model = reply.get("model")
        draft.usage = Usage(*counts) if all(isinstance(each, int) for each in counts) else None
        draft.add_rest(reply, ("choices",))
    return drafts


def read_choice(choice: Json) -> Draft:
    message, draft = choice["message"], Draft("assistant")
    if not isinstance(message.get("content"), str | list | None):
        raise Problem("has something else where text belongs")
    draft.ends(choice.get("finish_reason") or (choice.get("error") and "error"))
    draft.ends(is_final(native := choice.get("native_finish_reason")) and native)
    read_message(message, draft, delivered=True)
    draft.add_rest(choice, ("message",))
    return draft


def end_reply(reply: Json, index: int, ending: Ending | None, notice: str) -> None:
    """After guards have edited a choice: any new ending, and what they say after its text."""
    choice = reply["choices"][index]
    message = choice["message"]
    if not message.get("tool_calls"):
        message.pop("tool_calls", None)
    if notice and isinstance(message.get("content"), list):
        message["content"].append({"type": "text", "text": notice})
    elif notice:
        message["content"] = (message.get("content") or "") + notice
    if ending:
        choice["finish_reason"] = "content_filter" if ending is Ending.FILTERED else "length"


def add_denials(request: Json, reply: Json, denials: Denials) -> bool:
    message = reply["choices"][0]["message"]
    said = {"role": "assistant", "content": message.get("content") or None}
    said |= {key: message[key] for key in CALLS if message.get(key)}
    _add_reasoning(said, message)
    request["messages"].append(said)
    for call, why in denials:
        is_legacy = call is message.get("function_call")
        to = (
            {"role": "function", "name": call["name"]}
            if is_legacy
            else {"role": "tool", "tool_call_id": call.get("id")}
        )
        request["messages"].append(to | {"content": why})
    return True


def extend_reply(reply: Json, more: Json) -> None:
    choice, later = reply["choices"][0], more["choices"][0]
    message = choice["message"]
    for key, value in later["message"].items():
        if value and key in TEXTS and (before := message.get(key)):
            value = before + value if type(before) is type(value) else [*_as_blocks(before), *_as_blocks(value)]
        if value:
            message[key] = value
    choice["finish_reason"] = later.get("finish_reason") or next(filter(message.get, CALLS), "stop")


def _as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def choices_asked(request: Json) -> int:
    return min(n, MOST_CHOICES) if isinstance(n := request.get("n"), int) and n > 0 else 1


def write_filtered(request: Json, text: str) -> Json:
    """The reply to a request that was stopped."""
    said = {"role": "assistant", "content": text, "refusal": None}
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model", ""),
        "choices": [
            {"index": index, "message": said, "logprobs": None, "finish_reason": "content_filter"}
            for index in range(choices_asked(request))
        ],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def write_stream(request: Json, reply: Json) -> bytes:
    """A whole reply as a stream."""
    head = {key: reply[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    chunks: list[Json] = []
    for choice in reply["choices"]:
        chunks += [
            {"choices": [{"index": choice["index"], "delta": choice["message"], "finish_reason": None}]},
            {"choices": [{"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}]},
        ]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": reply["usage"]})
    return b"".join(write_event(head | chunk) for chunk in chunks) + END


write_event = write_data


def write_error(status: int, message: str) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def parse_event(event: Event) -> Json | None:
    if event.data.strip() == END_MARKER:
        return LAST
    return read_event(event.data) if event.data else None


@dataclass(slots=True)
class Choice:
    """One choice of a stream, gathered into the form that it has in a whole reply."""

    message: Json = field(default_factory=dict)
    _beside: Json = field(default_factory=dict)
    _calls: list[Json] = field(default_factory=list)
    _call_at: dict[object, Json] = field(default_factory=dict)

    def add(self, piece: Json) -> None:
        delta = piece.get("delta") or {}
        if isinstance(delta.get("content"), list):  # Mistral's thoughts come as blocks among the text.
            blocks = [{**each} for each in delta["content"]]
            text = "".join(each.pop("text") for each in blocks if each["type"] == "text")
            thoughts = [each for each in blocks if each != {"type": "text"}]
            delta = piece["delta"] = delta | {"content": text} | ({"thinking_blocks": thoughts} if thoughts else {})
        if "tool_calls" in delta:
            for call in delta["tool_calls"] or ():
                self._add_call(call)
            delta = {key: value for key, value in delta.items() if key != "tool_calls"}
        gather(self.message, delta)
        if piece.get("logprobs"):
            gather(self._beside, {"logprobs": piece["logprobs"]})
        earlier = self._beside.get("finish_reason")
        gather(self._beside, {key: piece[key] for key in piece if key not in ("delta", "logprobs")}, repeats=True)
        if earlier and is_final(earlier):  # Gateways close with a chunk of their own, whose reason is "stop" or empty.
            self._beside["finish_reason"] = earlier

    def whole(self) -> Json:
        message = whole(self.message) | ({"tool_calls": whole(self._calls)} if self._calls else {})
        for key in REASONING:
            if isinstance(message.get(key), list):
                message[key] = _joined_items(message[key])
        beside: Json = whole(self._beside)
        # Perplexity has a "message" in each chunk too, with all the text so far.
        return beside | ({"snapshot": beside["message"]} if beside.get("message") else {}) | {"message": message}

    def _add_call(self, piece: Json) -> None:
        inner = "custom" if "custom" in piece else "function"
        named, call = dict(piece.get(inner) or {}), self._call_at.get(piece.get("index"))
        # Some servers give every call the same index, or none. Then only a new id marks the next call.
        if call is None or (named.get("name") and piece.get("id") and whole(call.get("id")) not in (None, piece["id"])):
            if len(self._calls) == MOST_CALLS:
                raise Problem(f"has more than {MOST_CALLS:,} tool calls")
            call = self._call_at[piece.get("index")] = {"type": inner}
            self._calls.append(call)
        if named.get("name") == whole(call.get(inner, {}).get("name")):
            named.pop("name", None)
        gather(
            call, {key: value for key, value in piece.items() if value and key not in (inner, "index")}, repeats=True
        )
        gather(call, {inner: named})


class Stream:
    """Gathers chunks into the reply that they spell."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.choices: dict[int, Choice] = {}
        self.texts: list[str] = []
        """The pieces in which the first choice's text came."""
        self.ended = False

    @property
    def may_end(self) -> bool:
        return self.ended

    def add(self, chunk: Json) -> None:
        if chunk is LAST:
            self.ended = True
            return
        gather(self.envelope, {key: value for key, value in chunk.items() if key != "choices"}, repeats=True)
        for piece in chunk.get("choices") or ():
            self.choice(index := piece.get("index") or 0).add(piece)
            if not index:
                self.texts += [text for key in TEXTS if (text := (piece.get("delta") or {}).get(key))]

    def choice(self, index: int) -> Choice:
        if index not in self.choices:
            if len(self.choices) == MOST_CHOICES:
                raise Problem(f"has more than {MOST_CHOICES} choices")
            self.choices[index] = Choice()
        return self.choices[index]

    def reply(self) -> Json:
        self.choice(0)
        reply: Json = whole(self.envelope)
        return reply | {"choices": [self.choices[index].whole() for index in sorted(self.choices)]}


def _joined_items(items: list[Any]) -> list[Any]:
    """Reasoning that came as one item for each chunk. A signature ends a block."""
    joined: list[Any] = []
    for item in items:
        last = joined[-1] if joined else None
        if not isinstance(item, dict):
            joined.append(item)
            continue
        same = isinstance(last, dict) and all(whole(last.get(key)) == item.get(key) for key in ("type", "index"))
        if not same or whole(joined[-1].get("signature")) or "data" in item:
            joined.append({})
        gather(joined[-1], item)
    return list(map(whole, joined))


def _write_message(message: Message) -> Json:
    written: Json = {"role": message.role, "content": message.content}
    if calls := message.tool_calls:
        written.update(content=message.content or None, tool_calls=[_write_call(call) for call in calls])
    elif message.role == "tool":
        written["tool_call_id"] = message.tool_call_id
    return written


def _write_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": to_json(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def _add_reasoning(written: Json, received: Json) -> None:
    """It goes back in the fields in which it came. Gemini's signatures are under `extra_content`."""
    written |= {key: received[key] for key in (*REASONING, "extra_content") if received.get(key) is not None}
    if not all(block.get("signature") or block.get("data") for block in written.get("thinking_blocks", ())):
        del written["thinking_blocks"]  # Mistral's, which came among its text.
    for call, made in zip(written.get("tool_calls", ()), received.get("tool_calls") or (), strict=False):
        call |= {key: made[key] for key in ("extra_content", "provider_specific_fields") if made.get(key)}
