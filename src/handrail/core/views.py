r"""The views in which the executor shows a text to a check, each with the way back to the original.

In JSON, `\n` joins the next word and `\u00e9` hides a letter. Emphasis parts a phrase. A text that comes in pieces is
joined by one client and kept apart by another. And some models write their thoughts in front of their reply.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from handrail.core import typesetting
from handrail.core.scanner import either, literal
from handrail.core.typesetting import Edit
from handrail.core.verdict import Span

_CODE = r"""(?P<code>
      [bfnrt/{more}]
    | u (?i: d[89ab][0-9a-f]{{2}} ) {backslash} u (?i: d[c-f][0-9a-f]{{2}} )  # one character in two halves
    | u (?i: [0-9a-f]{{4}} )
)"""
_ESCAPE = re.compile(r"\\" + _CODE.format(more=r'\\"', backslash=r"\\"), re.VERBOSE)
# JSON inside a JSON string doubles each backslash.
_NESTED_ESCAPE = re.compile(r"\\ (?<!\\\\) \\*+" + _CODE.format(more='"', backslash=r"\\++"), re.VERBOSE)
_OPEN_ESCAPE = re.compile(r"(?<!\\)(?:\\++u[dD][89abAB]\w\w)?(?:\\++(?:u\w{0,4})?)?\Z")

_OPENS_AS_JSON = re.compile(r"\s*(?:[{\[]|```json)")
_AROUND_THOUGHTS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "reasoning")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_BEFORE_THOUGHTS = tuple(_AROUND_THOUGHTS)
_THINKING = re.compile(
    "|".join(rf"\s*{re.escape(start)}.*?(?:{re.escape(end)}\s*|\Z)" for start, end in _AROUND_THOUGHTS.items()),
    re.DOTALL,
)
# A chat template may open the thoughts itself, and a server may drop the special tokens around gpt-oss's last channel.
# A reply that only speaks of the tag has it in quotes or as code.
_AFTER_THINKING = re.compile(r"""(?<!["'`])(?:</think>|assistantfinal)\s*""")

CUE = either(typesetting.CUE, literal("\\"), "think>", "assistantfinal", *map(literal, _AROUND_THOUGHTS))
"""An RE2 pattern. A text without it `is_plain`."""


class View:
    """A text with some stretches replaced."""

    def __init__(self, text: str, edits: Iterable[Edit] = (), parent: "View | None" = None) -> None:
        self._edits, self._parent = list(edits), parent
        pieces, position = list[str](), 0
        for start, end, replacement in self._edits:
            pieces += text[position:start], replacement
            position = end
        self.text = "".join([*pieces, text[position:]]) if pieces else text

    def edited(self, edits: Iterable[Edit]) -> "View":
        return View(self.text, edits, self) if (edits := list(edits)) else self

    def in_original(self, span: Span) -> Span:
        """Where a span stands in the original. It takes in the whole of any replacement that it touches."""
        starts, ends = self._replacements
        start, end = span.start, span.end
        if before := bisect_right(ends, start):
            start += self._edits[before - 1][1] - ends[before - 1]
        if before < len(starts) and starts[before] < span.start:
            start = self._edits[before][0]
        if begun := bisect_left(starts, end):
            end = self._edits[begun - 1][1] + max(end - ends[begun - 1], 0)
        span = Span(start, max(start, end), span.kind)
        return self._parent.in_original(span) if self._parent else span

    @cached_property
    def _replacements(self) -> tuple[list[int], list[int]]:
        """Where each starts and ends in this view."""
        starts, ends, shift = [], [], 0
        for start, end, replacement in self._edits:
            starts.append(start + shift)
            ends.append(start + shift + len(replacement))
            shift += len(replacement) - (end - start)
        return starts, ends


def is_plain(text: str) -> bool:
    """Every view of it is the text itself, as is true of most."""
    return not ("\\" in text or may_hold_thoughts(text) or typesetting.is_typeset(text))


def readings(view: View, *, suspicious: bool) -> Iterator[View]:
    """Each way in which a reader may take a text's escapes.

    Only a `suspicious` reader, who searches for what must not be there, also looks into JSON within a string.
    """
    if not has_escapes(view.text) or not ('"' in view.text or "'" in view.text):
        yield view  # Outside quotes, a backslash is more likely part of a Windows path.
        return
    if not _is_json(view.text):
        yield view
    yield unescaped(view)
    if suspicious and ("\\\\" in view.text or '\\"' in view.text):  # Otherwise it is the same reading again.
        yield without_escapes(view)


def unfinished_readings(text: str) -> list[View]:
    """Every reading that the start of a text may turn out to have, up to an escape or a mark that may still grow."""
    if "\\" in text:
        view = View(text[: found.start()] if (found := _OPEN_ESCAPE.search(text)) else text)
        escapes_read = [view, unescaped(view), without_escapes(view)]
    else:
        escapes_read = [View(text)]
    plain = []
    for view in escapes_read:
        view = view.edited(typesetting.odd_characters(view.text, unfinished=True))
        if (closed := typesetting.before_open_mark(view.text)) < len(view.text):
            view = view.edited([(closed, len(view.text), "")])
        plain.append(view.edited(typesetting.marks(view.text, code_and_links=True)))
    return escapes_read + [each for each, before in zip(plain, escapes_read, strict=True) if each.text != before.text]


def has_escapes(text: str) -> bool:
    return "\\" in text and _NESTED_ESCAPE.search(text) is not None


def unescaped(view: View) -> View:
    """With its escapes read, but for quotes: the inside of a string must not pass for the structure around it."""
    return view.edited(edit for edit in _decoded(_ESCAPE, view.text) if edit[2] != '"')


def without_escapes(view: View) -> View:
    """With every escape read, also those of JSON within a string."""
    return view.edited(_decoded(_NESTED_ESCAPE, view.text))


def with_letters(view: View) -> View:
    """With only those escapes read that JSON does not need, so that it still parses to the same value."""
    if not _is_json(view.text):
        return view
    return view.edited(edit for edit in _decoded(_ESCAPE, view.text) if edit[2].isprintable() and edit[2] not in '"\\')


def with_plain_characters(view: View) -> View:
    """With plain spaces, hyphens and letters."""
    return view.edited(typesetting.odd_characters(view.text))


def untypeset(view: View, *, code_and_links: bool = True) -> View:
    """With plain characters and no emphasis. With `code_and_links`, only their text is left of those too."""
    view = with_plain_characters(view)
    return view.edited(typesetting.marks(view.text, code_and_links=code_and_links))


def rejoined(view: View, seams: Sequence[Span]) -> Iterator[View]:
    """The text with nothing between its pieces, and with a space between those that touch."""
    if closed := [(seam.start, seam.end, "") for seam in seams if seam.start < seam.end]:
        yield view.edited(closed)
    touching = (seam.start for seam in seams if seam.start == seam.end)
    if opened := [(at, at, " ") for at in touching if len(view.text[at - 1 : at + 1].strip()) == 2]:
        yield view.edited(opened)


def between_escapes(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """The spans, moved off the middle of any escape, so that masking them leaves valid JSON."""
    escapes = [found.span() for found in _NESTED_ESCAPE.finditer(text)]

    def around(at: int) -> tuple[int, int]:
        begun = bisect_left(escapes, (at, 0))
        return escapes[begun - 1] if begun and at < escapes[begun - 1][1] else (at, at)

    for span in spans:
        start, end = around(span.start)[1], around(span.end)[0]
        yield Span(start, end, span.kind) if start < end else span


def thinking_in(text: str) -> int:
    """The length of the thoughts in front of a reply."""
    if not may_hold_thoughts(text):
        return 0
    if found := _THINKING.match(text):
        return found.end()
    if found := _AFTER_THINKING.search(text):
        before = text[: found.start()]
        return 0 if "<think>" in before or before.count("```") % 2 or _is_json(text) else found.end()
    return 0


def may_hold_thoughts(text: str) -> bool:
    return (">" in text and "think>" in text) or "assistantfinal" in text or text.lstrip().startswith(_BEFORE_THOUGHTS)


def opens_as_json(text: str) -> bool:
    return _OPENS_AS_JSON.match(text) is not None


def _is_json(text: str) -> bool:
    try:
        return opens_as_json(text) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def _decoded(pattern: re.Pattern[str], text: str) -> Iterator[Edit]:
    return ((*found.span(), _character(found["code"])) for found in pattern.finditer(text))


@lru_cache(maxsize=4096)
def _character(code: str) -> str:
    character: str = json.loads('"\\' + re.sub(r"\\+", r"\\", code) + '"')
    return character
