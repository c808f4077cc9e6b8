"""Counting the texts that pass, which are too many for a receipt each and must not wait for the store."""

import atexit
import logging
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from weakref import WeakSet

from handrail.core.conversation import Stage
from handrail.core.errors import InputError
from handrail.core.receipt import GuardOutcome, Passes

_SECONDS = 1

_Guards = tuple[GuardOutcome, ...]


class PassCounter:
    """Hands its counts to `store` a second after the first of them, from a thread, and when the process exits."""

    def __init__(self, store: Callable[[list[Passes]], None]) -> None:
        self._store, self._lock = store, threading.Lock()
        self._passed: deque[tuple[Stage, str | None, _Guards, str]] = deque()
        self._totals: defaultdict[tuple[Stage, str | None, _Guards], Counter[str]] = defaultdict(Counter)
        self._timer: threading.Timer | None = None
        _COUNTERS.add(self)

    def count(self, stage: Stage, tool: str | None, guards: _Guards, caller: str) -> None:
        self._passed.append((stage, tool, guards, caller))
        if (timer := self._timer) is None or not timer.is_alive():  # A fork leaves the thread behind.
            self._timer = timer = threading.Timer(_SECONDS, self.flush)
            timer.daemon = True
            timer.start()

    def flush(self) -> None:
        """Counts that cannot be stored now stay for the next time."""
        with self._lock:
            if timer := self._timer:
                self._timer = None
                timer.cancel()
            passed = [self._passed.popleft() for _ in range(len(self._passed))]
            by_id = {id(guards): guards for _, _, guards, _ in passed}  # To hash each of them would take longer.
            for (stage, tool, key, caller), count in Counter((a, b, id(c), d) for a, b, c, d in passed).items():
                self._totals[stage, tool, by_id[key]][caller] += count
            try:
                if self._totals:
                    self._store([Passes(*key, tuple(callers.items())) for key, callers in self._totals.items()])
                self._totals.clear()
            except InputError as error:
                logging.getLogger("handrail.guard").error("the texts that passed could not be counted: %s", error)


_COUNTERS: WeakSet[PassCounter] = WeakSet()


@atexit.register
def _flush_all() -> None:
    for counter in list(_COUNTERS):
        counter.flush()
