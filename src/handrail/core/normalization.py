"""Text as it looks to a reader, so that an odd spelling hides nothing, with the way back to the original."""

import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from handrail.core.scanner import is_break, to_bytes, to_text
from handrail.core.verdict import Span

_LOOK_ALIKES = {
    odd: plain
    for odds, plains in [
        ("АВЕЅІЈКМНОРСТУХҮԚԜӀ", "ABESIJKMHOPCTYXYQWI"),  # Cyrillic
        ("асԁеһіјӏорԛѕԝхуүк", "acdehijlopqswxyyk"),
        ("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧϹ", "ABEZHIKMNOPTYXC"),  # Greek
        ("αεικνορυχγϲϳς", "aeikvopuxycjσ"),
        ("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢɑɡİ", "abcdefghijklmnoprstuvwyzagI"),  # Latin
        ("‘’ʼ‐‑‒–−", "'''-----"),
        ("ßẞ", ["ss", "SS"]),
    ]
    for odd, plain in zip(odds, plains, strict=True)
}

_UNSEEN = frozenset(
    map(
        chr,
        [
            *range(0x0332, 0x0339),  # lines under and through a letter
            *range(0xFE00, 0xFE10),  # variation selectors
            *range(0xE0100, 0xE01F0),
            *(0x034F, 0x0640, 0x115F, 0x1160, 0x3164, 0xFFA0),  # the grapheme joiner, tatweel and Hangul fillers
        ],
    )
)

_ASCII = bytes(range(128))
_FEW = 24  # Up to this many different characters, a pass for each is quicker than one pass of str.translate.


@lru_cache(maxsize=1 << 14)
def fold(character: str) -> str:
    """The plain spelling of a character, which may be empty or longer. Case and accents are kept.

    A break stays one break, and nothing else becomes one, so a text and its folding can be cut at the same positions.
    """
    if character.isascii():
        return character
    if is_break(character):
        return " " if character.isspace() else character
    category = unicodedata.category(character)
    if category == "Cf" or character in _UNSEEN:
        return ""
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if character in _LOOK_ALIKES:
        return _LOOK_ALIKES[character]
    parts = unicodedata.normalize("NFKD", character)
    # Spelled out, a sign such as ™ or ² would become part of the word before it.
    is_sign = category == "No" or (category == "So" and len(parts) > 1)
    if parts == character or is_sign or any(map(is_break, parts)):
        return character
    return "".join(map(fold, parts))


@lru_cache(maxsize=1 << 14)
def _width(character: str) -> int:
    return len(to_bytes(fold(character)))


class Folded:
    """A text with every character folded, as UTF-8 in `data`. `written` is the text as it was."""

    __slots__ = ("_ends", "_text", "data", "written")

    def __init__(self, text: str) -> None:
        self._text = text
        self._ends: Sequence[int] = ()
        if text.isascii():
            self.data = self.written = text.encode()
            return
        self.written = to_bytes(text)
        odd = [each for each in set(to_text(self.written.translate(None, _ASCII))) if fold(each) != each]
        if len(odd) > _FEW:
            text = text.translate({ord(each): fold(each) for each in odd})
        else:
            for each in odd:
                text = text.replace(each, fold(each))
        self.data = to_bytes(text) if odd else self.written

    def span(self, start: int, end: int, kind: str) -> Span:
        """Where `data[start:end]` stands in the original."""
        if self._text.isascii():
            return Span(start, end, kind)
        return Span(bisect_right(self._character_ends(), start), self.length(end), kind)

    def length(self, end: int) -> int:
        """How many characters of the original it took to make `data[:end]`."""
        if not end or self._text.isascii():
            return end
        return bisect_left(self._character_ends(), end) + 1

    def _character_ends(self) -> Sequence[int]:
        if not self._ends:
            self._ends = array("L", accumulate(map(_width, self._text)))
        return self._ends


def without_underscores(data: bytes) -> bytes:
    """To RE2 an underscore is a letter, and _emphasis_ would hide a word."""
    return data.replace(b"_", b"-")
