"""The entries of command rules, such as `git push … --force`, and what they match."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Self

from handrail.core.errors import Problem, refuse_mistakes
from handrail.policy.permissions.paths import at_home
from handrail.policy.permissions.ruling import Access

_GAPS = ("…", "...")
_ANY_VALUE = re.compile(r"\w+=\*")
_SHORT_FLAGS = re.compile(r"-([A-Za-z0-9]+)")
_LONGEST_CLUSTER = 4
_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_VERSION = re.compile(r"[\d.]*|(?:@|==).*")
_EXTENSION = re.compile(r"(?<=.)\.(?:exe|com|cmd|bat|ps1)\.*\Z")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")

# Of what stands outside quotes.
_MISTAKES = {
    r"^\s*(?:[-!^]|\S*/(?:\s|$))": "should start with a program",
    r"^\s*(?:if|then|else|for|while|until|do|case|function)(?:\s|$)": "starts with a keyword, and not with a program",
    r"^\s*git\s+-(?!(?:-version|-help|v|h)\s*$)": (
        'has an option before git\'s subcommand. Leave it out: "git push" also matches git -C app push'
    ),
    r"^\s*[^\s=]*,|,(?:\s|$)|\{\S*,\S*\}": "lists several commands. Give each an entry of its own",
    r"\[\S+\]|(?:^|\s)#": "has a placeholder or a comment. An entry is a prefix, and covers whatever follows",
    r"\S…|…\S|\w\.\.\.(?:\s|$)|\.\.\.-": 'needs a space on each side of "…", as in git push … --force',
    r"\$(?!HOME\b|\{HOME\})|`": "has a variable or a substitution, whose value is not known. Write the value itself",
    r"[^\S ]|[\0-\x1f\u2010-\u2015\u2018-\u201f\u2212]": "has a typeset dash, quote or space. Type the plain one",
}


def check_command_entry(entry: str) -> str:
    """Refuses an entry that would silently match less than it seems to."""
    lexer = shlex.shlex(entry, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise Problem("has a quote that is not closed") from None
    if not words[0] or words[0] in _GAPS:
        raise Problem("should start with a program")
    if "=" in words[0] and len(words) > 1:
        raise Problem("should be a command or an assignment. Give each an entry of its own")
    if any(word and not word.strip("();<>|&") for word in words):
        raise Problem("should be one command. Each part of a pipeline or a list is decided on its own")
    if "*" in entry and not _ANY_VALUE.fullmatch(entry):
        raise Problem('has a "*". An entry is a prefix of whole words, so "git log" already covers any arguments')
    refuse_mistakes(_QUOTED.sub("_", entry.strip()), _MISTAKES)
    return entry


def program_of(word: str) -> str:
    """The program that a word may start, wherever it is installed and whatever the file system makes of case."""
    return _EXTENSION.sub("", word.replace("\\", "/").rpartition("/")[2].lower())


@dataclass(frozen=True, slots=True)
class CommandPattern:
    prefix: tuple[str, ...]
    anywhere: tuple[str, ...]
    wide: bool
    """As `deny` and `ask` match: in every form that may mean the same."""

    @classmethod
    def parse(cls, entry: str, *, wide: bool) -> Self:
        words = list(map(_at_home, shlex.split(entry)))
        gap = next((index for index, word in enumerate(words) if word in _GAPS), len(words))
        if wide:  # Flags may stand anywhere, and so may what follows one, which could be its value.
            gap = min(gap, 1 + len(list(takewhile(lambda word: not _is_flag(word), words[1:]))))
        return cls(tuple(words[:gap]), tuple(word for word in words[gap:] if word not in _GAPS), wide)

    def matches(self, access: Access) -> bool:
        first, words = self.prefix[0], access.words
        if "=" in first:
            any_value = first.endswith("=*") or (self.wide and first.endswith("="))
            return words[0].startswith(first.removesuffix("*")) if any_value else words[0] == first
        if not self.wide:
            size = len(self.prefix)
            return words[:size] == self.prefix and all(word in words[size:] for word in self.anywhere)
        return (
            _may_be(first, words[0])
            and _leads(self.prefix[1:], words[1:])
            and all(_stands_in(word, words) for word in self.anywhere)
        )

    def awaits(self, words: Sequence[str]) -> bool:
        """Whether these words lack only the end of the prefix."""
        wanted, given = self.prefix[1:], words[1:]
        if not _may_be(self.prefix[0], words[0]) or _leads(wanted, given):
            return False
        return any(_leads(wanted, (*given, *wanted[start:])) for start in range(len(wanted)))


class PersonsCommands:
    """Handrail's commands that answer an approval, overrule a verdict, remove receipts or replace a hook."""

    def matches(self, access: Access) -> bool:
        words = access.words
        return any(
            command in ("approvals", "serve", "view", "review") or (command, flag) in _WITH_A_FLAG
            for program, command in pairwise(words)
            if "handrail" in program.lower() and _may_be("handrail", program)
            for flag in (word.partition("=")[0] for word in words)
        )


_WITH_A_FLAG = {("hook", "--install"), ("receipts", "--prune"), ("reviews", "--import")}


def _at_home(word: str) -> str:
    """A command's own words are expanded before they are compared."""
    return at_home("~") + word[home.end() :] if (home := _HOME.match(word)) else word


def _may_be(wanted: str, word: str) -> bool:
    """Whether a word starts that program, in any version such as `pip3` or `wrangler@4`, or sets that variable."""
    name, given = program_of(wanted), program_of(word)
    return word.startswith(f"{wanted}=") or (given.startswith(name) and bool(_VERSION.fullmatch(given, len(name))))


def _is_flag(word: str) -> bool:
    return word.startswith(("-", "+")) and len(word) > 1


def _leads(wanted: Sequence[str], words: Sequence[str]) -> bool:
    """Whether `wanted` comes first, leaving aside flags and what may be their values."""
    found, may_be_value = 0, False
    for word in words:
        if found == len(wanted):
            break
        if word.lower() == wanted[found].lower():
            found += 1
        elif not (may_be_value or _is_flag(word)):
            return False
        may_be_value = _is_flag(word) and "=" not in word
    return found == len(wanted)


def _stands_in(wanted: str, words: Sequence[str]) -> bool:
    arguments = words[1:]
    if wanted in arguments:
        return True
    if not _is_flag(wanted):  # It may be a part of an argument, as in HEAD:main or --context=prod.
        whole = re.compile(rf"(?<![\w./-]){re.escape(wanted.rstrip('/') or wanted)}/?(?![\w./-])", re.IGNORECASE)
        return any(map(whole.search, arguments))
    if wanted.startswith("--"):
        name, _, value = wanted.partition("=")
        # Most programs take any unambiguous start of a long flag.
        flags = [word.partition("=") for word in arguments if word.startswith("--") and word != "--"]
        return any(name.startswith(flag) and (value in ("", own) or value in arguments) for flag, _, own in flags)
    cluster = _SHORT_FLAGS.fullmatch(wanted)
    if not cluster or len(cluster[1]) > _LONGEST_CLUSTER or program_of(words[0]) == "find":
        return any(word.startswith(f"{wanted}=") for word in arguments)
    letters = "".join(given[1] for word in arguments if (given := _SHORT_FLAGS.match(word)))
    return set(cluster[1]) <= set(letters)
