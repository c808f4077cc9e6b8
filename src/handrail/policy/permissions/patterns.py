"""The entries of path rules, such as `input/**`, and what they match."""

# ruff: noqa: PTH111, PTH118

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from handrail.core.errors import Problem, refuse_mistakes
from handrail.policy.permissions.paths import (
    ON_WINDOWS,
    absolute,
    at_home,
    firmlinked,
    fold,
    past_system_links,
    real,
    tidy,
)
from handrail.policy.permissions.ruling import Access
from handrail.policy.permissions.windows import on_its_drive, share_of

_WILDCARD = re.compile(r"[*?\[{]")
_BRACKETS_OR_GROUP = re.compile(r"(?P<brackets>\[[!^]?\]?(?:\[:\w+:\]|[^\]/])*\]+)|[()]")
_MOST_ALTERNATIVES = 1000

_MISTAKES_ON_WINDOWS = {
    r"^[A-Za-z]:(?!/)": "has no / after its drive",
    r"^(?![A-Za-z]:/[^:]*$)[^\[]*:": 'has a ":", which on Windows stands only after the letter of a drive',
    r"^//(?![^/*?\[]+/[^/*?\[]+(?:/|$))": "should name a server and a share in full, as //server/share/** does",
    r"[^/][. ](?:/|$)": "has a name that ends in a dot or a space, which Windows drops",
}
_MISTAKES_ELSEWHERE = {
    r"^[A-Za-z]:/": "starts with a drive, and this is not Windows. Write the path from the root, from / or from ~/",
}
_MISTAKES = {
    r"^!": 'starts with "!". Rules have no exceptions: list what is allowed under allow, and the rest under deny',
    r"[\\\0-\x1f]": "has a backslash or a control character. Separate folders with /, and write a literal * as [*]",
    r"(?:^|[/{,])\.\.(?:[/},]|$)": 'has "..". Name a location outside the root by its absolute path',
    r"^~[^/]|^\$|\$\{|\$[A-Z_]{2,}\b|%[A-Z_]{3,}%|^\{workspace\}": (
        "has a variable or a user's name. Write the path from the root, from / or from ~/"
    ),
    r"^\w+://": "starts with a scheme. Write the path from the root, from / or from ~/",
    **(_MISTAKES_ON_WINDOWS if ON_WINDOWS else _MISTAKES_ELSEWHERE),
    r"^(?:Read|Write|\w*Edit|Glob|Grep|Bash|WebFetch)\(.*\)$": "names a tool. Write the path alone, such as .env",
    r"^\^|\|": "looks like a regular expression. Write a glob, such as **/*.{key,pem}",
    r",\s": "has a comma and a space. Give each path an entry of its own, or write {a,b}. A literal comma is [,]",
    r"[^/{,]\*\*|\*\*[^/},]": 'has "**" inside a name. It stands for whole folders, as in **/*.pem',
    r"\[[^\]/]*(?:/|$)": 'has a "[" that is not closed',
    r"\{[^}]*$": 'has a "{" that is not closed',
    r"^\s|\s$": "starts or ends with a space",
}


def check_path_entry(entry: str) -> str:
    """Refuses an entry that would silently match less than it seems to."""
    for each in dict.fromkeys((entry, *alternatives(entry))):
        refuse_mistakes(each, _MISTAKES)
    return entry


@lru_cache(maxsize=4096)
def alternatives(entry: str) -> tuple[str, ...]:
    """The entries that its braces stand for."""
    if "{" not in entry:
        return (entry,)
    import bracex

    try:
        return tuple(filter(None, bracex.expand(entry, keep_escapes=True, limit=_MOST_ALTERNATIVES)))
    except bracex.ExpansionLimitException:
        raise Problem(f"stands for more than {_MOST_ALTERNATIVES:,} paths. Use a wildcard") from None


def split_glob(glob: str) -> tuple[str, str]:
    """The leading names that hold no wildcard, and the rest."""
    if not (wildcard := _WILDCARD.search(glob)):
        return glob, ""
    cut = glob.rfind("/", 0, wildcard.start()) + 1
    return glob[:cut], glob[cut:]


@lru_cache(maxsize=4096)
def compile_globs(*globs: str, braces: bool = True) -> re.Pattern[str]:
    """A pattern for the relative paths that match any of the globs. Wildcards match a leading dot."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (glob.BRACE if braces else 0)
    return re.compile("|".join(glob.translate(globs, flags=flags)[0]) or "(?!)")


@lru_cache(maxsize=4096)
def compile_entry(glob: str) -> re.Pattern[str]:
    """The same for a rule's glob. Brackets also stand for themselves, as in a folder called `[id]`."""
    from wcmatch.glob import DOTGLOB, EXTGLOB, FORCEUNIX, GLOBSTAR, escape, translate

    def either(found: re.Match[str]) -> str:
        return f"@({found[0]}|{escape(found[0])})" if found["brackets"] else f"\\{found[0]}"

    globs = {_BRACKETS_OR_GROUP.sub(either, each) for each in (glob, glob.removesuffix("/**"))}
    return re.compile("|".join(translate(sorted(globs), flags=GLOBSTAR | DOTGLOB | FORCEUNIX | EXTGLOB)[0]))


@lru_cache(maxsize=4096)
def needle_of(glob: str) -> str:
    """A piece of text that every path which matches the glob holds."""
    return max(re.split(r"[*?/]|[\[{\\].*", glob, flags=re.DOTALL), key=len)


def _as_folder(path: str) -> str:
    return path if path.endswith("/") else f"{path}/"


@dataclass(frozen=True, slots=True)
class PathPattern:
    """A base path, and a glob for the paths beneath it."""

    bases: tuple[str, ...]
    """Absolute, each with a closing slash."""
    glob: str
    wide: bool
    """As `deny` and `ask` match: under any name of the path, and in any case."""
    cased: "PathPattern | None" = None
    """The same in its own case, where folding would lose a match, as of `[!a-z]`."""
    needle: str = field(init=False)
    """Text that every match holds. Most paths lack it, which spares a short-lived process the glob library."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "needle", needle_of(self.glob))

    @classmethod
    def each_of(cls, entry: str, root: str, *, wide: bool) -> list[Self]:
        """The patterns of an entry. Those of its alternatives that differ only in their base are one."""
        merged: dict[object, Self] = {}
        for pattern in (cls.parse(each, root, wide=wide) for each in alternatives(entry)):
            key = pattern.glob, pattern.cased
            merged[key] = replace(pattern, bases=(*merged[key].bases, *pattern.bases)) if key in merged else pattern
        return list(merged.values())

    @classmethod
    def parse(cls, entry: str, root: str, *, wide: bool) -> Self:
        """One of an entry's `alternatives`."""
        start, glob = split_glob(f"{entry}**" if entry.endswith("/") else entry)
        names = [name for name in glob.split("/") if name not in ("", ".")]
        anchors = [root]
        if start.startswith("~"):
            anchors, start = [os.path.expanduser("~"), at_home("~")], start[1:].lstrip("/")
        if not wide:
            # A link that is put in the place of an allowed folder must not carry the grant elsewhere.
            base = past_system_links(tidy(os.path.join(real(anchors[0]), start)))
            return cls((_as_folder(base),), "/".join(names), wide)
        bases = list({os.path.join(each, start) for anchor in anchors for each in (anchor, real(anchor))})
        if ON_WINDOWS and (in_git_bash := on_its_drive(start)):
            bases.append(in_git_bash)
        if start.startswith("/") and not os.path.lexists(os.path.join(root, f"/{entry.split('/')[1]}")):
            bases.append(os.path.join(root, start.lstrip("/")))  # As in .gitignore, where / is the root.
        return cls.around(bases, "/".join(names if names[-1:] == ["**"] else [*names, "**"]))

    @classmethod
    def around(cls, bases: Iterable[str], glob: str = "**") -> Self:
        """The wide pattern for some paths, by their own names and by where they lead."""
        folders = {_as_folder(each) for base in bases for name in (absolute, real) for each in firmlinked(name(base))}
        cased = cls(tuple(folders), glob, wide=False) if "[" in glob or "?" in glob else None
        return cls(tuple(set(map(fold, folders))), fold(glob), True, cased)

    def matches(self, access: Access) -> bool:
        if not self.wide:
            return self._matches(access.target)
        if self._matches(fold(access.target)):
            return True
        if self.cased and any(map(self.cased._matches, (access.target, *access.aliases))):
            return True
        return bool(access.aliases) and any(self._matches(fold(alias)) for alias in access.aliases)

    def is_on(self, share: str) -> bool:
        return any(share_of(base) == share for base in self.bases)

    def may_match_inside(self, folder: str) -> bool:
        folder = _as_folder(fold(folder) if self.wide else folder)
        return folder.startswith(self.bases) or any(base.startswith(folder) for base in self.bases)

    def matches_all_inside(self, folder: str) -> bool:
        return self.glob.rpartition("/")[2] == "**" and self._matches(folder)

    def _matches(self, path: str) -> bool:
        if self.needle not in path or not f"{path}/".startswith(self.bases):
            return False
        path = _as_folder(path)
        return self.glob == "**" or any(
            path.startswith(base) and self._glob_matches(path[len(base) : -1]) for base in self.bases
        )

    def _glob_matches(self, rest: str) -> bool:
        if not self.glob or not rest:
            return self.glob == rest
        return compile_entry(self.glob).match(rest) is not None
