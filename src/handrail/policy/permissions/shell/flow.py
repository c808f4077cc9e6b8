"""Follows a script from statement to statement, with every folder that the shell may be in by then."""

# ruff: noqa: PTH112

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, groupby, product, takewhile
from math import prod
from typing import NamedTuple

from handrail.core.errors import quote
from handrail.policy.permissions.commands import CommandPattern, program_of
from handrail.policy.permissions.paths import at_home, is_in_git_bash, real, slashed, tidy
from handrail.policy.permissions.ruling import Access, InvalidCall
from handrail.policy.permissions.shell import expansion, wrappers
from handrail.policy.permissions.shell.arguments import SHOW_THEIR_INPUT, classify, takes_any_text
from handrail.policy.permissions.shell.git import scripts_of_git, survey_git
from handrail.policy.permissions.shell.invocation import STREAMS, Invocation, Options
from handrail.policy.permissions.shell.programs import PROGRAMS, REACH_HOSTS, commands_of_find, reads_a_list_of_files
from handrail.policy.permissions.shell.script import Block, Command, Expansion, Redirect, Script, Word
from handrail.policy.permissions.shell.state import State, TooMuch, holds_its_value, name_in
from handrail.policy.permissions.shell.syntax import parse
from handrail.policy.permissions.shell.values import Listed, Unknown, Value
from handrail.policy.permissions.shell.words import QUOTED
from handrail.policy.permissions.survey import Survey

# Folders multiply with each `cd` that may fail, and nested loops and substitutions multiply again.
MOST_COMMANDS = 2000
MOST_CHARACTERS = 200_000  # Linux gives `bash -c` no more than 131,072 bytes.
DEEPEST = 32
_MOST_ROUNDS = 500  # of a loop, or of a command that is run for each name

_UNKNOWN_VALUE = "has a value that is not known until it runs"
_UNREADABLE = "is shell syntax that cannot be checked"
_OPAQUE = "runs or changes commands in a way that cannot be checked"

_PLAIN_NAME = re.compile(r"[\w./-]+")

Folders = frozenset[str]
_NOWHERE: Folders = frozenset()

Feed = Callable[[str], Value | None]
"""What a pipe brings, if its commands run in that folder."""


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
        state = State(survey, follows_values=True)
        try:
            _Flow(survey, state).text(text, frozenset([cwd]))
        except TooMuch:
            if not state.has_multiplied:
                raise
            # With its values left unknown, the rest of the script can still show a rule that it breaks.
            _Flow(survey, State(survey, follows_values=False)).text(text, frozenset([cwd]))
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
    def __init__(self, survey: Survey, state: State) -> None:
        self._survey, self._state = survey, state
        self._commands = self._characters = 0
        self._depth = -1
        self._disk_as_seen = True
        self._lost_by = ""
        """A command after which the shell may be in any folder."""
        self._feed: Feed | None = None

    @cached_property
    def _restricted_commands(self) -> list[CommandPattern]:
        return [rule.pattern for rule in self._survey.restrictions() if isinstance(rule.pattern, CommandPattern)]

    def text(self, text: str, folders: Folders) -> _Exit:
        self._characters += len(text)  # What `eval` or `sh -c` is given counts again.
        if self._characters > MOST_CHARACTERS:
            raise TooMuch(f"the script is longer than the {MOST_CHARACTERS:,} characters that can be checked")
        script, unread = parse(text)
        for piece in unread:
            self._survey.unknown(piece, _UNREADABLE)
        return self._script(script, folders)

    def _script(self, script: Script, folders: Folders) -> _Exit:
        result = _staying(folders)
        self._descend()
        for links, separator in _split(script, ";", "&"):
            if links and separator == "&":
                with self._state.scope():
                    self._chain(links, result.either)
                result = _staying(result.either)
            elif links:
                result = self._chain(links, result.either)
        self._depth -= 1
        return result

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise InvalidCall(f"the script is nested more than {DEEPEST} levels deep")

    def _chain(self, links: Script, folders: Folders) -> _Exit:
        result, joiner, after_first = _Exit(folders, _NOWHERE), "&&", None
        for pipeline, following in _split(links, "&&", "||"):
            # What seems out of reach is checked all the same.
            if joiner == "&&":
                after = self._pipeline(pipeline, result.succeeded or result.either)
                result = _Exit(after.succeeded, after.failed | result.failed)
            else:
                after = self._pipeline(pipeline, result.failed or result.either)
                result = _Exit(after.succeeded | result.succeeded, after.failed)
            if after_first is None:
                after_first = dict(self._state.known)
            elif (joiner, following) != ("&&", "&&"):
                self._state.keep(after_first)
                after_first = dict(self._state.known)
            joiner = following
        return result

    def _pipeline(self, pipeline: Script, folders: Folders) -> _Exit:
        statements = [statement for statement in pipeline if not isinstance(statement, str)]
        if len(statements) == 1:
            return self._statement(statements[0], folders, None)
        last = _staying(folders)
        acts = [index for index, each in enumerate(statements) if not _only_shows_its_input(each)]
        for index, statement in enumerate(statements):
            with self._state.scope(is_passed_on=bool(acts) and index < acts[-1]):
                last = self._statement(
                    statement, folders, partial(self._state.printed, statements, index) if index else None
                )
        # bash runs the last command of a pipeline in a subshell, and zsh does not.
        return _staying(folders | last.either)

    def _statement(self, statement: Command | Block, folders: Folders, feed: Feed | None) -> _Exit:
        succeeded = failed = _NOWHERE
        self._mind_the_folder()
        for word in _assignments_of(statement):
            self._state.known.pop(name_in(word.source), None)
        before, known = self._state.known, []
        for cwd in sorted(folders):
            self._commands += 1
            if self._commands > MOST_COMMANDS:
                raise TooMuch(f"the script has more than the {MOST_COMMANDS:,} commands that can be checked")
            self._state.known, was_passed_on = dict(before), self._state.is_passed_on
            self._substitutions(statement.words, cwd)
            for redirect in statement.redirects:
                self._substitutions([redirect.target], cwd)
                self._redirect(redirect, cwd)
                failed |= {cwd}
            targets = (part for redirect in statement.redirects for part in redirect.target.parts)
            self._state.is_passed_on |= any(isinstance(part, Expansion) and part.is_pipe for part in targets)
            if isinstance(statement, Block):
                after = self._block(statement, cwd, None if _inputs_of(statement) else feed)
            else:
                after = self._command(statement, cwd, feed)
            self._state.is_passed_on = was_passed_on
            succeeded, failed = succeeded | after.succeeded, failed | after.failed
            known.append(self._state.known)
        for each in known[:-1]:
            self._state.keep(each)
        return _Exit(succeeded, failed)

    def _mind_the_folder(self) -> None:
        if self._lost_by:
            self._survey.unknown(self._lost_by, "may lead anywhere")
            self._lost_by = ""

    def _substitutions(self, words: list[Word], cwd: str) -> None:
        for word in words:
            for part in word.parts:
                if isinstance(part, Expansion) and part.script:
                    with self._state.scope(is_passed_on=True):
                        self._script(part.script, frozenset([cwd]))

    def _block(self, block: Block, cwd: str, feed: Feed | None) -> _Exit:
        here = frozenset([cwd])
        if block.kind in ("braces", "subshell"):
            with self._state.scope():
                after = self._script(block.scripts[0], here)
            return after if block.kind == "braces" else _staying(here)
        found = [self._state.expand(word, cwd) for word in block.words]
        names = [
            name for word, each in zip(block.words, found, strict=True) for name in each or self._state.guess(word, cwd)
        ]
        Invocation(self._survey, names, cwd).mention_arguments()
        if block.kind != "loop":
            return _staying(self._branches(block.scripts, here))
        # A stand-in for a number is no value to go on with.
        values = (
            names
            if block.keyword == "for" and block.words and None not in found and "…" not in "".join(names)
            else None
        )
        variable, scripts, start = block.variable, block.scripts, len(self._survey.accesses)
        if variable:
            self._state.assign(f"{variable}=", cwd, exported=False)
            self._state.possible.setdefault(variable, []).extend(names)
        elif feed and (variable := _variable_read_by(block)) and (lines := feed(cwd)) and lines.is_list:
            values = expansion.arguments_in(lines, cwd, self._survey)
        folders = self._loop(scripts, variable, values if variable else None, here)
        if variable and not block.variable and _cuts_lines(self._survey.accesses[start:]):
            self._survey.unknown("read", "may get a part of a line")
        if folders != here:
            self._survey.unknown("cd", "in a loop may lead anywhere")
        return _staying(folders)

    def _branches(self, scripts: list[Script], folders: Folders) -> Folders:
        for script in scripts:
            with self._state.scope():
                folders |= self._script(script, folders).either
        return folders

    def _loop(self, scripts: list[Script], variable: str, values: list[str] | None, here: Folders) -> Folders:
        if not self._state.follows_values or len(values or ()) > _MOST_ROUNDS or not holds_its_value(variable):
            values = None
        self._state.has_multiplied |= bool(values or self._state.known)
        self._state.known.pop(variable, None)
        folders, known = here, dict(self._state.known)
        # With no values, the body is still ruled on.
        for value in [None] if values is None else dict.fromkeys(map(str, values)) or ["…"]:
            folders |= self._branches(scripts[:-1], here)
            if value is not None:
                self._state.known[variable] = Value((value,))
            folders |= self._branches(scripts[-1:], folders if value is None else here)
            self._state.known.pop(variable, None)
        self._mind_the_folder()
        # A later round sees what an earlier one has set.
        return folders if self._state.known == known else folders | self._loop(scripts, variable, values, here)

    def _redirect(self, redirect: Redirect, cwd: str) -> None:
        operator, source = redirect.operator.lstrip("0123456789"), redirect.target.source
        if operator in ("<<", "<<<") or (operator == ">&" and source in ("1", "2", "-")):
            return
        names = self._state.expand(redirect.target, cwd)
        if names is None:
            self._survey.unknown(source, _UNKNOWN_VALUE, may_change=operator != "<")
            names = self._state.guess(redirect.target, cwd)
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
                if operator != "<" and self._survey.restricts("read", real(path)):  # as for tee
                    self._survey.mention(path)

    def _command(self, command: Command, cwd: str, feed: Feed | None) -> _Exit:
        assignments = _assignments_of(command)
        is_export = bool(assignments) and command.words[0].source == "export"
        words = [] if is_export else command.words[len(assignments) :]
        environment = list(self._state.environment)
        for word in assignments:
            if (word.source, [each.source for each in words[:1]]) != ("IFS=", ["read"]):
                self._state.set_by(word, cwd, exported=is_export or bool(words), lasts=not (words or command.redirects))
        if is_export:
            self._survey.command(["export", *(self._state.text_of(word, cwd) or word.source for word in assignments)])
        for word in command.words if words and words[0].source == "export" else assignments:
            self._state.remember(word, cwd)
        if words and re.match(r"\w+\[", words[0].source):
            self._survey.unknown(words[0].source, _UNREADABLE)
        inputs, stdin = _inputs_of(command), "" if feed else None
        if inputs:
            is_document = [redirect.operator for redirect in inputs] == ["<<"]
            stdin, feed = self._state.text_of(inputs[0].target, cwd) if is_document else None, None
        exits = []
        for arguments in self._arguments(words, cwd, stdin):
            self._feed = feed
            exits.append(self._run_listed(arguments, cwd, stdin))
        if words and assignments and not any(word.source in ("export", "eval") for word in words):
            self._state.environment = environment
        return _Exit(*(_NOWHERE.union(*each) for each in zip(*exits, strict=True)))

    def _arguments(self, words: list[Word], cwd: str, stdin: str | None) -> list[list[str]]:
        """Each list of arguments that the words may become. One that is not known stays as it was written."""
        found = [self._state.readings(word, cwd) for word in words]
        if prod(len(each) for each in found if each) > expansion.MOST_READINGS:
            found = [each if each and len(each) == 1 else None for each in found]
        choices: list[list[list[str]]] = [
            each or [[Unknown(word.source)]] for word, each in zip(words, found, strict=True)
        ]
        lines = []
        for choice in product(*choices):
            lines.append(arguments := list(chain.from_iterable(choice)))
            self._state.count_words(len(arguments) * (len(lines) > 1))
            is_known, position = True, 0
            for word, each, given in zip(words, found, choice, strict=True):
                if each is None and not (is_known and takes_any_text(arguments, position, is_one_word=_is_one(word))):
                    self._survey.unknown(word.source, _UNKNOWN_VALUE, may_change=not position)
                    is_known = False
                position += len(given)
            if not is_known:
                self._feed = None
                self._note_unseen_changes(arguments, cwd)
                pairs = zip(words, found, choice, strict=True)
                guessed = [
                    name
                    for word, each, given in pairs
                    for name in (given if each else self._state.guess(word, cwd) or given)
                ]
                if guessed != arguments:
                    self._run(guessed, cwd, stdin, grant=False)
        return lines

    def _run_listed(self, words: list[str], cwd: str, stdin: str | None) -> _Exit:
        """Runs a command that may have names from a list among its arguments."""
        if any(isinstance(word, Listed) for word in words) and not self._treats_alike(words, cwd):
            self._survey.unknown(words[0], "gets names from a list, and what it does depends on their order")
        return self._run(words, cwd, stdin)

    def _treats_alike(self, words: list[str], cwd: str) -> bool:
        """Whether the command does the same to each name of a list, and takes none for a command or a part of one."""
        names = [Listed(f"listed-{index}") for index in range(3)]
        groups = groupby(words, lambda word: isinstance(word, Listed))
        trial = [word for is_listed, group in groups for word in (names if is_listed else group)]
        survey, feed, start, unseen = self._survey, self._feed, len(self._survey.accesses), self._survey.changes_unseen
        self._run(trial, cwd, None)
        accesses, survey.accesses[start:], survey.changes_unseen, self._feed = survey.accesses[start:], [], unseen, feed
        for command in (each.words for each in accesses if names[0] in each.words):
            before = command[: command.index(names[0])]
            if not before or before[0] in ("eval", "export", "cd", "pushd", "find", "xargs", "read", "unset"):
                return False
            if wrappers.awaits_a_subcommand(before) or any(each.awaits(before) for each in self._restricted_commands):
                return False
        touched = [each for each in accesses if each.kind != "command"]
        roles = {frozenset((each.kind, each.needs_grant) for each in touched if name in each.target) for name in names}
        return len(roles) == 1

    def _note_unseen_changes(self, words: list[str], cwd: str) -> None:
        """For a command that gets arguments which are not known: whether it is one that changes files at all."""
        start = len(self._survey.accesses)
        self._state.count_words(len(words))
        self._run([*words, Unknown("…"), Unknown("…")], cwd, None, grant=False)
        self._survey.changes_unseen |= any(each.kind == "write" for each in self._survey.accesses[start:])
        del self._survey.accesses[start:]

    def _run(self, words: list[str], cwd: str, stdin: str | None, *, grant: bool = True) -> _Exit:
        here = frozenset([cwd])
        if not words:
            return _staying(here)
        program = program_of(words[0])
        if program in ("git-push", "git-send-pack"):
            return self._run(["git", program.removeprefix("git-"), *words[1:]], cwd, stdin, grant=grant)
        run = Invocation(self._survey, classify(program, words[1:], is_passed_on=self._state.is_passed_on), cwd, stdin)
        if words[0] in ("cd", "pushd", "popd"):
            self._survey.command(words, grant=False)
            return self._change_folder(words[0], run)
        self._disk_as_seen = False
        plain = [words[0], *survey_git(run)] if program == "git" else words
        self._survey.command(plain, grant=grant)
        for spelling in wrappers.other_spellings(program, run.arguments):
            self._survey.spelling(words, spelling)
        if self._state.environment:
            access = Access("command", "", words=(*plain, *self._state.environment))
            if any(pattern.matches(access) for pattern in self._restricted_commands):
                self._survey.spelling([*self._state.environment, *words], access.words)
        if "/" in slashed(words[0]):
            run.mention(words[0])
        # The command that a wrapper runs answers for its own arguments.
        inner = wrappers.unwrap(program, run.arguments) if program in wrappers.WRAPPERS else None
        replace(run, arguments=run.arguments[: len(run.arguments) - len(inner or ())]).mention_arguments()
        self._state.known = {
            name: value for name, value in self._state.known.items() if not wrappers.may_set(words, name)
        }
        if reads_a_list_of_files(program, run.arguments):
            self._survey.unknown(shlex.join(words), "opens files that are not known until it runs", may_change=False)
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
            with self._state.scope():
                return self.text(" ".join(run.arguments).removeprefix("-- "), here).either
        if program in wrappers.SHELLS:
            if (text := wrappers.shell_script(run.arguments)) is None:
                self._survey.unknown(shlex.join([program, *run.arguments]), _OPAQUE)
            given = Options.parse(run.arguments, "-o", in_front=True).operands[1:]
            is_sure = self._state.follows_values and not any(isinstance(word, Listed | Unknown) for word in given)
            known = self._state.known
            self._state.known = {str(index): Value((str(word),)) for index, word in enumerate(given) if is_sure}
            self.text(text or "", here)
            self._state.known = known
        elif program == "git":
            scripts, top = scripts_of_git(run)
            known = self._state.known
            for script in scripts:
                self._state.known = {}
                self.text(script, frozenset([top]))
            self._state.known = known
        elif program == "export":
            for assignment in filter(wrappers.ASSIGNMENT.match, run.arguments):
                self._state.assign(assignment, run.cwd, exported=True)
        elif program == "find":
            self._commands_of_find(run)
        for words in wrappers.commands_of_runner(program, run.arguments):
            self._state.count_words(len(words))
            self._run(words, run.cwd, run.stdin, grant=False)
        return here

    def _commands_of_find(self, run: Invocation) -> None:
        if not (commands := commands_of_find(run.arguments)):
            return
        from handrail.policy.permissions.shell.find import found_by
        from handrail.policy.permissions.shell.output import as_it_will_be

        self._feed = None
        found = as_it_will_be(found_by(run, printed=False), run) if self._state.follows_values else None
        names = None if found is None else [name for name in found.texts if name]
        for words in commands:
            if names is None or not self._run_for_each(words, "{}", names, run.cwd, together="+" in run.arguments):
                doubt = "is run on files that are not known until find runs"
                self._survey.unknown(shlex.join(words), doubt, may_change=False)
                self._note_unseen_changes(words, run.cwd)
                self._run(words, run.cwd, None)

    def _run_for_each(self, words: list[str], mark: str, names: list[str], cwd: str, *, together: bool) -> bool:
        """With names in place of the mark. False if there are too many to follow."""
        self._state.has_multiplied = True
        if [word for word in words if mark in word] == [mark] and (together or len(names) > _MOST_ROUNDS):
            lines = [[each for word in words for each in (map(Listed, names or [mark]) if word == mark else [word])]]
        elif len(names) <= _MOST_ROUNDS:
            lines = [[word.replace(mark, name) for word in words] for name in names or [mark]]
        else:
            return False
        for line in lines:
            self._state.count_words(len(line))
            self._run_listed(line, cwd, None)
        return True

    def _run_by_xargs(self, words: list[str], run: Invocation) -> bool:
        """False if what it is given is not known."""
        options = Options.parse(run.arguments, wrappers.WRAPPERS["xargs"].valued, in_front=True)
        feed, self._feed = self._feed, None
        if not feed or not (lines := feed(run.cwd)) or set(options.values("-d")) - {"\n", r"\n"}:
            return False
        if (names := expansion.arguments_in(lines, run.cwd, self._survey)) is None:
            self._run([*words, *expansion.shown(lines.texts[0]).split()], run.cwd, None, grant=False)
            return False
        if marks := options.values("-I"):
            is_plain = marks[-1] and not options.has("-L -n --max-args")  # Those would undo -I.
            return bool(is_plain) and self._run_for_each(words, marks[-1], names, run.cwd, together=False)
        self._state.count_words(len(names))
        if names:
            self._run_listed([*words, *names], run.cwd, None)
        if not names or ("" in lines.texts and not options.has("-r --no-run-if-empty")):
            self._run(words, run.cwd, None)
        return True

    def _wrapped(self, program: str, run: Invocation) -> Folders:
        words = wrappers.unwrap(program, run.arguments)
        if words is None:
            self._survey.unknown(shlex.join([program, *run.arguments]), _OPAQUE)
        while words and "=" in words[0]:
            self._state.assign(words.pop(0), run.cwd, exported=True)
        if program == "xargs" and words and words[0] != "echo":
            if self._run_by_xargs(words, run):
                return _NOWHERE
            doubt = "gets arguments from xargs that are not known until it runs"
            self._survey.unknown(shlex.join(words), doubt, may_change=False)
            self._note_unseen_changes(words, run.cwd)
        self._state.count_words(len(words or ()))
        self._descend()
        after = self._run(words or [], run.cwd, run.stdin)
        self._depth -= 1
        return after.either

    def _change_folder(self, program: str, run: Invocation) -> _Exit:
        here, options = frozenset([run.cwd]), Options.parse(run.arguments, in_front=True)
        if program == "popd" or run.arguments == ["-"] or (program, run.arguments) == ("pushd", []):
            self._lost_by = shlex.join([program, *run.arguments])  # That matters only if a command follows.
            return _staying(here)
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


def _inputs_of(statement: Command | Block) -> list[Redirect]:
    return [each for each in statement.redirects if "<" in each.operator or each.operator[0] == "0"]


def _assignments_of(statement: Command | Block) -> list[Word]:
    """Those before a command, or those of an `export` that has nothing else."""
    words = statement.words if isinstance(statement, Command) else []
    if words and words[0].source == "export":
        return words[1:] if all(wrappers.ASSIGNMENT.match(word.source) for word in words[1:]) else []
    return list(takewhile(lambda word: wrappers.ASSIGNMENT.match(word.source), words))


def _is_one(word: Word) -> bool:
    """Whether it gives exactly one argument."""
    is_quoted = all(part.quoted and part.variable != "@" for part in word.parts if isinstance(part, Expansion))
    return is_quoted and word.parts[0] == QUOTED and word.parts.count(QUOTED) == 1 and word.source.endswith('"')


def _only_shows_its_input(statement: Command | Block) -> bool:
    if isinstance(statement, Block) or not statement.words or statement.words[0].source not in SHOW_THEIR_INPUT:
        return False
    words = [*statement.words, *(each.target for each in statement.redirects)]
    return not any(isinstance(part, Expansion) for word in words for part in word.parts)


def _variable_read_by(loop: Block) -> str:
    """The variable of `while read -r line`."""
    match loop.scripts:
        case [[Command(words=words, redirects=[])], _] if loop.keyword == "while":
            found = re.fullmatch(r"(?:IFS= )?read (?:-r )?(\w+)", " ".join(word.source for word in words))
            return found[1] if found else ""
    return ""


def _cuts_lines(accesses: list[Access]) -> bool:
    """Whether something beside the loop's own `read` may take a few bytes of its input."""
    commands = {each.words for each in accesses if each.kind == "command"}
    cutters = [each for each in commands if program_of(each[0]) in ("read", "dd", "od", "xxd", "hexdump")]
    heads = (each for each in commands if program_of(each[0]) == "head")
    return len(cutters) > 1 or any(Options.parse(each[1:]).has("-c --bytes") for each in heads)
