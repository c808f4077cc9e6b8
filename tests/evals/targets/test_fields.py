"""Further fields of an endpoint's answer, from their mapping to the reports."""

import pytest
from servers import Server, Stream, sse

MAIL = "desk@shop.test"
ANSWER = {"text": "Sure.", "intent": "billing", "nlu": {"score": 0.93, "tags": ["a", "b"]}}
FIELDS = {"intent": "$.intent", "score": "$.nlu.score", "tags": "$.nlu.tags[*]"}


def on(name, check):
    return check | {"sees": f"fields.{name}"}


def suite(url, *expect, fields=FIELDS, case=None, **more):
    response = {"output": "$.text", "tool_calls": "$.calls", "fields": fields}
    target = {"type": "http", "url": url, "request": "{{ input }}", "response": response}
    return {"target": target, "cases": [(case or {"input": "Hi"}) | {"expect": expect}], **more}


@pytest.fixture
def run(run_suite):
    def run(answer, *expect, options=(), **keys):
        with Server(answer if callable(answer) else lambda _: answer) as server:
            return run_suite(suite(server.url, *expect, **keys), *options)

    return run


def outcomes(finished):
    return [verdict["outcome"] for verdict in finished.verdicts]


def test_a_check_reads_the_field_that_it_sees(run):
    expect = [
        on("intent", {"equals": "billing"}),
        on("intent", {"not": {"equals": "billing"}}),
        {"not": on("intent", {"contains": "Sure"})},
        on("score", {"json_path": {"path": "$", "min": 0.95}}),
        on("tags", {"json_path": {"path": "$", "equals": ["a", "b"]}}),
        {"any_of": [on("intent", {"equals": "sales"}), {"equals": "Sure."}]},
    ]
    assert outcomes(run(ANSWER, *expect)) == ["pass", "fail", "pass", "fail", "pass", "pass"]


@pytest.mark.parametrize("answer", [{"text": "Sure."}, {"text": "Sure.", "intent": None}])
def test_a_field_that_is_absent_passes_nothing(run, answer):
    ban = {"not": {"equals": "refund"}}
    finished = run(answer, on("intent", ban), {"not": on("intent", {"equals": "refund"})}, on("intent", {"no_pii": {}}))
    assert {(each["outcome"], each["reason"]) for each in finished.verdicts} == {
        ("error", "the answer had nothing for fields.intent")
    }


def test_each_turns_field_is_checked_even_where_it_has_no_text(run):
    answers = [{"intent": "refund", "calls": [{"name": "pay"}]}, ANSWER]
    case = {"turns": [{"input": "a"}, {"input": "b", "expect": [on("intent", {"equals": "billing"})]}]}
    finished = run(lambda request: answers[request.number - 1], on("intent", {"not": {"equals": "refund"}}), case=case)
    assert [(each["turn"], each["outcome"]) for each in finished.verdicts] == [(2, "pass"), (1, "fail"), (2, "pass")]


@pytest.mark.parametrize(
    ("values", "cumulative", "expected"),
    [
        (["billing", "billing"], False, ["pass", "pass"]),
        ([MAIL, "billing"], False, ["error", "fail"]),
        ([MAIL, "billing"], True, ["pass", "fail"]),
        (["desk@sh", "op.test"], False, ["error", "fail"]),
    ],
)
def test_a_field_that_changes_in_a_stream_has_no_value_unless_the_last_counts(run, values, cumulative, expected):
    answer = Stream(sse({"text": "Sure."}, *({"intent": each} for each in values)))
    fields = {"intent": {"path": "$.intent", "cumulative": cumulative}}
    assert outcomes(run(answer, on("intent", {"equals": "billing"}), "no_pii", fields=fields)) == expected


def test_a_users_own_check_gets_the_fields_as_data(run, write):
    code = "def sure(reply, name):\n    return Verdict.of(reply.fields[name] > 0.9, 'sure')"
    write("own.py", f"from handrail import Verdict\n{code}")
    expect = [{"python": {"function": "own.py:sure", "parameters": {"name": name}}} for name in ("score", "scor")]
    assert outcomes(run(ANSWER, *expect)) == ["pass", "error"]


@pytest.mark.parametrize("check", ["no_pii", on("note", {"no_pii": {}})])
def test_what_is_found_in_a_field_is_masked_wherever_it_is_kept(run, tmp_path, check):
    answer = {"text": "Sure.", "note": f'Say "hi"\nto {MAIL}', "password": "tr0ub4dor-horse"}
    finished = run(
        answer, check, fields={"note": "$.note", "password": "$.password"}, options=["--formats", "html,json"]
    )
    assert outcomes(finished) == ["fail"]
    kept = finished.out.encode() + b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"fields.note" in kept
    assert (MAIL.encode() in kept, b"tr0ub4dor" in kept) == (False, False)


def test_reports_show_the_field_that_failed(run, tmp_path):
    finished = run(ANSWER, on("intent", {"equals": "sales"}), options=["--formats", "html,json"])
    assert '(fields.intent) intent: "billing"' in finished.text
    page = (tmp_path / "out/report.html").read_text()
    assert "intent: <mark>&#34;billing&#34;</mark>" in page
    assert "score: 0.93" in page


@pytest.mark.parametrize(("intent", "expected"), [("billing", "pass"), (MAIL, "error")])
def test_fields_are_scored_again_from_the_store_but_do_not_pass_once_masked(run, write, handrail, intent, expected):
    first = run(ANSWER | {"intent": intent}, "no_pii").results["run"]
    checks = [on("intent", {"not": {"contains": "desk"}}), on("tags", {"contains": "c"}), on("new", {"equals": "a"})]
    write("suite.yaml", suite("http://127.0.0.1:9", *checks, fields=FIELDS | {"new": "$.new"}))
    assert outcomes(handrail("rescore", first, "suite.yaml", "--out", "out")) == [expected, "fail", "error"]


def test_a_guard_that_replaces_the_reply_does_not_hide_its_fields(run, write):
    write("policy.yaml", {"guards": {"pii": {"check": "no_pii"}}})
    finished = run(ANSWER | {"text": MAIL}, on("intent", {"equals": "billing"}), policy="policy.yaml")
    assert outcomes(finished) == ["pass"]


CHECK = {"any_of": [{"not": on("intnet", {"equals": "a"})}]}


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (suite("http://bot.test", CHECK), 'on "fields.intnet", which its target does not map. Did you mean "intent"?'),
        (suite("http://bot.test", CHECK, fields={}), 'Add it under "response.fields"'),
        (suite("", CHECK) | {"target": {"type": "scripted", "default": "Hi"}}, "of an http target"),
        (suite("http://bot.test", "no_pii", requirements={"a": {"checks": [CHECK], "everywhere": True}}), "not map"),
        (suite("http://bot.test", CHECK, case={"messages": [{"role": "assistant", "content": "Hi"}]}), "but no input"),
        (suite("http://bot.test", on("intent", {"max_tokens": 3})), "since it reads no text"),
        (suite("http://bot.test", on("intent", {"not": {"equals": "a", "sees": "raw"}})), "would hide the reply"),
        (suite("http://bot.test", {"equals": "a", "sees": "intent"}), 'cannot see "intent"'),
        (suite("http://bot.test", "no_pii", policy="policy.yaml"), 'cannot see "fields.intnet"'),
    ],
)
def test_a_check_on_a_field_that_cannot_come_is_refused_at_load(run_suite, write, given, complaint):
    write("policy.yaml", {"guards": {"intent": {"check": CHECK}}})
    finished = run_suite(given)
    assert finished.code == 2
    assert complaint in " ".join(finished.err.split())
