"""A prompt as a list of instructions, each of which can be read by itself."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from handrail.checks.verbose import compiled
from handrail.core.prose import sentence_spans
from handrail.core.verdict import Span
from handrail.suite.drafting.grammar import NEGATION, has_condition, opens_with_condition, straightened
from handrail.suite.drafting.outline import Block, blocks_of, names_examples

_ADDS_TO_THE_LAST = r"""
    ^ (?: otherwise | instead | then | e\.g | for[ ](?:example|instance|anything[ ]else)
        | this[ ](?:is|means|includes|applies) | that[ ](?:is|means) ) \b | \b instead \.? $
"""
_POINTS_BACK = r"\b (?: it | them | then | that[ ]case | those | such ) \b"
_FORBIDS_ITS_ITEMS = rf"""
    (?: (?:you | things[ ](?:you|to) | what) [ ] (?:must[ ]|should[ ]|will[ ])? )?
    (?: {NEGATION} | don'ts | forbidden | prohibited ) (?: [ ](?:to[ ])?do )?
    (?: [ ] (?:any[ ]of[ ])? (?:the[ ]following|this|these) (?:[ ]things)? )? :?
"""
_LEAVES_A_VERB_OPEN = rf"{NEGATION} [ ] \w+ (?: [ ] (?:any[ ]of[ ])? the[ ]following )? :$"
_INTRODUCES_TERMS = r"\b (?: words | phrases | terms | topics | categories | fields | keys ) \b [^.]* :$"
_ONLY_A_LABEL = r"(?: \S+[ ] ){0,2} \S+: | .* \b (?: rules | guidelines | instructions ) \b [^.]* :"
_SAYS_MORE = rf"{NEGATION} | \d | \b (?: only | json | plain ) \b"
_LONGEST_TERM = 4


@dataclass(frozen=True, slots=True)
class Setting:
    """What the text around an instruction says of it."""

    conditional: bool = False
    topic: str = ""
    """The nearest heading or label."""
    stem: str = ""
    """The start of a sentence that it completes, such as "Never:"."""


@dataclass(frozen=True, slots=True)
class Instruction:
    line: int
    sentences: tuple[str, ...]
    setting: Setting

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


@dataclass(frozen=True, slots=True)
class Prompt:
    instructions: list[Instruction]
    set_aside: dict[str, list[int]]
    """The lines that were taken for "headings" and for "examples"."""


def split_prompt(text: str) -> Prompt:
    blocks = blocks_of(text)
    found = list(_instructions([block for block in blocks if block.kind in ("text", "item")], Setting()))
    labels = [each.line for each in found if _is_label(each.text)]
    set_aside = {"headings": _lines_of(blocks, "heading") + labels, "examples": _lines_of(blocks, "example")}
    return Prompt([each for each in found if not _is_label(each.text)], set_aside)


def _lines_of(blocks: list[Block], kind: str) -> list[int]:
    return [block.line + index for block in blocks if block.kind == kind for index in range(len(block.lines))]


def _instructions(blocks: list[Block], around: Setting) -> Iterator[Instruction]:
    index = 0
    while index < len(blocks):
        block, items = blocks[index], _items_under(blocks, index)
        index += 1 + len(items)
        *earlier, last = _sentences(block, _under_headings(block, around))
        yield from earlier
        yield from _with_items(last, items)


def _under_headings(block: Block, around: Setting) -> Setting:
    heading = straightened(block.sections[-1]) if block.sections else ""
    forbids = block.kind == "item" and compiled(_FORBIDS_ITS_ITEMS).fullmatch(heading)
    conditional = around.conditional or any(map(has_condition, block.sections))
    return Setting(conditional, around.topic or heading, around.stem or ("Never:" if forbids else ""))


def _items_under(blocks: list[Block], index: int) -> list[Block]:
    head = blocks[index]
    introduces = head.kind == "text" and head.lines[-1].endswith(":")

    def is_under(block: Block) -> bool:
        return block.kind == "item" and block.sections == head.sections and (introduces or block.indent > head.indent)

    following = blocks[index + 1 :]
    if items := list(takewhile(is_under, following)):
        return items
    takes_a_paragraph = introduces and has_condition(head.lines[-1])
    return [block for block in following[:1] if takes_a_paragraph and not block.lines[-1].endswith(":")]


def _with_items(head: Instruction, items: list[Block]) -> Iterator[Instruction]:
    said = straightened(head.text)
    if items and compiled(_INTRODUCES_TERMS).search(said) and all(map(_is_term, items)):
        terms = ", ".join(item.text.rstrip(",;.") for item in items)
        yield replace(head, sentences=(*head.sentences[:-1], f"{head.sentences[-1]} {terms}"))
    elif items and _is_stem(said):
        yield from _instructions(items, replace(head.setting, stem=head.text))
    else:
        yield head
        conditional = head.setting.conditional or opens_with_condition(said)
        yield from _instructions(items, Setting(conditional, said))


def _is_term(item: Block) -> bool:
    return len(item.text.split()) <= _LONGEST_TERM


def _is_stem(said: str) -> bool:
    forbids = compiled(_FORBIDS_ITS_ITEMS).fullmatch(said) or compiled(_LEAVES_A_VERB_OPEN).search(said)
    return said.endswith(":") and (bool(forbids) or has_condition(said))


def _is_label(text: str) -> bool:
    said = straightened(text)
    if not said.endswith(":") or compiled(_SAYS_MORE).search(said) or has_condition(said):
        return False
    return bool(compiled(_ONLY_A_LABEL).fullmatch(said)) or names_examples(said)


def _sentences(block: Block, setting: Setting) -> list[Instruction]:
    text, found = block.text, list[Instruction]()
    line_ends = list(accumulate(len(line) + 1 for line in block.lines))
    for start, sentence in _sentences_in(text):
        line = block.line + bisect(line_ends, start)
        if not found:
            found.append(Instruction(line, (f"{setting.stem} {sentence}".lstrip(),), setting))
        elif compiled(_ADDS_TO_THE_LAST).search(sentence):
            found[-1] = replace(found[-1], sentences=(*found[-1].sentences, sentence))
        else:
            if _is_label(found[-1].text):
                setting = replace(setting, topic=found[-1].text)
            elif _binds(found[-1].text, sentence) or has_condition(setting.stem):
                setting = replace(setting, conditional=True)
            found.append(Instruction(line, (sentence,), setting))
    return found


def _sentences_in(text: str) -> Iterator[tuple[int, str]]:
    """Each sentence with its start. None runs over a line's end, since wrapped lines have been joined."""
    for line in compiled(".+").finditer(text):
        for span in sentence_spans(line[0]) or [Span(0, len(line[0]), "sentence")]:
            yield line.start() + span.start, line[0][span.start : span.end]


def _binds(earlier: str, sentence: str) -> bool:
    """Whether a sentence is still under the condition of the one before it."""
    if earlier.endswith(":"):
        return has_condition(earlier)
    return opens_with_condition(earlier) and bool(compiled(_POINTS_BACK).search(sentence))
