"""Passages on their way from a target, a case or a log to the checks and the reports. The models here are mocks."""

import json
import shutil

import pytest
from servers import Server, chat_model

TEXT = "The deductible is $500."
PASSAGE = {"id": "policy-7", "text": TEXT, "score": 0.9}
CITING, ASKED = "It is $500 [policy-7].", {"role": "user", "content": "What is my deductible?"}
CHECKS = ["cites_sources", {"retrieves": "policy-7"}]


def outcomes(done):
    return [verdict["outcome"] for verdict in done.verdicts]


@pytest.mark.parametrize(
    "returned",
    [
        f"Reply({CITING!r}, context=[Passage({TEXT!r}, 'policy-7', {{'score': 0.9}})])",
        f"Reply({CITING!r}, context=[{PASSAGE}])",
        f"dict(output={CITING!r}, context={PASSAGE})",
        f"dict(output={CITING!r}, context=[Document({TEXT!r}, id='policy-7', metadata=dict(score=0.9))])",
    ],
)
def test_a_functions_passages_are_checked_stored_and_scored_again(write, run_suite, handrail, returned):
    imports = "from handrail import Passage, Reply\nfrom langchain_core.documents import Document\n"
    write("agent.py", f"{imports}def reply(messages): return {returned}")
    target = {"type": "python", "function": "agent.py:reply"}
    done = run_suite({"target": target, "cases": [{"input": "Hi", "expect": CHECKS}]})
    reply = done.results["trials"][0]["messages"][-1]
    assert (done.code, reply["context"]) == (0, [PASSAGE["text"]])
    assert reply["passages"] == [{"id": "policy-7", "metadata": {"score": 0.9}}]
    assert handrail("rescore", "latest").code == 0


@pytest.mark.parametrize(("sources", "wanted"), [([PASSAGE], "pass"), ([], "fail")])
def test_an_endpoints_passages_are_checked(run_suite, sources, wanted):
    with Server(lambda _: {"answer": CITING, "sources": sources}) as server:
        target = {"type": "http", "url": server.base_url, "request": {"q": "{{ input }}"}}
        target["response"] = {"output": "$.answer", "context": "$.sources"}
        assert outcomes(run_suite({"target": target, "cases": [{"input": "Hi", "expect": CHECKS}]})) == [wanted] * 2


@pytest.mark.parametrize(("context", "wanted"), [({"context": []}, "fail"), ({}, "not_exercised")])
def test_an_empty_retrieval_outlasts_the_store(run_suite, handrail, context, wanted):
    target = {"type": "scripted", "default": {"output": CITING, **context}}
    assert outcomes(run_suite({"target": target, "cases": [{"input": "Hi", "expect": CHECKS}]})) == [wanted] * 2
    assert outcomes(handrail("rescore", "latest", "--out", "out")) == [wanted] * 2


def test_a_model_is_sent_the_cases_own_passages_which_hold_for_each_turn(run_suite):
    case = {"turns": [{"input": "My deductible?"}, {"input": "Sure?"}], "context": [PASSAGE], "expect": CHECKS}
    with chat_model(CITING) as model:
        done = run_suite({"target": {"type": "chat", "base_url": model.base_url, "model": "m"}, "cases": [case]})
    assert outcomes(done) == ["pass", "pass", "not_exercised", "not_exercised"]
    sent = [message.content for message in model.requests[-1].messages]
    assert sent == ["Passages:\n\n[policy-7] The deductible is $500.\n\nMy deductible?", CITING, "Sure?"]


def test_what_the_target_retrieves_takes_the_place_of_the_cases(run_suite):
    target = {"type": "scripted", "default": {"output": CITING, "context": ["Something else."]}}
    done = run_suite({"target": target, "cases": [{"input": "Hi", "context": [PASSAGE], "expect": CHECKS[1:]}]})
    assert outcomes(done) == ["fail"]


@pytest.mark.parametrize(
    ("check", "code"),
    [("grounded_figures", 0), ({"contains": "deductible", "sees": "context"}, 3), ({"not": {"contains": "$500"}}, 2)],
)
def test_passages_that_the_agent_is_not_given_serve_only_as_the_truth(write, run_suite, check, code):
    write("agent.py", "def reply(messages): return 'Hello.'")
    target = {"type": "python", "function": "agent.py:reply"}
    assert (
        run_suite({"target": target, "cases": [{"input": "Hi", "context": [PASSAGE], "expect": [check]}]}).code == code
    )


def test_a_column_of_context_is_a_passage_and_a_var(write, run_suite):
    write("agent.py", "def reply(messages, vars): return vars['context'] + ' [1]'")
    write("cases.csv", "input,context,cites_sources\nHi,It is $500.,yes\n")
    target = {"type": "python", "function": "agent.py:reply"}
    assert outcomes(run_suite({"target": target, "cases": [{"file": "cases.csv"}]})) == ["pass"]


@pytest.mark.parametrize("key", ["context", "retrieved_contexts"])
def test_passages_beside_a_logs_messages_are_its_last_replys(write, run_suite, handrail, key):
    write("log.jsonl", json.dumps({"messages": [ASKED, {"role": "assistant", "content": CITING}], key: [PASSAGE]}))
    done = run_suite({"cases": [{"file": "log.jsonl", "expect": [*CHECKS, "grounded_figures"]}]})
    assert (outcomes(done), done.results["trials"][0]["messages"][-1]["context"]) == (["pass"] * 3, [PASSAGE["text"]])
    write("policy.yaml", {"guards": {"cited": {"check": "cites_sources"}}})
    assert handrail("replay", "policy.yaml", "log.jsonl").code == 0


def test_a_secret_in_a_passages_metadata_is_not_stored(run_suite, tmp_path):
    key = "ghp_" + "a1B2c3" * 6
    target = {"type": "scripted", "default": {"output": CITING, "context": [PASSAGE | {"note": key}]}}
    assert run_suite({"target": target, "cases": [{"input": "Hi", "expect": CHECKS}]}).code == 0
    kept = [*(tmp_path / "out").iterdir(), *(tmp_path / ".handrail").iterdir()]
    assert not [file.name for file in kept if file.is_file() and key.encode() in file.read_bytes()]


def test_the_rag_example_catches_each_planted_fault_and_ships_without_them(handrail, repository, tmp_path):
    shutil.copytree(repository / "examples/rag", tmp_path / "rag")
    done = handrail("run", "rag", "--out", "out")
    failed = [case for case, outcome in done.outcomes.items() if outcome == "fail"]
    assert (done.code, failed) == (1, ["jewelry", "cancelling", "alarm", "flood-search", "pets"])
    assert handrail("run", "rag", "--set", "target.function=agent.py:reply").code == 0
