"""The arguments that bash makes of a word: braces, tildes, the values that are known, and globs."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import islice, product
from math import prod

from handrail.policy.permissions.paths import at_home
from handrail.policy.permissions.shell.script import Expansion, Word
from handrail.policy.permissions.shell.values import HASH, NUMBER, Listed, Unknown, Value
from handrail.policy.permissions.shell.words import QUOTED, escape, unescape
from handrail.policy.permissions.survey import Survey

PIPE = "/dev/fd/63"

_MAX_BRACES = 1000
_MOST_GUESSES = 100
MOST_READINGS = 64
_MOST_AT_ANY_DEPTH = 5000
_LONGEST_PATTERN = 4096  # as for a path
_LONGEST_TRIMMED = 500
_TOKENS = {NUMBER: "[0-9]+", HASH: "[0-9a-f]{4,}"}
_STAND_IN = "…"
_ACTIVE = re.compile(r"[*?\[{~]")
_ESCAPED = re.compile(r"\\.", re.DOTALL)
_WILDCARD = re.compile(r"[*?]|\[[^\[]*\]")
_TILDE = re.compile(r"(?P<assignment>\w+=)?(?P<tilde>~[^/\0\\]*)(?=/|$)")


ValueOf = Callable[[Expansion], Value | None]


def readings(word: Word, cwd: str, survey: Survey, value_of: ValueOf) -> list[list[str]] | None:
    """Each list of arguments that the word may become. None where that is only known when the command runs."""
    parts = [part for part in word.parts if part != QUOTED]
    values = [value_of(part) if isinstance(part, Expansion) else None for part in word.parts]
    if lists := [value for value in values if value and value.is_list]:
        names = arguments_in(lists[0], cwd, survey) if len(parts) == 1 else None
        return None if names is None else [names, []] if names and "" in lists[0].texts else [names]
    if (patterns := _patterns(word, values, is_split=True)) is None:
        return None
    found = []
    for pattern in patterns:
        if (spellings := _spell_out(pattern, cwd, survey)) is None:
            return None
        for spelling in spellings:
            if (arguments := _expand(spelling, cwd, survey)) is None:
                return None
            found.append(arguments)
    return found if len(found) <= MOST_READINGS else None


def arguments_in(lines: Value, cwd: str, survey: Survey) -> list[str] | None:
    """Each argument that the shell or xargs may make of some lines: whole, split at blanks, or globbed."""
    names: dict[str, None] = {}
    for line in filter(None, lines.texts):
        if isinstance(line, Unknown) or re.search(r"""['"\\\n]|(?:^|\s)-\S""", line):
            return None
        for piece in (line, *line.split()):
            if (spellings := _spell_out(piece, cwd, survey) if piece in _TOKENS else [piece]) is None:
                return None
            if (globbed := _glob(re.sub("[{~]", r"\\\g<0>", piece), cwd, survey)) is None:
                return None
            names |= dict.fromkeys((*spellings, *globbed))
    return None if any(name.startswith("-") and name != "-" for name in names) else list(map(Listed, names))


def assigned(word: Word, value_of: ValueOf) -> Value | None:
    """The value that an assignment gives."""
    values = [value_of(part) if isinstance(part, Expansion) else None for part in word.parts]
    if lists := [value for value in values if value and value.is_list]:
        name, *rest = (part for part in word.parts if part != QUOTED)
        return lists[0] if len(rest) == 1 and re.fullmatch(r"\w+=", str(name)) else None
    texts = []
    for pattern in _patterns(word, values, is_split=False) or ():
        expanded = _tilde(pattern)
        if expanded is None or re.search("[{~]", _unquoted(expanded)) or re.match(r"\w+\+", expanded):
            return None
        texts.append(unescape(expanded).partition("=")[2])
    return Value(tuple(texts)) if texts else None


def trimmed(value: Value, trim: str) -> Value | None:
    """As `${name%pattern}` and its three relatives give it."""
    pattern = trim.lstrip("%#")
    if value.is_list or any(shown(text) != text or len(text) > _LONGEST_TRIMMED for text in value.texts):
        return None
    texts = []
    for text in value.texts:
        sizes = range(len(text) + 1)
        cuts = [(text[size:], text[:size]) if trim[0] == "%" else (text[:size], text[size:]) for size in sizes]
        kept = [rest for part, rest in cuts if fnmatchcase(part, pattern)]
        texts.append((max if len(trim) - len(pattern) == 1 else min)(kept, key=len, default=text))
    return Value(tuple(texts))


def shown(text: str) -> str:
    return re.sub(f"[{NUMBER}{HASH}]", _STAND_IN, text)


def _spell_out(pattern: str, cwd: str, survey: Survey) -> list[str] | None:
    """With a stand-in for each number and hash, and with each that would make it name a file or match a rule."""
    if not (tokens := [token for token in _TOKENS if token in pattern]):
        return [pattern]
    if _ACTIVE.search(_unquoted(pattern)) or re.search(f"://[^/]*[{NUMBER}{HASH}]", unescape(pattern)):
        return None
    marks = re.compile(f"[{NUMBER}{HASH}]")
    in_rules = {each for token in tokens for each in _in_rules(_TOKENS[token], survey)}
    shape = re.compile("".join(_TOKENS.get(each) or re.escape(each) for each in unescape(pattern)))
    on_disk = filter(
        shape.fullmatch, _glob(re.sub(f"[{NUMBER}{HASH}]+", "*", pattern.replace(QUOTED, "")), cwd, survey) or ()
    )
    return [shown(pattern), *(marks.sub(each, pattern) for each in sorted(in_rules)), *map(escape, on_disk)]


def _in_rules(token: str, survey: Survey) -> Iterator[str]:
    for run in re.findall(token, " ".join(rule.name for rule in survey.restrictions())):
        parts = (run[start:end] for start in range(len(run)) for end in range(start + 1, len(run) + 1))
        yield from (part for part in parts if re.fullmatch(token, part))


def _expand(pattern: str, cwd: str, survey: Survey) -> list[str] | None:
    if not _ACTIVE.search(pattern):
        return [unescape(pattern)] if pattern else []
    if len(pattern) > _LONGEST_PATTERN and re.search(r"[*?\[{]", _unquoted(pattern)):
        return None
    if (alternatives := _braces(pattern)) is None:
        return None
    arguments = []
    for alternative in filter(None, alternatives):
        expanded = _tilde(alternative)
        if expanded is None or (names := _glob(expanded.replace(QUOTED, ""), cwd, survey)) is None:
            return None
        if names and "**" in _unquoted(expanded.replace(QUOTED, "")).split("/"):  # It may reach only some of them.
            names = [*map(Listed, names), Listed(unescape(expanded))]
        arguments += names or [unescape(expanded)]
    return arguments


def guesses(word: Word, variables: Mapping[str, Sequence[str]]) -> list[Word]:
    """The word with each value that the script has given its variables. Other parts stay as they are."""
    choices: list[Sequence[str | Expansion]] = []
    for part in word.parts:
        if isinstance(part, Expansion) and not part.trim and (values := variables.get(part.variable)):
            # Outside quotes, a value is split into words and globbed.
            choices.append([escape(each) for each in values] if part.quoted else _split(values))
        else:
            choices.append([part])
    return [Word(word.source, list(parts)) for parts in islice(product(*choices), _MOST_GUESSES)]


def _split(values: Sequence[str]) -> list[str]:
    return [re.sub(r"[\\{~]", r"\\\g<0>", piece) for value in values for piece in value.split() or [""]]


def text_of(word: Word, value_of: ValueOf) -> str | None:
    """The value of a word that is not split or globbed, such as the body of a here-document."""
    values = [value_of(part) if isinstance(part, Expansion) else None for part in word.parts]
    match _patterns(word, values, is_split=False):
        case [pattern] if shown(pattern) == pattern:
            return unescape(pattern)
    return None


def _patterns(word: Word, values: Sequence[Value | None], *, is_split: bool) -> list[str] | None:
    choices = []
    for part, value in zip(word.parts, values, strict=True):
        if isinstance(part, str):
            choices.append([part])
        elif (
            value is None
            or value.is_list
            or (is_split and not part.quoted and re.search(r"[\s*?\[]", "".join(value.texts)))
        ):
            return None
        else:
            choices.append(list(map(escape, value.texts)))
    # Braces come first, so what they hold or what follows them can lengthen a variable's name.
    has_bare_name = any(isinstance(part, Expansion) and part.variable and not part.quoted for part in word.parts)
    if has_bare_name and re.search(r"\$\w+[{,}]", word.source) and "{" in word.source:
        return None
    return list(map("".join, product(*choices))) if prod(map(len, choices)) <= MOST_READINGS else None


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


def _glob(pattern: str, cwd: str, survey: Survey) -> list[str] | None:
    if not _WILDCARD.search(_unquoted(pattern)):
        return []
    from wcmatch import fnmatch

    found = [""]
    names = pattern.split("/")
    for name in [*names, "*"] if names[-1] == "**" else names:
        if name == "**":  # Other shells, and bash with an option, let it reach any depth.
            found = [each for folder in found for each in _folders_from(folder, cwd, survey)]
        elif _WILDCARD.search(_unquoted(name)):
            matcher = fnmatch.compile(name.replace(r"\.", "."), flags=fnmatch.CASE)
            found = [
                f"{folder}{entry.name}/"
                for folder in found
                for entry in survey.entries(survey.locate(cwd, folder, in_bash=True))
                if matcher.match(entry.name)
            ]
        else:
            found = [f"{folder}{unescape(name)}/" for folder in found]
    if "**" in names and len(found) > _MOST_AT_ANY_DEPTH:
        return None
    return sorted(path[:-1] for path in found if path and os.path.lexists(survey.locate(cwd, path[:-1], in_bash=True)))


def _folders_from(start: str, cwd: str, survey: Survey) -> Iterator[str]:
    pending = [start]
    while pending:
        yield (folder := pending.pop())
        for entry in survey.entries(survey.locate(cwd, folder, in_bash=True)):
            if entry.is_dir() and not entry.name.startswith("."):
                if entry.is_symlink():
                    yield f"{folder}{entry.name}/"
                else:
                    pending.append(f"{folder}{entry.name}/")
