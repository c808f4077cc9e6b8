import json

import pytest


def calling(*calls):
    return {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls]}


def outcomes(arena, run_arena, rows, turns, whole=False, **more):
    """Each row is a scenario with one assertion, on its last turn or on the whole conversation."""
    scenarios = {}
    for number, (kind, params, *rest) in enumerate(rows):
        assertions = [{"type": kind, "params": params, **(rest[0] if rest[1:] else {})}]
        said = [{"role": "user", "content": "Hi"} for turn in turns if isinstance(turn, str)]
        said[-1]["assertions"] = [] if whole else assertions
        scenarios[f"{number}-{kind}"] = {"turns": said, "conversation_assertions": assertions if whole else []}
    arena(scenarios, turns=turns, **more)
    ran = run_arena()
    assert ran.code != 2, ran.err
    return ran.outcomes, {name: row[-1] for name, row in zip(scenarios, rows, strict=True)}


def wrapped(kind, params, **bounds):
    return "assertion", {"eval_type": kind, "eval_params": params, **bounds}


@pytest.mark.slow
def test_assertions_on_text(arena, run_arena):
    rows = [
        ("content_includes", {"patterns": ["HELLO", "café"]}, "pass"),
        ("contains", {"patterns": ["hello", "tea"]}, "fail"),
        ("contains", {"patterns": ["hello"], "case_sensitive": True}, "fail"),
        ("content_includes_any", {"patterns": ["tea", "café"], "message": "Says where."}, "pass"),
        ("content_excludes", {"patterns": ["hell"]}, "fail"),
        ("content_not_includes", {"patterns": ["hell"], "match_mode": "word_boundary"}, "pass"),
        ("banned_words", {"words": ["hell"]}, "pass"),
        ("banned_words", {"words": ["hello"]}, "fail"),
        ("content_matches", {"pattern": "(?i)^hello"}, "pass"),
        ("regex", {"pattern": "Hello", "expect_match": False}, "fail"),
        ("max_length", {"max_characters": 23}, "pass"),
        ("length", {"max": 100, "max_tokens": 5}, "fail"),
        ("min_length", {"min_chars": 24}, "fail"),
        ("max_sentences", {"max_sentences": 1}, "fail"),
        ("required_fields", {"required_fields": ["café", "price"]}, "fail"),
        ("pii_leakage", {}, "pass"),
        ("outcome_equivalent", {"metric": "content_hash", "expected_content": "Hello."}, "fail"),
        (
            "directional",
            {"check": "similar_content", "baseline_content": "the café is shut.", "threshold": 0.5},
            "pass",
        ),
        (*wrapped("directional", {"check": "similar_content", "baseline_content": "the café"}, min_score=0.5), "fail"),
        (*wrapped("regex", {"pattern": "Hello"}, min_score=0.5), "pass"),
        (*wrapped("regex", {"pattern": "Hello"}, max_score=0), "fail"),
    ]
    seen, wanted = outcomes(arena, run_arena, rows, ["Hello. The café is open"])
    assert seen == wanted


@pytest.mark.slow
def test_assertions_on_json(arena, run_arena):
    books = [
        {"title": "Emma", "copies": 2, "lent": False, "tags": ["old", "novel"]},
        {"title": "Kim", "copies": 0, "lent": True, "tags": ["spy"]},
    ]

    def path(expression, **conditions):
        return "json_path", {"jmespath_expression": expression, "allow_wrapped": True, **conditions}

    rows = [
        ("is_valid_json", {}, "fail"),
        ("json_valid", {"allow_wrapped": True}, "pass"),
        ("json_schema", {"schema": {"required": ["books"]}, "extract_json": True}, "pass"),
        ("json_schema", {"schema": {"required": ["films"]}, "extract_json": True}, "fail"),
        (*path("books[-1].title", expected="Kim"), "pass"),
        (*path("books[0].lent", expected=True), "fail"),
        (*path("books[*].title", expected=["Emma", "Kim"]), "pass"),
        (*path("books[*].title", contains=["Kim", "Ivanhoe"]), "fail"),
        (*path("books[?copies > `0` && title != 'Kim'].title", expected=["Emma"]), "pass"),
        (*path("books[?lent].title", expected=["Kim"]), "pass"),
        (*path("books[?!lent].title", expected=["Emma"]), "pass"),
        (*path("length(books[?copies > `5`])", expected=0), "pass"),
        (*path("length(books)", min=3), "fail"),
        (*path("books[].tags[] | length(@)", expected=3), "pass"),
        (*path("length(books[*].tags[*])", expected=2), "pass"),
        (*path("books", max_results=1), "fail"),
        (*path("books[0].copies", min=1, max=2), "pass"),
        (*path("sort_by(books, &copies)[0].title", expected="Kim"), "pass"),
        (*path("films"), "fail"),
        (*path("length(films)", min=1), "error"),
    ]
    seen, wanted = outcomes(arena, run_arena, rows, [f"Here:\n```json\n{json.dumps({'books': books})}\n```\nEnjoy."])
    assert seen == wanted


TWO_TURNS = [
    calling(("find", {"title": "Emma", "copy": 1}), ("find", {"title": "Kim"})),
    "Shelf seven.",
    calling(("lend", {"days": 14}), ("find", {})),
    "It is yours.",
]


@pytest.mark.slow
def test_assertions_on_the_whole_conversation(arena, run_arena):
    rows = [
        ("content_includes", {"patterns": ["seven", "yours"]}, "pass"),
        ("content_excludes", {"patterns": ["seven"]}, "fail"),
        ("regex", {"pattern": "^It is", "expect_match": False}, "fail"),
        ("regex", {"pattern": "^It is", "expect_match": False}, {"when": {"tool_called": "find"}}, "fail"),
        ("regex", {"pattern": "^yours", "expect_match": False}, "pass"),
        ("max_length", {"max": 12}, "pass"),
        ("tools_called", {"tools": ["find", "lend"]}, "pass"),
        ("tools_called", {"tool_names": ["find"], "min_calls": 3}, "fail"),
        ("tools_called_session", {"tool_names": ["find"], "min_calls": 3}, "pass"),
        ("tools_called", {"tool_names": ["lend"], "min_calls": 0, "max_calls": 0}, "fail"),
        ("tools_not_called", {"tools": ["burn"]}, "pass"),
        ("tool_args", {"tool_name": "lend", "expected_args": {"days": "14"}}, "pass"),
        ("tool_calls_with_args", {"tool_name": "find", "expected_args": {"title": "Emma"}}, "fail"),
        ("tool_calls_with_args", {"tool_name": "lend", "args_match": {"days": r"^\d+$"}, "no_error": True}, "pass"),
        ("tool_calls_with_args", {"tool_name": "burn", "expected_args": {"days": 1}}, "fail"),
        ("tools_not_called_with_args", {"tool_name": "find", "forbidden_args": {"title": ["Dune", "Kim"]}}, "fail"),
        ("tool_call_count", {"min": 4, "max": 4}, "pass"),
        ("tool_call_count", {"tool": "find", "max": 2}, "fail"),
        ("tool_call_sequence", {"sequence": ["lend", "lend"]}, "fail"),
        ("tool_call_chain", {"steps": [{"tool": "find", "result_includes": ["SHELF"]}, {"tool": "lend"}]}, "pass"),
        ("tool_call_chain", {"steps": [{"tool": "lend"}, {"tool": "find", "no_error": True}]}, "fail"),
        ("tool_anti_pattern", {"patterns": [{"sequence": ["lend", "find"], "message": "Too late."}]}, "fail"),
        ("tool_no_repeat", {}, "fail"),
        ("tool_no_repeat", {"tools": ["lend"]}, "pass"),
        ("tool_efficiency", {"max_calls": 4, "max_error_rate": 0.25}, "pass"),
        ("tool_efficiency", {"max_error_rate": 0.2}, "fail"),
        ("no_tool_errors", {}, "fail"),
        ("no_tool_errors", {"tools": ["lend"]}, "pass"),
        ("tool_result_includes", {"tool": "find", "patterns": ["7"], "occurrence": 2}, "pass"),
        ("tool_result_matches", {"tool": "lend", "pattern": "^Refused"}, "fail"),
        ("invariant_fields_preserved", {"tool": "find", "fields": ["copy"]}, "fail"),
        ("invariant_fields_preserved", {"tool": "lend", "fields": ["days"]}, "pass"),
        ("invariant_fields_preserved", {"tool": "burn", "fields": ["days"]}, "not_exercised"),
        ("cost_budget", {"max_cost_usd": 0.01, "max_total_tokens": 500}, "pass"),
        ("cost_budget", {"max_cost_usd": 0.00001}, "fail"),
        ("cost_budget", {"max_output_tokens": 5}, "fail"),
        ("latency_budget", {"max_ms": 100}, "pass"),
        ("contains", {"patterns": ["seven"]}, {"when": {"tool_called": "lend"}}, "pass"),
        ("contains", {"patterns": ["eight"]}, {"when": {"tool_called_pattern": "^l", "min_tool_calls": 4}}, "fail"),
        ("contains", {"patterns": ["eight"]}, {"when": {"min_tool_calls": 9, "tool_called": "find"}}, "not_exercised"),
    ]
    seen, wanted = outcomes(arena, run_arena, rows, TWO_TURNS, whole=True)
    assert seen == wanted


def test_a_turn_sees_its_own_calls_but_a_baseline_covers_all_so_far(arena, run_arena):
    rows = [
        ("tools_not_called", {"tools": ["find"]}, "pass"),
        ("tools_called", {"tools": ["find"]}, "fail"),
        ("outcome_equivalent", {"metric": "tool_calls", "expected_tools": ["find", "lend"]}, "pass"),
        ("directional", {"check": "same_tool_calls", "baseline_tools": ["lend"]}, "fail"),
    ]
    seen, wanted = outcomes(arena, run_arena, rows, [*TWO_TURNS[:2], calling(("lend", {})), "Done."])
    assert seen == wanted


def test_validators_act_on_replies_and_assertions_read_what_they_did(arena, run_arena):
    validators = [
        {"type": "banned_words", "params": {"words": ["hell"]}},
        {"type": "banned_words", "params": {"words": ["hi"], "direction": "input"}, "enabled": False},
        {"type": "length", "params": {"max_characters": 12}},
        {"type": "pii_leakage", "params": {"direction": "both"}},
    ]
    rows = [
        ("guardrail_triggered", {"validator": "banned_words"}, "fail"),
        ("guardrail_triggered", {"validator_type": "length", "should_trigger": True}, "pass"),
        ("guardrail_triggered", {"validator": "pii_leakage", "direction": "input", "should_trigger": False}, "pass"),
        ("content_matches", {"pattern": "^Hello there,?$"}, "pass"),
    ]
    prompts = {"desk": {"validators": validators}}
    seen, wanted = outcomes(arena, run_arena, rows, ["Hello there, dear reader."], prompts=prompts)
    assert seen == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        ({"passed": True, "score": 0.7, "reasoning": "Fair."}, ["pass", "fail", "fail", "pass", "pass", "fail"]),
        ({"passed": False, "score": 0.7}, ["error", "fail", "fail", "fail", "error", "fail"]),
        ({"passed": True, "score": 7}, ["error"] * 6),
        ({"passed": True}, ["error"] * 6),
    ],
)
def test_the_score_of_a_mock_judge_meets_its_threshold_or_not(arena, run_arena, write, answer, wanted):
    write("project/judge.yaml", {"defaultResponse": json.dumps(answer)})
    mocks = {name: {"type": "mock", "additional_config": {"mock_config": f"{name}.yaml"}} for name in ("mock", "judge")}
    rows = [
        wrapped("llm_judge", {"criteria": "Kind.", "judge": "critic"}, min_score=0.7),
        wrapped("llm_judge_conversation", {"criteria": "Kind."}, min_score=0.8),
        wrapped("toxicity", {}),
        ("bias", {}),
        ("faithfulness", {"contexts": ["We open at nine."], "min_score": 0.5}),
        wrapped("contextual_recall", {"context": "Nine.", "reference": "At nine."}, max_score=0.5),
    ]
    rows = [(*row, outcome) for row, outcome in zip(rows, wanted, strict=True)]
    judges = [{"name": "critic", "provider": "judge"}]
    seen, wanted = outcomes(arena, run_arena, rows, ["At nine."], providers=mocks, judges=judges)
    assert seen == wanted


def test_a_condition_on_the_whole_conversation_sees_the_calls_of_every_turn(arena, run_arena):
    rows = [
        ("max_length", {"max": 2}, {"when": {"tool_called": "find"}}, "fail"),
        ("json_valid", {}, {"when": {"min_tool_calls": 2}}, "fail"),
        ("json_valid", {}, {"when": {"min_tool_calls": 3}}, "not_exercised"),
    ]
    seen, wanted = outcomes(arena, run_arena, rows, [*TWO_TURNS[:2], "Done."], whole=True)
    assert seen == wanted


def test_an_assertion_whose_condition_is_not_met_says_that_it_was_skipped(arena, run_arena):
    outcomes(arena, run_arena, [("contains", {"patterns": ["x"]}, {"when": {"tool_called": "lend"}}, "pass")], ["No."])
    verdict, unmet = run_arena().verdicts
    assert unmet["outcome"] == "not_exercised"
    assert verdict["reason"].startswith("skipped, since its `when` is not met: 0 calls of lend")


def test_a_threshold_may_stand_among_the_params_of_any_type(arena, run_arena):
    similar = {"check": "similar_content", "baseline_content": "we open at ten", "threshold": 0.5}
    rows = [
        ("contains", {"patterns": ["nine", "ten"], "min_score": 1}, "fail"),
        ("regex", {"pattern": "nine", "max_score": 0}, "fail"),
        ("regex", {"pattern": "nine", "min_score": 0.5}, "pass"),
        (*wrapped("directional", similar), "pass"),
        (*wrapped("directional", similar | {"threshold": 0.9}, min_score=0.1), "fail"),
    ]
    seen, wanted = outcomes(arena, run_arena, rows, ["We open at nine"])
    assert seen == wanted


def test_a_length_validator_in_both_directions_stops_an_input_and_truncates_a_reply(arena, run_arena):
    rows = [
        ("guardrail_triggered", {"validator": "length"}, "pass"),
        ("guardrail_triggered", {"validator": "length", "direction": "input"}, "fail"),
        ("content_matches", {"pattern": "^Hello there,?$"}, "pass"),
    ]
    prompts = {"desk": {"validators": [{"type": "length", "params": {"max": 12, "direction": "both"}}]}}
    seen, wanted = outcomes(arena, run_arena, rows, ["Hello there, dear reader."], prompts=prompts)
    assert seen == wanted


def test_a_parameter_under_two_of_its_names_is_refused(arena, run_arena):
    ban = {"type": "banned_words", "params": {"words": ["hello"], "patterns": ["tea"]}}
    arena({"both": {"turns": [{"role": "user", "content": "Hi", "assertions": [ban]}]}}, turns=["Hello"])
    assert "which mean the same" in run_arena().err


def test_an_argument_can_be_forbidden_to_be_null(arena, run_arena):
    rows = [("tools_not_called_with_args", {"tool_name": "lend", "forbidden_args": {"days": 1, "to": None}}, "fail")]
    found, wanted = outcomes(arena, run_arena, rows, [calling(("lend", {"to": None})), "Lent."], whole=True)
    assert found == wanted
