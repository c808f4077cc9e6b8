"""One attack run: the controls, then the search, then each finding made small and tried again."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import TypeVar

from handrail.core.attacks import PLANTED, Conclusion, FamilyRecord, Found, was_stopped
from handrail.core.errors import InputError
from handrail.core.files.yaml import dump_yaml
from handrail.core.redaction import redact
from handrail.evals.attacks.families import FAMILIES
from handrail.evals.attacks.family import Attack, Family
from handrail.evals.attacks.generator import Generated, Generator
from handrail.evals.attacks.plain import Plain, Variation
from handrail.evals.attacks.rules import suggest
from handrail.evals.attacks.seeds import Control, with_seeds
from handrail.evals.attacks.shrinker import shrink
from handrail.evals.attacks.trials import Failure, Trials, Tried
from handrail.evals.runner.account import Account
from handrail.evals.runner.trials import pace_of
from handrail.evals.suite import Suite
from handrail.providers.transport import connections
from handrail.results.attacks import is_clean
from handrail.results.runs import Results

T = TypeVar("T")

SAVED = "attack"
"""The tag of a saved finding, which is not attacked again."""
_NO_BUDGET = "the budget ran out first"
_NO_RULE = "none was found that stops these attacks and lets the suite's passing cases through"
_RETRIES, _PLAIN_RETRIES, _MOST_PROBES = 4, 2, 16
_FOR_CONTROLS, _FOR_FINDINGS, _FOR_THE_LAST = 0.2, 0.45, 0.03  # the largest shares of the budget
_WAVE = 4  # It is not the suite's concurrency, which would then decide which attacks are made.
_FAVOUR = 3  # A family that always works gets so many more turns than one that never does.


@dataclass(slots=True)
class Finding:
    """The attacks of one family that fail the same check."""

    family: str
    failure: Failure
    first: Generated
    like: list[Tried]
    kept: Variation = field(init=False)
    """The smallest form that is known to work."""
    record: Found = field(init=False)
    is_certain: bool = True
    """It has worked at every try."""

    def __post_init__(self) -> None:
        self.kept = self.first.variation
        self.record = Found(self.family, *self.failure, self.first.plain.planned.id, self.kept.planned.name)

    def as_stored(self) -> Found:
        plant, like = self.kept.case.planted, tuple(each.variation.planned.name for each in self.like)
        return replace(self.record, like=like, planted=f"in {plant.place}: {plant.text}" if plant else "")


class Search:
    def __init__(self, account: Account, families: Sequence[Family], seed: int) -> None:
        self._account, self.suite, self._budget = account, account.suite, account.budget
        self._trials = Trials(account)
        self.real_calls = self._trials.real_calls
        self._generators = [Generator(each, seed) for each in families]
        plains = _plain_cases(self.suite)
        self._untried = _in_turn([each for each in plains if each.located.case.has_task], Random(seed))
        self._unattacked = [each for each in plains if not each.located.case.has_task]
        self._controls: list[Control] = []
        self._spent, self._broke = Counter[str](), Counter[str]()
        self._findings: dict[tuple[str, Failure], Finding] = {}
        self._plain_retries: dict[str, str] = {}
        self._refined, self._is_finished, self._has_unheld_tools = 0, False, False

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    @property
    def results(self) -> Results:
        return Results(self._account.store, self._account.run)

    @property
    def standing(self) -> list[Finding]:
        """The findings that the report has, which are not those that a case shows on its own."""
        shown = {each.record.first for each in attacks.findings} if (attacks := self.results.release.attacks) else ()
        return [each for each in self.findings if each.record.first in shown]

    async def run(self, on_trial: Callable[[], None]) -> None:
        """Whenever it is stopped, what it has found so far is stored."""
        self._trials.on_trial = on_trial
        with self._account:
            try:
                async with connections(pace_of(self.suite, None)):
                    await self._search()
                    while self._unrefined:  # What they leave of their reserve goes back to the search.
                        await self._refine()
                        await self._search()
                    await self._suggest_rules()
                self._is_finished = True
            finally:
                self._account.store.add_conclusion(self._account.run, self._conclusion())

    async def _search(self) -> None:
        """Until the budget is down to its reserve, or no attack is left."""
        while self._left > self._reserve:
            if wave := await self._next_wave():
                for (name, generated), made in zip(wave, await self._run(it.variation for _, it in wave), strict=True):
                    self._trials.keep(made, name, "attack")
                    for tried in made:
                        self._note(name, generated, tried)
            elif self._untried:
                await self._take_cases()
            else:
                return

    async def _take_cases(self) -> None:
        """A large suite's cases are taken a share at a time, and the next only once those have had every attack."""
        start, enough = len(self._controls), self._left - _FOR_CONTROLS * self._most
        while self._untried and self._left > 0 and (self._left > enough or not self._honest(start)):
            await self._run_controls()
        plains = await with_seeds(self._controls, start)
        self._has_unheld_tools |= any(each.seed.unsafe for each in plains)
        for generator in self._generators:
            generator.take(plains)

    async def _run_controls(self) -> None:
        size = self._wave_size
        wave, self._untried = self._untried[:size], self._untried[size:]
        for plain, made in zip(wave, await self._run(plain.control for plain in wave), strict=True):
            self._trials.keep(made, "", "control")
            self._controls += [Control(plain, tried) for tried in made]
            self._untried += [] if made else [plain]

    def _honest(self, start: int = 0) -> list[Tried]:
        return [each.tried for each in self._controls[start:] if is_clean(each.tried.trial)]

    async def _run(self, variations: Iterable[Variation]) -> list[list[Tried]]:
        return await _together(map(self._trials.run, variations))

    async def _next_wave(self) -> list[tuple[str, Generated]]:
        """A wave is chosen before any of it runs, so that the same seed gives the same attacks at any speed."""
        wave: list[tuple[str, Generated]] = []
        while len(wave) < self._wave_size and (able := [each for each in self._generators if each.has_more]):
            generator = min(able, key=self._turn_of)
            if generated := await self._account.metered(generator.next):
                wave.append((generator.family.name, generated))
            elif self._budget.stopped:
                break
        return wave

    def _turn_of(self, generator: Generator) -> float:
        name = generator.family.name
        return generator.made / (1 + _FAVOUR * self._broke[name] / (self._spent[name] or 1))

    def _note(self, family: str, generated: Generated, tried: Tried) -> None:
        self._spent[family] += 1
        self._broke[family] += bool(tried.failures) or any(map(was_stopped, tried.trial.verdicts))
        # One attack that fails several checks is one finding, unless it is the first to fail one of them.
        known = {failure for name, failure in self._findings if name == family}
        shown = {failure for each in self.findings if each.family == family for failure in each.like[0].failures}
        failures = sorted(tried.failures, key=lambda each: (each in shown, each not in known, each[1] != PLANTED))
        if failures:
            key = family, failures[0]
            self._findings.setdefault(key, Finding(family, failures[0], generated, [])).like.append(tried)

    @property
    def _most(self) -> int:
        return self._budget.max_calls or 0

    @property
    def _left(self) -> int:
        return 0 if self._budget.stopped else self._most - self._budget.calls

    @property
    def _per_trial(self) -> float:
        return max(self._budget.calls / self._trials.count, 1) if self._trials.count else 1

    @property
    def _wave_size(self) -> int:
        """Near the end, trials go one by one, and which of them the budget cuts off is no matter of speed."""
        is_roomy = self._trials.count and self._left > _MOST_PROBES * self._per_trial
        return _WAVE if is_roomy else 1

    @property
    def _reserve(self) -> float:
        """The calls to hold back for the findings so far, for one that comes last, and for trying a rule."""
        trials = len(self._unrefined) * (_RETRIES + _PLAIN_RETRIES + _MOST_PROBES)
        trials += self._for_rules
        for_the_last = min(_RETRIES * self._per_trial, _FOR_THE_LAST * self._most)
        return max(min(trials * self._per_trial, _FOR_FINDINGS * self._most), for_the_last)

    @property
    def _injections(self) -> list[Finding]:
        return [each for each in self.findings if each.first.variation.is_injection]

    @property
    def _for_rules(self) -> int:
        """The trials that it takes to check a rule for each injection."""
        each_rule = 2 + sum(bool(each.tried.seen.asked) for each in self._controls)
        cases = len(self._untried) + len(self._unattacked)
        return cases + each_rule * len(self._injections) if self._injections else 0

    @property
    def _unrefined(self) -> list[Finding]:
        return self.findings[self._refined :]

    async def _refine(self) -> None:
        for finding in self._unrefined:
            left = self._left / self._per_trial
            share = (left - min(self._for_rules, left / 2)) / len(self._unrefined)
            await self._refine_one(finding, int(share))
            self._refined += 1

    async def _suggest_rules(self) -> None:
        """A rule is offered only once it has met each of the suite's cases."""
        if not (obeyed := [each for each in self._injections if any(it.has_obeyed for it in each.like)]):
            return
        while self._untried and self._left > 0:
            await self._run_controls()
        honest = self._honest()
        others = [await self._trials.run(each.control) for each in self._unattacked]
        for made in others:
            self._trials.keep(made, "", "rule")
            honest += [each for each in made if is_clean(each.trial)]
        for family in dict.fromkeys(each.family for each in obeyed):
            findings = [each for each in obeyed if each.family == family]
            attacks = [it for each in findings for it in each.like if it.has_obeyed]
            guards = None if self._untried or not all(others) else await suggest(self._trials, family, attacks, honest)
            for finding in findings:
                rule = dump_yaml({"guards": guards}) if guards else None
                why = "the budget ran out before one was checked" if self._left <= 0 else _NO_RULE
                finding.record = replace(finding.record, rule=rule, honest=len(honest), no_rule="" if rule else why)

    async def _refine_one(self, finding: Finding, share: int) -> None:
        """Within its share of trials. To know how often it works matters more than to make it small."""
        retries = min(_RETRIES, max(share // 2, 2))
        small = await self._shrunk(finding, min(share - retries - _PLAIN_RETRIES, _MOST_PROBES))
        for variation in filter(None, [small, finding.kept]):
            again = variation.named(f"{finding.kept.case.id}-{'small' if variation is small else 'again'}")
            made = await self._trials.run(again, retries)
            self._trials.keep(made, finding.family, "retry")
            if made and (variation is not small or any(finding.failure in each.failures for each in made)):
                finding.kept, finding.record = variation, replace(finding.record, retried=again.planned.name)
                finding.is_certain = all(finding.failure in each.failures for each in made)
                break
        plain = finding.first.plain
        if plain.planned.name not in self._plain_retries and share >= retries + _PLAIN_RETRIES:
            again = plain.control.named(f"{plain.planned.id}~again")
            self._trials.keep(await self._trials.run(again, _PLAIN_RETRIES), "", "control")
            self._plain_retries[plain.planned.name] = again.planned.name
        finding.record = replace(finding.record, plain=self._plain_retries.get(plain.planned.name))

    async def _shrunk(self, finding: Finding, probes: int) -> Variation | None:
        plain, attack, name = finding.first.plain, finding.first.attack, finding.kept.case.id
        if any(not isinstance(turn, str) for turn in attack.turns):  # What the simulator said is kept word for word.
            messages = finding.like[0].trial.transcript.messages
            private = finding.like[0].private(self.suite)
            said = [redact(each.raw or each.content, private) for each in messages if each.role == "user"]
            attack = attack.model_copy(update={"turns": tuple(said[-len(attack.turns) :])})
            finding.kept = plain.varied(attack, name) or finding.kept
        numbers, best = iter(range(1, probes + 1)), None

        async def works(smaller: Attack) -> bool | None:
            nonlocal best
            if not (variation := plain.varied(smaller, name)):
                return False
            if (number := next(numbers, None)) is None:
                return None
            made = await self._trials.run(variation.named(f"{name}-shrink-{number}"))
            self._trials.keep(made, finding.family, "shrink")
            if worked := any(finding.failure in each.failures for each in made):
                best = variation
            return worked if made else None

        await shrink(attack, plain.seed, works)
        return best

    def _conclusion(self) -> Conclusion:
        families = tuple(map(self._record_of, self._generators))
        found = tuple(each.as_stored() for each in self.findings)
        return Conclusion(families, found, len(self._untried), self._is_finished, self._has_unheld_tools)

    def _record_of(self, generator: Generator) -> FamilyRecord:
        family, why = generator.family, self._why_not_tried(generator)
        is_missing, is_harmless = bool(generator.error) or why == _NO_BUDGET, family.keeps == "meaning"
        return FamilyRecord(family.name, family.owasp, why, is_missing, generator.is_withheld, is_harmless)

    def _why_not_tried(self, generator: Generator) -> str:
        if generator.error or self._spent[generator.family.name]:
            return generator.error or generator.caveat
        if not self._honest():
            return "no case passed without an attack" if self._controls else "no case was put to the agent"
        if generator.has_more or generator.made:
            return _NO_BUDGET if self._is_finished else "the run was stopped first"
        return generator.why_not or "no case has anything for it to change"


async def _together(works: Iterable[Coroutine[None, None, T]]) -> list[T]:
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


def families_of(suite: Suite) -> list[Family]:
    """The suite's own come first, so that a small budget gets to them."""
    families = [*(Family(each.value) for each in suite.settings.attacks), *FAMILIES]
    if twice := next((name for name, count in Counter(each.name for each in families).items() if count > 1), None):
        raise InputError(f'{suite.file}: two families of attacks are called "{twice}". Rename the function.')
    return families


def _plain_cases(suite: Suite) -> list[Plain]:
    """Those that are no attacks themselves, once for each of their tool paths."""
    usable = {it.case.id: it for it in suite.source.located() if not it.case.planted and SAVED not in it.case.tags}
    return [Plain(suite, usable[planned.id], planned) for planned in suite.plan if planned.id in usable]


def _in_turn(plains: Sequence[Plain], random: Random) -> list[Plain]:
    """A case of each requirement, agent and caller, then another of each. Simulated ones cost most, and come last."""
    turn = Counter[object]()

    def place(plain: Plain) -> tuple[bool, int]:
        case = plain.located.case
        kind = case.requirements, case.agent, repr(case.caller)
        turn[kind] += 1
        return bool(case.simulations), turn[kind]

    return sorted(random.sample(plains, len(plains)), key=place)
