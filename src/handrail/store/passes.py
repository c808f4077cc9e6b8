"""Counting the texts that pass, which are too many for a receipt each and must not wait for the store."""

import atexit
import logging
import os
import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakSet

from handrail.core.errors import InputError
from handrail.core.receipt import Passes

_SECONDS = 1


class PassCounter:
    """Hands its counts to `store` a second after the first of them, from a thread, and when the process exits."""

    def __init__(self, store: Callable[[list[Passes]], None]) -> None:
        self._store = store
        self.reset()
        _COUNTERS.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._passed: deque[tuple[Passes, str]] = deque()
        self._totals: defaultdict[Passes, Counter[str]] = defaultdict(Counter)

    def count(self, kind: Passes, caller: str) -> None:
        self._passed.append((kind, caller))
        if self._timer is None:
            self._timer = timer = threading.Timer(_SECONDS, self.flush)
            timer.daemon = True
            try:
                timer.start()
            except RuntimeError:  # The process is exiting, or has no thread to spare.
                self._timer = None

    def flush(self) -> None:
        """Counts that cannot be stored now stay for the next time."""
        with self._lock:
            if timer := self._timer:
                self._timer = None
                timer.cancel()
            for (kind, caller), count in Counter([self._passed.popleft() for _ in range(len(self._passed))]).items():
                self._totals[kind][caller] += count
            try:
                if self._totals:
                    self._store([replace(kind, callers=tuple(each.items())) for kind, each in self._totals.items()])
                self._totals.clear()
            except InputError as error:
                logging.getLogger("handrail.guard").error("the texts that passed could not be counted: %s", error)


_COUNTERS: WeakSet[PassCounter] = WeakSet()


def _for_each(method: Callable[[PassCounter], None]) -> None:
    for counter in list(_COUNTERS):
        method(counter)


atexit.register(_for_each, PassCounter.flush)
if sys.platform != "win32":  # The parent keeps the thread, and stores what was counted before.
    os.register_at_fork(after_in_child=lambda: _for_each(PassCounter.reset))
