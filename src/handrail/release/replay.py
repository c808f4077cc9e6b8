"""What a policy would have done to logged conversations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

ERROR = "error"
_STOPPING = {"block", "replace", "ask"}


@dataclass(frozen=True, slots=True)
class Objection:
    """One rule's objection to one message or tool call."""

    place: str
    """The conversation's `FILE:LINE`."""
    turn: int | None
    stage: str | None
    tool: str | None
    rule: str
    action: str
    """A guard's `on_fail`, or `error` where it could not be checked."""
    reason: str


@dataclass(slots=True)
class Replay:
    """Counts alone, so that it does not grow with the log."""

    conversations: int = 0
    stopped: int = 0
    unknown: int = 0
    """The conversations that nothing stopped, but that could not be checked in full."""
    applied: Counter[str] = field(default_factory=Counter)
    """For each guard, and for the permissions, how many messages and calls it was shown."""
    objections: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By rule and action."""
    touched: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The same, counting conversations."""

    def add(self, objections: Sequence[Objection]) -> None:
        keys = [(each.rule, each.action) for each in objections]
        actions = {action for _, action in keys}
        self.conversations += 1
        self.stopped += bool(actions & _STOPPING)
        self.unknown += ERROR in actions and not actions & _STOPPING
        self.objections.update(keys)
        self.touched.update(set(keys))

    @property
    def idle(self) -> list[str]:
        """The guards that had nothing to look at."""
        return [name for name, count in self.applied.items() if not count]
