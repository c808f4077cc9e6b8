"""What is known of a shell's variables at one point of a script, and what words stand for there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

from handrail.policy.permissions.paths import at_home, beneath, real
from handrail.policy.permissions.ruling import InvalidCall
from handrail.policy.permissions.shell import expansion, variables, wrappers
from handrail.policy.permissions.shell.invocation import Invocation
from handrail.policy.permissions.shell.script import Block, Command, Expansion, Script, Word
from handrail.policy.permissions.shell.values import NUMBER, Listed, Value
from handrail.policy.permissions.survey import Survey

MOST_WORDS = 20_000
_LONG_WORD = 100


class TooMuch(InvalidCall):
    """The script is past a limit."""


class State:
    def __init__(self, survey: Survey, *, follows_values: bool) -> None:
        self._survey, self.follows_values, self._words = survey, follows_values, 0
        self.has_multiplied = False
        """Following values has made more work than the text alone would."""
        self.possible: dict[str, list[str]] = {}
        """Values that variables may have."""
        self.known: dict[str, Value] = {}
        """The values of those that were surely set, on every way to this point."""
        self.environment: list[str] = []
        """The arguments that the variables of a command may stand for."""
        self.is_passed_on = False
        """A program may act on what is printed now."""

    def count_words(self, more: int) -> None:
        self._words += more
        if self._words > MOST_WORDS:
            raise TooMuch(f"the script expands to more than the {MOST_WORDS:,} words that can be checked")

    @contextmanager
    def scope(self, *, is_passed_on: bool = False) -> Iterator[None]:
        """For what may not run, or runs in a shell of its own: the variables that it sets are not known after it."""
        known, was_passed_on = dict(self.known), self.is_passed_on
        self.is_passed_on |= is_passed_on
        yield
        self.is_passed_on = was_passed_on
        self.keep(known)

    def keep(self, known: Mapping[str, Value]) -> None:
        self.known = {name: value for name, value in known.items() if self.known.get(name) == value}

    def text_of(self, word: Word, cwd: str) -> str | None:
        return expansion.text_of(word, partial(self._value, cwd))

    def readings(self, word: Word, cwd: str) -> list[list[str]] | None:
        found = expansion.readings(word, cwd, self._survey, partial(self._value, cwd))
        self.count_words(sum(map(len, found or ())))
        return found

    def expand(self, word: Word, cwd: str) -> list[str] | None:
        """Every argument that the word may give."""
        found = self.readings(word, cwd)
        return None if found is None else list(chain.from_iterable(found))

    def guess(self, word: Word, cwd: str) -> list[str]:
        """What a word whose value is not known may be. That can find a rule that it breaks, and never settles it."""
        return [name for each in expansion.guesses(word, self.possible) for name in self.expand(each, cwd) or ()]

    def printed(self, pipeline: list[Command | Block], end: int, cwd: str) -> Value | None:
        """What the first statements of a pipeline print."""
        from handrail.policy.permissions.shell.output import printed_by

        value = None
        for index, statement in enumerate(pipeline[:end] if self.follows_values else ()):
            redirects = {(each.operator, each.target.source) for each in statement.redirects}
            if isinstance(statement, Block) or not redirects <= {("2>", "/dev/null")} or (index and not value):
                return None
            self.count_words(len(statement.words))
            words = [self.readings(word, cwd) for word in statement.words]
            arguments = [name for each in words if each for name in each[0]]
            if not arguments or any(each is None or len(each) > 1 for each in words) or "…" in "".join(arguments):
                return None
            if any(isinstance(name, Listed) for name in arguments):
                return None
            value = printed_by(arguments, Invocation(self._survey, arguments[1:], cwd), value)
            if value and (value.is_list or arguments[0] == "git"):  # In another folder it would print something else.
                self._survey.touch("search", cwd, grant=False)
        self.has_multiplied |= value is not None
        return value

    def _value(self, cwd: str, part: Expansion) -> Value | None:
        if part.trim:
            whole = self._value(cwd, replace(part, trim=""))
            return whole and expansion.trimmed(whole, part.trim)
        if part.is_pipe:
            return Value((expansion.PIPE,))
        if part.script is not None:
            return self._substituted(part.script, cwd)
        if part.variable in ("HOME", "PWD"):
            return Value((at_home("~") if part.variable == "HOME" else cwd,))
        if part.variable in ("?", "$", "!") or part.variable.startswith("PIPESTATUS["):
            return Value((NUMBER,) if part.variable in "?$" else (NUMBER, ""))
        return self.known.get(part.variable)

    def _substituted(self, script: Script, cwd: str) -> Value | None:
        match script:
            case [Command(words=[Word(source="cat")], redirects=[redirect])] if redirect.operator == "<<":
                text = self.text_of(redirect.target, cwd)
                # `<<-` would take the tabs away.
                return None if text is None or text.startswith("\t") else Value((text.rstrip("\n"),))
        statements = [each for each in script if not isinstance(each, str)]
        is_pipeline = all(each == "|" for each in script if isinstance(each, str))
        return self.printed(statements, len(statements), cwd) if is_pipeline else None

    def remember(self, word: Word, cwd: str) -> None:
        """The values of an assignment. Earlier ones are kept, since it may not be reached."""
        if assignment := wrappers.ASSIGNMENT.match(word.source):
            texts = filter(None, (self.text_of(each, cwd) for each in expansion.guesses(word, self.possible)))
            values = [at_home(text.partition("=")[2]) for text in texts]
            self.count_words(sum(map(len, values)) // _LONG_WORD)  # A script can double a value at each step.
            self.possible.setdefault(assignment["name"], []).extend(values)

    def set_by(self, word: Word, cwd: str, *, exported: bool, lasts: bool) -> None:
        name = name_in(word.source)

        def value_of(part: Expansion) -> Value | None:
            # What such a list held before is not this command's doing.
            return (
                Value(("",))
                if (part.variable, part.trim) == (name, "") and name in variables.MODULE_PATHS
                else self._value(cwd, part)
            )

        value = expansion.assigned(word, value_of)
        self.count_words(sum(map(len, value.texts)) // _LONG_WORD if value else 0)
        if value is None or value.is_list:
            self.assign(word.source, cwd, exported=exported, is_known=False)
        else:
            for text in value.texts:
                self.assign(expansion.shown(f"{name}={text}"), cwd, exported=exported)
        if value and lasts and self.follows_values and holds_its_value(name):
            self.known[name] = value
            self.has_multiplied = True

    def assign(self, assignment: str, cwd: str, *, exported: bool, is_known: bool = True) -> None:
        name, value = name_in(assignment), assignment.partition("=")[2]
        self.known.pop(name, None)
        is_known = is_known and assignment.startswith(f"{name}=")
        if variables.is_harmless(name, exported=exported) or (is_known and variables.has_harmless_value(assignment)):
            return self._survey.command([assignment], grant=False)
        run = Invocation(self._survey, value.split(), cwd)
        if name in variables.MODULE_PATHS and is_known:
            folders = (beneath(real(path), "") for path in run.paths(variables.folders_in(value)))
            is_understood = all(folder.startswith(beneath(self._survey.root, "")) for folder in folders)
        else:
            is_understood = (is_known or not exported) and not variables.steers(name)
        doubt = "" if is_understood else "sets a variable that may change what programs do"
        self._survey.command([assignment], doubt=doubt)
        if is_known and exported:
            self.count_words(len(arguments := list(variables.as_arguments(name, value))))
            self.environment += arguments
            run.mention_arguments()
            run.mention_hosts()
        return None


def name_in(assignment: str) -> str:
    return assignment.partition("=")[0].rstrip("+")


def holds_its_value(variable: str) -> bool:
    return variable != "_" and (variables.is_harmless(variable, exported=False) or not variables.steers(variable))
