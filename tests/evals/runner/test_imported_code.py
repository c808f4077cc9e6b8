"""A result belongs to the code that made it, which is more than the one file that a suite names."""

import os
import sys

import pytest
from drill_helpers import forked

from handrail import Guard
from handrail.core.files.code import load_function
from handrail.core.identity import fingerprint

CHECK = """
from handrail import Verdict
import shop_rules

def polite(reply):
    return Verdict.of(shop_rules.BANNED not in reply.text, "looked")
"""
AGENT = """
import os, pathlib, signal, sys
import shop_words

def reply(messages):
    if messages[-1]["content"] == "second" and not pathlib.Path("killed").exists():
        pathlib.Path("killed").touch()
        os.kill(int(pathlib.Path("pid").read_text()), signal.SIGKILL)
    return shop_words.GREETING

if __name__ == "__main__":
    print(reply([{"content": sys.stdin.read()}]))
"""


@pytest.mark.slow
def test_a_check_whose_import_changed_is_run_again_in_a_rescoring(write):
    write("mine.py", CHECK)
    write("shop_rules.py", "BANNED = 'damn'")
    case = {"messages": [{"role": "assistant", "content": "Go away."}], "expect": [{"python": "mine.py:polite"}]}
    write("suite.yaml", {"cases": [case]})
    assert forked("run").wait().code == 0
    write("shop_rules.py", "BANNED = 'Go away'")
    assert forked("rescore", "latest").wait().code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        {"type": "python", "function": "shop_agent.py:reply"},
        {"type": "python", "function": "shop_agent:reply"},
        {"type": "command", "command": [sys.executable, "shop_agent.py"]},
        {"type": "command", "command": [sys.executable, "-m", "shop_agent"]},
    ],
)
def test_a_run_whose_agents_import_changed_is_not_resumed(write, target):
    write("shop_agent.py", AGENT)
    write("shop_words.py", "GREETING = 'Hello.'")
    cases = [{"input": text, "expect": "no_pii"} for text in ("first", "second")]
    write("suite.yaml", {"target": target, "concurrency": 1, "cases": cases})
    assert forked("run", first=lambda: write("pid", str(os.getpid()))).wait().code == -9
    write("shop_words.py", "GREETING = 'Hello again.'")
    refused = forked("run", "--resume").wait()
    assert refused.code == 2 and "changed since it started: target" in refused.output
    write("shop_words.py", "GREETING = 'Hello.'")
    assert forked("run", "--resume").wait().code == 0


PROJECT = {
    "far/__init__.py": "",
    "far/middle.py": "from . import near\nfrom .inner.deep import VALUE",
    "far/near.py": "from far import middle",
    "far/inner/deep.py": "VALUE = 1",
    "far/unused.py": "",
    "far/broken.py": "def (",
}


@pytest.mark.parametrize(
    "statement",
    [
        "import far.middle",
        "from far import middle as other",
        "from far.middle import VALUE; import far.broken, no_such_module",
        "import importlib; importlib.import_module('far.middle')",
    ],
)
def test_the_version_covers_what_is_imported_however_late_and_nothing_else(write, tmp_path, monkeypatch, statement):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, code in PROJECT.items():
        write(name, code)
    write("entry.py", f"import json, pydantic, handrail\ndef reply(messages):\n    {statement}")

    def changes(name):
        before = load_function("entry.py:reply", tmp_path).version
        write(name, f"{PROJECT[name]}\n# edited")
        return load_function("entry.py:reply", tmp_path).version != before

    expected = {name: name != "far/unused.py" and ("broken" not in name or "broken" in statement) for name in PROJECT}
    assert {name: changes(name) for name in PROJECT} == expected
    assert "far" not in sys.modules


def test_a_file_that_imports_only_libraries_has_the_version_that_stored_results_know(write, tmp_path):
    file = write("alone.py", "import json, pydantic\nfrom handrail import Verdict\ndef reply(messages): ...")
    assert load_function("alone.py:reply", tmp_path).version == fingerprint(file.read_text())


def test_what_a_guards_check_imports_is_protected_like_the_policy(write, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    write("guarding.py", "def polite(reply):\n    import guarding_rules")
    write("guarding_rules.py", "")
    policy = {
        "guards": {"own": {"check": {"python": "guarding.py:polite"}}},
        "permissions": {"write": {"allow": ["**"]}},
    }
    guard = Guard.load(write("policy.yaml", policy))
    actions = [
        guard.decide_tool("write_file", {"path": name, "content": ""}).action for name in ("guarding_rules.py", "a")
    ]
    assert actions == ["deny", "allow"]
