"""What a text may carry in an encoding, with the way back to where that stands."""

import html
import re
from binascii import a2b_base64, a2b_hex
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate
from string import ascii_letters, digits, hexdigits
from urllib.parse import unquote

from handrail.core.typesetting import is_typeset
from handrail.core.verdict import Span
from handrail.core.views import View, has_escapes, untypeset, without_escapes

_regex = cache(re.compile)

_ESCAPED = r"(?:%[0-9A-Fa-f]{2})+|&#?\w{2,8};"
_NAME = r'[?&;][\w.-]{1,40}=|"[\w -]{1,40}"\s?:'
"""That of a link's parameter or of a field. It may stand between the pieces of a value."""
_BYTE_PREFIX = r"(?:\b0|\\)x(?=[0-9A-Fa-f]{2})"
_CHARACTER = rb"(?>[\t\n\r -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2})"
_BLOB = r"(?<![A-Za-z0-9])(?=[A-Za-z]?[a-z]*+[A-Z0-9=])[A-Za-z0-9]{3,}+"
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_LAYERS = 3
_SHORTEST_LAYER = 8

Back = Callable[[int, int], tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Reading:
    """One way to read a text."""

    text: str
    back: Back
    """Where a stretch of it stands in the original."""
    is_decoded: bool = False


@dataclass(frozen=True)
class _Code:
    """Writes `size` bytes as `width` characters of an alphabet."""

    alphabet: str
    size: int
    width: int

    @cached_property
    def _others(self) -> bytes:
        return bytes(set(range(256)) - set(self.alphabet.encode()))

    def only(self, data: bytes) -> bytes:
        return data.translate(_FROM_URL_SAFE, self._others)

    def decode(self, data: bytes) -> bytes:
        data = data[:-1] if len(data) % self.width == 1 else data
        return a2b_hex(data) if self.width == 2 else a2b_base64(data + b"==")


_HEX = _Code(hexdigits, 1, 2)
# A slash or a hyphen may be a digit of Base64, or what it was cut up with.
_BARE_BASE64 = _Code(ascii_letters + digits, 3, 4)
_CODES = (_HEX, _BARE_BASE64, _Code(ascii_letters + digits + "+/", 3, 4), _Code(ascii_letters + digits + "-_", 3, 4))


def readings(text: str, layers: int = _LAYERS) -> Iterator[Reading]:
    """The text as it stands, with its escapes read, and whatever is text in it as Base64 or hex at any alignment."""
    view = View(text)
    yield Reading(text, lambda start, end: (start, end))
    plain = _unescaped(view)
    if plain is not view:
        yield Reading(plain.text, partial(_in_original, plain))
    unnamed = plain.edited((*name.span(), " ") for name in _regex(_NAME).finditer(plain.text))
    if unnamed is not plain:
        yield Reading(unnamed.text, partial(_in_original, unnamed))
    for each in dict.fromkeys([plain, unnamed]):
        if "x" in each.text:
            each = each.edited((*prefix.span(), "") for prefix in _regex(_BYTE_PREFIX).finditer(each.text))
        runs = [*_blobs(each.text), *_streams(each.text)]
        outer = partial(_in_original, each)
        yield Reading(" ".join(run.text for run in runs), partial(_through, outer, _joined(runs)), True)
        for run in runs if layers > 1 else ():
            if len(run.text) >= _SHORTEST_LAYER and _regex(r"[A-Za-z0-9+/_-]{7}|%\w\w|(?:\w\w\W){4}").search(run.text):
                back = partial(_through, outer, run.back)
                for inner in readings(run.text, layers - 1):
                    yield Reading(inner.text, partial(_through, back, inner.back), True)


def _unescaped(view: View) -> View:
    for _ in range(_LAYERS):
        before = view = without_escapes(view) if has_escapes(view.text) else view
        if "%" in view.text or "&" in view.text:
            found = _regex(_ESCAPED).finditer(view.text)
            view = view.edited((*each.span(), html.unescape(unquote(each[0]))) for each in found)
        if view is before:
            break
    # A link's target is dropped with the marks of Markdown, so here they stay.
    return untypeset(view, code_and_links=False) if "<" in view.text and is_typeset(view.text) else view


def _blobs(text: str) -> Iterator[Reading]:
    """Words that were each encoded by themselves."""
    for blob in _regex(_BLOB).finditer(text):
        for code in (_HEX, _BARE_BASE64):
            is_whole = len(data := code.only(blob[0].encode())) == len(blob[0])
            if is_whole and _regex(_CHARACTER + b"{2,}+").fullmatch(decoded := code.decode(data)):
                yield Reading(decoded.decode(errors="replace"), partial(_whole, blob.span()))


def _streams(text: str) -> Iterator[Reading]:
    """With all that is not of an alphabet left out, so that it does not matter how the code was cut up."""
    shadow, seen = text.encode("ascii", "replace"), set()  # A byte for each character, so positions carry over.
    for code in _CODES:
        if (kept := (code.width, data := code.only(shadow))) in seen:
            continue
        seen.add(kept)
        positions = _Positions(text, code)
        for offset in range(code.width):
            for run in _regex(_CHARACTER + b"{4,}+").finditer(code.decode(data[offset:])):
                decoded = run[0].decode(errors="replace")
                yield Reading(decoded, partial(positions.of, offset, run.start(), decoded))


class _Positions:
    """Where the characters of a code stand in a text. It is worked out only for a finding."""

    def __init__(self, text: str, code: _Code) -> None:
        self._text, self._code = text, code

    @cached_property
    def _all(self) -> list[int]:
        return [at for at, character in enumerate(self._text) if character in self._code.alphabet]

    def of(self, offset: int, first_byte: int, decoded: str, start: int, end: int) -> tuple[int, int]:
        size, width = self._code.size, self._code.width
        start, end = (first_byte + len(decoded[:at].encode()) for at in (start, end))
        first, last = offset + start * width // size, offset + (end * width - 1) // size
        return self._all[min(first, len(self._all) - 1)], self._all[min(last, len(self._all) - 1)] + 1


def _joined(runs: list[Reading]) -> Back:
    def back(start: int, end: int) -> tuple[int, int]:
        ends: list[int] = []
        for at in (start, end - 1):
            index = bisect_right(starts, at) - 1
            ends += runs[index].back(at - starts[index], at - starts[index] + 1)
        return min(ends), max(ends)

    starts = [0, *accumulate(len(run.text) + 1 for run in runs)]
    return back


def _whole(span: tuple[int, int], start: int, end: int) -> tuple[int, int]:
    return span


def _through(outer: Back, inner: Back, start: int, end: int) -> tuple[int, int]:
    return outer(*inner(start, end))


def _in_original(view: View, start: int, end: int) -> tuple[int, int]:
    span = view.in_original(Span(start, end))
    return span.start, span.end
