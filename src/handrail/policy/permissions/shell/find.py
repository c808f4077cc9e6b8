"""Which names `find` prints or hands to a command. A test that is not about a name or a type may go either way."""

# ruff: noqa: PTH112, PTH114

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

from handrail.policy.permissions.shell.invocation import Invocation
from handrail.policy.permissions.shell.values import Value

_SWITCHES = {"-empty", "-executable", "-readable", "-writable", "-xdev", "-mount"}
_VALUED = {"-mtime", "-mmin", "-ctime", "-cmin", "-atime", "-newer", "-newermt", "-size", "-perm", "-user", "-regex"}
_PRINTS = "print"

_Outcomes = frozenset[bool]
_TRUE, _FALSE, _EITHER = frozenset([True]), frozenset([False]), frozenset([True, False])


@dataclass(slots=True)
class _Visit:
    path: str
    kind: str
    """As for -type. Where it is empty, the visit stands for everything in the folder `path`."""
    reached: set[str] = field(default_factory=set)
    is_pruned: bool = False


_Test = Callable[[_Visit, bool], _Outcomes]
"""It is also told whether it is sure to be reached."""


class _NotUnderstood(Exception):
    pass


def found_by(run: Invocation, *, printed: bool) -> Value | None:
    """What it prints, or else what any -exec is given."""
    starts = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), run.arguments))
    try:
        expression = _Expression(run.arguments[len(starts) :])
    except (_NotUnderstood, IndexError):
        return None
    if printed and expression.runs:
        return None
    names = []
    pending = [(start, _kind_of(run.path(start)), 0) for start in starts or ["."] if os.path.lexists(run.path(start))]
    while pending:
        path, kind, depth = pending.pop()
        visit = expression.visit(path, kind) if depth >= expression.least_depth else _Visit(path, kind)
        if (_PRINTS if printed else "-exec") in visit.reached:
            names.append(path)
        folder = path if path.endswith("/") else f"{path}/"
        if kind == "d" and depth < expression.most_depth and not visit.is_pruned:
            entries = run.survey.entries(run.path(path)) if expression.visit(folder, "").reached else ()
            pending += [(folder + each.name, _kind_of_entry(each), depth + 1) for each in entries]
    return Value((*sorted(names), *[""] * (not names or not expression.is_exact)), is_list=True)


def _kind_of(path: str) -> str:
    return "l" if os.path.islink(path) else "d" if os.path.isdir(path) else "f"


def _kind_of_entry(entry: os.DirEntry[str]) -> str:
    return "l" if entry.is_symlink() else "d" if entry.is_dir() else "f" if entry.is_file() else "other"


class _Expression:
    def __init__(self, words: list[str]) -> None:
        self.least_depth, self.most_depth = 0, 4096
        self.is_exact, self.runs, self._acts = True, False, False
        self._words = words[::-1]
        self._test = self._alternatives()
        if self._words:
            raise _NotUnderstood
        if not self._acts:
            self._test = _joined([self._test, _action(_PRINTS, _TRUE)], goes_on=True)

    def visit(self, path: str, kind: str) -> _Visit:
        self._test(visit := _Visit(path, kind), True)
        return visit

    def _alternatives(self) -> _Test:
        tests = [self._conjunction()]
        while self._words and self._words[-1] in ("-o", "-or"):
            self._words.pop()
            tests.append(self._conjunction())
        return _joined(tests, goes_on=False)

    def _conjunction(self) -> _Test:
        tests = []
        while self._words and self._words[-1] not in ("-o", "-or", ")"):
            tests.append(self._primary())
        return _joined(tests, goes_on=True)

    def _primary(self) -> _Test:
        match word := self._words.pop():
            case "!" | "-not":
                inner = self._primary()
                return lambda visit, is_sure: frozenset(not each for each in inner(visit, is_sure))
            case "(":
                inner = self._alternatives()
                self._words.pop()
                return inner
            case "-a" | "-and":
                return self._primary()
        return self._test_or_action(word)

    def _test_or_action(self, word: str) -> _Test:
        match word:
            case "-name" | "-iname" | "-path" | "-ipath":
                return self._matches(word, self._words.pop())
            case "-type" if (kind := self._words.pop()) in ("f", "d", "l"):
                return lambda visit, _: frozenset([visit.kind == kind]) if visit.kind else _EITHER
            case "-maxdepth" | "-mindepth" if re.fullmatch("[0-9]{1,4}", depth := self._words.pop()):
                setattr(self, "most_depth" if word == "-maxdepth" else "least_depth", int(depth))
                return lambda *_: _TRUE
            case "-prune":
                return _prune
            case "-print" | "-print0":
                self._acts = True
                return _action(_PRINTS, _TRUE)
            case "-exec":
                self._acts = self.runs = True
                while (last := self._words.pop()) != ";" and (last, self._words[-1:]) != ("{}", ["+"]):
                    if last == "+":
                        raise _NotUnderstood
                if last == "{}":
                    self._words.pop()
                return _action(word, _EITHER)
        if word in _VALUED:
            self._words.pop()
        elif word not in _SWITCHES:
            raise _NotUnderstood
        self.is_exact = False
        return lambda *_: _EITHER

    def _matches(self, flag: str, pattern: str) -> _Test:
        if re.search(r"[\\\[]", pattern):  # Python reads these otherwise.
            self.is_exact = False
            return lambda *_: _EITHER
        fold = str.lower if flag.startswith("-i") else str
        glob, is_name = fold(pattern), flag.endswith("name")

        def test(visit: _Visit, _: bool) -> _Outcomes:
            # What "?" and case mean beyond ASCII depends on the locale.
            if not visit.path.isascii() and ("?" in glob or fold is not str):
                return _EITHER
            matches = fnmatchcase(fold(visit.path.rstrip("/").rpartition("/")[2] if is_name else visit.path), glob)
            if visit.kind:
                return _TRUE if matches else _FALSE
            return _TRUE if matches and not is_name and glob.endswith("*") else _EITHER

        return test


def _prune(visit: _Visit, is_sure: bool) -> _Outcomes:
    visit.is_pruned |= is_sure
    return _TRUE


def _action(name: str, outcomes: _Outcomes) -> _Test:
    def test(visit: _Visit, _: bool) -> _Outcomes:
        visit.reached.add(name)
        return outcomes

    return test


def _joined(tests: list[_Test], *, goes_on: bool) -> _Test:
    """Each test is tried while those before it come out as `goes_on`."""

    def test(visit: _Visit, is_sure: bool) -> _Outcomes:
        may_stop = False
        for each in tests:
            outcomes = each(visit, is_sure and not may_stop)
            if goes_on not in outcomes:
                return outcomes
            may_stop = may_stop or len(outcomes) > 1
        return _EITHER if may_stop else _TRUE if goes_on else _FALSE

    return test
