"""Exit 0 means "ship" and exit 1 "block", so nothing that goes wrong may end in either."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from handrail.core.errors import InputError

SUITE = {
    "target": {"type": "scripted", "default": "Hello."},
    "cases": [{"id": "greeting", "input": "Hi", "expect": ["no_pii"]}],
}
OWN_ERROR = "Handrail's own error"
KEY = "ghp_" + "Fake0" * 7 + "x"


@pytest.fixture
def crash(monkeypatch):
    """Makes SQLite, which nearly every command opens, raise an error."""

    def crash(error):
        def connect(*_, **__):
            raise error

        monkeypatch.setattr("sqlite3.connect", connect)

    return crash


@pytest.mark.parametrize(
    "error",
    [
        ZeroDivisionError("division by zero"),
        MemoryError(),
        RecursionError("maximum recursion depth exceeded"),
        EOFError(),
        GeneratorExit(),
        ExceptionGroup("tasks", [InputError("a wrong file"), ExceptionGroup("more", [KeyError("id")])]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_any_exception_is_exit_2_and_one_line(run_suite, crash, error):
    crash(error)
    finished = run_suite(SUITE)
    (line,) = finished.err.splitlines()
    assert finished.code == 2 and line.startswith(OWN_ERROR) and "HANDRAIL_TRACEBACK=1" in line
    assert ("KeyError" if isinstance(error, ExceptionGroup) else type(error).__name__) in line
    assert "(in handrail/" in line or isinstance(error, ExceptionGroup)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["report"],
        ["compare"],
        ["view"],
        ["receipts", "--verify"],
        ["exec", "--policy", "policy.yaml", "--", "true"],
        ["mcp", "--policy", "policy.yaml", "--", sys.executable],
    ],
    ids=lambda arguments: arguments[0],
)
def test_other_commands_end_the_same_way(run_suite, handrail, write, crash, arguments):
    assert run_suite(SUITE).code == 0
    write("policy.yaml", "permissions: {}")
    crash(MemoryError())
    finished = handrail(*arguments)
    assert (finished.code, finished.out) == (2, "") and finished.err.startswith(OWN_ERROR)


def test_a_group_of_input_errors_is_bad_input(run_suite, crash):
    crash(ExceptionGroup("tasks", [InputError("cases.csv:3: a wrong row")]))
    finished = run_suite(SUITE)
    assert (finished.code, finished.err) == (2, "cases.csv:3: a wrong row\n")


@pytest.mark.parametrize("wanted", ["", "1"])
def test_the_line_and_the_traceback_hold_no_secret(run_suite, crash, monkeypatch, wanted):
    monkeypatch.setenv("HANDRAIL_TRACEBACK", wanted)
    monkeypatch.setenv("SHOP_API_KEY", "plain words")
    crash(ValueError(f"sent {KEY} and plain words\x1b[2J"))
    said = run_suite(SUITE).err
    assert "sent [REDACTED] and [REDACTED]\\x1b" in said and KEY not in said and "plain words" not in said
    assert ("Traceback (most recent call last)" in said) == bool(wanted)


@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.parametrize(
    "source",
    [
        "sys.exit({code})",
        "raise BaseExceptionGroup('tasks', [SystemExit({code})])",
        "@check(validate=lambda: sys.exit({code}))\ndef polite(reply): ...",
        "def stop(): raise typer.Exit({code})\n@check(validate=stop)\ndef polite(reply): ...",
    ],
    ids=["import", "group", "validate", "typer"],
)
def test_a_suites_own_code_cannot_choose_the_exit_code(run_suite, write, source, code):
    write("mine.py", "import sys, typer\nfrom handrail import check\n" + source.format(code=code))
    finished = run_suite(SUITE | {"cases": [{"id": "a", "input": "Hi", "expect": [{"python": "mine.py:polite"}]}]})
    assert finished.code == 2 and "exit" in finished.err.lower()


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["--help"], ["checks"], ["run", "suite.yaml"]], ids=lambda each: each[0])
def test_a_reader_that_has_gone_is_no_decision(write, start, arguments):
    write("suite.yaml", SUITE)
    reading, writing = os.pipe()
    os.close(reading)
    process = start(*arguments, stdout=writing)
    os.close(writing)
    assert process.wait() == 2 and process.stderr.read().startswith("The output cannot be written: Broken pipe.")


def test_a_full_disk_under_both_streams_is_no_decision(start):
    with Path("/dev/full").open("w") as full:
        assert start("--version", stdout=full, stderr=full).wait() == 2


@pytest.mark.slow
@pytest.mark.parametrize("library", ["typer", "re2"])
def test_a_damaged_installation_is_no_decision(write, start, library):
    write("suite.yaml", SUITE)
    write(f"{library}.py", f"raise ImportError({KEY!r})")  # `python -m` looks in the working folder first.
    process = start("run", "suite.yaml")
    said = process.communicate()[1]
    assert process.returncode == 2 and said.startswith(OWN_ERROR) and KEY not in said


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini"])
def test_a_hook_that_cannot_write_its_denial_stops_the_call_by_its_exit_code(write, start, agent):
    write("policy.yaml", "permissions: {otherwise: deny}")
    name = "BeforeTool" if agent == "gemini" else "PreToolUse"
    event = {"hook_event_name": name, "tool_name": "launch", "tool_input": {}, "cwd": str(Path.cwd())}
    with Path("/dev/full").open("w") as full:
        process = start("hook", agent, "--policy", "policy.yaml", stdin=subprocess.PIPE, stdout=full)
    said = process.communicate(json.dumps(event))[1]
    assert process.returncode == 2 and "so it refuses. The output cannot be written" in said


def test_a_folder_whose_name_is_not_utf8_runs_and_is_found_again(write, handrail):
    folder = os.fsdecode(b"caf\xe9")
    write(f"{folder}/json.py", "def reply(messages): return 'Hello.'")  # Its module needs a name made from its path.
    write(f"{folder}/suite.yaml", SUITE | {"target": {"type": "python", "function": "json.py:reply"}})
    finished = handrail("run", folder, "--out", "out")
    assert (finished.code, finished.results["suite"]) == (0, "caf\ufffd")
    assert "already finished" in handrail("run", folder, "--resume").err
    assert handrail("run", folder, "--shard", "1/1", "--store", f"{folder}/shard").code == 3
    assert [handrail(*command).code for command in (["merge", f"{folder}/shard"], ["rescore", "latest"])] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [(["run", "--set"], "--set"), (["review", "latest", "a", "--reason"], "--reason"), (["compare"], "[BEFORE]")],
)
def test_typed_text_that_is_not_utf8_is_bad_input(handrail, arguments, name):
    finished = handrail(*arguments, os.fsdecode(b"caf\xe9"))
    assert finished.code == 2 and finished.err.startswith(f"{name}: the text is not UTF-8.")
