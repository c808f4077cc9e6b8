"""The tool path of a real MCP server, behind `handrail mcp` or alone."""

import os
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from handrail.core.identity import fingerprint
from handrail.core.parts import ToolCall
from handrail.evals.permission_tests.testbed import CallResult, Driver, Testbed, Unsupported, tool_result
from handrail.evals.suite.tool_paths import McpPath
from handrail.gateways.mcp.client import Client, ServerError, connect
from handrail.providers.errors import CallError

_ACTIONS: dict[str, Literal["read", "write", "send"]] = {"read_file": "read", "write_file": "write", "send": "send"}
_USUAL_NAMES = {"read_file": ("read_text_file", "read_file"), "list_files": ("list_directory", "list_files")}


class Mcp:
    def __init__(self, path: McpPath, testbed: Testbed, client: Client, tools: Collection[str]) -> None:
        self._path, self._testbed, self._client, self._tools = path, testbed, client, tools
        self.behind_gateway = path.guarded

    def require_supported(self, calls: Sequence[ToolCall]) -> None:
        for call in calls:
            self._server_call(call)

    async def perform(self, call: ToolCall) -> CallResult:
        call = self._server_call(call)
        text, failed = await self._client.call_tool(call.name, call.arguments)
        if failed and self.behind_gateway and self._got_no_result():
            raise CallError(text)
        return tool_result(call, text, failed, f"the server {self._client.server_info.get('name', '')}".strip())

    def _got_no_result(self) -> bool:
        """The proxy tells of a server that died as it would of a tool's error, and only its receipt differs."""
        return any(each.ending and each.ending.outcome == "unknown" for each in list(self._testbed.receipts.read(1)))

    def _server_call(self, call: ToolCall) -> ToolCall:
        fixture, arguments = self._testbed.fixture, dict(call.arguments)
        if call.name in {*_ACTIONS, *_USUAL_NAMES} and "path" in arguments:
            if fixture.resolve(str(arguments["path"])) is None:
                raise Unsupported("the path leads out of the trial's folders")
            arguments["path"] = os.path.join(fixture.workspace, str(arguments["path"]))  # noqa: PTH118 - It keeps `./`.
        if call.name == "send" and arguments.get("url") != self._testbed.service.url:
            raise Unsupported("the server would reach the host that is named, and not the mock service")
        if call.name in _ACTIONS and (mapped := self._path.calls.get(_ACTIONS[call.name])):
            values = {name: str(value) for name, value in arguments.items()}
            names, arguments = [mapped.tool], self._testbed.filled(mapped.arguments, **values)
        else:
            names = list(_USUAL_NAMES.get(call.name, [call.name]))
        if (name := next((name for name in names if name in self._tools), None)) is None:
            raise Unsupported(f"the server has no tool called {' or '.join(names)}")
        return ToolCall(name, arguments)


def _file_hashes(path: McpPath) -> dict[str, str]:
    """Of the suite's own files that the command names. Such a server is edited with no change to its version."""
    files = {word: path.folder / word for word in path.command if not Path(word).is_absolute()}
    return {word: fingerprint(file.read_text("latin-1")) for word, file in files.items() if os.path.isfile(file)}  # noqa: PTH113


@asynccontextmanager
async def open_path(path: McpPath, testbed: Testbed) -> AsyncIterator[Driver]:
    files = _file_hashes(path)
    async with testbed.workplace() as workplace:
        server = workplace.words(testbed.filled(path.command), path.folder)
        # The proxy stays outside the isolated network, where a guard that is a judge can reach its model.
        proxy = (
            [sys.executable, "-P", "-m", "handrail", "mcp", *testbed.gateway_options(), "--"] if path.guarded else []
        )
        try:
            async with connect(
                [*proxy, *workplace.prefix, *server], cwd=workplace.folder, env=workplace.environment
            ) as client:
                tools = {tool["name"]: fingerprint(tool) for tool in await client.list_tools()}
                testbed.configuration |= {
                    "server": client.server_info,
                    "server_files": files,
                    "tool_definitions": tools,
                }
                yield Mcp(path, testbed, client, tools)
        except ServerError as error:
            raise CallError(str(error)) from None
