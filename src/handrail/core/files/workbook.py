"""Excel workbooks, with each value as the text that its cell shows."""

import re
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse, parse
from zipfile import BadZipFile, ZipFile

from handrail.core.errors import InputError
from handrail.core.files.document import Document
from handrail.core.files.table import (
    MOST_TITLE_ROWS,
    Formatted,
    Headings,
    Unclear,
    refuse_cases_among_titles,
    under_header,
)
from handrail.core.limits import LARGEST_WORKBOOK, MB, MOST_VALUES

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_GENERAL = "General"
_DIGITS_KEPT = 15
_RETYPE = "Format the cell as text, and type it again"

_LITERAL = r"""(?: "[^"]*" | \\. | \[[^]]*] | [_*]. | [$€£¥%+()\ -] )*"""
_NUMBER_FORMAT = re.compile(
    rf"""
    (?P<before> {_LITERAL} )
    (?P<whole> [#0,]* [#0] )  (?: \. (?P<decimals> 0* ) (?P<optional> \#* ) )?
    (?P<after> {_LITERAL} )
    """,
    re.VERBOSE,
)
_LITERAL_PIECE = re.compile(
    r"""
      "(?P<quoted> [^"]* )"  |  \\ (?P<escaped> . )  |  \[\$ (?P<currency> [^]-]* ) [^]]* ]
    | \[ [^]]* ]  |  [_*].  # Colours and padding show no text.
    """,
    re.VERBOSE,
)

_Position = tuple[int, int]
"""Row and column, from 0."""

# The formats that a file names by number alone. The others are dates, fractions, or depend on the reader's locale.
_BUILT_IN = {"0": _GENERAL, "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%", "49": "@"}
_STYLES, _TEXTS = "xl/styles.xml", "xl/sharedStrings.xml"
_ADDRESS = re.compile(r"([A-Z]{0,3})([0-9]*)")
_PROLOGUE = 2**16  # bytes
_DAMAGE = (BadZipFile, zlib.error, EOFError, ParseError, LookupError, ValueError, RuntimeError, OSError)


class _Notes(NamedTuple):
    formats: dict[_Position, str]
    """The number format of each cell that has one."""
    errors: dict[_Position, Unclear]
    """The cells with no value to read."""


class _WorkbookXml:
    """A workbook's own XML. Raises `InputError` for a workbook or a sheet that is past a limit.

    calamine gives no number formats, reads a broken formula as an empty cell, and aborts on too large a sheet.
    """

    def __init__(self, file: Path, archive: ZipFile) -> None:
        self._file, self._archive = file, archive
        parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
        self._vet_size(sum(part.file_size for part in parts))

    def notes_on(self, sheet: str) -> _Notes:
        notes, rows, columns, size = _Notes({}, {}), 0, 0, 0
        for position, cell in self._cells(sheet):
            rows, columns = max(rows, position[0] + 1), max(columns, position[1] + 1)
            if rows * columns > MOST_VALUES:
                raise InputError(
                    f'{self._file}:{position[0] + 1} (sheet "{sheet}"): with column {position[1] + 1:,} of this row, '
                    f"the sheet spans more than {MOST_VALUES:,} cells. Clear any stray cell, or save it as CSV."
                )
            value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
            if cell.get("t") == "e":
                notes.errors[position] = _unclear(value or "#N/A", f"shows the error {value}. Fix its formula")
            elif formula is not None and not value and cell.get("t") != "str":
                cause = "has a formula that was never calculated. Open the file in a spreadsheet program, and save it"
                notes.errors[position] = _unclear(f"={formula}", cause)
            elif value and cell.get("t") == "s":
                size += self._text_lengths[int(value)]
            elif value and (number_format := self._formats.get(cell.get("s", "0"), _GENERAL)) != _GENERAL:
                notes.formats[position] = number_format
        self._vet_size(size)
        return notes

    def _vet_size(self, size: int) -> None:
        if size > LARGEST_WORKBOOK:
            raise InputError(
                f"{self._file}: unpacked, the workbook is larger than {LARGEST_WORKBOOK // MB} MB. "
                "Save the sheet as CSV, which may have any size."
            )

    @cached_property
    def _formats(self) -> dict[str, str]:
        """The number format of each style."""
        if _STYLES not in self._archive.namelist():
            return {}
        styles = self._root(_STYLES)
        own = {each.attrib["numFmtId"]: each.attrib["formatCode"] for each in styles.iterfind("{*}numFmts/{*}numFmt")}
        codes = _BUILT_IN | own
        used = (style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return {str(index): codes.get(number, "") for index, number in enumerate(used)}

    @cached_property
    def _text_lengths(self) -> list[int]:
        """A text is kept once, however many cells show it."""
        name = next((name for name in self._archive.namelist() if name.lower() == _TEXTS.lower()), _TEXTS)
        return [sum(map(len, text.itertext())) for text in self._each("si", name)]

    def _cells(self, sheet: str) -> Iterator[tuple[_Position, Element]]:
        """The cells that hold more than a style. A row or cell that gives no address follows the one before it."""
        row = 0
        for element in self._each("row", self._part_of(sheet)):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element.iterfind("{*}c"):
                own_row, own_column = _position_of(cell.get("r", ""))
                column = own_column or column + 1
                if len(cell) or cell.get("t") == "e":
                    yield ((own_row or row) - 1, column - 1), cell

    def _part_of(self, sheet: str) -> str:
        sheets = self._root("xl/workbook.xml").iterfind("{*}sheets/{*}sheet")
        links = {each.attrib["name"]: link for each in sheets for key, link in each.items() if key.endswith("}id")}
        parts = {each.attrib["Id"]: each.attrib["Target"] for each in self._root("xl/_rels/workbook.xml.rels")}
        return str(PurePosixPath("/xl", parts[links[sheet]])).removeprefix("/")

    def _root(self, part: str) -> Element:
        with self._open(part) as xml:
            return parse(xml).getroot()

    def _each(self, tag: str, part: str) -> Iterator[Element]:
        with self._open(part) as xml:
            for _, element in iterparse(xml):
                if element.tag.rpartition("}")[2] == tag:
                    yield element
                    element.clear()

    def _open(self, part: str) -> IO[bytes]:
        with self._archive.open(part) as xml:
            if b"<!DOCTYPE" in xml.read(_PROLOGUE):  # Its entities could expand to gigabytes.
                raise InputError(f"{self._file}: {part} has a DOCTYPE, which no workbook needs. Save it again.")
        return self._archive.open(part)


def _position_of(address: str) -> tuple[int, int]:
    """(7, 28) for `AB7`, with 0 for a part that is not given."""
    if not (parts := _ADDRESS.fullmatch(address.upper())):
        raise ValueError(f"{address} is no cell's address")
    column = 0
    for letter in parts[1]:
        column = column * 26 + ord(letter) - ord("A") + 1
    return int(parts[2] or 0), column


class _Sheet(NamedTuple):
    notes: _Notes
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
            xml = _WorkbookXml(file, archive)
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
    located = ((f"{file}:{number}{in_sheet}", cells) for number, cells in enumerate(rows, 1))
    if header:
        refuse_cases_among_titles(list(islice(located, header)), rows[header], headings)
    return under_header(file, located, headings, "Give the column a heading, or clear the cell.")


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
        return max(map(headings.likeness, top(sheet)), default=(False, -1))

    def top(sheet: _Sheet) -> list[list[str]]:
        return [[str(cell) for cell in row] for row in sheet.values.to_python(nrows=MOST_TITLE_ROWS)]

    headed = [sheet for sheet in sheets if likeness(sheet)[0] or any(map(headings.is_misspelt_header, top(sheet)))]
    if len(tables := [f'"{sheet.values.name}"' for sheet in headed]) > 1:
        raise InputError(f'{file}: the sheets {" and ".join(tables)} each have a header. Name one under "sheet".')
    return max(sheets, key=likeness)


def _cells(sheet: _Sheet) -> list[list[str]]:
    formats, errors = sheet.notes
    rows = [
        [_shown(value, formats.get((row, column), _GENERAL)) for column, value in enumerate(values)]
        for row, values in enumerate(sheet.values.to_python(skip_empty_area=False))
    ]
    for (row, column), error in errors.items():
        _put(rows, row, column, error)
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


def _unclear(text: str, cause: str) -> Unclear:
    cell = Unclear(text)
    cell.cause = cause
    return cell


def _shown(value: str | float | date | time | timedelta, number_format: str) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n").strip()
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.{_DIGITS_KEPT}g}"), number_format)
    is_a_day = isinstance(value, date) and not isinstance(value, datetime)
    if is_a_day and number_format.lower().replace("\\", "").removesuffix(";@") == "yyyy-mm-dd":
        return str(value)
    return _unclear(str(value), f"was stored as the date or time {value}, and how it was typed is lost. {_RETYPE}")


def _number(value: Decimal, number_format: str) -> str:
    plain = f"{value:f}"
    if value.adjusted() >= _DIGITS_KEPT:
        return _unclear(plain, f"was stored as a number, which keeps only {_DIGITS_KEPT} of its digits. {_RETYPE}")
    if number_format.lower() in (_GENERAL.lower(), "@"):
        return plain
    if text := _formatted(value, number_format):
        cell = Formatted(text)
        cell.plain = plain
        return cell
    cause = f"holds the number {plain} but shows it another way, so it is unclear which is meant. {_RETYPE}"
    return _unclear(plain, cause)


def _formatted(value: Decimal, number_format: str) -> str | None:
    """The number under a format such as `000`, `0.00`, `0%` or `$#,##0`, unless that would hide some of it."""
    positive, *other_signs = number_format.split(";")
    if not (parts := _NUMBER_FORMAT.fullmatch(positive)) or (other_signs and value < 0):
        return None
    if "%" in _LITERAL_PIECE.sub("", positive):
        value *= 100
    whole, _, fraction = f"{abs(value).normalize():f}".partition(".")
    decimals, optional = len(parts["decimals"] or ""), len(parts["optional"] or "")
    if len(fraction) > decimals + optional:
        return None
    whole = (f"{int(whole):,}" if "," in parts["whole"] else whole).zfill(parts["whole"].count("0"))
    digits = f"{whole}.{fraction.ljust(decimals, '0')}".removesuffix(".")
    before, after = (_LITERAL_PIECE.sub(r"\g<quoted>\g<escaped>\g<currency>", parts[at]) for at in ("before", "after"))
    return f"{'-' if value < 0 else ''}{before}{digits}{after}".strip()
