"""HTTP/1 as a forward proxy speaks it: one request read strictly, and passed on or refused."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

import ada_url

from handrail.evidence.relay import CHUNK, Connection, pour

_DRAIN_SECONDS = 30
_TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"
_REQUEST_LINE = re.compile(rf"(?P<method>{_TOKEN})\ (?P<target>[!-~]+)\ (?P<version>HTTP/1\.[01])", re.VERBOSE)
_FIELD = re.compile(rf"(?P<name>{_TOKEN}):(?P<value>[^\r\n\0]*)")
_AUTHORITY = re.compile(r"[^/\\@?#]+:(?P<port>[0-9]+)")
_CHUNK_SIZE = re.compile(rb"(?P<size>[0-9A-Fa-f]{1,15})(?:;[^\r\n]*)?\r\n")
_INTERIM = re.compile(r"HTTP/1\.1 1")
_FOR_ONE_HOP = {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"}


class Malformed(OSError):
    """The message completes a sentence about the request."""


@dataclass(frozen=True, slots=True)
class Head:
    line: str
    fields: list[tuple[str, str]]

    @classmethod
    async def read(cls, reader: asyncio.StreamReader) -> Self:
        line, *rest = (await _read_until(reader, b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        fields = [(field["name"], field["value"].strip()) for each in rest if (field := _FIELD.fullmatch(each))]
        if len(fields) < len(rest):
            raise Malformed("has a header that is not valid")
        return cls(line, fields)

    def values(self, name: str) -> list[str]:
        return [value.lower() for each, value in self.fields if each.lower() == name]

    def encode(self, **replaced: str) -> bytes:
        dropped = _FOR_ONE_HOP | {name.lower() for name in replaced}
        fields = [*replaced.items(), *(field for field in self.fields if field[0].lower() not in dropped)]
        return "\r\n".join([self.line, *(f"{name}: {value}" for name, value in fields), "", ""]).encode("latin-1")


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: str
    version: str
    head: Head
    length: int | None
    """Of the body. None if it comes in chunks."""

    @classmethod
    def parse(cls, head: Head) -> Self:
        if not (line := _REQUEST_LINE.fullmatch(head.line)):
            raise Malformed("is not HTTP/1")
        if line["method"] == "CONNECT":
            if not (authority := _AUTHORITY.fullmatch(line["target"])):
                raise Malformed("should name a host and a port")
            url = f"{'http' if authority['port'] == '80' else 'https'}://{line['target']}/"
        elif not (url := line["target"]).lower().startswith("http://"):
            raise Malformed("should name a whole http URL, or use CONNECT")
        return cls(line["method"], url, line["version"], head, _length_of(head))

    def for_the_server(self) -> bytes:
        """Its `Host` is the one that was decided, since one address may serve many."""
        url = ada_url.URL(self.url)
        line = f"{self.method} {url.pathname}{url.search} {self.version}"
        return Head(line, self.head.fields).encode(Host=url.host, Connection="close")


def _length_of(head: Head) -> int | None:
    match head.values("transfer-encoding"), head.values("content-length"):
        case [], []:
            return 0
        case ["chunked"], []:
            return None
        case [], [length] if re.fullmatch("[0-9]{1,18}", length):
            return int(length)
    raise Malformed("does not say plainly how long its body is")


async def exchange(request: Request, client: Connection, server: Connection) -> None:
    server[1].write(request.for_the_server())
    # A server may answer before the body is sent, and a client may wait for it to.
    sending = asyncio.create_task(_send_body(request.length, client[0], server[1]))
    try:
        while _INTERIM.match((head := await Head.read(server[0])).line):
            client[1].write(head.encode())
        client[1].write(head.encode(Connection="close"))
        await pour(server[0], client[1])
    finally:
        sending.cancel()


async def _send_body(length: int | None, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Sends nothing past the body's end, where another request would start."""
    try:
        if length is not None:
            return await _copy(length, source, sink)
        while size := await _chunk_size(source):
            sink.write(b"%x\r\n" % size)
            await _copy(size + len(b"\r\n"), source, sink)
        sink.write(b"0\r\n\r\n")
    except (OSError, EOFError):
        sink.close()


async def _chunk_size(source: asyncio.StreamReader) -> int:
    if not (line := _CHUNK_SIZE.fullmatch(await _read_until(source, b"\r\n"))):
        raise Malformed("has a chunk that is not valid")
    return int(line["size"], 16)


async def _copy(size: int, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while size:
        if not (data := await source.read(min(size, CHUNK))):
            raise EOFError
        size -= len(data)
        sink.write(data)
        await sink.drain()


async def _read_until(reader: asyncio.StreamReader, end: bytes) -> bytes:
    try:
        return await reader.readuntil(end)
    except asyncio.LimitOverrunError:
        raise Malformed("has too long a head") from None


async def refuse(client: Connection, status: HTTPStatus, message: str) -> None:
    body = f"{message}\n".encode()
    fields = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    client[1].write(Head(f"HTTP/1.1 {status.value} {status.phrase}", fields).encode(Connection="close") + body)
    client[1].write_eof()
    # To close with a body unread would reset the connection, and the client would never see why.
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while await client[0].read(CHUNK):
                pass
