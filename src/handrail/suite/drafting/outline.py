"""The layout of a prompt: its headings, paragraphs, list items and examples."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from handrail.checks.verbose import compiled

_FENCE = r"\s* (`{3,}(?!.*`) | ~{3,})"
_TAG = r"< (?P<closes>/?) (?P<name>[a-z][\w-]*) (?: \s[^<>]* )? >"
_TAG_AT_AN_EDGE = r"^ \s* (?:</?[a-z][\w-]*(?:\s[^<>]*)?>\s*)+ | (?:</[\w-]+>\s*)+ $"
_BETWEEN_TAGS = r"(?<=>) \s* (?=<[a-z])"
_MARKER = r"\s* (?: (?:[-*+•◦▪–—] | \(?\d{1,3}(?:\.\d{1,2})*[.)] | \(?[a-z]\)) \s+ (?:\[[ x]\]\s+)? | (?=\|) )"
_HEADING = r"""\s* (?:
      (?P<level>\#{1,6}) \s+ (?P<hashed>.+?) [\s\#]*
    | (?:\*\*|\[|={2,}) (?P<framed>[^*.!\[\]=]{1,40}) (?:\*\*|\]|={2,}) \s*
    | (?P<capitals>(?-i:[A-Z][A-Z&'/]+ (?:[ ][A-Z&'/]+){0,2})) \s*
)"""
_UNDERLINE = r"\s* (?: ={3,} | -{3,} ) \s*"
_ORDER = r"""
    (?: never | always | do[ ]not | don't | no | be | use | keep | avoid | (?:answer|reply|respond)[ ]in | you[ ]are )
    \s+ \S | .* (?: \b only \b | \d[ ](?:word|sentence|char) )
"""
_NAMES_EXAMPLES = r"(?:\w+[ _-]){0,3} (?:examples? | samples?) (?:[ _-]\w+){0,2} :?"
_SPEAKER = r"[\s>*]* (?: user | customer | human | assistant | agent | ai | bot | q | a ) \**:"
_DANGLES = r"(?: , | \b(?:a|an|the|and|or|of|to|in|on|for|with|than|most|under|use|not|never|no) ) $"
_SHORTEST_WRAPPED_LINE = 40
_BELOW_ANY_HEADING = 7


@dataclass(slots=True)
class Block:
    kind: Literal["text", "item", "heading", "example"]
    line: int
    lines: list[str]
    indent: int = 0
    sections: tuple[str, ...] = ()
    """The headings and tags that it stands under, outermost first. The prompt's title is not among them."""

    @property
    def text(self) -> str:
        """Its lines, with a space where one was only wrapped."""
        punctuated = self.lines[-1].endswith((".", "!", "?", ":"))
        ends = [" " if _wraps(*pair, punctuated) else "\n" for pair in zip(self.lines, self.lines[1:], strict=False)]
        return "".join(line + end for line, end in zip(self.lines, [*ends, ""], strict=True))


def _wraps(line: str, following: str, punctuated: bool) -> bool:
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
    title: str = ""
    fence: str = ""
    open: Block | None = None
    """The block that the next line may continue."""

    def read(self, number: int, line: str) -> None:
        if self._is_fenced(line):
            self._add(Block("example", number, [line]))
            self.open = None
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
            self.open = None
        elif heading := compiled(_HEADING).fullmatch(line):
            self._read_heading(number, heading)
        elif compiled(_SPEAKER).match(line):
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
        if block.kind != "heading" and any(map(names_examples, block.sections)):
            block.kind = "example"
        self.blocks.append(block)
        self.open = block


def names_examples(title: str) -> bool:
    return bool(compiled(_NAMES_EXAMPLES).fullmatch(title))


def _unadorned(text: str) -> str:
    return " ".join(text.replace("**", "").lstrip("> \t").split())
