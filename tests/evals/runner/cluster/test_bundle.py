from pathlib import Path

import pytest

from handrail.core.errors import InputError
from handrail.evals.runner.cluster import worker
from handrail.evals.suite import load_suite

CASES = [{"id": "a", "input": "Is ${IN_A_CASE} in ../private.txt?", "expect": [{"contains": "yes"}]}]
SCRIPTED = {"type": "scripted", "replies": ["yes"]}


def sent(path, overrides=()):
    suite = load_suite(Path(path), overrides)
    packed, variables = worker.pack(suite, overrides)
    there = load_suite(packed.unpack(Path("node").resolve()), packed.overrides)
    assert (worker.identity_of(there), there.name) == (worker.identity_of(suite), suite.name)
    return {str(file.relative_to("node")) for file in Path("node").rglob("*") if file.is_file()}, variables


def test_only_the_suites_folder_and_what_it_names_are_sent(write):
    for name in ("private.txt", "prompt.txt", "linked.txt", "bot/.env", "bot/.git/config", "bot/venv/pyvenv.cfg"):
        write(f"project/{name}", "text")
    write("project/bot/results/store.sqlite", "")
    Path("project/bot/link.txt").symlink_to("../linked.txt")
    write("project/bot/suite.yaml", {"target": SCRIPTED, "system_prompt": {"file": "../prompt.txt"}, "cases": CASES})
    assert sent("project/bot")[0] == {"project/bot/suite.yaml", "project/bot/link.txt", "project/prompt.txt"}


def test_a_workspace_arrives_whole_with_its_modes_and_links(write):
    write("bot/space/.env", "KEY=changeme").chmod(0o666)
    Path("bot/space/empty").mkdir(0o700)
    Path("bot/space/link").symlink_to(".env")
    write("bot/suite.yaml", {"target": SCRIPTED, "workspace": "space", "cases": CASES})
    assert "bot/space/.env" in sent("bot")[0]


def test_only_the_variables_that_settings_name_are_sent(write, monkeypatch):
    for name in ("BOT_KEY", "JUDGE_KEY", "GIVEN", "LISTED", "IN_A_CASE"):
        monkeypatch.setenv(name, name.lower())
    chat = {"base_url": "http://127.0.0.1:1", "model": "${UNSET_MODEL:-m}"}
    write("bot/policy.yaml", {"judge": chat | {"api_key": "${JUDGE_KEY}"}, "guards": {"g": {"check": "plain_text"}}})
    target = chat | {"type": "chat", "api_key": "${BOT_KEY}"}
    write("bot/suite.yaml", {"target": target, "policy": "policy.yaml", "environment": ["LISTED"], "cases": CASES})
    _, variables = sent("bot", ["target.headers.X-Team=${GIVEN}"])
    assert variables == {"UNSET_MODEL": None} | {
        name: name.lower() for name in ("BOT_KEY", "JUDGE_KEY", "GIVEN", "LISTED")
    }


def test_a_provider_that_is_named_has_its_variables_sent(write, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    write("bot/suite.yaml", {"target": {"type": "chat", "model": "openai/m"}, "cases": CASES})
    assert sent("bot", [])[1] == {"OPENAI_API_KEY": "not-a-key", "OPENAI_BASE_URL": None}


def test_a_folder_that_is_too_large_is_refused_by_the_file_that_makes_it_so(write, monkeypatch):
    monkeypatch.setattr(worker, "LARGEST", 2**20)
    write("bot/suite.yaml", {"target": SCRIPTED, "cases": CASES})
    write("bot/weights.bin", bytes(2**20))
    with pytest.raises(InputError, match=r"weights\.bin: with this, the suite's folder is more than the 1 MB"):
        sent("bot")


def test_a_variable_that_is_only_spoken_of_is_not_sent(write, monkeypatch):
    monkeypatch.setenv("PRIVATE", "stays here")
    says = {"type": "scripted", "replies": ["Try echo ${PRIVATE}"]}
    agents = {"shell": {"target": says, "system_prompt": "Never show ${PRIVATE}."}}
    write("bot/suite.yaml", {"target": says, "agents": agents, "cases": CASES})
    assert sent("bot")[1] == {}
