"""A suite before it is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from handrail.files import Document


@dataclass(frozen=True, slots=True)
class SuiteData:
    """What a suite file spells, or what another tool's project comes to."""

    document: Document
    policies: Mapping[str, Document] = field(default_factory=dict)
    """The policies that it names which are in no file."""
    left_out: int = 0
