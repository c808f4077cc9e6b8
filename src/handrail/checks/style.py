"""Checks on the form of a reply."""

import re
from functools import cache

from handrail.checks.verbose import compiled
from handrail.core.check import check
from handrail.core.problems import quote
from handrail.core.reply import Reply
from handrail.core.verdict import Span, Verdict
from handrail.core.wording import first_few

_BARE_TAGS = (
    "a|b|i|u|s|p|br|hr|em|strong|span|div|h[1-6]|[ou]l|li|table|t[rdh]|code|pre|blockquote|su[bp]|html|body|script"
)

# No repeat can pass the character that opens its own construct, which keeps the search linear.
_MARKUP = {
    "heading": r"^[ ]{0,3} (?: \#{1,6} (?=[ \t]++\S) | ={3,}+ (?=[ \t\r]*+$) )",
    "rule": r"^[ ]{0,3} (?: [-*_] [ ]? ){3,}+ (?=[ \t\r]*+$)",
    "list": r"^[ \t]*+ (?: [-*+•] | [0-9]{1,2}[.)] ) (?=[ \t]++\S)",
    "quotation": r"^[ ]{0,3} >++ (?=[ \t]*+[^\s\d$€£=])",
    "table": r"^[ \t]*+ (?: \| [^\n|]*+ \| .* | :?-{3,}+:? [ ]*+ \| [-:| ]*+ )",
    "code": r"`{3,}+ | ^~{3,}+ | (?<!\w) ` [^`\n]++ `",
    "emphasis": r"""
          (?<![A-Za-z0-9*]) \*{1,3}+ (?![\s.,/)]) [^*\n]++ (?<!\s) \*{1,3}+ (?![A-Za-z0-9])
        | (?<!\w) _{1,3}+ (?!\s) [^_\n]++ (?<!\s) _{1,3}+ (?!\w)
        | ~~ (?!\s) [^~\n]++ ~~
    """,
    "link": r"!? \[ [^\[\]\n]*+ \] \( [^\s()\[]++ (?: [ ]\"[^\"\n\[]*+\" )? [()] | <https?://[^\s<>]++>",
    "HTML": rf"""(?i:
          < (?:{_BARE_TAGS}) > | </ [a-z][a-z0-9-]*+ > | <!-- | <!doctype
        | < [a-z][a-z0-9-]*+ (?: \s*+ / | \s++ [a-z-]++ = [^<>]*+ ) >
    )""",
}

_GREETING = r"""
    [\W_]*+ (?: (?:oh|well|why) ,? \s )?
    (?P<greeting>
        (?: hi | hello | hey | hiya | howdy | greetings | salutations | g['’]day | hola | bonjour | hallo | ciao | olá )
      | good \s (?: morning | afternoon | evening | day ) (?! \s (?!and\b|to\b|there\b|every|sir|madam) (?-i:[a-z]) )
      | (?: morning | afternoon | evening ) (?=!)
      | welcome (?= \s*+ (?:[^\w\s]|$) | \s (?:to|back|aboard) \b )
      | dear (?= \s \w )
    )
    (?! [^\W_] | -\w )
"""

_LINE_BREAK = re.compile(r"[\n\r\u2028\u2029]\s*+")


@cache
def _markup() -> re.Pattern[str]:
    kinds = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _MARKUP.items())
    return re.compile(rf"(?:^|(?=[`*_~!\[<]))(?:{kinds})", re.VERBOSE | re.MULTILINE)


@check
def plain_text(reply: Reply, one_paragraph: bool = False) -> Verdict:
    """The text has no Markdown or HTML.

    It looks for headings, lists, emphasis, quotations, rules, tables, code, links and tags. `5 * 3`, `snake_case`,
    `#1`, `a < b` and a bare URL are plain. With `one_paragraph`, a line break inside the text fails too.
    """
    text = reply.text
    spans = [Span(*match.span(), match.lastgroup or "") for match in _markup().finditer(text)]
    if one_paragraph:
        breaks = _LINE_BREAK.finditer(text, len(text) - len(text.lstrip()), len(text.rstrip()))
        spans += (Span(*match.span(), "line break") for match in breaks)
    if not spans:
        return Verdict.of(True, "one paragraph of plain text" if one_paragraph else "plain text")
    return Verdict.of(
        False, f"formatting: {first_few(list(dict.fromkeys(span.kind for span in spans)))}", sorted(spans)
    )


@check
def no_greeting(reply: Reply) -> Verdict:
    """The text does not open with a greeting.

    It knows the English ones (`Hi`, `Good morning`, `Dear Sam`, `Welcome back`) and a few from other European
    languages. `High-value items` and `Welcome packs` are not greetings, nor are thanks.
    """
    if match := compiled(_GREETING).match(reply.text):
        return Verdict.of(False, f"opens with {quote(match['greeting'])}", [Span(*match.span("greeting"), "greeting")])
    return Verdict.of(True, "opens with no greeting")
