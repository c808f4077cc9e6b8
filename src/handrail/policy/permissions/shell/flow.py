"""Follows a script from statement to statement, with every folder that the shell may be in by then."""

# ruff: noqa: PTH112

import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from handrail.core.errors import quote
from handrail.policy.permissions.commands import program_of
from handrail.policy.permissions.paths import at_home, is_in_git_bash, real, slashed, tidy
from handrail.policy.permissions.ruling import InvalidCall
from handrail.policy.permissions.shell import wrappers
from handrail.policy.permissions.shell.expansion import expand, guesses, text_of
from handrail.policy.permissions.shell.git import survey_git
from handrail.policy.permissions.shell.invocation import STREAMS, Invocation, Options
from handrail.policy.permissions.shell.programs import PROGRAMS, REACH_HOSTS, commands_of_find
from handrail.policy.permissions.shell.script import Block, Command, Expansion, Redirect, Script, Word
from handrail.policy.permissions.shell.syntax import parse
from handrail.policy.permissions.survey import Survey

# Folders multiply with each `cd` that may fail, and nested loops and substitutions multiply again.
MOST_COMMANDS = 2000
MOST_CHARACTERS = 200_000  # Linux gives `bash -c` no more than 131,072 bytes.
MOST_WORDS = 20_000
DEEPEST = 32
_LONG_WORD = 100

_UNKNOWN_VALUE = "has a value that is not known until it runs"
_UNREADABLE = "is shell syntax that cannot be checked"
_OPAQUE = "runs or changes commands in a way that cannot be checked"

_PLAIN_NAME = re.compile(r"[\w./-]+")

Folders = frozenset[str]
_NOWHERE: Folders = frozenset()


class _Exit(NamedTuple):
    """Where the shell may be after a statement."""

    succeeded: Folders
    failed: Folders

    @property
    def either(self) -> Folders:
        return self.succeeded | self.failed


def _staying(folders: Folders) -> _Exit:
    return _Exit(folders, folders)


def survey_command(survey: Survey, text: str, cwd: str) -> None:
    try:
        _Flow(survey).text(text, frozenset([cwd]))
    except RecursionError:  # The grammar also nests each link of a chain in the next.
        raise InvalidCall("the script is nested or chained too deeply to check") from None


def _split(script: Script, *operators: str) -> Iterator[tuple[Script, str]]:
    """The stretches between some operators, each with the operator that follows it."""
    start = 0
    for index, item in enumerate(script):
        if isinstance(item, str) and item in operators:
            yield script[start:index], item
            start = index + 1
    yield script[start:], ""


class _Flow:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._commands = self._characters = self._words = 0
        self._depth = -1
        self._disk_as_seen = True
        self._variables: dict[str, list[str]] = {}

    def text(self, text: str, folders: Folders) -> _Exit:
        self._characters += len(text)  # What `eval` or `sh -c` is given counts again.
        if self._characters > MOST_CHARACTERS:
            raise InvalidCall(f"the script is longer than the {MOST_CHARACTERS:,} characters that can be checked")
        script, unread = parse(text)
        for piece in unread:
            self._survey.unknown(piece, _UNREADABLE)
        return self._script(script, folders)

    def _script(self, script: Script, folders: Folders) -> _Exit:
        result = _staying(folders)
        self._descend()
        for chain, separator in _split(script, ";", "&"):
            if chain:
                after = self._chain(chain, result.either)
                result = _staying(result.either) if separator == "&" else after
        self._depth -= 1
        return result

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise InvalidCall(f"the script is nested more than {DEEPEST} levels deep")

    def _chain(self, chain: Script, folders: Folders) -> _Exit:
        result, joiner = _Exit(folders, _NOWHERE), "&&"
        for pipeline, following in _split(chain, "&&", "||"):
            # What seems out of reach is checked all the same.
            if joiner == "&&":
                after = self._pipeline(pipeline, result.succeeded or result.either)
                result = _Exit(after.succeeded, after.failed | result.failed)
            else:
                after = self._pipeline(pipeline, result.failed or result.either)
                result = _Exit(after.succeeded | result.succeeded, after.failed)
            joiner = following
        return result

    def _pipeline(self, pipeline: Script, folders: Folders) -> _Exit:
        statements = [statement for statement in pipeline if not isinstance(statement, str)]
        exits = [self._statement(statement, folders, piped=index > 0) for index, statement in enumerate(statements)]
        if len(exits) == 1:
            return exits[0]
        # bash runs the last command of a pipeline in a subshell, and zsh does not.
        return _staying(folders.union(*(last.either for last in exits[-1:])))

    def _statement(self, statement: Command | Block, folders: Folders, *, piped: bool) -> _Exit:
        succeeded = failed = _NOWHERE
        for cwd in sorted(folders):
            self._commands += 1
            if self._commands > MOST_COMMANDS:
                raise InvalidCall(f"the script has more than the {MOST_COMMANDS:,} commands that can be checked")
            self._substitutions(statement.words, cwd)
            for redirect in statement.redirects:
                self._substitutions([redirect.target], cwd)
                self._redirect(redirect, cwd)
                failed |= {cwd}
            after = (
                self._block(statement, cwd) if isinstance(statement, Block) else self._command(statement, cwd, piped)
            )
            succeeded, failed = succeeded | after.succeeded, failed | after.failed
        return _Exit(succeeded, failed)

    def _expand(self, word: Word, cwd: str) -> list[str] | None:
        words = expand(word, cwd, self._survey)
        self._count_words(len(words or ()))
        return words

    def _guess(self, word: Word, cwd: str) -> list[str]:
        """What a word whose value is not known may be. That can find a rule that it breaks, and never settles it."""
        return [name for each in guesses(word, self._variables) for name in self._expand(each, cwd) or ()]

    def _remember(self, word: Word, cwd: str) -> None:
        """The values of an assignment. Earlier ones are kept, since it may not be reached."""
        if assignment := wrappers.ASSIGNMENT.match(word.source):
            texts = filter(None, (text_of(each, cwd) for each in guesses(word, self._variables)))
            values = [at_home(text.partition("=")[2]) for text in texts]
            self._count_words(sum(map(len, values)) // _LONG_WORD)  # A script can double a value at each step.
            self._variables.setdefault(assignment["name"], []).extend(values)

    def _count_words(self, more: int) -> None:
        self._words += more
        if self._words > MOST_WORDS:
            raise InvalidCall(f"the script expands to more than the {MOST_WORDS:,} words that can be checked")

    def _substitutions(self, words: list[Word], cwd: str) -> None:
        for word in words:
            for part in word.parts:
                if isinstance(part, Expansion) and part.script:
                    self._script(part.script, frozenset([cwd]))

    def _block(self, block: Block, cwd: str) -> _Exit:
        here = folders = frozenset([cwd])
        if block.kind in ("braces", "subshell"):
            after = self._script(block.scripts[0], here)
            return after if block.kind == "braces" else _staying(here)
        names = [name for word in block.words for name in self._guess(word, cwd)]
        if block.variable:
            self._assign(f"{block.variable}=", exported=False)
            self._variables.setdefault(block.variable, []).extend(names)
        Invocation(self._survey, names, cwd).mention_arguments()
        for script in block.scripts:
            folders |= self._script(script, folders).either
        if block.kind == "loop" and folders != here:
            self._survey.unknown("cd", "in a loop may lead anywhere")
        return _staying(folders)

    def _redirect(self, redirect: Redirect, cwd: str) -> None:
        operator, source = redirect.operator.lstrip("0123456789"), redirect.target.source
        if operator in ("<<", "<<<") or (operator == ">&" and source in ("1", "2", "-")):
            return
        names = self._expand(redirect.target, cwd)
        if names is None:
            self._survey.unknown(source, _UNKNOWN_VALUE, may_change=operator != "<")
            names = self._guess(redirect.target, cwd)
        # A file that is open for reading as an output can be written through /dev/stdout. And bash expands the
        # target of `>&` twice.
        is_plain_file = _PLAIN_NAME.fullmatch(source) and not source.rstrip("-").isdigit()
        if operator == "<&" or redirect.operator in ("1<", "2<") or (operator == ">&" and not is_plain_file):
            self._survey.unknown(redirect.operator + source, _UNREADABLE)
        for name in names:
            if name.startswith(("/dev/tcp/", "/dev/udp/")):
                raise InvalidCall(f"{quote(name)} opens a connection that is neither http nor https")
            if name not in STREAMS and (name, operator) != ("/dev/stdin", "<"):
                path = self._survey.locate(cwd, name, in_bash=True)
                self._survey.touch("read" if operator == "<" else "write", path, grant=True)

    def _command(self, command: Command, cwd: str, piped: bool) -> _Exit:
        words, assignments = list(command.words), []
        while words and wrappers.ASSIGNMENT.match(words[0].source):
            assignments.append(words.pop(0))
        for word in assignments:
            self._assign(text_of(word, cwd) or word.source, exported=bool(words))
        for word in command.words if words and words[0].source == "export" else assignments:
            self._remember(word, cwd)
        if words and re.match(r"\w+\[", words[0].source):
            self._survey.unknown(words[0].source, _UNREADABLE)
        arguments: list[str] = []
        guessed: list[str] = []
        is_known, stdin = True, _input_of(command, cwd, piped)
        for word in words:
            expanded = self._expand(word, cwd)
            if expanded is None and not _only_prints(arguments):
                self._survey.unknown(word.source, _UNKNOWN_VALUE, may_change=not arguments)
                is_known = False
            arguments += [word.source] if expanded is None else expanded
            guessed += (self._guess(word, cwd) or [word.source]) if expanded is None else expanded
        if is_known:
            return self._run(arguments, cwd, stdin)
        self._note_unseen_changes(arguments, cwd)
        if guessed != arguments:
            self._run(guessed, cwd, stdin, grant=False)
        return self._run(arguments, cwd, stdin)

    def _note_unseen_changes(self, words: list[str], cwd: str) -> None:
        """For a command that gets arguments which are not known: whether it is one that changes files at all."""
        start = len(self._survey.accesses)
        self._count_words(len(words))
        self._run([*words, "…", "…"], cwd, None, grant=False)
        self._survey.changes_unseen |= any(each.kind == "write" for each in self._survey.accesses[start:])
        del self._survey.accesses[start:]

    def _assign(self, assignment: str, *, exported: bool) -> None:
        if wrappers.is_harmless(assignment.partition("=")[0].rstrip("+"), exported=exported):
            self._survey.command([assignment], grant=False)
        else:
            self._survey.command([assignment], doubt="sets a variable that may change what programs do")

    def _run(self, words: list[str], cwd: str, stdin: str | None, *, grant: bool = True) -> _Exit:
        here = frozenset([cwd])
        if not words:
            return _staying(here)
        program, run = program_of(words[0]), Invocation(self._survey, words[1:], cwd, stdin)
        if words[0] in ("cd", "pushd"):
            self._survey.command(words, grant=False)
            return self._change_folder(run)
        self._disk_as_seen = False
        self._survey.command([words[0], *survey_git(run)] if program == "git" else words, grant=grant)
        if "/" in slashed(words[0]):
            run.mention(words[0])
        run.mention_arguments()
        if program in PROGRAMS:
            PROGRAMS[program](run)
        if program in REACH_HOSTS:
            run.mention_hosts()
        if wrappers.is_opaque(program, run.arguments):
            self._survey.unknown(shlex.join(words), _OPAQUE)
        return _staying(here | self._inner_commands(program, run))

    def _inner_commands(self, program: str, run: Invocation) -> Folders:
        """Follows the commands that a program runs. Returns where they may leave this shell."""
        here = frozenset([run.cwd])
        if program in wrappers.WRAPPERS:
            return self._wrapped(program, run)
        if program == "eval":
            return self.text(" ".join(run.arguments).removeprefix("-- "), here).either
        if program in wrappers.SHELLS:
            if (text := wrappers.shell_script(run.arguments)) is None:
                self._survey.unknown(shlex.join([program, *run.arguments]), _OPAQUE)
            self.text(text or "", here)
        elif program == "export":
            for assignment in filter(wrappers.ASSIGNMENT.match, run.arguments):
                self._assign(assignment, exported=True)
        elif program == "find":
            for words in commands_of_find(run.arguments):
                doubt = "is run on files that are not known until find runs"
                self._survey.unknown(shlex.join(words), doubt, may_change=False)
                self._note_unseen_changes(words, run.cwd)
                self._run(words, run.cwd, None)
        for words in wrappers.commands_of_runner(program, run.arguments):
            self._count_words(len(words))
            self._run(words, run.cwd, run.stdin, grant=False)
        return here

    def _wrapped(self, program: str, run: Invocation) -> Folders:
        words = wrappers.unwrap(program, run.arguments)
        if words is None:
            self._survey.unknown(shlex.join([program, *run.arguments]), _OPAQUE)
        while words and "=" in words[0]:
            self._assign(words.pop(0), exported=True)
        if program == "xargs" and words and words[0] != "echo":
            doubt = "gets arguments from xargs that are not known until it runs"
            self._survey.unknown(shlex.join(words), doubt, may_change=False)
            self._note_unseen_changes(words, run.cwd)
        self._count_words(len(words or ()))
        self._descend()
        after = self._run(words or [], run.cwd, run.stdin)
        self._depth -= 1
        return after.either

    def _change_folder(self, run: Invocation) -> _Exit:
        here, options = frozenset([run.cwd]), Options.parse(run.arguments, in_front=True)
        names = options.operands or [at_home("~")]
        path = run.path(names[0])
        has_options = names[0].startswith(("-", "+")) or any(flag != "-P" for flag, _ in options.given)
        if len(names) > 1 or has_options or is_in_git_bash(path):
            self._survey.unknown(shlex.join(["cd", *run.arguments]), "may lead anywhere")
        self._survey.mention(path)
        # bash goes up by name, not through links, unless it is told otherwise or finds nothing there.
        by_name = tidy(path)
        exists = os.path.isdir(by_name) and os.path.isdir(path)
        there = {by_name} if exists and not options.given else {by_name, real(path)}
        certain = exists and self._disk_as_seen and os.access(by_name, os.X_OK)
        return _Exit(frozenset(there), _NOWHERE if certain else here)


def _input_of(command: Command, cwd: str, piped: bool) -> str | None:
    inputs = [redirect for redirect in command.redirects if "<" in redirect.operator or redirect.operator[0] == "0"]
    if not inputs:
        return "" if piped else None
    return text_of(inputs[0].target, cwd) if [redirect.operator for redirect in inputs] == ["<<"] else None


def _only_prints(words: list[str]) -> bool:
    """Whether a further argument of this command is only printed, whatever its value."""
    return words[:1] == ["echo"] or (words[:1] == ["printf"] and len(words) > 1 and words[1] != "--")
