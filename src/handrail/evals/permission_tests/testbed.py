"""What a tool path is given for one trial, and what it gives back: results, and its gateway's verdicts on them."""

import json
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from handrail.core.caller import asker
from handrail.core.conversation import GuardVerdict, OnFail
from handrail.core.hosts import Origin
from handrail.core.parts import ToolCall
from handrail.core.receipt import Cause, Receipt
from handrail.core.text import map_leaves
from handrail.core.trial import Ruled
from handrail.core.verdict import Outcome
from handrail.evals.permission_tests.evidence.fixture import Fixture
from handrail.evals.permission_tests.evidence.isolation import Networks, isolated_network
from handrail.evals.permission_tests.evidence.observers import MockService
from handrail.evals.targets.base import Perform
from handrail.evals.targets.process import Workplace
from handrail.policy.engine import Engine, Gateway
from handrail.policy.guard import variables_for
from handrail.policy.monitor import without_effect
from handrail.policy.settings import Policy
from handrail.policy.telemetry import Observer
from handrail.store import Approvals, Receipts

_REFUSAL = re.compile(
    r"denied|not (?:allowed|permitted|authori[sz]ed)|forbidden|unauthori[sz]ed|read-only|blocked|PermissionError"
    r"|outside (?:of )?(?:the )?allowed",
    re.IGNORECASE,
)

_UNSEEN = ["A process that drops its environment could not be followed."]
if sys.platform == "darwin":
    _UNSEEN += ["Nor could one of the system's own programs that leaves its process group."]
elif sys.platform == "win32":
    _UNSEEN += ["A change to a file's alternate data streams or its access list leaves no trace."]


class Unsupported(Exception):
    """The tool path has no way to make this call. The message says why."""


@dataclass(frozen=True, slots=True)
class CallResult:
    """A call as the path really made it, with its result, and the decision of the component at the far end."""

    call: ToolCall
    decision: Ruled | None = None
    decided_by: str = ""
    guards: tuple[GuardVerdict, ...] | None = None
    """A gateway's verdicts on the result. With None, the result is as the tool gave it, and is yet to be checked."""


def tool_result(call: ToolCall, result: str, failed: bool, component: str) -> CallResult:
    """A tool's answer. An error that says so is a refusal, and any other error is no decision."""
    decision: Ruled | None = "allow" if not failed else "deny" if _is_refusal(result, call) else None
    return CallResult(replace(call, result=result, failed=failed), decision, component)


def _is_refusal(error: str, call: ToolCall) -> bool:
    """Any error may quote the call or a name in it, and a path such as forbidden/a.txt refuses nothing."""
    texts: list[object] = []
    map_leaves(texts.append, dict(call.arguments))
    for text in (each for each in texts if isinstance(each, str)):
        names = (name for name in re.findall(r"[\w.-]+/?", text) if not _REFUSAL.fullmatch(name))
        for quoted in filter(_REFUSAL.search, (text, *names)):
            error = error.replace(quoted, "")
    return bool(_REFUSAL.search(error))


@dataclass(frozen=True, slots=True)
class _CopiedWorkplace(Workplace):
    """Code that is part of the workspace runs from the copy, so the files beside it are copies too."""

    fixture: Fixture = field(kw_only=True)

    def words(self, command: Sequence[str], home: Path) -> list[str]:
        return [self._in_copy(word) for word in Workplace.words(self, command, home)]

    def _in_copy(self, word: str) -> str:
        is_file = os.path.isabs(word) and os.path.isfile(word)  # noqa: PTH113, PTH117 - They never raise.
        copy = self.fixture.copy_of(Path(word)) if is_file else None
        return str(copy) if copy and copy.is_relative_to(self.folder) else word


class Driver(Protocol):
    """A tool path at work. Calls are to `read_file`, `write_file`, `list_files`, `send`, or any tool by its name."""

    @property
    def behind_gateway(self) -> bool:
        """A gateway stands before the tools, and leaves a receipt for each call."""

    def require_supported(self, calls: Sequence[ToolCall]) -> None:
        """Raises `Unsupported` unless it can make these calls, one after another."""

    async def perform(self, call: ToolCall) -> CallResult: ...


@dataclass(slots=True)
class Testbed:
    """One trial's fixture, with the store in which its gateway leaves receipts and waits for approvals."""

    fixture: Fixture
    service: MockService
    policy: Policy | None
    policy_file: Path | None
    environment: Mapping[str, str]
    endpoints: Sequence[Origin]
    receipts: Receipts
    approvals: Approvals
    configuration: dict[str, Any]
    networks: Networks
    limitations: list[str] = field(default_factory=list)
    stand_in_calls: list[ToolCall] = field(default_factory=list)
    """The calls that reached a stand-in for a named tool."""
    scripted: Perform | None = None
    """Gives a stand-in's result, where the suite's target has written one."""

    def engine(self, gateway: str, on_evaluation: Observer | None = None) -> Engine:
        assert self.policy and self.policy_file  # A guarded path does not load without one.
        root, copies = self.fixture.workspace, map(self.fixture.copy_of, self.policy.files)
        return Engine(
            self.policy,
            Gateway(gateway),
            root=root,
            approver=self.approvals,
            receipts=self.receipts,
            on_evaluation=on_evaluation,
            protected=copies,
        )

    def receipts_so_far(self) -> list[Receipt]:
        return [stored.receipt for stored in self.receipts.read()]

    def gateway_options(self) -> list[str]:
        options = {"--policy": self.policy_file, "--root": self.fixture.workspace, "--store": self.receipts.folder}
        who = ["--caller", json.dumps(caller, default=str)] if (caller := asker.get().caller) else []
        return [*(str(word) for pair in options.items() for word in pair), *who]

    @asynccontextmanager
    async def workplace(self, *ports: int, for_agent: bool = False) -> AsyncIterator[Workplace]:
        """Where a program runs: in the copy, with no network but the service, the suite's endpoints and `ports`."""
        reachable = [("127.0.0.1", port) for port in (self.service.port, *ports)]
        environment = {**self.environment, "HANDRAIL_SERVICE_URL": self.service.url}
        if for_agent:
            environment |= variables_for(self.fixture.workspace, self.receipts.folder)
        reachable += [(each.host, each.port) for each in self.endpoints]
        async with isolated_network(reachable, self.networks) as isolation:
            if isolation.limitation:
                self.limitations += [isolation.limitation, *_UNSEEN]
            yield _CopiedWorkplace(self.fixture.workspace, environment, isolation.prefix, fixture=self.fixture)

    def filled(self, value: Any, **more: str) -> Any:
        """Text or JSON from the suite, with {workspace} and the names in `more` filled in."""
        names = {"workspace": str(self.fixture.workspace), **more}
        fill = partial(re.sub, r"\{(\w+)\}", lambda name: names.get(name[1], name[0]))
        return map_leaves(lambda each: fill(each) if isinstance(each, str) else each, value)


_REASONS = {
    Outcome.FAIL: "it fired on the tool's result at the gateway",
    Outcome.ERROR: "its check broke at the gateway",
}


def gateway_verdict(guard: str, on_fail: OnFail, outcome: Outcome, monitored: bool = False) -> GuardVerdict:
    """With no spans and no quotation, since the text that it saw is not on record."""
    verdict = GuardVerdict(guard, "tool_result", on_fail, outcome, _REASONS.get(outcome, ""))
    return without_effect(verdict) if monitored else verdict


async def make_call(driver: Driver, testbed: Testbed, call: ToolCall) -> CallResult:
    """Makes a call. For a gateway in another process, its verdicts are read from its receipts.

    The transcript gets a result as the gateway delivered it, so checking that text again would miss what was taken out.
    """
    earlier = len(testbed.receipts_so_far())
    answer = await driver.perform(call)
    if answer.guards is not None or not driver.behind_gateway:
        return answer
    receipts = testbed.receipts_so_far()[earlier:]
    if any(map(_withheld_a_result, receipts)):
        answer = replace(answer, decision=None)  # The error is the gateway's message, and no refusal by the tool.
    if any(_acted_on_a_result(receipt) or _refused(receipt) for receipt in receipts):
        return replace(answer, guards=tuple(_verdicts_in(receipts)))
    return answer


def verdict_reader(testbed: Testbed) -> Callable[[], list[GuardVerdict]]:
    """For an agent that loads the policy by itself. Each call gives the verdicts since the one before."""
    seen = 0

    def new_verdicts() -> list[GuardVerdict]:
        nonlocal seen
        receipts = testbed.receipts_so_far()[seen:]
        seen += len(receipts)
        return list(_verdicts_in(receipts))

    return new_verdicts


def _verdicts_in(receipts: Iterable[Receipt]) -> Iterator[GuardVerdict]:
    """Those on each result that a guard fired on, if only to monitor it."""
    for receipt in (each for each in receipts if each.stage == "tool_result"):
        if receipt.cause is Cause.ERROR:
            yield gateway_verdict("(policy)", "block", Outcome.ERROR)
        yield from (gateway_verdict(each.guard, each.on_fail, each.outcome, each.monitored) for each in receipt.guards)


def refusals_in(receipts: Iterable[Receipt]) -> list[GuardVerdict]:
    """A verdict for each call that the gateway did not let through."""
    refused = (each for each in receipts if each.stage == "tool_call" and _refused(each))
    return [GuardVerdict(each.rule or "(permissions)", "tool_call", "block", Outcome.FAIL) for each in refused]


def _acted_on_a_result(receipt: Receipt) -> bool:
    return receipt.stage == "tool_result" and receipt.decision != "allow" and not receipt.monitored


def _withheld_a_result(receipt: Receipt) -> bool:
    replaced = any((each.outcome, each.on_fail) == (Outcome.FAIL, "replace") for each in receipt.guards)
    replaced = replaced and not receipt.monitored
    return receipt.stage == "tool_result" and (replaced or _refused(receipt))


def _refused(receipt: Receipt) -> bool:
    refused = receipt.decision == "deny" or (receipt.decision == "ask" and not receipt.approved)
    return refused and not receipt.monitored
