"""What only sets a text in type: odd forms of plain characters, and the marks of Markdown, HTML and terminals.

A mark is judged by the word in which it stands, and never by a partner further on, so that a stream can be cut between
words. The few marks that hold white space are listed in `_OPEN`.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from unicodedata import category, normalize

from handrail.core.scanner import STOPS, either, literal

Edit = tuple[int, int, str]
"""The start and the end of a stretch, and what replaces it."""

_regex = cache(re.compile)
_ASCII = bytes(range(128))

# Odd spaces and hyphens, characters with no width, and full-width and mathematical forms other than a sentence's stops.
_ODD = (
    "[\u00a0\u00ad\u2000-\u200b\u200e-\u2011\u202a-\u202f\u2060\u2066-\u2069\u3000\ufeff"
    "\uff02-\uff0b\uff0d-\uff1a\uff1c-\uff1e\uff20-\uff5e\uffe0\uffe1\uffe5\uffe6\U0001d400-\U0001d7ff]"
)
# A full-width stop after a full-width letter or digit is part of that writing, as in １，０００.
_WIDE_STOP = "[！？，；](?<=[０-９Ａ-Ｚａ-ｚ][！？，；])"
_IDEOGRAPH = "[\u2e80-\u2fff\u3001-\ud7ff]"

_BREAK = rf"\s{STOPS}"
_STYLES = "b|strong|i|em|u|s|del|ins|mark|small|big|span|font"
_ATTRIBUTES = r"[ ][^<>\n]{0,200}"
_LABEL = r"""[^\[\]"\n]{1,100}"""
_COLOUR = r"\[[0-9;:]{0,40}"
_TARGET = rf"[^{_BREAK}()]{{1,2000}}"

# Each pattern stands under the character with which it begins. Groups, where it has any, are what is dropped.
_EMPHASIS = {
    "*": rf"""(?x) (?P<opening> \* (?<!\*\*) \*{{0,2}}+ ) (?:
          # Both marks around a word, or around part of one.
          (?!(?<=[0-9]\*)[0-9]) [^*{_BREAK}]{{1,64}}+ (?P<closing>(?P=opening)) (?!\*)
          # Or one that is no mask (j***@shop.test), no bullet and no product.
        | (?![*@])
          (?: (?![{_BREAK}]|\Z) | (?<=[^*{_BREAK}]\*) | (?<=[^*{_BREAK}]\*\*) | (?<=[^*{_BREAK}]\*\*\*) )
          (?! (?:(?<=[A-Za-z0-9]\*)|(?<=[0-9]\*\*)(?=[0-9])|(?<=[A-Za-z0-9]\*\*\*)) [A-Za-z0-9] ) )""",
    "_": rf"""(?x) _ (?: (?<![A-Za-z0-9À-ɏ_./\\@=$-]_) _{{0,2}}+ (?=[^_{_BREAK}])
                       | (?<=[^_{_BREAK}]_) _{{0,2}}+ (?![A-Za-z0-9À-ɏ_/@=({{$-]|\.\w) )""",
    "~": r"~(?<!~~)~(?!~)",
    "<": rf"<(?i:/?(?:{_STYLES})(?:{_ATTRIBUTES})?|br ?/?)>",
    ">": r"(?P<quotation>>(?<=\n>)>*+)(?= )",
    "&": r"&(?:[a-z]{2,8}|#[0-9]{1,6}|#[xX][0-9a-fA-F]{1,5});",
    "\\": r"\\(?<!\\\\)(?=[_*.@$#%&!+-])",
    "{,}": r"(\{)(?<=[0-9]\{),(\})",  # LaTeX's 1{,}000
    "\x1b": rf"\x1b{_COLOUR}[mK]",
}
# These say that something is code or a link, which matters to a check that reads the text and not to one that searches.
_CODE_AND_LINKS = {
    **_EMPHASIS,
    "<": rf"<(?i:/?(?:{_STYLES}|code|kbd|a)(?:{_ATTRIBUTES})?|br ?/?)>",
    "`": r"`(?<!``)`?+(?!`)",
    "[": rf"(?P<opening>\[)(?<![A-Za-z0-9_\]]\[){_LABEL}(?P<closing>\]\({_TARGET}\))",
}
_OPEN = rf"""(?x) (?: <(?i:/?(?:{_STYLES}|code|kbd|a|br)){_ATTRIBUTES}
                    | \x1b(?:{_COLOUR})?
                    | \[{_LABEL}(?:\](?:\((?:{_TARGET})?)?)? ) \Z"""
_LONGEST_OPEN = 2200

CUE = either(_ODD, *map(literal, _CODE_AND_LINKS))
"""An RE2 pattern that occurs in any text that `is_typeset`, and in any with an underscore."""


def is_typeset(text: str) -> bool:
    """False only if neither `odd_characters` nor `marks` finds anything."""
    for first, pattern in _CODE_AND_LINKS.items():
        if first in text and _regex(pattern).search(text):
            return True
    return _has_odd_characters(text)


def odd_characters(text: str, *, unfinished: bool = False) -> Iterator[Edit]:
    """The edits that give plain spaces, hyphens, letters and digits. An `unfinished` text may go on in any script."""
    if _has_odd_characters(text):
        pattern = f"{_ODD}|{_WIDE_STOP}" + ("" if unfinished else f"(?!{_IDEOGRAPH})")
        yield from ((*found.span(), _plain(found[0])) for found in _regex(pattern).finditer(text))


def marks(text: str, *, code_and_links: bool) -> list[Edit]:
    """The edits that drop emphasis, and read HTML's entities and Markdown's escapes."""
    edits: list[Edit] = []
    kinds = 0
    for first, pattern in (_CODE_AND_LINKS if code_and_links else _EMPHASIS).items():
        if first not in text:
            continue
        kinds += 1
        for found in _regex(pattern).finditer(text):
            if not (groups := found.lastindex):
                edits.append((*found.span(), _meaning(found[0])))
            else:
                edits.append((*found.span(1), ""))
                if groups == 2:
                    edits.append((*found.span(2), ""))
    if kinds < 2:
        return edits
    apart: list[Edit] = []
    for edit in sorted(edits):
        if not apart or edit[0] >= apart[-1][1]:
            apart.append(edit)
    return apart


def before_open_mark(text: str) -> int:
    """The length of the text without a last tag or link that may yet be closed."""
    if "<" not in text and "[" not in text and "\x1b" not in text:
        return len(text)
    found = _regex(_OPEN).search(text, max(0, len(text) - _LONGEST_OPEN))
    return found.start() if found else len(text)


def _has_odd_characters(text: str) -> bool:
    # Dropping the ASCII first is several times as fast as searching through it.
    if text.isascii():
        return False
    return _regex(_ODD).search(text.encode(errors="ignore").translate(None, _ASCII).decode()) is not None


@lru_cache(maxsize=2048)
def _plain(character: str) -> str:
    return "" if category(character) == "Cf" else normalize("NFKC", character).replace("\u2010", "-")


@lru_cache(maxsize=1024)
def _meaning(mark: str) -> str:
    if mark.startswith("&"):
        from html import unescape

        return str(_regex(_ODD).sub(lambda found: _plain(found[0]), unescape(mark)))
    return "\n" if mark[:3].lower() == "<br" else ""
