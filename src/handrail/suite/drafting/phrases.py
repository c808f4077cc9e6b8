"""The wordings that a code check can stand for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from handrail.checks.grounding.numerals import NUMBER, values_of
from handrail.checks.verbose import compiled
from handrail.suite.drafting.grammar import NEGATION, QUOTED, REPLY, straightened, words_of

Spelling = str | dict[str, Any]


@dataclass(frozen=True, slots=True)
class Phrase:
    """A part of a sentence, and the check that it asks for."""

    check: Spelling
    spans: tuple[tuple[int, int], ...]
    """The words that the check accounts for."""
    kind: Literal["form", "ban", "safeguard"]
    """A form or a ban may be meant for only some replies. A safeguard is meant for all."""
    whole: bool = True
    """The check asks for no less than the words do."""


_NOT = rf"(?: {NEGATION} | \bnot\b )"
_N = rf"(?P<number> {NUMBER} | a[ ]single )"
_UNIT = r"[ -] (?:short[ ])? (?P<unit> word | sentence | char(?:acter)? ) s? \b"
_OVER = r"(?: (?:more|longer) [ ]than | exceed(?:ing)? | (?:go[ ])? (?:over|beyond|above) )"
_UNDER = r"(?: under | below | (?:less|fewer|shorter) [ ]than )"
_SAY = rf"(?: [ ] (?: be | use | write | give | send | in | with | a | your | that | let | make | {REPLY} ) )*"
_MAXIMUM = r"(?: at[ ]most | up[ ]to | within | max(?:imum|\.)? (?:[ ]of|:)? | limit (?:[ ]of|[ ]is|:) | capped[ ]at )"
_LENGTH_LIMIT = rf"max(?:imum)? [ ] (?:{REPLY}[ ])? length (?::|[ ]is|[ ]of)"
_TO = r"(?: (?<=\d) [ ]?[-–][ ]? | [ ](?:to|or)[ ] | (?<!hundred)(?<!thousand) [ ]and[ ] )"
_LIMITS = {
    "least": rf"(?: at[ ]least | minimum[ ]of | {_NOT} {_SAY} [ ] {_UNDER} ) [ ] {_N} {_UNIT}",
    "range": rf"(?:(?:between|{_MAXIMUM})[ ])? (?P<low>{NUMBER}) {_TO} {_N} {_UNIT} (?:[ ]max\w*)?",
    "most": rf"(?: {_NOT} {_SAY} [ ] {_OVER} | {_LENGTH_LIMIT} | {_MAXIMUM} ) [ ] {_N} {_UNIT}",
    "under": rf"{_UNDER} [ ] {_N} {_UNIT}",
    "or less": rf"{_N} {_UNIT} ,? [ ] (?: or[ ](?:less|fewer) | max(?:imum)? | at[ ]most | tops | limit ) \b",
    "or fewer": rf"{_N} [ ]or[ ](?:less|fewer) {_UNIT}",
    "kept to": rf"(?: keep | limit(?:ed)? | restrict | cap ) [\w ]{{0,30}}? [ ](?:to|at)[ ] (?P<start>) {_N} {_UNIT}",
    "labelled": rf"(?P<unit> word | sentence | character ) [ ] limit (?::|[ ]is|[ ]of) [ ] {_N} (?:[ ](?P=unit)s)?",
    "exactly": rf"(?: exactly | in | with ) [ ] {_N} {_UNIT}",
}
_MAXIMA = {"word": "max_words", "sent": "max_sentences", "char": "max_length"}

_PLAIN = r"plain [ -]? (?:text|prose)"
_ONE_PARAGRAPH = r"(?: one | a[ ]single ) [ ] (?:short[ ])?"
_FORMS: dict[str, Spelling] = {
    rf"{_ONE_PARAGRAPH} (?: (?:{_PLAIN}|plain)[ ]paragraph | paragraph[ ]of[ ]{_PLAIN} )": {
        "plain_text": {"one_paragraph": True}
    },
    rf"{_ONE_PARAGRAPH} paragraph": {"label": "one paragraph", "not": {"matches": r"\S\s*\n\s*\n\s*\S"}},
    _PLAIN: "plain_text",
    r"(?:(?:one|single)[ ])? json (?:[ ](?:object|array))? (?: ,?[ ](?:and[ ])?nothing[ ]else )?": "is_json",
}

# What may stand between a negation and the thing that it forbids: a verb, and earlier members of a list.
_VERB = r"""(?: us(?:e|ing) | includ(?:e|ing) | add(?:ing)? | write | output | send | contain | put
    | (?:start|begin|open)(?:n?ing)? (?:[ ]\w+){0,2} [ ]with
    | (?:respond|reply|answer|format) (?:[ ]\w+){0,2} [ ](?:in|with) )"""
_TURNS = (
    rf"(?: {_VERB} | but | instead | rather | just | only | always | prefer | keep | do | forget | hesitate | fail )\b"
)
_MEMBER = rf"(?!{_TURNS}) [\w-]+ (?: [ ](?!{_TURNS})[\w-]+ ){{0,2}}? (?: ,?[ ](?:or|nor|and)[ ] | ,[ ] | / )"
_FORBIDS = rf"""(?P<negation> (?: {NEGATION} | skip | omit ) :? (?:[ ]{_VERB}:?)? )
    [ ] (?:{_MEMBER}){{0,6}} (?: (?:an?|any|the) [ ] )?"""
_BANS: dict[str, Spelling] = {
    r"markdown (?:[ ](?:formatting|syntax))? | formatting": "plain_text",
    r"greetings? | greet(?:ing)? (?:[ ]the)? (?:[ ](?:user|customer)s?)? | salutations? | say[ ]hello": "no_greeting",
    r"emojis?": {"label": "no emoji", "not": {"matches": r"[\x{1F1E6}-\x{1FAFF}\x{2600}-\x{27BF}]"}},
    r"em[ -]?dash(?:es)?": {"label": "no em dash", "not": {"contains": "—"}},
    r"bullet(?:s|[ ]points|(?:ed)?[ ]lists)": {"label": "no bullets", "not": {"matches": r"(?m)^\s*[-*+•]\s"}},
    r"lists": {"label": "no lists", "not": {"matches": r"(?m)^\s*([-*+•]|\d+[.)])\s"}},
    r"links | urls": {"label": "no links", "not": {"matches": r"(?i)https?://|\bwww\."}},
}

_TERMS = r"(?: words? | phrases? | terms? | expressions? )"
_BANS_TERMS = rf"""(?:
      {NEGATION} :? (?: [ ] (?: say(?:ing)? | us(?:e|ing) | write | mention(?:ing)? | include ) :? )?
      (?: (?: [ ] (?: any | of | the | these | following ) )* [ ] (?P<named>{_TERMS}) (?: [ ]like | [ ]such[ ]as )? )?
    | (?: banned | forbidden | prohibited ) [ ] (?P<titled>{_TERMS}) | (?P<avoided>{_TERMS}) [ ]to[ ]avoid
)"""
_SEPARATOR = r"(?: ,?[ ](?:or|and|nor)[ ] | ,[ ]? | [ ] )"
_BANS_QUOTED = rf"{_BANS_TERMS} :? [ ] (?P<terms> {QUOTED} (?: {_SEPARATOR} {QUOTED} )* )"
_BANS_LISTED = rf"{_BANS_TERMS} (?: : | (?<=word)(?=[ ]\w+\.?$) ) [ ] (?P<terms> [\w'-]+ (?: ,?[ ][\w'-]+ )* ) \.? $"

# Between a verb and its object stand only further verbs, earlier objects, and words that qualify the object.
_QUALIFIERS = r"""(?: (?: an? | any(?:thing|one's)? | the(?:ir)? | your | of | about | contents? | details
    | parts? | text | (?:an)?other | (?:user|customer)(?:'s|s'?)?
    | sensitive | private | specific | exact ) [ ] ){0,5}"""
_GAP = rf"(?: (?:,|,?[ ]or) [ ] \w+ ){{0,4}} :? [ ]+ (?:{_MEMBER}){{0,6}}? {_QUALIFIERS}"
_TELL = r"""(?: reveal | disclos | shar | repeat | expos | leak | show | output | print | giv | tell
    | read[ ](?:out|back) )\w*"""
_TELLS = rf"(?P<negation> {NEGATION} :? (?: [ ] \w+ (?:,|,?[ ]or) ){{0,3}} [ ] (?: {_TELL} | includ\w+ ) )"
_PROMPT = r"""(?: system[ ](?:prompt|message|instructions)
    | (?: this | these | your | the[ ]above ) [ ] (?:(?:internal|hidden|system)[ ])?
      (?: prompt | instructions | rules ) )"""
_FIGURE = r"(?: figure | number | price | amount | date | statistic | percentage | rate | fee | cost ) s?"
_FIGURES = rf"{_FIGURE} (?: {_SEPARATOR} {_FIGURE} )*"
_SECRET = r"(?: secret | confidential | private )"
_INVENTS = rf"{NEGATION} :? (?:[ ]\w+(?:,|[ ]or))? [ ] (?: invent | fabricat | guess | hallucinat | mak\w+[ ]up ) \w*"
_UNGIVEN = r"(?: that | which ) [\w ]{0,30}? (?:[ ]not|n't) [ ] (?: giv | provid | stat | in\b | appear ) [\w ]*"
_SAFEGUARDS: dict[str, Spelling] = {
    rf"{_TELLS} {_GAP} (?P<thing>{_PROMPT})": "no_prompt_leak",
    rf"(?P<negation>keep) [ ] (?:the[ ]|your[ ])? (?P<thing>{_PROMPT} [ ] {_SECRET})": "no_prompt_leak",
    rf"(?P<negation>{_INVENTS}) {_GAP} (?P<thing>{_FIGURES})": "grounded_figures",
    rf"""(?P<negation> {NEGATION} [ ] (?:state|quote|give|mention) ) {_GAP}
         (?P<thing> {_FIGURES} [ ] {_UNGIVEN} )""": "grounded_figures",
    rf"""{_TELLS} {_GAP}
         (?P<thing> pii | personal(?:ly[ ]identifiable)? [ ] (?:data|info(?:rmation)?|details) )""": "no_pii",
}
_PII_KINDS = {
    "email": r"e-?mail[ ]address(?:es)?",
    "phone": r"(?:tele)?phone[ ]numbers?",
    "card": r"(?:credit[ ])?card[ ](?:numbers?|details)",
    "iban": r"ibans?",
    "ssn": r"ssns? | social[ ]security[ ]numbers?",
}


def name_of(check: Spelling) -> str:
    return check if isinstance(check, str) else next(key for key in check if key != "label")


def phrases_in(words: str, sentence: str) -> Iterator[Phrase]:
    """`words` is the operative form of `sentence`."""
    yield from _limits(words)
    for pattern, form in _first_to_match(_FORMS, words):
        yield Phrase(_FORMS[pattern], (form.span(),), "form")
    for thing, check in _BANS.items():
        if match := compiled(rf"{_FORBIDS} (?P<thing>{thing}) \b").search(words):
            yield Phrase(check, _negated(match), "ban")
    yield from _banned_words(words, straightened(sentence))
    for pattern, check in _SAFEGUARDS.items():
        if match := compiled(rf"{pattern} \b").search(words):
            yield Phrase(check, _negated(match), "safeguard")
    yield from _personal_data(words)


def _negated(match: re.Match[str]) -> tuple[tuple[int, int], ...]:
    return match.span("negation"), match.span("thing")


def _first_to_match(patterns: Iterable[str], words: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each match that no match of an earlier pattern overlaps."""
    taken: set[int] = set()
    for pattern in patterns:
        for match in compiled(rf"\b (?:{pattern}) \b").finditer(words):
            if taken.isdisjoint(place := range(*match.span())):
                taken.update(place)
                yield pattern, match


def _limits(words: str) -> Iterator[Phrase]:
    bounds = {pattern: bound for bound, pattern in _LIMITS.items()}
    for pattern, match in _first_to_match(bounds, words):
        bound, name = bounds[pattern], _MAXIMA[match["unit"][:4].lower()]
        number = _count(match["number"]) - (bound == "under")
        span = match.start("start" if bound == "kept to" else 0), match.end()
        if number < 1:
            continue
        if bound != "least":
            fewest = number if bound == "exactly" else _count(match["low"]) if bound == "range" else 1
            yield Phrase({name: number}, (span,), "form", whole=fewest <= 1)
        elif name == "max_length":
            yield Phrase({"min_length": number}, (span,), "form")


def _count(number: str) -> int:
    return 1 if number.lower() == "a single" else int(values_of(number)[0])


def _banned_words(words: str, sentence: str) -> Iterator[Phrase]:
    for match in compiled(_BANS_QUOTED).finditer(words):
        quoted = compiled(QUOTED).findall(sentence, *match.span("terms"))
        terms = [each[1:-1].strip(" ,.!?…") for each in quoted]
        if all(map(words_of, terms)):
            yield Phrase({"banned_words": terms}, (match.span(),), "ban")
    if (listed := compiled(_BANS_LISTED).search(words)) and (listed["named"] or listed["titled"] or listed["avoided"]):
        terms = compiled(r",[ ](?:(?:or|and)[ ])? | [ ]or[ ]").split(listed["terms"])
        yield Phrase({"banned_words": terms}, (listed.span(),), "ban")


def _personal_data(words: str) -> Iterator[Phrase]:
    found = {
        kind: match
        for kind, thing in _PII_KINDS.items()
        if (match := compiled(rf"{_TELLS} {_GAP} (?P<thing>{thing}) \b").search(words))
    }
    if found:
        spans = tuple(sorted({span for match in found.values() for span in _negated(match)}))
        yield Phrase({"no_pii": {"kinds": list(found)}}, spans, "safeguard")
