"""Policy, claim and card numbers, booking codes and phone numbers."""

import re
from collections.abc import Iterator

from handrail.checks.grounding.currencies import CODE, SYMBOL
from handrail.checks.grounding.figure import EDGE_AFTER, EDGE_BEFORE, FILLER, Fact, Figure, one_of, phone_fact
from handrail.checks.grounding.page import Page
from handrail.checks.grounding.quantities import UNIT
from handrail.checks.patterns import compiled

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
    (?: @^before_ending (?:[ ]?(?:@is|@of|@links))? {FILLER} | last_(?:four|4) {FILLER}
      | (?<![x•]) [x•]{{3,16}}[ -]? | \*{{4}}[ -]? )
    (?! (?: (?<=ends[ ]in[ ]) | (?<=ends[ ]) | (?<=termina[ ]e[nm][ ]) ) 20\d\d )      # That is a year.
    (?P<digits> \d{{3,8}} ) {EDGE_AFTER} (?![.,]\d)
"""
_TOKEN = rf"{EDGE_BEFORE} [a-z\d]++ (?> [-_][a-z\d]++ )*+"
_MAY_BE_CODE = r"(?-i: \d | \A[A-Z]{6,}\Z )"
_NUMBER_BEFORE = rf"{SYMBOL} | \d[.,]"
_NUMBER_AFTER = r"[.,][\d–-] | [ ]\d{3}(?!\d) | [ ]?@scales"
_NAME = r"""(?: @^before_code | (?:@^numbered|@^also_numbered) [ _-]? (?:number|nummer|id|nr\.?)
    | (?:@^numbered|@^also_numbered) [ _] @number | @^number [ ](?:@of[ ]?)? (?:\w{2,5}[ ])?
      (?:@numbered|@also_numbered) )"""
_LABEL = rf"(?: {_NAME} (?: {FILLER} (?:@is|was|lautet|[은는はが为是]) )? {FILLER} \#? | \# )"
_NOUN = r"@^numbered[ ]"
_AFTER_NOUN = r"(?-i: [A-Z]{6} | [A-Z]\d{3} | (?!(?:19|20)\d\d(?!\d)) \d{4,}+ (?<!00) ) (?![\w-])"
"""Too plain to be a code by itself, but one in "claim 4471"."""
_NO_CODE = rf"""
    \d+ (?:@scales|@money_scales)? | @scales | @currencies | @percent                    # left for quantities
  | (?:{CODE}|@currencies_before) \d+k? | \d+(?:-\d+)? (?: [kmt]?{CODE} | [kmb] | [kmgt]b )  # USD500, 25K, 100MB
  | \d+ - (?:@currencies|@periods|@percent) (?:-[a-z]+)*                               # 500-Euro-Gutschein
  | \d+(?:-(?:to-)?\d+)? (?-i: -?[a-z]+ (?:-[a-z]+)* | (?:-[A-Z][a-z]+)+ )            # 120-day, 1080p
  | \d+k-\d+k | \d*[05]-\d*0 | \d{{1,2}}-\d{{1,3}} | (?:19|20)\d\d-(?:19|20)?\d\d     # ranges
  | (?-i: [A-Za-z][a-z]+ ) -\d{{1,3}} (?:-[a-z]+)*                                    # top-100
  | (?:mid|pre|post|early|late|fy) -? \d+s?
"""


def read_endings(page: Page) -> Iterator[Figure]:
    """The end of a longer number, which is the only piece of one that counts."""
    for match in page.find(_ENDING):
        if not page.at(UNIT, match.end()):
            digits = match["digits"]
            facts = (("ending", digits), ("identifier", digits))
            yield Figure(*match.span("digits"), "identifier", facts, one_of(*facts, ("year", int(digits))))


def read_grouped(page: Page) -> Iterator[Figure]:
    for match in page.find(_GROUPED):
        if page.at(UNIT, match.end()) or (page.before(r"\d[ ]", match.start(), 2) and match[0][0] == "0"):
            continue  # The "000 000" of "2 000 000 €"
        code = _plain(match[0])
        facts: list[Fact] = [("identifier", code)]
        if match["phone"]:
            facts.append(phone_fact(code))
        yield Figure(*match.span(), "identifier", (*facts, *_endings(code)), one_of(*facts))


def read_codes(page: Page) -> Iterator[Figure]:
    may_be_code = compiled(_MAY_BE_CODE).search
    for match in page.find(_TOKEN):
        token, (start, end) = match[0], match.span()
        if len(token) < 3 or not may_be_code(token) or _is_part_of_quantity(page, match):
            continue
        if _is_labelled(page, start):
            yield _figure(start, end, token, checked=True)
        elif not page.words.pattern(_NO_CODE).fullmatch(token):
            yield _figure(start, end, token, checked=_looks_like_code(token))


def _is_labelled(page: Page, start: int) -> bool:
    if page.before(_LABEL, start, 40) or (page.at(_AFTER_NOUN, start) and page.before(_NOUN, start, 20)):
        return True
    return any(page.words.cued(_NAME, header, len(header)) for header in page.headers(start)[:1])


def _is_part_of_quantity(page: Page, token: re.Match[str]) -> bool:
    if not token[0][0].isdigit():
        return False
    start, end = token.span()
    continues = token[0][-1].isdigit() and (page.at(_NUMBER_AFTER, end) or page.at(UNIT, end))
    return bool(continues or page.before(_NUMBER_BEFORE, start, 2))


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
