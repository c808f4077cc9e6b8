"""A requirement as a suite file spells it."""

import re
from decimal import Decimal
from typing import Annotated, Self

from pydantic import PlainValidator, PositiveInt, WithJsonSchema, model_validator

from handrail.core.check import Check
from handrail.core.problems import Problem
from handrail.core.registry import find_kind
from handrail.core.settings import Many, Settings
from handrail.core.trial import Requirement

IMPLICIT = Requirement("case-expectations", "Each case that names no requirement meets its `expect`.", Decimal(0))

_NAMED = {"zero": Decimal(0), "0": Decimal(0), "low": Decimal(5), "moderate": Decimal(15)}
_PERCENTAGE = r"(\d+(?:\.\d+)?|\.\d+)\s*%"


def _tolerance(value: object) -> Decimal:
    spelling = str(value).strip().lower()
    if spelling in _NAMED:
        return _NAMED[spelling]
    if (match := re.fullmatch(_PERCENTAGE, spelling)) and Decimal(match[1]) <= 100:
        return Decimal(match[1])
    # A bare 0.5 could be half of the trials or half of one percent, so the sign is needed.
    raise Problem(f"should be zero, low, moderate or a percentage with its sign, such as 2.5%, not {value!r}")


Tolerance = Annotated[
    Decimal,
    PlainValidator(_tolerance),
    WithJsonSchema({"anyOf": [{"enum": ["zero", "low", "moderate", 0]}, {"type": "string", "pattern": _PERCENTAGE}]}),
]


class RequirementSettings(Settings):
    """A rule that the agent must keep."""

    rule: str = ""
    """The rule in plain words, for reports."""
    tolerance: Tolerance = Decimal(0)
    """The share of trials that may fail: zero, low (5%), moderate (15%) or any percentage."""
    checks: Many[Check] = ()
    """Checks that must hold in each of its cases."""
    turn: PositiveInt | None = None
    """Its checks are shown this turn alone."""
    everywhere: bool = False
    """Every case belongs to it, and not only those that name it."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if self.everywhere and not self.checks:
            raise Problem('applies everywhere, so it needs "checks" of its own', key="everywhere")
        return self

    @classmethod
    def advice(cls, key: str) -> str:
        return ' It is a check, so it belongs in the list under "checks".' if find_kind(key) else super().advice(key)
