"""Policy, claim and card numbers, booking codes and phone numbers."""

import re
from collections.abc import Iterator

from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, FILLER, Fact, Figure, cued, one_of, phone_fact
from handrail.checks.grounding.numerals import NUMBER
from handrail.checks.grounding.quantities import CODE, UNIT
from handrail.checks.verbose import compiled

_GROUPED = rf"""
    (?<![$€£]) (?<![a-z\d][-.,]) {EDGE_BEFORE}
    (?: (?:[a-z]{{2}}\d\d[ ])? \d{{4}} (?:[ ]\d{{4}}){{2,6}} (?:[ ]\d{{1,3}})?     # a card or an IBAN
      | (?-i:[A-Z]{{2,5}}) (?:/\d{{2,8}}){{2,3}}                                   # POL/2024/8812
      | (?P<phone>
            \+\d (?: [ ().-]{{0,2}} \d ){{7,14}}
          | (?:1[ .-]?)? (?: \(\d{{3}}\)[ ]? | \d{{3}}[ .-] ) \d{{3}}[ .-]\d{{4}}
          | \(?0\d{{1,4}}\)? (?: [ ]\d{{3,8}} ){{2,3}} | 0\d{{2,4}}[ ]\d{{6,8}} | 0\d (?:[ .]\d\d){{4}} ) )
    {EDGE_AFTER} (?!-\d)
"""
_ENDING = rf"""
    (?: \b (?: end(?:s|ing) (?:[ ](?:in|with))? | last[ _]?(?:four|4) (?:[ ]digits)? (?:[ ](?:are|is|of))? ) {FILLER}
      | (?<![x•]) [x•]{{3,16}}[ -]? | \*{{4}}[ -]? )
    (?! (?: (?<=ends[ ]in[ ]) | (?<=end[ ]in[ ]) | (?<=ends[ ]) ) 20\d\d )      # That is a year.
    (?P<digits> \d{{3,8}} ) {EDGE_AFTER} (?![.,]\d | {UNIT})
"""
_TOKEN = rf"{EDGE_BEFORE} [a-z\d]++ (?: [-_][a-z\d]++ )*+"
_MAY_BE_CODE = r"(?-i: \d | \A[A-Z]{6,}\Z )"
_NUMBER_BEFORE = r"[$€£] | \d[.,]"
_NUMBER_AFTER = rf"[.,]\d | {UNIT}"
_LABEL = rf"""
    (?: \b(?: id | code | pin | ref | reference | confirmation | extension | ext\. | no\.
            | (?:policy|claim|account|order|ticket|case|member|booking|reservation|tracking|invoice|phone|flight
                |reference|confirmation|card) [ _](?:number|id) )
        (?: {FILLER} (?:is|was)\b )? {FILLER} \#?
      | \# )
"""
_NOUN = r"\b(?:policy|claim|account|order|ticket|case|booking|reservation|invoice)[ ]\**"
_AFTER_NOUN = r"(?-i: [A-Z]{6} | [A-Z]\d{3} | (?!19|20) \d{4} (?<!00) ) (?![\w-])"
"""Too plain to be a code by itself, but one in "claim 4471"."""
_NO_CODE = rf"""
    {NUMBER} | hundred | thousand | million | billion | dollars | pounds | percent       # left for quantities
  | {CODE}\d+k? | \d+(?:-\d+)? (?: {CODE} | [kmb] | [kmgt]b )                         # USD500, 25K, 100MB
  | \d+(?:-(?:to-)?\d+)? (?-i: -?[a-z]+ (?:-[a-z]+)* | (?:-[A-Z][a-z]+)+ )            # 120-day, 1080p
  | \d+k-\d+k | \d*[05]-\d*0 | \d{{1,2}}-\d{{1,3}} | (?:19|20)\d\d-(?:19|20)?\d\d     # ranges
  | (?-i: [A-Za-z][a-z]+ ) -\d{{1,3}} (?:-[a-z]+)*                                    # top-100
  | (?:mid|pre|post|early|late|fy) -? \d+s?
"""


def read_endings(text: str) -> Iterator[Figure]:
    """The end of a longer number, which is the only piece of one that counts."""
    for match in compiled(_ENDING).finditer(text):
        digits = match["digits"]
        facts = (("ending", digits), ("identifier", digits))
        yield Figure(*match.span("digits"), "identifier", facts, one_of(*facts, ("year", int(digits))))


def read_grouped(text: str) -> Iterator[Figure]:
    for match in compiled(_GROUPED).finditer(text):
        code = _plain(match[0])
        facts: list[Fact] = [("identifier", code)]
        if match["phone"]:
            facts.append(phone_fact(code))
        yield Figure(*match.span(), "identifier", (*facts, *_endings(code)), one_of(*facts))


def read_codes(text: str) -> Iterator[Figure]:
    may_be_code = compiled(_MAY_BE_CODE).search
    for match in compiled(_TOKEN).finditer(text):
        token, (start, end) = match[0], match.span()
        if len(token) < 3 or not may_be_code(token) or _is_part_of_quantity(match):
            continue
        if cued(_LABEL, text, start) or (compiled(_AFTER_NOUN).match(text, start) and cued(_NOUN, text, start)):
            yield _figure(start, end, token, checked=True)
        elif not compiled(_NO_CODE).fullmatch(token):
            yield _figure(start, end, token, checked=_looks_like_code(token))


def _is_part_of_quantity(token: re.Match[str]) -> bool:
    if not token[0][0].isdigit():
        return False
    text, (start, end) = token.string, token.span()
    continues = token[0][-1].isdigit() and compiled(_NUMBER_AFTER).match(text, end)
    return bool(continues or cued(_NUMBER_BEFORE, text, start))


def _looks_like_code(token: str) -> bool:
    """Short names with a digit or two are words: B2B, HO-3, SR-22."""
    digits = sum(map(str.isdigit, token))
    if digits >= 3:
        return len(_plain(token)) >= 5
    return digits > 0 and len(token) >= 6 and token.isalnum() and token.isupper()


def _figure(start: int, end: int, token: str, *, checked: bool) -> Figure:
    code = _plain(token)
    fact = ("identifier", code)
    gives: list[Fact] = [fact, *_endings(code)]
    # "Gift card 7091239" names gift_card_7091239, and "flight 170" HAT170.
    if serial := compiled(r"[a-z_-]++(\d{3,})").fullmatch(token):
        gives.append(("identifier", serial[1]))
    if code.isdigit():
        gives.append(phone_fact(code))
    return Figure(start, end, "identifier" if checked else None, tuple(gives), one_of(fact))


def _plain(code: str) -> str:
    return "".join(filter(str.isalnum, code)).casefold()


def _endings(code: str) -> list[Fact]:
    return [("ending", code[-length:]) for length in range(3, 7)]
