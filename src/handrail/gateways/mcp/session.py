"""One client's messages on their way to a server, and the server's on their way back."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from uuid import uuid4

from handrail.core.caller import Asker, Caller, acting_for
from handrail.core.conversation import Stage
from handrail.core.errors import explain
from handrail.core.redaction import redact
from handrail.gateways.mcp.calls import Calls, may_name_a_file
from handrail.gateways.mcp.guards import Guards
from handrail.gateways.mcp.pins import PinnedTools
from handrail.gateways.mcp.server import Requester, Server, ServerError, logger
from handrail.gateways.mcp.texts import Kind
from handrail.gateways.mcp.wire import (
    CANCELLED,
    INTERNAL_ERROR,
    Message,
    Tell,
    error_response,
    is_request,
    is_task_update,
    new_id,
    notification,
    object_at,
    params_of,
)
from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.policy.session.engine import SessionEngine
from handrail.policy.session.history import SessionHistory
from handrail.store.pins import Pins

_HANDSHAKES = ("initialize", "server/discover")
_LISTINGS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
_WITHHELD = "Handrail: A guard withheld the message."  # A guard's own reason may quote what it found.


@dataclass(frozen=True, slots=True)
class Proxy:
    """What its sessions share."""

    engine: Engine
    pins: Pins
    new_server: Callable[[], Server]
    caller: Caller | None = None
    """Who is asking, whatever a client says."""


class Session:
    """Whatever it passes on has been through `Guards`: `tool_call` on the way in, and `tool_result` on the way out."""

    def __init__(self, proxy: Proxy, server: Server, caller: Caller | None) -> None:
        self.asker = Asker(caller, conversation=uuid4().hex)
        self._server, self.gone = server, server.gone
        self._pinned = PinnedTools(proxy.pins, server, proxy.engine.enforcer)
        self.history = SessionHistory(proxy.engine.policy, sees_every_result=True)
        engine = SessionEngine(proxy.engine, self.history)
        self._guards = Guards(engine)
        self._calls = Calls(engine, self.history, self._guards, server, self._pinned)
        self._requesters: dict[asyncio.Task[None], tuple[str | int, Requester]] = {}
        self._work: set[asyncio.Task[None]] = set()

    @classmethod
    async def open(cls, proxy: Proxy, tell: Tell, caller: Caller | None) -> Self:
        """`tell` takes the server's messages that belong to no request. Raises `ServerError`."""
        session = cls(proxy, proxy.new_server(), caller)
        await session._server.open(partial(session._relay, tell))
        return session

    def begin(self, request: Message, tell: Tell) -> asyncio.Task[None]:
        """Works on a request beside the others. `tell` gets its response last, unless it is cancelled."""
        requester = Requester(partial(self._relay, tell))
        task = self._start(self._answer(request, requester, tell))
        self._requesters[task] = request["id"], requester
        task.add_done_callback(self._requesters.pop)
        return task

    async def pass_on(self, message: Message) -> None:
        """A notification, or a response to the server's own request."""
        if message.get("method") in ("tools/call", "resources/read"):
            logger.warning("%s was dropped, because it has no id", message["method"])
        else:
            await self._in_order(self._to_server(message), waits=self._guards.may_wait(message, "tool_call"))

    async def settle(self, seconds: float) -> None:
        """Gives the requests that are under way some time to finish."""
        if self._work:
            await asyncio.wait(self._work, timeout=seconds)

    async def close(self) -> None:
        try:
            if self.gone.done():
                await self.settle(0.1)  # Responses that came just before the end are still to be delivered.
            for task in self._work:
                task.cancel()
            await self.settle(1)
        finally:
            self._calls.outcomes.close()
            await self._server.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        with acting_for(self.asker):
            task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        return task

    async def _in_order(self, work: Coroutine[Any, Any, None], *, waits: bool) -> None:
        """What `waits` for a judge or a person must not hold up the messages behind it."""
        if waits:
            self._start(work)
            await asyncio.sleep(0)
        else:
            with acting_for(self.asker):
                await work

    def _cancel(self, cancellation: Message) -> bool:
        wanted = params_of(cancellation).get("requestId")
        found = [
            (task, requester) for task, (request_id, requester) in self._requesters.items() if request_id == wanted
        ]
        for task, requester in found:
            requester.cancellation = cancellation
            task.cancel()
        return bool(found)

    async def _answer(self, request: Message, requester: Requester, tell: Tell) -> None:
        try:
            response = await self._response(request, requester)
            if request["method"] == "tools/list":
                response = await self._guards.clear_tools(response)
            else:
                response = await self._guards.clear(response, "tool_result", _kind_of(request))
        except Blocked as blocked:
            response = error_response(INTERNAL_ERROR, blocked.message)
        except ServerError as error:
            response = error_response(INTERNAL_ERROR, f"Handrail: {error}")
        except asyncio.CancelledError:
            if not self.gone.done():
                raise
            response = error_response(INTERNAL_ERROR, f"Handrail: {self.gone.result()}")
        except Exception as error:
            logger.error("%r could not be checked: %s", request["method"], redact(explain(error)))
            response = error_response(INTERNAL_ERROR, "Handrail: The request or its result could not be checked.")
        await tell(response | {"id": request["id"]})

    async def _response(self, request: Message, requester: Requester) -> Message:
        method = request["method"]
        # Under an id of its own, a late result cannot pass for the answer to another request that reuses the id.
        own_id = {"id": new_id()}
        if method == "tools/call":
            return await self._calls.call_tool(request | own_id, requester)
        if method == "resources/read" and may_name_a_file(params_of(request).get("uri")):
            return await self._calls.read_file(request | own_id, requester)
        request = await self._guards.clear(request, "tool_call", _kind_of(request))
        if method == "tools/list":
            return await self._pinned.listing(request | own_id, requester)
        if not method.startswith("tasks/"):
            return await self._server.request(request, requester)
        response = await self._server.request(request | own_id, requester)
        if method == "tasks/result":
            return await self._calls.outcomes.task_result(params_of(request).get("taskId"), response)
        task = object_at(response, "result")
        return response | {"result": await self._calls.outcomes.task_state(task)} if task else response

    async def _relay(self, tell: Tell, message: Message) -> None:
        """A notification or a request of the server's."""

        async def to_client(message: Message) -> None:
            if is_task_update(message):
                message = message | {"params": await self._calls.outcomes.task_state(params_of(message))}
            if cleared := await self._cleared(message, "tool_result"):
                await tell(cleared)
            elif is_request(message):
                await self._send(error_response(INTERNAL_ERROR, _WITHHELD, message["id"]))

        await self._in_order(to_client(message), waits=self._guards.may_wait(message, "tool_result"))

    async def _to_server(self, message: Message) -> None:
        cleared = await self._cleared(message, "tool_call")
        if cleared and not (message.get("method") == CANCELLED and self._cancel(cleared)):
            await self._send(cleared)

    async def _cleared(self, message: Message, stage: Stage) -> Message | None:
        """The message, or what stands in for it if it is withheld and its receiver would wait for ever."""
        try:
            return await self._guards.clear(message, stage)
        except Blocked:
            if "method" not in message:
                return error_response(INTERNAL_ERROR, _WITHHELD, message.get("id"))
            bare = notification(CANCELLED, requestId=params_of(message).get("requestId"))
            return await self._cleared(bare, stage) if message["method"] == CANCELLED and message != bare else None

    async def _send(self, message: Message) -> None:
        try:
            await self._server.send(message)
        except ServerError as error:
            logger.warning("a message was not delivered: %s", error)


def _kind_of(request: Message) -> Kind:
    """Of the request, and of its response."""
    return Kind.SETTING if request["method"] in (*_HANDSHAKES, *_LISTINGS) else Kind.ASIDE
