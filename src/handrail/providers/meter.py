"""Counting a trial's calls. Outside a run there is no meter, and nothing is counted."""

from collections.abc import Sequence
from contextvars import ContextVar
from time import perf_counter
from typing import NamedTuple, Protocol, Self

from handrail.core.concurrency import inherited
from handrail.core.conversation import Message
from handrail.core.usage import Role
from handrail.providers.errors import CallError

_TOO_MANY = 10**10  # tokens for one call


class Callee(NamedTuple):
    """Who is called, as far as the price depends on it."""

    role: Role
    model: str = ""
    url: str = ""
    """Only of a model behind a chat API."""
    is_listed: bool = True
    """Its name may be looked up in the table of prices. A local model or a stand-in only shares a name."""
    is_script: bool = False


Tokens = tuple[str | None, int, int]
"""The model that answered, if it is named, with its input and output tokens."""


class Call(NamedTuple):
    """One request that has ended. A retry is another."""

    callee: Callee
    seconds: float
    tokens: tuple[Tokens, ...] | None
    """For each of its replies. There are none if it was turned away, and None means that nobody counted."""
    failed: bool = False


THIS_RUN = b"this run: "
"""Before a question's hash, it keeps the answer from every other run."""


class Meter(Protocol):
    """What a trial needs of its run. Any thread may use it."""

    async def admit(self, role: Role) -> str | None:
        """Counts a call that is about to be made, or says why it may not be."""

    def record(self, call: Call) -> None: ...

    async def recall(self, question: bytes) -> str | None:
        """The answer that a judge gave to the question with this hash. After None, `remember` has to follow."""

    def remember(self, question: bytes, answer: str | None) -> None:
        """None stands for an error, which is never kept."""


current_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
current_tab: ContextVar["Tab | None"] = ContextVar("tab", default=None)
inherited.extend([current_meter, current_tab])


class Tab:
    """The calls to one callee inside a `with`, which follow one another."""

    __slots__ = ("_callee", "_meter", "_outer", "_start", "_token", "refusal")

    def __init__(self, callee: Callee) -> None:
        self._callee, self._meter = callee, current_meter.get()
        self._start: float | None = None
        self._outer = current_tab.get()
        self.refusal: str | None = None
        """Why the budget refused a call that was made on this callee's behalf."""

    def __enter__(self) -> Self:
        self._token = current_tab.set(self if self._meter else None)
        return self

    def __exit__(self, *_: object) -> None:
        self.fail()
        current_tab.reset(self._token)

    @property
    def is_timing(self) -> bool:
        return self._start is not None and not self._callee.is_script

    async def begin(self) -> None:
        """Raises `CallError` if the budget has no room for another call."""
        if self._meter:
            self.fail()
            if why := await self._meter.admit(self._callee.role):
                if self._outer:
                    self._outer.refusal = why
                raise CallError(why)
            self._start = perf_counter()

    def end(self, replies: Sequence[Message], failed: bool = False) -> None:
        """Ends the call that is under way, if one is."""
        if self._start is not None:
            said = [(each.model, each.usage.input, each.usage.output) for each in replies if each.usage]
            tokens = tuple([each for each in said if 0 <= each[1] < _TOO_MANY and 0 <= each[2] < _TOO_MANY])
            # No model answers without a token, so a server that says 0 has not counted.
            is_whole = len(tokens) == len(replies) and any(given or made for _, given, made in tokens)
            self._record(tokens if is_whole or self._callee.is_script else None, failed)

    def fail(self) -> None:
        self.end((), failed=True)

    def turn_away(self, arrived: bool) -> None:
        """A model's API charges nothing for a request that it refuses. An agent may have called a model first."""
        self._record(None if arrived and not self._callee.url else (), failed=True)

    def _record(self, tokens: tuple[Tokens, ...] | None, failed: bool) -> None:
        if self._meter and (start := self._start) is not None:
            self._start = None
            seconds = 0 if self._callee.is_script else perf_counter() - start
            self._meter.record(Call(self._callee, seconds, tokens, failed))
