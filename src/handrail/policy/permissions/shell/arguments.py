"""Which arguments of well-known programs are not files that they open."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from handrail.policy.permissions.shell.invocation import Options
from handrail.policy.permissions.shell.values import Listed, Name, Text


class _Usage(NamedTuple):
    """Any flag that is not listed may take a value, so nothing is concluded from what follows it."""

    switches: str = ""
    texts: str = ""
    """The flags whose value is a text."""
    valued: str = ""
    has_pattern: bool = False
    """The first operand is a text, unless -e gives that."""


def _letters(letters: str) -> str:
    return " ".join(f"-{letter}" for letter in letters)


_SEARCHES = f"""{_letters("FHPabchilnoqsvwx")} --count --files-with-matches --files-without-match --fixed-strings
    --ignore-case --invert-match --line-number --only-matching --quiet --word-regexp"""
_CONTEXT = "-A -B -C -m --after-context --before-context --max-count"
_GREP = _Usage(
    f"{_SEARCHES} {_letters('EILRZrz')} --color --extended-regexp --recursive",
    "-e --regexp",
    f"{_CONTEXT} --include --exclude --exclude-dir",
    has_pattern=True,
)
_HISTORY = _Usage("-i -p --all --oneline --stat", "-G -S --author --format --grep --pretty", "-n")
_POSTS = _Usage("-d --draft --fill", "-b -t --body --title", "-B -H -l --base --head --label")
_USAGES = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "git grep"), _GREP),
    "rg": _Usage(
        f"{_SEARCHES} {_letters('INSUu')} --hidden --no-heading --no-ignore --smart-case",
        "-e --regexp",
        f"{_CONTEXT} -g -t -T --color --glob --type",
        has_pattern=True,
    ),
    "jq": _Usage(f"{_letters('CMRScejnrs')} --compact-output --raw-output --slurp", has_pattern=True),
    "tree": _Usage("-a -d", "-I -P", "-L"),
    "git commit": _Usage("-a -q -s --all --allow-empty --amend --quiet --signoff", "-m --message"),
    "git merge": _Usage("--no-ff --squash", "-m"),
    "git stash": _Usage("-u", "-m --message"),
    "git tag": _Usage("-a -s", "-m --message"),
    "git log": _HISTORY,
    **dict.fromkeys(("gh pr", "gh issue"), _POSTS),
}

# With any other flag, these may open a file.
_LOOK_UP = {
    "ls": f"{_letters('1AFSadhilrst')} --all --color",
    "stat": "-c -f -L --format",
    "git check-ignore": "-n -q -v --no-index --quiet --verbose",
    "git ls-files": "-c --cached --error-unmatch",
    "git status": "-s --ignored --porcelain --short",
    "git rm": "-f -q -r --cached --ignore-unmatch",
}
_FIND_PATTERNS = {"-name", "-iname", "-path", "-ipath"}
_COMPARISONS = {"=", "==", "!="}
_NUMERIC = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}

GIT_VALUED = "-C -c --git-dir --work-tree --namespace --config-env"

SHOW_THEIR_INPUT = {"cat", "column", "cut", "grep", "head", "nl", "sort", "tail", "tee", "tr", "uniq", "wc"}
"""These take no line of their input for a file's name, unless a flag says so."""


def classify(program: str, arguments: Sequence[str], *, is_passed_on: bool) -> list[str]:
    """The arguments, some of them as `Text` or `Name`. With `is_passed_on`, a program may act on the output."""
    start = _subcommand_end(program, arguments)
    command, own = " ".join([program, *arguments[start - 1 : start]] if start else [program]), arguments[start:]
    kinds: dict[int, type[str]] = {}
    if command in _USAGES:
        # Which word of a list comes first is not known.
        kinds = {index: Text for index in _texts(_USAGES[command], own) if not isinstance(own[index], Listed)}
    elif command == "find":
        kinds = {index + 1: Text for index, word in enumerate(own[:-1]) if word in _FIND_PATTERNS}
        kinds = kinds if all(index < _first_action(own) for index in kinds) else {}
    elif command in ("test", "[", "[["):
        kinds = dict.fromkeys(range(len(own)), Name)
    elif is_passed_on:
        pass
    elif command in ("echo", "printf"):
        kinds = dict.fromkeys(range(len(own)), Text)
    elif command in _LOOK_UP and _only_looks_up(command, own):
        kinds = dict.fromkeys(range(len(own)), Name)
    return [*arguments[:start], *(kinds[index](word) if index in kinds else word for index, word in enumerate(own))]


def takes_any_text(words: Sequence[str], index: int, *, is_one_word: bool) -> bool:
    """Whether a command touches the same things whatever stands at `index`."""
    program, before = words[0], words[index - 1]
    if index and (program in ("echo", "exit", "sleep") or (program == "printf" and index > 1 and words[1] != "--")):
        return True
    if not index or not (is_one_word or program == "[["):
        return False
    if program in ("test", "[", "[["):
        test = words[1:] if program == "test" else words[1:-1]
        operators = _COMPARISONS if program == "[[" else _COMPARISONS | _NUMERIC
        return (len(test) == 2 and before in ("-n", "-z")) or (len(test) == 3 and test[1] in operators)
    start = 1 + _subcommand_end(program, words[1:])
    usage = _USAGES.get(f"{program} {words[start - 1]}" if start > 1 else program)
    return usage is not None and index - start in _texts(usage, words[start:], only_values=True)


def _subcommand_end(program: str, arguments: Sequence[str]) -> int:
    operands = Options.parse(arguments, GIT_VALUED, in_front=True).operands if program in ("git", "gh") else []
    return len(arguments) - len(operands) + 1 if operands else 0


def _first_action(arguments: Sequence[str]) -> int:
    acts = (index for index, word in enumerate(arguments) if word.startswith(("-exec", "-ok", "-delete", "-f")))
    return next(acts, len(arguments))


def _only_looks_up(command: str, arguments: Sequence[str]) -> bool:
    flags = {flag for flag, _ in Options.parse(arguments).given}
    return flags <= set(_LOOK_UP[command].split()) and (command != "git rm" or "--cached" in flags)


def _texts(usage: _Usage, arguments: Sequence[str], *, only_values: bool = False) -> Iterator[int]:
    texts, valued = usage.texts.split(), f"{usage.texts} {usage.valued}"
    known = f"{usage.switches} {valued}".split()
    operands, has_pattern, may_be_value = [], usage.has_pattern and not only_values, False
    rest = iter(enumerate(arguments))
    for index, word in rest:
        if word == "--":
            operands += [index for index, _ in rest]
        elif not word.startswith("-") or word == "-":
            operands.append(index)
            may_be_value = False
        else:
            options = Options.parse([word, ""], valued)
            flags = [flag for flag, _ in options.given]
            if may_be_value or not set(flags) <= set(known):
                has_pattern, may_be_value = False, True
                continue
            # Git takes these only with "=".
            is_apart = not options.operands and flags[-1] not in ("--format", "--pretty")
            value = next(rest, (index, ""))[0] if is_apart else index
            if flags[-1] in texts:
                has_pattern = False
                if is_apart or not only_values:
                    yield value
    if has_pattern:
        yield from operands[:1]
