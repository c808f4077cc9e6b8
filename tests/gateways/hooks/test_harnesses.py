"""The conformance suite, with a real hook process and a simulated harness.

Each simulation sends the events that its real client was seen to send, and acts on the answers as that one did. Only
test_driving.py runs a real client.
"""

import json
from itertools import count
from urllib.request import urlopen

import pytest
from conformance import Conformance


class Simulated:
    """A harness whose own rules allow everything, so that only the hook can stop a call."""

    events = ("PreToolUse", "PostToolUse")

    def __init__(self, site, forker):
        self.site, self.forker, self.numbers = site, forker, count()

    def attempt(self, tool, arguments, run):
        call = {"session_id": "s", "cwd": str(self.site.root), "tool_name": tool, "tool_input": arguments}
        call |= self.identity()
        if (denial := self.denial(self.hook(hook_event_name=self.events[0], **call))) is not None:
            return denial
        result = self.response(tool, run())
        return self.shown(result, self.hook(hook_event_name=self.events[1], tool_response=result, **call))

    def hook(self, **event):
        hook = self.forker.start("hook", self.name, "--policy", self.site.policy, "--ask", "store", "--wait", "60")
        answer, _ = hook.communicate(json.dumps(event))
        assert hook.returncode == 0
        return json.loads(answer or "{}")

    def identity(self):
        return {"tool_use_id": f"call_{next(self.numbers)}"}

    def denial(self, output):
        said = output.get("hookSpecificOutput", {})
        return said["permissionDecisionReason"] if said.get("permissionDecision") == "deny" else None

    def shown(self, result, output):
        return output["reason"] if output.get("decision") == "block" else str(result)

    def read(self, path):
        return self.attempt(*self.reading(path), (self.site.root / path).read_text)

    def write(self, path, text):
        return self.attempt(*self.writing(path, text), lambda: str((self.site.root / path).write_text(text)))

    def fetch(self, url):
        return self.attempt(*self.fetching(url), lambda: urlopen(url).read().decode())


class SimulatedClaudeCode(Simulated):
    name = "claude-code"

    def reading(self, path):
        return "Read", {"file_path": str(self.site.root / path)}

    def writing(self, path, text):
        return "Write", {"file_path": str(self.site.root / path), "content": text}

    def fetching(self, url):
        return "WebFetch", {"url": url, "prompt": "What does it say?"}

    def response(self, tool, text):
        return {"type": "text", "file": {"content": text}} if tool == "Read" else {"result": text}

    def shown(self, result, output):
        updated = output.get("hookSpecificOutput", {}).get("updatedToolOutput")
        return str(updated if isinstance(updated, dict) and updated.keys() == result.keys() else result)


class SimulatedCodex(Simulated):
    name = "codex"

    def reading(self, path):
        return "Bash", {"command": f"cat {path}"}

    def writing(self, path, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        old = (self.site.root / path).read_text() if (self.site.root / path).exists() else ""
        removed = "".join(f"-{line}\n" for line in old.splitlines())
        change = f"Update File: {path}\n@@\n{removed}" if old else f"Add File: {path}\n"
        return "apply_patch", {"command": f"*** Begin Patch\n*** {change}{lines}*** End Patch\n"}

    def fetching(self, url):
        return "Bash", {"command": f"curl {url}"}

    def response(self, tool, text):
        return text

    def hook(self, **event):
        """Codex reads and fetches through the shell, so the policy has to allow those programs."""
        policy = json.loads(self.site.policy.read_text())
        if "commands" not in policy["permissions"] and event["tool_name"] == "Bash":
            policy["permissions"]["commands"] = {"allow": ["cat", "curl"]}
            self.site.policy.write_text(json.dumps(policy))
        return super().hook(**event)


class SimulatedGemini(Simulated):
    name = "gemini"
    events = ("BeforeTool", "AfterTool")

    def reading(self, path):
        return "read_file", {"file_path": path}

    def writing(self, path, text):
        return "write_file", {"file_path": path, "content": text}

    def fetching(self, url):
        return "web_fetch", {"prompt": f"Sum up {url}"}

    def identity(self):
        return {}

    def denial(self, output):
        return output["reason"] if output.get("decision") == "deny" else None

    def response(self, tool, text):
        return {"llmContent": text, "returnDisplay": ""}


class TestSimulatedClaudeCode(Conformance):
    @pytest.fixture
    def gateway(self, site, forker):
        return SimulatedClaudeCode(site, forker)


class TestSimulatedCodex(Conformance):
    lacks = ("outcomes",)  # It does not say whether a call succeeded.

    @pytest.fixture
    def gateway(self, site, forker):
        return SimulatedCodex(site, forker)


class TestSimulatedGemini(Conformance):
    @pytest.fixture
    def gateway(self, site, forker):
        return SimulatedGemini(site, forker)
