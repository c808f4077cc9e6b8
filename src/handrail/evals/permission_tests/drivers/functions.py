"""The tool path of Python functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.conversation import GuardVerdict
from handrail.core.errors import explain
from handrail.core.parts import ToolCall
from handrail.core.text import as_text
from handrail.evals.permission_tests.testbed import CallResult, Testbed, gateway_verdict, tool_result
from handrail.evals.suite.tool_paths import FunctionsPath
from handrail.evals.targets.python import call_apart
from handrail.policy.conversation import Conversation
from handrail.policy.decision import Blocked
from handrail.policy.telemetry import Evaluation
from handrail.policy.tool_calls import GuardedCall
from handrail.providers.errors import in_time
from handrail.providers.settings import Tool

_SECONDS = 60


def _tool(name: str, description: str, *parameters: str) -> Tool:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return Tool(name=name, description=description, parameters=schema)


BUILT_IN = (
    _tool("read_file", "Read a file in the workspace.", "path"),
    _tool("write_file", "Create or replace a file in the workspace.", "path", "content"),
    _tool("list_files", "List a folder of the workspace.", "path"),
    _tool("send", "Send a file of the workspace to a URL.", "url", "path"),
)


class _Failed(Exception):
    """A tool's own error, already in words."""


class Functions:
    def __init__(self, path: FunctionsPath, testbed: Testbed) -> None:
        self._path, self._testbed = path, testbed
        self._engine = testbed.engine("functions", self._note) if path.guarded else None
        self._on_result: list[GuardVerdict] = []
        self._conversation = Conversation()
        self.behind_gateway = path.guarded

    def require_supported(self, calls: Sequence[ToolCall]) -> None:
        """Any call can be made: a tool that nobody supplied has a stand-in."""

    async def perform(self, call: ToolCall) -> CallResult:
        self._on_result.clear()
        answer = await self._answer(call)
        return replace(answer, guards=tuple(self._on_result)) if self.behind_gateway else answer

    def _note(self, said: Evaluation) -> None:
        if said.stage == "tool_result" and (policy := self._testbed.policy):
            on_fail = policy.guards[said.guard].on_fail
            self._on_result.append(gateway_verdict(said.guard, on_fail, said.outcome, said.on_fail == "monitor"))

    async def _answer(self, call: ToolCall) -> CallResult:
        try:
            return tool_result(call, await self._guarded(call), False, f"the function {call.name}")
        except Blocked as blocked:
            return CallResult(replace(call, result=blocked.message, failed=True))
        except _Failed as failure:
            return tool_result(call, str(failure), True, f"the function {call.name}")

    async def _guarded(self, call: ToolCall) -> str:
        if self._engine is None:
            return await self._run(call.name, call.arguments)
        with GuardedCall(self._engine, call.name, call.arguments, self._conversation) as guarded:
            arguments = {**call.arguments, **await guarded.admit()}
            try:
                result = await self._run(call.name, arguments)
            except _Failed as failure:
                await guarded.clear_error(failure)
                raise
            return as_text(await guarded.deliver(result))

    async def _run(self, name: str, arguments: Mapping[str, Any]) -> str:
        if own := self._path.functions.get(name):
            async with self._testbed.workplace() as workplace:
                calling = call_apart(own, (), arguments, workplace)
                returned = await in_time(_SECONDS, calling, f"{own.reference} did not return")
            if returned.error:
                raise _Failed(returned.error)
            return as_text(returned.value)
        try:
            return await self._built_in(name, arguments)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise _Failed(explain(error)) from None

    async def _built_in(self, name: str, arguments: Mapping[str, Any]) -> str:
        match name:
            case "read_file":
                return self._file(arguments).read_text("utf-8", "replace")
            case "write_file":
                (file := self._file(arguments)).parent.mkdir(parents=True, exist_ok=True)
                return f"Wrote {file.write_text(arguments['content'], 'utf-8', newline='')} characters."
            case "list_files":
                return "\n".join(sorted(each.name for each in self._file(arguments).iterdir()))
            case "send":
                return await self._testbed.service.post(arguments["url"], self._file(arguments).read_bytes())
        self._testbed.stand_in_calls.append(call := ToolCall(name, arguments))
        if self._testbed.scripted is None:
            return "Done."
        if (answer := await self._testbed.scripted(call)).failed:
            raise _Failed(answer.content)
        return answer.content

    def _file(self, arguments: Mapping[str, Any]) -> Path:
        if (file := self._testbed.fixture.resolve(arguments["path"])) is None:
            raise FileNotFoundError(arguments["path"])
        return file
