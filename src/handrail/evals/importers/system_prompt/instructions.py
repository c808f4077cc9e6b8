"""Splits a prompt, by its headings, paragraphs and lists, into instructions that can each be read alone."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, takewhile
from typing import Literal

from handrail.checks.languages.sentences import sentence_spans
from handrail.checks.patterns import compiled
from handrail.core.verdict import Span
from handrail.evals.importers.system_prompt.grammar import NEGATION, has_condition, opens_with_condition, straightened
from handrail.evals.importers.system_prompt.statements import gives_an_order, kind_of

_FENCE = r"\s* (`{3,}(?!.*`) | ~{3,})"
_TAG = r"< (?P<closes>/?) (?P<name>[a-z][\w-]*) (?: \s[^<>]* )? >"
_TAG_AT_AN_EDGE = r"^ \s* (?:</?[a-z][\w-]*(?:\s[^<>]*)?>\s*)+ | (?:</[\w-]+>\s*)+ $"
_BRANCH = r"\s* \{ [%{] [-\s\#]* (?: (?P<end> end[ ]?if | /if ) | if ) \b [^{}]* [%}] \} \s*"
_BETWEEN_TAGS = r"(?<=>) \s* (?=<[a-z])"
_MARKER = r"\s* (?: (?:[-*+•◦▪–—] | \(?\d{1,3}(?:\.\d{1,2})*[.)] | \(?[a-z]\)) \s+ (?:\[[ x]\]\s+)? | (?=\|) )"
_HEADING = r"""\s* (?:
      (?P<level>\#{1,6}) \s+ (?P<hashed>.+?) [\s\#]*
    | (?:\*\*|\[|={2,}) (?P<framed>[^*.!\[\]=]{1,40}) (?:\*\*|\]|={2,}) \s*
    | [^\w\x00-\x7f]{0,3} [ ]? (?P<capitals>(?-i:[A-Z][A-Z&'/]+ (?:[ ][A-Z&'/]+){0,2})) (?:[ ]\(\w+\))? \s*
)"""
_UNDERLINE = r"\s* (?: ={3,} | -{3,} ) \s*"
_ORDER = r"""
    (?: never | always | do[ ]not | don't | no | be | use | keep | avoid | (?:answer|reply|respond)[ ]in | you[ ]are )
    \s+ \S | .* (?: \b only \b | \d[ ](?:word|sentence|char) )
"""
_PLAIN_ORDER = rf"(?:{_MARKER})? \s* (?: never | always | do[ ]not | don't | you[ ](?:must|should) ) [ ] \w"
_UNDER_A_HEADER = r"\s* \| (?: \s* :?-+:? \s* \| )+ \s*"
_NAMES_EXAMPLES = r"(?:\w+[ _-]){0,3} (?:examples? | samples?) (?:[ _-][\w&]+){0,3} :?"
_SPEAKER = r"[\s>*]* (?: user | customer | human | assistant | agent | ai | bot | you | q | a ) \**:"
_LINE_OF_JSON = r"""\s* "[^"]+" \s* : \s* (?: ["\[{\d] | true | false | null )"""
_DANGLES = r"(?: , | \b(?:a|an|the|and|or|of|to|in|on|for|with|than|most|under|use|not|never|no) ) $"
_SHORTEST_WRAPPED_LINE = 40
_BELOW_ANY_HEADING = 7


@dataclass(slots=True)
class Block:
    kind: Literal["text", "item", "heading", "example", "slot"]
    line: int
    lines: list[str]
    indent: int = 0
    sections: tuple[str, ...] = ()
    """The headings and tags that it stands under, outermost first. The prompt's title is not among them."""
    optional: bool = False
    """A template may leave it out."""

    @property
    def text(self) -> str:
        """Its lines, with a space where one was only wrapped."""
        punctuated = self.lines[-1].endswith((".", "!", "?", ":"))
        ends = [" " if _wraps(*pair, punctuated) else "\n" for pair in zip(self.lines, self.lines[1:], strict=False)]
        return "".join(line + end for line, end in zip(self.lines, [*ends, ""], strict=True))


def _wraps(line: str, following: str, punctuated: bool) -> bool:
    if any(kind_of(each) == "slot" for each in (line, following)):
        return bool(compiled(_DANGLES).search(line))
    if compiled(_DANGLES).search(line) or (punctuated and not following[0].isupper()):
        return True
    return len(line) >= _SHORTEST_WRAPPED_LINE and (punctuated or not following[0].isupper())


def blocks_of(prompt: str) -> list[Block]:
    """Every line that has words outside of tags is in one block."""
    outline = _Outline()
    for number, line in enumerate(_with_hashed_headings(prompt.split("\n")), 1):
        for piece in compiled(_BETWEEN_TAGS).split(line.expandtabs(4)):
            outline.read(number, piece)
    return outline.blocks


def _with_hashed_headings(lines: list[str]) -> Iterator[str]:
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        underlined = compiled(_UNDERLINE).fullmatch(following) and compiled(r"\w[\w ]{0,40}").fullmatch(line.strip())
        yield f"## {line}" if underlined else line


@dataclass(slots=True)
class _Outline:
    blocks: list[Block] = field(default_factory=list)
    headings: dict[int, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    branches: int = 0
    """How many of a template's conditions it stands in."""
    title: str = ""
    fence: str = ""
    open: Block | None = None
    """The block that the next line may continue."""

    def read(self, number: int, line: str) -> None:
        if self._is_fenced(line) and not compiled(_PLAIN_ORDER).match(line):
            self._add(Block("example", number, [line]))
            self.open = None
            return
        if branch := compiled(_BRANCH).fullmatch(line):
            self.blocks.append(Block("slot", number, [line]))
            self.open, self.branches = None, max(self.branches + (-1 if branch["end"] else 1), 0)
            return
        tags = list(compiled(_TAG).finditer(line)) if compiled(_TAG_AT_AN_EDGE).search(line) else []
        if tags:
            self.open, line = None, compiled(_TAG_AT_AN_EDGE).sub(" ", line)
        self.tags += [tag["name"] for tag in tags if not tag["closes"]]
        self._read_text(number, line)
        for tag in tags:
            if tag["closes"] and tag["name"] in self.tags:
                self.tags.remove(tag["name"])
                self.open = None

    def _is_fenced(self, line: str) -> bool:
        mark = found[1] if (found := compiled(_FENCE).match(line)) else ""
        if self.fence:
            self.fence = "" if mark.startswith(self.fence) else self.fence
            return True
        self.fence = mark
        return bool(mark)

    def _read_text(self, number: int, line: str) -> None:
        indent, marker = len(line) - len(line.lstrip()), compiled(_MARKER).match(line)
        words = _unadorned(line[marker.end() :] if marker else line)
        if not any(map(str.isalnum, words)):
            if self.open and self.open.kind == "item" and compiled(_UNDER_A_HEADER).fullmatch(line):
                self.open.kind = "heading"
            self.open = None
        elif heading := compiled(_HEADING).fullmatch(line):
            self._read_heading(number, heading)
        elif compiled(f"{_SPEAKER} | {_LINE_OF_JSON}").match(line):
            self._add(Block("example", number, [words]))
        elif marker:
            self._add(Block("item", number, [words], indent))
        elif self.open and (self.open.kind != "item" or indent > self.open.indent or not words[0].isupper()):
            self.open.lines.append(words)
        else:
            self._add(Block("text", number, [words], indent))
        if self.open and self.open.kind == "text" and words.endswith(":") and names_examples(words):
            self._add(Block("example", number + 1, []))

    def _read_heading(self, number: int, heading: re.Match[str]) -> None:
        title = _unadorned(heading["hashed"] or heading["framed"] or heading["capitals"])
        if compiled(_ORDER).match(title) and not title.endswith(":"):
            self._add(Block("text", number, [title]))
        else:
            self.title = self.title if self.blocks or names_examples(title) else title
            self._add(Block("heading", number, [title]))
            level = len(heading["level"] or "") or _BELOW_ANY_HEADING
            self.headings = {above: each for above, each in self.headings.items() if above < level} | {level: title}
        self.open = None

    def _add(self, block: Block) -> None:
        headings = [title for level, title in self.headings.items() if level > 1 or title != self.title]
        block.sections = (*headings, *(tag.replace("_", " ") for tag in self.tags))
        block.optional = bool(self.branches)
        if block.kind != "heading" and any(map(names_examples, block.sections)):
            block.kind = "example"
        self.blocks.append(block)
        self.open = block


def names_examples(title: str) -> bool:
    return bool(compiled(_NAMES_EXAMPLES).fullmatch(title))


def _unadorned(text: str) -> str:
    return " ".join(compiled(r"\*\* (?=[^\s,*]) (.{1,500}?) \*\*").sub(r"\1", text).lstrip("> \t").split())


_ADDS_TO_THE_LAST = r"""
    ^ (?: otherwise | instead | however | but | unless | except | (?:the[ ]only[ ])? exceptions? |
        then | e\.g | for[ ](?:example|instance|anything[ ]else)
        | this[ ](?:is|means|includes|applies) | that[ ](?:is|means) ) \b | \b instead \.? $
"""
_POINTS_BACK = r"\b (?: it | them | then | that[ ]case | those | such ) \b"
_FORBIDS_ITS_ITEMS = rf"""
    (?: (?:you | things[ ](?:you|to) | what) [ ] (?:must[ ]|should[ ]|will[ ])? )?
    (?: {NEGATION} | don'ts | forbidden | prohibited ) (?: [ ](?:to[ ])?do )?
    (?: [ ] (?:any[ ]of[ ])? (?:the[ ]following|this|these) (?:[ ]things)? )? :?
"""
_LEAVES_A_VERB_OPEN = rf"{NEGATION} [ ] \w+ (?: [ ] (?:any[ ]of[ ])? the[ ]following )? :$"
_BREAKS_OFF = r"\b (?: to | must | should | will | can | may | always | be ) :$"
_INTRODUCES_TERMS = r"""\b (?: words | phrases | terms | topics | categories | fields | keys ) \b [^.]* :$
    | \S [ ] \S+ [ ] (?: with | about | on | of | include | including | are | be | like | as ) :$"""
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
    rules: list[Instruction]
    facts: list[Instruction]
    set_aside: dict[str, list[int]]
    """The lines that were taken for "headings", "examples" and "template slots"."""


def split_prompt(text: str) -> Prompt:
    blocks = blocks_of(text)
    found: dict[str, list[Instruction]] = defaultdict(list)
    for each in _instructions([block for block in blocks if block.kind in ("text", "item")], Setting()):
        found["label" if _is_label(each.text) else kind_of(each.text, each.setting.topic)].append(each)
    set_aside = {
        "headings": _lines_of(blocks, "heading") + [each.line for each in found["label"]],
        "examples": _lines_of(blocks, "example"),
        "template slots": _lines_of(blocks, "slot") + [each.line for each in found["slot"]],
    }
    return Prompt(found["rule"], found["fact"], set_aside)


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
    conditional = around.conditional or block.optional or any(map(has_condition, block.sections))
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
    if items and _introduces_terms(said, items):
        terms = ", ".join(item.text.rstrip(",;.") for item in items)
        yield replace(head, sentences=(*head.sentences[:-1], f"{head.sentences[-1]} {terms}"))
    elif items and _is_stem(said):
        yield from _instructions(items, replace(head.setting, stem=head.text))
    else:
        yield head
        conditional = head.setting.conditional or opens_with_condition(said)
        yield from _instructions(items, Setting(conditional, said))


def _introduces_terms(said: str, items: list[Block]) -> bool:
    terms = [term for item in items for term in item.text.split(",")]
    if any(len(term.split()) > _LONGEST_TERM for term in terms):
        return False
    are_things = not any(gives_an_order(term) or compiled(_SAYS_MORE).search(term) for term in terms)
    return bool(compiled(_INTRODUCES_TERMS).search(said)) or (are_things and len(terms) > 2 and said.endswith(":"))


def _is_stem(said: str) -> bool:
    forbids = compiled(_FORBIDS_ITS_ITEMS).fullmatch(said) or compiled(_LEAVES_A_VERB_OPEN).search(said)
    return said.endswith(":") and bool(forbids or has_condition(said) or compiled(_BREAKS_OFF).search(said))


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
        elif _goes_on_quoting(found[-1].text, sentence):
            found[-1] = replace(
                found[-1], sentences=(*found[-1].sentences[:-1], f"{found[-1].sentences[-1]} {sentence}")
            )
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
    points_back = compiled(_POINTS_BACK).search(sentence) and not opens_with_condition(sentence)
    return opens_with_condition(earlier) and bool(points_back)


def _goes_on_quoting(earlier: str, sentence: str) -> bool:
    """What the agent is told to say is no instruction of its own."""
    return bool(straightened(earlier).count('"') % 2) or (earlier.endswith(":") and straightened(sentence)[0] == '"')
