"""Commands that run other commands, or that change what later commands mean."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from handrail.policy.permissions.commands import program_of
from handrail.policy.permissions.shell.invocation import Options
from handrail.policy.permissions.shell.variables import is_harmless, steers

ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)\+?=")

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}

# What follows them cannot be read from the words alone.
_OPAQUE = {
    *("alias", "bind", "compgen", "complete", "coproc", "declare", "enable", "fc", "getopts", "hash", "let", "local"),
    *("mapfile", "readarray", "readonly", "setopt", "shopt", "trap", "typeset"),
    *("chroot", "csh", "fish", "flock", "nsenter", "parallel", "runuser", "script", "su", "tcsh", "unshare", "watch"),
    *("cmd", "powershell", "pwsh", "wsl"),
    # The grammar has taken a reserved word for a program.
    *("!", "{", "}", "case", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "select", "then"),
    *("until", "while"),
}
_SAFE_SHELL_OPTION = re.compile(r"[-+][euxv]*o?|--|pipefail|errexit|nounset|xtrace")
# Their operands are evaluated, and a subscript in one runs commands.
_EVALUATING_TESTS = {"-v", "-R"}
_ARITHMETIC_TESTS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}


class Wrapper(NamedTuple):
    flags: str = ""
    valued: str = ""
    operands: int = 0
    """How many of its own stand before the command."""


WRAPPERS = {
    "builtin": Wrapper(),
    "busybox": Wrapper(),
    "command": Wrapper("-p"),
    "doas": Wrapper("-n", "-u"),
    "env": Wrapper("-i --ignore-environment", "-u --unset"),
    "exec": Wrapper("-c -l", "-a"),
    "ionice": Wrapper("-t", "-c -n"),
    "nice": Wrapper(" ".join(f"-{digit}" for digit in range(10)), "-n --adjustment"),
    "noglob": Wrapper(),
    "nohup": Wrapper(),
    "setsid": Wrapper("-c -f -w"),
    "stdbuf": Wrapper("", "-i -o -e"),
    "strace": Wrapper("-c -f", "-e"),
    "sudo": Wrapper("-E -H -n", "-u -g --user --group"),
    "taskset": Wrapper("-c", operands=1),
    "time": Wrapper("-p -v"),
    "timeout": Wrapper("-v --foreground --preserve-status", "-k -s --kill-after --signal", operands=1),
    "xargs": Wrapper("-0 -r -t --null --no-run-if-empty", "-d -I -L -n -P --max-args --max-procs"),
}


def unwrap(program: str, arguments: Sequence[str]) -> list[str] | None:
    """The command that a wrapper runs, or None if it has an option that may change where or what that is."""
    wrapper = WRAPPERS[program]
    options = Options.parse(arguments, wrapper.valued, in_front=True)
    if program == "command" and options.has("-v -V"):
        return []
    known = f"{wrapper.flags} {wrapper.valued}".split()
    if any(flag not in known for flag, _ in options.given) or options.operands[:1] == ["-"]:
        return None
    return options.operands[wrapper.operands :]


# Each has too many options to list, so what it runs is a guess, to which only `deny` and `ask` rules apply.
_RUNNERS = {
    **dict.fromkeys(("npx", "bunx", "pnpx", "uvx"), ("",)),
    **dict.fromkeys(("uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "pixi", "conda"), ("run",)),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bundle"), ("exec", "dlx")),
    **dict.fromkeys(("python", "py"), ("-m",)),
}


def _verbs_of(program: str) -> tuple[str, ...]:
    """Those after which it runs a command, in any version such as `python3.12`."""
    return _RUNNERS.get(program_of(program).rstrip("0123456789."), ())


def awaits_a_subcommand(words: Sequence[str]) -> bool:
    """Whether the next operand would say what a program does, and so which of its other arguments are files."""
    has_subcommands = words[0] in ("git", "handrail") or bool(_verbs_of(words[0]))
    return has_subcommands and all(word.startswith("-") for word in words[1:])


def commands_of_runner(program: str, arguments: list[str]) -> Iterator[list[str]]:
    """What a program such as `uv run` may run. A word after a flag is its value, or else the command."""
    verb = next((verb for verb in _verbs_of(program) if not verb or verb in arguments), None)
    # After the name of a script, -m is that script's own.
    if verb is None or (verb == "-m" and not Options.parse(arguments, "-m -W -X", in_front=True).has("-m")):
        return
    rest = arguments[arguments.index(verb) + 1 :] if verb else arguments
    for index, word in enumerate(rest):
        if not word.startswith("-"):
            yield rest[index:]
            if not index or not rest[index - 1].startswith("-") or rest[index - 1] == "--":
                return


_BEFORE_A_VERB = "-C -F --cwd --dir --directory --filter --prefix --project --registry --workspace"
_SYNONYMS = [
    (("npm", "pnpm", "yarn", "bun"), ("install", "i", "add")),
    (("npm", "pnpm", "yarn", "bun"), ("uninstall", "un", "remove", "rm", "r")),
    (("npm", "pnpm", "yarn", "bun"), ("update", "up", "upgrade")),
    (("npm", "pnpm"), ("run", "run-script")),
]


def other_spellings(program: str, arguments: list[str]) -> Iterator[list[str]]:
    """The same command of a package manager, as a rule may have it."""
    verb = next(
        iter(Options.parse(arguments, _BEFORE_A_VERB + " -w" * (program == "npm"), in_front=True).operands), None
    )
    if verb is None:
        return
    before, after = arguments[: (at := arguments.index(verb))], arguments[at + 1 :]
    if (program, verb) == ("uv", "pip"):
        yield [verb, *after]
    for programs, verbs in _SYNONYMS:
        if program in programs and verb in verbs:
            same = (each for each in verbs if each != verb and (each != "add" or Options.parse(after).operands))
            yield from ([program, *before, each, *after] for each in same)


def shell_script(arguments: Sequence[str]) -> str | None:
    """The text that a shell is given to run. It is empty for a script file, and None if it cannot be known."""
    options = Options.parse(arguments, "-o", in_front=True)
    plain = {"-c", "-e", "-l", "-n", "-o", "-u", "-v", "-x", "--login", "--noprofile", "--norc"}
    if any(flag not in plain or not _SAFE_SHELL_OPTION.fullmatch(value or "--") for flag, value in options.given):
        return "" if arguments in (["--version"], ["--help"]) else None
    if not options.operands or options.operands[0].startswith(("-", "+", "/dev/")):
        return None
    return options.operands[0] if options.has("-c") else ""


def may_set(words: Sequence[str], variable: str) -> bool:
    """Whether a command that is no assignment may change a variable."""
    match words[0]:
        case "read" | "unset":
            return variable in words
        case "set" | "shift":
            return variable.isdigit()
    return words[0] in ("source", ".")


def _is_plain_variable(word: str) -> bool:
    return word.isascii() and word.isidentifier() and not steers(word)


def is_opaque(program: str, arguments: Sequence[str]) -> bool:
    match program:
        case "set":
            return not all(map(_SAFE_SHELL_OPTION.fullmatch, arguments))
        case "printf" | "wait":
            return any(word.startswith("-") and word != "--" for word in arguments[:1])
        case "read":
            return not all(word == "-r" or is_harmless(word, exported=False) for word in arguments)
        case "unset":
            return not all(is_harmless(word, exported=False) or _is_plain_variable(word) for word in arguments)
        case "export":
            return not all(map(ASSIGNMENT.match, arguments))
        case "test" | "[":
            return not _EVALUATING_TESTS.isdisjoint(arguments)
        case "[[":
            return not (_EVALUATING_TESTS | _ARITHMETIC_TESTS).isdisjoint(arguments)
        case "source" | ".":
            return any(word.startswith("/dev/") for word in arguments)
    return program in _OPAQUE
