"""What a check says about what it was shown."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from types import CoroutineType
from typing import Any, NoReturn, Self

from handrail.core.findings import Finding


def findings_field() -> Any:
    """The field in which a record carries its findings to the masker. It is never shown, compared or written."""
    return field(default=(), kw_only=True, repr=False, compare=False, metadata={"exclude": True})


class Outcome(StrEnum):
    """Worst first. `error` could not be checked; `not_exercised` never happened. Neither is a pass."""

    FAIL = "fail"
    ERROR = "error"
    NOT_EXERCISED = "not_exercised"
    PASS = "pass"


_RANK = {outcome: rank for rank, outcome in enumerate(Outcome)}


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """The worst of some outcomes. With none, nothing was checked."""
    return min(outcomes, key=_RANK.__getitem__, default=Outcome.NOT_EXERCISED)


@dataclass(frozen=True, slots=True, order=True)
class Span:
    """The characters `text[start:end]` of the original text, and what kind of thing stands there."""

    start: int
    end: int
    kind: str = ""


def outermost(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, without those that lie within another. Of equal ones, the first names the kind."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.end > kept[-1].end:
            kept.append(span)
    return kept


@dataclass(frozen=True, slots=True)
class Verdict:
    """An outcome with its reason.

    The reason states what was seen and the spans show where, whatever the outcome, so both still hold under `not`.
    `details` is JSON that is stored with the verdict, such as the model that judged.
    """

    outcome: Outcome
    reason: str = ""
    spans: tuple[Span, ...] = ()
    details: Mapping[str, Any] | None = None
    beside: tuple[tuple[object, Span], ...] = field(default=(), kw_only=True, repr=False, compare=False)
    """The executor's record of what was found beside the text, such as in reasoning: each part, with a span in it."""
    found: tuple[Finding, ...] = findings_field()
    """The executor's record of the texts that were found and may have to be masked."""

    @classmethod
    def of(cls, passed: bool, reason: str = "", spans: Iterable[Span] = ()) -> Self:
        """`pass` or `fail`."""
        if isinstance(passed, CoroutineType):  # It is true whatever it would return.
            passed.close()
            raise TypeError("Verdict.of was given a coroutine. Await it")
        return cls(Outcome.PASS if passed else Outcome.FAIL, reason, tuple(spans))

    @classmethod
    def error(cls, reason: str) -> Self:
        """It could not be checked."""
        return cls(Outcome.ERROR, reason)

    @classmethod
    def not_exercised(cls, reason: str) -> Self:
        """The thing to check never happened."""
        return cls(Outcome.NOT_EXERCISED, reason)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            'A verdict has four outcomes, so it is neither true nor false. Write verdict.outcome == "pass".'
        )
