"""A policy at work, as coroutines. `Guard`, the front doors and test runs all go through here."""

import os
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, get_args

from handrail.core.conversation import Message, Stage, ToolCall
from handrail.core.messages import MessageLike, read_messages
from handrail.core.problems import explain
from handrail.core.receipt import ReceiptSink
from handrail.core.reply import NO_HISTORY, Reply
from handrail.core.store_names import DEFAULT_STORE
from handrail.core.waiting import finish
from handrail.guard.approving import Approver
from handrail.guard.arguments import as_prose, from_prose, plain_data
from handrail.guard.deciding import Rule, decide
from handrail.guard.decision import Action, Blocked, Decision, changed_verdict, denial
from handrail.guard.enforcing import Enforcer
from handrail.guard.history import Calls, Conversation, calls_up_to, current, passages
from handrail.guard.observing import Observer, report
from handrail.guard.permitting import with_ruling
from handrail.guard.policy import Policy
from handrail.guard.streaming import Holdback
from handrail.guard.tracing import continuing, current_trace, start_of_span, trace
from handrail.permissions import Boundary, Permissions, Ruling, Table

T = TypeVar("T")

_ROLES = {"input": "user", "tool_result": "tool"}

RuleOn = Callable[[Boundary, Permissions, str, Mapping[str, Any]], Ruling]


class Options(TypedDict, total=False):
    root: str | os.PathLike[str] | None
    """The workspace, in place of the policy's."""
    approver: Approver | None
    """Answers `ask`. Without one, an `ask` that has to be enforced is denied."""
    receipts: ReceiptSink | None
    """Keeps each decision that is enforced, and what came of the call."""
    on_evaluation: Observer | None
    """Is called for each guard in each decision."""


class Surroundings(TypedDict, total=False):
    messages: Iterable[MessageLike] | None
    context: Iterable[str] | None
    tool: str | None
    """Whose result the text is. Without it, the guards of every tool apply."""
    call_id: str
    """Which call in `messages` is being decided, where several are alike."""
    cwd: str | None
    """What the call's paths are relative to. By default, the workspace."""


@dataclass(frozen=True, slots=True)
class Door:
    """What differs from one front door to another."""

    name: str = "functions"
    tables: Collection[Table] = get_args(Table)
    """The built-in tools that a call may be to."""
    defers: bool = False
    """A coding agent's own rules stand behind it. Anywhere else, `otherwise: defer` denies."""
    rule_on: RuleOn | None = None
    """Gives the permissions' ruling on a call, where the door knows better than any table what it touches."""
    guards_calls: bool = True
    server: str = ""
    """Whose tools these are. An approval for one server does not hold for another."""


_FUNCTIONS = Door()


class Engine:
    """A method that takes `blocking` calls the approver in place if it is true, and otherwise in a thread."""

    def __init__(
        self,
        policy: Policy,
        door: Door = _FUNCTIONS,
        *,
        root: str | os.PathLike[str] | None = None,
        approver: Approver | None = None,
        receipts: ReceiptSink | None = None,
        on_evaluation: Observer | None = None,
        protected: Iterable[Path] = (),
    ) -> None:
        self.policy, self._door, self._observer, self._hash = policy, door, on_evaluation, policy.hash
        rules = [Rule.of(name, settings, policy.limits) for name, settings in policy.guards.items()]
        self._rules = {stage: [rule for rule in rules if stage in rule.settings.stages] for stage in get_args(Stage)}
        self.waits = any(rule.seconds for rule in rules)
        """Deciding may need an event loop."""
        self._root = None if root is None else Path(root).absolute()
        self.protected: list[Path] = []
        """What no tool may change: the policy, the code of its checks, and the store."""
        self.boundary = None
        if policy.permissions:
            stores = [getattr(each, "folder", DEFAULT_STORE) for each in (approver, receipts)]
            stores.append((self._root or policy.permissions.root) / DEFAULT_STORE)
            self.protected = list(dict.fromkeys(Path(each).absolute() for each in [*policy.files, *protected, *stores]))
            self.boundary = Boundary(policy.permissions, self._root, self.protected)
        self.enforcer = Enforcer(self._hash, self.boundary, door.name, approver, receipts, door.server)

    def for_own_tool(self, rule_on: RuleOn, *, guards_calls: bool = True) -> Self:
        """The same policy, approver and receipts, for a tool of Handrail's own."""
        engine = copy(self)
        engine._door = replace(self._door, rule_on=rule_on, guards_calls=guards_calls)
        return engine

    def rules(self, stage: Stage, tool: str | None = None) -> Sequence[Rule]:
        if stage not in self._rules:
            raise ValueError(f'there is no stage "{stage}"; use one of {", ".join(self._rules)}')
        rules = self._rules[stage] if self._door.guards_calls or stage != "tool_call" else ()
        return rules if tool is None else [rule for rule in rules if rule.settings.covers(tool)]

    def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine of this engine from sync code, in the caller's conversation and trace."""
        return finish(_carried(work, current.get(), current_trace()) if self.waits else work, self.waits)

    async def decide(self, text: str, stage: Stage, around: Surroundings, held: Holdback | None = None) -> Decision:
        """`held` is the stream that the text came in."""
        started = held.started if held else start_of_span()
        try:
            if not isinstance(text, str):
                raise TypeError(f"the text should be a str, not {type(text).__name__}")
            decision = await self._decide(_reply(text, stage, around), stage, around.get("tool"))
        except Exception as error:
            decision = _broken(error, stage)
        if held and held.objection is not None and decision.action is not Action.DENY:
            decision = _overruled(decision, held.objection)
        if started:
            trace(decision, self._hash, started, held is not None)
        report(decision, self._hash, self._observer)
        return decision

    async def decide_tool(self, name: str, arguments: Mapping[str, Any], around: Surroundings) -> Decision:
        started = start_of_span()
        try:
            if not isinstance(name, str) or not isinstance(arguments, Mapping):
                raise TypeError("a tool call needs a name and a mapping of arguments")
            call = ToolCall(name, plain_data(arguments), id=around.get("call_id", ""))
            decision = self._permitted(await self._decide_call(call, around), around.get("cwd"))
        except Exception as error:
            decision = replace(_broken(error, "tool_call"), tool=str(name))
        if started:
            trace(decision, self._hash, started)
        report(decision, self._hash, self._observer)
        return decision

    async def enforce(self, text: str, stage: Stage, around: Surroundings, *, blocking: bool = False) -> Decision:
        """A decision to allow or rewrite, or raises `Blocked`."""
        return await self.enforcer.enforce(await self.decide(text, stage, around), None, blocking)

    async def enforce_tool(
        self, name: str, arguments: Mapping[str, Any], around: Surroundings, *, blocking: bool = False
    ) -> Decision:
        """The same for a call. Tell `enforcer.end` what came of it."""

        async def again() -> Decision:
            """While a person made up their mind, the files or the policy itself may have changed."""
            try:
                policy = self.policy.reread()
            except ValueError:
                return denial("tool_call", "approval", "The policy can no longer be read.", name)
            engine = (
                self
                if policy.hash == self._hash
                else Engine(policy, self._door, root=self._root, protected=self.protected)
            )
            return await engine.decide_tool(name, arguments, around)

        decision = await self.decide_tool(name, arguments, around)
        return await self.enforcer.enforce(decision, again, blocking, around.get("call_id", ""))

    def holdback(self, stage: Stage, around: Surroundings) -> Holdback:
        """Starts a stream, and fixes its surroundings as they are now."""
        reply = _reply("", stage, around)
        if reply.messages is not NO_HISTORY:
            around["messages"] = reply.messages
        around["context"] = reply.context
        return Holdback(self.rules(stage, around.get("tool")), reply, stage, self.policy.limits.characters)

    async def end_stream(self, held: Holdback, around: Surroundings, *, blocking: bool = False) -> str:
        """The rest of a stream's text, or raises `Blocked`."""
        decision = await self.decide(held.text, held.stage, around, held)
        if held.objection is not None:  # The rest was never read, so nobody can approve it.
            raise Blocked(self.enforcer.record(decision))
        decision = await self.enforcer.enforce(decision, None, blocking)
        if decision.replaced:
            raise Blocked(decision)
        if not decision.text.startswith(released := held.released):
            raise changed_verdict(held.stage)
        return decision.text[len(released) :]

    async def _decide(self, reply: Reply, stage: Stage, tool: str | None) -> Decision:
        rules = self.rules(stage, tool)
        if len(reply.text) <= (most := self.policy.limits.characters):
            return await decide(rules, reply, stage, tool)
        if all(rule.settings.on_fail == "monitor" for rule in rules):
            return Decision(Action.ALLOW, reply.text, stage, tool=tool)
        return denial(stage, "limits.characters", f"It is too long to check: the limit is {most:,} characters.", tool)

    async def _decide_call(self, call: ToolCall, around: Surroundings) -> Decision:
        reply = _reply(as_prose(call.arguments), "tool_call", around)
        calls = NO_HISTORY if reply.messages is NO_HISTORY else calls_up_to(call, reply.messages)
        decision = await self._decide(replace(reply, call=call, tool_calls=calls), "tool_call", call.name)
        if decision.action is Action.DENY or decision.text == reply.text:
            return replace(decision, arguments=call.arguments)
        if (arguments := from_prose(decision.text, call.arguments)) is None:
            reason = "Its arguments hold something that must be redacted, and that is not inside a text."
            refused = denial("tool_call", decision.rule or "", reason, call.name)
            return replace(refused, verdicts=decision.verdicts, arguments=call.arguments)
        return replace(decision, arguments=arguments)

    def _permitted(self, decision: Decision, cwd: str | None) -> Decision:
        """The permissions come after the guards, so that they rule on the arguments that will really be used."""
        boundary, rules, door = self.boundary, self.policy.permissions, self._door
        if boundary is None or rules is None:
            return decision
        tool, arguments = decision.tool or "", decision.arguments or {}
        if door.rule_on:
            ruling = door.rule_on(boundary, rules, tool, arguments)
        else:
            ruling = boundary.decide(tool, arguments, cwd=cwd, tables=door.tables)
        return with_ruling(decision, ruling, monitors=rules.mode == "monitor", defers=door.defers)


async def _carried(work: Coroutine[Any, Any, T], conversation: Conversation | None, place: object) -> T:
    """A coroutine that waits is run in a thread that inherits no context."""
    current.set(conversation)
    with continuing(place):
        return await work


def _overruled(whole: Decision, objection: Decision) -> Decision:
    """What stopped a stream stands. The guards that only monitor saw just the whole, and keep their verdicts."""
    objecting = {verdict.guard: verdict for verdict in objection.verdicts}
    return replace(objection, verdicts=tuple(objecting.get(each.guard, each) for each in whole.verdicts))


def _reply(text: str, stage: Stage, around: Surroundings) -> Reply:
    messages, context = around.get("messages"), around.get("context")
    if conversation := current.get():
        messages = conversation.messages if messages is None else messages
        context = conversation.context if context is None else context
    message = Message(_ROLES[stage], text) if stage in _ROLES else None
    if messages is None:
        return Reply(text, passages(context or ()), NO_HISTORY, NO_HISTORY, message=message)
    history = read_messages(messages)
    return Reply(text, passages(context or ()), Calls(history), history, message=message)


def _broken(error: Exception, stage: Stage) -> Decision:
    return replace(denial(stage, "error", "It could not be checked."), reason=explain(error))
