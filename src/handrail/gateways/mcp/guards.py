"""Applies a policy's guards to whole MCP messages, in either direction."""

from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from handrail.core.conversation import Stage
from handrail.core.receipt import Action
from handrail.core.reply import SEPARATOR
from handrail.core.secrets import MASK
from handrail.gateways.files import HOLDS_UNREAD_FILE, UNREAD_FILE
from handrail.gateways.mcp.output_schemas import as_structured, keeps_shape, relaxed
from handrail.gateways.mcp.server import tools_in
from handrail.gateways.mcp.texts import Kind, Texts
from handrail.gateways.mcp.wire import (
    INTERNAL_ERROR,
    Message,
    checked,
    error_response,
    is_notification,
    is_task_update,
    object_at,
    text_response,
)
from handrail.policy.arguments import as_json
from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.policy.rules import GuardRule, effect, has_fired
from handrail.policy.surroundings import Surroundings
from handrail.policy.tool_calls import GuardedCall

_LISTINGS_KEPT = 16
_STRUCTURED = "structuredContent"


class Guards:
    """The guards of one session. Each method gives the message as it may be passed on, or raises `Blocked`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Since 2026-07-28 a peer describes itself in each message, and one receipt for that is enough.
        self._settings: LRUCache[tuple[Stage, str], dict[str, str]] = LRUCache(_LISTINGS_KEPT)

    def may_wait(self, message: Message, stage: Stage) -> bool:
        """Whether checking it may wait for a judge or a person."""
        rules = self._engine.rules(stage)
        if not is_task_update(message):  # Otherwise it may hold a result.
            rules = [rule for rule in rules if _reads_asides(message, stage, None, rule)]
        return any(rule.check.waits or rule.settings.on_fail == "ask" for rule in rules)

    async def clear(self, message: Message, stage: Stage, root: Kind = Kind.ASIDE, tool: str | None = None) -> Message:
        """Checks every string but a tool's result, and but what is `Checked`.

        Args:
            message: A request, a notification or a response.
            stage: `tool_call` on its way to the server, and `tool_result` on its way to the client.
            root: The kind of the message as a whole.
            tool: The tool that it is about, where that is known.
        """
        message = await self._clear_settings(message, stage, root)
        rules = [rule for rule in self._engine.rules(stage, tool) if _reads_asides(message, stage, tool, rule)]
        if not rules or not (asides := Texts(message, root, Kind.ASIDE)).shown.parts:
            return message
        decision = await self._engine.decide(asides.shown, stage, Surroundings(tool=tool), only=rules)
        try:
            if has_fired(decision):
                # A person who is asked about a call is shown its arguments, and this text is not among them.
                shown = replace(decision, diff=decision.text) if stage == "tool_call" else decision
                decision = await self._engine.enforcer.enforce(shown, None, blocking=False)
            if (kept := asides.rewritten(decision)) is None:
                raise Blocked(replace(decision, text=decision.message))
            return kept
        except Blocked as blocked:
            banning = {rule.name for rule in rules if rule.bans_text}
            is_banned = any(effect(each) for each in blocked.decision.verdicts if each.guard in banning)
            if root is not Kind.RESULT or is_banned or UNREAD_FILE in asides.shown.parts:
                raise _explained(blocked, asides) from None
            # A judge or a user's check has passed the result, and may only have missed its form in what is beside it.
            return asides.changed(dict.fromkeys(asides.pieces, MASK))

    async def clear_result(self, response: Message, call: GuardedCall | None, tool: str | None) -> Message:
        """For the response to a call, be it a result or an error. With no call, every tool's guards apply."""
        texts, result = Texts(response, Kind.RESULT, Kind.RESULT), object_at(response, "result")
        failed = "error" in response or bool(result.get("isError"))
        try:
            if call:
                decision = await call.clear(texts.shown, failed=failed)
            else:
                decision = await self._engine.enforce(texts.shown, "tool_result", {})
        except Blocked as blocked:
            raise _explained(blocked, texts) from None
        kept, data = texts.rewritten(decision), _structured(response)
        if kept is not None and (kept is response or keeps_shape(data, _structured(kept))):
            kept = await self.clear(kept, "tool_result", Kind.RESULT, tool)
        else:
            text = decision.text if decision.replaced else texts.as_text(decision)
            if "content" not in result and _STRUCTURED not in result:
                code = object_at(response, "error").get("code")
                return error_response(code if isinstance(code, int) else INTERNAL_ERROR, text)
            kept = text_response(text, failed=failed or decision.replaced)
            if _STRUCTURED in result and not kept["result"]["isError"]:
                kept["result"][_STRUCTURED] = as_structured(text, data)
        if _structured(kept) not in (None, data) and not self._relaxes_schema(tool):
            kept = _unstructured(kept)
        return {key: checked(value) if key in ("result", "error") else value for key, value in kept.items()}

    async def clear_tools(self, response: Message) -> Message:
        """For the response to `tools/list`. No client is given an output schema that a guard would make it fail."""
        cleared = await self.clear(response, "tool_result", Kind.SETTING)
        if "error" in response:
            return cleared
        tools = []
        for offered, tool in zip(tools_in(response["result"]), tools_in(cleared["result"]), strict=True):
            schema = object_at(tool, "outputSchema")
            gives_way = schema and (schema != offered["outputSchema"] or self._relaxes_schema(offered["name"]))
            tools.append(tool | {"outputSchema": relaxed(schema)} if gives_way else tool)
        return cleared | {"result": cleared["result"] | {"tools": tools}}

    async def clear_status(self, status: str) -> str:
        """A task's status message stands in for its result, so every guard applies."""
        try:
            return checked((await self._engine.enforce(status, "tool_result", {})).text)
        except Blocked as blocked:
            return checked(blocked.message)

    def _relaxes_schema(self, tool: str | None) -> bool:
        """Whether a guard is there to edit this tool's results. For None, whether that is so of every tool."""
        return not self._engine.monitors and any(
            rule.settings.on_fail in ("redact", "truncate") and (tool is not None or not rule.settings.tools)
            for rule in self._engine.rules("tool_result", tool)
        )

    async def _clear_settings(self, message: Message, stage: Stage, root: Kind) -> Message:
        """Masks each string of a handshake or a listing on which a guard fires."""
        rules = [rule for rule in self._engine.rules(stage) if rule.bans_text and not rule.settings.tools]
        if not rules or not (settings := Texts(message, root, Kind.SETTING)).pieces:
            return message
        pieces, text = settings.pieces, settings.shown.content
        if (changes := self._settings.get((stage, text))) is not None:
            return settings.changed(changes)
        decide = partial(self._engine.decide, stage=stage, around={}, only=rules)
        whole, changes = await decide(text), {}
        if whole.action is not Action.ALLOW:
            for piece in pieces:
                if (one := await decide(piece)).action is not Action.ALLOW:
                    changes[piece] = one.text if one.action is Action.REWRITE and not one.replaced else MASK
            rest = await decide(SEPARATOR.join(changes.get(piece, piece) for piece in pieces))
            if rest.action is not Action.ALLOW:  # No one string was the cause.
                raise Blocked(self._engine.enforcer.record(replace(rest, action=Action.DENY, text=rest.message)))
            whole = replace(whole, action=Action.REWRITE)
        if has_fired(whole):
            self._engine.enforcer.record(whole)
        self._settings[stage, text] = changes
        return settings.changed(changes)


def _structured(response: Message) -> object:
    return object_at(response, "result").get(_STRUCTURED)


def _unstructured(response: Message) -> Message:
    """With its structured content as text, and as an error: all that a client with the exact schema is sure to take."""
    result = dict(response["result"])
    data, blocks = result.pop(_STRUCTURED), result["content"] if isinstance(result.get("content"), list) else []
    added = {"type": "text", "text": as_json(data)}
    return response | {"result": result | {"content": blocks if added in blocks else [*blocks, added], "isError": True}}


def _explained(blocked: Blocked, texts: Texts) -> Blocked:
    """A guard's own message would not tell the client that a file was the cause."""
    text = f"{blocked.message} {HOLDS_UNREAD_FILE}"
    return Blocked(replace(blocked.decision, text=text)) if UNREAD_FILE in texts.shown.parts else blocked


def _reads_asides(message: Message, stage: Stage, tool: str | None, rule: GuardRule) -> bool:
    """A guard that measures a result, or demands a form of it, would stop every log line and every new field."""
    check = rule.check
    if rule.bans_text:
        return True
    if stage != "tool_result" or not rule.reads_text or (rule.settings.tools and tool is None):
        return False
    # Nobody knows what these look for. No judge is paid to read logs and progress, which no model is shown.
    return not is_notification(message) if check.waits else check.own
