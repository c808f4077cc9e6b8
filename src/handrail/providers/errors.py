"""The one way in which a call fails."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from handrail.core.concurrency import in_thread, is_a_stop, within
from handrail.core.conversation import Message
from handrail.core.errors import explain
from handrail.core.parts import Json, Text
from handrail.core.text import well_formed
from handrail.providers.credentials import masked

T = TypeVar("T")

CUT_STREAM = "the stream ended before its end marker"

_LONGEST_MESSAGE = 400


class CallError(Exception):
    """A model or an agent gave no reply that can be checked."""

    def __init__(self, message: str, *, status: int | None = None, partial: Message | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, if there was an answer."""
        self.partial = partial
        """What arrived before the error."""

    def tidy(self, credentials: Iterable[str]) -> None:
        """Makes the message one short line. Credentials go first, since a part of one could not be found."""
        line = " ".join(masked(str(self), credentials)[: _LONGEST_MESSAGE * 8].split())
        self.args = (line if len(line) <= _LONGEST_MESSAGE else f"{line[: _LONGEST_MESSAGE - 1]}…",)


class TransportError(CallError):
    """An error on the way to or from the model, which may be gone on another try."""

    retry_after: str | None = None
    """The wait that the server asked for, as in a Retry-After header."""


class ReportedError(CallError):
    """An error that the server itself sent after a status of 200, and that another try would not cure."""


def error_quoting(what: str, body: bytes) -> CallError:
    """An error that ends with what the server sent, which stays whole until `tidy` has masked it."""
    return CallError(f"{what}: {body.decode(errors='replace').strip() or 'it is empty'}")


def with_abandoned(said: Message, texts: Sequence[str]) -> Message:
    """A reply with the texts of the attempts that broke off before it. A user would have seen them, so bans do."""
    asides = [Json("an attempt that broke off", (Text(text, "model"),), "model") for text in texts]
    return replace(said, parts=(*said.parts, *asides)) if asides else said


async def in_time(seconds: float, work: Awaitable[T], late: str) -> T:
    """Awaits the work, or raises a `CallError` that starts with `late`."""
    try:
        return await within(seconds, work)
    except TimeoutError:
        raise CallError(f"{late} within {seconds:g} s") from None


async def returned_by(name: str, call: Callable[[], object]) -> object:
    """What a user's function returns, be it sync or async. What it raises becomes a `CallError`."""
    try:
        value = call() if inspect.iscoroutinefunction(call) else await in_thread(call)
        return await value if inspect.isawaitable(value) else value
    except BaseException as error:
        if is_a_stop(error):
            raise
        raise CallError(well_formed(f"{name} raised {explain(error)}")) from error
