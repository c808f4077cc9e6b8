"""JSON-RPC messages. Each is parsed and written again, so no peer can read it otherwise than it was decided."""

import json
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar, cast

from handrail.core.json import OutOfBounds, decode_json

Message = dict[str, Any]
T = TypeVar("T")
Tell = Callable[[Message], Awaitable[None]]

LARGEST_MESSAGE = 64 * 2**20
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
CANCELLED = "notifications/cancelled"
RESERVED = "io.modelcontextprotocol/"

_ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
_DECIDED_PARAMS = ("name", "arguments", "uri")


class Checked:
    """Marks a value in a message that the guards have seen, or that Handrail wrote. Everything else is checked."""


class _CheckedObject(dict[str, Any], Checked): ...


class _CheckedText(str, Checked): ...


def checked(value: T) -> T:
    if isinstance(value, dict):
        return cast(T, _CheckedObject(value))
    return cast(T, _CheckedText(value)) if isinstance(value, str) else value


class BadMessage(ValueError):
    """What cannot be passed on. The text never quotes it."""

    def __init__(self, why: str, code: int = INVALID_REQUEST, request_id: str | int | None = None) -> None:
        super().__init__(why)
        self.response = error_response(code, f"Handrail: {why}.", request_id)


class TooLarge(BadMessage):
    def __init__(self, what: str = f"is larger than {LARGEST_MESSAGE // 2**20} MiB") -> None:
        super().__init__(f"a message {what}")


def parse(data: bytes) -> Message:
    """One request, notification or response, or raises `BadMessage`. Of a repeated key, the last value counts."""
    if len(data) > LARGEST_MESSAGE:
        raise TooLarge
    try:
        message = decode_json(data.decode("utf-8-sig"), repeats=True, constants=False, parse_float=_finite)
    except OutOfBounds as error:
        raise TooLarge(error.what) from None
    except ValueError:
        raise BadMessage("a message is not JSON", PARSE_ERROR) from None
    if not isinstance(message, dict):
        raise BadMessage("a message should be one object, since MCP has no batches")
    has_id = type(message.get("id")) in (str, int)
    if why := _envelope_error(message, has_id):
        raise BadMessage(why, request_id=message["id"] if has_id and "method" in message else None)
    return message


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


def _envelope_error(message: Message, has_id: bool) -> str | None:
    # Go's JSON decoder takes "Method" for "method".
    for keys, known in ((message, _ENVELOPE), (params_of(message), _DECIDED_PARAMS)):
        if any(key not in known and key.casefold() in known for key in keys):
            return "a key differs from one of the protocol's only in case"
    if sum(key in message for key in ("method", "result", "error")) != 1:
        return "a message should have one of method, result and error"
    if not isinstance(message.get("method", ""), str):
        return "a method should be text"
    if "method" in message and "id" in message and not has_id:
        return "an id should be text or a whole number"
    return None


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


async def lines(read: Callable[[], Awaitable[bytes]]) -> AsyncIterator[bytes]:
    """The lines that are not blank. One that is too large is given at once, for `parse` to say so, and skipped."""
    line, skipping = bytearray(), False
    while chunk := await read():
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                if line.strip():
                    yield bytes(line)
                line, skipping = bytearray(), False
            if not skipping:
                line += piece
            if len(line) > LARGEST_MESSAGE:
                yield bytes(line)
                line, skipping = bytearray(), True
    if line.strip():
        yield bytes(line)


def object_at(value: object, *keys: str) -> dict[str, Any]:
    """The object under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def params_of(message: Message) -> dict[str, Any]:
    return object_at(message, "params")


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def is_notification(message: Message) -> bool:
    return "method" in message and "id" not in message


def is_task_update(message: Message) -> bool:
    return bool(message.get("method", "").startswith("notifications/tasks"))


def stated_version(message: Message) -> str | None:
    """Since 2026-07-28 there is no handshake and no session, and each request states its version."""
    version = object_at(message, "params", "_meta").get(f"{RESERVED}protocolVersion")
    return version if isinstance(version, str) else None


def new_id() -> str:
    return f"handrail-{secrets.token_hex(8)}"


def new_request(method: str, params: dict[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "id": new_id(), "method": method, "params": params}


def notification(method: str, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def error_response(code: int, text: str, request_id: str | int | None = None) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": checked({"code": code, "message": text})}


def text_response(text: str, *, failed: bool) -> Message:
    """A tool's result that holds nothing else."""
    result = {"content": [{"type": "text", "text": text}], "isError": failed, "resultType": "complete"}
    return {"jsonrpc": "2.0", "result": checked(result)}
