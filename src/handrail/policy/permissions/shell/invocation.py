"""One program with its arguments: their options and operands, and the paths and hosts that they name."""

# ruff: noqa: PTH112, PTH118, PTH120

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from handrail.policy.permissions.paths import ON_WINDOWS
from handrail.policy.permissions.search import Search
from handrail.policy.permissions.shell.expansion import PIPE
from handrail.policy.permissions.shell.values import Name, Text
from handrail.policy.permissions.survey import EVERY_NAME, Survey, expand_path


@dataclass(frozen=True, slots=True)
class Options:
    """Arguments, sorted into options and operands as getopt does it."""

    given: list[tuple[str, str]]
    """Each flag with its value, in order."""
    operands: list[str]

    @classmethod
    def parse(cls, arguments: Sequence[str], valued: str = "", *, in_front: bool = False) -> Self:
        """`valued` lists the flags that take a value. With `in_front`, the first operand ends the options."""
        takes_value = valued.split()
        options, rest = cls([], []), iter(arguments)
        for word in rest:
            if word == "--":
                options.operands.extend(rest)
            elif word.startswith("--"):
                flag, equals, value = word.partition("=")
                options.given.append((flag, next(rest, "") if flag in takes_value and not equals else value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        options.given.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    options.given.append((f"-{letter}", ""))
            else:
                options.operands.extend([word, *rest] if in_front else [word])
        return options

    def values(self, flags: str) -> list[str]:
        """The values of these flags. A long flag may have been cut short."""
        names = flags.split()
        return [
            value
            for flag, value in self.given
            if flag in names or (flag.startswith("--") and any(name.startswith(flag) for name in names))
        ]

    def has(self, flags: str) -> bool:
        return bool(self.values(flags))

    def synonyms(self, *groups: str) -> list[str]:
        """Every flag of each group of which one is given, since a rule may name any of them."""
        return [flag for group in groups if self.has(group) for flag in group.split()]


STREAMS = {"/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", PIPE}
"""Reading or writing these touches no file."""

_NAMES_AN_OUTPUT = re.compile(r"--(?:out(?:put)?|junit-?xml|html|(?:out|output|log|report)-?(?:[fF]ile|[dD]ir|path))")
_LEAVES_OUT = {"--exclude", "--exclude-dir"}
_FLAG_LETTERS = re.compile(r"-[A-Za-z0-9]{1,8}")
_SEPARATOR = re.compile(r"[=:@,<]")
_MAX_SEPARATORS = 16


@dataclass(frozen=True, slots=True)
class Invocation:
    """What a program changes needs a grant. To what it only names or reads, just `deny` and `ask` rules apply."""

    survey: Survey
    arguments: list[str]
    cwd: str
    stdin: str | None = None
    """The text of a here-document, empty for a pipe, and None for anything else."""

    def mention_arguments(self) -> None:
        previous = ""
        for word in self.arguments:
            if previous not in _LEAVES_OUT and word.partition("=")[0] not in _LEAVES_OUT:
                self.mention(word)
            flag, _, value = word.partition("=")
            if output := word if _NAMES_AN_OUTPUT.fullmatch(previous) else _NAMES_AN_OUTPUT.fullmatch(flag) and value:
                self.writes([output], grant=False)  # It may be a format's name, so it only has to keep to the limits.
            previous = word

    def mention(self, word: str) -> None:
        if isinstance(word, Text):
            return
        if isinstance(word, Name):  # It shows no more than a list of its folder would.
            for path in self.paths([word]):
                folder = path if os.path.isdir(self.survey.plainly(path)) else os.path.dirname(path)
                self.survey.touch("list", folder, grant=False)
            return
        is_prose = " " in word or "\n" in word
        for name in dict.fromkeys(_names_in(word)):
            if name[:8].lower().startswith(("http://", "https://")):
                self.survey.url(name, grant=False)
            elif "://" in name:
                self.survey.host(name)
            for path in self.paths(sorted({name, expand_path(name)})):
                # A commit message may well end as a denied name does.
                if not is_prose or os.access(self.survey.plainly(path), os.F_OK):
                    self.survey.mention(path)

    def mention_hosts(self) -> None:
        for word in self.arguments:
            names = (word, word.partition("=")[2], word[2:] if word.startswith("-h") else "")
            for name in dict.fromkeys((*names, *_INNER_HOST.findall(word))):
                self.survey.host(name)

    def path(self, *names: str) -> str:
        return self.survey.locate(self.cwd, *names, in_bash=True)

    def paths(self, names: Iterable[str]) -> list[str]:
        return [self.path(name) for name in names if name and name not in STREAMS]

    def reads(self, names: Iterable[str], search: Search = EVERY_NAME) -> None:
        for path in self.paths(names):
            self.survey.read(path, search, grant=False, cwd=self.cwd)

    def writes(self, names: Iterable[str], *, grant: bool = True) -> None:
        """A dash stands for standard output."""
        for path in self.paths(name for name in names if name != "-"):
            self.survey.touch("write", path, grant=grant)

    def fills(self, folders: Iterable[str]) -> None:
        """Writes files whose names are not known, which takes a grant for all that a folder holds."""
        self.writes(os.path.join(folder, "*", "*") for folder in folders)

    def removes(self, names: Iterable[str], *, grant: bool = True) -> None:
        for path in self.paths(names):
            self.survey.remove(path, grant=grant)


# In a connection string, in a list of replicas, and in a tunnel such as 5433:db:5432.
_INNER_HOST = re.compile(
    r"(?:\bhost(?:name|addr)?=|,|(?<![^:L])\d{1,5}:(?=[\w.-]+:\d+$))([\w.-]+(?::\d+)?)", re.IGNORECASE
)


def _names_in(word: str) -> Iterator[str]:
    """The word, and the parts of it that a program may take for a path: `--file=x`, `-fx`, `HEAD:x`, `@x`, `x:/y`."""
    yield word
    if letters := _FLAG_LETTERS.match(word):
        yield from (word[start:] for start in range(2, min(letters.end() + 1, len(word))))
    pieces = _SEPARATOR.split(word, _MAX_SEPARATORS)
    if len(pieces) > 1:
        yield from (piece for piece in pieces if not (ON_WINDOWS and f":{piece}" in word and piece.startswith("//")))
        start = 0
        for piece in pieces[:-1]:
            start += len(piece) + 1
            # On Windows, what follows a URL's scheme would be taken for a network share.
            if not (ON_WINDOWS and word.startswith("://", start - 1)):
                yield word[start:]
