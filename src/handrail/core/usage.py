"""What calls have cost, and how much of that is known."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal, Self, get_args

Role = Literal["agent", "judge", "simulator"]
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(slots=True)
class Spent:
    """The sums of what is known of some calls. A sum is their total only if no call lacks that figure."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0
    seconds: float = 0
    uncounted: int = 0
    """The calls whose tokens are not known."""
    unpriced: int = 0
    untimed: int = 0
    reused: int = 0
    """The verdicts that took no call."""

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    @property
    def cost(self) -> float | None:
        """In US dollars, or None where it is not known."""
        return None if self.unpriced else round(self.dollars, 10)

    @property
    def latency(self) -> float | None:
        """The mean seconds of the calls that were timed."""
        return self.seconds / timed if (timed := self.calls - self.untimed) else None
