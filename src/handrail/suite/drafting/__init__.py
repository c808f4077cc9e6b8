"""From a system prompt to a first suite, since every instruction in it is a promise."""

from handrail.suite.drafting.author import Author
from handrail.suite.drafting.writing import draft_suite

__all__ = ["Author", "draft_suite"]
