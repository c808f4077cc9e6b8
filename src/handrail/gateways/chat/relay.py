"""An upstream's stream on its way to the client."""

import asyncio
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from time import perf_counter

from aiohttp import ClientError, StreamReader, web

from handrail.core.errors import Problem
from handrail.core.receipt import Action
from handrail.gateways.chat.errors import ANSWER, ProxyError, reading
from handrail.gateways.chat.metrics import Metrics
from handrail.gateways.chat.upstream import APPROVAL_HEADER, REQUEST_HEADER
from handrail.policy.decision import Decision
from handrail.providers.events import Event, ServerSentEvents
from handrail.providers.fields import Json, carries_nothing
from handrail.providers.transport import LARGEST_REPLY

KEEP_ALIVE_SECONDS = 5.0


class Channel:
    """Opens with the first thing that is sent, so that an error before that can still have its own status."""

    def __init__(self, request: web.BaseRequest, metrics: Metrics) -> None:
        self._request, self._metrics, self._ended = request, metrics, False
        self.id = os.urandom(16).hex()
        self.headers = {REQUEST_HEADER: self.id}
        """The proxy's own, for whichever response is sent."""
        self.is_open = self.asked_a_person = False
        self.added = 0.0
        """The seconds that the proxy has spent on the request and its answer."""
        self.keep_alive = b": keep-alive\n\n"
        self.waiting_for_status = False
        """The upstream's status may yet have to be passed on, so keeping alive must not open the stream."""

    def decided(self, decision: Decision) -> None:
        self._metrics.decided(decision)
        if decision.action is Action.ASK and not decision.monitored:
            self.asked_a_person = True

    def waits(self, approval: str) -> None:
        self.headers[APPROVAL_HEADER] = approval
        if self.keep_alive.startswith(b":"):
            self.keep_alive = b": keep-alive, waiting for approval %b\n\n" % approval.encode()

    @cached_property
    def response(self) -> web.StreamResponse:
        return web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})

    async def _open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self.response.headers.update(self.headers)
            await self.response.prepare(self._request)

    async def send(self, events: bytes) -> None:
        """Sends nothing to a client that has gone. The server cancels its request, which closes the upstream."""
        if events and not self._ended:
            with suppress(ConnectionError):
                await self._open()
                await self.response.write(events)

    async def end(self, events: bytes) -> None:
        """The last events, and the stream's end in the same system call. So go the headers, if they are yet to."""
        self._ended = True  # While a slow client reads them, no comment may follow.
        if not self.is_open:
            self.response, events = web.Response(headers=self.response.headers, body=events), b""
        with suppress(ConnectionError):
            await self._open()
            await self.response.write_eof(events)

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Sends comments, so that no client gives up while text is held back or a person is being asked."""
        beating: asyncio.TimerHandle | asyncio.Task[None]

        def start() -> None:  # Many streams are over by then, and a timer costs less than a task.
            nonlocal beating
            beating = asyncio.create_task(self._beat())

        beating = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, start)
        try:
            yield
        finally:
            beating.cancel()

    async def _beat(self) -> None:
        while True:
            if self.is_open or not self.waiting_for_status:
                await self.send(self.keep_alive)
            await asyncio.sleep(KEEP_ALIVE_SECONDS)


LARGEST_EVENT = LARGEST_REPLY
LARGEST_STREAM = 8 * LARGEST_REPLY  # Each token comes in an envelope of its own.
_LINGER_SECONDS = 0.02
_PLAIN_STRING = re.compile(rb'"([^"\\\0-\x1f]*+)"')


class Relay(ABC):
    """Turns the events of an upstream stream into those that the client may see."""

    done = False
    """The client's stream has its ending, and the upstream need not be read any further."""
    text_key = "text"
    """Where a delta has its text."""

    @abstractmethod
    def read(self, event: Event) -> Json | None:
        """What an event says, if anything."""

    def text_delta(self, data: Json) -> Json | None:
        """Of an event that adds nothing but text: its delta."""
        return None

    def join_ending(self, text: Json, data: Json) -> bool:
        """Makes an event of text say also what the next one does, if that only ends it. Says whether it did."""
        return False

    @abstractmethod
    async def take(self, data: Json) -> bytes: ...

    @abstractmethod
    async def end(self) -> bytes:
        """What is left to send when the upstream closes before the relay is done, or raises `ProxyError`."""


def index_of(piece: Json) -> int:
    """The number of a choice or a candidate. It goes out unread."""
    if not isinstance(index := piece.get("index") or 0, int) or not carries_nothing("index", index):
        raise Problem("has an index that is not a small number")
    return index


def are_alike(one: Json, other: Json) -> bool:
    """But for OpenAI's padding, which is another in each event."""
    return one | {"obfuscation": ""} == other | {"obfuscation": ""}


async def relay_stream(body: StreamReader, relay: Relay, channel: Channel, received: list[bytes] | None) -> None:
    """`received` is given each chunk as it came, and is left empty if they come to more than a whole reply may."""
    parser, size, unfinished = ServerSentEvents(), 0, 0
    while not relay.done:
        chunk = await body.readany()
        started = perf_counter()
        if received is not None:
            received.append(chunk)
            if size > LARGEST_REPLY:
                received.clear()
        events = parser.feed(chunk) if chunk else parser.end()
        size, unfinished = size + len(chunk), 0 if events else unfinished + len(chunk)
        if unfinished > LARGEST_EVENT:
            raise ProxyError(502, f"The upstream's stream has an event larger than {LARGEST_EVENT:,} bytes.")
        if size > LARGEST_STREAM:
            raise ProxyError(502, f"The upstream's stream is larger than {LARGEST_STREAM:,} bytes.")
        cleared = bytearray()  # Events that arrived together leave together, in one system call.
        try:
            with reading(ANSWER, 502):
                for data in _joined(events, relay):
                    cleared += await relay.take(data)
                    if relay.done:
                        break
                if not chunk and not relay.done:
                    cleared += await relay.end()
        except Exception:
            await channel.send(bytes(cleared))
            raise
        channel.added += perf_counter() - started
        if relay.done and body.at_eof():
            await channel.end(bytes(cleared))
            return
        await channel.send(bytes(cleared))
    # A connection can be used again only if its answer was read to the end, which is usually next.
    with suppress(TimeoutError, ClientError):
        async with asyncio.timeout(_LINGER_SECONDS):
            await body.readany()


def _joined(events: Iterable[Event], relay: Relay) -> Iterator[Json]:
    """Neighbours that differ only in their text become one, so a proxy that falls behind has less to do."""
    run: _Run | None = None
    try:
        for event in events:
            if (run and run.add_unparsed(event.data)) or (data := relay.read(event)) is None:
                continue
            delta = relay.text_delta(data)
            if run and delta is not None and run.add(data, delta):
                continue
            if run:
                has_ended = relay.join_ending(run.event, data)
                yield run.whole()
                run = None
                if has_ended:
                    continue
            if delta is None:
                yield data
            else:
                run = _Run(event.data, data, delta, relay.text_key)
    except Exception:
        if run:
            yield run.whole()  # What came before the error still counts.
        raise
    if run:
        yield run.whole()


class _Run:
    """An event of text, and the texts of those like it that came right after."""

    def __init__(self, raw: bytes, event: Json, delta: Json, key: str) -> None:
        self.event, self._delta, self._key, self._texts = event, delta, key, [delta[key]]
        # With no escapes, the text is there to the letter. If it is there once, the bytes around it are the event's.
        literal = b"" if b"\\" in raw else b'"%b"' % delta[key].encode()
        self._around = raw.split(literal) if raw.find(literal) == raw.rfind(literal) else None

    def add_unparsed(self, raw: bytes) -> bool:
        """Takes an event whose bytes differ from the first one's only in a text without escapes."""
        if self._around:
            head, tail = self._around
            if (text := _PLAIN_STRING.match(raw, len(head))) and raw.startswith(head) and raw[text.end() :] == tail:
                self._texts.append(text[1].decode())
                return True
        return False

    def add(self, event: Json, delta: Json) -> bool:
        text, delta[self._key] = delta[self._key], self._texts[0]
        if is_alike := are_alike(event, self.event):
            self._texts.append(text)
        delta[self._key] = text
        return is_alike

    def whole(self) -> Json:
        self._delta[self._key] = "".join(self._texts)
        return self.event
