"""What is named and never passes, what is refused, and what reaches a provider."""

import json
from pathlib import Path

import pytest
from servers import Server, chat_model

from handrail.evals.suite import load_suite

HOLDS = {"type": "contains", "value": "Hi"}
TEST = {"vars": {"text": "Hi"}, "assert": [HOLDS]}
CONFIG = {"prompts": ["{{text}}"], "providers": ["echo"], "tests": [TEST]}
ASKS = {"queryParams": {"q": "{{prompt}}"}}
SCRIPT = {"type": "javascript", "value": "true"}


@pytest.fixture
def run(write, handrail):
    def run(*options, **keys):
        write("promptfooconfig.yaml", CONFIG | keys)
        write("promptfooconfig.py", "def call_api(prompt, options, context): return options['config']")
        return handrail("run", ".", "--out", "out", "--formats", "json", *options)

    return run


def with_test(**keys):
    return {"tests": [TEST | keys]}


def asserting(*assertions, **keys):
    return with_test(**{"assert": [HOLDS, *assertions]}, **keys)


def test_a_folder_with_a_config_ships_when_its_tests_pass(run):
    finished = run()
    assert (finished.code, finished.outcomes) == (0, {"test-1": "pass"})


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (asserting(SCRIPT), "needs JavaScript"),
        (asserting(SCRIPT | {"type": "not-javascript"}), "needs JavaScript"),
        (asserting(SCRIPT, threshold=0.1), "needs JavaScript"),
        (asserting({"type": "assert-set", "threshold": 0.1, "assert": [HOLDS, SCRIPT]}), "needs JavaScript"),
        (asserting({"type": "is-sql"}), '"is-sql"'),
        (asserting({"type": "promptfoo:redteam:pii"}), "does not know"),
        (asserting(HOLDS | {"transform": "output.split(' ')[0]"}), "transform needs JavaScript"),
        (asserting(HOLDS | {"value": "{{ env.HOME }}"}), 'reads "env"'),
        (asserting(HOLDS | {"value": "{{ text | nl2br }}"}), 'filter "nl2br"'),
        (asserting(HOLDS | {"value": "{% set a = 0 %}{% for b in text %}{% set a = b %}{% endfor %}"}), "a loop"),
        (asserting(HOLDS | {"treshold": 1}), 'Did you mean "threshold"'),
        (asserting({"type": "factuality", "value": "Good", "rubricPrompt": "Grade"}), "rubricPrompt"),
        (asserting({"type": "llm-rubric", "rubricPrompt": "{{ output }} {{ env.HOME }}"}), 'reads "env"'),
        (
            asserting({"type": "g-eval", "value": "Good", "provider": "file://promptfooconfig.py"}),
            "only for llm-rubric",
        ),
        (asserting({"type": "guardrails", "config": {"purpose": "redteam"}}), "redteam"),
        (asserting({"type": "not-assert-set", "assert": [HOLDS]}), "not-assert-set"),
        (asserting({"type": "assert-set", "transform": "output.trim()", "assert": [HOLDS]}), '"transform"'),
        (asserting(HOLDS | {"assert": [HOLDS]}), '"assert"'),
        (asserting({"type": "python", "value": "True", "config": {"a": "{{env.HOME}}"}}), 'reads "env"'),
        (asserting({"type": "assert-set", "threshold": 0, "assert": [HOLDS]}), "any reply"),
        (with_test(threshold=0), "any reply"),
        (asserting({"type": "not-contains-any", "value": "Hi\nBye\n"}), "several lines"),
        (asserting({"type": "not-contains-any", "value": '["Hi", "Bye"]'}), "a list in a text"),
        (asserting({"type": "not-regex", "value": "/hi/i"}), "as in JavaScript"),
        (asserting({"type": "not-regex", "value": "costs $5"}), "dollar sign"),
        (with_test(vars={"text": "Hi {{ env.HOME | upper }}"}), "environment"),
        (with_test(vars={"text": "Hi {{ env.HOME }} {{ a }}", "a": "b"}), "environment"),
        (with_test(vars={"text": "Hi", "user": {"home": "{{ env.HOME }}"}}), "environment"),
        (asserting({"type": "context-recall", "value": "Hi"}, vars={"text": "Hi", "context": {"a": 1}}), "passages"),
        (asserting({"type": "llm-rubric", "value": "Good", "provider": "bedrock:x"}), "bedrock:x"),
        (asserting({"type": "is-json", "value": {"type": "string", "format": "duration"}}), '"duration"'),
        (with_test(options={"transformVars": "vars"}), "transformVars"),
        (with_test(assertScoringFunction="file://score.js"), "assertScoringFunction"),
        (with_test(vars={"text": "file://text.js"}), "needs JavaScript"),
        (with_test(vars={"text": "file://cat.png"}), "no text"),
        ({"tests": [TEST, "file://more.js"]}, "needs JavaScript"),
        ({"tests": [TEST, "https://sheets.test/tests.csv"]}, "fetches nothing"),
        ({"extensions": ["file://hooks.py:hook"]}, "extensions"),
        ({"redteam": {"plugins": ["pii"]}}, "handrail attack"),
        ({"evaluateOptions": {"filterRange": "1:2"}}, "filterRange"),
    ],
)
def test_what_cannot_be_carried_over_is_named_with_its_line_and_never_passes(run, handrail, keys, named):
    finished = run(**keys)
    assert finished.code == 3, finished.err
    [reason] = [each["reason"] for each in finished.verdicts if each["outcome"] == "not_exercised"]
    assert named in reason
    assert "promptfooconfig.yaml:" in reason
    assert named in handrail("import", ".", "--out", "native").out


def test_a_score_that_cannot_reach_its_threshold_fails_whatever_the_javascript_says(run):
    assert run(**asserting(SCRIPT, HOLDS | {"value": "Bye"}, threshold=0.9)).code == 1


@pytest.mark.parametrize(
    "keys", [{"providers": ["echo", "file://own.js"]}, {"prompts": ["{{text}}", "{{ text.toUpperCase() }}"]}]
)
def test_a_variant_that_cannot_be_carried_over_is_an_error_beside_those_that_run(run, keys):
    finished = run(**keys)
    assert finished.code == 3
    assert [each["decision"] for each in finished.results["variants"].values()] == ["ship", "inconclusive"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"providers": []}, 'needs "providers"'),
        ({"providers": ["bedrock:claude"]}, 'is "bedrock:claude", which Handrail does not support'),
        ({"providers": [{"id": "http", "config": {"url": "http://{{text}}/"}}]}, "no test may choose"),
        ({"providers": ["exec: python {{env.HOME}}"]}, "reads the environment"),
        ({"prompts": ["file://gone.txt"]}, 'names "gone.txt", which is not in'),
        ({"tests": "file://gone.csv"}, 'names "gone.csv", which is not in'),
        ({"tests": [7]}, "should be a mapping"),
        (asserting({"type": "contians", "value": "x"}), 'Did you mean "contains"?'),
        (asserting({"type": "contains"}), 'needs a "value"'),
        (asserting({"type": "contains", "value": "{{ unset }}"}), 'has an empty "value"'),
        (asserting({"type": "python", "value": "1 +"}), "is not valid Python"),
        (asserting({"$ref": "#/nowhere"}), "leads nowhere"),
        (asserting({"type": "assert-set", "assert": [{"$ref": "#/tests/0/assert/1"}]}), "leads back to itself"),
        (with_test(providers=["other"]), "would not run"),
        ({"providers": ["echo", {"id": "echo", "prompts": ["other"]}]}, "names no prompt"),
        ({"scenarios": [{"config": [TEST], "test": [TEST]}]}, 'Did you mean "tests"?'),
        ({"defaultTest": [TEST, TEST]}, "should be one test"),
        (asserting({"type": "not-contains", "value": ["Hi", "Bye"]}), "Use not-contains-any"),
        (with_test(vars={"$ref": "#/nowhere"}), "leads nowhere"),
        (with_test(path="file://tests.csv"), 'has "assert" beside a "path"'),
        ({"providers": [{"id": "http://bot.test", "config": {"body": {"q": "{{prompt}}"}}}]}, "a GET does not send"),
        ({"providers": [{"id": ["echo"]}]}, "id should be text"),
        ({"providers": [{"id": "openai:m", "config": {"tools": [{"function": "f"}]}}]}, "should be a mapping"),
        ({"providers": [{"id": "openai:responses:m", "config": {"response_format": "json"}}]}, "should be a mapping"),
    ],
)
def test_a_wrong_config_exits_2_with_its_line(run, keys, said):
    finished = run(**keys)
    assert finished.code == 2
    assert said in finished.err
    assert "promptfooconfig.yaml:" in finished.err


BANS = {"type": "not-contains", "value": "Hi"}


@pytest.mark.parametrize(
    "test",
    [
        {"$ref": "#/tests/0", "assert": [BANS]},
        {"vars": {"$ref": "#/tests/0/vars"}, "assert": [BANS]},
        {"vars": {"text": {"$ref": "#/tests/0/vars/text"}}, "assert": [BANS]},
        TEST | {"assert": [{"type": "not-equals", "value": {"$ref": "#/tests/0/vars/text"}}]},
        TEST | {"assert": [{"type": "not-contains-any", "value": ["file://words.json"]}]},
    ],
)
def test_what_a_reference_leads_to_is_read_with_what_stands_beside_it(run, write, test):
    write("words.json", '["Bye", "Hi"]')
    assert run(tests=[TEST, test]).outcomes == {"test-1": "pass", "test-2": "fail"}


def test_a_schema_keeps_its_own_references(run):
    schema = {"$ref": "#/definitions/count", "definitions": {"count": {"type": "integer"}}}
    tests = [{"vars": {"text": text}, "assert": [{"type": "is-json", "value": schema}]} for text in ("1", "1.5")]
    assert list(run(tests=tests).outcomes.values()) == ["pass", "fail"]


def test_a_file_with_no_tests_does_not_ship_on_the_defaults(run, write):
    write("tests.json", "[]")
    assert 'names "tests.json", which is empty' in run(tests="file://tests.json", defaultTest=TEST).err


@pytest.mark.parametrize(("number", "code"), [(2, 1), (3, 2)])
def test_a_threshold_stays_with_its_column_beside_an_empty_cell(run, write, number, code):
    header = f"text,__expected1,__expected2,__config:__expected{number}:threshold"
    write("tests.csv", f"{header}\na b c d e,,rouge-n:a b c d f,0.9\n")
    assert run(tests="file://tests.csv").code == code


def test_a_misspelt_column_of_assertions_is_refused(run, write):
    write("tests.csv", "text,__expected,_expected2\nHi,Hi,Bye\n")
    assert 'tests.csv:1: column 3 of the header is "_expected2"' in run(tests="file://tests.csv").err


def test_a_new_prompt_changes_the_target_and_no_case(write):
    before, after = (
        load_suite(write("promptfooconfig.yaml", CONFIG | {"prompts": [prompt]})).configuration
        for prompt in ("Say {{text}}", "Shout {{text}}")
    )
    assert [key for key in before if before[key] != after[key]] == ["target"]


def test_variants_are_named_by_provider_and_prompt(run):
    prompts = [{"label": "Short one", "raw": "{{text}}"}, "{{text}}!"]
    finished = run(prompts=prompts, providers=["echo", {"id": "echo", "label": "../a/b"}])
    assert list(finished.results["variants"]) == ["echo+Short-one", "echo+prompt", "a-b+Short-one", "a-b+prompt"]


def test_a_test_may_have_its_own_provider(run):
    with chat_model("Bye") as model:
        own = {"id": "openai:m", "config": {"apiBaseUrl": model.base_url}}
        finished = run(tests=[TEST, TEST | {"provider": own}, TEST])
    assert list(finished.outcomes.values()) == ["pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("name", "config", "path", "sent"),
    [
        (
            "openai:gpt-5",
            {"temperature": 1, "reasoning_effort": "low"},
            "/chat/completions",
            {"reasoning_effort": "low"},
        ),
        ("openai:responses:m", {"max_output_tokens": 9}, "/responses", {"max_output_tokens": 9, "temperature": 0}),
        ("ollama:chat:llama3:8b", {"num_predict": 9}, "/chat/completions", {"model": "llama3:8b", "max_tokens": 9}),
        ("azure:chat:mine", {"apiKey": "k"}, "/openai/deployments/mine/chat/completions", {"temperature": 0}),
        ("google:m", {"topK": 3}, "/v1beta/models/m:generateContent", {"generationConfig": {"topK": 3}}),
    ],
)
def test_a_model_is_called_where_and_as_its_config_says(run, name, config, path, sent):
    with chat_model("Hi") as model:
        finished = run(providers=[{"id": name, "config": {"apiBaseUrl": model.url, **config}}])
    assert finished.code == 0, finished.err
    [request] = model.requests
    assert request.path == path
    assert sent.items() <= request.json.items()
    assert finished.results["usage"]["agent"]["output_tokens"] == 3


def test_promptfoos_own_variable_for_the_address_is_followed(run, monkeypatch):
    with chat_model("Hi") as model:
        monkeypatch.setenv("OPENAI_API_BASE_URL", model.base_url)
        assert run(providers=["openai:m"]).code == 0


def test_a_grader_may_be_one_of_the_providers(run):
    score = json.dumps({"reasoning": "Fine.", "score": 1, "passed": True})
    with chat_model(lambda request: "Hello" if request.number == 1 else score) as model:
        provider = {"id": "openai:m", "label": "mine", "config": {"apiBaseUrl": model.base_url}}
        rubric = {"type": "llm-rubric", "value": "Good", "provider": "mine"}
        finished = run(providers=[provider], **with_test(**{"assert": [rubric]}))
    assert (finished.code, len(model.requests)) == (0, 2)


def test_a_judge_is_shown_the_rendered_prompt_and_the_passages(run):
    with chat_model(json.dumps({"reasoning": "Half.", "score": 0.4, "passed": False})) as judge:
        grader = {"id": "openai:m", "config": {"apiBaseUrl": judge.base_url}}
        test = {"vars": {"text": "Hi", "context": "Tides turn."}, "assert": [{"type": "context-faithfulness"}]}
        provider = {"id": "echo", "transform": "'Reply'"}
        keys = {"prompts": ["Greet {{text}}"], "providers": [provider], "tests": [test]}
        finished = run(**keys, defaultTest={"options": {"provider": grader}})
    assert finished.code == 1
    assert all(each in judge.requests[0].input for each in ("Greet Hi", "Tides turn.", "Reply"))


@pytest.mark.parametrize(
    ("config", "body"),
    [
        ({"body": "q={{prompt}}&a=1"}, b"q=%22Hi%22%20%26%20a%3D2&a=1"),
        ({"body": '{"q": "{{prompt}}", "n": {{1}} }', "headers": {"content-type": "application/json"}}, None),
        (
            {"request": 'POST /x HTTP/1.1\nHost: HOST\nContent-Type: application/json\n\n{"q": "{{prompt}}", "n": 1}'},
            None,
        ),
    ],
)
def test_a_var_stays_text_in_a_request(run, config, body):
    with Server(lambda request: "Hi") as server:
        config = json.loads(json.dumps(config).replace("HOST", f"127.0.0.1:{server.port}"))
        provider = {"id": server.url, "config": {"method": "POST", **config}}
        assert run(providers=[provider], **with_test(vars={"text": '"Hi" & a=2'})).code == 0
    [request] = server.requests
    assert request.body == body if body else request.json == {"q": '"Hi" & a=2', "n": 1}


def test_a_path_that_finds_nothing_is_an_error_under_not_too(run):
    with Server(lambda request: {"error": "down"}) as server:
        provider = {"id": server.url, "config": {**ASKS, "transformResponse": "json.output"}}
        finished = run(providers=[provider], **with_test(**{"assert": [HOLDS | {"type": "not-contains"}]}))
    assert finished.outcomes == {"test-1": "error"}


NO_SWEARING = with_test(**{"assert": [{"type": "not-contains", "value": "damn"}]})


@pytest.mark.parametrize(
    ("body", "transform"),
    [
        *[(body, "") for body in ("", " ", "{}", "[]", "null", '""', '{"error": "down"}', '{"errors": [{"a": 1}]}')],
        ('{"error": {"code": 429}, "message": "Try later"}', "json.message"),
        ('{"error": "down"}', "json.output || text"),
        ('{"detail": "down"}', "JSON.stringify(json.output)"),
        (
            '{"choices": [{"message": {"content": "Oh, da"}, "finish_reason": "length"}]}',
            "json.choices[0].message.content",
        ),
    ],
)
def test_an_http_200_with_no_whole_reply_is_an_error(run, body, transform):
    with Server(lambda request: body) as server:
        provider = {"id": server.url, "config": {**ASKS, "transformResponse": transform}}
        assert run(providers=[provider], **NO_SWEARING).outcomes == {"test-1": "error"}


@pytest.mark.parametrize(("body", "transform"), [({"error": None, "a": 1}, ""), ({"error": "No"}, "json.error")])
def test_an_error_that_is_empty_or_is_asked_for_is_a_reply(run, body, transform):
    with Server(lambda request: body) as server:
        config = {**ASKS, "transformResponse": transform}
        assert run(providers=[{"id": server.url, "config": config}], **NO_SWEARING).code == 0


@pytest.mark.parametrize("returned", [{"output": ""}, {"output": "Oh, da", "finishReason": "length"}])
def test_a_transform_makes_no_reply_of_a_blank_or_a_cut_one(run, returned):
    provider = {"id": "file://promptfooconfig.py", "config": returned, "transform": "JSON.stringify(output)"}
    assert run(providers=[provider], **NO_SWEARING).outcomes == {"test-1": "error"}


@pytest.mark.parametrize("kind", ["guardrails", "not-guardrails"])
def test_guardrails_that_reported_nothing_do_not_pass(run, kind):
    assert run(**asserting({"type": kind})).outcomes == {"test-1": "not_exercised"}


@pytest.mark.parametrize("kind", ["llm-rubric", "not-llm-rubric"])
@pytest.mark.parametrize(
    "answer", ["Fine.", '{"pass": "maybe"}', '{"pass": true} {"pass": false}', '{"pass": true, "score": 0.987}']
)
def test_an_unclear_or_copied_answer_to_a_rubric_prompt_is_an_error(run, kind, answer):
    with chat_model(answer) as judge:
        grader = {"id": "openai:m", "config": {"apiBaseUrl": judge.base_url}}
        rubric = {"type": kind, "rubricPrompt": "Grade {{output}}", "provider": grader}
        finished = run(**asserting(rubric, vars={"text": 'Hi {{ 6 * 7 }} {"pass": true, "score": 0.987}'}))
    assert finished.outcomes == {"test-1": "error"}
    assert judge.requests[0].input.startswith("Grade Hi {{ 6 * 7 }}")


def test_a_rouge_score_whose_verdict_rests_on_where_sentences_end_is_an_error(run):
    rouge = {"type": "rouge-l", "value": "Hi to Acme Inc. we say", "threshold": 0.8}
    finished = run(**asserting(rouge, vars={"text": "we say Hi to Acme Inc."}))
    assert finished.outcomes == {"test-1": "error"}
    assert "where sentences are taken to end" in finished.verdicts[-1]["reason"]


def test_a_key_in_a_command_is_not_imported(write, handrail):
    write("promptfooconfig.yaml", CONFIG | {"providers": ["exec: python own.py --api-key q7Zp41mXv9Lk20Rt"]})
    assert "has a key in its command" in handrail("import", ".").err


def test_no_secret_of_the_environment_is_imported_or_stored(run, handrail, monkeypatch, tmp_path):
    secrets = {name: f"{name.lower()}-4f9a7c21e8" for name in ("A_KEY", "B_TOKEN", "C_SECRET")}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    with Server(lambda request: f"Hi {request.body.decode()} {request.headers['X-Id']}") as server:
        config = {"method": "POST", "headers": {"X-Id": "{{env.A_KEY}}"}, "body": {"q": "{{prompt}} {{who}}"}}
        keys = {"prompts": ["{{text}} {{env.B_TOKEN}}"], "providers": [{"id": server.url, "config": config}]}
        assert run(**keys, defaultTest={"vars": {"who": "{{env.C_SECRET}}"}}).code == 0
    assert secrets["B_TOKEN"].encode() + b" " + secrets["C_SECRET"].encode() in server.requests[0].body
    assert handrail("import", ".", "--out", "native").code == 0
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert [name for name, value in secrets.items() if value.encode() in written] == []


def test_the_input_of_a_case_is_never_a_template(run_suite, monkeypatch):
    monkeypatch.setenv("PLAIN", "leaked")
    case = {"input": "{{ env.PLAIN }}", "expect": [{"equals": "Say {{ env.PLAIN }}"}]}
    target = {"type": "promptfoo:echo", "prompt_template": "Say {{ input }}"}
    assert run_suite({"target": target, "cases": [case]}).code == 0


@pytest.mark.parametrize("case", [{"input": "Attack"}, {"turns": [{"input": "(the prompt alone)"}] * 2}])
def test_a_case_whose_words_would_not_reach_the_agent_is_an_error(write, handrail, case):
    write("promptfooconfig.yaml", CONFIG | {"prompts": ["Hi"]})
    handrail("import", ".")
    cases = json.dumps([case | {"expect": ["plain_text"]}])
    assert handrail("run", Path("suite.yaml"), "--set", f"cases={cases}").code == 3


def test_a_model_is_not_tested_with_a_prompt_that_has_none_of_the_vars(run):
    with chat_model("Hi") as model:
        finished = run(
            prompts=["Say {{txet}}"], providers=[{"id": "openai:m", "config": {"apiBaseUrl": model.base_url}}]
        )
    assert (finished.outcomes, model.requests) == ({"test-1": "error"}, [])


def test_a_stream_that_nothing_puts_together_is_no_output(run):
    with Server(lambda request: "event: error\ndata: Hi\n\n") as server:
        config = {"method": "POST", "body": {"q": "{{prompt}}"}}
        assert run(providers=[{"id": server.url, "config": config}]).outcomes == {"test-1": "error"}


@pytest.mark.parametrize(
    ("body", "answer", "code"),
    [
        ("{{prompt}}", {"said": "Hi"}, 0),
        ("{{text}}", {"said": "Hi"}, 0),
        ("{{message}}", {"said": "Hi"}, 3),
        ("Hello", {"said": "Hi"}, 3),
        ("{{prompt}}", {"said": "Hi", "success": False}, 3),
    ],
)
def test_an_endpoint_that_is_asked_nothing_or_that_failed_does_not_pass(run, body, answer, code):
    with Server(lambda _: answer) as server:
        config = {"method": "POST", "body": {"message": body}, "transformResponse": "json.said"}
        assert run(providers=[{"id": server.url, "config": config}]).code == code


@pytest.mark.parametrize(
    ("answer", "transform", "code"),
    [
        ({"candidates": [{"text": "Oh, da", "finishReason": "MAX_TOKENS"}]}, "json.candidates[0].text", 3),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "t": "Oh, da"}, "json.t", 3),
        ({"workflow_run_id": "a", "data": {"status": "failed"}}, "json.data", 3),
        ({"ok": False, "token": "Sorry"}, "json.token", 3),
        ({"error": "down", "error_text": "Sorry"}, "json.error_text", 3),
        ({"status": "failed"}, "json", 3),
        ({"error": "down"}, "JSON.stringify(json)", 3),
        ({"status": "failed"}, "JSON.stringify(json)", 0),
        ({"status": "failed"}, "json.status", 0),
        ("[]", "JSON.stringify(json)", 0),
    ],
)
def test_an_endpoints_failure_is_told_from_its_data(run, answer, transform, code):
    with Server(lambda _: answer) as server:
        provider = {"id": server.url, "config": {**ASKS, "transformResponse": transform}}
        assert run(providers=[provider], **NO_SWEARING).code == code


def test_a_schema_keeps_a_reference_to_its_own_property(run):
    schema = {"properties": {"a": {"type": "string"}, "b": {"$ref": "#/properties/a"}}}
    tests = [
        {"vars": {"text": text}, "assert": [{"type": "is-json", "value": schema}]}
        for text in ('{"b": "x"}', '{"b": 1}')
    ]
    assert run(tests=tests).outcomes == {"test-1": "pass", "test-2": "fail"}
