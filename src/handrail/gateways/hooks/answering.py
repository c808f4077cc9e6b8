"""A policy's answer to one event."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Self

from handrail import permissions
from handrail.core.check import Check
from handrail.core.problems import InputError
from handrail.core.receipt import Ending
from handrail.core.store_names import DEFAULT_STORE
from handrail.core.waiting import finish
from handrail.gateways.hooks.harnesses import Event, Output
from handrail.gateways.hooks.options import Options
from handrail.guard import Action, Blocked, Decision, Policy, load_policy
from handrail.guard.arguments import as_prose
from handrail.guard.decision import denial
from handrail.guard.engine import Door, Engine, Surroundings
from handrail.permissions.ruling import NEEDS_NO_GRANT, PROTECTED
from handrail.store import Approvals, Receipts


class Hook:
    """Raises `InputError` for a policy that it cannot enforce."""

    def __init__(self, options: Options) -> None:
        policy = load_policy(options.policy)
        _require_enforceable(policy, options.policy)
        self._harness = harness = options.harness
        self._prompts = harness.prompts and options.ask == "prompt"
        self.workspace = options.root or (policy.permissions.root if policy.permissions else options.policy.parent)
        store = options.store or self.workspace / DEFAULT_STORE  # The working folder moves with the agent.
        self._receipts, self._approvals = Receipts(store), Approvals(store, wait=options.wait)
        door = Door(harness.name, (harness.name, "mcp"), defers=True)
        self._engine = Engine(policy, door, root=options.root, approver=self._approvals, receipts=self._receipts)
        self._tables, self._protected = door.tables, [*policy.files, store]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._receipts.close()
        self._approvals.close()

    def answer(self, event: Event) -> Output:
        try:
            return self._before(event) if event.name == self._harness.before else self._after(event)
        except Blocked as blocked:
            return self._harness.refuse(event, blocked.message)

    def _before(self, event: Event) -> Output:
        engine, harness = self._engine, self._harness
        around = Surroundings(cwd=event.fields.get("cwd"))
        decision = finish(engine.decide_tool(event.tool, event.arguments, around), engine.waits)
        if why := self._tampers(event, decision):
            refused = denial("tool_call", PROTECTED, why, event.tool)
            decision = replace(refused, arguments=decision.arguments)
        call = harness.call_id(event, decision.arguments or event.arguments)
        if waits_in_store := decision.action is Action.ASK and not self._prompts:
            around["call_id"] = call
            decision = finish(engine.enforce_tool(event.tool, event.arguments, around, blocking=True), engine.waits)
        else:
            decision = engine.enforcer.record(decision, call=call)
        if decision.action is Action.DENY:
            raise Blocked(decision)
        rewritten = None if decision.arguments == event.arguments else decision.arguments
        if decision.action is Action.ASK:
            by_rule = decision.ruling and decision.ruling.rule == decision.rule
            why = decision.reason if by_rule else f'The guard "{decision.rule}" asks for approval: {decision.reason}.'
            return harness.ask(why, rewritten)
        return harness.proceed(event, rewritten, granted=waits_in_store or _allowed_by_a_rule(decision))

    def _tampers(self, event: Event, decision: Decision) -> str | None:
        """Why the call would get round the hook itself, if it would and the permissions have not said so."""
        if (ruling := decision.ruling) is None:
            watching = permissions.Boundary(permissions.Permissions(mode="monitor"), self.workspace, self._protected)
            ruling = watching.decide(event.tool, event.arguments, cwd=event.fields.get("cwd"), tables=self._tables)
            if ruling.rule == PROTECTED:
                return ruling.reason
        return "Only a person may grant an approval." if _grants_an_approval(ruling) else None

    def _after(self, event: Event) -> Output:
        engine, harness = self._engine, self._harness
        if not engine.rules("tool_result", event.tool):
            self._end(event)
            return {}
        result, around = harness.result(event), Surroundings(tool=event.tool)
        text = result if isinstance(result, str) else as_prose(result)
        if harness.can_replace_result(event):
            self._end(event)
            decision = finish(engine.enforce(text, "tool_result", around, blocking=True), engine.waits)
            return {} if decision.text == text else harness.replace_result(event, decision.text)
        # A receipt of its own would say that the result was stopped.
        decision = finish(engine.decide(text, "tool_result", around), engine.waits)
        if decision.action is Action.ALLOW:
            self._end(event)
            return {}
        warning = f'The guard "{decision.rule}" objects to this result, but {harness.name} lets no hook change it.'
        self._end(event, warning)
        return harness.replace_result(event, warning)

    def _end(self, event: Event, detail: str = "") -> None:
        call = self._harness.call_id(event, event.arguments)
        if call and (receipt := self._receipts.number_of(call)):
            self._receipts.add(Ending(receipt, self._harness.outcome(event), detail))


def _grants_an_approval(ruling: permissions.Ruling) -> bool:
    """A denial names the command that grants the call, and an agent with a shell could just run it."""
    return any(
        (Path(program).name, command) == ("handrail", "approvals")
        for words in (access.words for access in ruling.accesses)
        if any(word.startswith("--approve") for word in words)
        for program, command in pairwise(words)
    )


def _allowed_by_a_rule(decision: Decision) -> bool:
    ruling = decision.ruling
    if ruling is None or decision.monitored:
        return False
    return ruling.action is permissions.Action.ALLOW and ruling.rule != NEEDS_NO_GRANT


def _require_enforceable(policy: Policy, file: Path) -> None:
    guards = {name: guard for name, guard in policy.guards.items() if guard.is_on_tools}
    for name, guard in guards.items():
        if _needs_history(guard.check):
            raise InputError(
                f'{file}: the guard "{name}" needs the conversation so far, and a hook sees one call at a time. '
                "Take it out of this policy, or enforce it with `handrail serve`."
            )
    rules = policy.permissions
    defers_all = rules is None or (not rules.rules() and (rules.otherwise, rules.mode) == ("defer", "enforce"))
    if defers_all and not guards:
        raise InputError(
            f"{file}: the policy has nothing for a hook to enforce. "
            "Give it permissions, or a guard at the tool_call or tool_result stage."
        )


def _needs_history(check: Check) -> bool:
    if check.subject not in ("reply", "raw") or check.kind.name == "grounded_figures":
        return True
    if check.kind.name == "no_prompt_leak":
        return not check.parameters["prompt"]
    return any(map(_needs_history, check.parts))
