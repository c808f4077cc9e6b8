"""Server-sent events and JSON lines, read from bytes that arrive in any split, and the JSON in them."""

import json
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import Any, NamedTuple

from pydantic_core import from_json

from handrail.core.errors import Problem
from handrail.core.json import DEEPEST, decode_json

OTHER_EVENTS = "events"
"""Where a gathered reply has what its stream said, and no field of a whole reply holds."""

_SHORT = 640  # Python reads a number of so many digits, however its limit is set.
_COMPACT = json.JSONEncoder(separators=(",", ":"))


def read_event(data: bytes) -> dict[str, Any]:
    """A JSON object that is never passed on as the same bytes, so that a key given twice does no harm."""
    try:
        event = from_json(data, cache_strings="keys") if _is_within_bounds(data) else None
    except ValueError:
        event = None
    if event is None:  # This is three times as slow, but it takes half a surrogate pair, and says what is wrong.
        event = decode_json(data.decode(), repeats=True)
    if not isinstance(event, dict):
        raise Problem("is not a JSON object")
    return event


def _is_within_bounds(data: bytes) -> bool:
    return len(data) <= 2 * DEEPEST or (len(data) <= _SHORT and data.count(b"[") + data.count(b"{") <= DEEPEST)


def write_json(data: object) -> bytes:
    return _COMPACT.encode(data).encode()


def write_data(data: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % write_json(data)


def write_named(data: dict[str, Any]) -> bytes:
    """An event that is named by its `type`."""
    if not data["type"].isprintable():
        raise Problem("has an event whose type is not a name")
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), write_json(data))


class Event(NamedTuple):
    data: bytes
    name: str = ""


class EventParser(ABC):
    """Reads one stream, whose lines may end in LF, CR or both."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_return = False
        self._at_start = True

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes."""
        return self._events(self._lines(chunk))

    def end(self) -> list[Event]:
        """The last event, if the stream stopped without closing it."""
        return self.feed(b"\r\r")

    @abstractmethod
    def _events(self, lines: list[bytes]) -> list[Event]: ...

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
        if not end:
            self._unfinished += rest
            return []
        finished = bytes(self._unfinished) + rest[:end]
        self._unfinished = bytearray(rest[end:])
        if self._at_start:
            finished, self._at_start = finished.removeprefix(BOM_UTF8), False
        return finished.splitlines()


class JsonLines(EventParser):
    """Each line that is not blank is an event."""

    def _events(self, lines: list[bytes]) -> list[Event]:
        return [Event(line) for line in lines if line.strip()]


class ServerSentEvents(EventParser):
    """A blank line ends an event. Unlike a browser, this keeps one that has only a name, as end markers may."""

    def __init__(self) -> None:
        super().__init__()
        self._name = ""
        self._data: list[bytes] = []

    def _events(self, lines: list[bytes]) -> list[Event]:
        events, data = [], self._data
        for line in lines:
            if line:
                field, _, value = line.partition(b":")
                if field == b"data":
                    data.append(value.removeprefix(b" "))
                elif field == b"event":
                    self._name = value.decode(errors="replace").strip()
            elif data or self._name:
                events.append(Event(b"\n".join(data), self._name))
                self._name = ""
                data.clear()
        return events
