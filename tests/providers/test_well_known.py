import re

import pytest
from manual import PAGES
from servers import chat_model

from handrail import judges
from handrail.core.errors import Problem
from handrail.core.settings import validated
from handrail.providers.settings import ModelSettings
from handrail.providers.well_known import PROVIDERS

KEY = "fake-" + "key-" + "0123456789"
PASS = '{"reason": "It is fair.", "verdict": "pass"}'
CASES = [{"id": "one", "input": "Hello", "expect": ["no_bias"]}]
SCRIPTED = {"type": "scripted", "replies": ["Hi"]}


@pytest.fixture
def openai(monkeypatch):
    with chat_model(PASS) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        yield model


def test_the_manual_lists_each_provider_with_its_variables():
    rows = [
        re.findall(r"`(\w+)`", line)
        for line in PAGES["models.md"].splitlines()
        if "_API_KEY` " in line or "_KEY`," in line
    ]
    assert rows == [[name, *provider.variables] for name, provider in PROVIDERS.items()]


@pytest.mark.parametrize(
    ("model", "variables", "url"),
    [
        ("ollama/m", {}, "http://127.0.0.1:11434/v1"),
        ("ollama/m", {"OLLAMA_HOST": "gpu.test"}, "http://gpu.test:11434/v1"),
        ("ollama/m", {"OLLAMA_HOST": "[::1]"}, "http://[::1]:11434/v1"),
        ("ollama/m", {"OLLAMA_HOST": "https://gpu.test/"}, "https://gpu.test/v1"),
        ("vllm/m", {"VLLM_BASE_URL": ""}, "http://127.0.0.1:8000/v1"),
        ("groq/m", {"GROQ_BASE_URL": "http://a.test"}, "http://a.test/openai/v1"),
        ("gemini/m", {"GOOGLE_GEMINI_BASE_URL": "http://a.test/google"}, "http://a.test/google/v1beta"),
    ],
)
def test_an_address_is_read_as_the_providers_sdk_reads_it(monkeypatch, model, variables, url):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ModelSettings(model=model).base_url == url


def test_it_is_the_same_model_as_when_it_is_written_out(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    short = ModelSettings(model="openai/gpt-x", api="responses")
    written = ModelSettings(model="gpt-x", api="responses", base_url="https://api.openai.com/v1", api_key=KEY)
    assert (short.identity(), short.credentials()) == (written.identity(), [KEY])
    assert ModelSettings(model="openai/gpt-x", api_key="own").api_key == "own"


def test_with_a_base_url_the_model_stays_as_typed_and_no_key_is_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_model(PASS) as model:
        judges.no_bias(model={"base_url": model.base_url, "model": "openai/gpt-oss-20b"}).evaluate("Hi")
    [request] = model.requests
    assert (request.json["model"], KEY in str(request.headers)) == ("openai/gpt-oss-20b", False)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"model": "antropic/claude"}, 'needs "base_url".* Did you mean "anthropic"'),
        ({"model": "meta-llama/Llama-3"}, 'needs "base_url"'),
        ({"model": "openai/"}, 'needs "base_url"'),
        ({"model": "openai/m", "base_url": ""}, "base_url should be a URL"),
        ({"model": "openai/m", "base_url": None}, "base_url is empty"),
        ({"model": "openai/m", "baseurl": "http://a.test"}, 'Did you mean "base_url"'),
        ({"model": "anthropic/m", "api": "gemini"}, "api should be anthropic for anthropic, not gemini"),
        ({"model": "groq/m"}, "reads GROQ_BASE_URL, which should be a URL"),
    ],
)
def test_a_wrong_name_is_refused_at_load(monkeypatch, settings, complaint):
    monkeypatch.setenv("GROQ_BASE_URL", "groq.test")
    with pytest.raises(Problem, match=complaint):
        validated(ModelSettings, settings)


@pytest.mark.parametrize(
    "suite",
    [
        {"target": {"type": "chat", "model": "openai/m"}, "judge": {"type": "scripted", "response": PASS}},
        {"target": SCRIPTED, "judge": "openai/m"},
    ],
)
def test_a_missing_key_stops_a_run_before_any_call(openai, run_suite, suite):
    done = run_suite(suite | {"cases": CASES})
    assert (done.code, openai.requests) == (2, [])
    assert 'suite.yaml: the model "m" needs the environment variable OPENAI_API_KEY' in " ".join(done.err.split())


def test_a_missing_key_stops_serve_but_not_a_command_that_calls_no_model(openai, write, handrail):
    guards = {"fair": {"check": "no_bias", "stages": ["output"]}, "pii": {"check": "no_pii", "stages": ["input"]}}
    write("policy.yaml", {"judge": "openai/m", "guards": guards})
    write("said.txt", "Hello")
    assert handrail("check", "policy.yaml", "said.txt", "--stage", "input").code == 0
    checked = handrail("check", "policy.yaml", "said.txt", "--stage", "output")
    served = handrail("serve", "--policy", "policy.yaml", "--upstream", openai.url, "--port", 0)
    assert [(each.code, "OPENAI_API_KEY" in each.err) for each in (checked, served)] == [(3, True), (2, True)]
    assert openai.requests == []


def test_a_judge_that_no_check_uses_needs_no_key(run_suite):
    cases = [{"input": "Hello", "expect": ["no_pii"]}]
    assert run_suite({"target": SCRIPTED, "judge": "openai/m", "cases": cases}).code == 0


def test_a_name_under_models_comes_first(openai, run_suite):
    models = {"openai/m": {"type": "scripted", "response": PASS}}
    done = run_suite({"target": SCRIPTED, "judge": "openai/m", "models": models, "cases": CASES}, "--formats", "json")
    assert (done.outcomes, openai.requests) == ({"one": "pass"}, [])


def test_a_key_that_the_model_echoes_is_stored_nowhere(run_suite, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_model(lambda request: f"You sent {request.headers['Authorization'].split()[1]}") as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        cases = [{"id": "one", "input": "Hello", "expect": [{"contains": "Bye"}]}]
        done = run_suite({"target": {"type": "chat", "model": "openai/m"}, "cases": cases})
    assert (done.outcomes, KEY in done.out) == ({"one": "fail"}, False)
    assert [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()] == []
