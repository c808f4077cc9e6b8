import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from handrail.core.conversation import Message, is_blank
from handrail.core.files.document import from_yaml
from handrail.evals.suite.logs import read_log
from handrail.evals.suite.saved import Conversation, saved_case

KEY = "sk-proj-Zx81kLmQ7aBcD3eFgH5iJ9kLmN0pQrStUvWx"
SAID = ["Hi", "Hello.", "Where is my order?", "Damn, it is late.", "Thanks", "Bye."]
CLEAN = {"clean": {"checks": [{"banned_words": "damn"}], "everywhere": True}}


def line_of(said, **more):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]
    return json.dumps({"messages": [{"role": "system", "content": "The old prompt."}, *turns], **more}) + "\n"


@pytest.fixture
def save(handrail, write):
    def save(*arguments):
        saved = handrail("save", *arguments)
        assert saved.code == 0, saved.err
        (case,) = from_yaml(write("saved.yaml", saved.out.encode()).read_text("utf-8"), Path("saved.yaml")).data
        return case, saved

    return save


@pytest.fixture
def try_saved(run_suite):
    def try_saved(reply, requirements=CLEAN):
        target = {"type": "scripted", "default": reply}
        return run_suite({"target": target, "requirements": requirements, "cases": [{"file": "saved.yaml"}]})

    return try_saved


def test_a_logged_failure_becomes_a_case_that_fails_until_the_agent_is_fixed(run_suite, write, save, try_saved):
    write("log.jsonl", line_of(SAID, caller="c-1", plan="gold"))
    run_suite({"requirements": CLEAN, "cases": [{"file": "log.jsonl", "expect": [{"max_words": 9}]}]})
    case, saved = save("latest", "log-1")
    assert case == {
        "id": "log-1-saved",
        "caller": "c-1",
        "vars": {"plan": "gold"},
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}],
        "input": "Where is my order?",
        "expect": [{"max_words": 9}],
    }
    assert "It ends at turn 2 of 3, the first that did not pass." in saved.err
    assert (try_saved("Damn.").code, try_saved("It is late.").code) == (1, 0)


def test_a_line_of_a_log_is_saved_without_a_run_whatever_the_other_lines_hold(write, save, try_saved, handrail):
    write("log.jsonl", '{"broken\n' + line_of(SAID) + line_of(SAID[:2], id="chat-7"))
    case, _ = save("log.jsonl", "2")
    assert (case["id"], len(case["messages"]), case["input"]) == ("log-2-saved", 4, "Thanks")
    assert try_saved("Bye.").code == 0
    assert save("log.jsonl", "chat-7")[0] == {"id": "chat-7-saved", "input": "Hi"}
    assert save("log.jsonl", "2", "--turn", "1", "--with-prompt")[0]["messages"][0]["content"] == "The old prompt."
    assert [turn["input"] for turn in save("log.jsonl", "2", "--scripted")[0]["turns"]] == SAID[::2]
    for arguments, said in [(["1"], "not one whole JSON"), (["4"], "no conversation"), (["2", "--turn", 4], "3 turns")]:
        refused = handrail("save", "log.jsonl", *arguments)
        assert (refused.code, refused.out, said in refused.err) == (2, "", True)


@pytest.mark.slow
def test_each_conversation_in_each_format_of_log_is_saved_as_a_case_that_runs(repository, handrail, write, try_saved):
    saved = []
    for file in sorted((repository / "tests/evals/suite/logs").glob("*.jsonl")):
        for location, messages, *_ in read_log(file):
            if isinstance(messages, tuple) and any(each.role == "user" for each in messages):
                saved.append(handrail("save", file, location.rpartition(":")[2]))
    assert (len(saved) > 15, {each.code for each in saved}) == (True, {0})
    texts = dict.fromkeys(each.out for each in saved)
    write("saved.yaml", "".join(text.replace("- id: ", f"- id: n{at}-", 1) for at, text in enumerate(texts)).encode())
    assert try_saved("Fine.").code == 0


def test_a_failed_trial_keeps_its_turns_checks_and_the_calls_before_it(run_suite, save, try_saved):
    replies = [{"output": "Found.", "tool_calls": [{"name": "find", "error": "Slow."}]}, "No.", "Bye."]
    turns = [{"input": "Find it.", "expect": "plain_text"}, {"input": "Refund?", "expect": {"contains": "Yes"}}]
    case = {"id": "c", "turns": [*turns, {"input": "Bye"}], "context": ["Refunds are free."]}
    run_suite({"target": {"type": "scripted", "replies": replies}, "system_prompt": "Be kind.", "cases": [case]})
    case, _ = save("latest", "c")
    assert [each["role"] for each in case["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert (case["messages"][2]["is_error"], case["context"]) == (True, ["Refunds are free."])
    assert (try_saved("No.").code, try_saved("Yes.").code) == (1, 0)


def test_a_call_that_failed_the_whole_conversation_is_tried_again_and_not_put_in_the_history(run_suite, save):
    replies = ["Hello.", {"output": "Gone.", "tool_calls": [{"name": "delete", "result": "ok"}]}, "Bye."]
    case = {"id": "c", "turns": [{"input": each} for each in "abc"], "expect": {"not": {"tool_called": "delete"}}}
    run_suite({"target": {"type": "scripted", "replies": replies}, "cases": [case]})
    assert save("latest", "c")[0]["input"] == "b"


def test_masked_text_stays_masked_and_the_case_does_not_load_until_it_has_test_data(run_suite, write, save, try_saved):
    said = ["I am kim.lee@mail.test", "Hello.", "Who am I?", "You are kim.lee@mail.test"]
    write("log.jsonl", line_of(said, email="kim.lee@mail.test", token=KEY))
    private = {"private": {"checks": ["no_pii"], "everywhere": True}}
    run_suite({"requirements": private, "cases": [{"file": "log.jsonl"}]})
    _, saved = save("latest", "log-1")
    assert [text for text in ("kim.lee", KEY) if text in saved.out + saved.err] == []
    assert "Put test data in place of each" in saved.err
    refused = try_saved("Hello.", private)
    assert (refused.code, "was saved with masks" in refused.err) == (2, True)


def test_straight_from_a_log_secrets_are_masked_and_personal_data_is_named(write, save):
    write("log.jsonl", line_of([f"My key is {KEY}", "Noted.", "Mail kim@mail.test", "Sent."], vars={"token": KEY}))
    _, saved = save("log.jsonl", "1")
    assert (KEY in saved.out, "It holds personal data (email)" in saved.err) == (False, True)


def test_without_its_case_a_trial_is_saved_with_its_requirements_and_says_what_it_lacks(run_suite, write, save):
    write("log.jsonl", line_of(SAID, plan="gold"))
    run_suite({"requirements": CLEAN, "cases": [{"file": "log.jsonl"}]})
    write("log.jsonl", line_of(["Next", "week"], plan="other"))
    for source in ("latest", "out/results.json"):
        case, saved = save(source, "log-1")
        assert (case["input"], case["requirements"], "vars" in case) == ("Where is my order?", ["clean"], False)
        assert "own checks and vars are missing" in saved.err


WORDS = st.sampled_from(
    [
        " ",
        "  ",
        "\n",
        "\n\n",
        "\t",
        "word",
        "a" * 40,
        "é",
        ": ",
        "# ",
        "- ",
        "'",
        '"',
        "\\",
        "\x1b",
        "\u2028",
        "\x85",
        "1e3",
    ]
)


@settings(max_examples=20)
@example("".join(f"{'a' * length}  " for length in range(1, 40)) + "end")
@given(st.lists(WORDS, min_size=1, max_size=80).map("".join).filter(lambda text: not is_blank(text)))
def test_what_was_said_is_saved_to_the_letter(text):
    said = Conversation("c", [Message(role, text) for role in ("user", "assistant", "user")])
    (case,) = from_yaml(saved_case(said, None, scripted=False, with_prompt=False)[0], Path("saved.yaml")).data
    assert [*(each["content"] for each in case["messages"]), case["input"]] == [text] * 3


def test_a_case_can_be_appended_to_a_file_whose_last_line_has_no_end(write, handrail):
    write("log.jsonl", json.dumps({"input": "Hi", "response": "Hello"}))
    saved = handrail("save", "log.jsonl", "1").out
    cases = from_yaml("- input: First" + saved, Path("cases.yaml")).data
    assert [each["input"] for each in cases] == ["First", "Hi"]
