"""One run's account: what its trials spend, the budget that they keep to, and the verdicts that they reuse."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from hashlib import sha256
from time import monotonic
from typing import Protocol, Self, TypeVar, runtime_checkable

from handrail.core.concurrency import off_the_clock
from handrail.core.findings import Finding
from handrail.core.trial import Run, Trial
from handrail.core.usage import Role, Spent
from handrail.core.verdict import Outcome
from handrail.evals.runner.budget import Budget, unpriced_in
from handrail.evals.suite import Suite
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.chat import ChatTarget
from handrail.providers.errors import CallError
from handrail.providers.meter import THIS_RUN, Call, Callee, Tab, current_meter
from handrail.providers.prices import Prices
from handrail.results.usage import unmetered
from handrail.store import Store
from handrail.store.answers import Answers
from handrail.store.runs import Ended

T = TypeVar("T")


@runtime_checkable
class _HasTrial(Protocol):
    trial: Trial
    secrets: frozenset[str | Finding]


_SECONDS_UNSTORED = 0.1
_AGENT = Callee("agent")
_SCRIPT = Callee("agent", is_listed=False, is_script=True)


async def respond(target: BaseTarget, session: Session) -> None:
    """The target's turn, on the trial's meter. A chat model's calls count themselves, and any other's replies do."""
    is_script, start, failed = target.type == "scripted", len(session.messages), True
    with Tab(_SCRIPT if is_script else target.callee("agent") if type(target) is ChatTarget else _AGENT) as tab:
        try:
            if is_script:
                await tab.begin()
            await target.respond(session)
            if tab.refusal:  # The agent's own guard had no verdict, so this is not how it would have replied.
                raise CallError(tab.refusal)
            failed = False
        finally:
            tab.end([each for each in session.messages[start:] if each.role == "assistant"], failed)


class Account:
    """Leaving it stores what has not been, such as the calls of trials that were cut off."""

    def __init__(self, store: Store, run: Run, suite: Suite, budget: Budget | None = None, cache: bool = True) -> None:
        self.store, self.run, self.suite, self.budget = store, run, suite, budget or Budget()
        self.prices, self.reuses = Prices(suite.settings.prices), cache
        list(unpriced_in(suite))  # Loading the table later would count towards the latency of the calls under way.
        self.lock = threading.Lock()
        self.unstored: dict[Role, Spent] = defaultdict(Spent)
        self.asked: dict[bytes, Future[str | None]] = {}
        """The questions that a judge is answering now, or whose answers are not in the store."""
        self._under_way: set[_Meter] = set()
        self._dearest: tuple[int, float] | None = None
        self._ended = asyncio.Event()
        self._has_stopped, self._due = False, 0.0

    def __enter__(self) -> Self:
        if not self.store.spent(self.run):
            self.store.add_trials(self.run, [], unmetered(self.store, self.run))
        self.answers = Answers(self.store.folder)
        return self

    def __exit__(self, *_: object) -> None:
        self.answers.close()
        if spent := self._take():
            self.store.add_trials(self.run, [], spent)
        if self._has_stopped and self.budget.stopped:
            self.store.add_stop(self.run, self.budget.stopped)

    def keep(self, batch: Sequence[Ended]) -> None:
        """Stores trials with what has been spent. Calls that took no tokens or money come too fast for a row each."""
        with self.lock:
            is_due = monotonic() > self._due or any(
                each.dollars or each.input_tokens for each in self.unstored.values()
            )
        self.store.add_trials(self.run, batch, self._take() if is_due else None)

    def _take(self) -> dict[Role, Spent]:
        self._due = monotonic() + _SECONDS_UNSTORED
        with self.lock:
            taken, self.unstored = self.unstored, defaultdict(Spent)
        return taken

    async def metered(self, trial: Callable[[], Awaitable[T]]) -> T | None:
        """What the trial gives, or None if the budget cut it short. Then no later one will run either."""
        if self.budget.is_limited:
            while self._under_way and not self.budget.stopped and not self._has_room():
                self._ended.clear()
                await self._ended.wait()
        if self.budget.stopped:
            self._has_stopped = True
            return None
        self._under_way.add(meter := _Meter(self))
        token = current_meter.set(meter)
        try:
            result = await trial()
        finally:
            current_meter.reset(token)
            self._end(meter)
        if meter.answers and isinstance(result, _HasTrial):
            self._keep_answers(meter.answers, result)
        if not meter.was_refused:
            return result
        self._has_stopped = True
        return result if isinstance(result, _HasTrial) and self._blocks(result.trial) else None

    def _blocks(self, trial: Trial) -> bool:
        """Such a trial stands even if it was cut short, since a resume could get a better reply.

        A guard whose judge was refused has stopped what it would have let through, and that proves nothing.
        """
        if any(each.outcome is Outcome.ERROR for message in trial.transcript.messages for each in message.guards):
            return False
        return any(trial.outcome_for(each.id) is Outcome.FAIL for each in self.run.requirements if not each.tolerance)

    def _keep_answers(self, answers: Mapping[bytes, str], ended: _HasTrial) -> None:
        """Only now is it known what the trial's checks found, which an answer may quote."""
        kept = {
            question: None if self.store.would_mask(answer, ended.trial, ended.secrets) else answer
            for question, answer in answers.items()
        }
        with self.lock:
            self.answers.put(kept)
            for question in filter(kept.get, kept):
                if question in self.asked and self.asked[question].done():
                    del self.asked[question]

    def _has_room(self) -> bool:
        """Near the limit trials take turns, or they would all be cut off together, and their calls be wasted."""
        if self._dearest is None:
            return False
        calls, cost = self._dearest
        return self.budget.has_room(
            calls + sum(max(calls - each.calls, 0) for each in self._under_way),
            cost + sum(max(cost - each.cost, 0) for each in self._under_way),
        )

    def _end(self, meter: "_Meter") -> None:
        self._under_way.remove(meter)
        for question in list(meter.asking):
            meter.remember(question, None)
        if self.budget.is_limited:
            calls, cost = self._dearest or (0, 0)
            self._dearest = max(calls, meter.calls), max(cost, meter.cost)
            self._ended.set()


class _Meter:
    """One trial's."""

    __slots__ = ("_account", "answers", "asking", "calls", "cost", "was_refused")

    def __init__(self, account: Account) -> None:
        self._account, self.calls, self.cost, self.was_refused = account, 0, 0.0, False
        self.asking: set[bytes] = set()
        self.answers: dict[bytes, str] = {}

    async def admit(self, role: Role) -> str | None:
        account = self._account
        if account.budget.is_limited and (why := account.budget.admit()):
            self.was_refused = True
            return f"the run has stopped: {why}"
        with account.lock:  # Nothing is known of it yet, and that stands if its process dies.
            self.calls += 1
            spent = account.unstored[role]
            spent.calls += 1
            spent.uncounted += 1
            spent.unpriced += 1
            spent.untimed += 1
        return None

    def record(self, call: Call) -> None:
        account = self._account
        cost = account.prices.cost_of(call)
        with account.lock:
            self.cost += account.budget.charge(call, cost)
            spent = account.unstored[call.callee.role]
            spent.seconds += call.seconds
            spent.untimed -= 1
            spent.uncounted -= call.tokens is not None
            spent.unpriced -= cost is not None
            spent.dollars += cost or 0
            for _, given, made in call.tokens or ():
                spent.input_tokens += given
                spent.output_tokens += made

    async def recall(self, question: bytes) -> str | None:
        account, question = self._account, self._key(question)
        if not account.reuses:
            return None
        with account.lock:
            pending = account.asked.get(question)
            if (answer := None if pending else account.answers.get(question)) is None and not pending:
                account.asked[question] = Future()
                account.asked[question].set_running_or_notify_cancel()  # No one who waits for it can cancel it.
                self.asking.add(question)
        if pending:
            await off_the_clock(asyncio.wrap_future(pending))
            answer = pending.result()
        if answer is not None:
            with account.lock:
                account.unstored["judge"].reused += 1
        return answer

    def _key(self, question: bytes) -> bytes:
        return sha256(self._account.run.id.encode() + question).digest() if question.startswith(THIS_RUN) else question

    def remember(self, question: bytes, answer: str | None) -> None:
        account, question = self._account, self._key(question)
        with account.lock:
            if question in self.asking:
                self.asking.remove(question)
                (account.asked.pop(question) if answer is None else account.asked[question]).set_result(answer)
            if answer is not None:
                self.answers[question] = answer
