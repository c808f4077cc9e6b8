"""The report files. A folder holds those of one run, whole, and no other program's file in it is lost."""

import os
import re
import sys
from collections.abc import Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from itertools import count, tee, zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from handrail.core.errors import InputError, near
from handrail.core.files.lock import locked
from handrail.core.files.text import writing
from handrail.core.text import printable
from handrail.results.comparison import Comparison
from handrail.results.runs import Results
from handrail.results.variants import Variants


class Format(NamedTuple):
    file: str
    module: str
    """Its `render(results, cases)` yields the text. One that reads the cases yields exactly one piece for each, or the
    others would have to hold the cases for it. Any `render_variants(variants)` yields the side-by-side report."""
    start: str
    """A pattern for how the file starts, in every release and from `qa` too, which tells it from another program's."""
    function: str = "render"
    comes_with: str = ""
    """The format beside which a run with tool paths gets this one, which cannot be asked for by itself."""

    @property
    def code(self) -> ModuleType:
        return import_module(f"handrail.results.reports.{self.module}")

    @property
    def renderer(self) -> Any:
        return getattr(self.code, self.function)


FORMATS = {
    "json": Format("results.json", "results_json", r'\{\s*"format": ?\d+,\s*"run": ?"\d{8}-\d{6}-'),
    "junit": Format(
        "junit.xml", "junit", r'<\?xml.*\n<testsuites .*\n<testsuite .*\n<properties>\n.*"run".*\n.*"decision"'
    ),
    "html": Format("report.html", "html", r"<!doctype html>[\s\S]* · Handrail</title>"),
    "markdown": Format(
        "report.md",
        "markdown",
        r"## \w+: .*\n\n\*\*(Ship|Do not ship|Not ready to decide|.*ttacks? worked): |# QA run \d{8}-",
    ),
    "csv": Format("results.csv", "rows", '\ufeff"run","variant","case","tool_path",'),
    "evidence": Format("evidence.csv", "rows", '\ufeff"case","tool_path","configuration",', "render_evidence", "csv"),
}
COMPARISON_FORMATS = {
    "markdown": Format("comparison.md", "comparison", "## (No worse|Worse|Not known to be no worse): ", "as_markdown"),
    "json": Format("comparison.json", "comparison", r'\{\s*"format": \d+,\s*"before": ', "as_json"),
}
"""They have names of their own, so that they can lie beside the reports that were compared."""
_OF_A_VARIANT = ".handrail.variant"
"""Marks a folder of a variant's reports, which is cleared with the folder above it."""
_START = 2**16  # characters: all of report.md, which names its run last


class ReportFiles:
    """The files that `--out` and `--formats` ask for."""

    def __init__(
        self, folder: Path | None, formats: Sequence[str] | None, known: Mapping[str, Format] = FORMATS
    ) -> None:
        offered = [name for name, each in known.items() if not each.comes_with]
        by_default = [name for name in offered if name != "csv"]
        names = [name.strip().lower() for name in ",".join(formats).split(",")] if formats else by_default
        for name in names:
            if name not in offered:
                raise InputError(f'--formats: there is no format "{name}".{near(name, offered)}')
        self._folder, self._known = folder or Path("out"), known
        self._names = names if folder or formats else []
        self._earlier: dict[str, str] = {}
        """How each report started that was cleared away."""
        self._variants: dict[str, ReportFiles] = {}
        self._is_variant = False

    def of_variant(self, name: str) -> "ReportFiles":
        if name not in self._variants:
            self._variants[name] = ReportFiles(self._folder / name if self._names else None, self._names, self._known)
            self._variants[name]._is_variant = True
        return self._variants[name]

    def clear(self, variants: Sequence[str] = ()) -> None:
        """Removes the reports that are there, in any format, which would pass for this run's if it died.

        So it does with those of the `variants`, or of all.
        """
        if self._names:
            with self._alone():
                self._earlier = self._remove_reports(self._names)
            for name in [mark.parent.name for mark in self._folder.glob(f"*/{_OF_A_VARIANT}")]:
                if name in variants or not variants:
                    self.of_variant(name).clear()

    def write(self, results: Results | Variants) -> list[Path]:
        """The files are written in step, so that one reading of the store serves them all.

        If the folder held reports of this same run, their formats are written again too.
        """
        same_run = any(results.run.id in start for start in self._earlier.values())
        asked = dict.fromkeys([*self._names, *(self._earlier if same_run else ())])
        names = [name for name in asked if not FORMATS[name].comes_with]
        if isinstance(results, Variants):
            return self._write_variants(results, names)
        if results.run.configuration.get("tool_paths"):
            names += [name for name, each in FORMATS.items() if each.comes_with in asked]
        texts = {
            name: FORMATS[name].renderer(results, cases)
            for name, cases in zip(names, tee(results.cases(), len(names)), strict=True)
        }
        return self.replace(texts) if texts else []

    def _write_variants(self, variants: Variants, names: Sequence[str]) -> list[Path]:
        """The side-by-side report comes last, so it never stands without the others. Gives their folders."""
        written = []
        for name, results in variants.each.items() if names else ():
            (files := self.of_variant(name)).write(results)
            written.append(files._folder)
        renderers = {name: getattr(FORMATS[name].code, "render_variants", None) for name in names}
        texts = {name: render(variants) for name, render in renderers.items() if render}
        return [*(self.replace(texts) if texts else ()), *written]

    def write_comparison(self, comparison: Comparison, variant: str | None) -> list[Path]:
        texts = {name: [self._known[name].renderer(comparison)] for name in self._names}
        return (self.of_variant(variant) if variant else self).replace(texts) if texts else []

    def replace(self, texts: Mapping[str, Iterable[str]]) -> list[Path]:
        """Takes each format's text in pieces. No file gets its name until all are whole."""
        files = [self._folder / self._known[name].file for name in texts]
        with self._alone(), ExitStack() as stack:
            if self._is_variant:
                with writing(mark := self._folder / _OF_A_VARIANT):
                    mark.touch()
            for file in files:
                stack.callback(_draft_of(file).unlink, missing_ok=True)
            writers = [stack.enter_context(closing(_write(*each))) for each in zip(files, texts.values(), strict=True)]
            for _ in zip_longest(*writers):
                pass
            self._remove_reports(texts)  # Another command may have written some since they were cleared.
            for file in files:
                with writing(file):
                    _draft_of(file).replace(file)
        return files

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / ".handrail.lock"):
            yield

    def _remove_reports(self, asked: Container[str]) -> dict[str, str]:
        """Gives how each started. Another file with the name of one that is asked for is kept under a new name."""
        removed = {}
        for name, each in self._known.items():
            file = self._folder / each.file
            with writing(file):
                if re.match(each.start, start := _start_of(file)):
                    file.unlink()
                    removed[name] = start
                elif name in asked and file.is_file() and file.stat().st_size:
                    _move_aside(file)
                elif name in asked:
                    file.unlink(missing_ok=True)  # It is empty, or a folder, which the system refuses.
        return removed


def _start_of(file: Path) -> str:
    """Empty for what cannot be read as a file."""
    with suppress(OSError):
        if file.is_file():
            with file.open(encoding="utf-8", errors="replace") as text:
                return text.read(_START)
    return ""


def _move_aside(file: Path) -> None:
    names = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    file.rename(free := next(name for name in names if not os.path.lexists(name)))
    print(printable(f"{file} is no report of Handrail's, so it is kept as {free.name}."), file=sys.stderr)


def _draft_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.partial")


def _write(file: Path, pieces: Iterable[str]) -> Generator[None, None, None]:
    """Pauses after each piece."""
    with writing(file), _draft_of(file).open("w", encoding="utf-8", newline="") as out:
        for piece in pieces:
            out.write(piece)
            yield
