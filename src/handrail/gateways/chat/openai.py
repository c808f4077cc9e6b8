"""Guarding OpenAI's chat completions."""

import json
import time
from collections.abc import Callable
from uuid import uuid4

from handrail.core.problems import Problem
from handrail.gateways.chat.answer import Answer, whole_calls
from handrail.gateways.chat.wire import Fault, Json, cut_short, read_event, string, write_json
from handrail.models.events import Event
from handrail.models.openai import END_MARKER

_TEXTS = ("content", "refusal")
_REASONING = ("reasoning_content", "reasoning")
_ASIDES = (*_REASONING, "reasoning_details", "thinking_blocks", "annotations")
_ECHOES = ("logprobs", "token_ids", "text", "message", "delta")  # Fields of a choice that can spell its text again.
_DEBUG_ECHO = "__verbose"  # llama.cpp's
_CUTS = ("length", "content_filter", "error")
_MOST_CHOICES = 128
_LAST: Json = {}  # Stands for the end marker, which is not JSON.
_END = b"data: %b\n\n" % END_MARKER


def error(fault: Fault) -> Json:
    kind = "invalid_request_error" if fault.status < 500 else "server_error"
    return {"error": {"message": f"Handrail: {fault}", "type": kind, "param": None, "code": None}}


def event(data: Json) -> bytes:
    return b"data: %b\n\n" % write_json(data)


def filtered(request: Json, message: str) -> Json:
    """The reply to a request that was blocked."""
    said = {"role": "assistant", "content": message, "refusal": None}
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model", ""),
        "choices": [
            {"index": index, "message": said, "logprobs": None, "finish_reason": "content_filter"}
            for index in range(_choices_asked(request))
        ],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def filtered_stream(request: Json, message: str) -> bytes:
    reply: Json = filtered(request, message) | {"object": "chat.completion.chunk"}
    usage = reply.pop("usage")
    chunks: list[Json] = []
    for choice in reply.pop("choices"):
        said = choice.pop("message")
        chunks += [
            {"choices": [choice | {"delta": said, "finish_reason": None}]},
            {"choices": [choice | {"delta": {}}]},
        ]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return b"".join(event(reply | chunk) for chunk in chunks) + _END


async def clear(reply: Json, new_answer: Callable[[], Answer]) -> bool:
    """Rewrites a whole reply in place, and says whether it changed."""
    if not isinstance(reply["choices"], list):
        raise Problem('has no list of "choices"')
    changed = False
    for choice in reply["choices"]:
        message = choice["message"]
        fields = [key for key in _TEXTS if message.get(key) is not None]
        if await _clear_choice(choice, fields, new_answer()):
            changed = True
            choice |= {key: None for key in _ECHOES if key in choice and key != "message"}
            reply.pop(_DEBUG_ECHO, None)
    return changed


async def _clear_choice(choice: Json, fields: list[str], answer: Answer) -> bool:
    """`fields` are those of the message that hold text, the one that a stream let flow first."""
    message = choice["message"]
    _refuse_audio(message, answer)
    before, reason = dict(message), choice.get("finish_reason")
    parts = [(key, text) for key in fields for text in _parts(message[key])]
    asked = _calls(message)
    calls = whole_calls(
        [(call.get("id"), call["function"].get("name"), call["function"].get("arguments") or "") for call in asked],
        cut=reason in _CUTS,
    )
    cleared = await answer.conclude([text for _, text in parts], calls)
    if cleared.notice is not None or cleared.texts != [text for _, text in parts]:
        for key in fields:
            text = "".join(text for (at, _), text in zip(parts, cleared.texts, strict=True) if at == key)
            message[key] = text if text or key == "content" else None
        message.pop("annotations", None)  # They point into the text as it was.
    kept = []
    for written, call, arguments in zip(asked, calls, cleared.arguments, strict=True):
        if call and arguments is not None:
            rewritten = written["function"] | {"arguments": json.dumps(arguments)}
            kept.append(written if arguments == call.arguments else written | {"function": rewritten})
    if kept != asked:
        _put_calls(message, kept)
    for key in _ASIDES:
        if key in message and (cleared.notice is not None or not await answer.allows(message[key])):
            del message[key]
    if cleared.notice is not None:
        message["content"] = string(message.get("content")) + cleared.notice
        choice["finish_reason"] = "content_filter"
    elif cleared.truncated and not kept:
        choice["finish_reason"] = "length"
    return message != before or choice.get("finish_reason") != reason


class Stream:
    """Passes each chunk on with only its cleared text. The rest of a choice goes out just before its ending."""

    text_key = "content"

    def __init__(self, request: Json, new_answer: Callable[[], Answer]) -> None:
        self._new_answer, self._asked = new_answer, _choices_asked(request)
        self._choices: dict[int, _Choice] = {}
        self._head: Json = {}
        self.done = False

    def read(self, event: Event) -> Json | None:
        if event.data.strip() == END_MARKER:
            return _LAST
        return read_event(event.data) if event.data else None

    def text_delta(self, chunk: Json) -> Json | None:
        match chunk.get("choices"):
            case [choice] if not (choice.get("finish_reason") or choice.get("logprobs")):
                delta: Json = choice.get("delta") or {}
                return delta if len(delta) == 1 and isinstance(delta.get("content"), str) else None
        return None

    async def take(self, chunk: Json) -> bytes:
        if chunk is _LAST:
            return await self._close()
        if chunk.get("error"):
            self.done = True
            return event({"error": chunk["error"]})
        chunk.pop(_DEBUG_ECHO, None)
        pieces = (chunk.get("choices") or []) if chunk.get("usage") else chunk["choices"]
        self._head = {key: chunk[key] for key in ("id", "object", "created", "model") if key in chunk}
        chunk["choices"], endings = [], []
        for piece in pieces:
            if (index := piece.get("index") or 0) not in self._choices:
                if len(self._choices) == _MOST_CHOICES:
                    raise Problem(f"has more than {_MOST_CHOICES} choices")
                self._choices[index] = _Choice(index, self._new_answer())
            if not (choice := self._choices[index]).ended:
                reason = await choice.take(piece)
                chunk["choices"].append(piece)
                if reason or choice.answer.over:
                    endings.append(await choice.end(piece, reason))
        # Clients expect the usage with the ending or after it.
        usage = {"usage": chunk.pop("usage")} if endings and "usage" in chunk else {}
        sent = event(chunk) + (event(self._head | {"choices": endings} | usage) if endings else b"")
        stopped = endings and any(choice.answer.over for choice in self._choices.values())
        return sent + await self._close() if stopped and self._all_ended() else sent

    async def end(self) -> bytes:
        if not self._all_ended():
            raise cut_short()
        return await self._close()

    def _all_ended(self) -> bool:
        return len(self._choices) >= self._asked and all(choice.ended for choice in self._choices.values())

    async def _close(self) -> bytes:
        chunks = []
        for choice in self._choices.values():
            if not choice.ended:
                rest = {"index": choice.index, "delta": {}, "finish_reason": None}
                chunks += [rest, await choice.end(rest, None)]
        self.done = True
        return b"".join(event(self._head | {"choices": [each]}) for each in chunks) + _END


class _Choice:
    """Gathers one choice of a stream into the form that it has in a whole reply."""

    def __init__(self, index: int, answer: Answer) -> None:
        self.index, self.answer, self.ended = index, answer, False
        self._texts: dict[str, list[str]] = {}
        self._asides: Json = {}
        self._logprobs: Json = {}
        self._calls: list[Json] = []
        self._call_at: dict[object, Json] = {}
        self._legacy: Json = {}
        self._withheld = False

    async def take(self, piece: Json) -> str | None:
        """Leaves in `piece` what may go out now, and gives its finish reason."""
        delta, reason = piece.get("delta") or {}, piece.get("finish_reason")
        _refuse_audio(delta, self.answer)
        _extend(self._logprobs, piece.get("logprobs") or {})
        piece |= {key: None for key in _ECHOES if key in piece} | {"delta": delta, "finish_reason": None}
        for call in delta.pop("tool_calls", None) or ():
            self._take_call(call)
        _extend(self._legacy, delta.pop("function_call", None) or {})
        if self.answer.watched:
            _extend(self._asides, {key: delta.pop(key) for key in _ASIDES if key in delta})
        for key in _TEXTS:
            if text := string(delta.get(key)):
                if not self._texts:
                    delta |= await self._release_reasoning()
                self._texts.setdefault(key, []).append(text)
                delta[key] = await self.answer.flow(text) if key == next(iter(self._texts)) else ""
        return string(reason) or None

    async def end(self, piece: Json, reason: str | None) -> Json:
        """Adds all that was held back to `piece`, and gives the ending that follows it."""
        self.ended = True
        message: Json = {key: "".join(pieces) for key, pieces in self._texts.items()} | self._asides
        for key in message.keys() & _REASONING if self._texts else ():
            del message[key]  # It came after the text began, and what came before it has gone out.
            self._withheld = True
        message |= {"tool_calls": self._calls, "function_call": self._legacy}
        usual = "tool_calls" if self._calls else "function_call" if self._legacy else "stop"
        choice = {"message": message, "finish_reason": "length" if self.answer.over else reason or usual}
        changed = await _clear_choice(choice, list(self._texts), self.answer)
        if self._logprobs and not (changed or self._withheld):
            piece["logprobs"] = self._logprobs
        if first := next(iter(self._texts), None):
            message[first] = string(message[first])[len(self.answer.released) :]
        message["tool_calls"] = [call | {"index": at} for at, call in enumerate(message.get("tool_calls", ()))]
        _extend(piece["delta"], message)
        return {"index": self.index, "delta": {}, "finish_reason": choice["finish_reason"]}

    async def _release_reasoning(self) -> Json:
        reasoning = {key: self._asides.pop(key) for key in _REASONING if key in self._asides}
        self._withheld = not await self.answer.allows(reasoning)
        return {} if self._withheld else reasoning

    def _take_call(self, piece: Json) -> None:
        function, call = piece.get("function") or {}, self._call_at.get(piece.get("index"))
        # Some servers give every call the same index, or none. Then only a new id marks the next call.
        if call is None or (function.get("name") and piece.get("id") and call.get("id") not in (None, piece["id"])):
            call = self._call_at[piece.get("index")] = {"type": "function", "function": {"arguments": ""}}
            self._calls.append(call)
        call |= {key: value for key, value in piece.items() if value and key != "function"}
        if function.get("name") == call["function"].get("name"):
            function.pop("name", None)
        _extend(call["function"], function)


def _extend(gathered: Json, more: Json) -> None:
    """Appends each text or list to the one of the same name."""
    for key, value in more.items():
        if value and gathered.get(key):
            gathered[key] += value
        elif value:
            gathered[key] = value


def _choices_asked(request: Json) -> int:
    return min(n, _MOST_CHOICES) if isinstance(n := request.get("n"), int) and n > 0 else 1


def _parts(content: object) -> list[str]:
    if not isinstance(content, list):
        return [string(content)]
    if any(part["type"] != "text" for part in content):
        raise Problem("has content other than text, which cannot be checked")
    return [string(part["text"]) for part in content]


def _calls(message: Json) -> list[Json]:
    calls, legacy = message.get("tool_calls") or [], message.get("function_call")
    if calls and legacy:
        raise Problem('has both "tool_calls" and a "function_call"')
    if any(call.get("type") not in (None, "function") for call in calls):
        raise Problem("calls a tool that is not a function, which cannot be checked")
    return [{"function": legacy}] if legacy else calls


def _put_calls(message: Json, calls: list[Json]) -> None:
    legacy = message.pop("function_call", None)
    message.pop("tool_calls", None)
    if calls:
        message |= {"function_call": calls[0]["function"]} if legacy else {"tool_calls": calls}


def _refuse_audio(message: Json, answer: Answer) -> None:
    if message.get("audio") and answer.watched:
        raise Fault(400, 'Output guards cannot check audio. Ask for "modalities": ["text"].')
