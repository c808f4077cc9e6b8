"""Halves of a character, as when a program cuts text in an emoji. They could be neither stored nor sent."""

import re

_ESCAPE = re.compile(
    r"""
      \\\\
    | \\u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2}
    | (?P<lone> \\u[dD][89a-fA-F][0-9a-fA-F]{2} )
    """,
    re.VERBOSE,
)


def well_formed(text: str) -> str:
    """The text with its pairs of surrogates joined, and U+FFFD for each lone one."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def well_formed_json(text: str) -> str:
    """The same for the escapes in JSON text, whose length stays."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda escape: r"\ufffd" if escape["lone"] else escape[0], text)
