"""A script, as far as it matters to what the script touches."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class Expansion:
    """A part of a word that gets its value when the command runs."""

    quoted: bool
    variable: str = ""
    script: "Script | None" = None
    is_pipe: bool = False
    """A process substitution, whose value names a pipe."""
    trim: str = ""
    """What follows the variable's name in `${file%.py}` or `${file##*/}`."""


@dataclass(slots=True)
class Word:
    source: str
    parts: list[str | Expansion]
    """In the text parts, a backslash stands before each special character that was quoted."""


@dataclass(slots=True)
class Redirect:
    operator: str
    """With its descriptor, as in `2>`. A here-document is `<<`, and its body is the target."""
    target: Word


@dataclass(slots=True)
class Command:
    words: list[Word]
    redirects: list[Redirect] = field(default_factory=list)


@dataclass(slots=True)
class Block:
    """Braces or a subshell, which run their one script. Any other block runs any of its scripts, or none."""

    kind: Literal["braces", "subshell", "branches", "loop"]
    scripts: list["Script"]
    words: list[Word] = field(default_factory=list)
    """What a loop goes over, or what a `case` compares."""
    variable: str = ""
    keyword: str = ""
    """The word that it starts with, such as `while` or `until`."""
    redirects: list[Redirect] = field(default_factory=list)


Script = list[Command | Block | str]
"""Statements, with the operators between them: `|`, `&&`, `||`, `;` and `&`."""
