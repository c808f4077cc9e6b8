"""Reading an HTTP body, up to a limit."""

from aiohttp import StreamReader


async def read_body(body: StreamReader, limit: int) -> bytes | None:
    """The body, unpacked. None as soon as it is over the limit."""
    chunks = []
    while chunk := await body.readany():
        limit -= len(chunk)
        if limit < 0:
            return None
        chunks.append(chunk)
    return b"".join(chunks)
