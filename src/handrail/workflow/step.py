"""What an agent can do while it runs. Each of these counts against a limit, or waits for a person."""

import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from handrail.core.conversation import Message
from handrail.core.secrets import MASK
from handrail.gateways.host_proxy import HostDecision, HostProxy
from handrail.guard import Action, Blocked
from handrail.guard.arguments import plain_data
from handrail.guard.decision import denial
from handrail.guard.engine import Engine
from handrail.judges.model import Unusable
from handrail.models import CallError
from handrail.targets.process import Finished, run
from handrail.workflow.asking import Validator, ask_for, prompt_version, system_prompt
from handrail.workflow.budget import Budget
from handrail.workflow.contracts import Out
from handrail.workflow.errors import ModelError, WorkflowError
from handrail.workflow.project import Project


@dataclass(frozen=True, slots=True)
class Network:
    proxy: str
    """The URL of an HTTP proxy that reaches only the project's hosts."""
    refused: list[str] = field(default_factory=list)
    """The URLs that it has turned away."""


@dataclass(frozen=True, slots=True)
class Means:
    """What the steps of one workflow share."""

    project: Project
    root: Path
    budget: Budget
    actions: Engine
    hosts: Engine
    secrets: frozenset[str]


class Step:
    def __init__(self, agent: str, means: Means) -> None:
        self.project = means.project
        self._agent, self._means, self._budget = agent, means, means.budget
        self.model: str | None = None
        self.prompts: list[str] = []
        self.evidence: list[tuple[str, Any]] = []

    async def ask(
        self, contract: type[Out], instructions: str, data: object, validate: Validator[Out] | None = None
    ) -> Out:
        """The model's answer about `data`. `validate` raises `ValueError` for what the contract alone cannot say.

        A second question in one run is another step.
        """
        if (model := self.project.model) is None:
            raise ModelError(f'{self._agent} needs a model. Give the project a "model".')
        if self.prompts:
            self._budget.step(self._agent)
        self.prompts.append(prompt_version(contract, instructions))
        self.model = self.model or model.name
        shown = data if isinstance(data, str) else to_json(data, indent=1, fallback=str).decode()
        spellings = {each for secret in self._means.secrets for each in (secret, to_json(secret).decode()[1:-1])}
        for secret in sorted(spellings, key=len, reverse=True):
            shown = shown.replace(secret, MASK)
        self.note("shown to the model", shown)

        async def answer(messages: Sequence[Message]) -> Message:
            self._budget.check()
            asking = model.ask(messages, contract.model_json_schema())
            try:
                said = await self._budget.within("model_seconds", f"The model call of {self._agent}", asking)
            except Unusable:
                raise
            except CallError as error:
                raise ModelError(f"The model gave {self._agent} no answer: {error}") from None
            self.model = said.model or self.model
            self.note("the model's answer", said.content)
            return said

        return await ask_for(contract, system_prompt(contract, instructions, self.project), shown, answer, validate)

    async def command(
        self, words: Sequence[str], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Finished:
        """Runs a program, with no shell. `env` is its whole environment. At the limit, its process group is ended."""
        self._budget.check()
        running = run(words, b"", cwd or self._means.root, os.environ if env is None else env)
        try:
            finished = await self._budget.within("command_seconds", f"The command of {self._agent}", running)
        except CallError as error:
            raise WorkflowError(f"{self._agent}: {error}") from None
        self.note("command", {"words": list(words), "exit_code": finished.code})
        return finished

    async def approve(self, action: str, arguments: Mapping[str, Any]) -> None:
        """Returns if the action may go ahead, after any approval, or raises `Blocked`.

        With a `path` and its `content` among the arguments, a person is shown the diff.
        """
        self._budget.check()
        decision = await self._means.actions.enforce_tool(action, arguments, {})
        if decision.arguments != plain_data(arguments):
            raise Blocked(denial("tool_call", decision.rule or "", "A guard would have had to redact it.", action))
        self.note("allowed", {"action": action, "rule": decision.rule, "receipt": decision.receipt})

    def repair(self, name: str) -> None:
        """Counts one repair of the thing with this name, or raises `LimitExceeded`."""
        self._budget.repair(name)

    def note(self, name: str, value: object) -> None:
        """Adds to the evidence of this step's result."""
        self.evidence.append((name, to_jsonable_python(value, fallback=str)))

    @asynccontextmanager
    async def network(self) -> AsyncIterator[Network]:
        """A proxy that decides each request, and so each hop of a redirect."""
        listener = socket.create_server(("127.0.0.1", 0))
        network = Network(f"http://127.0.0.1:{listener.getsockname()[1]}")

        def on_decision(decision: HostDecision) -> None:
            if decision.action is Action.DENY:
                network.refused.append(decision.url)
                self.note("refused request", decision.url)

        async with HostProxy(self._means.hosts, on_decision).serving(listener):
            yield network
