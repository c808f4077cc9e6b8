"""Agents, and what one can do while it runs. Each of those things counts against a limit, or waits for a person."""

import asyncio
import os
import socket
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar, get_type_hints

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from handrail.core.conversation import Message
from handrail.core.receipt import Action, Cause
from handrail.core.secrets import MASK
from handrail.evals.targets.process import Finished, run
from handrail.gateways.host_proxy import HostDecision, HostProxy
from handrail.judges.model import Unusable
from handrail.policy.arguments import plain_data
from handrail.policy.decision import Blocked, denial
from handrail.policy.engine import Engine
from handrail.policy.settings import Limits
from handrail.providers.errors import CallError
from handrail.workflow.contracts import (
    In,
    LimitExceeded,
    ModelError,
    Out,
    Validator,
    WorkflowError,
    ask_for,
    prompt_version,
    system_prompt,
)
from handrail.workflow.project import Project

T = TypeVar("T")


class Budget:
    """Once a limit is passed, everything raises, so an agent cannot catch the error and go on."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._steps = 0
        self._repairs: Counter[str] = Counter()
        self._exceeded: str | None = None

    def check(self) -> None:
        if self._exceeded:
            raise LimitExceeded(self._exceeded)

    def step(self, agent: str) -> None:
        self.check()
        self._steps += 1
        if self._steps > self.limits.steps:
            self._stop(f"{agent} would take step {self._steps}, and limits.steps is {self.limits.steps}.")

    def repair(self, name: str) -> None:
        self.check()
        self._repairs[name] += 1
        if self._repairs[name] > self.limits.repairs:
            self._stop(f"{name} would need repair {self._repairs[name]}, and limits.repairs is {self.limits.repairs}.")

    async def within(self, limit: str, what: str, work: Awaitable[T]) -> T:
        seconds = getattr(self.limits, limit)
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await work
        except TimeoutError:
            if not deadline.expired():
                raise
            self._stop(f"{what} was stopped, because limits.{limit} is {seconds:g}.")

    def _stop(self, why: str) -> NoReturn:
        self._exceeded = why
        raise LimitExceeded(why) from None


@dataclass(frozen=True, slots=True)
class Network:
    """What `Step.network` yields."""

    proxy: str
    """The URL of an HTTP proxy that reaches only the project's hosts."""
    refused: list[str] = field(default_factory=list)
    """The URLs that it has turned away."""


@dataclass(frozen=True, slots=True)
class StepContext:
    """What the steps of one workflow share."""

    project: Project
    root: Path
    budget: Budget
    actions: Engine
    foreseen: Engine
    """As `actions`, without the project's `needs_approval`."""
    hosts: Engine
    secrets: frozenset[str]


class Step:
    """What `Agent.run` is given: its way to the model, commands, approvals and the network."""

    def __init__(self, agent: str, context: StepContext) -> None:
        self.project = context.project
        self._agent, self._context, self._budget = agent, context, context.budget
        self.model: str | None = None
        self.prompts: list[str] = []
        self.evidence: list[tuple[str, Any]] = []

    async def ask(
        self, contract: type[Out], instructions: str, data: object, validate: Validator[Out] | None = None
    ) -> Out:
        """The model's answer about `data`. A second question in one run is another step.

        Args:
            contract: The model that the answer must fit.
            instructions: What the model is asked to do.
            data: Text, or anything that can be written as JSON. It is shown as data, with secrets masked.
            validate: Raises `ValueError` for what the contract alone cannot say.
        """
        if (model := self.project.model) is None:
            raise ModelError(f'{self._agent} needs a model. Give the project a "model".')
        if self.prompts:
            self._budget.step(self._agent)
        self.prompts.append(prompt_version(contract, instructions))
        self.model = self.model or model.name
        shown = data if isinstance(data, str) else to_json(data, indent=1, fallback=str).decode()
        forms = {each for secret in self._context.secrets for each in (secret, to_json(secret).decode()[1:-1])}
        for secret in sorted(forms, key=len, reverse=True):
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
        """Runs a program, with no shell. At the limit, its process group is ended.

        Args:
            words: The program and its arguments.
            cwd: Its working folder. By default, the workflow's root.
            env: Its whole environment. By default, this process's.
        """
        self._budget.check()
        running = run(words, b"", cwd or self._context.root, os.environ if env is None else env)
        try:
            finished = await self._budget.within("command_seconds", f"The command of {self._agent}", running)
        except CallError as error:
            raise WorkflowError(f"{self._agent}: {error}") from None
        self.note("command", {"words": list(words), "exit_code": finished.code})
        return finished

    async def approve(self, action: str, arguments: Mapping[str, Any]) -> None:
        """Returns if the action may go ahead, after any approval, or raises `Blocked`.

        Args:
            action: Its name, as in the project's `needs_approval`.
            arguments: What it would do. With a `path` and its `content` among them, a person is shown the diff.
        """
        await self._enforce(self._context.actions, action, arguments)

    async def foresee(self, action: str, arguments: Mapping[str, Any]) -> None:
        """As `approve`, before work that leads up to the action. Only `needs_approval` is left for the action itself.

        Args:
            action: Its name.
            arguments: What it would do, as far as that is known.
        """
        await self._enforce(self._context.foreseen, action, arguments)

    async def limited(self, work: Awaitable[T]) -> T:
        """The result of work in this process, which has the time of a command.

        Args:
            work: It is cancelled at the limit.
        """
        return await self._budget.within("command_seconds", f"The work of {self._agent}", work)

    async def _enforce(self, engine: Engine, action: str, arguments: Mapping[str, Any]) -> None:
        self._budget.check()
        decision = await engine.enforce_tool(action, arguments, {})
        if decision.arguments != plain_data(arguments):
            reason = "A guard would have had to redact it."
            raise Blocked(denial("tool_call", Cause.GUARD, decision.rule or "", reason, action))
        self.note("allowed", {"action": action, "rule": decision.rule, "receipt": decision.receipt})

    def repair(self, name: str) -> None:
        """Counts one repair against `limits.repairs`, or raises `LimitExceeded`.

        Args:
            name: What is repaired. Each name has a count of its own.
        """
        self._budget.repair(name)

    def note(self, name: str, value: object) -> None:
        """Adds to the evidence of this step's result.

        Args:
            name: What the value is.
            value: It is kept as JSON, with secrets masked.
        """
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

        async with HostProxy(self._context.hosts, on_decision).serving(listener):
            yield network


class Agent(ABC, Generic[In, Out]):
    """One typed stage. The annotations of `run` are its contracts."""

    name: str

    @abstractmethod
    async def run(self, given: In, step: Step) -> Out:
        """Does the stage's work.

        Args:
            given: The input, which has been validated.
            step: The model, commands, approvals and network that it may use.
        """


def contracts_of(agent: Agent[In, Out]) -> tuple[type[In], type[Out]]:
    hints = get_type_hints(agent.run)
    contracts = next(iter(hints.values()), None), hints.get("return")
    if len(hints) < len(["given", "step", "return"]) or not all(map(_is_model, contracts)):
        raise TypeError(f"{type(agent).__name__}.run should be annotated as (given: A, step: Step) -> B, with models")
    return contracts  # type: ignore[return-value]


def _is_model(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, BaseModel)
