"""Running agents one after another under one policy and budget, and keeping what each made."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from handrail.core.check import listed_in
from handrail.core.concurrency import finish
from handrail.core.conversation import Stage
from handrail.core.errors import about, explain
from handrail.core.findings import Finding
from handrail.core.receipt import Action, Answer, ApprovalRequest, ReceiptSink, RuleKind
from handrail.core.reply import Reply
from handrail.core.text import as_text
from handrail.policy.approval import Approver
from handrail.policy.engine import Engine, Gateway
from handrail.policy.loader import load_policy
from handrail.policy.permissions import Boundary, Permissions, Ruling
from handrail.policy.permissions.boundary import and_by_name
from handrail.policy.rules import found_in
from handrail.policy.tally import tally_beside
from handrail.store.redactor import Redactor
from handrail.workflow.contracts import In, Out, checked
from handrail.workflow.project import PathLike, Project, validate_hosts
from handrail.workflow.step import Agent, Budget, Step, StepContext, contracts_of

_GATEWAY = Gateway("workflow")


@dataclass(frozen=True, slots=True)
class Result:
    """What one agent was given and made, as JSON with its secrets and what the policy's guards find masked."""

    agent: str
    """The agent's name."""
    ended: str
    """When the step ended, in UTC and ISO 8601."""
    input: Any
    """What it was given."""
    output: Any
    """What it made, or None if it raised."""
    error: str | None
    """What it raised, if anything."""
    model: str | None
    """The model that it asked, if any."""
    prompts: Sequence[str]
    """The version of each prompt that it used."""
    policy: str
    """The hash of the policy that applied."""
    evidence: Sequence[tuple[str, Any]]
    """Its notes, commands, approvals and exchanges with the model, in order, each as a name and a value."""


class Workflow:
    """A project, a policy and one budget, for a short list of agents.

    Args:
        project: What the agents work on, from `load_project`.
        policy_file: Its limits apply to every step. Its `tool_call` guards and its `deny` and `ask` rules apply to
            `step.approve`, and not to `step.ask` or `step.command`.
        root: The folder that paths are relative to, and where commands run.
        approver: Answers each action that needs approval. Without one, such an action is refused.
        granted: The actions that are approved beforehand.
        receipts: Where each decision on an action is recorded.
        journal: A file to which each result is appended, as a line of JSON.
        secrets: Values that reach neither the model nor a result.
    """

    def __init__(
        self,
        project: Project,
        policy_file: PathLike,
        *,
        root: PathLike = ".",
        approver: Approver | None = None,
        granted: Collection[str] = (),
        receipts: ReceiptSink | None = None,
        journal: PathLike | None = None,
        secrets: Iterable[str] = (),
    ) -> None:
        policy = load_policy(Path(policy_file))
        with about("the project"):
            validate_hosts(project, policy)
        self.notices = policy.notices
        # A policy on trial must not switch the approvals off.
        rules = (policy.permissions or Permissions()).model_copy(update={"mode": "enforce"})
        actions = Engine(
            policy.with_permissions(rules),
            _GATEWAY,
            root=root,
            approver=_with_grants(granted, approver),
            receipts=receipts,
            tally=(tally := tally_beside([receipts, approver])),
        )
        hosts = Engine(policy.with_permissions(_hosts_of(project, rules)), _GATEWAY, tally=tally)
        hidden = frozenset(filter(None, [*secrets, *(project.model.credentials() if project.model else ())]))
        own_actions = actions.for_own_tool(partial(_rule_on_action, project))
        foreseen = actions.for_own_tool(partial(_rule_on_action, project.model_copy(update={"needs_approval": ()})))
        budget = Budget(policy.limits)
        self._context = StepContext(project, Path(root).absolute(), budget, own_actions, foreseen, hosts, hidden)
        self._policy, self._journal, self._redactor = policy.hash, journal, Redactor(b"")
        self._redactor.hide(hidden)
        self._bans = [
            *{it.name: it for stage in get_args(Stage) for it in actions.rules(stage) if it.bans_text}.values()
        ]
        self.found: list[Finding] = [*listed_in(rule.check for rule in self._bans)]
        self.results: list[Result] = []

    async def run(self, agent: Agent[In, Out], given: In | Mapping[str, Any]) -> Out:
        """One step. Its result is kept, whether it ends well or raises.

        Args:
            agent: The agent to run.
            given: Its input, which is validated against its contract.
        """
        takes, makes = contracts_of(agent)
        step, output, failure = Step(agent.name, self._context), None, None
        try:
            self._context.budget.step(agent.name)
            made = await agent.run(checked(takes, given, f"The input of {agent.name}"), step)
            self._context.budget.check()
            output = checked(makes, made, f"The output of {agent.name}")
            return output
        except BaseException as error:
            failure = explain(error)
            raise
        finally:
            now, as_json = datetime.now(UTC).isoformat(timespec="seconds"), partial(to_jsonable_python, fallback=str)
            facts = (step.model, step.prompts, self._policy, step.evidence)
            self._keep(Result(agent.name, now, as_json(given), as_json(output), failure, *facts))

    def _keep(self, result: Result) -> None:
        # The journal is only appended to, so it cannot wait for a guard to find the same text in a later action.
        said = Reply(as_text([result.input, result.output, result.error, result.evidence]))
        self.found += finish(found_in(said, self._bans), any(rule.seconds for rule in self._bans))
        self.results.append(kept := self._redactor.record(result, self.found))
        if self._journal:
            Path(self._journal).parent.mkdir(parents=True, exist_ok=True)
            with Path(self._journal).open("a", encoding="utf-8") as journal:
                journal.write(json.dumps(asdict(kept)) + "\n")


def _with_grants(granted: Collection[str], approver: Approver | None) -> Approver:
    """An approver that needs no asking for the actions that were granted beforehand."""

    def approve(request: ApprovalRequest) -> Any:
        if request.tool in granted and request.rule_kind is RuleKind.PROJECT and not request.guards:
            return Answer(True, "granted beforehand")
        return approver(request) if approver else Answer(None, note="There is nobody to ask.")

    return approve


def _rule_on_action(
    project: Project, boundary: Boundary, rules: Permissions, action: str, arguments: Mapping[str, Any]
) -> Ruling:
    """A workflow's own actions need no grant, but the policy's `deny` and `ask` rules apply to them."""
    if action in project.prohibited_actions:
        return Ruling(Action.DENY, "prohibited_actions", f"The project prohibits {action}.", kind=RuleKind.PROJECT)
    on_path = boundary.decide_write(arguments["path"]) if "path" in arguments else None
    ruling = and_by_name(_written_rules_only(on_path), boundary, rules, action)
    if ruling.action is Action.ALLOW and action in project.needs_approval:
        reason = f"{action} needs a person's approval."
        return Ruling(Action.ASK, "needs_approval", reason, ruling.accesses, kind=RuleKind.PROJECT)
    return ruling


def _hosts_of(project: Project, rules: Permissions) -> Permissions:
    """Only the project's hosts, less those that the policy denies."""
    return Permissions.model_validate({"hosts": {"allow": project.allowed_hosts, "deny": rules.hosts.deny}})


def _written_rules_only(ruling: Ruling | None) -> Ruling:
    if ruling and ruling.kind is not RuleKind.OTHERWISE:
        return ruling
    accesses = ruling.accesses if ruling else ()
    return Ruling.built_in(Action.ALLOW, RuleKind.NEEDS_NO_GRANT, "The action needs no grant.", accesses)
