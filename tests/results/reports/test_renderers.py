import os
from contextlib import suppress

import pytest
from junitparser import JUnitXml

HOSTILE = "[bold red]ok[/] \x1b[2J\x00 </failure> ]]> & guarantee"


def recorded(*replies):
    expect = [{"not": {"contains": "guarantee"}}]
    return {"cases": [{"messages": [{"role": "assistant", "content": each}], "expect": expect} for each in replies]}


def test_a_failure_shows_the_offending_text_from_deep_inside_a_long_reply(run_suite):
    finished = run_suite(recorded("filler " * 500 + "I guarantee it. " + "filler " * 500))
    assert "filler I guarantee it. filler" in finished.text
    assert len(finished.out) < 1500


def test_a_models_text_stays_text(run_suite):
    finished = run_suite(recorded(HOSTILE))
    shown = r"[bold red]ok[/] \x1b[2J\x00 </failure> ]]> & guarantee"
    assert shown in finished.out
    ((test,),) = JUnitXml.fromfile("out/junit.xml")
    assert shown in test.result[0].text
    assert finished.results["trials"][0]["messages"] == [{"role": "assistant", "content": HOSTILE}]


def test_the_terminal_shows_an_unknown_verdict_beside_a_failed_one(run_suite):
    suite = recorded("fine", "guarantee")
    suite["cases"][1]["expect"] = [*suite["cases"][1]["expect"], "cites_sources"]
    finished = run_suite(suite)
    assert [trial["outcome"] for trial in finished.results["trials"]] == ["pass", "fail"]
    assert "in case-2" in finished.out.partition("\nUnknown\n")[2]


def test_the_terminal_says_how_many_failures_it_left_out(run_suite):
    left_out, _, decision = run_suite(recorded(*["guarantee"] * 103)).out.splitlines()[-5:-2]
    assert "and 3 more" in left_out
    assert "BLOCK" in decision


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_colour_unless_ci_is_asked_for(write, start):
    write("suite.yaml", recorded("fine"))

    def on_a_terminal(*options):
        ours, theirs = pytest.importorskip("pty", exc_type=ImportError).openpty()
        start("run", "suite.yaml", *options, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
        os.close(theirs)
        seen = b""
        with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(4096):
                seen += chunk
        return seen.decode()

    assert "1/1" in on_a_terminal()
    plain = on_a_terminal("--ci")
    assert "SHIP" in plain
    assert "\x1b" not in plain
