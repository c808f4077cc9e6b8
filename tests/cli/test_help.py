import re

import pytest

from handrail.cli.main import COMMANDS

NAMES = [name for names in COMMANDS.values() for name in names]


def test_the_overview_lists_each_command_under_its_task_on_one_line(handrail, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = handrail("--help").out
    assert "Test an agent:\n  init " in page
    listing = page[page.index("Test an agent:") : page.index("Start with")]
    assert re.findall(r"^  (\S+) .*\w\.$", listing, re.MULTILINE) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_commands_arguments_are_shown_as_they_are_typed(name, handrail):
    page = handrail(name, "--help").out
    assert re.match(rf"Usage: handrail {name} \[OPTIONS\]( \[?(-- )?[A-Z]+\]?(\.\.\.)?\]?)*\n", page)
    assert not re.search("<(path|str|list)", page)


def test_the_first_steps_need_no_arguments(handrail):
    assert [handrail(command).code for command in ("init", "run", "run")] == [0, 0, 0]
    before, after = re.search(r"From (\S+) ship to (\S+) ship", handrail("compare").out).groups()
    assert after in handrail("report").out
    assert before in handrail("report", "previous").out
