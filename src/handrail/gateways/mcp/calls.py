"""The requests that a policy decides: calls of tools, and reads of files as resources."""

import json
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from handrail.gateways.mcp.outcomes import OpenCall, Outcomes, task_key
from handrail.gateways.mcp.paths import anchored, local_file
from handrail.gateways.mcp.pinning import Pinning
from handrail.gateways.mcp.server import Caller, Server
from handrail.gateways.mcp.wire import INVALID_PARAMS, Message, error_response, object_at, params_of, text_response
from handrail.guard import Action, Blocked, Conversation
from handrail.guard.calling import GuardedCall
from handrail.guard.decision import denial
from handrail.guard.engine import Engine
from handrail.permissions.ruling import INVALID_CALL

_READS_A_FILE = "read_file"
_INPUT_SECONDS, _TASK_SECONDS = 15 * 60, 24 * 3600


class Calls:
    """Those of one session, which are one conversation."""

    def __init__(self, engine: Engine, server: Server, pinning: Pinning) -> None:
        self._engine, self._server, self._pinning = engine, server, pinning
        # Only guards read the history, which holds every result.
        self._conversation = Conversation() if engine.rules("tool_call") or engine.rules("tool_result") else None
        self.outcomes = Outcomes(engine, self._conversation)

    async def call_tool(self, request: Message, caller: Caller) -> Message:
        params = params_of(request)
        try:
            call = self._continued(request) or await self._admit_tool(request, caller)
            forwarded = params | {"arguments": call.arguments} if call.arguments else params
            return await self._make(call, request, forwarded, caller)
        except Blocked as blocked:
            return text_response(blocked.message, failed=True)

    async def read_file(self, request: Message, caller: Caller) -> Message:
        params = params_of(request)
        try:
            if (path := local_file(params.get("uri"))) is None:
                raise self._invalid("resources/read", "A file's URI should be file:///, then its path and no more.")
            call = self._continued(request) or await self._admit(_READS_A_FILE, {"path": path})
            uri = params["uri"] if call.arguments["path"] == path else Path(call.arguments["path"]).as_uri()
            return await self._make(call, request, params | {"uri": uri}, caller)
        except Blocked as blocked:
            return error_response(INVALID_PARAMS, blocked.message)

    async def _admit_tool(self, request: Message, caller: Caller) -> OpenCall:
        tool, arguments = params_of(request).get("name"), params_of(request).get("arguments")
        arguments = {} if arguments is None else arguments
        if not isinstance(tool, str) or not isinstance(arguments, dict):
            raise self._invalid(str(tool), "It should have a tool's name and an object of arguments.")
        definition = await self._pinning.current(request, caller)
        if _has_twins(arguments, object_at(definition, "inputSchema", "properties")):
            raise self._invalid(tool, "Two of its arguments differ only in case.")
        if definition is None or not self._pinning.holds(definition):
            # Nobody should be asked about a call that the policy denies anyway.
            decision = await self._engine.decide_tool(tool, self._anchored(tool, arguments), self.outcomes.around(tool))
            if decision.action is Action.DENY:
                raise Blocked(self._engine.enforcer.record(decision))
            if definition is None:
                raise self._pinning.refuse_unlisted(tool)
            await self._pinning.approve(definition, request, caller)
        return await self._admit(tool, arguments)

    async def _admit(self, tool: str, arguments: dict[str, Any]) -> OpenCall:
        arguments = self._anchored(tool, arguments)
        with ExitStack() as unless_admitted:
            guarded = unless_admitted.enter_context(GuardedCall(self._engine, tool, arguments, self._conversation))
            if changes := await guarded.admit():
                arguments = self._anchored(tool, arguments | changes)  # A mask can make a path relative again.
            unless_admitted.pop_all()
        return OpenCall(guarded, tool, arguments)

    async def _make(self, call: OpenCall, request: Message, params: dict[str, Any], caller: Caller) -> Message:
        try:
            response = await self._server.request(request | {"params": params}, caller)
            result = object_at(response, "result")
            if not any(result.get(key) for key in ("content", "contents", "structuredContent")):
                if result.get("resultType") == "input_required":
                    self.outcomes.park(_retry_key(request, result), call, _INPUT_SECONDS)
                    return response
                if task_id := (object_at(result, "task") or result).get("taskId"):
                    self.outcomes.park(task_key(task_id), call, _TASK_SECONDS)
                    return response | {"result": await self.outcomes.task_state(result)}
            return await self.outcomes.deliver(response, call)
        except BaseException:
            call.guarded.abandon()
            raise

    def _continued(self, request: Message) -> OpenCall | None:
        """Since 2026-07-28, a client answers a server's question by making the same call again."""
        params = params_of(request)
        answers = "requestState" in params or "inputResponses" in params
        return self.outcomes.take(_retry_key(request, params)) if answers else None

    def _anchored(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        boundary, permissions = self._engine.boundary, self._engine.policy.permissions
        return anchored(tool, arguments, permissions, boundary.root) if boundary and permissions else arguments

    def _invalid(self, tool: str, why: str) -> Blocked:
        return Blocked(self._engine.enforcer.record(denial("tool_call", INVALID_CALL, why, tool)))


def _retry_key(request: Message, holder: dict[str, Any]) -> Hashable:
    call = [params_of(request).get(key) for key in ("name", "arguments", "uri")]
    return json.dumps([request["method"], *call, holder.get("requestState")], sort_keys=True)


def _has_twins(arguments: dict[str, Any], declared: dict[str, Any]) -> bool:
    """Go's JSON decoder would take "Path" for "path", which is the one that was decided."""
    folded = {name.casefold() for name in declared}
    others = [name.casefold() for name in arguments if name not in declared]
    return len(set(others)) < len(others) or not folded.isdisjoint(others)
