"""The requests that a policy decides: calls of tools, and reads of files as resources.

Servers resolve a relative path against folders of their own, which a client's roots can change at any time.
"""

import asyncio
import json
import os
import re
from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from handrail.core.names import short_name
from handrail.core.receipt import Action, Cause
from handrail.gateways.mcp.guards import Guards
from handrail.gateways.mcp.pins import PinnedTools
from handrail.gateways.mcp.server import Requester, Server
from handrail.gateways.mcp.wire import INVALID_PARAMS, Message, error_response, object_at, params_of, text_response
from handrail.policy.decision import Blocked, denial
from handrail.policy.engine import Engine
from handrail.policy.permissions import Permissions
from handrail.policy.permissions.ruling import INVALID_CALL
from handrail.policy.permissions.survey import expand_path
from handrail.policy.permissions.tables import TABLES
from handrail.policy.session.history import SessionHistory
from handrail.policy.tool_calls import GuardedCall


@dataclass(frozen=True, slots=True)
class OpenCall:
    """A call that was let through, and has no result yet."""

    guarded: GuardedCall
    tool: str
    arguments: dict[str, Any]
    """As the server gets them."""


class Outcomes:
    """The calls whose results come later: after the client has given input, or as a task."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._parked: dict[Hashable, tuple[OpenCall, asyncio.TimerHandle]] = {}

    def park(self, key: Hashable, call: OpenCall, seconds: float) -> None:
        """Keeps a call whose result a later request will bring."""
        self._abandon(key)
        self._parked[key] = call, asyncio.get_running_loop().call_later(seconds, self._abandon, key)

    def take(self, key: Hashable) -> OpenCall | None:
        if key not in self._parked:
            return None
        call, timer = self._parked.pop(key)
        timer.cancel()
        return call

    def close(self) -> None:
        for key in list(self._parked):
            self._abandon(key)

    async def task_result(self, task_id: object, response: Message) -> Message:
        call = self.take(task_key(task_id))
        try:
            return await self._guards.clear_result(
                response, call.guarded if call else None, call.tool if call else None
            )
        except Blocked as blocked:
            return text_response(blocked.message, failed=True)

    async def task_state(self, task: dict[str, Any]) -> dict[str, Any]:
        """A task as the agent may see it. Since 2026-07-28 its result is a part of it."""
        task = dict(task)
        if isinstance(words := task.get("statusMessage"), str):
            task["statusMessage"] = await self._guards.clear_status(words)
        for key in [key for key in ("result", "error") if task.get(key) is not None]:
            response = await self.task_result(task.get("taskId"), {key: task.pop(key)})
            if key not in response:  # A guard's message has taken its place.
                key = "result" if "result" in response else "error"
                task["status"] = "completed" if key == "result" else "failed"
            task[key] = response[key]
        if isinstance(task.get("task"), dict):
            task["task"] = await self.task_state(task["task"])
        if isinstance(task.get("tasks"), list):
            task["tasks"] = [await self.task_state(object_at(each)) for each in task["tasks"]]
        return task

    def _abandon(self, key: Hashable) -> None:
        if call := self.take(key):
            call.guarded.abandon()


def task_key(task_id: object) -> Hashable:
    return "task", str(task_id)


_BUILT_IN_PATHS = {"path", "paths", "source", "destination", "repo_path"}
_PATH_USES = ("read", "write", "list")
_OTHER_SCHEME = re.compile(r"(?!file:)[a-z][a-z0-9+._-]+:", re.IGNORECASE)  # One letter is a drive.


def anchored(tool: str, arguments: Mapping[str, Any], permissions: Permissions, root: Path) -> dict[str, Any]:
    """The arguments, with each path absolute."""
    own = permissions.described(tool, server="")
    if own is None:
        names = _BUILT_IN_PATHS if short_name(tool) in TABLES["mcp"] else set()
    else:
        names = {name for name, use in own.items() if (use if isinstance(use, str) else use[0]) in _PATH_USES}
    urls = own is not None  # A tool of the user's own that is given a file: URL may well want one.
    return {name: _anchor(value, root, urls=urls) if name in names else value for name, value in arguments.items()}


def _anchor(value: Any, root: Path, *, urls: bool) -> Any:
    if isinstance(value, list):
        return [_anchor(each, root, urls=urls) for each in value]
    if not isinstance(value, str) or not value.strip() or (urls and value.startswith("file:///")):
        return value
    try:
        return os.path.normpath(root / expand_path(value))
    except ValueError:  # The permissions deny it, and say why.
        return value


def may_name_a_file(uri: object) -> bool:
    return not (isinstance(uri, str) and _OTHER_SCHEME.match(uri))


def local_file(uri: object) -> str | None:
    """The path of a file: URL, unless servers could disagree about it."""
    if not isinstance(uri, str) or not (plain := re.fullmatch(r"file://(?:localhost)?(/(?!/)[^?#\\\0-\x1f]*)", uri)):
        return None
    return unquote(plain[1])


_READS_A_FILE = "read_file"
_INPUT_SECONDS, _TASK_SECONDS = 15 * 60, 24 * 3600


class Calls:
    """The calls of one session, which are one conversation."""

    def __init__(
        self, engine: Engine, history: SessionHistory, guards: Guards, server: Server, pinned: PinnedTools
    ) -> None:
        self._history = history
        self._engine, self._guards, self._server, self._pinned = engine, guards, server, pinned
        self.outcomes = Outcomes(guards)

    async def call_tool(self, request: Message, requester: Requester) -> Message:
        try:
            request = await self._clear_beside(request, params_of(request).get("name"), "name", "arguments")
            params = params_of(request)
            call = self._continued(request) or await self._admit_tool(request, requester)
            forwarded = params | {"arguments": call.arguments} if call.arguments else params
            return await self._make(call, request, forwarded, requester)
        except Blocked as blocked:
            return text_response(blocked.message, failed=True)

    async def read_file(self, request: Message, requester: Requester) -> Message:
        try:
            request = await self._clear_beside(request, _READS_A_FILE, "uri")
            params = params_of(request)
            if (path := local_file(params.get("uri"))) is None:
                raise self._invalid("resources/read", "A file's URI should be file:///, then its path and no more.")
            call = self._continued(request) or await self._admit(_READS_A_FILE, {"path": path})
            uri = params["uri"] if call.arguments["path"] == path else Path(call.arguments["path"]).as_uri()
            return await self._make(call, request, params | {"uri": uri}, requester)
        except Blocked as blocked:
            return error_response(INVALID_PARAMS, blocked.message)

    async def _clear_beside(self, request: Message, tool: object, *decided: str) -> Message:
        """Checks what a request holds beside the params that are `decided` as the call."""
        params = params_of(request)
        rest = request | {"params": {key: value for key, value in params.items() if key not in decided}}
        cleared = await self._guards.clear(rest, "tool_call", tool=str(tool))
        return cleared | {"params": {key: params[key] for key in decided if key in params} | params_of(cleared)}

    async def _admit_tool(self, request: Message, requester: Requester) -> OpenCall:
        tool, arguments = params_of(request).get("name"), params_of(request).get("arguments")
        arguments = {} if arguments is None else arguments
        if not isinstance(tool, str) or not isinstance(arguments, dict):
            raise self._invalid(str(tool), "It should have a tool's name and an object of arguments.")
        definition = await self._pinned.current(request, requester)
        if _has_twins(arguments, object_at(definition, "inputSchema", "properties")):
            raise self._invalid(tool, "Two of its arguments differ only in case.")
        if definition is None or not self._pinned.holds(definition):
            # Nobody should be asked about a call that the policy denies anyway.
            decision = await self._engine.decide_tool(tool, self._anchored(tool, arguments), {})
            if decision.action is Action.DENY:
                raise Blocked(self._engine.enforcer.record(decision))
            if definition is None:
                raise self._pinned.refuse_unlisted(tool)
            await self._pinned.approve(definition, request, requester)
        return await self._admit(tool, arguments)

    async def _admit(self, tool: str, arguments: dict[str, Any]) -> OpenCall:
        arguments = self._anchored(tool, arguments)
        with ExitStack() as unless_admitted:
            guarded = unless_admitted.enter_context(GuardedCall(self._engine, tool, arguments, self._history))
            if changes := await guarded.admit():
                arguments = self._anchored(tool, arguments | changes)  # A mask can make a path relative again.
            unless_admitted.pop_all()
        return OpenCall(guarded, tool, arguments)

    async def _make(self, call: OpenCall, request: Message, params: dict[str, Any], requester: Requester) -> Message:
        try:
            response = await self._server.request(request | {"params": params}, requester)
            result = object_at(response, "result")
            if not any(result.get(key) for key in ("content", "contents", "structuredContent")):
                if result.get("resultType") == "input_required":
                    self.outcomes.park(_retry_key(request, result), call, _INPUT_SECONDS)
                    return response
                if task_id := (object_at(result, "task") or result).get("taskId"):
                    self.outcomes.park(task_key(task_id), call, _TASK_SECONDS)
                    return response | {"result": await self.outcomes.task_state(result)}
            return await self._guards.clear_result(response, call.guarded, call.tool)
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
        return Blocked(self._engine.enforcer.record(denial("tool_call", Cause.INVALID_CALL, INVALID_CALL, why, tool)))


def _retry_key(request: Message, holder: dict[str, Any]) -> Hashable:
    call = [params_of(request).get(key) for key in ("name", "arguments", "uri")]
    return json.dumps([request["method"], *call, holder.get("requestState")], sort_keys=True)


def _has_twins(arguments: dict[str, Any], declared: dict[str, Any]) -> bool:
    """Go's JSON decoder would take "Path" for "path", which is the one that was decided."""
    folded = {name.casefold() for name in declared}
    others = [name.casefold() for name in arguments if name not in declared]
    return len(set(others)) < len(others) or not folded.isdisjoint(others)
