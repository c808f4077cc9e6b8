"""An upstream's stream on its way to the client."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Protocol

from aiohttp import ClientError, StreamReader

from handrail.gateways.chat.channel import Channel
from handrail.gateways.chat.wire import ANSWER, Fault, Json, reading
from handrail.models.events import Event, ServerSentEvents
from handrail.models.transport import LARGEST_REPLY

LARGEST_EVENT = LARGEST_REPLY
LARGEST_STREAM = 8 * LARGEST_REPLY  # Each token comes in an envelope of its own.
_LINGER_SECONDS = 0.02


class Relay(Protocol):
    """Turns the events of an upstream stream into those that the client may see."""

    done: bool
    """The client's stream has its ending, and the upstream need not be read any further."""
    text_key: str
    """Where a delta has its text."""

    def read(self, event: Event) -> Json | None:
        """What an event says, if anything."""

    def text_delta(self, data: Json) -> Json | None:
        """Of an event that adds nothing but text: its delta."""

    async def take(self, data: Json) -> bytes: ...

    async def end(self) -> bytes:
        """What is left to send when the upstream closes before the relay is done, or raises `Fault`."""


async def relay_stream(body: StreamReader, relay: Relay, channel: Channel) -> None:
    parser, size, unfinished = ServerSentEvents(), 0, 0
    while not relay.done:
        chunk = await body.readany()
        events = parser.feed(chunk) if chunk else parser.end()
        size, unfinished = size + len(chunk), 0 if events else unfinished + len(chunk)
        if unfinished > LARGEST_EVENT:
            raise Fault(502, f"The upstream's stream has an event larger than {LARGEST_EVENT:,} bytes.")
        if size > LARGEST_STREAM:
            raise Fault(502, f"The upstream's stream is larger than {LARGEST_STREAM:,} bytes.")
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
    run: Json = {}
    own: Json = {}  # The delta of `run`.
    texts: list[str] = []
    key = relay.text_key

    def finished() -> list[Json]:
        if not texts:
            return []
        own[key] = "".join(texts)
        texts.clear()
        return [run]

    try:
        for data in map(relay.read, events):
            if data is None:
                continue
            if (delta := relay.text_delta(data)) is None:
                yield from [*finished(), data]
                continue
            text, delta[key] = delta[key], ""
            if not texts or data != run:
                yield from finished()
                run, own = data, delta
            texts.append(text)
    except Exception:
        yield from finished()  # What came before the fault still counts.
        raise
    yield from finished()
