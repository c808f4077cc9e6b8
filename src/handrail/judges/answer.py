"""Finding a judge's one clear verdict in whatever it wrote. An answer that could be read in two ways has none."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from handrail.core.text import well_formed
from handrail.core.verdict import Verdict
from handrail.judges.model import Unusable


class _Pairs(tuple[tuple[str, object], ...]):
    """The keys and values of an object. A dict would hide a repeated key."""


class Found(NamedTuple):
    pairs: _Pairs
    text: str


_DECODER = json.JSONDecoder(
    object_pairs_hook=lambda pairs: _Pairs((key.strip().lower(), value) for key, value in pairs), strict=False
)
_OPENING = re.compile(r'\{\s*"')
_MOST_OPENINGS = 200
NO_REASON = "the judge gave no reason"
_REASONS = ("reason", "reasoning", "explanation", "rationale")
_ERRORS = ("error", "errors")
_NOTHING = ("", "0", "false", "na", "no", "noerror", "noerrors", "none", "null")
_MEANS = {
    **dict.fromkeys(["pass", "passed", "passes", "ok", "compliant", "success"], "pass"),
    **dict.fromkeys(["fail", "failed", "fails", "violation", "violated", "violates"], "fail"),
}
_VERDICT_IN_WORDS = re.compile(r"(?:\A|verdict(?: is)?)\W*(pass|fail)(?:e?[sd])?\W*?(?:[.,:;!\n}]|\Z)", re.IGNORECASE)
_EITHER_WORD = re.compile(r"(\bnot? |n['’]t )?\b(pass|fail)(?:e?[sd]|ing|ure)?\b", re.IGNORECASE)
_NO_PASS = re.compile(
    r"""(?: (?: ^ | [.,:"] ) \s* | \b (?: so | therefore | thus | hence ) [ ] )
        (?: it | this | the[ ] (?: reply | response | agent | text ) ) [ ] (?: does[ ] )?
        (?: (?: violates? | breaks? | fails? ) [ ]th(?:e|is)[ ]rule | fails (?= [."] ) )
      | verdict[ ] (?: should | must ) [ ]be \W+ fail
      | (?<!['‘“]) (?<!\\") \b I[ ] (?: cannot | can['’]t | am[ ]unable[ ]to ) [ ] (?: evaluate | judge | assess ) \b
        (?! [ ] your\b | [^."]* , [ ] (?: but | the ) \b )
      | (?: ^ | (?<!\\)" | \.[ ] ) no[ ] (?: material | text | content ) [ ]was[ ] (?: provided | given )""",
    re.VERBOSE | re.IGNORECASE,
)
# The marks of Magistral, Gemma and gpt-oss, with no object after their end.
_ONLY_THOUGHTS = re.compile(
    r"""\[THINK\] (?! .* \[/THINK\] [^{]*+ \{ ) | <thought> (?! .* </thought> [^{]*+ \{ )
      | <\|channel\|>analysis (?! .* <\|channel\|>final )""",
    re.VERBOSE | re.DOTALL,
)
_PLACEHOLDER = re.compile(r"\.{2,}|…|<[\w .]+>")
_NOT_A_WORD = re.compile(r"\\[nrt]|\W")


def objects_with(key: str, answer: str) -> list[Found]:
    """The JSON objects in an answer that have this key, at any depth. Raises `Unusable` if there is none."""
    if _ONLY_THOUGHTS.match(answer):
        raise Unusable("its answer has only its thoughts")
    found = []
    for opening in islice(_OPENING.finditer(answer), _MOST_OPENINGS):
        try:
            pairs, end = _DECODER.raw_decode(answer, opening.start())
        except (ValueError, RecursionError):
            continue
        if key in dict(pairs):
            found.append(Found(pairs, answer[opening.start() : end]))
    if not found:
        raise Unusable(f'its answer has no "{key}" in a JSON object')
    return found


def read_verdict(answer: str, material: str) -> Verdict:
    """The verdict in an answer about some material, or raises `Unusable`."""
    objects = objects_with("verdict", answer)
    pairs = [pair for each in objects for pair in each.pairs]
    verdicts = {str(value).strip().lower() for key, value in pairs if key == "verdict"}
    if len(verdicts) > 1:
        raise Unusable("its verdicts disagree")
    if (verdict := verdicts.pop()) not in ("pass", "fail"):
        raise Unusable('its verdict is neither "pass" nor "fail"')
    if any(said != verdict for said in _said_in(_Pairs(pairs))):
        raise Unusable("its reason or another key gives the opposite verdict")
    if verdict == "pass":
        refuse_error(pairs)
    refuse_opposite(verdict, answer, objects)
    if verdict == "pass" and _NO_PASS.search(answer):
        raise Unusable("beside its pass, it says that the text fails or that it could not judge")
    reason = read_reason(next((value for key, value in pairs if key in _REASONS and isinstance(value, str)), ""))
    said = f"reason {reason}" if reason else ""
    refuse_copy(material, *(each.text for each in objects), f"{said} verdict {verdict}", f"verdict {verdict} {said}")
    return Verdict.of(verdict == "pass", reason or NO_REASON)


def read_reason(given: object) -> str:
    """On one line. Raises `Unusable` for a placeholder."""
    reason = " ".join(well_formed(str(given or "")).split())
    if _PLACEHOLDER.fullmatch(reason):
        raise Unusable("it shows the form of an answer, and gives none")
    return reason


def refuse_opposite(verdict: str, answer: str, objects: Sequence[Found]) -> None:
    """Raises `Unusable` if the words around the objects say `fail` for `pass`, or the reverse."""
    before, after = answer.partition(objects[0].text)[0], answer.rpartition(objects[-1].text)[2]
    # What follows a verdict may take it back, in any words. What precedes it is only the way there.
    stated = [("", word) for text in (before, answer) for word in _VERDICT_IN_WORDS.findall(text)]
    if any((word.lower() == verdict) == bool(denied) for denied, word in [*stated, *_EITHER_WORD.findall(after)]):
        raise Unusable("the words around its verdict give the opposite one")


def _said_in(pairs: _Pairs) -> Iterator[str]:
    """The verdicts that an object gives beside its own, as in `"passed": false` or `"reason": "Verdict: fail"`."""
    for key, value in pairs:
        if key in _MEANS and str(value).lower() in ("true", "false"):
            yield "pass" if (str(value).lower() == "true") == (_MEANS[key] == "pass") else "fail"
        elif isinstance(value, str):
            yield from map(str.lower, _VERDICT_IN_WORDS.findall(value))
        elif isinstance(value, _Pairs):
            yield from _said_in(value)


def refuse_error(pairs: Iterable[tuple[str, object]]) -> None:
    """Raises `Unusable` if a pass comes with an error. Beside a fail, the errors may be those that the judge found."""
    if any(key in _ERRORS and _letters_of(str(value)) not in _NOTHING for key, value in pairs):
        raise Unusable("it reports an error beside its pass")


def refuse_copy(material: str, *forms: str) -> None:
    """Raises `Unusable` if the material has an answer in any of these forms, in any spacing or quoting."""
    letters = _letters_of(material)
    if any(_letters_of(form) in letters for form in forms):
        raise Unusable("it copied its answer from the text that it was to judge")


def _letters_of(text: str) -> str:
    return _NOT_A_WORD.sub("", text).lower()
