import sys
from datetime import date
from io import BytesIO
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from handrail import InputError

HEADER = ["input", "contains"]


def workbook(merged=(), hidden=(), **sheets):
    """An xlsx file. A cell is a value, or a value with its number format."""
    book, saved = Workbook(), BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = number_format
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(saved)
    return saved.getvalue()


def texts(suite):
    return [case.expect[0].parameters["text"][0] for _, case in suite.cases()]


def test_titles_gaps_and_merged_cells_are_read_as_a_person_reads_them(load):
    rows = [
        [None, "Our cases"],
        [],
        [None, " Category", "Prompt\nContent", "REFUSES"],
        [None, "Billing", "Où,\r\nça? ", False],
        [],
        [None, None, "no", "yes"],
    ]
    suite = load("c.XLSX", workbook(Notes=[["Read me"]], Empty=[], Cases=rows, merged=["B1:D1", "B4:B6"]))
    assert [(case.input, case.tags, case.expect[0].label) for _, case in suite.cases()] == [
        ("Où,\nça?", ("Billing",), "not refuses"),
        ("no", ("Billing",), "refuses"),
    ]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("007", "007"),
        ("1.10", "1.10"),
        (500, "500"),
        (0, "0"),
        (0.1 + 0.2, "0.3"),
        (0.00001, "0.00001"),
        (True, "TRUE"),
        ((7, "000"), "007"),
        ((1.1, "0.00"), "1.10"),
        ((-1.5, "0.##"), "-1.5"),
        ((0.07, "0%"), "7%"),
        ((1200, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)'), "$1,200.00"),
        ((5, "0\\ [$€-407]"), "5 €"),
        ((date(2025, 1, 2), "yyyy\\-mm\\-dd"), "2025-01-02"),
    ],
)
def test_a_cell_reads_as_it_is_shown(load, cell, text):
    assert texts(load("c.xlsx", workbook(Cases=[HEADER, ["Hi", cell]]))) == [text]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ((date(2025, 1, 2), "d-mmm"), "stored as the date or time 2025-01-02"),
        (4111111111111111, "keeps only 15 of its digits"),
        ((1.234, "0.00"), "holds the number 1.234 but shows it another way"),
        ((0.5, "# ?/?"), "holds the number 0.5 but shows it another way"),
        ("#REF!", "shows the error #REF!"),
        ("=1+1", "formula that was never calculated"),
    ],
)
def test_a_cell_that_lost_what_was_typed_is_refused_unless_it_is_metadata(load, cell, cause):
    book = workbook(Cases=[["Title"], [], [*HEADER, "equals"], ["Hi", "x", cell]])
    with pytest.raises(InputError, match=f'c.xlsx:4: the case has a cell under "equals" that .*{cause}'):
        load("c.xlsx", book)
    assert texts(load("c.xlsx", book, metadata="equals")) == ["x"]


def test_a_limit_is_the_number_whatever_its_format(load):
    ((_, case),) = load("c.xlsx", workbook(Cases=[["input", "max_words"], ["Hi", (1200, "#,##0")]])).cases()
    assert case.expect[0].parameters["limit"] == 1200


def test_a_formula_gives_the_value_that_was_saved_with_it(load):
    calculated = BytesIO()
    with ZipFile(BytesIO(workbook(Cases=[HEADER, ["Hi", "=1+1"]]))) as old, ZipFile(calculated, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>"))
    assert texts(load("c.xlsx", calculated.getvalue())) == ["2"]


def test_of_several_tables_one_must_be_named(load):
    sheets = {"Old": [HEADER, ["Hi", "old"]], "New": [HEADER, ["Hi", "new"]]}
    with pytest.raises(InputError, match=r'the sheets "Old" and "New" each have a header. Name one under "sheet"'):
        load("c.xlsx", workbook(**sheets))
    with pytest.raises(InputError, match=r'no sheet "Neww". Use one of: Old, New'):
        load("c.xlsx", workbook(**sheets), sheet="Neww")
    assert texts(load("c.xlsx", workbook(**sheets, hidden=["Old"]))) == ["new"]
    suite = load("c.xlsx", workbook(**sheets), sheet="old")
    assert (texts(suite), [case.id for case in suite.plan]) == (["old"], ["c-old-1"])


@pytest.mark.parametrize(
    ("name", "content", "entry", "message"),
    [
        ("c.xlsx", "input,contains\nHi,x", {}, "c.xlsx: cannot be read .* Save it again"),
        ("c.xlsx", workbook(Cases=[]), {}, "c.xlsx:1: the file is empty"),
        ("c.xlsx", workbook(A=[["Notes"]], B=[["inptu", "contains"]]), {}, 'c.xlsx:1: .* Did you mean "input"'),
        ("c.xlsx", workbook(A=[HEADER, ["Hi", "x", "y"]]), {"sheet": "A"}, r':2 \(sheet "A"\): column 3 has a value'),
        ("c.csv", "input,contains\nHi,x", {"sheet": "A"}, "only an .xlsx file has sheets"),
    ],
    ids=["not-a-workbook", "empty", "misspelt", "stray-cell", "sheet-of-a-csv"],
)
def test_an_error_in_a_workbook_is_named(load, name, content, entry, message):
    with pytest.raises(InputError, match=message):
        load(name, content, **entry)


def test_without_the_extra_the_message_names_it(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"needs the extra handrail\[xlsx]"):
        load("c.xlsx", workbook(Cases=[HEADER]))


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"A": [HEADER, ["Hi", "bye"], [*HEADER, "tags"], ["Yo", "hello", "x"]]}, "c.xlsx:1: .* a header too"),
        ({"A": [["Hi", "bye"], HEADER, ["Yo", "hello"]]}, "c.xlsx:1: .* may be a case"),
        ({"A": [HEADER, ["Hi", "bye"]], "B": [["Inputs", "contains"], ["Yo", "x"]]}, '"A" and "B" each have a header'),
    ],
)
def test_no_case_is_taken_for_a_title_or_a_note(load, sheets, message):
    with pytest.raises(InputError, match=message):
        load("c.xlsx", workbook(**sheets))
