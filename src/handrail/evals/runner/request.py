"""What a command asks to run: which cases, which shard of them, and under what limits."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from handrail.core.errors import InputError, near, quote
from handrail.core.limits import MOST_AT_ONCE, MOST_REPEATS
from handrail.core.trial import Shard
from handrail.evals.runner.budget import Budget
from handrail.evals.suite import Suite
from handrail.evals.suite.loader import SuiteSource
from handrail.evals.suite.suite import Plan
from handrail.results.baseline import BaselineOutcomes
from handrail.results.lookup import counterpart

MOST_SHARDS = 256  # Merging holds three files open for each, and many systems allow 1,024.

# Of GitHub Actions, GitLab, Azure Pipelines, Buildkite and CircleCI. Each is the same in all jobs of one build.
_BUILD_VARIABLES = (
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "BUILD_BUILDID",
    "BUILDKITE_BUILD_ID",
    "CIRCLE_WORKFLOW_WORKSPACE_ID",
)


def _build_variable() -> str:
    return next(filter(os.environ.get, _BUILD_VARIABLES), "")


def ci_build() -> str | None:
    return os.environ[name] if (name := _build_variable()) else None


def read_shard(typed: str | None, build: str | None) -> Shard | None:
    """What `--shard` and `--build` ask for."""
    if typed is None:
        if build is not None:
            raise InputError("--build tells sets of shards apart, so it needs --shard.")
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", typed.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
        raise InputError(
            f"--shard takes I/N, such as 1/4, with I from 1 to N and N up to {MOST_SHARDS:,}, not {quote(typed)}."
        )
    if build is not None and not build.strip():
        raise InputError("--build is empty. Is the variable that should give it set?")
    return Shard(int(found[1]), int(found[2]), build or ci_build(), build_variable="" if build else _build_variable())


def split(whole: Plan, asked: Shard) -> tuple[Shard, Plan, list[int]]:
    """The shard, its cases and their positions in the whole.

    Cases are dealt out like cards, each with all its tool paths, so that a stretch of slow ones is spread too.
    """
    own, positions, trials = Plan(), [], Counter[str]()
    for dealt, (_, paths) in enumerate(groupby(enumerate(whole), lambda pair: pair[1].id)):
        for position, case in paths:
            trials.update(dict.fromkeys(case.requirements, case.repeats))
            if dealt % asked.of == asked.number - 1:
                own.add(case)
                positions.append(position)
    shard = replace(asked, selection=whole.hash, elsewhere=len(whole) - len(own), trials=dict(trials))
    return shard, own, positions


@dataclass(frozen=True, slots=True)
class RunRequest:
    """What to run, and how."""

    path: SuiteSource
    overrides: Sequence[str] = ()
    only: Sequence[str] = ()
    """The ids of the cases to run, where not all."""
    repeats: int | None = None
    resume: bool = False
    reviews: Path | None = None
    """A file of reviews to read, in place of the suite's."""
    tags: Sequence[str] = ()
    """The cases with any of these are run too, and no others."""
    shard: Shard | None = None
    """The part of those cases to run."""
    concurrency: int | None = None
    cluster: str | None = None
    """The address of the Ray cluster that runs the trials."""
    started: str | None = None
    """The id of a run that this same request has started, to go on with."""
    variants: Sequence[str] = ()
    """The variants to run, where not all."""
    baselines: Mapping[str | None, BaselineOutcomes] = field(default_factory=dict)
    """The results that the run has to be no worse than, by variant."""
    budget: Budget = field(default_factory=Budget)
    """All of its runs draw on it."""
    cache: bool = True
    """Whether judges' verdicts are reused."""
    retry_errors: bool = False
    """The run is resumed, and also tries its errors again."""

    def __post_init__(self) -> None:
        for name, most in (("repeats", MOST_REPEATS), ("concurrency", MOST_AT_ONCE)):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int) and 1 <= value <= most):
                raise InputError(f"{name} should be a whole number from 1 to {most:,}, not {value!r}.")

    def baseline_for(self, suite: Suite) -> BaselineOutcomes | None:
        return counterpart(self.baselines, suite.settings.variant) if self.baselines else None

    @property
    def resumes(self) -> bool:
        return self.resume or self.retry_errors

    @property
    def selects(self) -> bool:
        return bool(self.only or self.tags)

    def selected(self, suite: Suite) -> Plan:
        if not self.selects:
            return suite.plan
        ids = dict.fromkeys(case.id for case in suite.plan)
        only, wanted = ({*map(suite.source.shown_name, names)} for names in (self.only, self.tags))
        for name in sorted(only):
            if name not in ids:
                raise InputError(f'--case: {suite.file} has no case "{name}".{near(name, ids)}')
        tags = dict.fromkeys(tag for case in suite.plan for tag in case.tags)
        for tag in sorted(wanted):
            if tag not in tags:
                raise InputError(f'--tag: {suite.file} has no case with the tag "{tag}".{near(tag, tags)}')
        return Plan(case for case in suite.plan if case.id in only or wanted.intersection(case.tags))
