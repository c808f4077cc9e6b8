"""A response as an application saved it: from any API, whole or as its stream's events, or as an SDK's object."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

from handrail.core.conversation import Ending, Message, Usage
from handrail.core.errors import Problem
from handrail.core.json import decode_json
from handrail.providers import bedrock
from handrail.providers.codecs import CODECS, SHAPE_ERRORS
from handrail.providers.draft import Draft, finish_reason_in
from handrail.providers.fields import SETTINGS, Json
from handrail.providers.messages import read_messages

_TRANSPORT = ("headers", "ResponseMetadata", "$metadata", "sdkHttpResponse")
"""What a client adds about the HTTP exchange."""
_GEMINIS_LOOP = "automaticFunctionCallingHistory"
_PRINTED = re.compile(
    r"""(?:event: \S+\s+)?data: ?\{"|(?=\[?(?:\{'|[\w\[\]]+\(\w+=|\w+=))"""
    r".*(?:role(?:=|': )'(?:assistant|model)'|object(?:=|': )'response'|additional_kwargs(?:=|': )|TextBlock\()",
    re.S,
)
"""A stream as it came, or what `str` makes of an SDK's object."""


def read_saved(response: Any, before: Sequence[Message]) -> Sequence[Message]:
    """The messages that a response adds to those `before`. Raises one of `SHAPE_ERRORS` on other data."""
    if api := _api_of_stream(response := _decoded(response)):
        response, ending = _gathered(api, response)
        *earlier, last = read_saved(response, before)
        return [*earlier, ended_as(last, ending)]
    match response := _as_on_the_wire(response):
        case Message():
            return [response]
        case str() if _PRINTED.match(response):
            raise Problem("is a printed object or a raw stream. Log the response or its events as JSON")
        case str() | None:
            return read_messages([{"role": "assistant", "content": response}])
        case {"choices": [_, _, *_]} | {"candidates": [_, _, *_]}:
            raise Problem("has several choices, so it is not known which one the user got")
        case _ if api := _api_of(response):
            # Google's SDK may have run tools itself, which shows nowhere else.
            loop = _after(before, read_messages(response.get(_GEMINIS_LOOP) or ()))
            body = {key: value for key, value in response.items() if key not in (_GEMINIS_LOOP, *_TRANSPORT)}
            return [*loop, CODECS[api].read_reply(body)[0].message()]
        case {"role": _}:
            return read_messages([response])
        case [*blocks] if any(isinstance(each, dict) and each.get("type") == "text" for each in blocks):
            return read_messages([{"role": "assistant", "content": blocks}])
    messages, beside = _opened(response if isinstance(response, Mapping) else {"output": response}, before)
    if messages and messages[-1].role == "assistant":
        return [*messages[:-1], ended_as(messages[-1], beside)]
    if messages and "messages" in response and not beside.unfinished:  # Its loop stopped at a tool's result.
        return [*messages[:-1], replace(messages[-1], parts=(*messages[-1].parts, *beside.parts))]
    return [*messages, beside]


def _opened(response: Mapping[str, Any], before: Sequence[Message]) -> tuple[Sequence[Message], Message]:
    """The messages in a response that has no codec, and what stands beside them."""
    draft, reason = Draft("assistant"), finish_reason_in(response)
    messages: Sequence[Message] = []
    read: tuple[str, ...] = ()
    match response:
        case {"output": {"message": message} as holder} | ({"message": {"role": _} as message} as holder):
            # Bedrock's and Ollama's. Whether a call is whole depends on how its message ended.
            reason = reason or (response.get("done") is False and "not done")
            ended = {"finish_reason": reason} if reason else {}
            messages = read_messages([{"role": "assistant"} | message | ended])
            draft.add_rest({} if holder is response else dict(holder), ("message",))
            read = ("message",) if holder is response else ("output",)
        case {"messages": [*said]}:  # Vercel's
            messages, read = _after(before, read_messages(said)), ("messages",)
            reason = reason or finish_reason_in(response.get("body"))
        case {"output": [*items]}:
            messages, read = read_messages(items), ("output", *SETTINGS)
        case {"body": Mapping() as body}:
            messages, read = read_saved(body, before), ("body",)
        case _ if not response.get("error"):
            raise TypeError
    draft.ends(reason or (response.get("incomplete_details") or {}).get("reason"))
    draft.ends("failed" if response.get("error") else "output" in read and response.get("status"))
    draft.add_rest(dict(response), (*read, *_TRANSPORT))
    match response.get("usage"):
        case {"inputTokens": int(given), "outputTokens": int(made)}:
            cached = (response["usage"].get(f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
            draft.usage = Usage(sum(cached, given), made)
    return messages, draft.message()


def whole_response(response: Any) -> Any:
    """The body of a response, or the one that its events spell. What is neither stays as it is."""
    try:
        if api := _api_of_stream(response := _decoded(response)):
            return _gathered(api, response)[0]
    except SHAPE_ERRORS:
        return None  # `read_saved` says what is wrong.
    return response.get("body", response) if isinstance(response, dict) else response


def ended_as(reply: Message, beside: Message) -> Message:
    """The reply with what stood beside it, and with the ending given there unless it broke off itself."""
    ended = reply if reply.unfinished else beside
    parts, usage = (*reply.parts, *beside.parts), reply.usage or beside.usage
    return replace(reply, parts=parts, usage=usage, ending=ended.ending, ending_reason=ended.ending_reason)


def _decoded(response: Any) -> Any:
    """A response that was saved as JSON text. Any other text, JSON or not, is what the agent said."""
    with suppress(Problem):
        match data := decode_json(response) if isinstance(response, str) and response.startswith("{") else None:
            case (
                {"choices": [{"message": {"role": _}}, *_]}
                | {"candidates": [{"content": {"parts": _}}, *_]}
                | {"object": "response"}
                | {"role": "assistant", "content": _}
                | {"role": "model", "parts": _}
                | {"type": "ai", "content": _}
                | {"message": {"role": "assistant"}}
                | {"output": {"message": {"role": _}}}
            ):
                return data
    return response


def _api_of(response: object) -> str | None:
    match response:
        case {"choices": [_]}:
            return "openai"
        case {"candidates": [_]} | {"promptFeedback": {"blockReason": _}}:
            return "gemini"
        case {"output": [*items]} if all("type" in each for each in items):
            return "responses"
        # On a logged message, `context` has the passages that it may rest on.
        case {"type": "message", "stop_reason": _, "content": [*blocks], **rest} if "context" not in rest:
            return "anthropic" if all("type" in each for each in blocks) else None
    return None


def _api_of_stream(events: object) -> str | None:
    match events:
        case [{"choices": _}, *_]:
            return "openai"
        case [{"candidates": _} | {"promptFeedback": _}, *_]:
            return "gemini"
        case [{"type": "message_start"}, *_]:
            return "anthropic"
        case [{"type": str(kind)}, *_] if kind.startswith("response."):
            return "responses"
        case [dict(first), *_] if first.keys() & bedrock.EVENTS:
            return "bedrock"
    return None


def _gathered(api: str, events: Sequence[Json]) -> tuple[Json, Message]:
    """The response that they spell, and how the stream ended."""
    stream = bedrock.Stream() if api == "bedrock" else CODECS[api].Stream()
    has_failed = False
    for event in events:
        has_failed |= bool(event.get("error")) or event.get("type") == "error"
        stream.add({key: value for key, value in _as_on_the_wire(event).items() if key not in _TRANSPORT})
    reply = stream.reply()
    is_whole = stream.may_end or (api == "openai" and finish_reason_in(reply))  # Its SDK hides the end marker.
    ending = Ending.FAILED if has_failed else Ending.COMPLETE if is_whole else Ending.CUT_OFF
    return reply, Message("assistant", ending=ending)


def _as_on_the_wire(response: Any) -> Any:
    """Google's Python SDK dumps its objects in snake case, with every field that they lack."""
    is_googles = isinstance(response, dict) and response.keys() & {"candidates", "prompt_feedback"}
    return _in_camel_case(response) if is_googles else response


def _in_camel_case(data: Any) -> Any:
    if not isinstance(data, dict):
        return list(map(_in_camel_case, data)) if isinstance(data, list) else data
    return {
        to_camel(key) if "_" in key and key.isidentifier() else key: (
            value if key in ("args", "response", "parsed", "part_metadata", "partMetadata") else _in_camel_case(value)
        )
        for key, value in data.items()
        if value is not None
    }


def _after(before: Sequence[Message], messages: Sequence[Message]) -> Sequence[Message]:
    """Some SDKs return the request's messages in front of the new ones."""
    asked, given = spoken(before), spoken(messages)
    prompts = [each for each in messages if each.role == "system" and each not in before]
    return [*prompts, *(given[len(asked) :] if given[: len(asked)] == asked else given)]


def spoken(messages: Sequence[Message]) -> list[Message]:
    """Those that a later request repeats. Its system prompt may be a new one."""
    return [each for each in messages if each.role != "system"]
