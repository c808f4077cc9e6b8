import json

import jsonschema
import pytest

from handrail.core.files.document import read_yaml


@pytest.fixture
def example(handrail):
    handrail("init", "--example", "guardrails")


@pytest.mark.slow
def test_the_guardrails_example_ships_and_covers_every_guard(example, handrail, tmp_path):
    assert handrail("run", ".").code == 0
    finished = handrail("coverage", ".")
    assert (finished.code, finished.out.splitlines()[-1]) == (0, "6 of 6 guards covered.")
    assert (tmp_path / ".github/workflows/guardrails.yml").exists()
    jsonschema.validate(read_yaml(tmp_path / "policy.yaml").data, json.loads(handrail("schema", "policy").out))


def test_coverage_names_each_kind_of_gap(write, handrail):
    write(
        "policy.yaml",
        """
        guards:
          idle: {check: {banned_words: never}}
          unnoticed: {check: {banned_words: hello}, on_fail: redact}
        """,
    )
    target = {"type": "scripted", "replies": ["hello"]}
    write(
        "suite.yaml",
        {"policy": "policy.yaml", "target": target, "cases": [{"input": "a", "expect": [{"max_words": 5}]}]},
    )
    finished = handrail("coverage", ".")
    assert finished.code == 1
    for gap in ["idle: no case fires it", "unnoticed: no passing case fails", "unnoticed: it passes in no case"]:
        assert gap in finished.text


@pytest.mark.parametrize(("word", "tested", "said"), [("a", "", "1 of 1"), ("b", "", "1 of 2"), ("b", "b", "2 of 2")])
def test_coverage_takes_in_the_policy_of_each_agent(write, handrail, word, tested, said):
    write("policy.yaml", {"guards": {"words": {"check": {"banned_words": "a"}}}})
    write("billing.yaml", {"guards": {"words": {"check": {"banned_words": word}}}})
    cases = [{"input": "<a>"}, {"input": "<c>"}, *({"input": f"<{it}>", "agent": "billing"} for it in f"c{tested}")]
    suite = {
        "policy": "policy.yaml",
        "agents": {"billing": {"policy": "billing.yaml"}},
        "target": {"type": "scripted", "replies": [{"when": f"<{it}>", "output": it} for it in "abc"]},
        "cases": [case | {"expect": [{"not": {"matches": "^[ab]$"}}]} for case in cases],
    }
    write("suite.yaml", suite)
    finished = handrail("coverage", ".")
    assert (finished.code, f"{said} guard" in finished.text) == (said == "1 of 2", True)
    assert ("words (billing)" in finished.text) == (word == "b")


@pytest.mark.parametrize(
    ("text", "code", "out", "err"),
    [
        ("All well.\r\n", 0, "All well.\r\n", ""),
        ("Hi,\nmail kim@shop.test", 0, "Hi,\nmail [REDACTED]", "reply.txt:2: personal-data (redact)"),
        ("damn", 1, "I can't send that reply. Let me try again.\n", "reply.txt:1: language (replace)"),
    ],
)
def test_check_prints_what_would_be_delivered(example, write, handrail, text, code, out, err):
    write("reply.txt", text.encode())
    finished = handrail("check", "policy.yaml", "reply.txt")
    assert (finished.code, finished.out) == (code, out)
    assert err in finished.err


@pytest.mark.slow
def test_check_reads_standard_input(example, start):
    assert start("check", "policy.yaml", stdin=-1).communicate("password=hunter2 ok")[0] == "password=[REDACTED] ok"


def test_check_refuses_to_check_nothing(example, handrail):
    finished = handrail("check", "policy.yaml", "policy.yaml", "--stage", "tool_result")
    assert finished.code == 2
    assert "nothing would be checked" in finished.err
