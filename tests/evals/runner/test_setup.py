from pathlib import Path

import pytest

SUITE = """
    target: {type: python, function: fixtures.py:reply}
    setup: fixtures.py:customer
    repeats: 2
    concurrency: 1
    cases: [{id: a, input: Hi, vars: {name: c-1}, expect: [{equals: c-1 logged in}]}]
"""
AGENT = """
def note(text):
    with open("log", "a") as log:
        log.write(text + " ")

def reply(messages, vars):
    note("call")
    return vars["state"]
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_setup_runs_around_each_trial_and_adds_vars(run_suite, write, kind):
    setup = f"{kind} customer(vars):\n note('up')\n yield {{'state': vars['name'] + ' logged in'}}\n note('down')"
    write("fixtures.py", AGENT + setup)
    assert run_suite(SUITE).code == 0
    assert Path("log").read_text() == "up call down " * 2


def test_the_clean_up_runs_when_the_agent_crashes(run_suite, write):
    write("fixtures.py", AGENT + "def customer():\n yield\n note('down')")
    assert run_suite(SUITE).outcomes == {"a": "error"}
    assert Path("log").read_text() == "call down " * 2


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("raise OSError('no database'); yield", "setup failed: OSError: no database"),
        ("raise SystemExit(0); yield", "setup failed: SystemExit"),
        ("yield 7", "should yield a mapping"),
        (
            "yield {'state': 'c-1 logged in'}; raise OSError('left over')",
            "clean-up in setup failed: OSError: left over",
        ),
    ],
)
def test_a_setup_that_breaks_is_an_error(run_suite, write, body, reason):
    write("fixtures.py", f"{AGENT}def customer(): {body}")
    finished = run_suite(SUITE)
    assert finished.code == 3
    assert reason in finished.verdicts[0]["reason"]
