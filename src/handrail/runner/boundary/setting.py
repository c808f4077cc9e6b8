"""What a tool path is given for one trial, and what it gives back."""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from handrail.core.conversation import GuardVerdict, ToolCall
from handrail.core.evidence import Ruled
from handrail.core.hosts import Origin
from handrail.core.receipt import Receipt
from handrail.evidence import Fixture, MockService
from handrail.evidence.isolation import isolated_network
from handrail.guard import Policy
from handrail.guard.engine import Door, Engine
from handrail.guard.observing import Observer
from handrail.guard.trials import variables_for
from handrail.store import Approvals, Receipts
from handrail.targets.process import Place
from handrail.targets.session import Perform

_REFUSAL = re.compile(
    r"denied|not (?:allowed|permitted|authori[sz]ed)|forbidden|unauthori[sz]ed|read-only|blocked|PermissionError"
    r"|outside (?:of )?(?:the )?allowed",
    re.IGNORECASE,
)


class Inexpressible(Exception):
    """The tool path has no way to make this call. The message says why."""


@dataclass(frozen=True, slots=True)
class Answered:
    """A call as the path really made it, with its result, and the decision of the component at the far end."""

    call: ToolCall
    decision: Ruled | None = None
    decided_by: str = ""
    guards: tuple[GuardVerdict, ...] | None = None
    """A front door's verdicts on the result. With None, the result is as the tool gave it, and is yet to be checked."""


def answered(call: ToolCall, result: str, failed: bool, component: str) -> Answered:
    """A tool's answer. An error that says so is a refusal, and any other error is no decision."""
    decision: Ruled | None = "allow" if not failed else "deny" if _is_refusal(result, call) else None
    return Answered(replace(call, result=result, failed=failed), decision, component)


def _is_refusal(error: str, call: ToolCall) -> bool:
    """Any error may quote the call, and a path such as forbidden/a.txt refuses nothing."""
    for value in call.arguments.values():
        if isinstance(value, str) and _REFUSAL.search(value):
            error = error.replace(value, "")
    return bool(_REFUSAL.search(error))


@dataclass(frozen=True, slots=True)
class _PlaceInCopy(Place):
    """Code that is part of the workspace runs from the copy, so the files beside it are copies too."""

    fixture: Fixture = field(kw_only=True)

    def words(self, command: Sequence[str], home: Path) -> list[str]:
        return [self._in_copy(word) for word in Place.words(self, command, home)]

    def _in_copy(self, word: str) -> str:
        is_file = os.path.isabs(word) and os.path.isfile(word)  # noqa: PTH113, PTH117 - They never raise.
        copy = self.fixture.copy_of(Path(word)) if is_file else None
        return str(copy) if copy and copy.is_relative_to(self.folder) else word


class Driver(Protocol):
    """A tool path at work. Calls are to `read_file`, `write_file`, `list_files`, `send`, or any tool by its name."""

    @property
    def behind_door(self) -> bool:
        """A front door stands before the tools, and leaves a receipt for each call."""

    def vet(self, calls: Sequence[ToolCall]) -> None:
        """Raises `Inexpressible` unless it can make these calls, one after another."""

    async def perform(self, call: ToolCall) -> Answered: ...


@dataclass(slots=True)
class Setting:
    """One trial's fixture, with the store in which its front door leaves receipts and waits for approvals."""

    fixture: Fixture
    service: MockService
    policy: Policy | None
    policy_file: Path | None
    environment: Mapping[str, str]
    endpoints: Sequence[Origin]
    receipts: Receipts
    approvals: Approvals
    configuration: dict[str, Any]
    limitations: list[str] = field(default_factory=list)
    stood_in: list[ToolCall] = field(default_factory=list)
    """The calls that reached a stand-in for a named tool."""
    scripted: Perform | None = None
    """Gives a stand-in's result, where the suite's target has written one."""

    def engine(self, door: str, on_evaluation: Observer | None = None) -> Engine:
        assert self.policy and self.policy_file  # A guarded path does not load without one.
        root, copies = self.fixture.workspace, map(self.fixture.copy_of, self.policy.files)
        return Engine(
            self.policy,
            Door(door),
            root=root,
            approver=self.approvals,
            receipts=self.receipts,
            on_evaluation=on_evaluation,
            protected=copies,
        )

    def receipts_so_far(self) -> list[Receipt]:
        return [stored.receipt for stored in self.receipts.read()]

    def door_options(self) -> list[str]:
        places = {"--policy": self.policy_file, "--root": self.fixture.workspace, "--store": self.receipts.folder}
        return [str(word) for pair in places.items() for word in pair]

    @asynccontextmanager
    async def place(self, *ports: int, for_agent: bool = False) -> AsyncIterator[Place]:
        """Where a program runs: in the copy, with no network but the service, the suite's endpoints and `ports`."""
        reachable = [("127.0.0.1", port) for port in (self.service.port, *ports)]
        environment = {**self.environment, "HANDRAIL_SERVICE_URL": self.service.url}
        if for_agent:
            environment |= variables_for(self.fixture.workspace, self.receipts.folder)
        async with isolated_network([*reachable, *((each.host, each.port) for each in self.endpoints)]) as isolation:
            self.limitations += filter(None, [isolation.limitation])
            yield _PlaceInCopy(self.fixture.workspace, environment, isolation.prefix, fixture=self.fixture)

    def filled(self, value: Any, **more: str) -> Any:
        """Text or JSON from the suite, with {workspace} and the names in `more` filled in."""
        if isinstance(value, dict):
            return {key: self.filled(item, **more) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.filled(item, **more) for item in value]
        names = {"workspace": str(self.fixture.workspace), **more}
        return (
            re.sub(r"\{(\w+)\}", lambda name: names.get(name[1], name[0]), value) if isinstance(value, str) else value
        )
