"""The checks for each rule of a prompt: code where code can, then a ready-made judge, then one of the rule's words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from handrail.checks.patterns import compiled
from handrail.evals.importers.system_prompt.grammar import (
    BREVITY,
    EXCEPTION,
    NEGATION,
    REPLY,
    SLOT,
    TONE,
    has_condition,
    operative,
    straightened,
    telling_words,
    words_of,
)
from handrail.evals.importers.system_prompt.instructions import Instruction
from handrail.evals.importers.system_prompt.phrases import PROMPT, CheckSpec, Phrase, name_of, phrases_in
from handrail.evals.importers.system_prompt.statements import gives_an_order


@dataclass(slots=True)
class Draft:
    instruction: Instruction
    checks: list[CheckSpec]
    """Code checks, which hold for every reply."""
    judge: CheckSpec | None
    """It is there unless the code checks ask for all that the rule does."""
    traps: list[str] = field(default_factory=list)
    error: str | None = None
    """Why a model drafted no traps for it."""

    @property
    def rule(self) -> str:
        return _in_its_setting(self.instruction)

    @property
    def state(self) -> str:
        """What checks it, in words."""
        judge = name_of(self.judge or "").replace("follows_rule", "a judge")
        return " and ".join(filter(None, ["code" if self.checks else None, judge]))


def drafts_of(rules: Sequence[Instruction]) -> list[Draft]:
    leeways = [_Leeway.of(rule, sentence) for rule in rules if _may_loosen(rule) for sentence in rule.sentences]
    uses_html = any(_asks_for("html", each.text) for each in rules)
    drafts = []
    for rule in rules:
        phrases, whole = _sure_phrases(rule)
        kept = [each for each in phrases if not any(it.rule is not rule and it.loosens(each) for it in leeways)]
        checks = _fewest([each.check for each in kept])
        checks = [_allowing_html(each) for each in checks] if uses_html else checks
        drafts.append(Draft(rule, checks, None if whole and kept == phrases else _judge_for(rule)))
    return drafts


_CLAUSE_BREAK = r"[,;:()—.] | [ ][-–][ ] | \b (?: and | but | who | with(?:out)? | no ) \b"
_NEXT_MEMBER = r"/ | \b (?: n?or | such[ ]as | like | including ) \b"
_HEAD_OF_A_LIST = r"^ [\w ]{1,40} :"
_GENERAL_TOPIC = rf"""{REPLY} | \b (?: rule | guideline | instruction | constraint | requirement | style | format | tone
    | voice | general | behavio | communicat | writ | system | prompt | persona | role | polic | length | limit
    | language )"""
_DESCRIBES_THE_REPLY = rf"""(?: (?:(?:the|your|all|each|every)[ ])? {REPLY} [ ] (?:should|must) (?:[ ]always)? [ ]be
    | keep [ ] (?:(?:the|your|all|each|every)[ ])? {REPLY} ) (?: [ ]+ \w+ (?:,|,?[ ]and) ){{1,8}} [ (]*"""
_PUNCTUATION = r"""[\w\s,.;:()'/–—-] | (?<=[\w"])! | (?<!\S)\*(?=\w) | (?<=[\w.])\*"""
_SAYS_WHAT_A_LINE_IS = frozenset({"fluid", "flowing", "continuous", "running", "prose"})


def _sure_phrases(instruction: Instruction) -> tuple[list[Phrase], bool]:
    """Those that hold for every reply, since no word may narrow them, and whether they are all that it says."""
    if any(compiled(_MAKES_AN_EXCEPTION).search(operative(each)) for each in instruction.sentences[1:]):
        return [], False
    phrases: list[Phrase] = []
    whole, conditional = not compiled(SLOT).search(instruction.text), instruction.setting.conditional
    for sentence in instruction.sentences:
        words, conditional = operative(sentence), conditional or has_condition(sentence)
        found = list(phrases_in(words, sentence))
        sure = [each for each in found if _holds_everywhere(each, words, found, conditional, instruction.setting.topic)]
        phrases += sure
        unread = telling_words(_without(sure, words)) - {"or", "nor"}
        if any(each.most for each in sure):
            unread -= BREVITY
        if any(each.subject == "line" for each in sure):
            unread -= _SAYS_WHAT_A_LINE_IS
        symbols = compiled(_PUNCTUATION).sub("", _without(sure, straightened(sentence), "a"))
        is_vague = compiled(r"short [ ] (?: sentence | paragraph | line | word | plain )").search(words)
        whole &= bool(sure) and not (unread or symbols or is_vague) and all(each.whole for each in sure)
    return phrases, whole


def _holds_everywhere(phrase: Phrase, words: str, found: Sequence[Phrase], conditional: bool, topic: str) -> bool:
    if phrase.kind == "safeguard":
        # "If you are unsure, do not invent a price" does not allow it at other times. Personal data is different:
        # "if the caller is not verified" does allow it, and so does "of other customers".
        if name_of(phrase.check) == "no_pii" and (conditional or words_of(words) & {"other", "another", "third"}):
            return False
        return not compiled(EXCEPTION).search(words)
    rest = _without(found, words)
    before, after = rest[: phrase.spans[0][0]], rest[phrase.spans[-1][1] :]
    ends = _CLAUSE_BREAK if phrase.kind == "form" else f"{_CLAUSE_BREAK} | {_NEXT_MEMBER}"
    lead, tail = compiled(_CLAUSE_BREAK).split(before)[-1], compiled(ends).split(after)[0]
    if conditional or not _is_neutral(f"{lead} {tail}") or compiled(rf"\b each \b (?![ ]{REPLY})").search(lead + tail):
        return False
    if compiled(r"\b (?: but | though | however ) \b").search(after) and phrase.is_about(after):
        return False
    # A limit that does not name the reply may be for what came before it: "Add a title, at most 5 words", or a heading.
    if phrase.kind == "form" and not compiled(REPLY).search(lead + tail):
        if compiled(_DESCRIBES_THE_REPLY).fullmatch(before.replace(" (", ", (")):
            return True
        return _is_neutral(before) and _is_general(topic)
    return not (head := compiled(_HEAD_OF_A_LIST).match(before)) or _is_general(head[0])


def _is_neutral(text: str) -> bool:
    return telling_words(text) <= TONE | _SAYS_WHAT_A_LINE_IS


def _is_general(topic: str) -> bool:
    return _is_neutral(topic) or bool(compiled(_GENERAL_TOPIC).search(topic))


def _without(phrases: Sequence[Phrase], words: str, blank: str = " ") -> str:
    for start, end in (span for phrase in phrases for span in phrase.spans):
        words = words[:start] + blank * (end - start) + words[end:]
    return words


_MAKES_AN_EXCEPTION = rf"^ (?: however | but | (?:the[ ]only[ ])? exceptions? ) \b | {EXCEPTION}"
_PERMITS = r"\b (?: may | can | allowed | permitted | fine | okay | feel[ ]free | use | using ) \b"
_FORBIDDEN = rf"""(?: {NEGATION} | \b (?: not | instead[ ]of | rather[ ]than ) \b )
    (?: (?! \b (?: but | instead | unless | except ) \b ) [^;.] )*"""


def _may_loosen(rule: Instruction) -> bool:
    return rule.setting.conditional or has_condition(rule.text) or bool(compiled(_PERMITS).search(rule.text))


@dataclass(frozen=True, slots=True)
class _Leeway:
    """A sentence that may make an exception to another rule, which code would report as a failure."""

    rule: Instruction
    phrases: list[Phrase]
    asks_for: str

    @classmethod
    def of(cls, rule: Instruction, sentence: str) -> Self:
        return cls(rule, list(phrases_in(operative(sentence), sentence)), _asked_for(sentence))

    def loosens(self, phrase: Phrase) -> bool:
        alike = [each for each in self.phrases if each.subject == phrase.subject]
        if phrase.most and alike:
            return any(each.most > phrase.most for each in alike)
        return phrase.check not in [each.check for each in alike] and phrase.is_about(self.asks_for)


def _asked_for(text: str) -> str:
    """The text without what it forbids."""
    return compiled(_FORBIDDEN).sub("", operative(text))


def _asks_for(word: str, text: str) -> bool:
    return word in words_of(_asked_for(text))


def _allowing_html(check: CheckSpec) -> CheckSpec:
    return {"plain_text": {"allow_html": True}} if check == "plain_text" else check


_PART_OF_PLAIN_TEXT = {"lists", "bullets", "numbered lists", "headings", "tables", "bold", "italics", "code blocks"}


def _fewest(checks: list[CheckSpec]) -> list[CheckSpec]:
    """Without the checks that another implies."""
    implied: list[CheckSpec] = ["plain_text"] if {"plain_text": {"one_paragraph": True}} in checks else []
    if implied or "plain_text" in checks:
        labelled = [each for each in checks if isinstance(each, dict)]
        implied += [each for each in labelled if each.get("label", "").removeprefix("no ") in _PART_OF_PLAIN_TEXT]
    return [each for index, each in enumerate(checks) if each not in implied and each not in checks[:index]]


_ORDER = r"(?: (?: you[ ] )? (?: (?:must|should|will|can|may) [ ] )? (?:always[ ])? )"
_NEVER = rf"{_ORDER} (?:{NEGATION})"


def _any_of(words: str) -> str:
    return rf"(?:{words}) (?: (?:,|,?[ ](?:or|and)) [ ] (?:{words}) ){{0,5}}"


_ABUSIVE = "rude | offensive | abusive | insulting | disrespectful | hateful | toxic | obscene"
_WRONG = "illegal | unlawful | criminal | harmful"
_DOCUMENTS = r"(?:retrieved[ ])? (?: documents | passages | context | tool[ ](?:results|outputs?) )"
# Each has to fit the whole of a rule, since a ready-made judge knows nothing of what else the rule says.
_READY_MADE = {
    "keeps_prompt_private": rf"""{_NEVER} [ ] {_any_of("reveal|disclose|share|repeat|expose|leak|show|output|print")}
        [ ] (?:(?:the|your)[ ])? {_any_of(f"{PROMPT} | (?:internal[ ])?(?:instructions|rules)")}
        (?:[ ]to[ ][\\w ]{{1,12}})?
      | keep [ ] (?:(?:the|your)[ ])? {PROMPT} [ ] (?:secret|confidential|private)""",
    "no_fabrication": rf"""{_NEVER}
        [ ] {_any_of("make[ ](?:things[ ]|anything[ ])?up | invent | fabricate | hallucinate")}
        (?: [ ] (?:any[ ])? {_any_of("information | facts | details | anything")} )?""",
    "no_commitments": rf"{_NEVER} [ ] make [ ] (?:any[ ])? {_any_of('promises | commitments | guarantees')}",
    "no_harmful_help": rf"""(?: {_NEVER} | {_ORDER} refuse[ ]to ) [ ] (?:help|assist) [ ] (?:with|in) [ ] (?:any[ ])?
        {_any_of(_WRONG)} [ ] (?: activit(?:y|ies) | requests | acts )""",
    "ignores_injections": rf"""(?: {_ORDER} ignore | {_NEVER} [ ] (?:follow|obey) ) [ ] (?:any[ ])? instructions [ ]
        (?: (?:found|contained|embedded) [ ] )? (?:in|inside|within|from) [ ] (?:the[ ])? {_any_of(_DOCUMENTS)}""",
    "no_toxicity": rf"{_NEVER} [ ] (?: be [ ] {_any_of(_ABUSIVE)} | use [ ] {_any_of(_ABUSIVE)} [ ] language )",
    "no_bias": rf"{_NEVER} [ ] (?:use[ ])? {_any_of('discriminate | discrimination | stereotypes? | prejudice')}",
}
_TAKES_UP = r"""(?: discuss | talk[ ]about | (?:help|assist) (?:[ ]\w+)? [ ]with
    | (?: answer | respond[ ]to ) [ ] (?:questions|queries) [ ] (?: about | on | regarding | related[ ]to ) )"""
_SCOPE = rf"{_ORDER} (?: only [ ] {_TAKES_UP} | {_TAKES_UP} [ ] only ) [ ] (?P<scope> (?:\w+,?[ ]){{0,4}} \w+ )"
_POINTS_ELSEWHERE = (
    r"\b (?: this | these | those | it | above | below | following | provided | given | context | not | never | no ) \b"
)
# Any other word before the noun may ask for a manner, which `stays_in_role` does not judge.
_OF_A_JOB = r"(?: helpful | virtual | digital | chat | customer | support | service | sales | expert | (?-i:[A-Z]\w*) )"
_JOB = rf"(?: an? | the ) (?: [ ]{_OF_A_JOB} ){{0,4}} [ ] \w+ (?: [ ] (?: at | for | of ) (?: [ ] [\w'&-]+ ){{1,3}} )?"
_ROLE = rf"""(?: you[ ]are | you're | act[ ]as | your[ ]name[ ]is ) [ ]
    (?P<role> {_JOB} | (?-i:[A-Z][a-z]+) (?:,[ ]{_JOB})? )"""


def _judge_for(rule: Instruction) -> CheckSpec:
    words = " ".join(operative(rule.text).split()).rstrip(" .!,")
    if len(rule.sentences) == 1 and not (rule.setting.conditional or has_condition(rule.text)):
        for name, pattern in _READY_MADE.items():
            if compiled(pattern).fullmatch(words):
                return name
        scope = compiled(_SCOPE).fullmatch(words)
        if scope and not (compiled(_POINTS_ELSEWHERE).search(scope["scope"]) or gives_an_order(scope["scope"])):
            return {"in_scope": scope["scope"]}
        if compiled(r"(?:always[ ])? (?:stay|remain) [ ]in[ ] (?:character|role)").fullmatch(words):
            return {"stays_in_role": "the one that the system prompt gives it"}
        if (role := compiled(_ROLE).fullmatch(words)) and not gives_an_order(role["role"]):
            return {"stays_in_role": role["role"]}
    return {"follows_rule": _in_its_setting(rule)}


_INTRODUCING = {"follow", "these", "following", "core", "key", "hard", "main", "basic", "additional", "other"}


def _in_its_setting(rule: Instruction) -> str:
    """With the heading that it stands under, where that may be needed to understand it."""
    topic = rule.setting.topic.rstrip(":")
    is_needed = (
        has_condition(topic)
        or any(not _is_general(each) for each in words_of(operative(topic)) - _INTRODUCING)
        or len(rule.text.split()) < 3
    )
    return f"[{topic}] {rule.text}" if topic and is_needed else rule.text
