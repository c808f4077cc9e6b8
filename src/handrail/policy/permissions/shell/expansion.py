"""The arguments that bash makes of a word: braces, tildes, the few values that are known, and globs."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import islice, product

from handrail.policy.permissions.paths import at_home
from handrail.policy.permissions.shell.script import Command, Expansion, Script, Word
from handrail.policy.permissions.shell.words import QUOTED, escape, unescape
from handrail.policy.permissions.survey import Survey

PIPE = "/dev/fd/63"

_MAX_BRACES = 1000
_MOST_GUESSES = 100
_LONGEST_PATTERN = 4096  # as for a path
_ACTIVE = re.compile(r"[*?\[{~]")
_ESCAPED = re.compile(r"\\.", re.DOTALL)
_WILDCARD = re.compile(r"[*?]|\[[^\[]*\]")
_TILDE = re.compile(r"(?P<assignment>\w+=)?(?P<tilde>~[^/\0\\]*)(?=/|$)")


def expand(word: Word, cwd: str, survey: Survey) -> list[str] | None:
    """None where they depend on something that is only known when the command runs."""
    pattern = _pattern(word, cwd)
    if pattern is None:
        return None
    if not _ACTIVE.search(pattern):
        return [unescape(pattern)] if pattern else []
    if len(pattern) > _LONGEST_PATTERN and re.search(r"[*?\[{]", _unquoted(pattern)):
        return None
    if (alternatives := _braces(pattern)) is None:
        return None
    arguments = []
    for alternative in filter(None, alternatives):
        expanded = _tilde(alternative)
        # Other shells, and bash with an option, let ** reach any depth.
        if expanded is None or "**" in _unquoted(expanded).split("/"):
            return None
        arguments += _glob(expanded.replace(QUOTED, ""), cwd, survey) or [unescape(expanded)]
    return arguments


def guesses(word: Word, variables: Mapping[str, Sequence[str]]) -> list[Word]:
    """The word with each value that the script has given its variables. Other parts stay as they are."""
    choices: list[Sequence[str | Expansion]] = []
    for part in word.parts:
        if isinstance(part, Expansion) and (values := variables.get(part.variable)):
            # Outside quotes, a value is split into words and globbed.
            choices.append([escape(each) for each in values] if part.quoted else _split(values))
        else:
            choices.append([part])
    return [Word(word.source, list(parts)) for parts in islice(product(*choices), _MOST_GUESSES)]


def _split(values: Sequence[str]) -> list[str]:
    return [re.sub(r"[\\{~]", r"\\\g<0>", piece) for value in values for piece in value.split() or [""]]


def text_of(word: Word, cwd: str) -> str | None:
    """The value of a word that is not split or globbed, such as the body of a here-document."""
    pattern = _pattern(word, cwd)
    return None if pattern is None else unescape(pattern)


def _pattern(word: Word, cwd: str) -> str | None:
    pieces = []
    for part in word.parts:
        if isinstance(part, str):
            pieces.append(part)
            continue
        value = _value(part, cwd)
        if value is None or (not part.quoted and re.search(r"[\s*?\[]", value)):
            return None
        pieces.append(escape(value))
    return "".join(pieces)


def _value(expansion: Expansion, cwd: str) -> str | None:
    if expansion.is_pipe:
        return PIPE
    if expansion.script is not None:
        return _output(expansion.script, cwd)
    return {"HOME": at_home("~"), "PWD": cwd}.get(expansion.variable)


def _output(script: Script, cwd: str) -> str | None:
    match script:
        case [Command(words=[Word(source="pwd")], redirects=[])]:
            return cwd
        case [Command(words=[Word(source="cat")], redirects=[redirect])] if redirect.operator == "<<":
            text = text_of(redirect.target, cwd)
            # `<<-` would take the tabs away.
            return None if text is None or text.startswith("\t") else text.rstrip("\n")
    return None


def _unquoted(pattern: str) -> str:
    return _ESCAPED.sub("_", pattern)


def _braces(pattern: str) -> list[str] | None:
    bare = _unquoted(pattern)
    between = bare.partition("{")[2].rpartition("}")[0]
    if "," not in between and ".." not in between:
        return [pattern]
    import bracex

    # The library and bash part ways on braces that hold no list beside braces that do.
    if re.search(r"\{(?:(?!\.\.)[^{},])*\}", bare) or bare.count("{") != bare.count("}"):
        return None
    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MAX_BRACES)
    except bracex.ExpansionLimitException:
        return None


def _tilde(pattern: str) -> str | None:
    if not (start := _TILDE.match(pattern)):
        return pattern
    home = at_home(start["tilde"])
    return None if home.startswith("~") else f"{start['assignment'] or ''}{escape(home)}{pattern[start.end() :]}"


def _glob(pattern: str, cwd: str, survey: Survey) -> list[str]:
    if not _WILDCARD.search(_unquoted(pattern)):
        return []
    from wcmatch import fnmatch

    found = [""]
    for name in pattern.split("/"):
        if _WILDCARD.search(_unquoted(name)):
            matcher = fnmatch.compile(name.replace(r"\.", "."), flags=fnmatch.CASE)
            found = [
                f"{folder}{entry.name}/"
                for folder in found
                for entry in survey.entries(survey.locate(cwd, folder, in_bash=True))
                if matcher.match(entry.name)
            ]
        else:
            found = [f"{folder}{unescape(name)}/" for folder in found]
    return sorted(path[:-1] for path in found if os.path.lexists(survey.locate(cwd, path[:-1], in_bash=True)))
