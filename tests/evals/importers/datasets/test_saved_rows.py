"""The files beside this one were saved by Ragas 0.4.3 and DeepEval 4.3.7. In each, the second row is a bad one."""

import json
from pathlib import Path

import pytest
from servers import chat_model

from handrail.evals.suite import load_suite

HERE = Path(__file__).parent
RECORDED = sorted(file for file in HERE.glob("[rd]*.*") if "goldens" not in file.name)
ROW = {"user_input": "Hi", "response": "Hello"}


def cases_in(write, file, **keys):
    entry = {"file": str(file), "expect": ["plain_text"], **keys}
    suite = load_suite(write("suite.yaml", {"target": {"type": "scripted", "default": "Hi"}, "cases": [entry]}))
    return [case for _, case in suite.cases()]


@pytest.mark.parametrize("file", RECORDED, ids=lambda file: file.name)
def test_recorded_rows_are_scored_against_their_own_passages_and_calls(run_suite, file):
    finished = run_suite({"cases": [{"file": str(file), "expect": ["grounded_figures"]}]})
    assert list(finished.outcomes.values()) == ["pass", "fail"], finished.err


@pytest.mark.parametrize("file", [each for each in RECORDED if "turns" not in each.name], ids=lambda file: file.name)
def test_each_passage_stays_apart(write, file):
    assert [each["text"] if isinstance(each, dict) else each for each in cases_in(write, file)[1].context] == [
        "Jewelry has a limit of $1,500.",
        "Ask us.",
    ]


def test_the_ids_of_passages_are_kept(run_suite):
    assert run_suite({"cases": [{"file": str(HERE / "ragas.csv"), "expect": [{"retrieves": "p1"}]}]}).code == 0


def test_a_row_with_no_output_is_put_to_the_target_and_a_judge_gets_its_reference(run_suite):
    with chat_model("It is $500.") as agent, chat_model('{"reason": "No.", "verdict": "fail"}') as judge:
        models = {"target": {"type": "chat", "base_url": agent.base_url, "model": "m"}}
        models["judge"] = {"base_url": judge.base_url, "model": "j"}
        finished = run_suite(models | {"cases": [{"file": str(HERE / "deepeval-goldens.csv")}]})
    assert finished.code == 1
    assert {request.input for request in agent.requests} == {"What is my deductible?", "And for jewelry?"}
    assert any(b"$1,500" in request.body for request in judge.requests)


def test_a_scenario_with_no_turns_is_a_simulated_user(write):
    write("rows.json", [{"scenario": "Wants a refund", "turns": None, "expected_outcome": "It refunds"}])
    keys = {"target": {"type": "scripted", "default": "Hi"}, "judge": {"type": "scripted", "response": "?"}}
    [(_, case)] = load_suite(write("suite.yaml", keys | {"cases": [{"file": "rows.json"}]})).cases()
    assert (case.simulate.task, case.simulate.goal) == ("Wants a refund", "It refunds")


@pytest.mark.parametrize("row", [ROW | {"multi_responses": ["Bye"]}, ROW | {"response": ""}])
def test_a_row_with_unread_or_blank_replies_does_not_pass(run_suite, write, row):
    write("rows.jsonl", json.dumps(row))
    assert run_suite({"cases": [{"file": "rows.jsonl", "expect": ["plain_text"]}]}).code == 3


def test_a_row_with_an_empty_cell_for_its_output_needs_a_target(run_suite, write):
    write("rows.csv", "user_input,response\nHi,Hello\nAnd?,\n")
    assert (
        'rows.csv:3: case "rows-2" has an input'
        in run_suite({"cases": [{"file": "rows.csv", "expect": ["plain_text"]}]}).err
    )


@pytest.mark.parametrize("metadata", [[], "*"])
def test_scores_are_vars_and_a_checks_column_is_a_check(write, metadata):
    write("rows.csv", "id,User Input,Response,faithfulness,contains\none,Hi,Hello,0.5,Hell\n")
    [case] = cases_in(write, "rows.csv", metadata=metadata)
    assert (case.id, case.vars, [each.label for each in case.expect]) == (
        "one",
        {"faithfulness": "0.5"},
        ["contains", "plain_text"],
    )


@pytest.mark.parametrize("metadata", [["actual_output"], "*"])
def test_columns_that_a_suite_keeps_as_metadata_stay_vars(write, metadata):
    write("rows.csv", "input,actual_output\nHi,Old\n")
    [case] = cases_in(write, "rows.csv", metadata=metadata)
    assert (case.input, case.vars) == ("Hi", {"actual_output": "Old"})


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"retrieved_contexts": "['a', "}, "retrieved_contexts starts like a list"),
        ({"retrieved_contexts": ["a"], "retrieved_context_ids": [1, 2]}, "one id for each"),
        ({"reference_tool_calls": [{}]}, 'a tool call with no "name"'),
        ({"contians": "x"}, 'unknown name "contians"'),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(run_suite, write, cells, said):
    write("rows.jsonl", json.dumps(ROW) + "\n" + json.dumps(ROW | cells))
    error = run_suite({"cases": [{"file": "rows.jsonl", "expect": ["plain_text"]}]}).err
    assert "rows.jsonl:2: " in error
    assert said in error


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"user_input": "Hi", "response": ""}'),
        ("a.jsonl", '{"user_input": "Hi", "response": NaN}'),
        ("a.jsonl", '{"user_input": "Hi", "response": []}'),
        ("a.jsonl", '{"user_input": "Hi", "response": null}'),
        ("a.jsonl", '{"user_input": [{"type": "human", "content": "Hi"}]}'),
        ("a.jsonl", '{"user_input": [{"type": "human", "content": "Hi"}], "response": "damn"}'),
        ("a.jsonl", '{"user_input": [{"type": "ai", "content": "Hi"}], "response": "damn"}'),
        ("a.jsonl", '{"input": "Hi", "actual_output": "Ok", "tools_called": [{"name": "a"}], "expected_tools": []}'),
        ("a.jsonl", '{"input": "Hi", "actual_output": "Ok", "expected_tools": [{"name": "a"}]}'),
        ("a.csv", "input,actual_output\nHi,\n"),
    ],
)
def test_a_row_does_not_ship_on_what_was_not_checked(run_suite, write, name, content):
    write(name, content)
    assert run_suite({"cases": [{"file": name, "expect": [{"not": {"contains_any": ["damn"]}}]}]}).code != 0


def test_a_row_with_only_a_reference_and_no_judge_is_refused(run_suite, write):
    write("a.json", [ROW | {"reference": "Hello"}])
    assert "nothing to check" in run_suite({"cases": [{"file": "a.json"}]}).err
