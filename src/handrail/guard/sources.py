"""Closing the source of a stream that is left before its end, so that a model stops generating."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable


def closing_early(chunks: Iterable[str]) -> Generator[str, None, None]:
    source = iter(chunks)
    try:
        for chunk in source:  # noqa: UP028 - `yield from` would close only the iterator.
            yield chunk
    except GeneratorExit:
        for each in {id(source): source, id(chunks): chunks}.values():
            if close := getattr(each, "close", None):
                close()
        raise


async def aclosing_early(chunks: AsyncIterable[str]) -> AsyncGenerator[str, None]:
    source = aiter(chunks)
    try:
        async for chunk in source:
            yield chunk
    except GeneratorExit:
        for each in {id(source): source, id(chunks): chunks}.values():
            close = getattr(each, "aclose", None) or getattr(each, "close", None)
            if close and inspect.isawaitable(closed := close()):
                await closed
        raise
