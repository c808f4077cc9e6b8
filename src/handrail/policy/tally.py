"""Counting each caller's calls, for the limits that have `per: caller`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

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


@dataclass(frozen=True, slots=True)
class CallersCalls:
    """A tally as one decision's checks are shown it."""

    tally: Tally
    caller: str
    is_whole: bool

    def count(self, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        return self.tally.count(self.caller, tool, seconds, only_successes)


class LoggedTally:
    """For a replay, whose clock is the log's. A line with no time is as old as the one before it."""

    def __init__(self) -> None:
        self.now = 0.0
        self._calls: dict[str, list[tuple[str, float]]] = defaultdict(list)

    def count(self, caller: str, tool: str | None, seconds: float | None, only_successes: bool) -> int:
        recent = (name for name, time in self._calls[caller] if not seconds or abs(self.now - time) < seconds)
        return sum(tool in (None, name) for name in recent)

    def latest(self, caller: str) -> int:
        return len(self._calls[caller])

    def add(self, caller: str, tool: str, after: int) -> int | None:
        self._calls[caller].append((tool, self.now))
        return after + 1

    def mark_failed(self, number: int) -> None:
        """A replay makes no calls."""


def counted_tools(policy: Policy) -> frozenset[str | None]:
    """The tools that some limit counts for each caller. None stands for all."""
    leaves = (leaf for guard in policy.guards.values() for leaf in guard.check.leaves() if not leaf.own)
    return frozenset(leaf.parameters["tool"] for leaf in leaves if leaf.parameters.get("per") == "caller")


def tally_beside(stores: Iterable[object]) -> Tally | None:
    """The one in the store that has a guard's receipts or approvals, if any."""
    if (folder := next(filter(None, (getattr(each, "folder", None) for each in stores)), None)) is None:
        return None
    from handrail.store.tally import StoredTally  # Any other guard loads no database.

    return StoredTally(folder)
