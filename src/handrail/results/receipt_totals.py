"""Receipts totalled by rule, tool, caller and time, in one pass whose memory does not grow with their number."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from handrail.checks.call_limits import seconds_in
from handrail.core.errors import InputError, Problem
from handrail.core.receipt import Action, Cause, GuardOutcome, Passes, Receipt
from handrail.core.verdict import Outcome
from handrail.store.receipts import Receipts, StoredReceipt

ERROR, NO_CALLER, OTHERS = "error", "(not given)", "(others)"
ACTIONS = ("deny", "would deny", "ask", "would ask", "rewrite", "would rewrite", ERROR)
_ACTING = (Action.DENY, Action.ASK, Action.REWRITE)
_MOST_NAMES = 50_000
_MOST_BARS = 60
_STEPS = (60, 300, 1800, 3600, 6 * 3600, 86_400, 7 * 86_400, 28 * 86_400, 364 * 86_400)  # Each divides the next.
_AGES = 36_500 * 86_400


def since_in(text: str | None, name: str = "--since") -> datetime | timedelta | None:
    """An age such as 24h, or a date or time, which is in UTC unless it says otherwise."""
    if text is None:
        return None
    try:
        return timedelta(seconds=min(seconds_in(text), _AGES))
    except Problem:
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f'{name} should be an age such as 24h or 7d, or a date such as 2026-01-31, not "{text}".'
            ) from None
    return max(time.replace(tzinfo=time.tzinfo or UTC), datetime.fromtimestamp(0, UTC))


def action_in(action: Action, monitored: bool) -> str:
    return f"would {action}" if monitored and action in _ACTING else action.value


def fired_in(receipt: Receipt) -> dict[str, str]:
    """Each rule that objected, whether or not it decided, with what it alone does."""
    fired = {each.guard: action for each in receipt.guards if (action := _action_of(each, receipt))}
    if (ruled := receipt.permission) and ruled.action in _ACTING:
        fired[ruled.rule] = action_in(ruled.action, ruled.monitored)
    if receipt.rule and receipt.decision in _ACTING and fired.get(receipt.rule) != ERROR:
        broke = receipt.cause in (Cause.ERROR, Cause.GUARD_ERROR)
        fired[receipt.rule] = ERROR if broke else action_in(receipt.decision, receipt.monitored)
    return fired


def _action_of(guard: GuardOutcome, receipt: Receipt) -> str | None:
    if guard.outcome is not Outcome.FAIL:
        return ERROR if guard.outcome is Outcome.ERROR else None
    can_edit = guard.on_fail in ("redact", "truncate") and guard.spans
    rewrites = can_edit or (guard.on_fail == "replace" and receipt.stage != "tool_call")
    action = Action.ASK if guard.on_fail == "ask" else Action.REWRITE if rewrites else Action.DENY
    return action_in(action, guard.monitored)


def names_rule(receipt: Receipt, rule: str) -> bool:
    """Whether that rule fired or decided."""
    return rule == receipt.rule or rule in fired_in(receipt)


@dataclass(slots=True)
class Total:
    checked: int = 0
    """The texts and calls that were decided."""
    shown: int = 0
    """Those of them that were put to the selected guard."""
    actions: Counter[str] = field(default_factory=Counter)

    @property
    def fired(self) -> int:
        return self.actions.total()

    @property
    def in_order(self) -> list[tuple[str, int]]:
        return [(action, self.actions[action]) for action in ACTIONS if self.actions[action]]


class Totals(dict[str, Total]):
    """By name. Agents and clients choose some of the names, so there is a limit to how many are told apart."""

    def __missing__(self, name: str) -> Total:
        return self.setdefault(name if len(self) < _MOST_NAMES else OTHERS, Total())

    def most_fired(self) -> list[tuple[str, Total]]:
        return sorted(self.items(), key=lambda each: (-each[1].fired, -each[1].checked, each[0]))


@dataclass(frozen=True, slots=True)
class Selection:
    """`tool` and `caller` narrow what is looked at. `rule` and `action` narrow only what counts as fired."""

    rule: str | None = None
    tool: str | None = None
    caller: str | None = None
    action: str | None = None
    before: int | None = None
    """The examples are those before this receipt."""


class Summary:
    def __init__(self, selection: Selection, examples: int = 0) -> None:
        self.selection, self.whole = selection, Total()
        self.rules, self.tools, self.callers = Totals(), Totals(), Totals()
        self.examples: deque[StoredReceipt] = deque(maxlen=examples)
        """The latest that fired."""
        self.earlier = 0
        """How many fired before those."""
        self.policies: set[str] = set()
        self.step = _STEPS[0]
        self._bars: dict[int, Counter[str]] = {}
        self._ruled, self._permissions, self._guards = 0, set[str](), set[str]()

    def bars(self) -> Iterator[tuple[datetime, Total]]:
        """What fired in each `step` seconds, from the first receipt to the last."""
        for start in range(min(self._bars, default=0), max(self._bars, default=-1) + 1, self.step):
            yield datetime.fromtimestamp(start, UTC), Total(actions=self._bars.get(start, Counter()))

    def add(self, stored: StoredReceipt) -> None:
        receipt, only = stored.receipt, self.selection
        if not (totals := self._checked(receipt, receipt.caller, 1)):
            return
        self.policies.add(receipt.policy)
        if receipt.permission or receipt.cause is Cause.PERMISSION:
            self._ruled += 1
            self._permissions.add(receipt.permission.rule if receipt.permission else receipt.rule or "")
        fired, bar = fired_in(receipt), self._bar_at(int(datetime.fromisoformat(stored.time).timestamp()))
        if only.rule is not None:
            action = fired.get(only.rule)
            fired = {only.rule: action} if action else {}
        else:
            action = fired.get(receipt.rule or "") or next(iter(fired.values()), None)
        if action is None or only.action not in (None, action):
            return
        for counts in (bar, *(total.actions for total in totals)):
            counts[action] += 1
        for rule, own in fired.items():
            self.rules[rule].actions[own] += 1
        if only.before is None or stored.number < only.before:
            self.earlier += len(self.examples) == self.examples.maxlen
            self.examples.append(stored)

    def add_passes(self, passes: Passes) -> None:
        for caller, count in passes.callers:
            self._checked(passes, caller, count)

    def finish(self) -> None:
        """A permission is put to each call that is ruled on, and a limit to everything."""
        if self.selection.rule in self._guards:
            self.whole.checked = max(self.whole.shown, self.whole.fired)
            for totals in (self.tools, self.callers):
                for name, total in list(totals.items()):
                    total.checked = max(total.shown, total.fired)
                    if not total.checked:
                        del totals[name]
        for name, total in self.rules.items():
            if name not in self._guards:
                total.checked = self._ruled if name in self._permissions else self.whole.checked
            total.checked = max(total.checked, total.fired)

    def _checked(self, record: Receipt | Passes, caller: str, count: int) -> list[Total]:
        """Counts what was decided, and gives the totals that it belongs to."""
        only, tool, caller = self.selection, record.tool or f"({record.stage})", caller or NO_CALLER
        if only.tool not in (None, tool) or only.caller not in (None, caller):
            return []
        guards = [each.guard for each in record.guards if only.rule in (None, each.guard)]
        self._guards.update(guards)
        totals = [self.whole, self.tools[tool], self.callers[caller]]
        for total in (*totals, *(self.rules[name] for name in guards)):
            total.checked += count
            total.shown += count * bool(guards)
        return totals

    def _bar_at(self, time: int) -> Counter[str]:
        if (bar := self._bars.get(time - time % self.step)) is not None:
            return bar
        span = max([time, *self._bars]) - min([time, *self._bars])
        step = next((step for step in _STEPS if step >= self.step and span < step * _MOST_BARS), _STEPS[-1])
        finer, self._bars, self.step = self._bars, {}, step
        for start, counts in finer.items():
            self._bars.setdefault(start - start % step, Counter()).update(counts)
        return self._bars.setdefault(time - time % step, Counter())


def summarize(store: Receipts, since: datetime | timedelta | None, selection: Selection, examples: int = 0) -> Summary:
    summary = Summary(selection, examples)
    for stored in store.read(since=since):
        summary.add(stored)
    for passes in store.passes(since):
        summary.add_passes(passes)
    summary.finish()
    return summary
