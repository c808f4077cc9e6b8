"""A suite's cases, each with its location: inline, or from CSV, TSV, xlsx, JSON, JSONL and YAML files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationInfo, model_validator
from pydantic_core import to_json

from handrail.core.check import Check, leak_checks, listed_in
from handrail.core.errors import InputError, Problem
from handrail.core.executor import execute_plain
from handrail.core.files.document import Document, at_location, parse_json, read_json, read_yaml
from handrail.core.files.table import read_delimited
from handrail.core.files.text import folder_of
from handrail.core.identity import fingerprint
from handrail.core.masker import SHORTEST
from handrail.core.redaction import mask
from handrail.core.reply import Reply
from handrail.core.secrets import find_secrets
from handrail.core.settings import Many, Settings, Text, listed
from handrail.evals.suite.case import Case, Names
from handrail.evals.suite.logs import Log, json_texts
from handrail.evals.suite.rows import Rows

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
        filled, as_case = filter(_is_filled, self._read()), self._rows.as_case
        for number, document in enumerate(filled if self._suffix in _TABLES else Log(self.metadata).rows(filled), 1):
            if isinstance(document.data, Problem):
                raise document.error(document.data, "the case")
            if not isinstance(document.data, dict):
                raise document.error(Problem("should be a mapping of keys to values"), "a case")
            try:
                case, empty = as_case(document.data)
            except Problem as problem:
                raise document.error(problem, "the case") from None
            yield document.holding(self._completed(case, number)), empty

    @property
    def is_data(self) -> bool:
        """A program may have written it from what strangers said, so no code may stand in it."""
        return self._suffix not in (".yaml", ".yml")

    @property
    def _suffix(self) -> str:
        return self.file.suffix.lower()

    def _read(self) -> Iterator[Document]:
        if self._suffix == _WORKBOOK:
            from handrail.core.files.workbook import read_workbook

            return read_workbook(self.file, self.sheet, self._rows.columns)
        if self._suffix in _TABLES:
            return read_delimited(self.file, self._rows.columns)
        if self._suffix == ".jsonl":
            file = self.file
            return (
                at_location(file, parse_json(text, file, line), f"{file}:{line}") for line, text in json_texts(file)
            )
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


_LARGEST_KEPT = 2_000_000  # bytes. A larger file is read again for the run, so that memory does not grow with it.


@dataclass(frozen=True, slots=True)
class LocatedCase:
    case: Case
    document: Document
    empty_columns: Sequence[str] = ()
    shared: Iterable[object] = ()
    """The `expect` of its file, as that is written."""

    @property
    def keys(self) -> dict[str, Any]:
        """As an inline case would write them."""
        own = [each for each in listed(self.document.data.get("expect")) if not isinstance(each, Check)]
        tags = {"tags": list(self.case.tags)} if self.case.tags else {}
        return {**self.document.data, **tags, "expect": [*own, *self.shared]}

    def error(self, problem: Problem) -> InputError:
        return self.document.error(problem, _called(self.case.id))


class CaseSources:
    """The entries under `cases`."""

    def __init__(self, document: Document, context: dict[str, Any]) -> None:
        self._entries = [document.part(index) for index in range(len(document.data))]
        self._context = context
        self._kept: dict[int, list[Case]] = {}
        self._checks: list[Check] = []

    def hide(self, checks: Iterable[Check]) -> None:
        """Keeps what these take for private out of ids and tags, beside the credentials that can be recognised."""
        self._checks = leak_checks(checks)

    def shown_name(self, name: str, own: Sequence[Check] = ()) -> str:
        """An id or a tag as every record has it. Where something is masked, a hash keeps it apart from the others."""
        checks = [*self._checks, *own]
        spans = find_secrets(name, [each.value for each in listed_in(checks) if len(each.value) >= SHORTEST])
        spans += [at for each in checks if each.kind.name == "no_pii" for at in execute_plain(each, Reply(name)).spans]
        # The tag "password:reset" holds no password.
        spans = [span for span in spans if span.kind != "credential" or not name[span.start : span.end].isalpha()]
        return f"{mask(name, spans)}-{fingerprint(name)[:8]}" if spans else name

    def located(self) -> Iterator[LocatedCase]:
        """Reads every case with its location, and keeps those of small files."""
        self._kept.clear()
        for index in range(len(self._entries)):
            file = self._file(index)
            keep = file is None or file.file.stat().st_size <= _LARGEST_KEPT
            for located in self._read(index, file):
                if keep:
                    self._kept.setdefault(index, []).append(located.case)
                yield located

    def __iter__(self) -> Iterator[Case]:
        for index in range(len(self._entries)):
            yield from self._kept.get(index) or (located.case for located in self._read(index, self._file(index)))

    def validated(self, document: Document) -> Case:
        """A case that is in no file, as if it were among these."""
        return self._validate(document, "")[0]

    def _file(self, index: int) -> CaseFile | None:
        entry = self._entries[index]
        if isinstance(entry.data, dict) and "file" in entry.data:
            return entry.validate(CaseFile, "a file of cases", **self._context)
        return None

    def _read(self, index: int, file: CaseFile | None) -> Iterator[LocatedCase]:
        if file is None:
            yield LocatedCase(*self._validate(self._entries[index], f"case-{index + 1}"))
            return
        number, stem, shared = 0, file.file.stem, listed(self._entries[index].data.get("expect"))
        for number, (document, empty_columns) in enumerate(file.documents(), 1):
            yield LocatedCase(*self._validate(document, f"{stem}-{number}", file.is_data), empty_columns, shared)
        if not number:
            raise InputError(f"{file.file}:1: the file holds no cases.")

    def _validate(self, document: Document, default_id: str, is_data: bool = False) -> tuple[Case, Document]:
        if isinstance(document.data, dict) and "id" not in document.data:
            document = document.holding({"id": default_id, **document.data})
        name = document.data["id"] if isinstance(document.data, dict) else default_id
        case = document.validate(Case, _called(name), is_data=is_data, **self._context)
        own = leak_checks(case.checks)
        shown, *tags = [self.shown_name(each, own) for each in (case.id, *case.tags)]
        if shown != case.id or tags != [*case.tags]:
            case = case.model_copy(update={"id": shown, "tags": tuple(tags)})
        return case, document


def _called(name: object) -> str:
    return f"case {to_json(str(name)).decode()}"
