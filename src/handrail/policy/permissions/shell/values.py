"""What is known of a variable's value, or of what a command prints, before anything runs."""

from typing import NamedTuple

# No command and no file's name holds these halves of a character.
NUMBER, HASH = "\ud800", "\ud801"
"""In a text, these stand for digits, and for the id of a commit or a container."""


class Value(NamedTuple):
    """One of some texts."""

    texts: tuple[str, ...]
    is_list: bool = False
    """Any of the texts, in any order, one to a line. There may be none only if "" is among them."""


class Listed(str):
    """An argument from a list. Others from that list may stand in its place, or none."""

    __slots__ = ()


class Unknown(str):
    """A word that puts a call in doubt, such as one that stands as it was written for a value that is not known."""

    __slots__ = ()


class Text(str):
    """An argument that its program takes for no path, such as a message or a pattern."""

    __slots__ = ()


class Name(str):
    """A path that its program looks up and does not open."""

    __slots__ = ()
