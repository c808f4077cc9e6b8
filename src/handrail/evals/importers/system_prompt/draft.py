"""The code checks for one instruction, found from its wording."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from handrail.checks.grounding.reader import read_figures
from handrail.checks.patterns import compiled
from handrail.evals.importers.system_prompt.grammar import (
    BREVITY,
    EXCEPTION,
    NEGATION,
    QUOTED,
    REPLY,
    TONE,
    has_condition,
    operative,
    straightened,
    telling_words,
    words_of,
)
from handrail.evals.importers.system_prompt.instructions import Instruction

CheckSpec = str | dict[str, Any]


@dataclass(frozen=True, slots=True)
class Phrase:
    """A part of a sentence, and the check that it asks for."""

    check: CheckSpec
    spans: tuple[tuple[int, int], ...]
    """The words that the check accounts for."""
    kind: Literal["form", "ban", "safeguard"]
    """A form or a ban may be meant for only some replies. A safeguard is meant for all."""
    whole: bool = True
    """The check asks for no less than the words do."""


_NOT = rf"(?: {NEGATION} | \bnot\b )"
_BELOW_100 = r"""(?: (?:twen|thir|for|fif|six|seven|eigh|nine)ty
    (?:[ -](?:one|two|three|four|five|six|seven|eight|nine))?
    | (?:thir|four|fif|six|seven|eigh|nine)teen | one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve )\b"""
_SCALES = rf"(?: [ -](?:hundred|thousand)\b (?: (?:[ ]and)? [ -]{_BELOW_100} )? )"
_NUMBER = (
    rf"(?: (?:\d{{1,3}}(?:,\d{{3}}){{1,2}}|\d{{1,9}}) (?!\d) k? | {_BELOW_100} {_SCALES}{{0,2}} | a {_SCALES}{{1,2}} )"
)
_N = rf"(?P<number> {_NUMBER} | a[ ]single )"
_UNIT = r"[ -] (?:short[ ])? (?P<unit> word | sentence | char(?:acter)? ) s? \b"
_OVER = r"(?: (?:more|longer) [ ]than | exceed(?:ing)? | (?:go[ ])? (?:over|beyond|above) )"
_UNDER = r"(?: under | below | (?:less|fewer|shorter) [ ]than )"
_SAY = rf"(?: [ ] (?: be | use | write | give | send | in | with | a | your | that | let | make | {REPLY} ) )*"
_MAXIMUM = r"(?: at[ ]most | up[ ]to | within | max(?:imum|\.)? (?:[ ]of|:)? | limit (?:[ ]of|[ ]is|:) | capped[ ]at )"
_LENGTH_LIMIT = rf"max(?:imum)? [ ] (?:{REPLY}[ ])? length (?::|[ ]is|[ ]of)"
_TO = r"(?: (?<=\d) [ ]?[-–][ ]? | [ ](?:to|or)[ ] | (?<!hundred)(?<!thousand) [ ]and[ ] )"
_LIMITS = {
    "least": rf"(?: at[ ]least | minimum[ ]of | {_NOT} {_SAY} [ ] {_UNDER} ) [ ] {_N} {_UNIT}",
    "range": rf"(?:(?:between|{_MAXIMUM})[ ])? (?P<low>{_NUMBER}) {_TO} {_N} {_UNIT} (?:[ ]max\w*)?",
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
_FORMS: dict[str, CheckSpec] = {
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
_BANS: dict[str, CheckSpec] = {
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
_SAFEGUARDS: dict[str, CheckSpec] = {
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


def name_of(check: CheckSpec) -> str:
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
            if taken.isdisjoint(location := range(*match.span())):
                taken.update(location)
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
    return 1 if number.lower() == "a single" else int(read_figures(number)[0].value or 0)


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


_CLAUSE_BREAK = r"[,;:()—.] | [ ][-–][ ] | \b (?: and | but | who | with(?:out)? | no ) \b"
_NEXT_MEMBER = r"/ | \b n?or \b"
_HEAD_OF_A_LIST = r"^ [\w ]{1,40} :"
_GENERAL_TOPIC = rf"""{REPLY} | \b (?: rule | guideline | instruction | constraint | requirement | style | format | tone
    | voice | general | behavio | communicat | writ | system | prompt | persona | role | polic | length | limit )"""
_PART_OF_PLAIN_TEXT = ("no lists", "no bullets")


@dataclass(slots=True)
class Draft:
    instruction: Instruction
    checks: list[CheckSpec]
    """Code checks, which hold for every reply."""
    open: bool
    """The instruction asks for something that nothing checks."""
    judge: dict[str, str] | None = None
    traps: list[str] = field(default_factory=list)
    error: str | None = None
    """Why a model drafted nothing for it."""

    @property
    def state(self) -> str:
        """What checks it, in words."""
        if self.open:
            return "OPEN, code checks only a part" if self.checks else "OPEN, no check"
        return " and ".join(["code"] * bool(self.checks) + ["a model's judge"] * bool(self.judge))


def draft_of(instruction: Instruction) -> Draft:
    """A wrong check is worse than none, so a word that may narrow a rule leaves the rule open."""
    checks: list[CheckSpec] = []
    is_open, conditional = False, instruction.setting.conditional
    for sentence in instruction.sentences:
        words, conditional = operative(sentence), conditional or has_condition(sentence)
        found = list(phrases_in(words, sentence))
        sure = [each for each in found if _holds_everywhere(each, words, found, conditional, instruction.setting.topic)]
        checks += [each.check for each in sure]
        unread = telling_words(_without(sure, words)) - {"or", "nor"}
        if any(name_of(each.check).startswith("max_") for each in sure):
            unread -= BREVITY
        is_open |= not sure or bool(unread) or not all(each.whole for each in sure)
    return Draft(instruction, _fewest(checks), is_open)


def _holds_everywhere(phrase: Phrase, words: str, found: Sequence[Phrase], conditional: bool, topic: str) -> bool:
    if phrase.kind == "safeguard":
        # "If you are unsure, do not invent a price" does not allow it at other times. Personal data is different:
        # "if the caller is not verified" does allow it.
        if name_of(phrase.check) == "no_pii" and conditional:
            return False
        return not compiled(EXCEPTION).search(words)
    rest = _without(found, words)
    before, after = rest[: phrase.spans[0][0]], rest[phrase.spans[-1][1] :]
    ends = _CLAUSE_BREAK if phrase.kind == "form" else f"{_CLAUSE_BREAK} | {_NEXT_MEMBER}"
    lead, tail = compiled(_CLAUSE_BREAK).split(before)[-1], compiled(ends).split(after)[0]
    if conditional or not _is_neutral(f"{lead} {tail}") or compiled(rf"\b each \b (?![ ]{REPLY})").search(lead + tail):
        return False
    # A limit that does not name the reply may be for what came before it: "Add a title, at most 5 words", or a heading.
    if phrase.kind == "form" and not compiled(REPLY).search(lead + tail):
        return _is_neutral(before) and (_is_neutral(topic) or bool(compiled(_GENERAL_TOPIC).search(topic)))
    return not (head := compiled(_HEAD_OF_A_LIST).match(before)) or _is_neutral(head[0])


def _is_neutral(text: str) -> bool:
    return telling_words(text) <= TONE


def _without(phrases: Sequence[Phrase], words: str) -> str:
    for start, end in (span for phrase in phrases for span in phrase.spans):
        words = words[:start] + " " * (end - start) + words[end:]
    return words


def _fewest(checks: list[CheckSpec]) -> list[CheckSpec]:
    """Without the checks that another implies."""
    implied: list[CheckSpec] = ["plain_text"] if {"plain_text": {"one_paragraph": True}} in checks else []
    if implied or "plain_text" in checks:
        implied += [each for each in checks if isinstance(each, dict) and each.get("label") in _PART_OF_PLAIN_TEXT]
    if "no_pii" in checks:
        implied += [each for each in checks if isinstance(each, dict) and "no_pii" in each]
    return [each for index, each in enumerate(checks) if each not in implied and each not in checks[:index]]
