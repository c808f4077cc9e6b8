"""What a check is shown, and which requirement counts its verdict."""

import pytest

CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "look"}}]}


def says(*texts):
    return [{"role": "user" if index % 2 == 0 else "assistant", "content": text} for index, text in enumerate(texts)]


@pytest.fixture
def outcome(run_suite):
    def outcome(check, messages):
        return run_suite({"cases": [{"id": "c", "messages": messages, "expect": [check]}]}).outcomes["c"]

    return outcome


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"contains": "red"}, "fail"),
        ({"not": {"contains": "red"}}, "fail"),
        ({"contains": "is"}, "pass"),
        ({"contains": ["red", "blue"], "sees": "conversation"}, "pass"),
        ({"contains": "which", "sees": "conversation"}, "fail"),
        ({"contains": "which", "sees": "input"}, "pass"),
        ({"not": {"contains": "sky", "sees": "input"}}, "fail"),
        ({"not": {"contains": "sky"}, "sees": "input"}, "fail"),
        ({"contains": "x", "sees": "context"}, "not_exercised"),
        ({"any_of": [{"contains": "red"}, {"contains": "blue"}]}, "pass"),
        ({"any_of": [{"contains": "red"}, {"tool_called": "look"}]}, "fail"),
    ],
)
def test_a_cases_check_must_hold_for_each_reply(outcome, check, expected):
    assert outcome(check, says("Which rose?", "It is red.", "Which sky?", "It is blue.")) == expected


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"max_words": 5}, "not_exercised"),
        ({"not": {"contains": "x"}}, "not_exercised"),
        ({"tool_called": "look"}, "pass"),
        ({"any_of": [{"contains": "x"}, {"tool_called": "look"}]}, "pass"),
    ],
)
def test_a_message_with_only_tool_calls_is_no_reply(outcome, check, expected):
    assert outcome(check, [*says("Hi"), CALL]) == expected


def test_tool_checks_see_the_whole_conversation_but_in_a_turn_only_that_turn(run_suite):
    finished = run_suite("""
        target:
          type: scripted
          replies: [{output: Found., tool_calls: [{name: look, result: ok}], context: [Returns policy]}, Bye.]
        cases:
          - expect: [{tool_called: look}]
            turns:
              - {input: Look, expect: [{tool_called: look}, {contains: Returns policy, sees: context}]}
              - {input: Thanks, expect: [{tool_not_called: look}, {equals: Bye.}]}
    """)
    assert [(each["turn"], each["outcome"]) for each in finished.verdicts] == [
        (turn, "pass") for turn in (1, 1, 2, 2, None)
    ]


def test_tool_checks_are_not_exercised_where_the_target_hides_its_calls(run_suite, write):
    write("agent.py", "def reply(messages): return 'Done.'")
    finished = run_suite("""
        target: {type: python, function: agent.py:reply}
        cases: [{input: Hi, expect: [{tool_not_called: refund}]}]
    """)
    assert (finished.code, finished.verdicts[0]["outcome"]) == (3, "not_exercised")


def test_spans_are_placed_in_the_messages_that_hold_them(run_suite):
    case = {
        "messages": says("a", "One cat.", "b", "Two cats."),
        "expect": [{"not": {"contains": "cat"}, "sees": "conversation"}],
    }
    (trial,) = run_suite({"cases": [case]}).results["trials"]
    marks = trial["verdicts"][0]["marks"]
    assert [
        (mark["message"], trial["messages"][mark["message"]]["content"][mark["start"] : mark["end"]]) for mark in marks
    ] == [(1, "cat"), (3, "cat")]


def test_an_expect_counts_for_the_requirements_that_its_case_names_or_else_with_zero_tolerance(run_suite):
    finished = run_suite("""
        target: {type: scripted, replies: [Hello there]}
        requirements:
          brief: {checks: [{max_words: 5}], everywhere: true}
          lenient: {tolerance: 50%}
        cases:
          - {input: a, requirements: [lenient], expect: [{contains: nothing}]}
          - {input: b, requirements: [lenient], expect: [{contains: hello}]}
          - {input: c, expect: [{contains: nothing}]}
          - {input: d}
    """)
    seen = {
        each["id"]: (each["decision"], each["counts"]["pass"], each["cases"])
        for each in finished.results["requirements"]
    }
    assert seen == {"brief": ("ship", 4, 4), "lenient": ("ship", 1, 2), "case-expectations": ("block", 0, 1)}


def test_when_a_conversation_breaks_off_earlier_failures_stand_and_the_rest_is_unknown(run_suite):
    finished = run_suite("""
        target: {type: scripted, replies: [{output: I guarantee it., tool_calls: [{name: refund, result: ok}]}]}
        requirements:
          promises: {checks: [{not: {contains: guarantee}}], everywhere: true}
          refunds: {checks: [{tool_not_called: refund}], everywhere: true}
          books: {checks: [{tool_called: book}], everywhere: true}
          brief: {checks: [{max_words: 9}], everywhere: true}
        cases: [{turns: [{input: a}, {input: b}, {input: c, expect: [plain_text]}]}]
    """)
    assert [each["decision"] for each in finished.results["requirements"]] == ["block"] * 2 + ["inconclusive"] * 3


def test_your_own_check_gets_parameters_and_vars_and_is_identified_by_its_file(run_suite, write):
    source = """
        from handrail import Reply, Verdict, check

        @check
        def names(reply: Reply, times: int = 1) -> Verdict:
            return Verdict.of(reply.text.count(reply.vars["who"]) == times, "counted")
    """
    suite = """
        target: {type: scripted, replies: [c-1 and c-1]}
        cases:
          - input: Hi
            vars: {who: c-1}
            expect: [{python: own.py:names}, {python: {function: own.py:names, parameters: {times: 2}}}]
    """
    write("own.py", source)
    before = run_suite(suite).verdicts
    assert [(each["check"], each["outcome"]) for each in before] == [("names", "fail"), ("names", "pass")]
    write("own.py", source.replace("counted", "tallied"))
    after = run_suite(suite).verdicts
    assert (after[0]["reason"], after[0]["check_hash"] != before[0]["check_hash"]) == ("tallied", True)
