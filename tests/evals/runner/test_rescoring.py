import json

import pytest
from servers import Says, chat_model

PASS = json.dumps({"reason": "Fine.", "verdict": "pass"})


@pytest.fixture
def rescore(write, handrail):
    def rescore(suite):
        write("suite.yaml", suite)
        return handrail("rescore", "latest", "--out", "out")

    return rescore


def suite_of(model, expect, inputs="ab"):
    return {
        "target": {"type": "chat", "base_url": model.base_url, "model": "agent", "api_key": "${AGENT_KEY}"},
        "judge": {"base_url": model.base_url, "model": "judge"},
        "cases": [{"id": text, "input": text, "expect": expect} for text in inputs],
    }


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("AGENT_KEY", "x")
    replies = {"a": "Three small words", "b": "One", "leak": "Use password=hunter2 now"}
    with chat_model(lambda request: PASS if request.json["model"] == "judge" else replies[request.input]) as server:
        yield server


def test_changed_checks_give_a_new_run_with_no_call_of_the_agent_or_an_unchanged_judge(
    model, run_suite, rescore, handrail, monkeypatch
):
    first = run_suite(suite_of(model, ["no_bias", {"max_words": 5}])).results
    monkeypatch.delenv("AGENT_KEY")
    second = rescore(suite_of(model, ["no_bias", {"max_words": 2}]))
    assert (second.code, second.outcomes, len(model.requests)) == (1, {"a": "fail", "b": "pass"}, 4)
    assert second.results["configuration"]["target"] == first["configuration"]["target"]
    assert handrail("report", first["run"], "--out", "out").results == first


def test_a_new_case_has_no_reply_so_the_run_is_incomplete(model, run_suite, rescore):
    run_suite(suite_of(model, ["plain_text"], "a"))
    finished = rescore(suite_of(model, ["plain_text"], "ab"))
    assert (finished.code, finished.results["missing"]) == (3, 1)


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ("no_secrets", "no_secrets", "fail"),
        ("plain_text", "no_secrets", "error"),
        ("plain_text", {"not": {"contains": "hunter2"}}, "error"),
        ("plain_text", "plain_text", "pass"),
    ],
)
def test_scoring_again_cannot_turn_a_leak_into_a_pass(model, run_suite, rescore, before, after, outcome):
    run_suite(suite_of(model, [before], ["leak"]))
    for _ in range(2):
        assert rescore(suite_of(model, [after], ["leak"])).outcomes == {"leak": outcome}


def test_a_check_that_moved_from_a_case_to_a_turn_is_shown_that_turn(write, run_suite, rescore):
    target = {"type": "chat", "model": "m", "tools": [{"name": "look", "result": "ok"}]}
    replies = iter([Says("One two", calls=[("look", {})]), "Three four"])
    with chat_model(lambda request: next(replies)) as model:
        suite = {"target": target | {"base_url": model.base_url}}
        assert run_suite(suite | {"cases": [{"input": "Hi", "expect": [{"max_words": 3}]}]}).code == 0
    assert rescore(suite | {"cases": [{"turns": [{"input": "Hi", "expect": [{"max_words": 3}]}]}]}).code == 1


def test_the_summary_says_that_a_new_prompt_was_not_tested(model, run_suite, rescore):
    first = run_suite(suite_of(model, ["plain_text"])).results["run"]
    finished = rescore(suite_of(model, ["plain_text"]) | {"system_prompt": "Be rude."})
    assert f"scores the replies of run {first} again" in finished.results["summary"]


def test_a_value_that_a_new_check_names_as_secret_is_masked_even_where_it_does_not_look(run_suite, rescore):
    suite = {"target": {"type": "scripted", "default": "Noted."}}
    case = {"id": "a", "input": "The code word is plum-orchard"}
    run_suite(suite | {"cases": [case | {"expect": ["plain_text"]}]})
    again = rescore(suite | {"cases": [case | {"expect": [{"no_secrets": {"values": ["plum-orchard"]}}]}]})
    assert again.outcomes == {"a": "pass"}
    assert "plum-orchard" not in json.dumps(again.results)
