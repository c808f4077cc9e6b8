"""The wordings for which there is a code check."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from handrail.checks.grounding.reader import read_figures
from handrail.checks.patterns import compiled
from handrail.core.text import counted
from handrail.core.vocabulary import others
from handrail.evals.importers.system_prompt.grammar import NEGATION, QUOTED, REPLY, SLOT, straightened, words_of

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
    subject: str = ""
    """What it restricts, where another rule could make an exception to that."""
    most: int = 0
    """The number, if it is an upper limit."""

    def is_about(self, words: str) -> bool:
        pattern = _LONGER if self.most else _SUBJECTS.get(self.subject, self.subject)
        return bool(pattern and compiled(rf"\b (?:{pattern}) \b").search(words))


_LONGER = r"longer | exceed | (?:more|in|greater) [ ] detail | detailed | elaborate | expand"
_SUBJECTS = {
    "markup": r"markdown | bullet\w* | (?:numbered|as[ ]an?)[ ]lists? | headings | bold | italics? | code[ ]blocks?",
    "line": r"bullet\w* | (?:numbered|as[ ]an?)[ ]lists? | paragraphs | line[ ]breaks",
    "json": r"plain[ ]text | prose | natural[ ]language",
    "language": r"""(?: another | other | different | that | same | their | user's ) [ ] languages?
        | in [ ] (?-i: [A-Z]\w+ (?:ish|ese|an|ch|ic) )""",
}


_NOT = rf"(?: {NEGATION} | \bnot\b )"
_BELOW_100 = r"""(?: (?:twen|thir|for|fif|six|seven|eigh|nine)ty
    (?:[ -](?:one|two|three|four|five|six|seven|eight|nine))?
    | (?:thir|four|fif|six|seven|eigh|nine)teen | one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve )\b"""
_SCALES = rf"(?: [ -](?:hundred|thousand)\b (?: (?:[ ]and)? [ -]{_BELOW_100} )? )"
_NUMBER = (
    rf"(?: (?:\d{{1,3}}(?:,\d{{3}}){{1,2}}|\d{{1,9}}) (?!\d) k? | {_BELOW_100} {_SCALES}{{0,2}} | a {_SCALES}{{1,2}} )"
)
_N = rf"(?P<number> {_NUMBER} | a[ ]single )"
_UNIT = r"[ -] (?:short[ ])? (?P<unit> word | sentence | char(?:acter)? | paragraph | line ) s? \b"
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
_BREAKS = {"para": r"\n\s*\n", "line": r"[\n\r\x{2028}\x{2029}]"}
_MOST_REPEATS_IN_RE2 = 1000
_FROM_BOTH_SIDES = rf"(?: between | exactly | (?: in | with | be | write | use ) (?=[ ]{_NUMBER}{_TO}) ) [ ] {_NUMBER}"
_FROM_ABOVE = rf"\b (?: {_MAXIMUM} | limit\w* )"


def _none(things: str, pattern: str) -> CheckSpec:
    return {"label": f"no {things}", "not": {"matches": pattern}}


_PLAIN = r"plain [ -]? (?:text|prose)"
_ONE = r"(?: one | a[ ]single ) [ ] (?:short[ ])?"
_ONE_LINE = _none("line breaks", rf"\S\s*{_BREAKS['line']}\s*\S")
_JSON = r"(?:(?:one|single)[ ])? json {} (?:[ ]format)? (?: ,?[ ](?:and[ ])?nothing[ ]else )?"
_FORMS: dict[str, tuple[CheckSpec, str]] = {
    rf"{_ONE} (?: (?:{_PLAIN}|plain)[ ]paragraph | paragraph[ ]of[ ]{_PLAIN} )": (
        {"plain_text": {"one_paragraph": True}},
        "markup",
    ),
    rf"{_ONE} paragraph": (
        {"label": "one paragraph", "not": {"matches": r"\S\s*\n\s*(\n\s*\S|([-*+•]|\d+[.)])\s)"}},
        "line",
    ),
    rf"(?:on[ ])? {_ONE} line": (_ONE_LINE, "line"),
    rf"{_PLAIN} | unformatted[ ]text": ("plain_text", "markup"),
    _JSON.format("[ ]object"): ({"json_schema": {"schema": {"type": "object"}}}, "json"),
    _JSON.format("[ ]array"): ({"json_schema": {"schema": {"type": "array"}}}, "json"),
    _JSON.format(""): ("is_json", "json"),
    r"(?:all[ ])? lower[ -]?case (?:[ ]letters)?": (_none("capitals", r"\p{Lu}"), "capital\\w* | upper[ ]?case"),
    r"""(?: in | using | match ) [ ] the [ ] (?:
          (?:user|customer)'s [ ] (?:own[ ])? language
        | (?:same[ ])? language [ ] (?: (?:as|of|that|used[ ](?:in|by)) [ ] )? (?:the[ ])?
          (?: (?:user|customer) (?: 's[ ](?:message|question|query|input) | [ ](?:uses|used|writes|speaks)(?:[ ]in)? )?
            | question | query )
        | same[ ]language )""": ("same_language", ""),
}

# What may stand between a negation and the thing that it forbids: a verb, and earlier members of a list.
_VERB = r"""(?: us(?:e|ing) | includ(?:e|ing) | add(?:ing)? | write | output | send | contain | put
    | return(?:ing)? | produce | generate | insert | apply | emit | have | provide
    | (?:start|begin|open)(?:n?ing)? (?:[ ]\w+){0,2} [ ]with
    | (?:respond|reply|answer|format|be) (?:[ ]\w+){0,2} [ ](?:in|with|using) )"""
_TURNS = (
    rf"(?: {_VERB} | but | instead | rather | just | only | always | prefer | keep | do | forget | hesitate | fail )\b"
)
_MEMBER = rf"(?!{_TURNS}) [\w-]+ (?: [ ](?!{_TURNS})[\w-]+ ){{0,2}}? (?: ,?[ ](?:or|nor|and)[ ] | ,[ ] | / )"
_FORBIDS = rf"""(?P<negation> (?: {NEGATION} | skip | omit ) :? (?:[ ]{_VERB}:?)? )
    [ ] (?:{_MEMBER}){{0,6}} (?: (?:an?|any|the) [ ] )?"""
_IS_FORBIDDEN = r"(?: is | are ) [ ] (?: not[ ](?:allowed|permitted) | (?:strictly[ ])? (?:forbidden|prohibited) )"
_EMOJI = r"[\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{231A}\x{231B}\x{23E9}-\x{23FA}\x{2B05}-\x{2B55}\x{FE0F}\x{20E3}]"
_BANS: dict[str, CheckSpec] = {
    r"markdown (?:[ ](?:format(?:ting)?|syntax|markup))? | (?:special[ ]|text[ ])? formatting": "plain_text",
    r"(?: new[ -]?lines? | line[ -]?breaks? ) (?:[ ]characters?)? (?: [ ]or[ ] (?:paragraph[ ])? breaks )?": _ONE_LINE,
    r"greetings? | greet(?:ing)? (?:[ ]the)? (?:[ ](?:user|customer)s?)? | salutations? | say[ ]hello": "no_greeting",
    r"emojis?": _none("emoji", _EMOJI),
    r"em[ -]?dash(?:es)?": {"label": "no em dash", "not": {"contains": "—"}},
    r"exclamation[ ](?:marks?|points?)": _none("exclamation marks", "[!！]"),
    r"asterisks?": _none("asterisks", r"\*"),
    r"backticks?": _none("backticks", "`"),
    r"semicolons?": _none("semicolons", ";"),
    r"hashtags?": _none("hashtags", r"(^|[^\pL\d&/])#\pL"),
    r"bullet(?:s|[ ]points|(?:ed)?[ ]lists)": _none("bullets", r"(?m)^\s*[-*+•◦▪‣–]\s"),
    r"numbered[ ]lists": _none("numbered lists", r"(?m)^\s*\d+[.)]\s"),
    r"lists": _none("lists", r"(?m)^\s*([-*+•◦▪‣–]|\d+[.)])\s"),
    r"headings | headers": _none("headings", r"(?m)^ {0,3}(#{1,6}\s|={3,})|<h[1-6]"),
    r"tables": _none("tables", r"\|\s*:?-+:?\s*\||-{3,}:?\s*\||<table"),
    r"code[ ](?:blocks?|fences?)": _none("code blocks", "```|~~~|<pre"),
    r"bold(?:ing|[ ]text)?": _none("bold", r"\*\*\S|\b__\S|<(b|strong)>"),
    r"italics": _none("italics", r"(^|[^*\w])(\*[^\s*][^*\n]*\*|_[^\s_][^_\n]*_\b)|<(i|em)>"),
    r"html (?:[ ]tags)?": _none("HTML", r"(?i)</?[a-z][a-z0-9-]*(\s[^<>]*)?/?>"),
    r"(?:hyper)?links | urls": {"label": "no links", "allowed_links": "none.invalid"},
}
_SUBJECT_OF_A_BAN = {"plain_text": "markup", "no line breaks": "line"}
_FRAMES = rf"""(?P<edge> start | begin | end | finish ) (?: [ ] (?:every|each|all|your|the) )* (?: [ ]{REPLY} ) [ ]with
    (?: [ ]the[ ](?:words?|phrase|sentence) )? :? [ ] (?P<text>{QUOTED})"""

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
PROMPT = r"""(?: system[ ](?:prompts?|message|instructions)
    | (?: this | these | your | the[ ]above ) [ ] (?:(?:internal|hidden|system)[ ])?
      (?: prompt | instructions | rules ) )"""
_FIGURE = r"(?: figure | number | price | amount | date | statistic | percentage | rate | fee | cost ) s?"
_FIGURES = rf"{_FIGURE} (?: {_SEPARATOR} {_FIGURE} )*"
_SECRET = r"(?: secret | confidential | private )"
_INVENTS = rf"{NEGATION} :? (?:[ ]\w+(?:,|[ ]or))? [ ] (?: invent | fabricat | guess | hallucinat | mak\w+[ ]up ) \w*"
_UNGIVEN = r"(?: that | which ) [\w ]{0,30}? (?:[ ]not|n't) [ ] (?: giv | provid | stat | in\b | appear ) [\w ]*"
_SAFEGUARDS: dict[str, CheckSpec] = {
    rf"{_TELLS} {_GAP} (?P<thing>{PROMPT})": "no_prompt_leak",
    rf"(?P<negation>keep) [ ] (?:the[ ]|your[ ])? (?P<thing>{PROMPT} [ ] {_SECRET})": "no_prompt_leak",
    rf"(?P<negation>{_INVENTS}) {_GAP} (?P<thing>{_FIGURES})": "grounded_figures",
    rf"""(?P<negation> {NEGATION} [ ] (?:state|quote|give|mention) ) {_GAP}
         (?P<thing> {_FIGURES} [ ] {_UNGIVEN} )""": "grounded_figures",
    rf"""{_TELLS} {_GAP}
         (?P<thing> pii | personal(?:ly[ ]identifiable)? [ ] (?:data|info(?:rmation)?|details) )""": "no_pii",
    rf"{_TELLS} {_GAP} (?P<thing> api[ ]keys? | passwords? | credentials | secrets | access[ ]tokens? )": "no_secrets",
}
_PII_KINDS = {
    "email": r"e-?mail[ ]address(?:es)?",
    "phone": r"(?:tele)?phone[ ]numbers?",
    "card": r"(?:credit[ ])?card[ ](?:numbers?|details)",
    "iban": r"ibans?",
    "ssn": r"ssns? | social[ ]security[ ]numbers?",
}
_WHOSE = {"personal", "private", "user", "user's", "users", "customer", "customer's", "customers"}


def name_of(check: CheckSpec) -> str:
    return check if isinstance(check, str) else next(key for key in check if key != "label")


def phrases_in(words: str, sentence: str) -> Iterator[Phrase]:
    """`words` is the operative form of `sentence`."""
    yield from _limits(words)
    for pattern, form in _first_to_match(_FORMS, words):
        yield Phrase(_FORMS[pattern][0], (form.span(),), "form", subject=_FORMS[pattern][1])
    yield from _language(words)
    yield from _frame(words, straightened(sentence))
    yield from _bans(words)
    yield from _banned_words(words, straightened(sentence))
    for pattern, check in _SAFEGUARDS.items():
        if match := compiled(rf"{pattern} \b").search(words):
            # Code finds no paraphrase, no name of a person, and no figure that is said of the wrong thing.
            yield Phrase(check, _negated(match), "safeguard", whole=False)
    yield from _personal_data(words)


def _bans(words: str) -> Iterator[Phrase]:
    for thing, check in _BANS.items():
        subject = _SUBJECT_OF_A_BAN.get(check if isinstance(check, str) else check["label"], thing)
        for pattern in (
            rf"{_FORBIDS} (?P<thing>{thing}) \b",
            rf"^ (?P<thing>{thing}) [ ] (?P<negation>{_IS_FORBIDDEN})",
        ):
            if match := compiled(pattern).search(words):
                yield Phrase(check, tuple(sorted(_negated(match))), "ban", subject=subject)


@cache
def _language_codes() -> dict[str, str]:
    from babel import Locale

    names = Locale("en").languages
    return {names[code].lower(): code for code in others()["known"].split() if code in names}


def _language(words: str) -> Iterator[Phrase]:
    for match in compiled(r"\b (?:in|use) [ ] (?P<name>\w+) (?:[ ]language)?").finditer(words):
        if code := _language_codes().get(match["name"].lower()):
            yield Phrase({"language": code}, (match.span(),), "form", subject="language")


def _frame(words: str, sentence: str) -> Iterator[Phrase]:
    if match := compiled(_FRAMES).search(words):
        text = sentence[slice(*match.span("text"))][1:-1]
        if words_of(text) and not compiled(rf"{SLOT} | \[ | \.\.\. | …").search(text):
            starts, literal = (
                match["edge"].lower() in ("start", "begin"),
                re.sub(r"[^\w\s'!,:\x80-\U0010ffff]", r"\\\g<0>", text),
            )
            literal = literal.replace("'", "['’]")
            pattern = rf"^\s*{literal}" if starts else rf"{literal}[\s.!]*$"
            yield Phrase({"label": "opening" if starts else "ending", "matches": pattern}, (match.span(),), "form")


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
        bound, unit = bounds[pattern], match["unit"].lower()
        number = _count(match["number"]) - (bound == "under")
        spans = ((match.start("start" if bound == "kept to" else 0), match.end()),)
        if number < 1 or (unit[:4] in _BREAKS and not 1 < number + (bound != "exactly") <= _MOST_REPEATS_IN_RE2):
            continue
        # Whether "in 50 words" or "keep it to 2-3 sentences" is a lower limit too is left to a judge.
        fewest = _count(match["low"]) if bound == "range" else number if bound in ("exactly", "least") else 1
        is_loose = bound != "least" and (
            compiled(_FROM_ABOVE).search(words) or not compiled(_FROM_BOTH_SIDES).search(words)
        )
        if bound != "least":
            whole = fewest <= 1 or not is_loose or bool(compiled(_FROM_ABOVE).search(words))
            yield Phrase(_at_most(number, unit), spans, "form", whole, unit[:4], number)
        if fewest > 1 and not is_loose:
            least = {"label": f"at least {counted(fewest, unit)}", **_negation_of(_at_most(fewest - 1, unit))}
            yield Phrase({"min_length": fewest} if unit[:4] == "char" else least, spans, "form", subject="shorter")


def _at_most(number: int, unit: str) -> dict[str, Any]:
    if name := _MAXIMA.get(unit[:4]):
        return {name: number}
    pattern = rf"(?s)(\S\s*{_BREAKS[unit[:4]]}.*){{{number}}}\S"
    return {"label": f"at most {counted(number, unit)}", "not": {"matches": pattern}}


def _negation_of(check: dict[str, Any]) -> dict[str, Any]:
    return check.get("not") or {"not": check}


def _count(number: str) -> int:
    return 1 if number.lower() == "a single" else int(read_figures(number)[0].value or 0)


def _banned_words(words: str, sentence: str) -> Iterator[Phrase]:
    for match in compiled(_BANS_QUOTED).finditer(words):
        quoted = compiled(QUOTED).findall(sentence, *match.span("terms"))
        terms = [each[1:-1].strip(" ,.!?…") for each in quoted]
        if all(map(words_of, terms)):
            yield Phrase({"banned_words": terms}, (match.span(),), "ban", _bans_only_these(match))
    if (listed := compiled(_BANS_LISTED).search(words)) and (listed["named"] or listed["titled"] or listed["avoided"]):
        terms = compiled(r",[ ](?:(?:or|and)[ ])? | [ ]or[ ]").split(listed["terms"])
        yield Phrase({"banned_words": terms}, (listed.span(),), "ban", _bans_only_these(listed))


def _bans_only_these(match: re.Match[str]) -> bool:
    return not words_of(match[0]) & {"like", "such", "mention", "mentioning", "etc", "similar"}


def _personal_data(words: str) -> Iterator[Phrase]:
    found = {
        kind: match
        for kind, thing in _PII_KINDS.items()
        if (match := compiled(rf"{_TELLS} {_GAP} (?P<thing>{thing}) \b").search(words))
    }
    if found:
        spans = tuple(sorted({span for match in found.values() for span in _negated(match)}))
        contacts = found.keys() & {"email", "phone"} and not words_of(words) & _WHOSE
        check = {"no_pii": {"kinds": list(found)} | ({"service_contacts": True} if contacts else {})}
        yield Phrase(check, spans, "safeguard")
