"""A workbook's own XML, for what calamine leaves out.

It gives no number formats, reads a broken formula as an empty cell, and ends the process when a sheet is too large.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, iterparse, parse
from zipfile import ZipFile

from handrail.core.limits import LARGEST_WORKBOOK, MB, MOST_VALUES
from handrail.core.problems import InputError
from handrail.files.cells import GENERAL, Unclear, unclear

Position = tuple[int, int]
"""Row and column, from 0."""

# The formats that a file names by number alone. The others are dates, fractions, or depend on the reader's locale.
_BUILT_IN = {"0": GENERAL, "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%", "49": "@"}
_STYLES, _TEXTS = "xl/styles.xml", "xl/sharedStrings.xml"
_ADDRESS = re.compile(r"([A-Z]{0,3})([0-9]*)")
_PROLOGUE = 2**16  # bytes


class Notes(NamedTuple):
    formats: dict[Position, str]
    """The number format of each cell that has one."""
    faults: dict[Position, Unclear]
    """The cells with no value to read."""


class WorkbookXml:
    """Raises `InputError` for a workbook or a sheet that is past a limit."""

    def __init__(self, file: Path, archive: ZipFile) -> None:
        self._file, self._archive = file, archive
        parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
        self._vet_size(sum(part.file_size for part in parts))

    def notes_on(self, sheet: str) -> Notes:
        notes, rows, columns, size = Notes({}, {}), 0, 0, 0
        for position, cell in self._cells(sheet):
            rows, columns = max(rows, position[0] + 1), max(columns, position[1] + 1)
            if rows * columns > MOST_VALUES:
                raise InputError(
                    f'{self._file}:{position[0] + 1} (sheet "{sheet}"): with column {position[1] + 1:,} of this row, '
                    f"the sheet spans more than {MOST_VALUES:,} cells. Clear any stray cell, or save it as CSV."
                )
            value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
            if cell.get("t") == "e":
                notes.faults[position] = unclear(value or "#N/A", f"shows the error {value}. Mend its formula")
            elif formula is not None and not value and cell.get("t") != "str":
                cause = "has a formula that was never calculated. Open the file in a spreadsheet program, and save it"
                notes.faults[position] = unclear(f"={formula}", cause)
            elif value and cell.get("t") == "s":
                size += self._text_lengths[int(value)]
            elif value and (number_format := self._formats.get(cell.get("s", "0"), GENERAL)) != GENERAL:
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

    def _cells(self, sheet: str) -> Iterator[tuple[Position, Element]]:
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
            if b"<!DOCTYPE" in xml.read(_PROLOGUE):  # Its entities could spell gigabytes.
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
