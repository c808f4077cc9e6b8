"""Sentences. The library sentencex finds their ends, once Markdown's layout has been read and its marks taken away."""

import re
from collections.abc import Iterator

from handrail.checks.languages.detection import likeliest
from handrail.core.prose import ITEM_NUMBER
from handrail.core.verdict import Span
from handrail.core.vocabulary import pattern

# A line that goes on in small letters, or after a comma, is only wrapped.
_BLOCK = re.compile(r"(?>[^\n]++|(?<![.!?\n])(?<![.!?\n]\r)\n(?=[a-zß-ÿ])|(?:(?<=,)|(?<=,\r))\n(?=[^\W\d_]))++")
_MARKER = re.compile(rf"\s*+(?:(?:[#]++|[-*+•>])[ \t]++)?(?:\**+{ITEM_NUMBER}\**+(?=[ \t]))?")
_CITATION = (
    r"\[[^\[\]\n]{1,40}+\](?:\([^\s()]{1,300}+\))?|【[^【】\n]{1,40}+】|<sup>[^<]{1,40}+</sup>|</\w++>|[¹²³⁰⁴-⁹]"
)
_CLOSERS = r"""["'”’»)\]*_」』）]"""
_AFTER_THE_STOP = re.compile(rf"(?>[ ]?(?:{_CITATION})|[^\w\s\"“„«「『(（\[¿¡]|{_CLOSERS})*+")

# The library ends no sentence between quotation marks or brackets, which would hide any number of them.
_SILENT = re.compile(rf"""(?<=[.!?。！？])(?>[ ]?(?:{_CITATION}))++|["“”„«»()\[\]{{}}（）「」『』*]|\B['‘’]|['’]\B""")
_NO_STOP = re.compile(
    rf"""https?://[!-~]*[A-Za-z0-9] | (?<=\w) \. (?! (?<=\b[A-Za-z]\.) [A-Za-z]\. ) (?=[A-Za-z0-9º])
    | `[^`\n]{{1,200}}+`
    | [.!?] (?= {_CLOSERS}{{1,3}}+ ,? [ ] [a-zß-ÿ] ) | [。！？] (?= [」』] [とっ、] )""",
    re.VERBOSE,
)
_TRAILS_OFF = re.compile(r"…(?=[ ]++[A-ZÀ-Þ])")
_IN_SMALL_LETTERS = re.compile(r"(?<=[!?] )[a-z]")
_BEFORE_A_CAPITAL = re.compile(r"\.\s++[¿¡]?[A-ZÀ-Þ]")
_STOPS = str.maketrans(".!?。！？", "------")
_LETTER = re.compile(r"[^\W_]")


def sentence_spans(text: str) -> list[Span]:
    """Each sentence, by the rules of the text's language. A heading or a list item is at least one, with its marker."""
    code = likeliest(text).partition("-")[0]
    return [span for block in _BLOCK.finditer(text) for span in _in_block(block[0], block.start(), code)]


def _in_block(block: str, offset: int, code: str) -> Iterator[Span]:
    from sentencex import get_sentence_boundaries

    bare = _bare(block, code)
    ends = [
        found["start_index"] + len(found["text"].rstrip())
        for found in get_sentence_boundaries(code, bare)
        if _LETTER.search(found["text"])
    ]
    start = 0
    for end in ends:
        end = len(block) if end == ends[-1] else max(start, _skip(_AFTER_THE_STOP, block, end))
        if (sentence := block[start:end]).strip():
            yield Span(offset + end - len(sentence.lstrip()), offset + start + len(sentence.rstrip()), "sentence")
        start = end


def _bare(block: str, code: str) -> str:
    """The block at its own length, with only what the library should weigh."""
    text = re.sub("[\r\n\ud800-\udfff]", " ", block)
    text = text[_skip(_MARKER, text, 0) :].rjust(len(block))
    for inside in (_NO_STOP, pattern("sentences", code, "inside")):
        text = inside.sub(lambda found: found[0].translate(_STOPS), text)
    text = _IN_SMALL_LETTERS.sub("Z", text)
    text = _TRAILS_OFF.sub("!", _SILENT.sub(lambda found: " " * len(found[0]), text))
    return pattern("sentences", code, "last").sub(
        lambda word: "z" * len(word[0]) if _BEFORE_A_CAPITAL.match(text, word.end()) else word[0], text
    )


def _skip(optional: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := optional.match(text, start)) else start
