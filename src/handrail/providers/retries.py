"""Trying again after a transport error. Imported on the first one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from handrail.providers.errors import TransportError

T = TypeVar("T")

LONGEST_WAIT = 60.0

_backoff = wait_random_exponential(multiplier=0.5, min=0.25, max=8)


async def retry(attempt: Callable[[], Awaitable[T]], first: TransportError, retries: int) -> T:
    """Goes on after a first try that failed outside tenacity, whose bookkeeping most calls can then do without."""
    made = [first]

    async def replay_or_attempt() -> T:
        if made:
            raise made.pop()
        return await attempt()

    retrying = AsyncRetrying(
        retry=retry_if_exception_type(TransportError), stop=stop_after_attempt(1 + retries), wait=_wait, reraise=True
    )
    return await retrying(replay_or_attempt)


def seconds_asked(retry_after: str | None) -> float:
    """The wait that a Retry-After header asks for, as seconds or as a date. One that is neither asks for none."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        try:
            seconds = float(retry_after or 0)
        except ValueError:
            date = parsedate_to_datetime(retry_after or "")
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(seconds, LONGEST_WAIT) if seconds > 0 else 0.0


def _wait(state: RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    return max(_backoff(state), seconds_asked(failure.retry_after) if isinstance(failure, TransportError) else 0)
