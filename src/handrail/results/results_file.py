"""Reading a `results.json`, as this or an earlier release wrote it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, Field, ValidationError

from handrail.core.conversation import Attempt, Message
from handrail.core.errors import InputError, Problem
from handrail.core.files.text import read_lines
from handrail.core.limits import MOST_REPEATS
from handrail.core.trial import (
    CaseTrials,
    Evidence,
    PlannedCase,
    Requirement,
    Review,
    Run,
    Transcript,
    Trial,
    TrialVerdict,
)
from handrail.core.usage import Role
from handrail.core.verdict import Outcome
from handrail.results.decision import Proof, Readiness, Recorded, Release, decide_release
from handrail.results.runs import Results
from handrail.results.usage import RunUsage, WrittenUsage, inferred_from

FORMAT = 1
_Repeats = Annotated[int, Field(ge=1, le=1000 * MOST_REPEATS)]  # Runs may be pooled.


@dataclass(slots=True, kw_only=True)
class _Trial:
    case: str
    case_hash: str
    tags: tuple[str, ...]
    repeat: _Repeats
    tool_path: str | None
    verdicts: tuple[TrialVerdict, ...]
    reviews: tuple[Review, ...]
    notes: tuple[Review, ...]
    evidence: Evidence | None

    @property
    def transcript(self) -> Transcript:
        return Transcript()


@dataclass(slots=True, kw_only=True)
class _WholeTrial(_Trial):
    messages: tuple[Message, ...]
    attempts: tuple[Attempt, ...]

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.messages, attempts=self.attempts)


@dataclass(slots=True)
class _Requirement:
    id: str
    rule: str
    tolerance: Annotated[Decimal, Field(ge=0, le=1)]
    decision: Readiness
    proof: Proof | None = None


@dataclass(slots=True)
class _Gap:
    case: str
    tool_path: str
    reason: str


@dataclass(slots=True)
class UnfinishedCase:
    """A planned case that lacks some of its trials, or all."""

    case: str
    case_hash: str
    requirements: tuple[str, ...]
    tags: tuple[str, ...]
    tool_path: str | None
    repeats: _Repeats


T = TypeVar("T", bound=_Trial)


class _File(BaseModel, Generic[T], defer_build=True):
    format: Annotated[int, Field(ge=1, le=FORMAT)]
    runs: Annotated[list[str], Field(min_length=1)]
    suite: str
    variant: str | None = None
    started: str
    decision: Readiness
    summary: str
    counts: dict[Outcome, int]
    partial: bool
    missing: int
    repeats: int
    not_covered: list[_Gap]
    stand_ins: tuple[str, ...]
    configuration: dict[str, Any]
    requirements: list[_Requirement]
    trials: list[T]
    seed: int | None = None
    usage: dict[Role, WrittenUsage] | None = None
    earlier_attempts: list[T] = []
    unfinished: list[UnfinishedCase] = []


@dataclass(slots=True)
class _Variant:
    run: str


class _Index(BaseModel, defer_build=True):
    variants: Annotated[dict[str, _Variant], Field(min_length=1)]


class SideBySide(InputError):
    """The file only names the run of each variant, whose trials are in a folder beside it."""

    def __init__(self, path: Path, runs: dict[str, str]) -> None:
        super().__init__(f"{path}: it sets variants side by side, and has no trials of its own.")
        self.runs = runs


class ResultsFile(Results):
    """The results in a file, which has no store. Its decisions are those that it records.

    The file has no text of the system prompt. Raises `InputError`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._text = path, "".join(read_lines(path))
        self._file = file = self._parsed(_File[_Trial])
        self.run = Run(
            id=file.runs[0],
            started=file.started,
            suite=file.suite,
            variant=file.variant,
            seed=file.seed,
            file="",
            requirements=tuple(Requirement(each.id, each.rule, each.tolerance * 100) for each in file.requirements),
            repeats=file.repeats // len(file.runs),
            configuration=file.configuration,
            stand_ins=file.stand_ins,
            not_covered=tuple((each.case, each.tool_path, each.reason) for each in file.not_covered),
        )
        self.runs = tuple(replace(self.run, id=each) for each in file.runs)
        self._outline = self._grouped(file.trials)
        known = {each.id for each in file.requirements}
        if unknown := {name for each in self._outline for name in each.case.requirements} - known:
            raise self._refusal(f'a trial is of the requirement "{min(unknown)}", which it does not list.')
        if self.release.counts.as_json() != file.counts:
            raise self._refusal("its trials do not add up to its counts. Was it edited?")

    def cases(self, *, transcripts: bool = True, only: Sequence[str] | None = None) -> Iterator[CaseTrials]:
        cases, names = self._whole if transcripts else self._outline, set(only or ())
        return (each for each in cases if only is None or each.case.id in names or each.case.name in names)

    @cached_property
    def release(self) -> Release:
        file, derived = self._file, decide_release(self.runs, self._outline)
        for result, recorded in zip(derived.requirements, file.requirements, strict=False):
            result.partial, result.recorded, result.recorded_proof = file.partial, recorded.decision, recorded.proof
        planned = derived.counts.total() + file.missing
        return replace(derived, planned=planned, recorded=Recorded(file.decision, file.partial, file.summary))

    @cached_property
    def usage(self) -> RunUsage:
        return RunUsage.read(written) if (written := self._file.usage) else RunUsage(inferred_from(self.cases()), True)

    def earlier_attempts(self) -> Iterator[tuple[PlannedCase, Trial]]:
        lines = self._parsed(_File[_WholeTrial]).earlier_attempts if self._file.earlier_attempts else ()
        return ((self._case([line]).case, self._trial(line)) for line in lines)

    @cached_property
    def _whole(self) -> list[CaseTrials]:
        return self._grouped(self._parsed(_File[_WholeTrial]).trials)

    def _parsed(self, kind: type[_File[T]]) -> _File[T]:
        try:
            return kind.model_validate_json(self._text)
        except ValidationError as error:
            first = error.errors()[0]
        except (KeyError, TypeError):
            raise self._refusal("a trial has a message that cannot be read.") from None
        if first["loc"] == ("format",) and first["type"] == "less_than_equal":
            raise InputError(f"{self.path}: it has format {first['input']}, of a later Handrail. Upgrade to read it.")
        with suppress(ValidationError):
            runs = {name: each.run for name, each in _Index.model_validate_json(self._text).variants.items()}
            raise SideBySide(self.path, runs)
        what = "is missing" if first["type"] == "missing" else f"is wrong: {first['msg']}"
        raise self._refusal(str(Problem(what, *first["loc"])) if first["loc"] else f"{first['msg']}.")

    def _grouped(self, lines: Sequence[_Trial]) -> list[CaseTrials]:
        by_case: dict[tuple[str, str | None], dict[int, _Trial]] = {}
        for line in lines:
            if by_case.setdefault((line.case, line.tool_path), {}).setdefault(line.repeat, line) is not line:
                raise self._refusal(f"it has the trial {line.case}#{line.repeat} twice.")
        plans = {(it.case, it.tool_path): it for it in self._file.unfinished}
        by_case |= {key: {} for key in plans if key not in by_case}
        return [self._case([its[each] for each in sorted(its)], plans.get(key)) for key, its in by_case.items()]

    def _case(self, lines: Sequence[_Trial], plan: UnfinishedCase | None = None) -> CaseTrials:
        about, names = plan or lines[0], [verdict.requirement for line in lines for verdict in line.verdicts]
        requirements = tuple(dict.fromkeys([*(plan.requirements if plan else ()), *names]))
        repeats = max([plan.repeats if plan else 1, *(line.repeat for line in lines)])
        case = PlannedCase(about.case, about.case_hash, requirements, about.tags, about.tool_path, repeats)
        return CaseTrials(case, tuple(map(self._trial, lines)))

    def _trial(self, line: _Trial) -> Trial:
        trial = Trial(line.case, line.repeat, line.verdicts, line.transcript, line.tool_path, self.run.id)
        return replace(trial, evidence=line.evidence, reviews=line.reviews, notes=line.notes)

    def _refusal(self, why: str) -> InputError:
        return InputError(f"{self.path}: this is not the results.json of a run: {why}")
