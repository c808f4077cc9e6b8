"""Checks on the form of a text. One that is too long has one span, from where it passes the limit to its end."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from pydantic import NonNegativeInt, PositiveInt

from handrail.checks import languages
from handrail.checks.languages.sentences import sentence_spans
from handrail.core import prose
from handrail.core.check import check
from handrail.core.errors import quote
from handrail.core.reply import Reply
from handrail.core.text import counted, first_few
from handrail.core.verdict import Span, Verdict


def _whole_words(text: str, limit: int) -> int:
    return prose.last_word_break(text)


def _words_left(prefix: str, limit: int) -> dict[str, int]:
    return {"limit": max(limit - prose.count_words(prefix), 0)}


def _characters_left(prefix: str, limit: int) -> dict[str, int]:
    return {"limit": max(limit - len(prefix), 0)}


@check(settled=_whole_words, after=_words_left, unescaped=True)
def max_words(reply: Reply, limit: NonNegativeInt) -> Verdict:
    """The text has at most `limit` words.

    `don't`, `well-known`, `$25,000.50`, `U.S.` and a URL are one word each. A dash, an ellipsis or a tag such as `<br>`
    parts words. List markers, emoji and lone punctuation are not words. Each Chinese or Japanese character counts as
    one; other scripts are parted only at white space.
    """
    count = prose.count_words(reply.text)
    excess = next(prose.word_spans(reply.text, skip=limit)).start if count > limit else None
    return _at_most(reply, limit, counted(count, "word"), excess)


@check(unescaped=True)
def max_sentences(reply: Reply, limit: PositiveInt) -> Verdict:
    """The text has at most `limit` sentences.

    A heading or a list item counts as a sentence. The dots in decimals, URLs and the abbreviations of the text's
    language (`Dr.`, `e.g.`, `z. B.`) end none, nor does an ellipsis before a small letter. A citation or an emoji after
    a stop belongs to the sentence before it. Thai and Lao have no stops, so there it counts lines. A word
    that is also an abbreviation, such as `no.`, may end none before a digit or a small letter.
    """
    sentences = sentence_spans(reply.text)
    excess = sentences[limit].start if len(sentences) > limit else None
    return _at_most(reply, limit, counted(len(sentences), "sentence"), excess)


@check(settled=_whole_words, after=_characters_left)
def max_length(reply: Reply, limit: NonNegativeInt) -> Verdict:
    """The text has at most `limit` characters.

    Characters are Unicode code points, not bytes, and white space counts.
    """
    length = len(reply.text)
    return _at_most(reply, limit, counted(length, "character"), limit if length > limit else None)


@check
def min_length(reply: Reply, limit: PositiveInt) -> Verdict:
    """The text has at least `limit` characters.

    Characters are Unicode code points, not bytes. White space around the text does not count.
    """
    length = len(reply.text.strip())
    return Verdict.of(length >= limit, f"{counted(length, 'character')}, minimum {limit:,}")


def _at_most(reply: Reply, limit: int, seen: str, excess: int | None) -> Verdict:
    spans = [] if excess is None else [Span(excess, len(reply.text), "excess")]
    return Verdict.of(not spans, f"{seen}, limit {limit:,}", spans)


_BARE_TAGS = (
    "a|b|i|u|s|p|br|hr|em|strong|span|div|h[1-6]|[ou]l|li|table|t[rdh]|code|pre|blockquote|su[bp]|html|body|script"
)

# No repeat can pass the character that opens its own construct, which keeps the search linear.
_MARKUP = {
    "heading": r"^[ ]{0,3} (?: \#{1,6} (?=[ \t]++\S) | ={3,}+ (?=[ \t\r]*+$) )",
    "rule": r"^[ ]{0,3} (?> [-*_] [ ]? ){3,}+ (?=[ \t\r]*+$)",
    "list": r"^[ \t]*+ (?: [-*+•] | [0-9]{1,2}[.)] ) (?=[ \t]++\S)",
    "quotation": r"^[ ]{0,3} >++ (?=[ \t]*+[^\s\d$€£=])",
    "table": r"^[ \t]*+ (?: \| [^\n|]*+ \| .* | :?-++:? [ ]*+ \| [ ]*+ :?- [-:| ]*+ )",
    "code": r"`{3,}+ | ^~{3,}+ | (?<!\w) ` [^`\n]++ `",
    "emphasis": r"""
          (?<![A-Za-z0-9*]) \*{1,3}+ (?![\s.,/)]) [^*\n]++ (?<!\s) \*{1,3}+ (?![A-Za-z0-9])
        | (?<![A-Za-z0-9*/]) \*\* (?![\s*]) (?> [^*] | \*(?!\*) )++ (?<![\s/(]) \*\*
        | (?<!\w) _{1,3}+ (?!\s) [^_\n]++ (?<!\s) _{1,3}+ (?!\w)
        | ~~ (?!\s) [^~\n]++ ~~
    """,
    "link": r"""
          !? \[ [^\[\]\n]*+ \] \( [^\s()\[]++ (?: [ ]"[^"\n\[]*+" )? [()]
        | ^ \[ [^\[\]\n]++ \]: [ ] https?://\S++ | <https?://[^\s<>]++>
    """,
    "HTML": rf"""(?i:
          < (?:{_BARE_TAGS}) > | </ [a-z][a-z0-9-]*+ > | <!-- | <!doctype
        | < [a-z][a-z0-9-]*+ (?: \s*+ / | \s++ [a-z-]++ = [^<>]*+ ) >
    )""",
}

_LONGEST_OPENING = 200
_NO_WORDS = re.compile(r"(?></?[a-zA-Z!][^<>]{0,300}+>|[\W_])++")
_JSON_VALUE = re.compile(r'"\s*+:\s*+"')
_ADDRESSEE = re.compile(r"(?:[A-ZÀ-Þ][\w.'-]{0,30}+ ?){1,3},")
# The word is a longer one. Chinese, Japanese and Korean need no space after a greeting.
_GOES_ON = r"(?<![\u2e80-\ud7ff])(?:[^\W_\u2e80-\ud7ff]|-\w)"

_LINE_BREAK = re.compile(r"[\n\r\u2028\u2029]\s*+")


@cache
def _markup() -> re.Pattern[str]:
    kinds = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _MARKUP.items())
    return re.compile(rf"(?:^|(?=[`*_~!\[<]))(?:{kinds})", re.VERBOSE | re.MULTILINE)


@check
def plain_text(reply: Reply, one_paragraph: bool = False, allow_html: bool = False) -> Verdict:
    """The text has no Markdown or HTML.

    It looks for headings, lists, emphasis, quotations, rules, tables, code, links and tags. `5 * 3`, `snake_case`,
    `#1`, `a < b` and a bare URL are plain. With `one_paragraph`, a line break inside the text fails too. With
    `allow_html`, only Markdown does. It misses entities, footnotes, odd emphasis and a rare tag that is never closed.
    """
    text = reply.text
    spans = [Span(*match.span(), match.lastgroup or "") for match in _markup().finditer(text)]
    spans = [span for span in spans if not (allow_html and span.kind == "HTML")]
    if one_paragraph:
        breaks = _LINE_BREAK.finditer(text, len(text) - len(text.lstrip()), len(text.rstrip()))
        spans += (Span(*match.span(), "line break") for match in breaks)
    if not spans:
        return Verdict.of(True, "one paragraph of plain text" if one_paragraph else "plain text")
    return Verdict.of(
        False, f"formatting: {first_few(list(dict.fromkeys(span.kind for span in spans)))}", sorted(spans)
    )


@check(unescaped=True)
def no_greeting(reply: Reply) -> Verdict:
    """The text does not open with a greeting.

    It knows those of the supported languages, such as `Hi`, `Dear Sam`, `Welcome back`, `Guten Tag` and `您好`. An
    opening in any other language is an `error`. `High-value items` and `Welcome packs` are not greetings, nor are
    thanks, `Nice to meet you` and a greeting in a later sentence.
    """
    text = reply.text.replace("’", "'")
    values = [found.end() for found in _JSON_VALUE.finditer(text)] if text.lstrip().startswith(("{", "[")) else []
    starts = [_first_word(text, start) for start in values or [0]]
    opening = replace(reply, text=text[: starts[-1] + _LONGEST_OPENING])
    spoken = languages.readable(opening, "greetings", "judge: The reply opens with a greeting.")
    if found := next((each for start in starts for each in _greetings_at(text, start, spoken)), None):
        return Verdict.of(False, f"opens with {quote(found[0])}", [Span(*found.span(), "greeting")])
    return Verdict.of(True, "opens with no greeting")


def _greetings_at(text: str, start: int, spoken: Collection[str]) -> Iterator[re.Match[str]]:
    for code in languages.supported("greetings"):
        keys = ("anywhere", "own") if code in spoken else ("anywhere",)
        leads = (languages.pattern("greetings", code, "before"), _ADDRESSEE) if code in spoken else ()
        later = [_first_word(text, lead.end()) for each in leads if (lead := each.match(text, start))]
        for at, key in product((start, *later), keys):
            if found := _whole_greeting(code, key).match(text, at):
                yield found


@cache
def _whole_greeting(code: str, key: str) -> re.Pattern[str]:
    """With the end of the word in the pattern, `Hi` does not hide `Hiya`."""
    greeting = languages.pattern("greetings", code, key)
    return re.compile(f"{greeting.pattern}(?!{_GOES_ON})", greeting.flags)


def _first_word(text: str, start: int) -> int:
    return found.end() if (found := _NO_WORDS.match(text, start)) else start
