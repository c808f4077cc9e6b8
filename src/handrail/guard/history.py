"""The conversation so far, as a guard's checks are shown it."""

import threading
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

from handrail.core.conversation import Message, ToolCall, calls_in
from handrail.core.messages import MessageLike, read_messages


class Conversation:
    """The history for guarded tools, to which their calls are added. Threads and tasks can share it."""

    def __init__(self, messages: Iterable[MessageLike] = (), context: Iterable[str] = ()) -> None:
        self._messages = list(read_messages(messages))
        self.context = passages(context)
        self._begun: set[str] = set()
        self._lock = threading.Lock()

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._messages)

    def begin(self, call: ToolCall) -> tuple[ToolCall, tuple[Message, ...]]:
        """Enters a call before it is decided, so that parallel calls count each other. Gives it with the history."""
        with self._lock:
            asked = next((each for each in _same_as(call, self._messages) if each.id not in self._begun), None)
            call = replace(call, id=asked.id if asked else f"guarded_{len(self._messages)}")
            if asked is None:
                self._messages.append(Message("assistant", tool_calls=(call,)))
            self._begun.add(call.id)
            return call, self.messages

    def end(self, call: ToolCall, result: str, failed: bool) -> None:
        self._messages.append(Message("tool", result, tool_call_id=call.id, failed=failed))


current: ContextVar[Conversation | None] = ContextVar("handrail_conversation", default=None)


class Calls(Sequence[ToolCall]):
    """The calls of a history, paired with their results only if a check looks. Most never do, and it is slow."""

    def __init__(self, history: Sequence[Message]) -> None:
        self._history = history

    @cached_property
    def _calls(self) -> tuple[ToolCall, ...]:
        return calls_in(self._history)

    def __getitem__(self, index: Any) -> Any:
        return self._calls[index]

    def __len__(self) -> int:
        return len(self._calls)


def passages(context: Iterable[str]) -> tuple[str, ...]:
    return (context,) if isinstance(context, str) else tuple(context)


def calls_up_to(call: ToolCall, history: Sequence[Message]) -> tuple[ToolCall, ...]:
    """The calls that count as made, ending with the one that is being decided.

    The history may already hold that call, among parallel ones of which the later are still to be decided. Where it
    cannot be told from its twins by its id, it counts as one more.
    """
    calls = calls_in(history)
    waiting = [index for index, each in enumerate(calls) if each.result is None]
    if call.id:
        same = [index for index in waiting if calls[index].id == call.id][-1:]
    else:
        twins = _same_as(call, history)
        same = [index for index in waiting if calls[index] == twins[0]][-1:] if len(twins) == 1 else []
    if not same:
        return (*calls, call)
    answered_later = [each for each in calls[same[0] :] if each.result is not None]
    return (*calls[: same[0]], *answered_later, call)


def _same_as(call: ToolCall, history: Sequence[Message]) -> list[ToolCall]:
    """The unanswered calls since the user last spoke that have this tool and these arguments."""
    start = max((index for index, message in enumerate(history) if message.role == "user"), default=0)
    asked = calls_in(history[start:])
    return [each for each in asked if (each.name, each.arguments, each.result) == (call.name, call.arguments, None)]
