"""A real coding agent with its hook and a mock model, in a network namespace that has nothing but loopback.

This file is the program that runs in there. It takes the arguments of `drive` and gives its result, both as JSON.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from coding_agents import SETUPS
from servers import Says, chat_model, status


def drive(agent, home, runs):
    """Gives all that the model was told by tools.

    A run has the words `before` the agent's usual options and `after` them, and the model's `steps`: each a reply, or a
    tool with its arguments. Any `said` are the user's messages, which Claude Code takes one at a time.
    """
    steps, told = [], {}

    def script(request):
        if request.method == "GET":  # Codex tries a WebSocket first.
            return status(426)
        if b"complexity_score" in request.body:  # Gemini CLI asks one model which other to use.
            return json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})
        told.update({each.tool_call_id: each.content for each in request.messages if each.role == "tool"})
        step = steps.pop(0) if steps and request.json.get("tools") else "Done."
        return step if isinstance(step, str) else Says(calls=[step])

    with chat_model(script) as model:
        options, env = SETUPS[agent](model.url, Path(home))
        env |= {"HOME": home, "TMPDIR": home, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        if agent == "codex":
            with Path(home, ".codex/config.toml").open("a") as settings:
                settings.write(f'[projects."{Path.cwd()}"]\ntrust_level = "trusted"\n')
        for run in runs:
            steps[:] = run["steps"]
            command, piped = [*run["before"], *options, *run["after"]], subprocess.PIPE
            with subprocess.Popen(command, env={**os.environ, **env}, stdin=piped, stdout=piped, text=True) as client:
                for text in run.get("said", ()):
                    message = {"type": "user", "message": {"role": "user", "content": text}}
                    print(json.dumps(message), file=client.stdin, flush=True)
                    next(line for line in client.stdout if json.loads(line)["type"] == "result")
                client.communicate()
    return list(told.values())


if __name__ == "__main__":
    json.dump(drive(**json.load(sys.stdin)), sys.stdout)
