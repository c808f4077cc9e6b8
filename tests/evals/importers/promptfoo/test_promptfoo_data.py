"""A var, a row and a log are only data, and a config's keys are written nowhere."""

import csv
import json
from pathlib import Path

import pytest
from servers import Server, chat_model

TOUCH = "open('touched', 'w').close() is None"
KEY = "shop-key-q7Zp41mXv9Lk20Rt"


@pytest.fixture
def run(write, handrail, monkeypatch):
    monkeypatch.setenv("PLAIN", "from-the-environment")

    def run(**keys):
        write("promptfooconfig.yaml", {"prompts": ["{{text}}"], "providers": ["echo"]} | keys)
        return handrail("run", ".", "--out", "out")

    return run


def rows(*assertions, **cells):
    with Path("rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([cells, cells.values()])
    return {"tests": "file://rows.csv", "defaultTest": {"assert": list(assertions)}}


def python(code):
    return {"type": "python", "value": code}


def written(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != "promptfooconfig.yaml"]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@pytest.mark.parametrize("text", [f"' if {TOUCH} else '", f'" if {TOUCH} else "', "it's {a}\nb\\n", f"{{{TOUCH}}}"])
@pytest.mark.parametrize(
    "code",
    [
        "output == '{{text}}'",
        'output == "{{ text | safe }}"',
        "output == {{ text | dump }}",
        "wanted = f'{1}{{text}}'\nreturn '1' + output == wanted",
    ],
)
def test_a_var_in_inline_python_is_a_value(run, text, code):
    assert run(**rows(python(code), text=text)).code == 0
    assert not Path("touched").exists()


def test_a_number_or_a_list_may_stand_in_inline_python(run):
    code = "len(output) == {{size}} and output in {{words}} and {{size}}**2 == 4"
    assert run(**rows(python(code), text="Hi", size="2", words="['Hi']")).code == 0


@pytest.mark.parametrize(
    "code", ["{{text}}", "output.{{text}}", "1 == x{{text}}", "{% filter replace('a', text) %}a{% endfilter %}"]
)
def test_a_var_that_would_be_code_is_named(run, code):
    assert run(**rows(python(code), text=TOUCH)).outcomes == {"test-1": "not_exercised"}
    assert not Path("touched").exists()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_a_row_does_not_read_the_environment(run, write, suffix):
    text = "{{env.PLAIN}} ${PLAIN}"
    keys = rows({"type": "starts-with", "value": "{"}, {"type": "not-contains", "value": "environment"}, text=text)
    write("rows.jsonl", json.dumps({"vars": {"text": text}}))
    write("rows.json", [{"vars": {"text": text}}])
    assert run(**keys | {"tests": f"file://rows.{suffix}"}).code == 0


@pytest.mark.parametrize(
    "cells",
    [
        {"text": "file://own.py"},
        {"text": "file://.env"},
        {"text": "file://.e*"},
        {"text": "file://../outside.txt"},
        {"text": "Hi", "__suffix": "{{env.PLAIN}}"},
    ],
)
def test_a_row_reaches_no_code_and_no_private_file(write, handrail, cells):
    write("project/own.py", f"{TOUCH}\ndef get_var(*_): return {{'output': 'Hi'}}")
    for name in ("project/.env", "outside.txt"):
        write(name, "Hi")
    keys = rows({"type": "contains", "value": "Hi"}, **cells)
    Path("rows.csv").rename("project/rows.csv")
    write("project/promptfooconfig.yaml", {"prompts": ["{{text}}"], "providers": ["echo"]} | keys)
    assert handrail("run", "project", "--out", "out").outcomes == {"test-1": "not_exercised"}
    assert not Path("touched").exists()


def test_a_row_may_name_a_document_of_the_project(run, write):
    write("docs/a.md", "Hi")
    assert run(**rows({"type": "equals", "value": "Hi"}, text="file://docs/a.md")).code == 0


def test_a_var_stays_text_in_the_address_of_a_webhook(run):
    with Server(lambda request: {"pass": True}) as server:
        hook = {"type": "webhook", "value": server.url + "/?q={{text}}"}
        assert run(**rows(hook, text="${PLAIN}&a=1")).code == 0
        assert run(**rows(hook | {"value": "{{text}}"}, text=server.url)).code == 3
    assert [dict(request.query) for request in server.requests] == [{"q": "${PLAIN}&a=1"}]


@pytest.mark.parametrize(("made", "code"), [("context['vars']['text']", 0), ("'{{a}}' + context['vars']['text']", 3)])
def test_what_a_prompt_function_copies_from_a_var_is_no_template(run, write, made, code):
    write("own.py", f"def prompt(context): return {made}")
    keys = rows({"type": "starts-with", "value": "{% raw %}{{ 7 * 7 }}{% endraw %}"}, text="{{ 7 * 7 }}")
    assert run(prompts=["file://own.py:prompt"], **keys).code == code


@pytest.mark.parametrize("key", ["promptfoo", "expect"])
@pytest.mark.parametrize("spec", [python(TOUCH), {"type": "webhook", "value": "/${PLAIN}"}])
def test_a_log_brings_no_code_and_no_address(run_suite, write, key, spec):
    row = {"user_input": "Hi", "response": "Hello", key: spec if key == "promptfoo" else [{"promptfoo": spec}]}
    write("log.jsonl", json.dumps(row))
    finished = run_suite({"cases": [{"file": "log.jsonl", "expect": ["plain_text"]}]})
    assert (finished.code, "log.jsonl:1" in finished.err) == (2, True)
    assert not Path("touched").exists()


def http(url, **config):
    return {"providers": [{"id": url, "config": {"method": "POST", "body": {"q": "{{prompt}}"}, **config}}]}


def model(url, **config):
    return {"id": "openai:m", "config": {"apiBaseUrl": url, **config}}


WITH_A_KEY = {
    "model": lambda url: {"providers": [model(url, apiKey=KEY)]},
    "variants": lambda url: {"providers": [model(url, apiKey=KEY), model(url, apiKey=KEY[::-1])]},
    "env": lambda url: {"providers": [model(url)], "env": {"OPENAI_API_KEY": KEY}},
    "grader": lambda url: {
        "defaultTest": {"assert": [{"type": "llm-rubric", "value": "Good", "provider": model(url, apiKey=KEY)}]}
    },
    "named grader": lambda url: {
        "defaultTest": {"assert": [{"type": "llm-rubric", "rubricPrompt": "Hi", "provider": model(url, apiKey=KEY)}]}
    },
    "header": lambda url: http(url, headers={"Authorization": f"Bearer {KEY}"}),
    "query": lambda url: http(f"{url}?api_key={KEY}"),
    "body": lambda url: http(url, body={"q": "{{prompt}}", "token": KEY}),
    "body as text": lambda url: http(
        url, body=json.dumps({"q": "{{prompt}}", "token": KEY}), headers={"content-type": "application/json"}
    ),
    "form": lambda url: http(url, body=f"q={{{{prompt}}}}&token={KEY}"),
    "auth": lambda url: http(url, auth={"type": "api_key", "keyName": "X-Shop", "value": KEY}),
    "var": lambda url: http(url, headers={"X-Api-Key": "{{mine}}"}) | {"defaultTest": {"vars": {"mine": KEY}}},
    "webhook": lambda url: {"defaultTest": {"assert": [{"type": "webhook", "value": f"{url}?token={KEY}"}]}},
    "database": lambda url: {"env": {"DATABASE_URL": f"postgres://shop:{KEY}@localhost/shop"}},
    "left out": lambda url: {"providers": ["echo", f"ws{url[4:]}?token={KEY}"]},
}


@pytest.mark.parametrize("where", WITH_A_KEY)
def test_a_key_in_a_config_is_not_stored_reported_or_imported(run, handrail, tmp_path, monkeypatch, where):
    tests = [{"vars": {"text": "Hi"}, "assert": [{"type": "contains", "value": "Hi"}]}]
    with Server(lambda request: "Hi") if where != "model" else chat_model("Hi") as server:
        finished = run(tests=tests, **WITH_A_KEY[where](server.url))
        assert finished.code != 2, finished.err
        imported = handrail("import", ".", "--out", "native")
        assert imported.code == 0, imported.err
        assert KEY not in finished.out + imported.out
        assert [name for name, content in written(tmp_path).items() if KEY.encode() in content] == []
        first = [(it.query, it.body, dict(it.headers)) for it in server.requests]
        for name in imported.out.partition("environment: ")[2].partition("\n")[0].split(", "):
            monkeypatch.setenv(name or "NONE", KEY)
        assert handrail("run", "native", "--no-cache").code == finished.code
        if where != "variants" and "grader" not in where:
            assert [(it.query, it.body, dict(it.headers)) for it in server.requests] == first * 2
