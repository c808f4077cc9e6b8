"""Input past each limit, given to the command line in a process with little memory and time."""

import gzip
import json
import os
import subprocess
import sys
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from aiohttp import web
from openpyxl import Workbook
from servers import Says, Server, chat_model

from handrail.core.limits import DEEPEST, MB

MEMORY, SECONDS = 1024 * MB, 10

# It loads the library once, and forks for each command, which spares each drill the start-up.
FORKER = f"""
import gc, json, os, pathlib, resource, signal, sys
import aiohttp, handrail.results.reports, handrail.evals.runner, handrail.cli.screen, handrail.core.files.workbook
import handrail.cli.main, handrail.evals.runner.runs
from handrail.cli.entry import main
handrail.evals.suite.load_suite(pathlib.Path(sys.argv[1]))
gc.freeze()
for line in sys.stdin:
    folder, arguments = json.loads(line)
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_AS, ({MEMORY}, {MEMORY}))
        resource.setrlimit(resource.RLIMIT_CPU, ({SECONDS}, {SECONDS}))
        signal.alarm(60)
        os.chdir(folder)
        said = os.open("said.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(said, 1), os.dup2(said, 2)
        sys.argv = ["handrail", *arguments]
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""

SCRIPTED = {"type": "scripted", "replies": ["Hello"]}
CASE = {"input": "Hi", "expect": ["plain_text"]}


@pytest.fixture(scope="module")
def capper(tmp_path_factory):
    warm_up = tmp_path_factory.mktemp("warm-up") / "suite.yaml"
    warm_up.write_text(json.dumps({"target": SCRIPTED, "cases": [CASE]}))
    piped = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKER, warm_up], **piped) as process:
        yield process


@pytest.fixture
def capped(capper, write, tmp_path):
    """Runs a command, and gives its exit code and all that it said."""

    def capped(*arguments):
        print(json.dumps([str(tmp_path), arguments]), file=capper.stdin, flush=True)
        code = int(capper.stdout.readline())
        return code, " ".join((tmp_path / "said.txt").read_text().split())

    yield capped
    for file in tmp_path.glob("cases.*"):  # pytest would keep them, and they are large.
        file.unlink()


@pytest.fixture
def run(capped, write):
    def run(*options, **keys):
        write("suite.yaml", {"target": SCRIPTED, "cases": [CASE]} | keys)
        return capped("run", "suite.yaml", "--ci", *options)

    return run


@pytest.fixture
def run_file(run, write):
    def run_file(suffix, content):
        write(f"cases.{suffix}", content.encode() if isinstance(content, str) else content)
        return run(cases=[{"file": f"cases.{suffix}", "expect": ["plain_text"]}])

    return run_file


def assert_says(finished, code, *words):
    assert (finished[0], [each for each in words if each not in finished[1]]) == (code, []), finished[1][-2000:]


def nested(levels):
    return "[" * levels + "]" * levels


def case_with(value):
    return f'{{"input": "Hi", "vars": {{"v": {value}}}}}'


def aliases(first, levels):
    lines = [f"    a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 10)}]\n" for level in range(levels)]
    return f"- input: Hi\n  vars:\n    a0: &a0 {first}\n{''.join(lines)}"


def workbook(rows="", *, prologue="", text="Hi"):
    """A header and one case, and then these rows."""
    book, plain, changed = Workbook(), BytesIO(), BytesIO()
    book.save(plain)
    cells = '<row><c t="s"><v>0</v></c></row><row><c t="s"><v>1</v></c></row>'
    own = {
        "xl/worksheets/sheet1.xml": f'{prologue}<worksheet xmlns="u"><sheetData>{cells}{rows}</sheetData></worksheet>',
        "xl/sharedStrings.xml": f'<sst xmlns="u"><si><t>input</t></si><si><t>{text}</t></si></sst>',
    }
    with ZipFile(plain) as old, ZipFile(changed, "w", ZIP_DEFLATED, compresslevel=1) as new:
        for name, part in ({name: old.read(name) for name in old.namelist()} | own).items():
            new.writestr(name, part)
    return changed.getvalue()


ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
PAST = {
    "a JSON file": ("json", lambda: " " * (64 * MB + 1), "cases.json:", "larger than 64 MB", ".jsonl"),
    "a YAML file": ("yaml", lambda: "- input: Hi\n" * 700_000, "cases.yaml:", "larger than 8 MB", ".jsonl"),
    "a line": ("jsonl", lambda: "\n" + "x" * (32 * MB + 1), "cases.jsonl:2:", "longer than 32 MB", "of its own"),
    "an open quote": ("csv", lambda: 'input\n"' + ("x" * 999 + "\n") * 34_000, "cases.csv:2:", "32 MB", "Close"),
    "a row": ("csv", lambda: "input\n" + "," * 16_384, "cases.csv:2:", "16,384 cells", "a line"),
    "deep JSON": ("jsonl", lambda: case_with(nested(DEEPEST - 1)), "cases.jsonl:1:", "64 levels", "Flatten"),
    "endless JSON": ("json", lambda: "[" * MB, "cases.json:1:", "64 levels", "Flatten"),
    "deep YAML": ("yaml", lambda: "\n- " + case_with(nested(DEEPEST - 2)), "cases.yaml:2:", "64 levels", "Flatten"),
    "endless YAML": ("yaml", lambda: "- " * MB, "cases.yaml:1:", "64 levels", "Flatten"),
    "an alias in itself": ("yaml", lambda: "- &a [*a, *a]", "cases.yaml:1:", "holds itself"),
    "many aliases": ("yaml", lambda: aliases("x", 12), "cases.yaml:10:", "5,000,000 values", "fewer"),
    "long aliases": ("yaml", lambda: aliases("x" * 10_000, 6), "cases.yaml:7:", "64 MB", "fewer"),
    "a number": ("jsonl", lambda: case_with("9" * MB), "cases.jsonl:1:", "4,300 digits", "quotes"),
    "a zip bomb": ("xlsx", lambda: workbook(" " * 128 * MB), "cases.xlsx:", "128 MB", "CSV"),
    "one text in many cells": (
        "xlsx",
        lambda: workbook('<row><c t="s"><v>1</v></c></row>' * 2000, text="x" * MB),
        *("cases.xlsx:", "128 MB", "CSV"),
    ),
    "a cell far away": (
        "xlsx",
        lambda: workbook('<row><c r="XFD1048576"><v>1</v></c></row>'),
        *("cases.xlsx:1048576", "column 16,384", "5,000,000 cells", "Clear"),
    ),
    "entities": (
        "xlsx",
        lambda: workbook("&e9;", prologue=f'<!DOCTYPE worksheet [<!ENTITY e0 "lol">{ENTITIES}]>'),
        *("cases.xlsx:", "DOCTYPE", "Save it again"),
    ),
}
INSIDE = {
    "deep JSON": ("jsonl", lambda: case_with(nested(DEEPEST - 2))),
    "deep YAML": ("yaml", lambda: "- " + case_with(nested(DEEPEST - 3))),
    "deep checks": ("jsonl", lambda: '{"input": "Hi", "expect": ' + '{"not": ' * 62 + '"plain_text"' + "}" * 63),
    "aliases": ("yaml", lambda: aliases("x", 4)),
    "a row": ("csv", lambda: ",".join(["input", *(f"vars.v{n}" for n in range(16_383))]) + "\nHi" + "," * 16_383),
    "lines past the size of a file": ("jsonl", lambda: (" " * (32 * MB - 1) + "\n") * 2 + case_with(1)),
    "a number": ("jsonl", lambda: case_with("9" * 4300)),
    "an empty cell far away": ("xlsx", lambda: workbook('<row r="1048576"><c r="XFD1048576" s="0"/></row>')),
}


@pytest.mark.parametrize("name", PAST)
def test_a_file_past_a_limit_is_refused_with_place_limit_and_remedy(run_file, name):
    suffix, content, *words = PAST[name]
    assert_says(run_file(suffix, content()), 2, *words)


@pytest.mark.parametrize("name", INSIDE)
def test_a_file_inside_the_limits_is_run(run_file, name):
    suffix, content = INSIDE[name]
    assert_says(run_file(suffix, content()), 0)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run /dev/zero", "/dev/zero: the file is larger than 64 MB"),
        ("check /dev/zero", "/dev/zero: the file is larger than 64 MB"),
        ("check policy.yaml /dev/zero", "/dev/zero: the file is larger than 64 MB"),
        ("replay policy.yaml /dev/zero", "/dev/zero:1: the line is longer than 32 MB"),
        ("reviews --import /dev/zero", "/dev/zero:1: the line is longer than 32 MB"),
        ("run pipe", "pipe: a named pipe may never be written to"),
        ("check policy.yaml pipe", "pipe: a named pipe may never be written to"),
    ],
)
def test_a_file_with_no_end_is_refused(capped, write, command, words):
    write("policy.yaml", {"guards": {"plain": {"check": "plain_text"}}})
    os.mkfifo("pipe")
    assert_says(capped(*command.split()), 2, words)


def test_a_prompt_with_no_end_is_refused(run):
    assert_says(run(system_prompt={"file": "/dev/zero"}), 2, "suite.yaml:", "system_prompt", "larger than 64 MB")


@pytest.mark.parametrize(
    "case", [{"turns": [{"input": "Hi"}] * 1001}, {"simulate": {"persona": "A", "goal": "B", "max_turns": 1001}}]
)
def test_too_many_turns_are_refused(run_file, case):
    code, said = run_file("jsonl", json.dumps(case))
    assert_says((code, said.replace(",", "")), 2, "cases.jsonl:1:", "turns", "1000")


def test_too_many_repeats_of_a_case_are_refused(run):
    assert_says(run(cases=[CASE | {"repeats": 10**30}]), 2, "suite.yaml:", "repeats", "10000")


@pytest.mark.parametrize("key", ["repeats", "concurrency"])
def test_a_run_too_large_to_start_is_refused(run, key):
    assert_says(run(**{key: 10**9}), 2, "suite.yaml:", key, "10000")
    assert_says(run(f"--{key}", str(10**9)), 2, key, "10000")


def test_too_many_steps_are_refused(run):
    target = {"type": "chat", "base_url": "http://127.0.0.1/v1", "model": "never-called", "max_steps": 1001}
    assert_says(run(target=target), 2, "suite.yaml:", "max_steps", "1000")


def test_a_function_that_returns_too_much_is_an_error(run, write):
    write("agent.py", "def reply(messages): return 'x' * (32 * 2**20 + 1)")
    assert_says(run(target={"type": "python", "function": "agent.py:reply"}), 3, "larger than 32 MB")


@pytest.mark.parametrize("kind", ["chat", "http"])
def test_a_compressed_reply_is_measured_as_it_is_unpacked(run, kind):
    bomb = gzip.compress(bytes(40 * MB)) * 50  # Members that follow each other are one body, here of twice the memory.
    with Server(lambda _: web.Response(body=bomb, headers={"Content-Encoding": "gzip"})) as server:
        target = (
            {"base_url": server.base_url, "model": "m"}
            if kind == "chat"
            else {"url": server.url, "request": "{{ input }}"}
        )
        assert_says(run(target={"type": kind, **target}), 3, "larger than 32 MB")


def test_a_program_that_never_stops_writing_is_an_error(run):
    assert_says(run(target={"type": "command", "command": ["cat", "/dev/zero"]}), 3, "larger than 32 MB")


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ([("find", {})] * 1001, "more than 1,000 tool calls"),
        ([("find", f'{{"a": {nested(DEEPEST)}}}')], "nested more than 64 levels"),
        ([("find", f'{{"a": {nested(DEEPEST - 1)}}}')], "still calling tools after 20 steps"),
    ],
    ids=["many", "deep", "endless"],
)
def test_tool_calls_past_a_limit_are_an_error(run, calls, words):
    with chat_model(Says(calls=calls)) as model:
        assert_says(run("--out", "out", target={"type": "chat", "base_url": model.base_url, "model": "m"}), 3, words)
