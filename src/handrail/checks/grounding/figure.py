"""A figure in a text: what it gives as a source, and what it needs in a reply."""

from collections.abc import Container, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

Kind = Literal["amount", "percentage", "date", "identifier", "period"]

Fact = tuple[object, ...]
"""Something known, whatever its spelling, such as `("percentage", 15)`."""


@dataclass(frozen=True, slots=True)
class Figure:
    """A figure can stand in a source or in a reply, so it says both what it gives and what it needs."""

    start: int
    end: int
    kind: Kind | None = None
    """None for what is read but never checked, such as the 3 of "3 steps"."""
    gives: tuple[Fact, ...] = ()
    needs: tuple[Set[Fact], ...] = ()
    """Any one of these sets of facts grounds it."""
    value: Decimal | None = None
    """For arithmetic."""
    unit: str = ""

    def rests_on(self, facts: Container[Fact]) -> bool:
        return any(all(fact in facts for fact in need) for need in self.needs)


def one_of(*facts: Fact) -> tuple[Set[Fact], ...]:
    return tuple({fact} for fact in facts)


def phone_fact(digits: str) -> Fact:
    """The last nine digits tell a phone number, with or without its country code or leading zero."""
    return ("phone", digits[-9:])


# Not \w or \b: an underscore may be Markdown, and Chinese puts no space around a number.
EDGE_BEFORE = r"(?<![a-zà-öø-ɏ\d])"
EDGE_AFTER = r"(?![a-zà-öø-ɏ\d])"
FILLER = r"""[\s:=*_"'`(|~>]{0,8}+"""
"""The punctuation and markup between a label and its value."""
