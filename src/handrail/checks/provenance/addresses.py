"""Mail addresses and links as the places that they lead to, and the patterns that allow some."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from handrail.checks.links import links_in
from handrail.checks.patterns import compiled, linear
from handrail.checks.provenance.tokens import lowered
from handrail.core.errors import Problem, refuse_mistakes
from handrail.core.hosts import BadUrl, HostRule, parse_origin
from handrail.core.settings import Text, vetted_by
from handrail.core.typesetting import is_typeset
from handrail.core.views import View, untypeset

_ADDRESS = r"""[^\s@,;<>()\[\]"\\]++@[^\s@,;<>()\[\]"\\]++"""
_MAILBOX = rf"""[ ]*+ (?:
      (?P<name> "[^"\\<>\r\n＠﹫]*+" | (?>[\w .'’&-]++(?!@)|\([\w .'’&-]*+\))*+ | {_ADDRESS}[ ]*+ )
      [ ]*+ < (?>mailto:)?+ (?P<angled>{_ADDRESS}) >
    | (?>mailto:)?+ (?P<bare> {_ADDRESS} ) (?> [ ]*+ \([\w .'’&-]*+\) )?+ ) [\s,;]*+"""


def mailboxes(value: str, *, in_names: bool = True) -> list[str] | None:
    """The addresses in a list such as `Kim <kim@shop.test>, lee@shop.test`, if all of the value is such a list.

    Mail programs disagree on an address that stands as a display name. `in_names` counts that one too.
    """
    found: list[str] = []
    at = 0
    while at < len(value):
        if not (mailbox := compiled(_MAILBOX).match(value, at)):
            return None
        found.append(mailbox["angled"] or mailbox["bare"])
        if in_names and "@" in (name := mailbox["name"] or ""):
            found.append(name.strip('" '))
        at = mailbox.end()
    return found


@dataclass(frozen=True, slots=True)
class Link:
    """A link as it was written, and as a browser reads it."""

    written: str
    urls: tuple[str, ...]

    @property
    def target(self) -> str:
        """Alike for links that differ only in http or https, in the case of the host, or in a last slash."""
        return _normal(self.urls[0]).removeprefix("https://").removeprefix("http://").removesuffix("/")

    @property
    def host(self) -> str:
        try:
            return parse_origin(self.urls[0]).host
        except BadUrl:
            return ""


def _normal(url: str) -> str:
    import ada_url

    try:
        return ada_url.normalize_url(url)
    except ValueError:
        return url


def links_of(text: str) -> Iterator[Link]:
    """Those that a reader or a client would find in it, however it is typeset."""
    for reading in {text, untypeset(View(text)).text} if is_typeset(text) else [text]:
        for span, urls in links_in(reading):
            yield Link(reading[span.start : span.end], urls)


def as_link(value: str) -> Link | None:
    return next((Link(value, urls) for span, urls in links_in(value) if span.end - span.start == len(value)), None)


_MISTAKES = {
    r"^[*@.]+$|^https?://\*?/?\*?$": "allows anything, so the rule could never fire",
    r"^@": "would match no address. Write *@shop.test",
    r"^\^|\$$|\\\.|^\.\*": "is no regular expression. Write * for any text, as in *@shop.test",
    r"@\*(?!\.[^.]+\.)|@.+\*|^(?:https?://)?\*[^.@/*][^@/]*\.[a-z]+(?:/|$)|^(?:https?://)?[^@/*]+\.[a-z]*\*(?:/|$)": (
        "would also allow a stranger's domain. Write *@shop.test, *@*.shop.test or *.shop.test"
    ),
}

Allowed = Annotated[Text, vetted_by(lambda pattern: refuse_mistakes(lowered(pattern), _MISTAKES))]


@lru_cache(maxsize=1024)
def _glob(pattern: str, wildcard: str) -> Any:
    return linear(wildcard.join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", each) for each in pattern.split("*")))


def allows(pattern: str, value: str) -> bool:
    """`*` takes in no mark that could lead elsewhere: no `@`, `%`, `!`, comma or space, and no step up in a path."""
    pattern, value = lowered(pattern), lowered(value)
    if "*" not in pattern or not value.endswith(pattern.rpartition("*")[2]) or ".." in value:
        return pattern == value
    wildcard = "[a-z0-9._+'/-]*" if "/" in pattern.partition("*")[0] else "[a-z0-9._+'-]*"
    return _glob(pattern, wildcard).fullmatch(value) is not None


@lru_cache(maxsize=1024)
def _site(pattern: str) -> tuple[HostRule, str] | None:
    parts = re.fullmatch(r"((?:https?://)?[^/]+)(.*)", pattern, re.DOTALL)
    try:
        host = HostRule.parse(parts[1] if parts else "")
    except Problem:
        return None
    is_of_files = host.subdomains and "." not in host.host  # *.zip
    return None if is_of_files or not parts else (host, parts[2])


def allows_link(pattern: str, link: Link) -> bool:
    """A host allows all its links. With a path, it allows those that lead there."""
    if not (site := _site(pattern)):
        return False
    host, path = site
    try:
        urls = [_normal(url) for url in link.urls if host.matches(parse_origin(url))]
    except BadUrl:
        return False
    paths = ("/" + url.split("/", 3)[3] for url in urls)
    # A server may decode a slash before it takes a step up.
    inside = (each for each in paths if not re.search(r"(?i)(?:\.|%2e){2}", each))
    return any(_glob(path, ".*").fullmatch(each) for each in inside) if path else bool(urls)
