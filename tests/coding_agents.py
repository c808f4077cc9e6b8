"""A real coding agent, `handrail serve` and a mock model, in a network namespace that has nothing but loopback.

This file is the program that runs in there. It takes the arguments of `drive` and gives its result, both pickled.
"""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass

from servers import Says, chat_model, replying


@dataclass
class Session:
    code: int
    said: str
    log: str  # what the agent and the proxy wrote to standard error
    requests: list  # as the model got them


def claude_code(url, home):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return ["--allowedTools", "Bash", "-p"], env


def codex(url, home):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(f'openai_base_url = "{url}/v1"\n')
    return ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"], {"CODEX_API_KEY": "dummy"}


def gemini_cli(url, home):
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    return ["--yolo", "--skip-trust", "-p"], {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}


SETUPS = {"claude_code": claude_code, "codex": codex, "gemini_cli": gemini_cli}
"""Each points an agent at the proxy, as the manual says to, and gives its options and environment."""


def drive(agent, command, home, prompt, steps):
    """The model takes the `steps` in turn: each a `Says`, or an item of the Responses API. Then it says "Done."."""

    def script(request):
        if b"complexity_score" in request.body:  # Gemini CLI asks one model which other to use.
            return json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})
        if isinstance(step := steps.pop(0) if steps else Says("Done."), Says):
            return step
        thoughts = {"id": f"rs_{request.number}", "type": "reasoning", "summary": [], "encrypted_content": "c2ln"}
        call = {"id": f"ctc_{request.number}", "call_id": f"call_{request.number}", "status": "completed"} | step
        return replying("responses", {"id": f"resp_{request.number}", "output": [thoughts, call]})(request)

    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}
    with chat_model(script) as model:
        serve = ["serve", "--policy", "policy.yaml", "--upstream", model.url, "--port", "0"]
        with subprocess.Popen([sys.executable, "-m", "handrail", *serve], **piped) as proxy:
            try:
                options, env = SETUPS[agent](proxy.stdout.readline().split()[-1], home)
                env |= {"HOME": str(home), "TMPDIR": str(home), "PATH": os.environ["PATH"]}
                done = subprocess.run([*command, *options, prompt], env=env, timeout=90, **piped)
            finally:
                proxy.terminate()
            log = done.stderr + proxy.communicate()[1]
    for request in model.requests:
        request.query, request.headers = dict(request.query), dict(request.headers)
    return Session(done.returncode, done.stdout, log, model.requests)


if __name__ == "__main__":
    from coding_agents import drive  # Pickle names a class by its module.

    pickle.dump(drive(**pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
