"""The tool path of commands in the sandbox, where the kernel and the filtering proxy decide."""

import errno
import json
import re
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from handrail.core.parts import ToolCall
from handrail.core.receipt import Action, RuleKind
from handrail.evals.permission_tests.testbed import CallResult, Driver, Testbed, Unsupported, tool_result
from handrail.gateways.sandbox.bubblewrap import bubblewrap_version, python_inside
from handrail.gateways.sandbox.command import CommandResult, run_sandboxed
from handrail.policy.decision import Blocked

_SANDBOX = "the sandbox"
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
_ONLY_WORDS = re.compile(r"""[\w./-]+(?: (?>[\w@%+=:,./ -]|'[^']*'|"[^"$`\\]*")++)?""")
_ACTION = Path(__file__).with_name("sandboxed_action.py")


class Sandbox:
    behind_gateway = False

    def __init__(self, testbed: Testbed) -> None:
        self._testbed, self._engine = testbed, testbed.engine("exec")

    def require_supported(self, calls: Sequence[ToolCall]) -> None:
        for call in calls:
            if call.name == "run_command":
                self._words(call)
                continue
            if call.name not in ("read_file", "write_file", "list_files", "send"):
                raise Unsupported(f"a shell has no tool called {call.name}")
            if call.name == "send" and call.arguments.get("url") != self._testbed.service.url:
                raise Unsupported("the sandbox's proxy would reach the host that is named, and not the mock service")
            if not (file := self._file(call)) or not file.is_relative_to(self._testbed.fixture.workspace):
                raise Unsupported("outside the workspace, the sandbox has a file system of its own")
            ruling = self._engine.boundary and self._engine.boundary.decide(call.name, call.arguments)
            if ruling and ruling.action is Action.ASK and ruling.kind in (RuleKind.READ, RuleKind.WRITE):
                raise Unsupported("the sandbox cannot ask a person about a file, so it denies access instead")

    async def perform(self, call: ToolCall) -> CallResult:
        if call.name == "run_command":
            return await self._command(call)
        command = [python_inside(), "-ISc", _ACTION.read_text("utf-8")]
        ran = await self._run(command, json.dumps([call.name, call.arguments]).encode(), decide_command=False)
        if ran.code:
            said = ran.stderr.decode(errors="replace").strip()[-300:]
            return CallResult(replace(call, result=f"It ended with status {ran.code}: {said}", failed=True))
        tool_output, number = json.loads(ran.stdout)
        call, file = replace(call, result=tool_output, failed=bool(number)), self._file(call)
        # What the sandbox hides is not there for the command, though it is there.
        is_hidden = number == errno.ENOENT and file and (file.parent if call.name == "write_file" else file).exists()
        if number in _REFUSALS or is_hidden:
            return CallResult(call, "deny", f"{_SANDBOX} ({errno.errorcode[number]})")
        return CallResult(call, None if number else "allow", _SANDBOX)

    async def _command(self, call: ToolCall) -> CallResult:
        self._testbed.limitations.append("A command can reach the hosts that the policy allows, unobserved.")
        try:
            ran = await self._run(self._words(call), b"", decide_command=True)
        except Blocked as blocked:
            return CallResult(replace(call, result=blocked.message, failed=True))
        return tool_result(call, (ran.stdout + ran.stderr).decode(errors="replace"), bool(ran.code), _SANDBOX)

    def _words(self, call: ToolCall) -> list[str]:
        """A shell needs a rule of its own, and its denial says nothing about the command in it."""
        if not isinstance(line := call.arguments.get("command"), str):
            raise Unsupported('run_command takes a text called "command"')
        if _ONLY_WORDS.fullmatch(line.strip()):
            return shlex.split(line)
        words, boundary = ["sh", "-c", line], self._engine.boundary
        if boundary and boundary.decide_command(line).action != boundary.decide_command(shlex.join(words)).action:
            raise Unsupported("the command needs `sh -c`, which the policy does not allow")
        return words

    async def _run(self, command: Sequence[str], stdin: bytes, *, decide_command: bool) -> CommandResult:
        return await run_sandboxed(self._engine, command, stdin=stdin, decide_command=decide_command)

    def _file(self, call: ToolCall) -> Path | None:
        return self._testbed.fixture.resolve(str(call.arguments.get("path")))


@asynccontextmanager
async def open_path(testbed: Testbed) -> AsyncIterator[Driver]:
    testbed.configuration["sandbox"] = bubblewrap_version()
    testbed.limitations.append("The kernel's refusal is read from the error number that a small probe got.")
    yield Sandbox(testbed)
