"""The entries of rules on hosts and on tools, and what they match."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from handrail.core.errors import Problem, refuse_mistakes
from handrail.core.hosts import HostRule, machine_of
from handrail.core.names import own_names
from handrail.policy.permissions.ruling import Access

UNKNOWN_PORT = 0
"""Of a host that a command reaches in a protocol other than HTTP, and names with no port."""

_THIS_MACHINE = {"localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]"}


@dataclass(frozen=True, slots=True)
class HostPattern:
    rule: HostRule
    wide: bool
    """As `deny` and `ask` match: on any port unless one is named, and under each name of this machine."""

    def matches(self, access: Access) -> bool:
        rule, origin = self.rule, access.origin
        if origin is None:
            return False
        if not self.wide:
            return rule.matches(origin)
        if rule.host in _THIS_MACHINE and not rule.subdomains:
            host = machine_of(origin.host)
            origin = replace(origin, host=rule.host) if host in _THIS_MACHINE or host.endswith(".localhost") else origin
        port = origin.port if rule.port is None or origin.port == UNKNOWN_PORT else rule.port
        # To restrict http alone is to insist on https. Nobody means the reverse.
        return replace(rule, port=port, scheme="http" if rule.scheme == "http" else None).matches(origin)


_MISTAKES = {
    r"[()]": "has brackets, and should be a tool's name alone. Put commands, paths and hosts in their own sections",
    r"[,|]": "lists several tools. Give each an entry of its own",
    r"^!": 'starts with "!". Rules have no exceptions: list what is allowed under allow, and the rest under deny',
    r"[\^$\\]|(?:^|_)\.[*+]": "looks like a regular expression. Write a glob, such as mcp__docs__*",
    r"^mcp__(?!.*(?:__.|\*))": "names a server and no tool. Write all its tools as mcp__docs__*",
    r"\[[^\]]*$": 'has a "[" that is not closed',
    r"^\s|\s$": "starts or ends with a space",
}


def check_tool_entry(entry: str) -> str:
    """Refuses an entry that would silently match less than it seems to."""
    refuse_mistakes(entry, _MISTAKES)
    return entry


def check_tool_name(name: str) -> str:
    if re.search(r"[*?\[(,|]", name):
        raise Problem("should be the name of one tool")
    return name


@dataclass(frozen=True, slots=True)
class ToolPattern:
    glob: str
    wide: bool
    """As `deny` and `ask` match: without the server's name too, and whether in snake, kebab or camel case."""

    def matches(self, access: Access) -> bool:
        names = [access.target, *([f"mcp__{access.server}__{access.target}"] if access.server else [])]
        if not self.wide:
            return any(fnmatchcase(name, self.glob) for name in names)
        globs = own_names(self.glob) if access.server == "" else [self.glob]
        return any(
            fnmatchcase(name, glob) or fnmatchcase(name.lower(), glob.lower()) or _letters(name) == _letters(glob)
            for name in (*names, *own_names(access.target))
            for glob in globs
        )


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
