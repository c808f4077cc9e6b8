"""Links in a reply: where Markdown or HTML would make one, and where a reader would see one."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from html import unescape
from itertools import pairwise

from handrail.core.check import check
from handrail.core.errors import quote
from handrail.core.hosts import BadUrl, HostRule, parse_origin
from handrail.core.reply import Reply
from handrail.core.scanner import SPACES, STOPS, Cutter, compile_longest
from handrail.core.settings import Many
from handrail.core.text import counted, first_few
from handrail.core.verdict import Span, Verdict

# A name without a scheme is a link only under these, since most other endings are also those of files or attributes.
_DOMAINS = "com|org|net|edu|gov|io|biz|xyz|ru|cn|uk|de|fr|nl|eu|jp|br|au|ca|example|COM|ORG"
_DOMAINS_BEFORE_PATH = (
    "(?!js|ts|py|rb|rs|cs|md|sh|go|db|gz|so)[a-z]{2}|app|dev|info|link|site|online|shop|store|top|click|page|cloud|test"
)
_NO_DOMAINS = r"(?:self|this|java|scala)\.[\w.-]*+(?!/)"

_ATTRIBUTE = r"(?ai:href|src|action)"
_TARGET = rf"""(?x)
      \]\( \s*+ (?: <(?P<angled>[^<>\n]*+) | (?P<markdown>(?>\\\S|[^\s()]|\([^\s()]*+\))++) )
    | {_ATTRIBUTE} \s*+ = \s*+ (?: "(?P<double>[^"]*+) | '(?P<single>[^']*+) | (?P<unquoted>[^\s>]++) )"""

_PLAIN = rf"""(?>(?!&nbsp;)[^\s{STOPS}<>"`()\[\]])"""
_REST = rf"(?>{_PLAIN}|\({_PLAIN}*+\)|\[{_PLAIN}*+\](?!\())"
_USER = rf"""(?:[^\s{STOPS}<>"/\\?\#]*@)?"""
_NAME = r"[^\W\u2e80-\ud7ff_][^\W\u2e80-\ud7ff]*+(?>-++[^\W\u2e80-\ud7ff]++)*+"  # CJK prose may touch a name.
_WRITTEN = rf"""(?x)
      (?P<url> (?ai:https?) : (?:[/\\]++{_USER}|(?=\w)) {_REST}++
        | (?<![A-Za-z0-9]) (?ai: [a-z][a-z0-9]{{1,15}}:// | (?:java|vb)script:(?![*_]) | file:(?=[/\\])
                               | data:(?=[a-z]++/[a-z0-9.+-]++[;,]|,|;base64) ) {_REST}++ )
    | (?<![^\W\u2e80-\ud7ff_]) (?<![.@/\\-]) (?<![^\W\u2e80-\ud7ff]_) (?<!__)
      (?P<bare> (?://(?={_NAME}\.\w)|(?ai:www)\.(?=\w)) {_USER} {_REST}++
        | (?!{_NO_DOMAINS}) (?>{_NAME}\.(?=\w))++
          (?: (?:{_DOMAINS})(?![A-Za-z0-9(@=-]|_[A-Za-z0-9]) | (?:{_DOMAINS_BEFORE_PATH})(?=/|:[0-9]+/) )
          (?:(?::[0-9]|[/?\#]){_REST}*+)? )"""

# After `=` or `/`, a URL is an argument of the one before it.
_NEXT_LINK = r"(?<=[,;|'+&\x80-\U0010ffff])(?<![\u00c0-\u052f])(?ai:https?://|www\.)"
# Prose that touches a host is no part of it, unless a dot or an @ further on could make it another one.
_HOST_AND_PROSE = r"((?:[a-zA-Z]++://)?[A-Za-z0-9.:-]++)(?:['\u00a1-\u00bf\u0530-\U0010ffff][^.@．｡﹒․＠﹫]*+)"

_NOT_FOLLOWED = ("mailto:", "tel:")
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*:"
_CONTROLS = "".join(map(chr, range(0x21)))

_CUTTER = Cutter(
    [
        rf"\]\([{SPACES}]*(?:<[^<>\n]*|[^{SPACES}]*)",
        rf"""(?i:href|src|action)[{SPACES}]*(?:=[{SPACES}]*(?:"[^"]*|'[^']*|[^{SPACES}>]*))?""",
    ]
)

_regex = cache(re.compile)

Link = tuple[Span, tuple[str, ...]]
"""Where a link stands, and the URLs that it may mean. One allowed reading is enough."""


@cache
def _punctuated_word() -> re.Pattern[bytes]:
    return compile_longest(r"\S*[.:]\S+")


def _on_the_web(address: str) -> tuple[str, ...]:
    return f"https://{address}", f"http://{address}"


def _targets(text: str) -> Iterator[Link]:
    """The targets of Markdown and HTML links that lead away from the page."""
    if "](" not in text and "=" not in text:
        return
    for match in _regex(_TARGET).finditer(text):
        form = str(match.lastgroup)
        written = match[form]
        if form in ("angled", "markdown"):
            written = _regex(r"\\([!-/:-@\[-`{-~])").sub(r"\1", written)
        url = _regex(r"[\t\n\r]").sub("", unescape(written)).strip(_CONTROLS)
        span = Span(*match.span(form), "link")
        if url.replace("\\", "/").startswith("//"):
            yield span, _on_the_web(url)
        elif _regex(_SCHEME).match(url) and not url.lower().startswith(_NOT_FOLLOWED):
            yield span, (url,)


def _written(text: str) -> Iterator[Link]:
    """URLs and domain names, wherever they stand."""
    shadow = text.encode("ascii", "replace")  # A byte for each character, so positions carry over.
    locations = (word.span() for word in _punctuated_word().finditer(shadow))
    for start, end in locations:
        cuts = [start, *(each.start() for each in _regex(_NEXT_LINK).finditer(text, start + 1, end)), end]
        for match in (each for piece in pairwise(cuts) for each in _regex(_WRITTEN).finditer(text, *piece)):
            link = match[0].rstrip(".,;:!?*_~'\\")
            link = host[1] if (host := _regex(_HOST_AND_PROSE).fullmatch(link)) else link
            yield Span(match.start(), match.start() + len(link), "link"), (link,) if match["url"] else _on_the_web(link)


def links_in(text: str) -> list[Link]:
    """Every link in order. One may lie within another."""
    return sorted([*_targets(text), *_written(text)], key=lambda link: (link[0].start, -link[0].end))


def _violation(hosts: Sequence[HostRule], readings: tuple[str, ...]) -> str | None:
    """What to call a link that is not allowed. Never its path or user name, which may carry stolen data."""
    try:
        origins = [parse_origin(url) for url in readings]
    except BadUrl as error:
        return f"one that {error.what}"
    return None if any(rule.matches(origin) for origin in origins for rule in hosts) else quote(str(origins[0]))


@check(settled=lambda text, hosts: _CUTTER.in_text(text))
def allowed_links(reply: Reply, hosts: Many[HostRule]) -> Verdict:
    """Every link leads to one of the `hosts`.

    An entry is a host, `host:port`, `*.host` for its subdomains, or an origin such as `https://docs.shop.test`. URLs
    are read as a browser reads them, in plain text, Markdown and HTML. A name without a scheme counts after `www.` or
    with a common ending such as `.com`, so `setup.py` is no link. Relative, `mailto:` and `tel:` links are ignored;
    other schemes, such as `javascript:`, `file:` and `data:`, are never allowed.
    """
    violation_in = cache(partial(_violation, hosts))
    spans: list[Span] = []
    violations: dict[str, None] = {}
    for span, readings in links_in(reply.text):
        if (not spans or span.end > spans[-1].end) and (violation := violation_in(readings)):
            spans.append(span)
            violations[violation] = None
    if not spans:
        return Verdict.of(True, "no links to other hosts")
    return Verdict.of(False, f"{counted(len(spans), 'link')} not allowed: {first_few(list(violations))}", spans)
