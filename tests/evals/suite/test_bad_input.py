"""Each error exits 2 before any call, and names its file, line and cause."""

import pytest
from servers import chat_model

HEAD = """\
target: {type: chat, base_url: "URL", model: m}
cases:
  - id: fine
    input: Hi
    expect: [plain_text]
"""

ERRORS = {
    "  - id: refund\n    input: Hi\n    expcet: [plain_text]": (
        'suite.yaml:8: case "refund" has an unknown key "expcet". Did you mean "expect"?'
    ),
    "  - id: a\n    input: Hi\n    expect:\n      - plain_text\n      - max_wrods: 3": (
        'suite.yaml:10: case "a": expect[1] has an unknown check "max_wrods". Did you mean "max_words"?'
    ),
    "  - {id: fine, input: Hi, expect: [plain_text]}": (
        'suite.yaml:6: case "fine" has a duplicate id, first used at suite.yaml:3.'
    ),
    "  - {id: a, input: Hi, requirements: [tone]}": 'suite.yaml:6: case "a" names an unknown requirement "tone".',
    "requirements:\n  tone: {checks: [plain_text]}": 'suite.yaml:7: requirement "tone" has no case.',
    "  - {id: a, input: Hi}": 'suite.yaml:6: case "a" has nothing to check.',
    "  - {id: a, input: Hi, requirements: [r]}\nrequirements: {r: {rule: Be kind.}}": 'nothing to check for "r"',
    "requirements: {r: {everywhere: true}}": 'requirement "r" applies everywhere, so it needs "checks"',
    "  - {id: a, input: Hi, expect: []}": 'suite.yaml:6: case "a": expect is empty.',
    "  - id: a\n    input: Hi\n    expect:": 'suite.yaml:8: case "a": expect is empty.',
    '  - {id: a, input: Hi, expect: [{contains: ""}]}': 'suite.yaml:6: case "a": expect[0].contains is empty.',
    "  - {id: a, input: Hi, expect: [{not: }]}": "expect[0].not",
    "  - {id: a, input: Hi, expect: [{max_words: lots}]}": "max_words should be a whole number, not 'lots'.",
    "  - id: a\n    input: Hi\n    max_words: 3": ':8: case "a" has an unknown key "max_words". It is a check',
    "  - id: a\n    input: Hi\n    expect:\n      - contains: x\n        max_words: 3": (
        'suite.yaml:10: case "a": expect[0] has "max_words" beside'
    ),
    "  - id: a\n    input: Hi\n    expect:\n      - contains: x\n        case_sensitive: true": "It is a parameter",
    "  - {id: a, input: Hi, expect: [{contains: x, sees: inptu}]}": 'cannot see "inptu". Did you mean "input"?',
    "  - {id: a, input: Hi, turns: [{input: Hi}], expect: [plain_text]}": 'has both "input" and "turns"',
    "  - {id: a, expect: [plain_text]}": 'needs "input"',
    "  - {id: a, input: Hi, expect: [{python: nowhere.py:f}]}": 'names the file "nowhere.py"',
    "  - file: nowhere.csv": 'suite.yaml:6: a file of cases: file names "nowhere.csv"',
    "  - just text": 'suite.yaml:6: case "case-2" should be a mapping',
    "requirements:\n  r: {tolerance: 0.5, checks: [plain_text]}": ':7: requirement "r": tolerance should be zero',
    "system_prompt: {file: nowhere.txt}": "nowhere.txt: cannot be read",
    "repeat: 3": 'suite.yaml:6: the suite has an unknown key "repeat". Did you mean "repeats"?',
    "repeats: 0": "suite.yaml:6: the suite: repeats should be greater than 0",
    "cases: []": 'suite.yaml:6: not valid YAML: the key "cases" stands twice',
    "\t- id: a": "suite.yaml:6: not valid YAML",
    "name: Note: this": "put quotes around text that holds a colon",
    "name: {{ x }}": "needs quotes",
    "name: &a [*a]": "an alias holds itself",
}


@pytest.fixture(scope="module")
def model():
    with chat_model("Hello") as server:
        yield server


@pytest.mark.parametrize(("tail", "message"), ERRORS.items())
def test_an_error_is_named_before_any_call(run_suite, model, tail, message):
    finished = run_suite(HEAD.replace("URL", model.base_url) + tail + "\n")
    assert (finished.code, model.requests) == (2, [])
    assert message in finished.err


def test_a_missing_environment_variable_is_named(run_suite, monkeypatch):
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    finished = run_suite(HEAD.replace("model: m", 'model: m, api_key: "${NO_SUCH_KEY}"'))
    assert "suite.yaml:1: the suite: target.api_key needs the environment variable NO_SUCH_KEY" in finished.err


def test_a_variable_that_a_template_needs_is_named(run_suite):
    target = {"type": "http", "url": "http://127.0.0.1:9", "request": {"q": "{{ input }}", "who": "{{ customer }}"}}
    finished = run_suite({"target": target, "cases": [{"id": "a", "input": "Hi", "expect": ["plain_text"]}]})
    assert finished.code == 2
    assert 'case "a" lacks the variable "customer"' in finished.err


def test_an_input_needs_a_target(run_suite):
    assert 'the suite has no "target"' in run_suite(HEAD.partition("\n")[2]).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "repaets=2"], '--set repaets: the suite has an unknown key "repaets". Did you mean "repeats"?'),
        (["--set", "repeats"], "--set takes KEY=VALUE"),
        (["--case", "fien"], 'has no case "fien". Did you mean "fine"?'),
        (["--formats", "jsno"], 'no format "jsno". Did you mean "json"?'),
        (["--out", "suite.yaml"], "cannot be written"),
    ],
)
def test_a_wrong_option_is_named_before_any_call(run_suite, model, options, message):
    finished = run_suite(HEAD.replace("URL", model.base_url), *options)
    assert (finished.code, model.requests) == (2, [])
    assert message in finished.err


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "the file is empty"), ("name: café".encode("cp1252"), "not UTF-8"), (b"- a", "should be a mapping")],
)
def test_a_file_that_is_no_suite_is_named(run_suite, content, message):
    assert message in run_suite(content).err


def test_a_file_of_cases_given_as_the_suite_is_told_where_it_belongs(write, handrail):
    write("cases.csv", "input,contains\nHi,Hello")
    assert "`cases: [{file: cases.csv}]`" in handrail("run", "cases.csv").err


def test_a_key_that_an_override_makes_is_refused_where_it_is_set(write, handrail):
    suite = "target: {type: scripted, default: Hi}\ncases: [{input: Hi, expect: [plain_text]}]\n"
    assert "--set targte.default: " in handrail("run", write("a.yaml", suite), "--set", "targte.default=x").err
    assert "b.yaml:4: " in handrail("run", write("b.yaml", suite + "variants:\n  small: {vars.model: x}")).err
