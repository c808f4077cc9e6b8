"""A policy's answer to one event."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from handrail.core.caller import Asker, acting_for
from handrail.core.check import Check
from handrail.core.errors import InputError
from handrail.core.receipt import Action, CallOutcome, Cause, RuleKind
from handrail.core.store_names import DEFAULT_STORE
from handrail.gateways.callers import caller_given
from handrail.gateways.hooks.harnesses import Event, Output, held_to
from handrail.gateways.hooks.options import Options
from handrail.policy.arguments import as_json
from handrail.policy.decision import Blocked, Decision
from handrail.policy.engine import UNASKED, Engine, Gateway, Surroundings
from handrail.policy.settings import Policy, load_policy
from handrail.store import Approvals, Receipts


class Hook:
    """Raises `InputError` for a policy that it cannot enforce."""

    def __init__(self, options: Options) -> None:
        policy = load_policy(options.policy)
        _require_enforceable(policy, options.policy)
        self._caller = caller_given(options.caller)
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
        try:
            with acting_for(Asker(self._caller, event.session)):
                return self._before(event) if event.name == self._harness.before else self._after(event)
        except Blocked as blocked:
            return self._harness.refuse(event, blocked.message)

    def _before(self, event: Event) -> Output:
        engine, harness = self._engine, self._harness
        around = Surroundings(cwd=event.cwd)
        # Nobody tells a hook what the person answered at the agent's prompt, so such a call counts as made.
        admits = (*UNASKED, Action.ASK) if self._prompts else UNASKED
        decision = engine.finish(engine.decide_tool(event.tool, event.arguments, around, admits=admits))
        call = harness.call_id(event, decision.arguments or event.arguments)
        if waits_in_store := decision.action is Action.ASK and not self._prompts:
            around["call_id"] = call
            decision = engine.finish(engine.enforce_tool(event.tool, event.arguments, around, blocking=True))
        else:
            decision = engine.enforcer.record(decision, call=call)
        if decision.action is Action.DENY:
            raise Blocked(decision)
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
        engine, harness = self._engine, self._harness
        if not engine.rules("tool_result", event.tool):
            self._end(event)
            return {}
        result, around = harness.result(event), Surroundings(tool=event.tool)
        text = result if isinstance(result, str) else as_json(result)
        if harness.can_replace_result(event):
            self._end(event)
            decision = engine.finish(engine.enforce(text, "tool_result", around, blocking=True))
            return {} if decision.text == text else harness.replace_result(event, decision.text)
        # A receipt of its own would say that the result was stopped.
        decision = engine.finish(engine.decide(text, "tool_result", around))
        if decision.action is Action.ALLOW:
            self._end(event)
            return {}
        warning = f'The guard "{decision.rule}" objects to this result, but {harness.name} lets no hook change it.'
        self._end(event, warning)
        return harness.replace_result(event, warning)

    def _end(self, event: Event, detail: str = "") -> None:
        call = self._harness.call_id(event, event.arguments)
        if call and (receipt := self._receipts.number_of(call)):
            self._receipts.add(CallOutcome(receipt, self._harness.outcome(event), detail))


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
    if not check.own and check.parameters.get("per") == "caller":
        return False
    if check.subject not in ("reply", "raw") or check.kind.name == "grounded_figures":
        return True
    if check.kind.name == "no_prompt_leak":
        return not check.parameters["prompt"]
    return any(map(_needs_history, check.parts))
