"""What a run keeps of its baseline, so that its decision can be derived again when the baseline is gone."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True, slots=True)
class CaseOutcomes:
    """How a case fared in one run."""

    hash: str
    checks: Mapping[str, Mapping[str, str]]
    """By requirement and check hash, the initial of each repeat's outcome. The trial's own errors have no hash."""


@dataclass(frozen=True, slots=True)
class Baseline:
    """The run that another has to be no worse than. Its outcomes are kept with each planned case."""

    run: str
    tolerances: Mapping[str, Decimal]
    partial: bool = False
    """It is incomplete or left cases out, so a case that it lacks may not be new."""
    removed: tuple[str, ...] = ()
    """Its cases that the later suite no longer has."""
    stand_ins: tuple[str, ...] = ()
