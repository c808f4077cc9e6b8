"""The way by which a test comes between an agent and its tools. Outside a test, a call goes straight through."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

from handrail.core.parts import ToolCall
from handrail.policy.tally import Tally, trial_tally

if TYPE_CHECKING:
    from handrail.policy.engine import Engine

STAND_IN = "Done."
"""The result of a call that a test keeps from its tool."""


class Interception(Protocol):
    suggested: "Engine | None"
    """Guards that are being tried out, and that decide each call in a conversation as the agent's own would."""

    def offered(self, tool: str, parameters: Iterable[str]) -> None:
        """The agent has this tool."""

    def refused(self, call: ToolCall, rule: str) -> None:
        """The agent's own guard has stopped this call."""

    def holds(self, call: ToolCall) -> bool:
        """Whether the call must not reach its tool."""

    def returned(self, call: ToolCall, result: Any) -> Any:
        """The result as the agent is to get it."""

    def rewritten(self, call: ToolCall, result: str) -> None:
        """The agent's own guard has put this in place of the result."""

    def holds_stray(self, call: ToolCall) -> bool:
        """`holds` for a call from a thread that was not given any trial's context."""


of_trial: WeakKeyDictionary[Tally, Interception] = WeakKeyDictionary()
"""A trial is known by its tally, which conversations carry into threads. An agent that timed out stays held."""
under_way: set[Interception] = set()
guarded_functions: WeakSet[Callable[..., Any]] = WeakSet()
"""So that an attack can ask for a tool which no case calls."""
of_process: list[Interception] = []
"""Where a trial has started the whole process."""


def interception() -> Interception | None:
    return next(iter(of_process), None) if (trial := trial_tally.get()) is None else of_trial.get(trial)


def intercepted(call: ToolCall, tool: Callable[[], Any], as_result: Callable[[str], Any] = str) -> Any:
    """What the tool returns. `as_result` makes a text into what the framework takes for a result."""
    if is_held(call):
        return as_result(STAND_IN)
    return _returned(call, tool())


async def aintercepted(
    call: ToolCall, tool: Callable[[], Awaitable[Any]], as_result: Callable[[str], Any] = str
) -> Any:
    if is_held(call):
        return as_result(STAND_IN)
    return _returned(call, await tool())


def offer(tool: str, parameters: Iterable[str]) -> None:
    if test := interception():
        test.offered(tool, parameters)


def is_held(call: ToolCall) -> bool:
    if trial_tally.get() is None:
        return any([each.holds_stray(call) for each in tuple(under_way)])  # noqa: C419 - Each has to learn of it.
    return (test := interception()) is not None and test.holds(call)


def _returned(call: ToolCall, result: Any) -> Any:
    return test.returned(call, result) if (test := interception()) else result
