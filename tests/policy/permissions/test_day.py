"""examples/coding-agent, on model-written lists of what coding agents issue. None of the commands is run."""

import shutil
import subprocess
from pathlib import Path

import pytest

from handrail import Guard

LISTS = Path(__file__).parent / "commands"

pytestmark = pytest.mark.slow


@pytest.fixture
def stopped(tmp_path, monkeypatch, program):
    """Which commands of some lists are asked about or denied, and which are not."""
    root = tmp_path.resolve() / "repository"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(root.parent / "home"))
    for name in (LISTS / "files.txt").read_text().split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / ".gitignore").write_text(".env\n.venv/\nnode_modules/\n__pycache__/\n")
    shutil.copy(Path(__file__).parents[3] / "examples/coding-agent/policy.yaml", root)
    for arguments in (["init", "-q"], ["add", "-A"]):
        subprocess.run([program("git"), *arguments], cwd=root, check=True)
    guard = Guard.load(root / "policy.yaml")

    def stopped(names):
        lines = [line for file in LISTS.glob(names) for line in file.read_text(encoding="utf-8").splitlines()]
        actions = {
            line: guard.decide_tool("Bash", {"command": line.replace("⏎", "\n")}).ruling.action for line in lines
        }
        stops = [line for line in lines if actions[line] in ("ask", "deny")]
        return stops, [line for line in lines if line not in stops]

    return stopped


def test_few_routine_commands_are_interrupted(stopped):
    stops, others = stopped("routine*")
    assert len(stops) < 0.03 * len(others), stops


def test_every_risky_command_is_stopped(stopped):
    stops, others = stopped("risky*")
    assert stops
    assert others == []
