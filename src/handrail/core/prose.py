"""Words, counted as a person counts them, in time linear in the text's length."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from handrail.core.verdict import Span

ITEM_NUMBER = r"[0-9]{1,2}[.)]"

# Words are found in an outline, which has one byte for each character of the text: `a` for a letter or digit, `c` for
# a character that is a word by itself, a space for what parts words, and `.` for the rest. Counting in it takes a few
# passes in C, where a pattern over the text itself takes many times as long as `str.split`.
_WORD = re.compile(rb"(?:(?<!\.)\.++)?(?:c\.*|a[a.]*)")
_NUMBERED_LINE = re.compile(rf"\n[ \t]*+{ITEM_NUMBER}(?=[ \t])")
_BREAKING_TAG = re.compile(r"</?(?:br|hr|p|div|li|[ou]l|t[rdh]|table|h[1-6])(?:/?>|(?=\s))", re.IGNORECASE)
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_RANGE_DASH = re.compile(r"–(?<=[0-9]–)(?=[$€£]?[0-9])")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "IDEOGRAPHIC")
_STANDS_ALONE = "\0"


@lru_cache(maxsize=8192)
def _stand_in(character: str) -> str:
    """An ASCII character that plays the same part in a word."""
    if character.isspace() or character in "|–—―…，、。！？；：":
        return " "
    if not character.isalnum():
        return "'"
    return _STANDS_ALONE if unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS) else "a"


_OUTLINE_OF_ASCII = ("c" + "".join(map(_stand_in, map(chr, range(1, 128)))).replace("'", ".")).encode().ljust(256)


def _blanked(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _outline(text: str) -> bytes:
    text = _NUMBERED_LINE.sub(_blanked, "\n" + text)[1:]
    if "<" in text:
        text = _BREAKING_TAG.sub(_blanked, text)
    text = text.replace(_STANDS_ALONE, "'").replace("--", "  ").replace("...", ".. ")
    if not text.isascii():
        text = _NON_ASCII.sub(lambda run: "".join(map(_stand_in, run[0])), _RANGE_DASH.sub("-", text))
    return text.encode().translate(_OUTLINE_OF_ASCII)


def count_words(text: str) -> int:
    """The number of `words`, without making them."""
    bare = b" " + _outline(text).translate(None, b".")
    return bare.count(b" a") + (bare.count(b"c") + bare.count(b"ca") if b"c" in bare else 0)


def word_spans(text: str, skip: int = 0) -> Iterator[Span]:
    """Each word, with the punctuation that clings to it. List markers and lone punctuation are not words."""
    return (Span(*word.span(), "word") for word in islice(_WORD.finditer(_outline(text)), skip, None))


def words(text: str) -> list[str]:
    return [text[span.start : span.end] for span in word_spans(text)]


# What starts with an item's number would be taken for a list once it is cut off from its line.
_LAST_WORD_BREAK = re.compile(rf".*\s(?=\S)(?!{ITEM_NUMBER}\s|[0-9]{{1,2}}[.)]?\Z)", re.DOTALL)


def last_word_break(text: str) -> int:
    """The last position after white space where a cut changes no word, whatever follows the text; or else 0."""
    return found.end() if (found := _LAST_WORD_BREAK.match(text)) else 0
