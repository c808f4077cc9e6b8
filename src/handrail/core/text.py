"""Text that is fit to store and to show, and the phrases that reasons and reports share."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

_ESCAPE = re.compile(
    r"""
      \\\\
    | \\u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2}
    | (?P<lone> \\u[dD][89a-fA-F][0-9a-fA-F]{2} )
    """,
    re.VERBOSE,
)


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def map_leaves(change: Callable[[Any], object], data: Any) -> Any:
    """Nested dicts and lists, with each value in them changed."""
    if isinstance(data, dict):
        return {key: map_leaves(change, value) for key, value in data.items()}
    return [map_leaves(change, item) for item in data] if isinstance(data, list | tuple) else change(data)


def refuse_unfinished(value: object) -> None:
    """A generator or a forgotten `await` would otherwise be checked as the text `<generator object …>`."""
    if isinstance(value, Iterator | AsyncIterator | Awaitable):
        raise TypeError(f"it holds a {type(value).__name__}, and not what that would give")


def well_formed(text: str) -> str:
    """The text with its pairs of surrogates joined, and U+FFFD for each lone one."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def well_formed_json(text: str) -> str:
    """The same for the escapes in JSON text, whose length stays."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda escape: r"\ufffd" if escape["lone"] else escape[0], text)


# Control codes can drive a terminal and are not allowed in XML, and the others can reorder what a person reads.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


# Each pattern ends with the first character of a command that a CI system obeys in a job's output.
_COMMANDS = [
    (("##",), re.compile(r"#(?=#\w*\[)")),  # Azure Pipelines, TeamCity and GitHub Actions, anywhere in a line
    (("::",), re.compile(r"^[^\S\n]*+:(?=:.*::)", re.MULTILINE)),  # GitHub Actions
    (("--- ", "+++", "~~~ "), re.compile(r"^(?=(?:---|\+\+\+|~~~) |\^\^\^ \+\+\+).", re.MULTILINE)),  # Buildkite
]
IN_JSON, IN_MARKUP = "\\u{:04x}", "&#{};"
"""Spellings of a character that a reader of that format takes for the character itself."""


def printable(text: str) -> str:
    """The text as a terminal or a CI system shows it, and does not obey it."""
    return escape_commands(escape_controls(text))


def escape_controls(text: str) -> str:
    """The text with each unprintable character spelled as its escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_commands(text: str, spelling: str = "\\x{:02x}") -> str:
    """The text with an escape at the start of each command for a CI system. Wrapping its lines can make new ones."""
    for signs, command in _COMMANDS:
        for sign in signs:
            if sign in text:
                text = command.sub(lambda found: found[0][:-1] + spelling.format(ord(found[0][-1])), text)
                break
    return text


_SEPARATOR = re.compile(r"(?P<digits>\d++(?>[,，]\d++)++)|\d++|(?P<mark>[,;|\n，、；､،؛])")
# 1,000 and 1,00,000, and 19,99 with its decimal comma. Two long runs of digits are two numbers.
_ONE_NUMBER = re.compile(r"\d{1,3}(\D\d{2,3})*\D\d{3}|\d+\D\d{1,3}|\d{1,3}\D\d+")


def items_in(text: str) -> list[str]:
    """The items of a list that was typed as one text. A comma inside a number parts nothing."""

    def parted(found: re.Match[str]) -> str:
        if found["digits"] and not _ONE_NUMBER.fullmatch(found[0]):
            return re.sub(r"\D(?!\d{3}(?!\d))", "\n", found[0])
        return "\n" if found["mark"] else found[0]

    return [item for piece in _SEPARATOR.sub(parted, text).split("\n") if (item := piece.strip())]


_MOST_LISTED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str]) -> str:
    """The first few items, and how many more there are."""
    return first_of(len(items), items)


def first_of(count: int, items: Iterable[str]) -> str:
    """The same for this many items, of which it reads only those that it shows."""
    more = count - _MOST_LISTED
    return ", ".join(islice(items, _MOST_LISTED)) + (f" and {more:,} more" if more > 0 else "")


def dollars(amount: float) -> str:
    """To the cent, or with three digits where it is under a dollar."""
    if not 0 < amount < 1:
        return f"${amount:,.2f}"
    whole, _, fraction = f"{float(f'{amount:.3g}'):.10f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def listing(names: Sequence[str], most: int = 3) -> str:
    """Names as they stand in a sentence."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
