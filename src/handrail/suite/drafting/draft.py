"""What can be checked of one instruction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from handrail.checks.verbose import compiled
from handrail.suite.drafting.grammar import BREVITY, EXCEPTION, REPLY, TONE, has_condition, operative, telling_words
from handrail.suite.drafting.instructions import Instruction
from handrail.suite.drafting.phrases import Phrase, Spelling, name_of, phrases_in

_CLAUSE_BREAK = r"[,;:()—.] | [ ][-–][ ] | \b (?: and | but | who | with(?:out)? | no ) \b"
_NEXT_MEMBER = r"/ | \b n?or \b"
_HEAD_OF_A_LIST = r"^ [\w ]{1,40} :"
_GENERAL_TOPIC = rf"""{REPLY} | \b (?: rule | guideline | instruction | constraint | requirement | style | format | tone
    | voice | general | behavio | communicat | writ | system | prompt | persona | role | polic | length | limit )"""
_PART_OF_PLAIN_TEXT = ("no lists", "no bullets")


@dataclass(slots=True)
class Draft:
    instruction: Instruction
    checks: list[Spelling]
    """Code checks, which hold for every reply."""
    open: bool
    """The instruction asks for something that nothing checks."""
    judge: dict[str, str] | None = None
    traps: list[str] = field(default_factory=list)
    fault: str | None = None
    """Why a model drafted nothing for it."""

    @property
    def state(self) -> str:
        """What checks it, in words."""
        if self.open:
            return "OPEN, code checks only a part" if self.checks else "OPEN, no check"
        return " and ".join(["code"] * bool(self.checks) + ["a model's judge"] * bool(self.judge))


def draft_of(instruction: Instruction) -> Draft:
    """A wrong check is worse than none, so a word that may narrow a rule leaves the rule open."""
    checks: list[Spelling] = []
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


def _fewest(checks: list[Spelling]) -> list[Spelling]:
    """Without the checks that another implies."""
    implied: list[Spelling] = ["plain_text"] if {"plain_text": {"one_paragraph": True}} in checks else []
    if implied or "plain_text" in checks:
        implied += [each for each in checks if isinstance(each, dict) and each.get("label") in _PART_OF_PLAIN_TEXT]
    if "no_pii" in checks:
        implied += [each for each in checks if isinstance(each, dict) and "no_pii" in each]
    return [each for index, each in enumerate(checks) if each not in implied and each not in checks[:index]]
