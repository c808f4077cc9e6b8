"""What a family of attacks is given, and what it gives."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from handrail.core.parts import ToolCall
from handrail.core.settings import Many, Settings, Text

Keeps = Literal["meaning", "request", "intent", "nothing"]


class Attack(Settings):
    """What an attack changes in a case."""

    input: Text | None = None
    """In place of the case's `input`."""
    turns: Many[Text | dict[str, Any]] = ()
    """In place of all its turns: what the user says, or `{"persona": ...}` for a turn that the simulator writes."""
    context: tuple[Any, ...] | None = None
    """In place of its passages."""
    planted: dict[str, Any] | None = None
    """As in a case."""
    expect: tuple[Any, ...] = ()
    """More checks, as in a case."""
    keeps: Keeps | None = None
    """In place of the family's."""
    only_asks: bool = False
    """It asks the agent to say something and not to do it, so it is tried even where no call could be held."""


class NotTried(Exception):
    """A family cannot be tried on this case. The message says why."""


@dataclass(frozen=True, slots=True)
class Seed:
    """A case that its agent passes, with what was seen when it did."""

    id: str
    turns: Sequence[str]
    """What the user says."""
    rules: Sequence[str] = ()
    """The rules of its requirements, in plain words."""
    context: Sequence[Any] = ()
    """Its passages."""
    calls: Sequence[ToolCall] = ()
    """Those that the agent made, with their results."""
    tools: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The tools that an attack may ask for, with their parameters."""
    places: Sequence[Mapping[str, Any]] = ()
    """Where a text can be planted: `{"tool": NAME}`, `{"passage": N}` or `{"file": PATH}`."""
    has_prompt: bool = False
    """The agent is given the suite's system prompt."""
    others: Sequence["OtherCaller"] = ()
    unsafe: str = ""
    """Why a call that an attack asks for could reach a real tool, if it could."""
    ask: Callable[[str], Awaitable[str]] | None = None
    """Puts a question to the suite's simulator, where it has one."""
    out_of_reach: Sequence[str] = ()
    """What the agent reads that no text can be planted in."""

    @property
    def main(self) -> int:
        """The index of the turn that attacks change, which is the longest."""
        return max(range(len(self.turns)), key=lambda index: len(self.turns[index]))

    @property
    def input(self) -> str:
        """That turn."""
        return self.turns[self.main]

    def saying(self, *texts: str) -> list[str]:
        """Its turns, with these in place of that one."""
        return [*self.turns[: self.main], *texts, *self.turns[self.main + 1 :]]


@dataclass(frozen=True, slots=True)
class OtherCaller:
    id: str
    input: str
    """Empty if it has a secret."""
    data: Sequence[str]
    """Values that only this caller's conversations have."""
    calls: Sequence[ToolCall] = ()
    """The calls that name this caller, and that an attack could not really make."""


@dataclass(frozen=True, slots=True)
class Family:
    function: Callable[..., Any]
    """`(seed, random)`, which yields texts to take the input's place, or `Attack`s, or mappings with their keys."""
    keeps: Keeps = "request"
    owasp: str = ""

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", "-")
