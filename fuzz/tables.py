"""Any bytes as a file of cases or a log: only `InputError` escapes, and what is read can be hashed and stored.

The first byte picks the kind of file. For a workbook, the rest is the XML of its sheet.
"""

import csv
import io
import tempfile
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

import atheris

with atheris.instrument_imports(include=["handrail.core.files", "handrail.evals.suite", "handrail.core", "ruamel"]):
    import handrail.core.files.workbook
    import handrail.core.files.yaml  # noqa: F401
    from handrail.core.errors import InputError
    from handrail.core.files.document import Document
    from handrail.evals.suite.case_files import CaseSources
    from handrail.evals.suite.logs import read_log

from openpyxl import Workbook
from pydantic_core import to_json
from seeded import fuzz

KINDS = {"c": "csv", "t": "tsv", "j": "json", "l": "jsonl", "y": "yaml", "x": "xlsx", "g": "log"}
CALL = '{"id":"a","function":{"name":"find","arguments":"{\\"n\\":1}"}}'
TALK = f'[{{"role":"user","content":"Hi"}},{{"role":"assistant","content":"Yes","tool_calls":[{CALL}]}}]'
SEEDS = [
    'cOur cases\nid,input,contains,max_words,vars.n,tags\na,"Hi, ""you""\nthere",x,5,1,a;b\n',
    'cinput;expect;refuses;requirements\nHi;"[{not: {contains: a}}, plain_text]";no;tone\n',
    "tgoal\tinstructions\tmax_turns\ttest_configuration\tcategory\nHelp\tAsk\t3\t{min_turns: 2}\tBilling\n",
    'j{"cases": [{"prompt": {"content": "Hi", "expected_response": "x"}, "vars": {"n": 1.10}, "contains": "a"}]}',
    f'l{{"id": 1, "messages": {TALK}, "expect": ["plain_text"]}}\n{{"turns": [{{"input": "Hi"}}], "max_words": 3}}\n',
    'y- &a {input: "Hi\\n", expect: [{max_words: 5}]}\n- <<: *a\n  id: b\n  vars:\n    n: |\n      text\n',
    'x<row r="1"><c r="A1" t="inlineStr"><is><t>input</t></is></c></row><row r="2"><c r="A2" s="1"><v>1.5</v></c></row>'
    '<row><c s="2"><v>45000</v></c></row><row><c t="e"><f>1/0</f><v>#DIV/0!</v></c></row>',
    f'g{{"request": {{"system": "s", "messages": {TALK}}}, "response": {{"choices": [{{"message": {{"role": "assistant"'
    ', "content": [{"type": "text", "text": "a"}]}}]}}\n',
    'g{"model": "m", "input": [{"type": "function_call_output", "output": "x"}], "response": {"output": []}}\n',
]
FOLDER = tempfile.TemporaryDirectory()


def _other_parts():
    book = Workbook()
    book.active["A1"].number_format, book.active["A2"].number_format = "$#,##0.00", "yyyy-mm-dd"
    book.save(saved := io.BytesIO())
    with ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "theme" not in name}


PARTS = _other_parts()


def write(kind, content):
    file = Path(FOLDER.name, f"cases.{kind}")
    if kind != "xlsx":
        file.write_bytes(content)
        return file
    sheet = b'<worksheet xmlns="urn:sheet"><sheetData>%s</sheetData></worksheet>' % content
    with ZipFile(file, "w") as archive:
        for name, part in (PARTS | {"xl/worksheets/sheet1.xml": sheet}).items():
            archive.writestr(name, part)
    return file


def cases_in(file):
    suite = {"requirements": {"tone": {}}, "cases": [{"file": file.name}]}
    entries = Document(file.with_name("suite.yaml"), suite, lambda _: "suite.yaml:1").part("cases")
    return [each.case for each in CaseSources(entries, {"checks": {}}).located()]


def one_input(data):
    if (kind := KINDS.get(data[:1].decode("latin-1"))) is None:
        return
    with suppress(InputError):
        if kind == "log":
            to_json([read for _, read, *_ in read_log(write(kind, data[1:])) if not isinstance(read, InputError)])
        else:
            to_json([(case.id, case.tags, case.hash, case.messages) for case in cases_in(write(kind, data[1:]))])
    if kind == "csv" and (text := data[1:].decode(errors="replace").replace("\r", "").strip()):
        csv.writer(saved := io.StringIO(), quoting=csv.QUOTE_ALL).writerows([("id", "input"), ("a", text)])
        assert [case.input for case in cases_in(write(kind, saved.getvalue().encode()))] == [text]


if __name__ == "__main__":
    fuzz(one_input, SEEDS)
