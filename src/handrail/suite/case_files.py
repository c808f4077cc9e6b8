"""Cases that come from CSV, TSV, xlsx, JSON, JSONL and YAML files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationInfo, model_validator

from handrail.core.check import Check
from handrail.core.problems import Problem
from handrail.core.settings import Many, Settings, Text, listed
from handrail.files import Document, folder_of, read_delimited, read_json, read_json_lines, read_yaml
from handrail.suite.case import Names
from handrail.suite.logs import as_recorded
from handrail.suite.rows import Rows

_WORKBOOK = ".xlsx"
_TABLES = (".csv", ".tsv", _WORKBOOK)
_WHOLE_FILES = {".json": read_json, ".yaml": read_yaml, ".yml": read_yaml}
_SUFFIXES = (*_TABLES, ".jsonl", *_WHOLE_FILES)


def _existing(file: Path, info: ValidationInfo) -> Path:
    if file.suffix.lower() not in _SUFFIXES:
        raise Problem(f'names "{file}", but a file of cases ends in one of {" ".join(_SUFFIXES)}')
    if not (found := folder_of(info) / file).is_file():
        raise Problem(f'names "{file}", which is not in {folder_of(info).resolve()}')
    return found


class CaseFile(Settings):
    """A file of cases, and what they all share."""

    file: Annotated[Path, AfterValidator(_existing)]
    """A .csv, .tsv, .xlsx, .json, .jsonl or .yaml file."""
    sheet: Text | None = None
    """The sheet to read, where an .xlsx file has several with cases."""
    requirements: Names = ()
    """Requirements that each of its cases tests."""
    expect: Many[Check] = ()
    """Checks that must hold in each of its cases."""
    metadata: Names = ()
    """Further columns or keys that the file may have, or "*" for any. They become the case's vars."""

    _rows: Rows

    @model_validator(mode="after")
    def _fit_to_its_suite(self, info: ValidationInfo) -> Self:
        if self.sheet and self._suffix != _WORKBOOK:
            raise Problem(f'has a "sheet", but only an {_WORKBOOK} file has sheets', key="sheet")
        context = info.context or {}
        declared = context.get("whole", {}).get("requirements") or ()
        has_judge = context.get("judge") is not None
        self._rows = Rows(self.metadata, declared, has_judge=has_judge, flat=self._suffix in _TABLES)
        return self

    def documents(self) -> Iterator[tuple[Document, list[str]]]:
        """Each case, with the keys of an inline one, and the columns for checks that it leaves empty."""
        rows, is_table = self._rows, self._suffix in _TABLES
        for number, document in enumerate(filter(_is_filled, self._read()), 1):
            if not isinstance(document.data, dict):
                raise document.error(Problem("should be a mapping of keys to values"), "a case")
            try:
                case, empty = rows.as_case(document.data if is_table else as_recorded(document.data))
            except Problem as problem:
                raise document.error(problem, "the case") from None
            yield document.holding(self._completed(case, number)), empty

    @property
    def _suffix(self) -> str:
        return self.file.suffix.lower()

    def _read(self) -> Iterator[Document]:
        if self._suffix == _WORKBOOK:
            from handrail.files.workbook import read_workbook

            return read_workbook(self.file, self.sheet, self._rows.columns)
        if self._suffix in _TABLES:
            return read_delimited(self.file, self._rows.columns)
        if self._suffix == ".jsonl":
            return read_json_lines(self.file)
        whole = _WHOLE_FILES[self._suffix](self.file)
        if isinstance(whole.data, dict) and list(whole.data) == ["cases"]:
            whole = whole.part("cases")
        if not isinstance(whole.data, list):
            raise whole.error(Problem("should hold a list of cases"), "the file")
        return map(whole.part, range(len(whole.data)))

    def _completed(self, case: dict[str, Any], number: int) -> dict[str, Any]:
        if self.sheet:  # Numbered by the file alone, the cases of two sheets would share ids.
            case.setdefault("id", f"{self.file.stem}-{self.sheet}-{number}")
        if self.expect:
            case["expect"] = [*listed(case.get("expect")), *self.expect]
        if self.requirements:
            case["requirements"] = [*listed(case.get("requirements")), *self.requirements]
        return case


def _is_filled(row: Document) -> bool:
    """An empty row of a spreadsheet is still there when the sheet has been turned into JSON."""
    return not isinstance(row.data, dict) or any(value not in (None, "") for value in row.data.values())
