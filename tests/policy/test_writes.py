"""The diff that an approver sees."""

from contextlib import suppress

import pytest

from handrail import Blocked, Guard

TOOLS = {name: {"path": "write"} for name in ("append_file", "save", "edit", "delete")}
POLICY = {"permissions": {"write": {"ask": ["*.txt"]}, "arguments": TOOLS | {"swap": {"path": "write", "b": "write"}}}}


@pytest.fixture
def diff(write):
    def diff(before, tool="write_file", **arguments):
        if before is not None:
            write("a.txt", before)
        seen = []
        with suppress(Blocked):
            Guard(POLICY, approver=seen.append).enforce_tool(tool, {"path": "a.txt", **arguments})
        lines = seen[0].diff.split("\n")
        return lines[3:] or lines

    return diff


@pytest.mark.parametrize(
    ("before", "content", "lines"),
    [
        (b"a\r\n", "a\n", ["-a\r", "+a"]),
        (b"a\n", "a", ["-a", "+a", "\\ No line break at the end"]),
        (b"a", "b", ["-a", "+b"]),
        (b"a\x0cb\n", "a\nb\n", ["-a\x0cb", "+a", "+b"]),
        (None, "a\n", ["+a"]),
    ],
)
def test_every_change_shows(diff, before, content, lines):
    assert diff(before, content=content) == lines


def test_an_append_takes_nothing_out(diff):
    assert diff(b"old\n", "append_file", content="new\n") == [" old", "+new"]


def test_an_edit_shows_its_lines_and_says_that_line_endings_may_change(diff):
    lines = diff(b"a\r\nb\r\n", "edit", old_string="b", new_string="c")
    assert lines == [" a", "-b", "+c", "\\ The file's CRLF line endings may change too"]


def test_a_file_of_800_kb_has_its_diff(diff):
    before = "".join(f"{number:079}\n" for number in range(10_000)).encode()
    assert diff(before, "edit", old_string=f"{0:079}", new_string="first")[:2] == [f"-{0:079}", "+first"]


@pytest.mark.parametrize(
    ("before", "tool", "arguments", "why"),
    [
        (b"old", "save", {"content": "new"}, "whether save replaces the file's text or adds to it"),
        (b"old", "write_file", {"content": "new", "append": True}, "does not say plainly"),
        (b"old", "write_file", {"content": "bmV3", "encoding": "base64"}, "does not say plainly"),
        (b"old", "edit", {"old_string": "old", "new_string": "new", "regex": True}, "does not say plainly"),
        (b"old", "edit", {"old_string": "other", "new_string": "new"}, "does not hold the exact text"),
        (b"old", "delete", {}, "does not say plainly"),
        (b"old", "swap", {"b": "b.txt"}, "changes 2 paths"),
        (b"old", "write_file", {"content": "old"}, "holds this text already"),
        (b"\xff", "write_file", {"content": "\ufffd"}, "not UTF-8"),
        pytest.param(b"x" * 1_000_001, "write_file", {"content": "new"}, "1,000,001 bytes", id="large"),
    ],
)
def test_where_the_change_is_not_known_it_says_so(diff, before, tool, arguments, why):
    (line,) = diff(before, tool, **arguments)
    assert line.startswith("No diff: ") and why in line
