"""Taking what was found out of a text or a record, in whatever form it stands there.

Everything that Handrail stores, logs or reports goes through here. What a guard delivers does not: see `redaction`.
"""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar, cast
from unicodedata import normalize
from urllib.parse import unquote

from handrail.core.findings import ANY_MASK, CREDENTIALS, PERSONAL, Finding, is_inside_word
from handrail.core.redaction import redact
from handrail.core.secrets import find_secrets
from handrail.core.typesetting import Edit
from handrail.core.verdict import Span
from handrail.core.views import View, has_escapes, without_escapes

T = TypeVar("T")

SHORTEST = 6
"""A shorter value is masked only as a whole word, and only as it was written."""

# These fields tie records together or say what they are. A ban on the word "user" must not mask a message's role.
_NAMES = frozenset(
    {"role", "source", "name", "stage", "on_fail", "guard", "guards", "tool", "tool_path", "policy", "call", "case"}
    | {"kind", "digest", "timestamp", "expected_decision", "observed_decision", "outcome", "rule", "approver"}
    | {"place", "action", "request"}
)
_ENCODED = r"(?:%[0-9A-Fa-f]{2})+|&#?\w{2,8};|\\+(?:x[0-9a-f]{2}|U000[0-9a-f]{5})"
_OWN_DIGITS = 9
_BETWEEN = re.compile(r"[\W_]+")
_SCRAP = rf'(?<=")[^"\n]{{4,}}?(?=")|[\w+/=.~@-]{{{SHORTEST - 1},}}\w'


class Masked:
    """A text with masks in it, and the way there from the original."""

    def __init__(self, original: str, edits: Sequence[Edit] = ()) -> None:
        self.text = View(original, edits).text
        self._starts, self._ends = [edit[0] for edit in edits], [edit[1] for edit in edits]
        self._shifts = [0, *accumulate(len(mask) - (end - start) for start, end, mask in edits)]

    @property
    def spans(self) -> tuple[Span, ...]:
        """Where the masks stand."""
        return tuple(self.moved(Span(*ends)) for ends in zip(self._starts, self._ends, strict=True))

    def moved(self, span: Span) -> Span:
        """Where a span of the original stands now. It takes in the whole of any mask that it overlaps."""
        before, begun = bisect_right(self._ends, span.start), bisect_left(self._starts, span.end)
        start = min([span.start, *self._starts[before : before + 1]]) + self._shifts[before]
        end = max(span.end, self._ends[begun - 1] if begun else 0) + self._shifts[begun]
        return Span(start, max(start, end), span.kind)


class _Hit(NamedTuple):
    start: int
    end: int
    finding: Finding


class Masker:
    """Masks some findings, and any credential that can be recognised.

    A value is known by its letters and digits, so case, escapes and whatever stands between them do not hide it.
    """

    def __init__(self, found: Iterable[Finding] = ()) -> None:
        self._long: dict[str, Finding] = {}
        self._short: dict[str, Finding] = {}
        for finding in found:
            for value in _forms(finding):
                letters = _letters(value)
                index, key = (self._long, letters) if len(letters) >= SHORTEST else (self._short, _folded(value))
                if key not in index or finding.inside_word:
                    index[key] = finding
        self._lengths: dict[str, set[int]] = {}
        for letters in self._long:
            self._lengths.setdefault(letters[:SHORTEST], set()).add(len(letters))
        self._any_short = "|".join(map(re.escape, sorted(self._short, key=len, reverse=True)))
        self._sensitive = "\n".join(
            letters for letters, each in self._long.items() if each.kind in CREDENTIALS or each.kind in PERSONAL
        )

    def masked(self, text: str, *, scraps: bool = False) -> Masked:
        """With `scraps`, the text may quote a part of a finding, as a reason or the start of a stream does."""
        hits = [*self._hits(text), *(self._scraps(text) if scraps else ())]
        hits += [_Hit(at.start, at.end, Finding(text[at.start : at.end], at.kind)) for at in find_secrets(text)]
        return self._applied(text, hits) if hits else Masked(text)

    def text(self, text: str) -> str:
        return self.masked(text).text

    def reason(self, text: str) -> str:
        return self.masked(text, scraps=True).text

    def record(self, value: T) -> T:
        """A dataclass or JSON data, with each text in it masked."""
        return cast(T, self._field("", value))

    def _applied(self, text: str, hits: list[_Hit]) -> Masked:
        masked = Masked(text, _edits(text, hits))
        masked.text = redact(masked.text)  # A mask can lay bare a secret that looked like the end of a longer word.
        return masked

    def _field(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and not isinstance(value, Enum):
            return redact(value) if name in _NAMES else self.masked(value, scraps=name in ("reason", "streamed")).text
        if isinstance(value, Mapping):
            return self._data(value)
        if isinstance(value, list | tuple):
            return type(value)(self._field(name, item) for item in value)
        if is_dataclass(value) and not isinstance(value, type):
            kept = {each.name: self._field(each.name, getattr(value, each.name)) for each in fields(value)}
            return replace(value, **kept | ({"found": ()} if "found" in kept else {}))
        return value

    def _data(self, value: Any) -> Any:
        """In data, a key or a number can be what was found."""
        if isinstance(value, Mapping):
            return {
                self._data(key): found.mask() if (found := labelled_secret(key, item)) else self._data(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(self._data, value))
        if type(value) in (int, float):
            return value if (masked := self.text(str(value))) == str(value) else masked
        return self._field("", value)

    def _hits(self, text: str) -> Iterator[_Hit]:
        for view in _readings(text) if self._long or self._short else ():
            for start, end, finding in (*self._long_in(view.text), *self._short_in(view.text)):
                if _needs_no_bounds(finding) or not is_inside_word(view.text, start, end):
                    span = view.in_original(Span(start, end))
                    yield _Hit(span.start, span.end, finding)

    def _short_in(self, text: str) -> Iterator[_Hit]:
        for match in re.finditer(self._any_short, text) if self._short else ():
            yield _Hit(*match.span(), self._short[match[0]])

    def _long_in(self, text: str) -> Iterator[_Hit]:
        letters = _BETWEEN.sub("", text) if self._long else ""
        found = [
            (start, start + length, finding)
            for start in range(len(letters) - SHORTEST + 1)
            for length in self._lengths.get(letters[start : start + SHORTEST], ())
            if start + length <= len(letters) and (finding := self._long.get(letters[start : start + length]))
        ]
        view = View(text, [(*gap.span(), "") for gap in _BETWEEN.finditer(text)] if found else ())
        for start, end, finding in found:
            first, last = view.in_original(Span(start, start + 1)), view.in_original(Span(end - 1, end))
            yield _Hit(*_with_its_marks(text, first.start, last.start + 1, finding.value), finding)

    def _scraps(self, text: str) -> Iterator[_Hit]:
        """The start of a value where the text is cut, and any piece of a credential or of personal data."""
        for cut in re.finditer(r"…|\Z", text) if self._long else ():
            for word in [*re.finditer(r"\w+", text[(offset := max(cut.start() - 240, 0)) : cut.start()])]:
                start = offset + word.start()
                letters = _letters(text[start : cut.start()])
                if letters[:SHORTEST] in self._lengths and (
                    whole := next((each for key, each in self._long.items() if key.startswith(letters)), None)
                ):
                    yield _Hit(start, start + len(text[start : cut.start()].rstrip('"')), whole)
                    break
        for scrap in re.finditer(_SCRAP, text) if self._sensitive else ():
            if len(letters := _letters(scrap[0])) >= 4 and letters in self._sensitive:
                whole = next(each for key, each in self._long.items() if letters in key)
                if whole.kind in CREDENTIALS or not scrap[0].isalpha():  # An address may hold a common word.
                    yield _Hit(*scrap.span(), whole)


class ApproversMasker(Masker):
    """Masks only what nobody needs in order to approve an action, since what is hidden would be approved too."""

    def __init__(self, found: Iterable[Finding]) -> None:
        super().__init__(each for each in found if each.kind in CREDENTIALS or each.kind in ("card", "ssn"))

    def _applied(self, text: str, hits: list[_Hit]) -> Masked:
        return Masked(text, _edits(text, [hit for hit in hits if not _may_be_code(text[hit.start : hit.end])]))


def _may_be_code(secret: str) -> bool:
    """What looks like a password can hold a command, as in `pwd="$(rm -r .)"`."""
    if secret.startswith("-----BEGIN"):
        return not re.fullmatch(r"-----[A-Z0-9 ]+-----[\w+/=\r\n]*(?:-----[A-Z0-9 ]+-----)?", secret)
    return re.search(r"""\$\(|[`'"]|[;|&<>].*\s|\s.*[;|&<>]""", secret) is not None


def labelled_secret(key: object, value: object) -> Finding | None:
    """As in {"password": "hunter2"}, where only the key shows what the value is."""
    if type(value) is int:
        written = f'"{key}": {value}'
    elif isinstance(value, str) and not find_secrets(value):
        written = f'"{key}": "{value}"'
    else:
        return None
    is_labelled = any(span.end > len(f'"{key}": ') for span in find_secrets(written))
    return Finding(str(value), "credential") if is_labelled else None


def _needs_no_bounds(finding: Finding) -> bool:
    is_word = finding.kind not in CREDENTIALS and not any(map(str.isdigit, finding.value))
    return finding.inside_word or not (is_word or len(finding.value) < SHORTEST)


def _edits(text: str, hits: list[_Hit]) -> list[Edit]:
    """One mask for each run of hits that overlap, named for the first. What is a mask already stays."""
    masks = [each.span() for each in re.finditer(ANY_MASK, text)] if "[REDACTED" in text else []
    runs: list[tuple[int, int, list[Finding]]] = []
    for start, end, finding in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        if (begun := bisect_right(masks, (start, len(text)))) and end <= masks[begun - 1][1]:
            continue
        if runs and start < runs[-1][1]:
            runs[-1][2].append(finding)
            runs[-1] = runs[-1][0], max(end, runs[-1][1]), runs[-1][2]
        else:
            runs.append((start, end, [finding]))
    return [(start, end, _mask_for(findings)) for start, end, findings in runs]


def _mask_for(findings: list[Finding]) -> str:
    """A hint must not show another of the findings, as the host of a link may be one."""
    first, mask = findings[0], findings[0].mask()
    shows_another = any(each.value != first.value and _folded(each.value) in _folded(mask) for each in findings[1:])
    return first.mask(hint=False) if shows_another else mask


def _forms(finding: Finding) -> set[str]:
    """What was found in JSON text stands unescaped in the data, and there each value stands by itself."""
    value = finding.value
    forms = {value, *(view.text for view in _readings(value)[1:])}
    if finding.kind == "phone":  # It is the same number with another country or trunk code in front, or with none.
        forms.add(_letters(value)[-_OWN_DIGITS:])
    if '"' in value:
        forms |= {piece.strip(" ,{}[]") for piece in re.sub(r'[^"]*"\s*:', '"', value).split('"')}
    return {form.strip() for form in forms if form.strip()}


def _readings(text: str) -> list[View]:
    """The text in one case and width: as it stands, and with its escapes read."""
    views = [View(text)]
    if has_escapes(text):
        views.append(without_escapes(views[0]))
    if encoded := [(*each.span(), _decoded(each[0])) for each in re.finditer(_ENCODED, views[-1].text)]:
        views.append(views[-1].edited(encoded))
    return list(map(_in_one_case, views))


def _decoded(code: str) -> str:
    if code[0] == "\\":
        return chr(int(code.lstrip("\\")[1:], 16))
    return unquote(code) if code[0] == "%" else html.unescape(code)


def _in_one_case(view: View) -> View:
    others = () if view.text.isascii() else re.finditer(r"[^\x00-\x7f]", view.text)
    folded = view.edited((*each.span(), plain) for each in others if (plain := _folded(each[0])) != each[0])
    folded.text = folded.text.casefold()  # Only ASCII is left to change, so nothing moves.
    return folded


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else "".join(normalize("NFKC", each).casefold() for each in text)


def _letters(value: str) -> str:
    return _BETWEEN.sub("", _folded(value))


def _with_its_marks(text: str, start: int, end: int, value: str) -> tuple[int, int]:
    """Takes in what the value has around its letters, such as the plus of a phone number."""
    before, after = (found[0] if (found := _BETWEEN.match(each)) else "" for each in (value, value[::-1]))
    return start - len(before) * text.endswith(before, 0, start), end + len(after) * text.startswith(after[::-1], end)
