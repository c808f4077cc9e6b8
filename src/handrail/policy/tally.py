"""Counting each caller's calls, for the limits that have `per: caller`."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Protocol

from handrail.core.check import Check
from handrail.core.store_names import DEFAULT_STORE, Store
from handrail.policy.settings import Policy


class Tally(Protocol):
    """The calls that were let through, by the id of their caller."""

    def count(self, caller: str, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        """Those of one tool or of all, in the last so many seconds or ever."""

    def latest(self, caller: str) -> int:
        """The number of the caller's last call, or 0."""

    def add(self, caller: str, tool: str, after: int) -> int | None:
        """Gives the call's number, unless `after` is no longer the latest: it was then decided on an old count."""

    def mark_failed(self, number: int) -> None: ...

    def withdraw(self, number: int) -> None:
        """The call was not made after all."""


@dataclass(frozen=True, slots=True)
class CallersCalls:
    """A tally as one decision's checks are shown it."""

    tally: Tally
    caller: str
    is_whole: bool

    @property
    def is_remote(self) -> bool:
        return isinstance(self.tally, Store) and self.tally.is_remote

    def count(self, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        return self.tally.count(self.caller, tool, seconds, only_successes)


class MemoryTally:
    """For a trial, in which no time passes, and for a replay, whose clock is the log's."""

    def __init__(self) -> None:
        self.now = 0.0
        self._calls: dict[str, list[tuple[int, str, float]]] = defaultdict(list)
        self._failed: set[int] = set()
        self._withdrawn: set[int] = set()
        self._numbers, self._lock = count(1), threading.Lock()

    def count(self, caller: str, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        return sum(
            tool in (None, name) and number not in self._withdrawn and not (only_successes and number in self._failed)
            for number, name, time in self._calls[caller]
            if not seconds or abs(self.now - time) < seconds
        )

    def latest(self, caller: str) -> int:
        return calls[-1][0] if (calls := self._calls[caller]) else 0

    def add(self, caller: str, tool: str, after: int) -> int | None:
        with self._lock:
            if self.latest(caller) != after:
                return None
            self._calls[caller].append((number := next(self._numbers), tool, self.now))
            return number

    def mark_failed(self, number: int) -> None:
        self._failed.add(number)

    def withdraw(self, number: int) -> None:
        self._withdrawn.add(number)


trial_tally: ContextVar[Tally | None] = ContextVar("handrail_trial_tally", default=None)
"""Where the guards of an agent under test count, in place of their store."""


def counted_tools(policy: Policy, *, enforced: bool = False) -> frozenset[str | None]:
    """The tools that some limit counts for each caller. None stands for all."""
    guards = (guard for guard in policy.guards.values() if not enforced or guard.on_fail != "monitor")
    return frozenset(tool for guard in guards for tool in counted_by(guard.check))


def counted_by(check: Check) -> list[str | None]:
    leaves = (leaf for leaf in check.leaves() if not leaf.own)
    return [leaf.parameters["tool"] for leaf in leaves if leaf.parameters.get("per") == "caller"]


def tally_beside(stores: Iterable[object]) -> Tally:
    """In the store with the receipts or approvals, or else the default. One in memory would end with its process."""
    from handrail.store.tally import StoredTally  # Any other guard loads no database.

    return StoredTally(next((each.address for each in stores if isinstance(each, Store)), DEFAULT_STORE))
