"""Where a URL leads, read as a browser reads it, and the entries that allow or deny a host."""

import re
from dataclasses import dataclass
from ipaddress import IPv6Address
from typing import Self

from pydantic_core import core_schema

from handrail.core.errors import Problem, quote

_DEFAULT_PORTS = {"http": 80, "https": 443}

_ENTRY = re.compile(
    r"""(?:(?P<scheme>https?)://)?
        (?P<subdomains>\*\.)?
        (?P<host>\[[0-9a-f:.]+\]|[\w-][^\s/\\:@?\#*,%]*)
        (?::(?P<port>[0-9]+))?
        (?(scheme)/?)""",
    re.VERBOSE | re.IGNORECASE,
)
# A URL may hold more, such as a;b or ${STAGE}, but no machine is called that. And 192.168 would be 192.0.0.168.
_NAME = re.compile(r"\[.*\]|(?:[\w-]+\.)*[\w-]+\.?")
_PART_OF_AN_ADDRESS = re.compile(r"\d+(?:\.\d+){1,2}\.?")


class BadUrl(Problem):
    """A URL that leads to no web host. What is said of it does not repeat it."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a request goes. The host is in a browser's spelling: lower case, Punycode, IPv6 in brackets."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return self.host if self.port == _DEFAULT_PORTS[self.scheme] else f"{self.host}:{self.port}"


def parse_origin(url: str) -> Origin:
    """The origin of an absolute http or https URL, or raises `BadUrl`."""
    import ada_url

    try:
        parts = ada_url.parse_url(url, attributes=("protocol", "hostname", "port"))
    except ValueError:
        raise BadUrl("is not a valid absolute URL") from None
    scheme = parts["protocol"].removesuffix(":")
    if scheme not in _DEFAULT_PORTS:
        raise BadUrl(f"has the scheme {quote(scheme)}, not http or https")
    return Origin(scheme, parts["hostname"], int(parts["port"] or _DEFAULT_PORTS[scheme]))


def machine_of(host: str) -> str:
    """One name for the spellings that a browser keeps apart but that reach the same machine."""
    if host.startswith("[::ffff:"):
        return str(IPv6Address(host[1:-1]).ipv4_mapped or host)
    return host.rstrip(".")


@dataclass(frozen=True, slots=True)
class HostRule:
    """An entry in a list of hosts. As the type of a pydantic field, it is read from text and written back as text."""

    entry: str
    host: str
    port: int | None = None
    """None stands for the default port of the URL's scheme."""
    scheme: str | None = None
    subdomains: bool = False
    """It matches the names under `host`, at any depth, and not `host` itself."""

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Reads `host`, `host:port`, `*.host` or `https://host`, or raises `Problem`."""
        wrong = Problem(
            "should be a host such as docs.shop.test, 127.0.0.1:4321, [::1]:4321, *.shop.test or "
            "https://docs.shop.test, with no path or user name"
        )
        if not (parts := _ENTRY.fullmatch(entry)):
            raise wrong
        # An address has no subdomains: with a label before it, it does not parse.
        label = "x." if parts["subdomains"] else ""
        try:
            origin = parse_origin(f"{parts['scheme'] or 'http'}://{label}{parts['host']}:{parts['port'] or ''}")
        except BadUrl:
            raise wrong from None
        if origin.port == 0 or not _NAME.fullmatch(origin.host) or _PART_OF_AN_ADDRESS.fullmatch(parts["host"]):
            raise wrong
        return cls(
            entry,
            machine_of(origin.host.removeprefix(label)),
            origin.port if parts["port"] else None,
            origin.scheme if parts["scheme"] else None,
            subdomains=bool(label),
        )

    def matches(self, origin: Origin) -> bool:
        port = _DEFAULT_PORTS[origin.scheme] if self.port is None else self.port
        if origin.port != port or self.scheme not in (None, origin.scheme):
            return False
        host = machine_of(origin.host)
        return host.endswith(f".{self.host}") if self.subdomains else host == self.host

    def __str__(self) -> str:
        return self.entry

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> core_schema.CoreSchema:
        from_text = core_schema.no_info_after_validator_function(cls.parse, core_schema.str_schema())
        return core_schema.no_info_before_validator_function(
            lambda value: value.entry if isinstance(value, cls) else value,
            from_text,
            serialization=core_schema.to_string_ser_schema(when_used="always"),
        )
