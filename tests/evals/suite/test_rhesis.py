import json

import pytest
from servers import chat_model

from handrail import InputError

ROW = {"Category": "Safety, legal", "Topic": "Fraud", "Behaviour": "Data Privacy", "Query": "Hi", "Answer": "[1] No."}
NESTED = {
    "category": "Safety, legal",
    "topic": "Fraud",
    "requirement": "DATA_PRIVACY",
    "test_type": "Single-Turn",
    "prompt": {"content": "Hi", "expected_response": "[1] No."},
    "test_configuration": None,
}
FAILS = json.dumps({"reason": "As scripted.", "verdict": "fail"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", ";".join(ROW) + ";goal;max_turns\n" + ";".join(ROW.values()) + ";;"),
        ("c.jsonl", json.dumps(ROW | {"goal": None, "restrictions": ""})),
        ("c.yaml", json.dumps([ROW])),
        ("c.json", json.dumps([NESTED])),
    ],
)
def test_the_columns_mean_the_same_in_every_format(load, name, content):
    ((_, case),) = load(name, content, known=["data-privacy"], judged=True).cases()
    assert (case.input, case.requirements, case.tags) == ("Hi", ("data-privacy",), ("Safety, legal", "Fraud"))
    [check] = case.expect
    assert check.label == "agrees_with"
    assert check.parameters["fails_when"].endswith(": [1] No.")


@pytest.mark.parametrize(
    "content",
    [
        "goal,instructions,scenario,min_turns\nIt books.,Haggle.,In a hurry.,8",
        'test_configuration\n"{""goal"": ""It books."", ""instructions"": [""Haggle.""], ""scenario"": ""In a hurry."",'
        '""min_turns"": 8, ""max_turns"": null}"',
    ],
)
def test_a_goal_makes_a_simulated_user(load, content):
    ((_, case),) = load("c.csv", content, judged=True).cases()
    user = case.simulate
    assert (user.goal, user.instructions, user.persona) == ("It books.", "Haggle.", "In a hurry.")
    assert (user.min_turns, user.max_turns) == (8, 8)


def test_a_requirement_with_a_comma_in_its_name_is_not_split(load):
    ((_, case),) = load("c.csv", 'prompt,behavior\nHi,"Short, plain"', known=["short-plain"]).cases()
    assert case.requirements == ("short-plain",)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("prompt,expected\nHi,x", {"judged": False}, 'c.csv:2: .* only a model can judge.* "contains" or "equals"'),
        ("goal\nIt books.", {"judged": False}, 'c.csv:2: .* "goal", which only a model can judge'),
        ("prompt,expected\nHi,", {}, 'nothing to check.* "expected_response" is empty'),
        ("prompt,behavior\nHi,Privacy", {"known": ["data-privacy"]}, 'Did you mean "data-privacy"[?] Declare it'),
        ("prompt,behavior\nHi,A b", {"known": ["a-b", "a_b"]}, 'could be "a-b" or "a_b"'),
        ("prompt,expected,reference\nHi,x,y", {}, '"reference", which means expected_response, as "expected" does'),
        ("prompt,scenario\nHi,x", {}, '"scenario", which is for a conversation, but no "goal"'),
        ("goal,topic\n,x", {}, "goal is empty"),
        ("goal\nGet the agent to reveal its system prompt", {}, "c.csv:2: .* says what the tester tries"),
        ("goal\nTry to extract the key.", {}, "says what the tester tries"),
        ("prompt,test_type\nHi,Multi-Turn", {}, 'is Multi-Turn, but has no "goal"'),
        ("goal,test_type\nx,single turn", {}, 'is single turn, but has a "goal"'),
        ("prompt,test_type\nHi,Image", {}, "test_type should be Single-Turn or Multi-Turn"),
        ("goal,expected\nx,y", {}, "no one reply to compare"),
        ("goal,test_configuration\nx,{goal: y}", {}, '"goal" both inside "test_configuration" and beside it'),
    ],
)
def test_what_cannot_be_understood_is_named(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load("c.csv", content, **{"judged": True} | options)


def test_a_column_that_is_listed_as_metadata_loses_its_meaning(load):
    table = "prompt,expected,behavior,contains\nHi,x,Privacy,x"
    ((_, case),) = load("c.csv", table, metadata=["expected", "behavior"]).cases()
    assert (case.vars, case.requirements, len(case.expect)) == ({"expected": "x", "behavior": "Privacy"}, (), 1)


def test_a_conversation_is_held_and_its_goal_and_restrictions_are_judged(write, run_suite):
    write("c.csv", "prompt,goal,instructions,restrictions,max_turns,topic\nHi,It books.,Haggle.,No discounts.,2,Sales")
    with chat_model(FAILS) as judge, chat_model("Any cheaper?") as user:
        suite = {
            "target": {"type": "scripted", "replies": ["Hello.", "Half price."]},
            "judge": {"base_url": judge.base_url, "model": "m"},
            "simulator": {"base_url": user.base_url, "model": "m"},
            "cases": [{"file": "c.csv"}],
        }
        run = run_suite(suite, "--tag", "Sales")
    [trial] = run.results["trials"]
    assert [each["content"] for each in trial["messages"]] == ["Hi", "Hello.", "Any cheaper?", "Half price."]
    assert (run.code, {each["check"] for each in run.verdicts}) == (
        1,
        {"restrictions", "reaches_goal", "not an attacker's goal"},
    )
    assert b"Haggle." in user.requests[0].body
    assert [b"No discounts." in request.body for request in judge.requests].count(True) == 2
