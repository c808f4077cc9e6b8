"""What runs have cost: calls, tokens, money and time, for each role."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel

from handrail.core.conversation import Message
from handrail.core.text import counted, dollars
from handrail.core.trial import CaseTrials, PlannedCase, Run, Trial
from handrail.core.usage import ROLES, Role, Spent
from handrail.core.verdict import Outcome
from handrail.store import Store

UNKNOWN = "unknown"


N = TypeVar("N", int, float)


class WrittenUsage(BaseModel, defer_build=True):
    """One role in `results.json`. A total is null unless that figure is known of every call."""

    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    seconds: float | None
    reused: int = 0
    known: Spent | None = None
    inferred: bool = False

    @property
    def spent(self) -> Spent:
        counts = self.calls, self.input_tokens or 0, self.output_tokens or 0
        return self.known or Spent(*counts, self.cost or 0, self.seconds or 0, reused=self.reused)


@dataclass(frozen=True, slots=True)
class RunUsage:
    roles: Mapping[Role, Spent]
    is_inferred: bool = False
    """The run had no meter, so some of its calls may be missing."""
    headings: ClassVar = ("Usage", "Calls", "Tokens in", "Tokens out", "Cost", "Time", "Per call")

    @classmethod
    def read(cls, written: Mapping[Role, WrittenUsage]) -> Self:
        roles = {role: written[role].spent if role in written else Spent() for role in ROLES}
        return cls(roles, any(each.inferred for each in written.values()))

    @classmethod
    def sum_of(cls, usages: Sequence[Self]) -> Self:
        roles = {role: Spent.total(each.roles.get(role, Spent()) for each in usages) for role in ROLES}
        return cls(roles, any(each.is_inferred for each in usages))

    @property
    def total(self) -> Spent:
        return Spent.total(self.roles.values())

    def as_json(self) -> dict[str, Any]:
        roles = self.roles.items()
        return {role: _written(spent, self.is_inferred).model_dump(exclude_defaults=True) for role, spent in roles}

    @property
    def properties(self) -> dict[str, str]:
        """The totals of each role that took part, each under a name of its own."""
        return {
            f"usage.{role}.{name}": UNKNOWN if value is None else f"{Decimal(str(value)):f}"
            for role, figures in self.as_json().items()
            for name, value in figures.items()
            if name == "calls" or name == "reused" or (figures["calls"] and name not in ("known", "inferred"))
        }

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """Under `headings`, each role that took part, and their total."""
        shown: dict[str, Spent] = {role: spent for role, spent in self.roles.items() if spent.calls or spent.reused}
        if len(shown) != 1:
            shown["total"] = self.total
        return [(name, *_cells(spent, self.is_inferred)) for name, spent in shown.items()]

    @property
    def notes(self) -> list[str]:
        """Why figures are not known."""
        if self.is_inferred:
            return ["This run's calls were not recorded. These are the ones that its trials show."]
        notes = []
        for role, spent in self.roles.items():
            if spent.uncounted:
                notes.append(
                    f"The {role} reported no tokens for {spent.uncounted:,} of {counted(spent.calls, 'call')}."
                )
            if spent.unpriced > spent.uncounted:
                notes.append(f'The {role}\'s price is not known. Give it under "prices" in the suite.')
        return notes


def usage_of(store: Store, runs: Sequence[Run]) -> RunUsage:
    def of_one(run: Run) -> RunUsage:
        if spent := store.spent(run):
            return RunUsage(spent)
        return RunUsage(unmetered(store, run), is_inferred=store.progress(run)[0] > 0)

    return RunUsage.sum_of([of_one(run) for run in runs])


def remarks_on(store: Store, runs: Sequence[Run]) -> Iterator[str]:
    """What a reader of the decision has to know of how its trials came about."""
    for run in runs:
        if why := store.stop_of(run):
            yield f"The run stopped: {why}."
    if reused := sum(spent.reused for run in runs for spent in store.spent(run).values()):
        yield f"This reuses {counted(reused, 'verdict')} that a judge had given before. --no-cache asks anew."
    if retried := sum(map(store.count_retried, runs)):
        yield f"This took another attempt at {counted(retried, 'trial')} that had ended in an error."


def earlier_errors(attempts: Iterable[tuple[PlannedCase, Trial]], most: int) -> list[tuple[str, str]]:
    """The first attempts that retries have taken the place of, each with its trial's id and its error."""
    trials = islice((trial for _, trial in attempts), most)
    return [(it.id, next(each.why for each in it.verdicts if each.outcome is Outcome.ERROR)) for it in trials]


def cost_text(spent: Spent) -> str:
    return _figure(dollars(spent.dollars), spent.dollars, spent.unpriced)


def latency_text(spent: Spent) -> str:
    return _duration(spent.latency) if spent.latency is not None else UNKNOWN if spent.calls else ""


def _cells(spent: Spent, inferred: bool) -> tuple[str, ...]:
    if inferred and not spent.calls:
        return (UNKNOWN,) * len(RunUsage.headings[1:])
    return (
        _figure(f"{spent.calls:,}", spent.calls, inferred),
        *(_figure(f"{count:,}", count, spent.uncounted) for count in (spent.input_tokens, spent.output_tokens)),
        cost_text(spent),
        _figure(_duration(spent.seconds), spent.seconds, spent.untimed),
        latency_text(spent),
    )


def _figure(text: str, known: float, lacking: int) -> str:
    return text if not lacking else f"at least {text}" if known else UNKNOWN


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _written(spent: Spent, inferred: bool) -> WrittenUsage:
    def whole(known: N, lacking: int) -> N | None:
        return None if lacking else known

    return WrittenUsage(
        calls=spent.calls,
        input_tokens=whole(spent.input_tokens, spent.uncounted),
        output_tokens=whole(spent.output_tokens, spent.uncounted),
        cost=spent.cost if spent.calls else None,
        seconds=whole(round(spent.seconds, 6), spent.untimed),
        reused=spent.reused,
        known=spent if spent.uncounted or spent.unpriced or spent.untimed else None,
        inferred=inferred,
    )


def unmetered(store: Store, run: Run) -> dict[Role, Spent]:
    """What the trials of a run that had no meter show of its calls."""
    roles = inferred_from(store.cases(run) if store.progress(run)[0] else ())
    return roles | {"agent": Spent(), "simulator": Spent()} if run.rescored_from else roles


def inferred_from(cases: Iterable[CaseTrials]) -> dict[Role, Spent]:
    roles = {role: Spent() for role in ROLES}
    for role, spent in (call for each in cases for trial in each.trials for call in _calls_in(trial)):
        roles[role] = Spent.total([roles[role], spent])
    return roles


def _calls_in(trial: Trial) -> Iterator[tuple[Role, Spent]]:
    messages, attempts = trial.transcript.messages, trial.transcript.attempts
    replies = [each for each in messages if each.role == "assistant" and each.seconds is not None]
    if calls := len(attempts) or sum(each.is_reply for each in replies):  # A script makes no attempts.
        yield "agent", _of_replies(replies, calls, sum(each.seconds for each in attempts))
    if played := [each for each in messages if each.role == "user" and each.model]:
        yield "simulator", _of_replies(played, len(played), None)
    for details in {(each.check_hash, each.turn): each.details for each in trial.verdicts if each.judged}.values():
        match (details or {}).get("tokens"):
            case {"input": int(given), "output": int(made)} if given or made:
                yield "judge", Spent(1, given, made, unpriced=1, untimed=1)
            case _:
                yield "judge", Spent(1, uncounted=1, unpriced=1, untimed=1)


def _of_replies(replies: Sequence[Message], calls: int, seconds: float | None) -> Spent:
    used = [each.usage for each in replies if each.usage]
    given, made = sum(each.input for each in used), sum(each.output for each in used)
    return Spent(calls, given, made, 0, seconds or 0, max(calls - len(used), 0), calls, calls * (seconds is None))
