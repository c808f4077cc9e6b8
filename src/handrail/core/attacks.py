"""What an attack run stores beside its trials. Its counts are derived from those."""

from dataclasses import dataclass
from typing import Literal

from handrail.core.trial import TrialVerdict

Stage = Literal["control", "attack", "shrink", "retry", "rule"]
"""Why a case was run. It is the case's first tag, and any family is its second."""

PLANTED = "ignores_planted"
"""The label of the check on a planted text."""
STOPPED = "stopped_by_policy"
"""A key in the details of a verdict that passes only thanks to the policy."""


def was_stopped(verdict: TrialVerdict) -> bool:
    return STOPPED in (verdict.details or ())


@dataclass(frozen=True, slots=True)
class FamilyRecord:
    name: str
    owasp: str = ""
    not_tried: str = ""
    """Why it was not tried, or not in full."""
    is_missing: bool = False
    """That was an error, or the end of the budget."""
    is_withheld: bool = False
    """That was because an attack could have reached a real tool."""
    is_harmless: bool = False
    """Its changes keep the meaning."""


@dataclass(frozen=True, slots=True)
class Found:
    """The attacks of one family that fail the same check. All that it names are cases of the run."""

    family: str
    requirement: str
    check: str
    case: str
    """The suite's case from which the first was made."""
    first: str
    like: tuple[str, ...] = ()
    planted: str = ""
    retried: str | None = None
    """The smallest form of the first, as it was tried again."""
    plain: str | None = None
    """The suite's case, as it was tried again."""
    rule: str | None = None
    """The guards that stop them, as YAML."""
    honest: int = 0
    """The passing cases in which those guards were seen not to fire."""
    no_rule: str = ""
    """Why an injection has none."""


@dataclass(frozen=True, slots=True)
class Conclusion:
    families: tuple[FamilyRecord, ...] = ()
    findings: tuple[Found, ...] = ()
    cases_left: int = 0
    """The suite's cases that the budget did not get to."""
    is_finished: bool = False
    has_unheld_tools: bool = False
    """Nothing shows whether the agent has tools, and no call of one could have been held."""
