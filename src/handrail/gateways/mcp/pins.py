"""Holding a server to the tool definitions that it first showed, or that a person has approved since."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import unified_diff
from typing import Any

from handrail.core.receipt import Action, Cause
from handrail.gateways.mcp.listing import as_one_page, list_tools
from handrail.gateways.mcp.server import Requester, Server, tools_in
from handrail.gateways.mcp.wire import RESERVED, Message, notification, object_at, params_of, stated_version
from handrail.policy.decision import Blocked, Decision, denial
from handrail.policy.enforcer import Enforcer
from handrail.store.pins import Definition, Pins

_RULE = "pinned definition"
_PLAIN_NAME = re.compile(r"[\w./-]{1,128}", re.ASCII)
_WITHHELD = "A new tool. Its description is withheld until a person approves it, which a call to it asks for."


class PinnedTools:
    """A server's tools as the client may see and call them."""

    def __init__(self, pins: Pins, server: Server, enforcer: Enforcer) -> None:
        self._pins, self._server, self._enforcer = pins, server, enforcer

    async def listing(self, request: Message, requester: Requester) -> Message:
        """The response to `tools/list`. A description does its harm by being read, so none is shown unapproved."""
        response = await as_one_page(self._server, request, requester)
        if "error" in response:
            return response
        page = object_at(response, "result")
        tools = tools_in(page)
        if not self._pins.has_seen_server():
            whole = params_of(request).get("cursor") is None
            self._pins.pin_first(tools if whole else await list_tools(self._server, _envelope(request), requester))
        shown = [each for each in map(self._shown, tools) if each]
        uncached = {"ttlMs": 0} if shown != tools and "ttlMs" in page else {}
        return response | {"result": page | {"tools": shown} | uncached}

    async def current(self, call: Message, requester: Requester) -> Definition | None:
        """The called tool as the server defines it now. It is asked each time, since it need not announce a change."""
        tools = await list_tools(self._server, _envelope(call), requester)
        if not self._pins.has_seen_server():
            self._pins.pin_first(tools)
        return {tool["name"]: tool for tool in tools}.get(params_of(call)["name"])

    def holds(self, definition: Definition) -> bool:
        return self._pins.holds(definition)

    async def approve(self, definition: Definition, call: Message, requester: Requester) -> None:
        """Asks a person and pins the definition, or raises `Blocked`."""
        name, arguments = definition["name"], object_at(call, "params", "arguments")
        question = _question(self._pins.pinned(name), definition, arguments)

        async def again() -> Decision:
            if await self.current(call, requester) == definition:
                return question
            reason = "Its definition changed again while it waited for approval."
            return denial("tool_call", Cause.PIN, _RULE, reason, name)

        await self._enforcer.enforce(question, again, blocking=False)
        self._pins.pin(definition)
        if not stated_version(call):  # Otherwise only a subscription may carry this.
            await requester.tell(notification("notifications/tools/list_changed"))

    def refuse_unlisted(self, name: str) -> Blocked:
        refusal = denial("tool_call", Cause.PIN, _RULE, "The server lists no such tool.", name)
        return Blocked(self._enforcer.record(refusal))

    def _shown(self, tool: Definition) -> Definition | None:
        if self._pins.holds(tool):
            return tool
        if pinned := self._pins.pinned(tool["name"]):
            # A call runs only under the new definition, and the client would hold its result to the old schema.
            return {key: value for key, value in pinned.items() if key != "outputSchema"}
        if _PLAIN_NAME.fullmatch(tool["name"]):
            return {"name": tool["name"], "description": _WITHHELD, "inputSchema": {"type": "object"}}
        return None


def _envelope(request: Message) -> dict[str, Any]:
    """What a request of our own must repeat of the client's: its version and capabilities."""
    meta = {key: value for key, value in object_at(request, "params", "_meta").items() if key.startswith(RESERVED)}
    return {"_meta": meta} if stated_version(request) else {}


def _question(pinned: Definition | None, offered: Definition, arguments: Mapping[str, Any]) -> Decision:
    what = "has changed since it was pinned" if pinned else "is new since the server's tools were pinned"
    message = f"The definition of this tool {what}, so it needs a person's approval."
    lines = unified_diff(_lines(pinned) if pinned else [], _lines(offered), "pinned", "offered", lineterm="")
    name, diff = offered["name"], "\n".join(lines)
    asking = Decision(Action.ASK, "", "tool_call", (), _RULE, message, message, cause=Cause.PIN)
    return replace(asking, tool=name, arguments=arguments, diff=diff)


def _lines(definition: Definition) -> list[str]:
    """In ASCII, which brings invisible characters to light."""
    return json.dumps(definition, indent=2, sort_keys=True).splitlines()
