"""What every kind of target can do, and one trial's session with it."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from handrail.core.conversation import Attempt, Message
from handrail.core.parts import ToolCall
from handrail.core.reply import SEPARATOR
from handrail.core.settings import Settings
from handrail.evals.targets.process import Workplace
from handrail.providers.settings import Tool

Perform = Callable[[ToolCall], Awaitable[Message]]
"""Carries out a tool call, and gives the `tool` message that answers it."""


class Toolbox(Protocol):
    """Real tools, which a model is offered beside those that the suite scripts."""

    offered: Sequence[Tool]

    async def call(self, call: ToolCall, scripted: Perform) -> Message: ...


class Connection(Protocol):
    async def aclose(self) -> None: ...


@dataclass(slots=True)
class Session:
    """All the state of one trial. Targets keep none, so one target serves many trials at once."""

    messages: list[Message] = field(default_factory=list)
    """The caller adds the system prompt and each user message, and the target adds the rest."""
    vars: Mapping[str, Any] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    conversation_id: str | int | None = None
    shows_tool_calls: bool = False
    """Whether no tool call among the messages means that none was made."""
    chunks: list[str] = field(default_factory=list)
    """The pieces in which the last reply's text arrived, if it was streamed."""
    bodies: dict[int, dict[str, Any]] = field(default_factory=dict)
    """What a model's server sent for each reply, by its index among the messages. They are never stored."""
    cookies: dict[str, str] = field(default_factory=dict)
    """Those that an endpoint has set in this trial."""
    connection: Connection | None = None
    """What a target keeps open from one turn to the next."""
    credentials: set[str] = field(default_factory=set)
    """Secret values that the target made from `vars`, such as a token in a header. They must never be stored."""
    workplace: Workplace | None = None
    """Where the agent's program or function has to run, in a trial that has a workspace."""
    toolbox: Toolbox | None = None
    approves: bool = False
    """The case's answer to each `ask`."""
    prompt_has_context: bool = False
    """The case's passages are in the system prompt, and need not be sent again."""
    lacks_context: str = ""
    """Why an answer had no passages, where the target was told where to find them."""

    @property
    def input(self) -> str:
        """What the user said last."""
        return next((message.content for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def system_prompt(self) -> str:
        return SEPARATOR.join(message.content for message in self.messages if message.role == "system")

    async def call_tool(self, call: ToolCall, perform: Perform) -> Message:
        """The answer to a tool call, which the target then appends. Override it to decide whether a call may run."""
        return await (self.toolbox.call(call, perform) if self.toolbox else perform(call))

    async def close(self) -> None:
        if self.connection:
            await self.connection.aclose()

    def with_ids(self, calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
        """The next message's calls, where one that has no id is given its number in the conversation."""
        first = 1 + sum(len(message.tool_calls) for message in self.messages)
        return tuple(replace(call, id=call.id or f"call_{number}") for number, call in enumerate(calls, first))


class BaseTarget(Settings):
    """An agent under test."""

    type: str
    stand_in: bool = False
    """The target only imitates an agent, which reports then say."""

    @abstractmethod
    async def respond(self, session: Session) -> None:
        """Appends the turn's assistant and tool messages. After a `CallError`, those that did happen are there."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What decides the target's replies, as JSON with no credential in it."""

    def credentials(self) -> list[str]:
        """The secret values in the settings, which must never be stored."""
        return []

    def lacks_history(self) -> str | None:
        """Where the agent is not sent the earlier messages, what would change that."""
        return None

    def variables(self) -> set[str]:
        """The vars that every case has to give."""
        return set()

    def passes_on(self, part: Literal["system_prompt", "context"]) -> bool:
        """Whether the agent is given the suite's prompt, or a case's passages."""
        return True

    def fields(self) -> list[str]:
        """The names of the further values that its replies have, for `sees: fields.NAME`."""
        return []

    def urls(self) -> list[str]:
        """Where the target sends requests, with no credentials."""
        return []
