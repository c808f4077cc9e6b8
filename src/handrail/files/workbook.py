"""Excel workbooks."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from handrail.core.problems import InputError
from handrail.files.cells import GENERAL, shown
from handrail.files.document import Document
from handrail.files.sheet_xml import formats_and_faults
from handrail.files.table import MOST_TITLE_ROWS, Headings, under_header

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


def read_workbook(file: Path, sheet: str | None, headings: Headings) -> Iterator[Document]:
    """Each row that is not empty, as a mapping from heading to cell, from `sheet` or the only sheet with a header."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise InputError(
            f"{file}: reading it needs the extra handrail[xlsx]. Install that, or save it as CSV."
        ) from None
    try:
        with CalamineWorkbook.from_path(file) as book:
            rows = _cells(file, _named(book, sheet, file) if sheet else _only_table(book, file, headings))
    except (CalamineError, BadZipFile, ParseError, KeyError, OSError) as error:
        raise InputError(f"{file}: cannot be read ({error}). Save it again as .xlsx, with no password.") from None
    header = max(range(len(rows[:MOST_TITLE_ROWS])), key=lambda index: headings.likeness(rows[index]), default=0)
    in_sheet = f' (sheet "{sheet}")' if sheet else ""
    placed = ((f"{file}:{number}{in_sheet}", cells) for number, cells in enumerate(rows[header:], header + 1))
    return under_header(file, placed, headings, "Give the column a heading, or clear the cell.")


def _named(book: "CalamineWorkbook", name: str, file: Path) -> "CalamineSheet":
    for each in book.sheet_names:
        if each.strip().casefold() == name.strip().casefold():
            return book.get_sheet_by_name(each)
    raise InputError(f'{file}: there is no sheet "{name}". Use one of: {", ".join(book.sheet_names)}.')


def _only_table(book: "CalamineWorkbook", file: Path, headings: Headings) -> "CalamineSheet":
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    def likeness(sheet: "CalamineSheet") -> tuple[bool, int]:
        top = sheet.to_python(nrows=MOST_TITLE_ROWS)
        return max((headings.likeness([str(cell) for cell in row]) for row in top), default=(False, -1))

    sheets = [
        book.get_sheet_by_name(each.name)
        for each in book.sheets_metadata
        if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    ]
    if len(tables := [f'"{sheet.name}"' for sheet in sheets if likeness(sheet)[0]]) > 1:
        raise InputError(f'{file}: the sheets {" and ".join(tables)} each have a header. Name one under "sheet".')
    return max(sheets, key=likeness, default=None) or book.get_sheet_by_index(0)


def _cells(file: Path, sheet: "CalamineSheet") -> list[list[str]]:
    formats, faults = formats_and_faults(file, sheet.name)
    rows = [
        [shown(value, formats.get((row, column), GENERAL)) for column, value in enumerate(values)]
        for row, values in enumerate(sheet.to_python(skip_empty_area=False))
    ]
    for (row, column), fault in faults.items():
        _put(rows, row, column, fault)
    # A cell that is merged downwards speaks for each row beside it.
    filled = {index for index, cells in enumerate(rows) if any(cells)}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if top in filled and column < len(rows[top]):
            for row in filled.intersection(range(top + 1, bottom + 1)):
                _put(rows, row, column, rows[top][column])
    return rows


def _put(rows: list[list[str]], row: int, column: int, cell: str) -> None:
    rows.extend([] for _ in range(len(rows), row + 1))
    rows[row].extend([""] * (column + 1 - len(rows[row])))
    rows[row][column] = cell
