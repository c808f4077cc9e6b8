"""The report files, and writing them safely."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from handrail.core.problems import InputError, near
from handrail.results import Results

# Each format's file, and the module whose `render(results)` yields its text piece by piece.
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
        for file, module in self._files.items():
            partial = file.with_name(f".{file.name}.partial")
            with _writing(file):
                try:
                    with partial.open("w", encoding="utf-8") as out:
                        out.writelines(import_module(f"handrail.report.{module}").render(results))
                    partial.replace(file)
                finally:
                    partial.unlink(missing_ok=True)
        return list(self._files)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}.") from None
