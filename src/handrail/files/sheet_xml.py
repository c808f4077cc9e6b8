"""What calamine leaves out of a sheet. It gives no number formats, and reads a broken formula as an empty cell."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from handrail.files.cells import GENERAL, Unclear, unclear

Position = tuple[int, int]
"""Row and column, from 0."""

# The formats that a file names by number alone. The others are dates, fractions, or depend on the reader's locale.
_BUILT_IN = {"0": GENERAL, "1": "0", "2": "0.00", "3": "#,##0", "4": "#,##0.00", "9": "0%", "10": "0.00%", "49": "@"}


def formats_and_faults(file: Path, sheet: str) -> tuple[dict[Position, str], dict[Position, Unclear]]:
    """The number format of each cell that has one, and the cells with no value to read."""
    formats, faults = {}, {}
    with ZipFile(file) as archive:
        styles = _number_formats(archive)
        for position, cell in _cells(archive, sheet):
            value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
            if cell.get("t") == "e":
                faults[position] = unclear(value or "#N/A", f"shows the error {value}. Mend its formula")
            elif formula is not None and not value and cell.get("t") != "str":
                cause = "has a formula that was never calculated. Open the file in a spreadsheet program, and save it"
                faults[position] = unclear(f"={formula}", cause)
            elif value and (number_format := styles.get(cell.get("s", "0"), GENERAL)) != GENERAL:
                formats[position] = number_format
    return formats, faults


def _number_formats(archive: ZipFile) -> dict[str, str]:
    """The format of each style."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    own = {each.attrib["numFmtId"]: each.attrib["formatCode"] for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = _BUILT_IN | own
    used = (style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): codes.get(number, "") for index, number in enumerate(used)}


def _cells(archive: ZipFile, sheet: str) -> Iterator[tuple[Position, Element]]:
    row = 0
    with archive.open(_part_of(archive, sheet)) as xml:
        for _, element in iterparse(xml):
            if element.tag.endswith("}row"):
                # A row or cell that gives no address follows the one before it.
                row, column = int(element.get("r", row + 1)), 0
                for cell in element.iterfind("{*}c"):
                    column = _column_in(cell.get("r", "")) or column + 1
                    yield (row - 1, column - 1), cell
                element.clear()


def _part_of(archive: ZipFile, sheet: str) -> str:
    sheets = fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    links = {each.attrib["name"]: link for each in sheets for key, link in each.items() if key.endswith("}id")}
    parts = {
        each.attrib["Id"]: each.attrib["Target"] for each in fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    }
    return str(PurePosixPath("/xl", parts[links[sheet]])).removeprefix("/")


def _column_in(address: str) -> int:
    """28 for `AB7`."""
    letters = reversed(address.rstrip("0123456789"))
    return sum((ord(letter) - ord("A") + 1) * int(26**place) for place, letter in enumerate(letters))
