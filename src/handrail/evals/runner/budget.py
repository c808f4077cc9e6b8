"""The most that one command may spend, in however many runs."""

import math
import threading
from collections.abc import Iterator

from handrail.core.errors import InputError
from handrail.core.text import dollars
from handrail.core.usage import Role
from handrail.evals.suite import Suite
from handrail.evals.targets.chat import ChatTarget
from handrail.judges.model import ChatModel
from handrail.providers.meter import Call, Callee
from handrail.providers.prices import Prices


class Budget:
    """`max_calls` is never passed. A call's cost is known only after it, so those under way can pass `max_cost`."""

    def __init__(self, max_calls: int | None = None, max_cost: float | None = None) -> None:
        if max_calls is not None and not (isinstance(max_calls, int) and max_calls >= 0):
            raise InputError(f"--max-calls takes a number of calls from 0 up, not {max_calls!r}.")
        if max_cost is not None and not (isinstance(max_cost, int | float) and 0 <= max_cost < math.inf):
            raise InputError(f"--max-cost takes US dollars from 0 up, such as 2.50, not {max_cost!r}.")
        self.max_calls, self.max_cost = max_calls, max_cost
        self.is_limited = (max_calls, max_cost) != (None, None)
        self.calls, self.cost = 0, 0.0
        self.stopped: str | None = None
        """Why a call has been refused. No trial starts after that."""
        self._lock = threading.Lock()
        self._dearest: dict[Callee, float] = {}
        self._blind: str | None = None

    def require_prices(self, suite: Suite) -> None:
        """Raises `InputError` if `max_cost` could not bind, as far as that is known before any call."""
        if self.max_cost is not None and (callee := next(unpriced_in(suite), None)):
            raise InputError(f"{suite.file}: {_cannot_hold(callee, has_tokens=True)}.")

    def admit(self) -> str | None:
        """Counts a call, or says why there is no room for it."""
        with self._lock:
            if self.max_calls is not None and self.calls >= self.max_calls:
                self.stopped = self.stopped or f"it reached --max-calls {self.max_calls}"
            elif self.max_cost is not None and round(self.cost, 10) >= self.max_cost:
                self.stopped = self.stopped or f"it reached --max-cost {dollars(self.max_cost)}"
            elif self._blind:
                self.stopped = self.stopped or self._blind
            else:
                self.calls += 1
            return self.stopped

    def charge(self, call: Call, cost: float | None) -> float:
        """A call that broke off counts as much as the dearest like it. Any other unknown cost is the last."""
        if self.max_cost is None:
            return 0
        with self._lock:
            if cost is None:
                cost = self._dearest.get(call.callee) if call.failed else None
            elif not call.failed:
                self._dearest[call.callee] = max(cost, self._dearest.get(call.callee, 0))
            if cost is None:
                self._blind = _cannot_hold(call.callee, call.tokens is not None, call.failed)
            self.cost += cost or 0
            return cost or 0

    def has_room(self, calls: int, cost: float) -> bool:
        return (self.max_calls is None or self.calls + calls <= self.max_calls) and (
            self.max_cost is None or (self.cost + cost <= self.max_cost and not self._blind)
        )


def unpriced_in(suite: Suite) -> Iterator[Callee]:
    """The models behind a chat API that have no price."""
    prices = Prices(suite.settings.prices)
    callees = [target.callee("agent") for target in suite.targets if isinstance(target, ChatTarget)]
    for part, models in suite.models.items():
        role: Role = "judge" if part == "judge" else "simulator"
        callees += [model.callee(role) for model in models if isinstance(model, ChatModel)]
    return (callee for callee in callees if not prices.knows(callee))


def _cannot_hold(callee: Callee, has_tokens: bool, failed: bool = False) -> str:
    who = f'the {callee.role} "{callee.model}"' if callee.model else f"the {callee.role}"
    if has_tokens:
        why, price = f"the price of {who} is not known", "input: USD, output: USD"
    elif failed:
        return f"--max-cost cannot be kept, because the first call to {who} broke off at an unknown cost"
    else:
        why, price = f"{who} reports no tokens", "call: USD"
    key = f'"{callee.model}"' if callee.model else callee.role
    return f"--max-cost cannot be kept, because {why}. Add to the suite `prices: {{{key}: {{{price}}}}}`"
