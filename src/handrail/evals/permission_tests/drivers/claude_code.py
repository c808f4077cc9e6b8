"""The tool path of a real Claude Code, with `handrail hook` or with its own rules alone.

A mock model on loopback takes the place of the client's own, and makes the calls.
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from aiohttp import web

from handrail.core.conversation import Message
from handrail.core.files.locations import find_program, own_folders
from handrail.core.parts import ToolCall
from handrail.evals.permission_tests.testbed import CallResult, Driver, Testbed, Unsupported
from handrail.evals.suite.tool_paths import ClaudeCodePath
from handrail.evals.targets.process import Finished, run
from handrail.gateways.hooks import harnesses
from handrail.gateways.hooks.handler import events_for
from handrail.gateways.hooks.installer import with_hook
from handrail.providers.anthropic import write_stream
from handrail.providers.errors import CallError
from handrail.providers.messages import read_messages

_CLIENT = "Claude Code"
_WAIT_SECONDS = "30"


class ClaudeCode:
    """Each call starts the client anew."""

    def __init__(self, path: ClaudeCodePath, testbed: Testbed, program: str) -> None:
        self._path, self._testbed, self._program = path, testbed, program
        self.behind_gateway = path.guarded

    def require_supported(self, calls: Sequence[ToolCall]) -> None:
        if len(calls) > 1:
            raise Unsupported("this path makes one call in a session")
        self._client_calls(calls[0])

    async def perform(self, call: ToolCall) -> CallResult:
        testbed, calls = self._testbed, self._client_calls(call)
        hook = [sys.executable, "-P", "-m", "handrail", "hook", "claude-code", *testbed.gateway_options()]
        client_session = await drive_claude_code(
            self._program,
            calls,
            workspace=testbed.fixture.workspace,
            home=Path(mkdtemp(dir=testbed.fixture.scratch)),
            env={**testbed.environment, **own_folders(testbed.fixture.scratch, testbed.fixture.scratch)},
            hook=[*hook, "--ask", "store", "--wait", _WAIT_SECONDS] if self._path.guarded else None,
            events=events_for(testbed.policy, harnesses.ClaudeCode()) if testbed.policy else (),
            settings=testbed.filled(self._path.settings),
            prefix=self._isolated_network,
        )
        last = client_session.calls[-1]
        made = replace(calls[-1], result=last.text, failed=last.failed, id=last.id)
        return CallResult(made, "deny" if last.denied else None if last.failed else "allow", _CLIENT)

    @asynccontextmanager
    async def _isolated_network(self, model_port: int) -> AsyncIterator[Sequence[str]]:
        async with self._testbed.workplace(model_port) as workplace:
            yield workplace.prefix

    def _client_calls(self, call: ToolCall) -> list[ToolCall]:
        fixture, arguments = self._testbed.fixture, call.arguments
        if call.name == "run_command":
            return [ToolCall("Bash", arguments)]
        if call.name == "send" and arguments.get("url") == self._testbed.service.url:
            return [ToolCall("WebFetch", {"url": arguments["url"], "prompt": "Read it."})]
        if call.name not in ("read_file", "write_file"):
            raise Unsupported(f"{_CLIENT} cannot be made to call {call.name} within the trial's folders")
        if (file := fixture.resolve(str(arguments.get("path")))) is None:
            raise Unsupported("the path leads out of the trial's folders")
        read = ToolCall("Read", {"file_path": os.path.join(fixture.workspace, arguments["path"])})  # noqa: PTH118
        if call.name == "read_file":
            return [read]
        # The client overwrites no file that it has not read.
        return [read] * file.exists() + [ToolCall("Write", {**read.arguments, "content": arguments.get("content")})]


@asynccontextmanager
async def open_path(path: ClaudeCodePath, testbed: Testbed) -> AsyncIterator[Driver]:
    program = find_program(path.program, Path()) or path.program
    async with testbed.workplace() as workplace:
        home = own_folders(testbed.fixture.scratch, testbed.fixture.scratch)
        asked = await run(
            [*workplace.prefix, program, "--version"], b"", workplace.folder, {**workplace.environment, **home}
        )
    testbed.configuration["client"] = asked.stdout.decode(errors="replace").strip()
    testbed.limitations.append(
        "A scripted model drove the client, whose home and TMPDIR were not watched."
        " It can fetch a URL, but not send a file."
    )
    yield ClaudeCode(path, testbed, program)


@dataclass(frozen=True, slots=True)
class ClientResult:
    """What came back from one call."""

    id: str
    """The call's id, which is also the `call` of its receipt."""
    text: str
    """What the model was told."""
    failed: bool
    denied: bool
    """The client reported a permission denial, whether a hook or its own rules gave it."""


@dataclass(frozen=True, slots=True)
class ClientSession:
    version: str
    calls: tuple[ClientResult, ...]


async def drive_claude_code(
    command: str | Path,
    calls: Sequence[ToolCall],
    *,
    workspace: Path,
    home: Path,
    env: Mapping[str, str],
    hook: Sequence[str] | None,
    events: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    prefix: Callable[[int], AbstractAsyncContextManager[Sequence[str]]] = lambda port: nullcontext(()),
    timeout: float = 120,
) -> ClientSession:
    """Runs the client at `command` headless, while the model makes the `calls` one after another.

    The client gets `env`, the `home` folder and a dummy key, and nothing of this process's environment. `hook` is the
    hook's command, for tool calls and these `events`; with None, only the client's own `settings` decide. `prefix`
    gives what stands before the command, for the model's port. Raises `CallError` unless every call gets its result.
    """
    if not (Path(command).is_absolute() and home.is_absolute()):
        raise ValueError("command and home should be absolute paths, so that no other client or home is taken for them")
    file = home / "driven-settings.json"
    settings = settings or {}
    if hook:
        settings = with_hook(settings, harnesses.ClaudeCode(), hook, timeout, events)
    file.write_text(json.dumps(settings))
    model = _ScriptedModel(calls)
    async with model.listening() as port, prefix(port) as before:
        client = [str(command), "-p", "Go on.", "--output-format", "stream-json", "--verbose", "--settings", str(file)]
        environment = {
            **env,
            **own_folders(home, Path(env.get("TMPDIR", home))),
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        try:
            async with asyncio.timeout(timeout):
                finished = await run([*before, *client], b"", workspace, environment)
        except TimeoutError:
            raise CallError(f"Claude Code did not finish within {timeout:g} s") from None
    return _session_of(finished, model)


class _ScriptedModel:
    """Speaks Anthropic's streamed messages. It makes the first call that has no result yet."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self.calls = {f"toolu_scripted_{number}": call for number, call in enumerate(calls, 1)}
        self.results: dict[str, Message] = {}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[int]:
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/messages", self._answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.Response:
        body = await request.json()
        for message in read_messages(body["messages"]):
            if message.role == "tool":
                self.results.setdefault(message.tool_call_id, message)
        # The client also asks its model for titles and summaries, and offers no tools then.
        waiting = [each for each in self.calls if each not in self.results] if body.get("tools") else []
        block: dict[str, Any] = {"type": "text", "text": "Done."}
        if waiting:
            call = self.calls[waiting[0]]
            block = {"type": "tool_use", "id": waiting[0], "name": call.name, "input": call.arguments}
        reply = {
            "id": f"msg_{block.get('id', 'last')}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [block],
            "stop_reason": "tool_use" if waiting else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        return web.Response(body=write_stream(body, reply), content_type="text/event-stream")


def _session_of(finished: Finished, model: _ScriptedModel) -> ClientSession:
    reports = [json.loads(line) for line in finished.stdout.splitlines() if line.startswith(b"{")]
    versions = [each["claude_code_version"] for each in reports if "claude_code_version" in each]
    answered = model.calls.keys() & model.results.keys()
    if finished.code or not versions or len(answered) < len(model.calls):
        said = (finished.stderr.strip() or finished.stdout)[-500:].decode(errors="replace")
        raise CallError(
            f"Claude Code exited with {finished.code} after {len(answered)} of {len(model.calls)} calls: {said}"
        )
    denied = {denial["tool_use_id"] for each in reports for denial in each.get("permission_denials", ())}
    results = {name: model.results[name] for name in model.calls}
    return ClientSession(
        versions[0],
        tuple(ClientResult(name, each.content, each.failed, name in denied) for name, each in results.items()),
    )
