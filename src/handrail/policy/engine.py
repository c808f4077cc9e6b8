"""A policy at work, as coroutines. `Guard`, the gateways and test runs all go through here.

A tool call is put to its guards, then to the permissions, and is then counted for its caller. The enforcer takes that
decision, asks a person where one is needed, and stores the receipt.
"""

import os
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, cast, get_args

from handrail.core.caller import id_of
from handrail.core.concurrency import finish, reaching
from handrail.core.conversation import Message, Stage
from handrail.core.errors import InputError, explain
from handrail.core.parts import ToolCall
from handrail.core.receipt import Action, Cause, ReceiptSink, RuleKind
from handrail.core.records import copy_with
from handrail.core.reply import NO_HISTORY, Reply
from handrail.core.store_names import DEFAULT_STORE, Store
from handrail.policy.approval import Approver
from handrail.policy.arguments import as_json, plain_data, read_masked
from handrail.policy.conversation import Scope
from handrail.policy.decision import Blocked, Decision, changed_verdict, denial, with_masked_reasons, with_ruling
from handrail.policy.enforcer import Enforcer
from handrail.policy.holdback import Holdback
from handrail.policy.loader import reread
from handrail.policy.messages import decide_message
from handrail.policy.monitor import example_of, found_inbound, let_through
from handrail.policy.permissions import Boundary, Permissions, Ruling, Table
from handrail.policy.permissions.tables import is_built_in
from handrail.policy.rules import GuardRule, StageRules, decide, has_fired
from handrail.policy.settings import Policy
from handrail.policy.surroundings import ALONE, Surroundings, after_own_tools, for_asker, is_alone, reply_for
from handrail.policy.tally import CallersCalls, Tally, counted_tools, tally_beside
from handrail.policy.telemetry import Observer, continuing, current_trace, logger, report, start_of_span, trace

T = TypeVar("T")

UNASKED = (Action.ALLOW, Action.REWRITE)
"""The decisions after which a call is made at once."""


class Options(TypedDict, total=False):
    root: str | os.PathLike[str] | None
    """The workspace, in place of the policy's."""
    approver: Approver | None
    """Answers `ask`. Without one, an `ask` that has to be enforced is denied."""
    receipts: ReceiptSink | None
    """Keeps each decision that is enforced, and what came of the call."""
    on_evaluation: Observer | None
    """Is called for each guard in each decision."""


RuleOn = Callable[[Boundary, Permissions, str, Mapping[str, Any]], Ruling]


@dataclass(frozen=True, slots=True)
class Gateway:
    """What differs from one gateway to another."""

    name: str = "functions"
    tables: Collection[Table] = get_args(Table)
    """The built-in tools that a call may be to."""
    defers: bool = False
    """A coding agent's own rules stand behind it. Anywhere else, `otherwise: defer` denies."""
    rule_on: RuleOn | None = None
    """Gives the permissions' ruling on a call, where the gateway knows better than any table what it touches."""
    guards_calls: bool = True
    server: str = ""
    """Whose tools these are. An approval for one server does not hold for another."""
    server_name: str | None = None
    """At the MCP proxy, what rules call that server, as in `mcp__name__tool`. Empty if it was given no name."""


_FUNCTIONS = Gateway()


class Engine:
    """A method that takes `blocking` calls the approver in place if it is true, and otherwise in a thread."""

    def __init__(
        self,
        policy: Policy,
        gateway: Gateway = _FUNCTIONS,
        *,
        root: str | os.PathLike[str] | None = None,
        approver: Approver | None = None,
        receipts: ReceiptSink | None = None,
        on_evaluation: Observer | None = None,
        protected: Iterable[Path] = (),
        tally: Tally | None = None,
    ) -> None:
        self.policy, self._gateway, self._observer, self._hash = policy, gateway, on_evaluation, policy.hash
        self.monitors = policy.mode == "monitor"
        self._guards = rules = [GuardRule.of(name, settings, policy.limits) for name, settings in policy.guards.items()]
        self._rules = {
            stage: StageRules((rule for rule in rules if stage in rule.settings.stages), stage)
            for stage in get_args(Stage)
        }
        self.waits = any(rule.seconds for rule in rules)
        """Deciding may need an event loop."""
        self.in_force: Callable[[], Engine] | None = None
        """Gives the newest engine, where a gateway takes up the edits of the policy itself."""
        self._root = None if root is None else Path(root).absolute()
        self._workspace = self._root or (policy.permissions.root if policy.permissions else Path())
        self._counted = counted_tools(policy)
        self._stores = (tally, receipts, approver)
        tally = (tally or tally_beside(self._stores)) if self._counted else None
        stores: tuple[object, ...] = (approver, receipts, tally)
        folders = (each.address for each in stores if isinstance(each, Store) and not each.is_remote)
        self._also_protected = [*protected, Path(DEFAULT_STORE), *map(Path, folders)]
        self.boundary = Boundary(policy.permissions, self._root, self.protected) if policy.permissions else None
        self.enforcer = Enforcer(policy, self.boundary, gateway.name, approver, receipts, gateway.server, rules, tally)

    @cached_property
    def protected(self) -> list[Path]:
        """What no tool may change: the policy, the code of its checks, and the store."""
        paths = [*self.policy.files, *self._also_protected, self._workspace / DEFAULT_STORE]
        return list(dict.fromkeys(Path(each).absolute() for each in paths))

    def for_own_tool(self, rule_on: RuleOn, *, guards_calls: bool = True) -> Self:
        """The same policy, approver and receipts, for a tool of Handrail's own."""
        engine = copy(self)
        engine._gateway = replace(self._gateway, rule_on=rule_on, guards_calls=guards_calls)
        return engine

    def counting_in(self, tally: Tally | None) -> Self:
        """The same policy for a trial or a replay, which spends no real count. With None it counts the history."""
        if not self._counted:
            return self
        engine = copy(self)
        engine.enforcer = self.enforcer.counting_in(tally)
        return engine

    def rules(self, stage: Stage, tool: str | None = None) -> Sequence[GuardRule]:
        if stage not in self._rules:
            raise ValueError(f'there is no stage "{stage}"; use one of {", ".join(self._rules)}')
        rules = self._rules[stage] if self._gateway.guards_calls or stage != "tool_call" else ()
        return rules if tool is None else [rule for rule in rules if rule.settings.covers(tool)]

    def enforces(self, stage: Stage, tool: str | None = None) -> bool:
        """Whether a guard can change or stop anything at this stage."""
        return not self.monitors and self.would_enforce(stage, tool)

    def would_enforce(self, stage: Stage, tool: str | None = None) -> bool:
        """The same, whatever the policy's mode."""
        return any(rule.settings.on_fail != "monitor" for rule in self.rules(stage, tool))

    @property
    def enforces_permissions(self) -> bool:
        return self.boundary is not None and not self.monitors

    def refuse(self, denied: Decision) -> None:
        """Raises `Blocked` for what a gateway cannot show to the guards. Under `mode: monitor` it only records that."""
        decision = self.enforcer.record(let_through(denied, "") if self.monitors else denied)
        if not self.monitors:
            raise Blocked(decision)

    def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine of this engine from sync code, in the caller's conversation and trace."""
        return finish(_carried(work, Scope.now(), current_trace()) if self.waits else work, self.waits)

    async def decide(
        self,
        said: str | Message,
        stage: Stage,
        around: Surroundings,
        held: Holdback | None = None,
        *,
        only: Sequence[GuardRule] | None = None,
    ) -> Decision:
        """What to do with a text, or with all of a message but its calls.

        `held` is the stream that it came in. `only` are the guards to ask, where not all of the stage's apply.
        """
        started = held.started if held else start_of_span()
        try:
            tool = around.get("tool")
            rules = self.rules(stage, tool) if only is None else only
            most = self.policy.limits.characters
            # Most texts are allowed before anything has been made to show to a check.
            if isinstance(said, str) and len(said) <= most and isinstance(rules, StageRules) and is_alone(around):
                passes = rules.passes_at_a_glance(said)
                if (decision := rules.allowed(said, passes)) is None:
                    reply = reply_for(said, stage, around)
                    decision = for_asker(await decide(rules, reply, stage, tool, passes), reply)
            else:
                decision = await self._decide_said(rules, said, stage, around)
        except Exception as error:
            decision = _broken(error, stage)
        if held and held.violation is not None and decision.action is not Action.DENY:
            decision = _overruled(decision, held.violation)
        if self.monitors:
            decision = await self._monitored(decision, said, around)
        if started:
            trace(decision, self._hash, started, held is not None)
        report(decision, self._hash, self._observer)
        return decision

    async def decide_tool(
        self,
        name: str,
        arguments: Mapping[str, Any],
        around: Surroundings,
        *,
        admits: Collection[Action] = (),
        advises: bool = False,
    ) -> Decision:
        """`admits` are the decisions after which the call is made. It then counts towards its caller's limits.

        Where a guard only `advises`, the calls of the history may never have been counted.
        """
        started = start_of_span()
        if self.monitors and admits:  # Nobody is asked, so the call is made.
            admits = (*admits, Action.ASK)
        try:
            if not isinstance(name, str) or not isinstance(arguments, Mapping):
                raise TypeError("a tool call needs a name and a mapping of arguments")
            call = ToolCall(name, plain_data(arguments), id=around.get("call_id", ""))
            reply = self._shown(as_json(call.arguments), "tool_call", around, call, is_whole=not advises)
            decision = for_asker(await self._tallied(reply, around.get("cwd"), admits), reply)
            if decision.cause and decision.found:
                decision = with_masked_reasons(decision)
        except Exception as error:
            decision = replace(_broken(error, "tool_call"), tool=str(name))
        if self.monitors:
            decision = self._monitored_call(decision, arguments, around)
            if decision.would is not None and not decision.would.is_unread and self.enforcer.keeps_receipts:
                found = await found_inbound(decision.would, decision.text, self._guards)
                decision = copy_with(decision, also_found=tuple(found))
        if started:
            trace(decision, self._hash, started)
        report(decision, self._hash, self._observer)
        return decision

    async def enforce(
        self, said: str | Message, stage: Stage, around: Surroundings, *, blocking: bool = False
    ) -> Decision:
        """A decision to allow or rewrite, or raises `Blocked`."""
        return await self.enforcer.enforce(await self.decide(said, stage, around), None, blocking)

    async def enforce_tool(
        self, name: str, arguments: Mapping[str, Any], around: Surroundings, *, blocking: bool = False
    ) -> Decision:
        """The same for a call. Tell `enforcer.end` what came of it."""

        async def again() -> Decision:
            """While a person made up their mind, the files or the policy itself may have changed."""
            try:
                engine = self.in_force() if self.in_force else self._under(reread(self.policy))
            except ValueError:
                return denial("tool_call", Cause.STALE_APPROVAL, "approval", "The policy can no longer be read.", name)
            return await engine.decide_tool(name, arguments, around, admits=(*UNASKED, Action.ASK))

        decision = await self.decide_tool(name, arguments, around, admits=UNASKED)
        return await self.enforcer.enforce(decision, again, blocking, around.get("call_id", ""))

    def _under(self, policy: Policy) -> "Engine":
        """For deciding a call again, when the policy's file may have changed."""
        if policy.hash == self._hash:
            return self
        tally = self.enforcer.tally or (tally_beside(self._stores) if counted_tools(policy) else None)
        return Engine(policy, self._gateway, root=self._root, protected=self.protected, tally=tally)

    def holdback(self, stage: Stage, around: Surroundings) -> Holdback:
        """Starts a stream, and fixes its surroundings as they are now."""
        try:
            reply = reply_for("", stage, around)
        except Exception:
            if self.monitors:  # The decision at its end meets the same error, and records it.
                return Holdback((), ALONE, stage, 0)
            raise
        if reply.messages is not NO_HISTORY:
            around["messages"] = reply.messages
        around["context"], around["caller"] = reply.context, reply.caller
        rules = () if self.monitors else self.rules(stage, around.get("tool"))
        return Holdback(rules, reply, stage, self.policy.limits.characters)

    async def end_stream(self, held: Holdback, around: Surroundings, *, blocking: bool = False) -> str:
        """The rest of a stream's text, or raises `Blocked`."""
        decision = await self.decide(held.text, held.stage, around, held)
        if held.violation is not None:  # The rest was never read, so nobody can approve it.
            raise Blocked(await self.enforcer.arecord(decision))
        decision = await self.enforcer.enforce(decision, None, blocking)
        if decision.replaced:
            raise Blocked(decision)
        if not decision.text.startswith(released := held.released):
            raise changed_verdict(held.stage)
        return decision.text[len(released) :]

    async def _monitored(self, would: Decision, said: str | Message, around: Surroundings) -> Decision:
        decision = let_through(would, said.content if isinstance(said, Message) else said)
        if not (would.verdicts and self.enforcer.keeps_receipts and has_fired(would)):
            return decision
        shown = reply_for(decision.text, would.stage, around)
        is_whole = isinstance(said, str) or len(said.texts) + len(said.tool_calls) == len(said.parts)
        return copy_with(decision, example=await example_of(would, shown, self._guards, is_whole))

    def _monitored_call(self, would: Decision, arguments: object, around: Surroundings) -> Decision:
        """Even a policy on trial keeps its own file and its store safe, from the call as it is really made."""
        if not isinstance(arguments, Mapping):
            return would
        try:
            made = replace(would, action=Action.ALLOW, arguments=plain_data(arguments))
            text = as_json(made.arguments)
        except Exception:  # It cannot be told what such a call touches.
            return would
        if made.arguments != would.arguments:
            made = self._permitted(replace(made, ruling=None), around.get("cwd"))
            made = with_masked_reasons(made) if made.found else made
        elif made.ruling and made.ruling.kind is RuleKind.PROTECTED:
            return would
        if made.ruling and made.ruling.kind is RuleKind.PROTECTED:
            self.enforcer.withdraw(would)
            return made
        return let_through(would, text, made.arguments)

    async def _decide_said(
        self, rules: Sequence[GuardRule], said: str | Message, stage: Stage, around: Surroundings
    ) -> Decision:
        tool = around.get("tool")
        if isinstance(said, str):
            decision = await self._decide(rules, reply := self._shown(said, stage, around), stage, tool)
        elif isinstance(said, Message):
            deciding = partial(self._decide, stage=stage, tool=tool)
            reply = after_own_tools(self._shown(said.content, stage, around), said)
            decision = await decide_message(deciding, rules, said, reply)
        else:
            raise TypeError(f"the text should be a str, not {type(said).__name__}")
        return for_asker(decision, reply)

    async def _decide(self, rules: Sequence[GuardRule], reply: Reply, stage: Stage, tool: str | None) -> Decision:
        if len(reply.text) <= (most := self.policy.limits.characters):
            return await decide(rules, reply, stage, tool)
        if all(rule.settings.on_fail == "monitor" for rule in rules):
            return Decision(Action.ALLOW, reply.text, stage, tool=tool)
        reason = f"It is too long to check: the limit is {most:,} characters."
        return denial(stage, Cause.LIMIT, "limits.characters", reason, tool)

    def _shown(
        self, text: str, stage: Stage, around: Surroundings, call: ToolCall | None = None, *, is_whole: bool = True
    ) -> Reply:
        reply = reply_for(text, stage, around, call)
        if reply.caller is None or (tally := self.enforcer.tally) is None:
            return reply
        return copy_with(reply, earlier_calls=CallersCalls(tally, id_of(reply.caller), is_whole))

    async def _tallied(self, reply: Reply, cwd: str | None, admits: Collection[Action]) -> Decision:
        """If another call of the same caller is entered meanwhile, this one is decided again."""
        call, earlier = cast(ToolCall, reply.call), cast(CallersCalls | None, reply.earlier_calls)
        if earlier and admits and self._counted & {None, call.name}:
            try:
                while True:
                    latest = await reaching(earlier.is_remote, partial(earlier.tally.latest, earlier.caller))
                    decision = self._permitted(await self._guarded(call, reply), cwd)
                    if decision.action not in admits:
                        return decision
                    add = partial(earlier.tally.add, earlier.caller, call.name, latest)
                    if number := await reaching(earlier.is_remote, add):
                        return copy_with(decision, tallied=number)
            except InputError:
                if counted_tools(self.policy, enforced=True):
                    raise
                logger.exception("a call could not be counted for its caller")
        return self._permitted(await self._guarded(call, reply), cwd)

    async def _guarded(self, call: ToolCall, reply: Reply) -> Decision:
        """What the guards alone say of a call, with its arguments as they leave them."""
        decision = await self._decide(rules := self.rules("tool_call", call.name), reply, "tool_call", call.name)
        if rules and not decision.verdicts:
            return copy_with(decision, arguments=call.arguments, is_unread=True)
        if decision.action is Action.DENY or decision.text == reply.text:
            return copy_with(decision, arguments=call.arguments)
        if (arguments := read_masked(decision.text, call.arguments)) is None:
            reason = "Its arguments hold something that must be redacted, and that is not inside a text."
            refused = denial("tool_call", Cause.GUARD, decision.rule or "", reason, call.name)
            return replace(refused, verdicts=decision.verdicts, arguments=call.arguments)
        return copy_with(decision, arguments=arguments)

    @cached_property
    def protector(self) -> Boundary:
        """Stands in for permissions where a policy has none: a tool that rewrote it would be rid of its guards."""
        return Boundary(Permissions(mode="monitor"), self._workspace, self.protected)

    def _permitted(self, decision: Decision, cwd: str | None) -> Decision:
        """The permissions come after the guards, so that they rule on the arguments that will really be used."""
        boundary, rules, gateway = self.boundary, self.policy.permissions, self._gateway
        tool, arguments = decision.tool or "", decision.arguments or {}
        if boundary is None or rules is None:
            if gateway.rule_on or not is_built_in(tool):
                return decision
            ruling = self.protector.decide(tool, arguments, cwd=cwd, tables=gateway.tables)
            is_protected = ruling.kind is RuleKind.PROTECTED
            return with_ruling(decision, ruling, monitors=False, defers=False) if is_protected else decision
        if gateway.rule_on:
            ruling = gateway.rule_on(boundary, rules, tool, arguments)
        else:
            ruling = boundary.decide(tool, arguments, cwd=cwd, tables=gateway.tables, server=gateway.server_name)
        monitors = rules.mode == "monitor" and not self.monitors
        return with_ruling(decision, ruling, monitors=monitors, defers=gateway.defers)


async def _carried(work: Coroutine[Any, Any, T], scope: Scope, trace_context: object) -> T:
    """A coroutine that waits is run in a thread that inherits no context."""
    scope.take_over()
    with continuing(trace_context):
        return await work


def _overruled(whole: Decision, violation: Decision) -> Decision:
    """What stopped a stream stands. The guards that only monitor saw just the whole, and keep their verdicts."""
    stopping = {verdict.guard: verdict for verdict in violation.verdicts}
    verdicts = ((stopping.get(each.guard, each), each.found) for each in whole.verdicts)
    return replace(violation, verdicts=tuple(replace(each, found=each.found + more) for each, more in verdicts))


def _broken(error: Exception, stage: Stage) -> Decision:
    return replace(denial(stage, Cause.ERROR, "error", "It could not be checked."), reason=explain(error))
