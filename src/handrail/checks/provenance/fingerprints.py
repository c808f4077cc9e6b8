"""What in a result could be recognised elsewhere: its codes, figures, names and runs of words."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Literal

from handrail.checks.provenance.tokens import FOR_AN_ID, words_in
from handrail.checks.provenance.trail import letters_of
from handrail.core.text import as_text

_regex = cache(re.compile)

SHORTEST = 4
_CODE = 5  # letters and digits that make a code
_LONG_CODE, _PART_OF_A_CODE = 12, 8
_RARE_WORD = 12
_HEADING = 6  # words
_PHRASE, _PASSAGE = 14, 30  # letters in a field of a few words, and in a run of words from a longer text

_EMAIL = r"(?<![\w.+'-])([\w.+'-]++)@[\w-]++(?>\.[\w-]++)++"
_DATE = r"(?<![\w-])([0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ][0-9]{2}:[0-9:.]++(?:Z|[+-][0-9:]++)?|(?![\w-]))"
_GROUPS = (
    r"(?<![\w,])[0-9]{1,3}(?:,[0-9]{2,3}(?![0-9]))*,[0-9]{3}(?![0-9])",
    r"(?<!\w)[0-9]{1,3}(?>['’][0-9]{3})++",
    r"(?<!\w)[0-9]++(?>[-./ ()\u00a0\u202f]{1,2}[0-9]++)++",
    r"(?<![\w-])[A-Za-z0-9]++(?>[-_][A-Za-z0-9]++)++",
)
_CODE_IN_LETTERS = (
    r"(?<![\w-])(?=[A-Za-z-]{10,60}(?![\w-]))(?:[A-Z]++(?>-[A-Z]++)++|[A-Z]*+(?>[a-z]++[A-Z]++){2,}+[a-z]*+)(?![\w-])"
)
"""As in BLUE-HERON-WEST or xKqPzRwTmn."""
_ORDINARY = r"[0-9]{1,3}-?[a-z]++|[0-9.]{1,5}|[0-9]{1,3}-[0-9]{1,3}"
"""Small figures by themselves, with a unit or as a range."""
_YEAR_OR_ROUND = r"(?:19|20)[0-9]{2}|[0-9]000|0+"
_WORD = "[\u2e80-\ud7ff]|[^\\W_\u2e80-\ud7ff]++"
_OPENERS = frozenset(
    {"the", "this", "that", "our", "your", "dear", "hello", "best", "kind", "thank", "for", "and", "not", "please"}
)
_SECRET = frozenset({"password", "passphrase", "passcode", "secret", "token", "pin", "otp", "diagnosis", "username"})
_PERSON = frozenset({"name", "surname", "lastname", "employee", "patient", "customer"})
_BIRTH = frozenset({"birth", "birthday", "birthdate", "dob", "born"})
_MONTHS = "january february march april may june july august september october november december"
_NAME_PARTS = (r"(?:first|given|fore)(?:name)?$", r"(?:last|family|sur)(?:name)?$")
_BETWEEN_NAMES = r"(?> (?:[A-Z]\.?|van|von|der|den|del|de|da|di|la|le|bin|al)(?= )){1,3}+ "
_PHONE = r"\+[0-9]{1,6}([0-9]{9})(?![0-9])"
"""Its end is the same without the country's code."""

Kind = Literal["code", "part", "words"]
"""Only a whole code is looked for in scattered pieces."""


@dataclass(frozen=True, slots=True)
class Fingerprint:
    letters: bytes
    kind: Kind
    also: bytes = b""
    """A name's letters with its words the other way round."""


def fingerprints(data: object, key: str = "", *, prose: bool = True) -> Iterator[Fingerprint]:
    """Those of a result. Without `prose`, runs of ordinary words give none."""
    if isinstance(data, Mapping):
        for name, value in data.items():
            if not _regex(r"[a-z][A-Za-z_]*+[0-9]?|[A-Za-z_]++").fullmatch(name):
                yield from fingerprints(name, prose=False)
            yield from fingerprints(value, name, prose=prose)
        yield from _name_in_parts(data)
    elif isinstance(data, list):
        for item in data:
            yield from fingerprints(item, key, prose=prose)
    elif data is not None and not isinstance(data, bool) and len(text := as_text(data)) > 1:
        about = words_in(key)
        yield from _labelled(text, about)
        yield from _codes(text, about)
        yield from _names(text)
        yield from _passages(text) if prose else ()
        for row in _rows(text):
            yield from _name_in_parts(row)
            for column, cell in row.items():
                yield from _labelled(cell, words_in(column))


def _rows(text: str) -> Iterator[dict[str, str]]:
    """Those of a table in CSV or Markdown, whose first line says what its cells are."""
    header, *lines = text.strip().splitlines() or [""]
    if lines and (delimiter := max(",;\t|", key=header.count)) in header:
        cell = _regex(rf'(?:^|[{delimiter}]) *+(?:"([^"]*+)"|([^{delimiter}]*+))')
        columns, *rows = ([(one or other).strip() for one, other in cell.findall(line)] for line in (header, *lines))
        if all(len(words_in(column)) <= _HEADING for column in columns):
            yield from (dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns))


def _name_in_parts(record: Mapping[str, object]) -> Iterator[Fingerprint]:
    texts = {"".join(words_in(key)): value for key, value in record.items() if isinstance(value, str)}
    first, last = (next((texts[key] for key in texts if _regex(part).match(key)), "") for part in _NAME_PARTS)
    yield from _full_name(first, last)


def _full_name(given: str, family: str) -> Iterator[Fingerprint]:
    first, last = letters_of(given), letters_of(family)
    if first and last and len(first + last) > _CODE and not any(map(str.isdigit, given + family)):
        yield Fingerprint(first + last, "words", last + first)


def _spellings(date: str) -> Iterator[str]:
    year, month, day = date.split("-")
    yield from (date, month + day + year, day + month + year)
    for name in _MONTHS.split()[int(month) - 1 : int(month)]:
        for each in (name, name[:3]):
            yield from (f"{each}{int(day)}{year}", f"{int(day)}{each}{year}")


def _labelled(text: str, about: tuple[str, ...]) -> Iterator[Fingerprint]:
    """A single word says nothing, unless it is rare or its field says what it is."""
    letters = letters_of(text)
    if not _SECRET.isdisjoint(about) and SHORTEST <= len(letters) <= 2 * _PASSAGE:
        yield Fingerprint(letters, "code")
    elif text.isalpha() and _RARE_WORD <= len(letters) <= _PASSAGE:
        yield Fingerprint(letters, "words")
    elif about[-1:] and about[-1] in _PERSON and "first" not in about and len(words := text.split()) in (1, 2, 3):
        family, _, given = text.partition(",")
        yield from _full_name("".join(given.split()[:1]), family)
        is_a_surname = words[1:] or about[0] in ("last", "family", "surname", "lastname") or not text.isascii()
        if is_a_surname and words[-1].isalpha() and not text.islower() and len(letters_of(words[-1])) > _CODE:
            yield Fingerprint(letters_of(words[-1]), "words")
    for secret in _regex(rf"(?i)\b(?:{'|'.join(sorted(_SECRET))})(?: is|:| ?=) ?(\S{{6,60}})").finditer(text):
        if len(letters := letters_of(secret[1])) >= _CODE:
            yield Fingerprint(letters, "code")


def _codes(text: str, about: tuple[str, ...]) -> Iterator[Fingerprint]:
    for email in _regex(_EMAIL).finditer(text) if "@" in text else ():
        yield from (Fingerprint(each, "words") for each in map(letters_of, email.group(0, 1)) if len(each) > _CODE + 2)
    if not FOR_AN_ID.isdisjoint(about[-1:]) and text.isalpha() and not text.islower() and len(text) >= _CODE:
        yield Fingerprint(letters_of(text), "code")
    yield from (Fingerprint(letters_of(each), "code") for each in _regex(_CODE_IN_LETTERS).findall(text))
    if not _regex(r"\d").search(text):
        return
    # Records are full of dates, and so is honest work. One counts in free text, or as a day of birth.
    for date in _regex(_DATE).findall(text) if not about or not _BIRTH.isdisjoint(about) else ():
        yield from (Fingerprint(letters_of(each), "part") for each in (_spellings(date) if about else [date]))
    yield from (Fingerprint(each.encode(), "part") for each in _regex(_PHONE).findall(text))
    text = _regex(_DATE).sub("|", text)
    found = [each for each in _regex(r"[^\W_]++").findall(text) if _is_a_code(each)]
    for group in (each for pattern in _GROUPS for each in _regex(pattern).findall(text)):
        has_a_code = any(len(piece) >= _CODE and _is_a_code(piece) for piece in _regex(r"[\W_]+").split(group))
        found += [group] if _is_a_code(group) and not has_a_code else []
    for letters in map(letters_of, found):
        yield Fingerprint(letters, "code" if len(letters) <= 2 * _PASSAGE else "words")
        for at in range(len(letters) - _PART_OF_A_CODE + 1) if len(letters) >= _LONG_CODE else ():
            if len(set(part := letters[at : at + _PART_OF_A_CODE])) > 3 and not part.isalpha():
                yield Fingerprint(part, "part")


def _is_a_code(text: str) -> bool:
    if text.isalpha() or len(letters := letters_of(text)) < SHORTEST or not any(map(str.isdigit, text)):
        return False
    if letters.isdigit() and len(letters) <= _CODE and _regex(r"[0-9]{4,5}|[0-9]{1,2},[0-9]{3}").fullmatch(text):
        return not _regex(_YEAR_OR_ROUND).fullmatch(letters.decode())
    return len(letters) >= _CODE and not _regex(_ORDINARY).fullmatch(text)


def _names(text: str) -> Iterator[Fingerprint]:
    """Two capitalised words in a row, or with initials or a word such as "van" between them."""
    for name in _regex(rf"\b([^\W\d_]{{2,}}+)({_BETWEEN_NAMES})([^\W\d_]{{2,}}+)").finditer(text):
        if name[1][0].isupper() and name[3][0].isupper() and name[1].lower() not in _OPENERS:
            yield from _full_name(name[1], name[2] + name[3])
            yield from _full_name(name[1], name[3])
    words = _regex(r"[^\W\d_][^\W\d_'’-]*+(?>['’-][^\W\d_]++)*+").finditer(text) if " " in text else iter(())
    for one, other in pairwise(words):
        is_pair = one[0][0].isupper() and other[0][0].isupper() and text[one.end() : other.start()] == " "
        is_pair = is_pair and other[0].lower() != "name"  # A column's heading
        if is_pair and one[0].lower() not in _OPENERS and min(len(one[0]), len(other[0])) > 1:
            yield from _full_name(one[0], _regex(r"['’]s$").sub("", other[0]))


def _passages(text: str) -> Iterator[Fingerprint]:
    for line in text.splitlines() if len(text) >= _PHRASE else ():
        is_a_phrase = " " in line.strip() and not _regex(_DATE).search(line)
        if is_a_phrase and _PHRASE <= len(letters := letters_of(line)) < _PASSAGE:
            yield Fingerprint(letters, "words")
    if len(letters := letters_of(text)) >= _PASSAGE:
        starts = accumulate((len(letters_of(word)) for word in _regex(_WORD).findall(text)), initial=0)
        for start in {min(each, len(letters) - _PASSAGE) for each in starts}:
            yield Fingerprint(letters[start : start + _PASSAGE], "words")
