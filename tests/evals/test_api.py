import asyncio
import csv
import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

import handrail as package
from handrail import InputError, checks

pytestmark = pytest.mark.usefixtures("write")


def echo(messages):
    return messages[-1]["content"]


def suite(*inputs, function=echo, **keys):
    return {
        "target": {"type": "python", "function": function},
        "requirements": {"private": {"everywhere": True, "checks": [checks.no_pii()]}},
        "cases": [{"id": f"case{number}", "input": text} for number, text in enumerate(inputs, 1)],
    } | keys


def test_a_dict_with_a_function_and_a_check_runs_and_is_left_as_it_was():
    given = suite("Hello.", "Mail desk@shop.test")
    results = package.run(given)
    assert results.decision == "block" and type(results.decision) is str
    assert given == suite("Hello.", "Mail desk@shop.test", requirements=given["requirements"])
    first, second = results.rows()
    assert (first["case"], first["outcome"], first["input"], first["reply"]) == ("case1", "pass", "Hello.", "Hello.")
    assert (second["requirement"], second["check"], second["outcome"]) == ("private", "no_pii", "fail")
    assert "desk@shop.test" not in json.dumps(results.rows())


def test_results_are_neither_true_nor_false():
    with pytest.raises(TypeError, match="decision"):
        assert package.run(suite("Mail desk@shop.test"))


def test_a_file_gives_what_the_command_gives(write, handrail):
    write("agent.py", "def reply(messages):\n    return '=1+1'\n")
    keys = {"requirements": {"brief": {"everywhere": True, "checks": [{"max_words": 5}]}}}
    write("suite.yaml", suite("a", "b", function="agent.py:reply", **keys))
    results = package.run("suite.yaml", set={"repeats": 2}, out="out", formats=["json", "csv"])
    assert (results.decision, len(results.rows()), handrail("report").code) == ("ship", 4, 0)
    for source in ("out/results.json", Path("out"), "latest", results.run):
        loaded = package.load_results(source)
        assert (loaded.decision, loaded.summary, loaded.rows()) == (results.decision, results.summary, results.rows())
    written = list(csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines()))
    assert [list(row) for row in written] == [list(row) for row in results.rows()]
    assert {row["reply"] for row in written} == {"'=1+1"}
    assert not Path("out/evidence.csv").exists()


async def test_both_work_in_a_running_loop_and_arun_shares_it():
    loops = []

    async def agent(messages):
        loops.append(asyncio.get_running_loop())
        return "Hello."

    assert (await package.arun(suite("a", function=agent))).decision == "ship"
    assert loops == [asyncio.get_running_loop()]
    assert package.run(suite("a", function=agent)).decision == "ship"


def test_a_function_that_was_given_is_never_taken_for_an_earlier_one():
    said = ["Hello."]
    given = suite("a", function=lambda messages: said[0])
    assert package.run(given).decision == "ship"
    said[0] = "Mail desk@shop.test"
    assert package.run(given, resume=True).decision == "block"


def test_variants_come_together_from_a_run_a_file_and_the_store():
    variants = {"echo": {}, "leaky": {"target.function": lambda messages: "Mail desk@shop.test"}}
    results = package.run(suite(*"abcdefghij", variants=variants), out="out")
    for each in (results, package.load_results("out/results.json"), package.load_results()):
        assert {name: it.decision for name, it in each.variants.items()} == {"echo": "ship", "leaky": "block"}
        assert each.decision == "block" and each.rows() == results.rows()
        assert "echo beats leaky, beyond chance" in each._repr_html_()
    assert package.load_results("out/leaky").rows() == results.variants["leaky"].rows()
    listed = [(each["variant"], each["decision"], each["passed"], each["trials"]) for each in package.list_runs()]
    assert listed == [("leaky", "block", 0, 10), ("echo", "ship", 10, 10)]


def test_a_side_by_side_file_is_not_joined_with_another_runs():
    given = suite("a", variants={"one": {}, "two": {}})
    package.run(given, out="out")
    index = Path("out/results.json").read_text()
    package.run(given, out="out")
    Path("out/results.json").write_text(index)
    with pytest.raises(InputError, match="another run"):
        package.load_results("out")


def test_the_table_keeps_a_users_text_as_text():
    requirements = {"<img src=x>": {"everywhere": True, "checks": ["refuses"]}}
    table = package.run(suite("a", requirements=requirements))._repr_html_()
    assert "<table>" in table and "&lt;img src=x&gt;" in table and "<img" not in table


async def test_a_trial_that_never_ran_has_a_row():
    async def agent(messages):
        running.cancel()
        await asyncio.sleep(60)

    running = asyncio.create_task(package.arun(suite("a", "b", function=agent)))
    with pytest.raises(asyncio.CancelledError):
        await running
    results = package.load_results()
    assert (results.decision, [row["outcome"] for row in results.rows()]) == ("inconclusive", ["not_run"] * 2)


@pytest.mark.parametrize(
    ("given", "options", "error", "said"),
    [
        (suite("a", repeat=2), {}, InputError, r"suite\['repeat'\]: .*Did you mean \"repeats\""),
        (suite("a"), {"repeats": -1}, InputError, "repeats should be a whole number"),
        (suite("a"), {"case": "case1"}, TypeError, "no option 'case'"),
        (suite("a"), {"cases": "case9"}, InputError, 'no case "case9"'),
    ],
)
def test_what_is_wrong_is_named(given, options, error, said):
    with pytest.raises(error, match=said):
        package.run(given, **options)


def test_variants_share_one_budget_and_their_usage_adds_up():
    results = package.run(suite("a", "b", variants={"one": {}, "two": {}}), max_calls=3, concurrency=1)
    assert [(each.decision, each.usage["agent"]["calls"]) for each in results.variants.values()] == [
        ("ship", 2),
        ("inconclusive", 1),
    ]
    assert (results.decision, results.usage["agent"]["calls"], results.usage["agent"]["cost"]) == (
        "inconclusive",
        3,
        None,
    )


@pytest.mark.parametrize(("name", "suffix"), [("by_file", ".py"), ("by_module", "")])
def test_code_that_was_edited_between_two_runs_of_one_process_is_the_code_that_runs(write, name, suffix):
    write(f"{name}.py", f"from {name}_answer import ANSWER\n\ndef ask(messages):\n    return ANSWER\n")
    judged = {
        "target": {"type": "scripted", "replies": "Hello"},
        "judge": {"type": "python", "function": f"{name}{suffix}:ask"},
        "cases": [{"input": "Hi", "expect": [{"judge": {"fails_when": "It is rude."}}]}],
    }
    decisions = []
    for verdict in ("pass", "fail"):
        write(f"{name}_answer.py", f"""ANSWER = '{{"reason": "I read it.", "verdict": "{verdict}"}}'""")
        decisions.append(package.run(judged).decision)
    assert decisions == ["ship", "block"]


def test_a_judge_in_a_notebooks_cell_is_asked_again_once_the_cell_is_edited(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", cell := ModuleType("__main__"))
    judged = {
        "target": {"type": "scripted", "replies": "Hello"},
        "judge": {"type": "python", "function": "__main__:ask"},
        "cases": [{"input": "Hi", "expect": [{"judge": {"fails_when": "It is rude."}}]}],
    }
    cell.ask = lambda messages: '{"reason": "I read it.", "verdict": "pass"}'
    assert package.run(judged).decision == "ship"
    cell.ask = lambda messages: '{"reason": "I read it.", "verdict": "fail"}'
    assert package.run(judged).decision == "block"
