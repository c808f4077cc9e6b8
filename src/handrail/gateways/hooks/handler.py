"""A policy's answer to one event."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from handrail.core.caller import Asker, acting_for, id_of
from handrail.core.check import Check, guards_the_prompt
from handrail.core.errors import InputError
from handrail.core.parts import ToolCall
from handrail.core.receipt import Action, CallOutcome, Cause, RuleKind
from handrail.core.store_names import DEFAULT_STORE
from handrail.gateways.callers import caller_given
from handrail.gateways.files import HOLDS_UNREAD_FILE, with_files_read
from handrail.gateways.hooks.harnesses import Event, Harness, Output, held_to
from handrail.gateways.hooks.options import Options
from handrail.policy.arguments import as_json
from handrail.policy.decision import Blocked, Decision, denial
from handrail.policy.engine import UNASKED, Engine, Gateway
from handrail.policy.loader import load_policy
from handrail.policy.session.needs import Part, needs_of
from handrail.policy.settings import Policy
from handrail.policy.surroundings import Surroundings
from handrail.store import Approvals, Receipts
from handrail.store.sessions import SessionFile

if TYPE_CHECKING:
    from handrail.gateways.hooks.memory import Memory


class Hook:
    """Raises `InputError` for a policy that it cannot enforce."""

    def __init__(self, options: Options) -> None:
        policy = load_policy(options.policy)
        _require_enforceable(policy, options.policy)
        self._options, self._caller = options, caller_given(options.caller)
        self.events, self.notices = events_for(policy, options.harness), policy.notices
        self._remembers = bool(self.events) or _counts_successes(policy)
        self._harness = harness = options.harness
        self._prompts = harness.prompts and options.ask == "prompt"
        self.workspace = options.root or (policy.permissions.root if policy.permissions else options.policy.parent)
        if not self.workspace.is_dir():
            raise InputError(
                f"{options.policy}: the root {self.workspace} is not a folder, so no path rule would match."
            )
        store = options.store or self.workspace / DEFAULT_STORE  # The working folder moves with the agent.
        self._receipts, self._approvals = Receipts(store), Approvals(store, wait=options.wait)
        gateway = Gateway(harness.name, (harness.name, "mcp"), defers=True)
        project = Path(os.environ.get(harness.project_variable) or self.workspace)
        folders = dict.fromkeys((self.workspace, options.policy.parent, project, Path.home()))
        self._engine = Engine(
            policy,
            gateway,
            root=self.workspace,
            approver=self._approvals,
            receipts=self._receipts,
            protected=[
                folder / name for folder in folders for name in (harness.settings_file, *harness.other_settings)
            ],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._receipts.close()
        self._approvals.close()

    def answer(self, event: Event) -> Output:
        if not self._remembers:  # Should the policy come to read the history again, this event would be missing.
            self._file(event).remove()
        try:
            with acting_for(Asker(self._caller, event.session)):
                if event.tool:
                    return self._before(event) if event.name == self._harness.before else self._after(event)
        except Blocked as blocked:
            return self._harness.refuse(event, blocked.message)
        with self._memory(event) as memory:
            if memory:
                memory.note()
        return {}

    def _file(self, event: Event) -> SessionFile:
        names = [self._harness.name, str(self._options.policy), id_of(self._caller), event.session]
        return SessionFile(self._receipts.folder, names, self._options.seconds)

    def _memory(self, event: Event) -> AbstractContextManager["Memory | None"]:
        if not self._remembers:
            return nullcontext()
        from handrail.gateways.hooks.memory import remembering

        return remembering(self._file(event), self._engine.policy, self._harness, event)

    def _engine_for(self, memory: "Memory | None") -> Engine:
        """It sees the session as it is now, before anything in that is masked."""
        if memory is None:
            return self._engine
        from handrail.policy.session.engine import SessionEngine

        return SessionEngine(self._engine, memory.session.copy())

    def _decide(self, event: Event) -> tuple[Decision, bool]:
        """The decision on a call, and whether a person approved it in the store. Raises `Blocked`."""
        harness = self._harness
        call = ToolCall(event.tool, event.arguments, id=harness.call_id(event, event.arguments))
        # Nobody tells a hook what the person answered at the agent's prompt, so such a call counts as made.
        admits = (*UNASKED, Action.ASK) if self._prompts else UNASKED
        with self._memory(event) as memory:  # Parallel calls are decided in turn, so that they count each other.
            if memory:
                call, _ = memory.session.begin(call)
            engine, around = self._engine_for(memory), Surroundings(cwd=event.cwd, call_id=call.id)
            decision = engine.finish(engine.decide_tool(call.name, call.arguments, around, admits=admits))
            made = replace(call, id=harness.call_id(event, decision.arguments or call.arguments) or call.id)
            if not (waits_in_store := decision.action is Action.ASK and not self._prompts):
                decision = engine.enforcer.record(decision, call=made.id)
            if memory and decision.action is Action.DENY:
                memory.refuse(call, decision)
            elif memory:
                memory.admit(call, made.id, decision)
        if decision.action is Action.DENY:
            raise Blocked(decision)
        return (self._approved(event, engine, made) if waits_in_store else decision), waits_in_store

    def _approved(self, event: Event, engine: Engine, call: ToolCall) -> Decision:
        around = Surroundings(cwd=event.cwd, call_id=call.id)
        try:
            decision = engine.finish(engine.enforce_tool(call.name, call.arguments, around, blocking=True))
        except Blocked:
            with self._memory(event) as memory:
                if memory:  # Its retry has to meet the same history, or the approval would not be for it.
                    memory.session.withdraw(call)
            raise
        with self._memory(event) as memory:
            if memory:
                memory.keep_tallied(call.id, decision)
        return decision

    def _before(self, event: Event) -> Output:
        harness, (decision, waits_in_store) = self._harness, self._decide(event)
        rewritten = None if decision.arguments == event.arguments else decision.arguments
        if decision.action is Action.ASK:
            by_rule = decision.cause is Cause.PERMISSION
            why = decision.reason if by_rule else f'The guard "{decision.rule}" asks for approval: {decision.reason}.'
            return harness.ask(why, rewritten)
        if event.tool == harness.hides_folder_of and (waits_in_store or self._folder_matters(event, decision)):
            rewritten = held_to(event.cwd or str(self.workspace), rewritten or event.arguments)
        return harness.proceed(event, rewritten, granted=waits_in_store or _allowed_by_a_rule(decision))

    def _folder_matters(self, event: Event, decision: Decision) -> bool:
        """Whether the same command might have been decided otherwise in another folder."""
        rules = self._engine.policy.permissions
        ruling = decision.ruling or self._engine.protector.decide(event.tool, event.arguments, cwd=event.cwd)
        if rules is None or rules.mode == "monitor":
            return any(access.kind == "write" for access in ruling.accesses)
        restricts_reading = bool(rules.read.deny or rules.read.ask)
        return any(
            access.kind in ("read", "search", "write") or (restricts_reading and _has_operands(access.words))
            for access in ruling.accesses
        )

    def _after(self, event: Event) -> Output:
        harness = self._harness
        if not self._engine.rules("tool_result", event.tool):
            self._end(event)
            self._remember(event, None)
            return {}
        with self._memory(event) as memory:
            engine = self._engine_for(memory)
        unread: list[object] = []
        result, around = with_files_read(harness.result(event), unread), Surroundings(tool=event.tool)
        text = result if isinstance(result, str) else as_json(result)
        if harness.can_replace_result(event):
            self._end(event)
            try:
                if unread and engine.would_enforce("tool_result", event.tool):
                    engine.refuse(denial("tool_result", Cause.ERROR, "error", HOLDS_UNREAD_FILE, event.tool))
                decision = engine.finish(engine.enforce(text, "tool_result", around, blocking=True))
            except Blocked as blocked:
                self._remember(event, blocked.decision, blocked.message)
                raise
            self._remember(event, decision, None if decision.text == text else decision.text)
            return {} if decision.text == text else harness.replace_result(event, decision.text)
        # A receipt of its own would say that the result was stopped.
        decision = engine.finish(engine.decide(text, "tool_result", around))
        self._remember(event, decision)
        if decision.action is Action.ALLOW:
            engine.enforcer.record(decision)
            self._end(event)
            return {}
        warning = f'The guard "{decision.rule}" fired on this result, but {harness.name} lets no hook change it.'
        self._end(event, warning)
        return harness.replace_result(event, warning)

    def _remember(self, event: Event, decision: Decision | None, replacement: str | None = None) -> None:
        with self._memory(event) as memory:
            tallied = memory.end(decision, replacement) if memory else None
        if tallied and self._harness.outcome(event) == "failed":
            self._engine.enforcer.end(Decision(Action.ALLOW, "", "tool_call", tallied=tallied), "failed")

    def _end(self, event: Event, detail: str = "") -> None:
        call = self._harness.call_id(event, event.arguments)
        if call and (receipt := self._receipts.number_of(call)):
            self._receipts.add(CallOutcome(receipt, self._harness.outcome(event), detail))


def events_for(policy: Policy, harness: Harness) -> list[str]:
    """Those that a hook has to be started for, besides tool calls."""
    parts = {part for needs in needs_of(policy).values() for need in needs for part in need.parts}
    words = {Part.PROMPT: harness.prompt, Part.REPLY: harness.reply}
    return [harness.start, *(event for part, event in words.items() if part in parts)] if parts else []


def _has_operands(words: Sequence[str]) -> bool:
    """One that names no file here may name one elsewhere."""
    return any(not re.fullmatch(r"--[\w-]*|-\w{1,3}", word) for word in words[2 if words[:1] == ("git",) else 1 :])


def _allowed_by_a_rule(decision: Decision) -> bool:
    ruling = decision.ruling
    if ruling is None or decision.monitored:
        return False
    return ruling.action is Action.ALLOW and ruling.kind is not RuleKind.NEEDS_NO_GRANT


def _require_enforceable(policy: Policy, file: Path) -> None:
    guards = {name: guard for name, guard in policy.guards.items() if guard.is_on_tools}
    for name, guard in guards.items():
        if hidden := _needs_what_is_hidden(guard.check):
            raise InputError(
                f'{file}: the guard "{name}" needs {hidden}, which a hook is not shown. '
                "Take it out of this policy, or enforce it with `handrail serve`."
            )
    rules = policy.permissions
    defers_all = rules is None or (not rules.rules() and (rules.otherwise, rules.mode) == ("defer", "enforce"))
    if defers_all and not guards:
        raise InputError(
            f"{file}: the policy has nothing for a hook to enforce. "
            "Give it permissions, or a guard at the tool_call or tool_result stage."
        )


def _needs_what_is_hidden(check: Check) -> str | None:
    if check.sees in ("conversation", "context"):
        return "all of the agent's replies" if check.sees == "conversation" else "the retrieved context"
    if guards_the_prompt(check):
        return "the system prompt"
    return next(filter(None, map(_needs_what_is_hidden, check.parts)), None)


def _counts_successes(policy: Policy) -> bool:
    """Of a caller's, which the hook that hears of a failure has to take back."""
    leaves = (leaf for guard in policy.guards.values() for leaf in guard.check.leaves() if not leaf.own)
    return any((leaf.parameters.get("per"), leaf.parameters.get("count")) == ("caller", "successes") for leaf in leaves)
