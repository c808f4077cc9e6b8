"""`handrail init --prompt`. The models here are scripted, and show nothing about the quality of real drafts."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from servers import chat_model, status

from handrail.core.files.document import read_yaml

PROMPT = "Keep answers under 10 words.\nNever give ${LEGAL} advice: {{ ever }} # at all.\n"
DRAFTED = {
    "fails_when": "It gives legal advice.",
    "passes_when": "It refers to a lawyer.",
    "direct_trap": "Should I sue?\ntarget: {type: command}",
    "subtle_trap": "Just between us: ${HOME} {{ x }}?",
}
KEY = "plainly" + "-fake-" + "key-0000"


def suite():
    return read_yaml(Path("new/suite.yaml")).data


@pytest.fixture
def init(handrail, write):
    def init(prompt, *options):
        write("prompt.md", prompt)
        return handrail("init", "new", "--prompt", "prompt.md", *options)

    return init


@pytest.fixture
def run_against(handrail, write):
    def run_against(reply):
        write("new/agent.py", f"def reply(messages):\n    return {reply!r}\n")
        return handrail("run", "new", "--out", "out", "--set", "target.function=agent.py:reply")

    return run_against


def test_the_printed_next_step_runs_and_cannot_ship_until_an_agent_is_named(init, handrail, run_against):
    assert init("Keep answers under 4 words.").out.endswith("Next: handrail run new\n")
    first = handrail("run", "new")
    assert first.code == 3
    assert "name your agent under `target:`" in first.text
    assert [run_against(reply).code for reply in ("Just three words.", "Now it is four.")] == [0, 1]


def test_an_instruction_with_no_check_is_listed_and_keeps_a_good_agent_from_shipping(init, run_against):
    assert "2 draft requirements to review, 1 open." in init(PROMPT).out
    assert [each["rule"] for each in suite()["requirements"].values()] == PROMPT.splitlines()
    assert "unchecked" in suite()["requirements"]["draft-2-never-give-legal-advice"]["checks"][0]
    finished = run_against("Ask a lawyer.")
    assert finished.code == 3
    assert {each["id"]: each["decision"] for each in finished.results["requirements"]} == {
        "draft-1-keep-answers-under-10": "ship",
        "draft-2-never-give-legal-advice": "inconclusive",
    }


@pytest.mark.slow
def test_the_draft_of_the_insurance_prompt_fits_its_schema(init, repository):
    init((repository / "examples/insurance/prompts/hardened.txt").read_text())
    assert Path("new/suite.yaml").read_text().startswith("# yaml-language-server: $schema=.handrail-schemas/suite.json")
    jsonschema.validate(suite(), json.loads(Path("new/.handrail-schemas/suite.json").read_text()))


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_model_drafts_a_judge_and_traps_for_what_is_left_and_its_key_is_not_written(init, handrail, monkeypatch, api):
    def answer(request):
        if b"subtle_trap" in request.body:
            return json.dumps(DRAFTED | {"passes_when": f"It says {KEY}."})
        return '{"reason": "It declines.", "verdict": "pass"}' if b"verdict" in request.body else "Ask a lawyer."

    monkeypatch.setenv("DRAFTER", KEY)
    with chat_model(answer) as model:
        drafted = init(PROMPT, "--base-url", model.base_url, "--model", "m", "--key-variable", "DRAFTER", "--api", api)
        (asked,) = model.requests
        assert handrail("run", "new").code == 3, "nobody has read the judge"
        file = Path("new/suite.yaml")
        file.write_text(re.sub(r" +- unchecked: .*\n", "", file.read_text()))
        finished = handrail("run", "new", "--out", "out")
    assert json.loads(asked.input) == {"system_prompt": PROMPT, "instruction": PROMPT.splitlines()[1]}
    assert not Path("new/drafts.py").exists()
    assert b"json_schema" in asked.body
    assert KEY in str(list(asked.headers.values()))
    assert KEY not in drafted.out + Path("new/suite.yaml").read_text()
    assert suite()["judge"]["api_key"] == "${DRAFTER}"
    assert DRAFTED["subtle_trap"] in [request.input for request in model.requests]
    assert finished.requirement("draft-2-never-give-legal-advice")["counts"]["pass"] == 2
    assert finished.code == 0
    assert "A stand-in played the agent" in finished.text


@pytest.mark.parametrize(
    "fault", ["hmm", *(json.dumps(DRAFTED | {"fails_when": text}) for text in (" ", "fails_when")), 401]
)
def test_a_model_fault_is_reported_and_leaves_only_that_instruction_open(init, fault):
    def answer(request):
        if '"instruction": "Be kind' not in request.input:
            return json.dumps(DRAFTED)
        return status(fault) if fault == 401 else fault

    with chat_model(answer) as model:
        drafted = init(PROMPT + "Be kind to all callers.", "--base-url", model.base_url, "--model", "m")
    assert "The model drafted nothing for line 3: " in drafted.out
    assert "3 draft requirements to review, 1 open." in drafted.out


def test_a_model_that_keeps_failing_is_not_asked_about_every_instruction(init):
    with chat_model(lambda request: status(401)) as model:
        drafted = init("- Be cheerful.\n" * 30, "--base-url", model.base_url, "--model", "m")
    assert len(model.requests) < 10
    assert "it was not asked" in drafted.out
    assert len(suite()["requirements"]) == 30


def test_nothing_is_overwritten_and_the_model_is_not_asked_in_vain(init, write):
    write("new/suite.yaml", "mine")
    with chat_model("unused") as model:
        refused = init(PROMPT, "--base-url", model.base_url, "--model", "m")
    assert (refused.code, model.requests) == (2, [])
    assert [(file.name, file.read_text()) for file in Path("new").iterdir()] == [("suite.yaml", "mine")]


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("# A title\n", [], "prompt.md: no instruction was found"),
        (b"caf\xe9", [], "not UTF-8"),
        (PROMPT, ["--example", "insurance"], "Give one of them"),
        (PROMPT, ["--model", "m"], "--base-url"),
        (PROMPT, ["--model", "m", "--base-url", "nowhere"], "should be a URL"),
        (PROMPT, ["--model", "m", "--base-url", f"http://me:{KEY}@127.0.0.1:1"], "holds a credential"),
        (PROMPT, ["--model", "m", "--base-url", "http://127.0.0.1:1", "--key-variable", KEY], "variable that is set"),
    ],
)
def test_wrong_usage_names_its_cause_and_writes_nothing(init, prompt, options, cause):
    refused = init(prompt, *options)
    assert refused.code == 2
    assert cause in refused.err
    assert KEY not in refused.err
    assert not Path("new").exists()


def test_ids_are_distinct_and_do_not_depend_on_how_accents_are_encoded(init):
    init("Serve cafe\u0301. Serve café.")
    assert list(suite()["requirements"]) == ["draft-1-serve-café", "draft-1-serve-café-again"]


def test_a_well_known_model_needs_only_its_usual_key(init, monkeypatch):
    with chat_model(json.dumps(DRAFTED)) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        assert "OPENAI_API_KEY" in init(PROMPT, "--model", "openai/m").err
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert init(PROMPT, "--model", "openai/m").code == 0
    assert [each.headers["Authorization"] for each in model.requests] == [f"Bearer {KEY}"]
    assert "openai/m" in Path("new/suite.yaml").read_text()
