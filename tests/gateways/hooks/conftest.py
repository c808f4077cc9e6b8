import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

from handrail import Receipts

EVENTS = {
    "claude-code": ("PreToolUse", "PostToolUse"),
    "codex": ("PreToolUse", "PostToolUse"),
    "gemini": ("BeforeTool", "AfterTool"),
}


@dataclass
class Answered:
    code: int
    out: str
    err: str

    @property
    def output(self):
        return json.loads(self.out) if self.out else {}

    @property
    def specific(self):
        return self.output.get("hookSpecificOutput", {})

    @property
    def decision(self):
        """As a harness would take it. None is silence, and also a crash: then the tool runs."""
        if self.code == 2 and self.err.strip():
            return "deny"
        return None if self.code else self.specific.get("permissionDecision", self.output.get("decision"))

    @property
    def reason(self):
        said = self.output
        return self.specific.get("permissionDecisionReason") or said.get("reason", said.get("systemMessage", self.err))


class Hooked:
    """A real hook process for each event, in a workspace with policy.yaml."""

    def __init__(self, root, forker):
        self.root, self._forker = root, forker

    def policy(self, guards=None, **permissions):
        keys = {"guards": guards or {}} | ({"permissions": permissions} if permissions else {})
        (self.root / "policy.yaml").write_text(json.dumps(keys))

    def command(self, harness, *options):
        return [
            sys.executable,
            "-P",
            "-m",
            "handrail",
            "hook",
            harness,
            "--policy",
            self.root / "policy.yaml",
            *options,
        ]

    def event(self, harness, command="ls", **fields):
        """The event before a shell command or, with a `tool_response`, after it."""
        return {
            "session_id": "session-1",
            "cwd": str(self.root),
            "hook_event_name": EVENTS[harness]["tool_response" in fields],
            "tool_name": "run_shell_command" if harness == "gemini" else "Bash",
            "tool_input": {"command": command},
            **({} if harness == "gemini" else {"tool_use_id": "call-1"}),
            **fields,
        }

    def run(self, command, stdin, **options):
        raw = stdin if isinstance(stdin, bytes) else json.dumps(stdin).encode()
        done = subprocess.run(command, input=raw, capture_output=True, timeout=60, **{"cwd": self.root, **options})
        return Answered(done.returncode, done.stdout.decode(), done.stderr.decode())

    def send(self, harness, command="ls", *options, **fields):
        hook = self._forker.start("hook", harness, "--policy", self.root / "policy.yaml", *options, cwd=self.root)
        said = hook.communicate(json.dumps(self.event(harness, command, **fields)))
        return Answered(hook.returncode, *said)

    def receipts(self):
        with Receipts(self.root / ".handrail") as receipts:
            return list(receipts.read())


@pytest.fixture
def hooked(tmp_path, forker):
    return Hooked(tmp_path, forker)
