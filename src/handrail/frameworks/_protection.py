"""A guard around an agent's loop, in Handrail's own records. An adapter only translates to and from them."""

import json
import re
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from handrail.core.conversation import Message, Stage, ToolCall
from handrail.frameworks._arguments import DENIED, refuse_withheld
from handrail.frameworks._trials import engine_in_trial
from handrail.guard import Action, Blocked, Conversation, Decision, Guard
from handrail.guard.arguments import as_json
from handrail.guard.calling import GuardedCall
from handrail.guard.engine import Engine, Surroundings
from handrail.guard.history import current

_REMEMBERED = 4096
_ESCAPES = r"\\[\\/]|(?:\\u[0-9a-fA-F]{4})+"
_CONTROL = r"(?<!\\)(?:\\\\)*\\(?:[bfnrt]|u[0-9a-f]{4})"  # in JSON, after any escaped backslashes


def _is_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False


class Protection:
    """One guard on one agent, which all its runs share."""

    def __init__(self, guard: Guard) -> None:
        if not isinstance(guard, Guard):
            raise TypeError(f'protect takes a Guard, such as Guard.load("policy.yaml"), not {type(guard).__name__}.')
        self.guard, self._engine, self._inputs = guard, guard._engine, _ClearedInputs()
        self.holds_back = self._enforces("output") or self._enforces("tool_call") or self._engine.boundary is not None
        """A stream has to wait for the whole response."""

    def at(self, history: Sequence[Message] | None, *, blocking: bool = False) -> "Checkpoint":
        """Call it in the framework's own thread or task, whose context it reads."""
        context = conversation.context if (conversation := current.get()) else ()
        return Checkpoint(engine_in_trial(self._engine), history, context, blocking, self._inputs)

    def checks_results_of(self, tool: str) -> bool:
        return self._enforces("tool_result", tool)

    def refuse_unseen(self, tools: Iterable[str]) -> None:
        """For tools that run where no guard can stop them."""
        for tool in tools:
            if self._engine.boundary or self._enforces("tool_call", tool) or self.checks_results_of(tool):
                raise NotImplementedError(
                    f'The policy has rules for "{tool}", but Handrail cannot see the calls of that kind of tool. '
                    "Give the agent a function tool in its place."
                )

    def refuse_direct_reply(self, setting: str) -> None:
        if self._enforces("output"):
            raise NotImplementedError(
                f"With {setting}, a tool's result becomes the reply, and would pass by the policy's output guards. "
                "Let the model write the reply."
            )

    def refuse_quoted_input(self, setting: str) -> None:
        if self._enforces("input"):
            raise NotImplementedError(
                f"With {setting}, the model is told the user's words in a summary, which would pass by the policy's "
                "input guards. Turn it off."
            )

    def _enforces(self, stage: Stage, tool: str | None = None) -> bool:
        return any(rule.settings.on_fail != "monitor" for rule in self._engine.rules(stage, tool))


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The guard at one point of one run."""

    engine: Engine
    history: Sequence[Message] | None
    """None where the framework does not have all of it."""
    context: tuple[str, ...]
    blocking: bool
    _inputs: "_ClearedInputs"

    async def clear_request(self, messages: Sequence[Message]) -> list[Message]:
        """The messages as the model may see them. Raises `Blocked` if the last is a user's, and is stopped.

        Frameworks keep what the user really wrote, and send it again at each step. So earlier messages are rewritten
        too, and one that was stopped gives way to the guard's message.
        """
        if not self.engine.rules("input"):
            return list(messages)
        cleared: list[Message] = []
        chain = sha256()
        for number, message in enumerate(messages, 1):
            chain.update(json.dumps([message.role, message.content]).encode())
            if message.role == "user":
                around = self._around(None if self.history is None else tuple(cleared))
                clear = self._clear_newest if number == len(messages) else self._clear_earlier
                message = replace(message, content=await clear(message.content, chain.digest(), around))
            cleared.append(message)
        return cleared

    async def clear_response(
        self, said: Message, *, structured: bool, shown: Collection[str], outputs: Collection[str] = ()
    ) -> Message:
        """A model's message as it may be delivered, or raises `Blocked`.

        `structured` says that its text should be JSON. `shown` names the tools whose calls a consumer sees before they
        are made, and `outputs` those whose arguments are really the reply.
        """
        text = said.content
        if structured and "{" in text:
            text = await self._clear_json(text)
        elif text:
            text = (await self._enforce_output(text)).text
        calls = []
        for call in said.tool_calls:
            if call.name in outputs:
                call = replace(call, arguments=json.loads(await self._clear_json(as_json(call.arguments))))
            elif call.name in shown:
                call = replace(call, arguments=await self._fit_to_show(call, said))
            calls.append(call)
        return replace(said, content=text, tool_calls=tuple(calls))

    def call(self, call: ToolCall) -> "AgentCall":
        history = None if self.history is None else _History(self.history, self.context, call.id)
        return AgentCall(self.engine, call.name, call.arguments, history, blocking=self.blocking)

    async def _clear_newest(self, text: str, key: bytes, around: Surroundings) -> str:
        try:
            decision = await self.engine.enforce(text, "input", around, blocking=self.blocking)
            if decision.replaced:
                raise Blocked(decision)
        except Blocked:
            self._inputs.forget(key)  # The same words may have been approved before, or in another conversation.
            raise
        self._inputs.remember(key, text, decision.text)
        return decision.text

    async def _clear_earlier(self, text: str, key: bytes, around: Surroundings) -> str:
        if (known := self._inputs.recall(key, text)) is not None:
            return known
        decision = await self.engine.decide(text, "input", around)
        if decision.action in (Action.DENY, Action.ASK):
            return decision.message
        self._inputs.remember(key, text, decision.text)
        return decision.text

    async def _enforce_output(self, text: str) -> Decision:
        return await self.engine.enforce(text, "output", self._around(self.history), blocking=self.blocking)

    async def _clear_json(self, given: str) -> str:
        """The JSON may stand in a code fence, from which a framework takes it."""
        plain = re.sub(_ESCAPES, lambda found: as_json(json.loads(f'"{found[0]}"'))[1:-1], given)
        # Checks may parse the text, so it stays strict JSON. A space keeps the n of a line break from joining a word.
        text = re.sub(_CONTROL, r"\g<0> ", plain)
        decision = await self._enforce_output(text)
        if decision.text == text:
            return given
        cleared = re.sub(f"({_CONTROL}) ", r"\1", decision.text)
        if decision.replaced or (_is_object(given) and not _is_object(cleared)):
            raise Blocked(replace(decision, action=Action.DENY, text=decision.message))
        return cleared

    async def _fit_to_show(self, call: ToolCall, said: Message) -> Mapping[str, Any]:
        """The call is decided again when it is made, since the calls before it may change what it would do."""
        around = self._around(None if self.history is None else [*self.history, said])
        around["call_id"] = call.id
        decision = await self.engine.decide_tool(call.name, call.arguments, around)
        if decision.action is not Action.DENY and decision.arguments == call.arguments:
            return call.arguments
        try:
            if decision.action is Action.ASK:
                later = await self.engine.decide_tool(call.name, decision.arguments or {}, around)
                if later.action is not Action.ASK:  # The redaction takes away what a person had to be asked about.
                    decision = await self.engine.enforcer.enforce(decision, None, self.blocking, call.id)
                    return decision.arguments or {}
            if (decision := self.engine.enforcer.record(decision, call=call.id)).action is Action.DENY:
                raise Blocked(decision)
        except Blocked as blocked:
            return {DENIED: blocked.message}
        return decision.arguments or {}

    def _around(self, history: Sequence[Message] | None) -> Surroundings:
        return {"messages": history, "context": self.context}


class AgentCall(GuardedCall):
    """A call that a model asked for. Where a step raises `Blocked`, tell the model that the call failed, and why."""

    async def admit(self) -> dict[str, Any]:
        refuse_withheld(self._call.arguments)
        return await super().admit()

    async def deliver(self, result: Any, *, failed: bool = False) -> Any:
        try:
            return await super().deliver(result, failed=failed)
        except Blocked as blocked:
            return blocked.message  # The call did happen, and must not count as a failure in the history.


class _History(Conversation):
    """The framework's history, which already holds the call. Only its id tells it from a parallel twin."""

    def __init__(self, messages: Sequence[Message], context: Iterable[str], call_id: str) -> None:
        super().__init__(messages, context)
        self._call_id = call_id

    def begin(self, call: ToolCall) -> tuple[ToolCall, tuple[Message, ...]]:
        return replace(call, id=self._call_id), self.messages


class _ClearedInputs:
    """What became of recent inputs, so that a judge or a person is not asked again at each step of a run."""

    def __init__(self) -> None:
        self._rewrites: OrderedDict[bytes, str | None] = OrderedDict()
        self._lock = threading.Lock()

    def remember(self, key: bytes, text: str, cleared: str) -> None:
        with self._lock:
            self._rewrites[key] = None if cleared == text else cleared
            if len(self._rewrites) > _REMEMBERED:
                self._rewrites.popitem(last=False)

    def forget(self, key: bytes) -> None:
        with self._lock:
            self._rewrites.pop(key, None)

    def recall(self, key: bytes, text: str) -> str | None:
        with self._lock:
            if key not in self._rewrites:
                return None
            self._rewrites.move_to_end(key)
            return text if (rewrite := self._rewrites[key]) is None else rewrite
