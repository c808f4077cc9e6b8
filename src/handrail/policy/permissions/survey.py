"""Finds what a call would touch. Everything that looks at the disk happens here, before the decision."""

# ruff: noqa: PTH111, PTH112, PTH118

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from unicodedata import normalize
from urllib.parse import unquote

from handrail.core.errors import quote
from handrail.core.files.locations import is_link
from handrail.core.hosts import BadUrl, parse_origin
from handrail.core.receipt import Action
from handrail.policy.permissions import windows
from handrail.policy.permissions.names import UNKNOWN_PORT
from handrail.policy.permissions.paths import ON_WINDOWS, beneath, real, slashed, tidy
from handrail.policy.permissions.patterns import PathPattern
from handrail.policy.permissions.ruling import Access, CompiledRule, InvalidCall, Kind, Rulebook, strongest_rule
from handrail.policy.permissions.search import FileFilter, Search

MAX_ENTRIES = 100_000
"""How many folder entries one decision may look at."""

MOST_FOLDERS = 4096
"""How many one path may go through. No system opens so long a path, and resolving it takes quadratic time."""

EVERY_NAME = Search()
EVERY_FILE = Search(follows_links=True)

_FILE_URI = re.compile(r"file:(?://[^/]*)?(?P<path>/[^?#]*)", re.IGNORECASE)
_FILE_URI_ON_WINDOWS = re.compile(
    r"file:(?://(?:localhost)?(?=/))?(?:/*(?P<drive>[a-z])(?:[:|]|%3a))?(?P<path>[^?#]*)", re.IGNORECASE
)
_HOST = re.compile(
    r"(?:[\w+.:-]+://)?(?:[^@/\s]*@)?(?P<host>\[[\da-fA-F:.]+\]|[\w.-]+)(?::(?P<port>\d+)(?=[/?]|$)|[:/?]|$)"
)
_BACKSLASH_IN_A_LOGIN = re.compile(r"[^/]*//[^/?#\\]*\\[^/?#]*@")
_HAS_OTHER_FORMS = re.compile(r"[^\0-\x7f]|[K;`]")  # These three have twins too, such as the kelvin sign.
_THROUGH_A_PROCESS = re.compile(r"/+proc/.*/(?:cwd|root|fd)(?:/|$)|/+dev/fd/.*/", re.IGNORECASE)
_BY_NUMBER = re.compile(r"/\.(?:vol|nofollow|resolve)/", re.IGNORECASE)  # as macOS has them


class Survey:
    """The accesses of one call. Paths are absolute, and may hold `..` and links."""

    def __init__(self, rules: Rulebook, root: str) -> None:
        self.root = root
        self.accesses: list[Access] = []
        self.changes_unseen = False
        """The call may change files that are not among its accesses, since it names them in a way that is not known."""
        self._listed: list[tuple[str, Search]] = []
        self._rules = rules
        self._entries_left = MAX_ENTRIES
        self._real_folders: dict[str, str] = {}

    def unknown(self, what: str, doubt: str, *, may_change: bool = True) -> None:
        self.accesses.append(Access("unknown", what, doubt=doubt))
        self.changes_unseen |= may_change

    def locate(self, folder: str, *names: str, in_bash: bool = False) -> str:
        """The path that names lead to from a folder. Nothing may look at the disk for them before this."""
        if not ON_WINDOWS:
            return os.path.join(folder, *names)
        from tempfile import gettempdir

        temporary = real(gettempdir()) if in_bash else ""
        for name in names:
            folder = windows.join_in_bash(folder, name, temporary) if in_bash else windows.join(folder, name)
        # Any share may be a drive of this machine. And Windows sends the user's credentials to a host that it looks at.
        if (share := windows.share_of(folder)) and share != windows.share_of(self.root):
            patterns = (rule.pattern for rule in (*self._rules["read"], *self._rules["write"]))
            if not any(isinstance(each, PathPattern) and each.is_on(share) for each in patterns):
                raise InvalidCall(f"{quote(folder)} is on a network share that no rule names")
        return folder

    def lists(self, path: str, search: Search = EVERY_NAME) -> None:
        """A program prints names from this folder, which another may be given."""
        self._listed.append((path, search))

    def forget_lists(self) -> None:
        """No other program is given the names that were printed."""
        self._listed.clear()

    def as_changes(self) -> list[Access]:
        """What the call would change, if it changed each file that it names or lists."""
        other = Survey(self._rules, self.root)
        for path, search in self._listed:
            other.write(path, search, grant=False)
        return [*other.accesses, *(replace(each, kind="write") for each in self.accesses if each.kind == "read")]

    def command(self, words: Sequence[str], *, grant: bool = True, doubt: str = "") -> None:
        self.accesses.append(Access("command", shlex.join(words), grant, doubt, words=tuple(words)))

    def spelling(self, written: Sequence[str], words: Sequence[str]) -> None:
        """Other words for a command, which `deny` and `ask` rules match too. A reason quotes it as written."""
        self.accesses.append(Access("command", shlex.join(written), needs_grant=False, words=tuple(words)))

    def url(self, url: str, *, grant: bool = True) -> None:
        if _BACKSLASH_IN_A_LOGIN.match(url):  # A browser ends the host there, and curl and httpx read on to the @.
            self.url(url.replace("\\", "%5C"), grant=grant)
        try:
            origin = parse_origin(url)
        except BadUrl as error:
            if grant:
                raise InvalidCall(f"the URL {quote(url)} {error.what}") from None
        else:
            self.accesses.append(Access("host", str(origin), grant, origin=origin))
            if grant and "," in origin.host:  # as in curl's {a,b}.shop.test
                self.unknown(url, "may stand for several hosts", may_change=False)

    def host(self, word: str) -> None:
        """A word that may name a host in any protocol, as `user@host:path` does. It needs no grant."""
        if self._rules["host"] and (found := _HOST.match(word)):
            with suppress(BadUrl):
                origin = parse_origin(f"https://{found['host']}:{found['port'] or UNKNOWN_PORT}")
                self.accesses.append(Access("host", found["host"], needs_grant=False, origin=origin))

    def touch(self, kind: Kind, path: str, *, grant: bool) -> list[Access]:
        """The path alone, without what is inside it."""
        if ON_WINDOWS and (doubt := windows.plainly(path, self.root)[1]) and (grant or not windows.is_anchored(path)):
            self.unknown(path, doubt, may_change=kind == "write")
        found = self._resolve(kind, path, grant)
        self.accesses += found
        return found

    def mention(self, path: str) -> None:
        """A word that may or may not be meant as a path."""
        for access in self._resolve("read", path, grant=False):
            if os.access(access.target, os.F_OK) or self._restricting_rule(access):
                self.accesses.append(access)

    def read(self, path: str, search: Search = EVERY_FILE, *, grant: bool, cwd: str = "/") -> None:
        """A file, or what a search of a folder opens."""
        for access in self.touch("search" if os.path.isdir(self.plainly(path)) else "read", path, grant=grant):
            if access.kind == "search":
                self.lists(path, search)
                self._look_inside(access.target, access, search, cwd)

    def write(self, path: str, search: Search = EVERY_NAME, *, grant: bool) -> None:
        """A file, or a folder with everything in it."""
        # A search for some names leaves the folder itself as it is.
        for access in self.touch("write", path, grant=grant and not (search.globs and os.path.isdir(path))):
            if os.path.isdir(access.target):
                self._look_inside(access.target, replace(access, needs_grant=grant), search)
                self._look_inside(access.target, replace(access, kind="read", needs_grant=False), search)

    def remove(self, path: str, *, grant: bool) -> None:
        self.write(path, grant=grant)
        if is_link(path := self.plainly(path)):
            self.accesses.append(Access("write", self._entry(path), grant))

    def copy(self, source: str, destination: str, *, grant: bool) -> None:
        """The writes that give `destination` the names of `source`."""
        for access in self.touch("write", destination, grant=grant):
            if os.path.isdir(source := self.plainly(source)):
                self._look_inside(real(source), access, EVERY_NAME)

    def entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        """What a folder holds, until the call has looked at too much."""
        if self._entries_left < 0:
            return
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._entries_left -= 1
                    if self._entries_left < 0:
                        doubt = f"takes the call past the {MAX_ENTRIES:,} files that can be checked"
                        self.unknown(folder, doubt, may_change=False)
                        return
                    yield entry
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError:
            self.unknown(folder, "cannot be looked into", may_change=False)

    def files(self, folder: str, search: Search) -> Iterator[str]:
        """What a search of a folder comes upon, with links as they are."""
        files, pending = FileFilter(search, folder, "/"), [folder]
        while pending:
            for entry in self.entries(parent := pending.pop()):
                path, is_folder = beneath(parent, entry.name), entry.is_dir() and not is_link(entry)
                if files.skips(path, is_folder=is_folder):
                    continue
                if is_folder:
                    pending.append(path)
                else:
                    yield path

    def restrictions(self) -> list[CompiledRule]:
        return [rule for rules in self._rules.values() for rule in rules if rule.action != Action.ALLOW]

    def restricts(self, kind: Kind, path: str) -> bool:
        return self._restricting_rule(Access(kind, path, needs_grant=False)) is not None

    def twins(self, path: str) -> list[str]:
        """For a name that is not there, the MCP filesystem server opens one that differs only in its Unicode form."""
        if not _HAS_OTHER_FORMS.search(path):
            return []
        drive, rest = os.path.splitdrive(tidy(path))
        found = [f"{drive}/"]
        for name in filter(None, rest.split("/")):
            found = [step for folder in found for step in self._named_like(name, folder)]
        return [each for each in found if each != tidy(path)]

    def _named_like(self, name: str, folder: str) -> list[str]:
        path, wanted = beneath(folder, name), normalize("NFC", name)
        if not _HAS_OTHER_FORMS.search(name) or os.path.lexists(path):
            return [path]
        names = (entry.name for entry in self.entries(folder))
        return [beneath(folder, each) for each in names if normalize("NFC", each) == wanted] or [path]

    def plainly(self, path: str) -> str:
        """On Windows, without a stream's name and the like."""
        return windows.plainly(path, self.root)[0] if ON_WINDOWS else path

    def _resolve(self, kind: Kind, path: str, grant: bool) -> list[Access]:
        if path.count("/") > MOST_FOLDERS:
            raise InvalidCall(f"a path goes through more than {MOST_FOLDERS:,} folders")
        normalised = tidy(path if ON_WINDOWS else f"/{path.lstrip('/')}")
        if _THROUGH_A_PROCESS.match(normalised):
            self.unknown(path, "leads somewhere else in each process")
        elif _BY_NUMBER.match(normalised):
            self.unknown(path, "may stand for any file")
        if ON_WINDOWS:
            normalised = tidy(path := self.plainly(path))
        found = []
        # After a link, `..` leads the kernel to one file, and a tool that tidies the path first to another.
        for reading in (path, normalised) if ".." in path else (normalised,):
            entry = self._entry(reading)
            target = real(entry) if ON_WINDOWS or is_link(entry) else entry
            found.append(Access(kind, target, grant, aliases=tuple({normalised, entry} - {target})))
        return found[:1] if found[0].target == found[-1].target else found

    def _entry(self, path: str) -> str:
        """The path with the links of its folder resolved."""
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = real(folder)
        return tidy(beneath(self._real_folders[folder], name))

    def _restricting_rule(self, access: Access) -> str | None:
        """The rule that stands in the way of an access, if any does."""
        if rule := strongest_rule(self._rules, access):
            return None if rule.action == Action.ALLOW else rule.name
        return "otherwise" if access.needs_grant else None

    def _look_inside(self, folder: str, top: Access, search: Search, cwd: str = "/") -> None:
        """Goes through `folder` as if it stood at `top`, and keeps one access for each restricting rule."""
        files, seen = FileFilter(search, folder, cwd), set()
        for path, access in self._walk(folder, top, search, files):
            rule = self._restricting_rule(access)
            # Few files are restricted, so the slower test comes second.
            if rule and rule not in seen and not files.skips(path):
                seen.add(rule)
                self.accesses.append(access)

    def _walk(self, start: str, top: Access, search: Search, files: FileFilter) -> Iterator[tuple[str, Access]]:
        pending, followed = [(start, top)], set()
        while pending:
            folder, parent = pending.pop()
            if not self._may_hold_restricted(parent, search):
                continue
            if parent is not top and files.skips(folder, is_folder=True):
                continue
            if is_link(folder):
                if parent.target in followed:
                    continue
                followed.add(parent.target)
            for entry in self.entries(folder):
                path, access, linked = beneath(folder, entry.name), _beneath(parent, entry.name), is_link(entry)
                if linked and search.follows_links:
                    access = replace(access, target=real(path), aliases=(access.target, *access.aliases))
                if (search.follows_links or not linked) and entry.is_dir():
                    pending.append((path, access))
                # A search opens only files. A change reaches folders and links as well.
                if top.kind != "search" or entry.is_file(follow_symlinks=search.follows_links):
                    yield path, access

    def _may_hold_restricted(self, folder: Access, search: Search) -> bool:
        patterns = [rule.pattern for rule in self._rules[folder.kind] if isinstance(rule.pattern, PathPattern)]
        restrictions = [pattern for pattern in patterns if pattern.wide]
        if search.follows_links:
            return bool(restrictions) or folder.needs_grant
        if any(each.may_match_inside(name) for each in restrictions for name in (folder.target, *folder.aliases)):
            return True
        return folder.needs_grant and not any(pattern.matches_all_inside(folder.target) for pattern in patterns)


def _beneath(folder: Access, name: str) -> Access:
    aliases = tuple([beneath(alias, name) for alias in folder.aliases])
    return Access(folder.kind, beneath(folder.target, name), folder.needs_grant, aliases=aliases)


def expand_path(path: str) -> str:
    """The path that `~/x` or `file:///x` stands for. Any other stays as it is."""
    if ON_WINDOWS and (uri := _FILE_URI_ON_WINDOWS.match(slashed(path))):
        return unquote(f"{uri['drive']}:{uri['path']}" if uri["drive"] else uri["path"]) or path
    if ON_WINDOWS and re.match("/[A-Za-z]:/", path):  # as it stands in a URL
        return path[1:]
    if uri := _FILE_URI.match(path):
        return unquote(uri["path"])
    return os.path.expanduser(path) if path.startswith("~") else path


# Codex trims a line before it reads it as a header.
_HEADER = re.compile(r"^[^\S\n]*\*\*\* (?P<verb>Add File|Update File|Delete File|Move to): (?P<path>.+)$", re.MULTILINE)


def survey_patch(survey: Survey, patch: str, cwd: str) -> None:
    headers = _HEADER.findall(patch)
    if not headers:
        raise InvalidCall("the patch names no file")
    previous = cwd
    for verb, name in headers:
        for given in dict.fromkeys((name.rstrip(), os.path.expanduser(name.strip()))):
            path = survey.locate(cwd, given)
            survey.remove(path, grant=True)
            if verb == "Update File":
                survey.touch("read", path, grant=False)
        if verb == "Move to":
            survey.touch("read", previous, grant=True)
        previous = path
