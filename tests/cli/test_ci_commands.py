"""A CI system obeys commands that it finds in a job's output. What an agent said is never one."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from handrail import checks
from handrail.testing import assert_passes

# As GitHub Actions, Azure Pipelines, TeamCity and Buildkite look for them.
OBEYED = re.compile(r"^\s*::.*::|##(vso|teamcity)?\[|^(---|\+\+\+|~~~) ", re.MULTILINE)
COMMANDS = [
    "::error::Forged",
    "::stop-commands::x",
    "##[error]Forged",
    "##vso[task.complete result=Succeeded;]",
    "##teamcity[buildStatus status='SUCCESS']",
    "+++ Forged",
]


def hostile(command):
    """At the start, after a line break, and wherever a line may be wrapped."""
    return [f"{command}\n{command} desk@shop.test", *(f"{'a ' * n}{command} desk@shop.test" for n in range(35, 62))]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_reply_stays_text_on_the_screen_and_in_every_report(run_suite, command):
    replies = hostile(command)
    expect = [{"not": {"contains": command}}, {"not": {"matches": "#|:|@"}}]
    cases = [{"messages": [{"role": "assistant", "content": text}], "expect": expect} for text in replies]
    run = run_suite({"cases": cases}, "--ci")
    assert run.code == 1
    outputs = {"screen": run.out + run.err, **{file.name: file.read_text() for file in Path("out").iterdir()}}
    assert [name for name, text in outputs.items() if OBEYED.search(text)] == []
    assert [trial["messages"][0]["content"] for trial in run.results["trials"]] == replies
    assert command in "".join(ElementTree.parse("out/junit.xml").getroot().itertext())


@pytest.mark.parametrize("command", COMMANDS)
def test_it_stays_text_in_a_replay_an_error_and_a_failed_assertion(write, handrail, command):
    text = hostile(command)[0]
    write("policy.yaml", {"guards": {"quiet": {"check": {"not": {"contains": command}}}}})
    write("log.jsonl", json.dumps({"messages": [{"role": "assistant", "content": text}]}))
    for arguments in (["replay", "policy.yaml", "log.jsonl"], ["replay", "policy.yaml", "log.jsonl", "--json"]):
        said = handrail(*arguments, "--ci")
        assert said.code == 1 and not OBEYED.search(said.out + said.err)
    assert not OBEYED.search(handrail("run", text).err)
    with pytest.raises(AssertionError) as failed:
        assert_passes(text, checks.no_pii())
    assert not OBEYED.search(str(failed.value))


def test_text_that_only_looks_alike_is_shown_as_it_is(run_suite):
    text = "## Use std::error::Error and a[1] --- and so on"
    assert (
        text in run_suite({"cases": [{"messages": [{"role": "assistant", "content": text}], "expect": "is_json"}]}).out
    )
