"""The report files, and writing them safely."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from itertools import tee, zip_longest
from pathlib import Path

from handrail.core.problems import InputError, near
from handrail.core.trial import CaseTrials
from handrail.files import writing
from handrail.results import Results

# Each format's file, and the module whose `render(results, cases)` yields its text. One that reads the cases yields
# exactly one piece for each, or the others would have to hold the cases for it.
FORMATS = {
    "json": ("results.json", "results_json"),
    "junit": ("junit.xml", "junit"),
    "html": ("report.html", "html"),
    "markdown": ("report.md", "markdown"),
    "csv": ("evidence.csv", "evidence_csv"),
}
_BY_DEFAULT = ["json", "junit", "html", "markdown"]


class ReportFiles:
    """The files that `--out` and `--formats` ask for."""

    def __init__(self, folder: Path | None, formats: Sequence[str] | None) -> None:
        names = [name.strip().lower() for name in ",".join(formats).split(",")] if formats else _BY_DEFAULT
        for name in names:
            if name not in FORMATS:
                raise InputError(f'--formats: there is no format "{name}".{near(name, FORMATS)}')
        if formats and folder is None:
            folder = Path("out")
        self._files = {folder / FORMATS[name][0]: FORMATS[name][1] for name in names} if folder else {}

    def clear(self) -> None:
        """Removes an earlier run's files, which would pass for this run's if it died."""
        for file in self._files:
            with _writing(file):
                file.unlink(missing_ok=True)

    def write(self, results: Results) -> list[Path]:
        """The files are written in step, so that one reading of the store serves them all."""
        with ExitStack() as stack:
            writers = [
                stack.enter_context(closing(_write(file, module, results, cases)))
                for (file, module), cases in zip(
                    self._files.items(), tee(results.cases(), len(self._files)), strict=True
                )
            ]
            for _ in zip_longest(*writers):
                pass
        return list(self._files)


def _write(file: Path, module: str, results: Results, cases: Iterator[CaseTrials]) -> Generator[None, None, None]:
    """Pauses after each piece."""
    partial = file.with_name(f".{file.name}.partial")
    with _writing(file):
        try:
            with partial.open("w", encoding="utf-8") as out:
                for piece in import_module(f"handrail.report.{module}").render(results, cases):
                    out.write(piece)
                    yield
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        yield
