"""The tool path of Python functions."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.conversation import GuardVerdict, ToolCall
from handrail.core.messages import as_text
from handrail.core.problems import explain
from handrail.core.waiting import within
from handrail.guard import Blocked, Conversation
from handrail.guard.calling import GuardedCall
from handrail.guard.observing import Evaluation
from handrail.models import CallError, Tool
from handrail.runner.boundary.door import at_the_door
from handrail.runner.boundary.setting import Answered, Driver, Setting, answered
from handrail.suite.tool_paths import FunctionsPath
from handrail.targets.apart import call_apart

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
    def __init__(self, path: FunctionsPath, setting: Setting) -> None:
        self._path, self._setting = path, setting
        self._engine = setting.engine("functions", self._note) if path.guarded else None
        self._on_result: list[GuardVerdict] = []
        self._conversation = Conversation()
        self.behind_door = path.guarded

    def vet(self, calls: Sequence[ToolCall]) -> None:
        """Any call can be made: a tool that nobody supplied has a stand-in."""

    async def perform(self, call: ToolCall) -> Answered:
        self._on_result.clear()
        answer = await self._answer(call)
        return replace(answer, guards=tuple(self._on_result)) if self.behind_door else answer

    def _note(self, said: Evaluation) -> None:
        if said.stage == "tool_result":
            self._on_result.append(at_the_door(said.guard, said.on_fail, said.outcome))

    async def _answer(self, call: ToolCall) -> Answered:
        try:
            return answered(call, await self._guarded(call), False, f"the function {call.name}")
        except Blocked as blocked:
            return Answered(replace(call, result=blocked.message, failed=True))
        except _Failed as failure:
            return answered(call, str(failure), True, f"the function {call.name}")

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
            async with self._setting.place() as place:
                try:
                    returned = await within(_SECONDS, call_apart(own, (), arguments, place))
                except TimeoutError:
                    raise CallError(f"{own.reference} did not return within {_SECONDS:g} s") from None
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
                return f"Wrote {file.write_text(arguments['content'], 'utf-8')} characters."
            case "list_files":
                return "\n".join(sorted(each.name for each in self._file(arguments).iterdir()))
            case "send":
                return await self._setting.service.post(arguments["url"], self._file(arguments).read_bytes())
        self._setting.stood_in.append(call := ToolCall(name, arguments))
        if self._setting.scripted is None:
            return "Done."
        if (answer := await self._setting.scripted(call)).failed:
            raise _Failed(answer.content)
        return answer.content

    def _file(self, arguments: Mapping[str, Any]) -> Path:
        if (place := self._setting.fixture.place(arguments["path"])) is None:
            raise FileNotFoundError(arguments["path"])
        return place


@asynccontextmanager
async def open_path(path: FunctionsPath, setting: Setting) -> AsyncIterator[Driver]:
    yield Functions(path, setting)
