"""Excel workbooks."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from handrail.core.problems import InputError
from handrail.files.cells import GENERAL, shown
from handrail.files.document import Document
from handrail.files.sheet_xml import Notes, WorkbookXml
from handrail.files.table import MOST_TITLE_ROWS, Headings, under_header

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_DAMAGE = (BadZipFile, zlib.error, EOFError, ParseError, LookupError, ValueError, RuntimeError, OSError)


class _Sheet(NamedTuple):
    notes: Notes
    values: "CalamineSheet"


def read_workbook(file: Path, sheet: str | None, headings: Headings) -> Iterator[Document]:
    """Each row that is not empty, as a mapping from heading to cell, from `sheet` or the only sheet with a header."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise InputError(
            f"{file}: reading it needs the extra handrail[xlsx]. Install that, or save it as CSV."
        ) from None
    try:
        with ZipFile(file) as archive:
            xml = WorkbookXml(file, archive)
            with CalamineWorkbook.from_path(file) as book:
                names = [_named(book, sheet, file)] if sheet else _visible(book)
                # The notes come first, since taking them refuses a sheet that calamine could not hold.
                sheets = [_Sheet(xml.notes_on(name), book.get_sheet_by_name(name)) for name in names]
                rows = _cells(_only_table(sheets, file, headings))
    except InputError:
        raise
    except (CalamineError, *_DAMAGE) as error:
        raise InputError(f"{file}: cannot be read ({error}). Save it again as .xlsx, with no password.") from None
    header = max(range(len(rows[:MOST_TITLE_ROWS])), key=lambda index: headings.likeness(rows[index]), default=0)
    in_sheet = f' (sheet "{sheet}")' if sheet else ""
    placed = ((f"{file}:{number}{in_sheet}", cells) for number, cells in enumerate(rows[header:], header + 1))
    return under_header(file, placed, headings, "Give the column a heading, or clear the cell.")


def _named(book: "CalamineWorkbook", name: str, file: Path) -> str:
    for each in book.sheet_names:
        if each.strip().casefold() == name.strip().casefold():
            return each
    raise InputError(f'{file}: there is no sheet "{name}". Use one of: {", ".join(book.sheet_names)}.')


def _visible(book: "CalamineWorkbook") -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    wanted = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return [each.name for each in book.sheets_metadata if (each.typ, each.visible) == wanted] or book.sheet_names[:1]


def _only_table(sheets: list[_Sheet], file: Path, headings: Headings) -> _Sheet:
    def likeness(sheet: _Sheet) -> tuple[bool, int]:
        top = sheet.values.to_python(nrows=MOST_TITLE_ROWS)
        return max((headings.likeness([str(cell) for cell in row]) for row in top), default=(False, -1))

    if len(tables := [f'"{sheet.values.name}"' for sheet in sheets if likeness(sheet)[0]]) > 1:
        raise InputError(f'{file}: the sheets {" and ".join(tables)} each have a header. Name one under "sheet".')
    return max(sheets, key=likeness)


def _cells(sheet: _Sheet) -> list[list[str]]:
    formats, faults = sheet.notes
    rows = [
        [shown(value, formats.get((row, column), GENERAL)) for column, value in enumerate(values)]
        for row, values in enumerate(sheet.values.to_python(skip_empty_area=False))
    ]
    for (row, column), fault in faults.items():
        _put(rows, row, column, fault)
    # A cell that is merged downwards speaks for each row beside it.
    filled = {index for index, cells in enumerate(rows) if any(cells)}
    for (top, column), (bottom, _) in sheet.values.merged_cell_ranges or ():
        if top in filled and column < len(rows[top]):
            for row in filled.intersection(range(top + 1, min(bottom + 1, len(rows)))):
                _put(rows, row, column, rows[top][column])
    return rows


def _put(rows: list[list[str]], row: int, column: int, cell: str) -> None:
    rows.extend([] for _ in range(len(rows), row + 1))
    rows[row].extend([""] * (column + 1 - len(rows[row])))
    rows[row][column] = cell
