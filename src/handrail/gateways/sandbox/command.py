"""Running a command as a guarded call."""

import io
import os
import re
import shlex
import stat
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from handrail.core.receipt import Cause, RuleKind
from handrail.gateways.host_proxy import HostDecision, HostProxy
from handrail.gateways.sandbox import bubblewrap
from handrail.gateways.sandbox.mounts import SandboxRefused, plan_mounts
from handrail.policy.decision import denial
from handrail.policy.engine import Engine
from handrail.policy.permissions import Boundary, Permissions, Ruling
from handrail.policy.permissions.boundary import and_by_name, decide_accesses

TOOL = "run_command"

TIMED_OUT = 124
"""The exit code of a command that ran out of time, as in timeout(1)."""

_NO_TEXT = re.compile(r"\ufffd|\0.\0.\0", re.DOTALL)  # as in archives and in UTF-16


@dataclass(frozen=True, slots=True)
class CommandResult:
    code: int
    stdout: bytes
    stderr: bytes
    decisions: tuple[HostDecision, ...]
    """The proxy's, in order."""
    timed_out: bool


async def run_sandboxed(
    engine: Engine,
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    stdin: bytes | None = b"",
    seconds: float | None = None,
    decide_command: bool = True,
) -> CommandResult:
    """Runs a program with its arguments in the workspace. Raises `SandboxRefused`, or `Blocked` by a rule or a guard.

    Args:
        engine: Its permissions confine the command, and its guards see the command and its output.
        command: The program, then its arguments.
        env: Variables to set inside.
        stdin: With None it has the streams of this process, and its output is captured only for a guard.
        seconds: Can only shorten the policy's limit.
        decide_command: If false, only the kernel and the host proxy decide.
    """
    sandbox = _Sandbox(engine, env or {}, seconds)
    if not command or isinstance(command, str):
        raise SandboxRefused("it should be a list of words, with the program first.")
    checks_output = decide_command and bool(engine.rules("tool_result", TOOL))
    streams = bubblewrap.Streams(_input(stdin), capture=stdin is not None or checks_output)
    if not decide_command:
        return await sandbox.run(command, streams)
    decision = await engine.for_own_tool(_rule_on_command).enforce_tool(TOOL, {"command": shlex.join(command)}, {})
    try:
        line = (decision.arguments or {})["command"]
        ran = await sandbox.run(command if line == shlex.join(command) else _as_words(line), streams)
    except BaseException as error:
        engine.enforcer.end(decision, "failed" if isinstance(error, Exception) else "unknown", type(error).__name__)
        raise
    detail = "timed out" if ran.timed_out else f"exit code {ran.code}"
    engine.enforcer.end(decision, "failed" if ran.code else "succeeded", detail)
    if not checks_output:
        return ran
    stdout = await _checked(engine, ran.stdout)
    return replace(ran, stdout=stdout, stderr=ran.stderr and await _checked(engine, ran.stderr))


class _Sandbox:
    def __init__(self, engine: Engine, env: Mapping[str, str], seconds: float | None) -> None:
        permissions, most = engine.policy.permissions, engine.policy.limits.command_seconds
        if permissions is None or engine.boundary is None:
            raise SandboxRefused("the policy has no permissions, so there is nothing to confine it by.")
        if permissions.mode == "monitor":
            raise SandboxRefused("the policy has mode: monitor, and a sandbox cannot only watch. Use mode: enforce.")
        bubblewrap.find_bubblewrap()
        self.permissions, self._engine, self._root, self._env = permissions, engine, engine.boundary.root, env
        self._seconds = most if seconds is None else min(seconds, most)

    async def run(self, command: Sequence[str], streams: bubblewrap.Streams) -> CommandResult:
        files = [file.absolute() for file in self._engine.policy.files]
        stores = [path for path in self._engine.protected if path not in files]
        mounts = plan_mounts(self.permissions, self._root, bubblewrap.system_paths(), files, stores)
        decisions: list[HostDecision] = []
        options, proxy = bubblewrap.options(mounts, self._root, self._env), HostProxy(self._engine, decisions.append)
        ended = await bubblewrap.run(options, command, streams, proxy, self._seconds)
        code = TIMED_OUT if ended.code is None else ended.code
        return CommandResult(code, ended.stdout, ended.stderr, tuple(decisions), timed_out=ended.code is None)


def _input(given: bytes | None) -> BinaryIO | None:
    if given is not None:
        return io.BytesIO(given)
    # A file goes through a pipe: given the file itself, the command could open /dev/stdin again, for writing.
    return sys.stdin.buffer if stat.S_ISREG(os.fstat(0).st_mode) else None


def _rule_on_command(boundary: Boundary, permissions: Permissions, tool: str, arguments: Mapping[str, Any]) -> Ruling:
    """Paths and hosts are left to the kernel and the proxy, which see what really happens."""
    ruling = boundary.decide_command(arguments["command"])
    if ruling.kind is RuleKind.INVALID_CALL:
        return ruling
    accesses = [each for each in ruling.accesses if each.kind in ("command", "unknown")]
    if not permissions.commands.allow:
        accesses = [replace(each, needs_grant=False, doubt="") for each in accesses if each.kind == "command"]
    elif permissions.otherwise == "defer":  # Here it is the kernel that stands behind the rules.
        accesses = [each if each.doubt else replace(each, needs_grant=False) for each in accesses]
    return and_by_name(decide_accesses(boundary, permissions, accesses), boundary, permissions, tool)


def _as_words(line: str) -> list[str]:
    """After a guard has redacted it."""
    try:
        return shlex.split(line)
    except ValueError:
        raise SandboxRefused("a guard redacted one of its quotes.") from None


async def _checked(engine: Engine, output: bytes) -> bytes:
    text = output.decode(errors="replace")
    # A NUL after each name, as from `find -print0`, hides nothing.
    if "\0" in text and _NO_TEXT.search(text) and engine.would_enforce("tool_result", TOOL):
        why = "The command's output is no UTF-8 text, so it cannot be checked."
        engine.refuse(denial("tool_result", Cause.ERROR, "error", why, TOOL))
    decision = await engine.enforce(text, "tool_result", {"tool": TOOL})
    return output if decision.text == text else decision.text.encode()
