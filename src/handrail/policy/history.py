"""The conversation so far, as a guard's checks are shown it."""

import threading
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Protocol
from uuid import uuid4

from handrail.core.caller import CallerLike, read_caller
from handrail.core.conversation import Message, MessageLike
from handrail.core.history import History, Ledger
from handrail.core.parts import ToolCall
from handrail.core.passages import NOT_GIVEN, Context, ContextLike, read_context
from handrail.providers.messages import read_messages


class CallLog(Protocol):
    """Where a gateway enters its calls: a `Conversation`, or a `SessionHistory`, which guards read by another way."""

    @property
    def history(self) -> History | None: ...
    @property
    def context(self) -> Context | None: ...
    def begin(self, call: ToolCall) -> tuple[ToolCall, History | None]: ...
    def end(self, call: ToolCall, result: str, failed: bool, original: str | None = None) -> None: ...
    def abandon(self, call: ToolCall) -> None: ...


class Conversation:
    """The history for guarded tools, to which their calls are added. Threads and tasks can share it."""

    def __init__(
        self, messages: Iterable[MessageLike] = (), context: ContextLike | None = None, caller: CallerLike | None = None
    ) -> None:
        self._messages = list(read_messages(messages))
        self._history = History(self._messages)
        self.context = read_context(context, NOT_GIVEN)
        self.caller = read_caller(caller)
        self.id = uuid4().hex
        self._begun: set[str] = set()
        self._lock = threading.Lock()

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._messages)

    @property
    def history(self) -> History:
        return self._history.before(len(self._messages))

    def begin(self, call: ToolCall) -> tuple[ToolCall, History]:
        """Enters a call before it is decided, so that parallel calls count each other. Gives it with the history."""
        with self._lock:
            ledger = self.history.summary(Ledger)
            twins = (ledger.calls[index] for index in ledger.twins_of(call))
            asked = next((each for each in twins if each.id not in self._begun), None)
            call = replace(call, id=asked.id if asked else f"guarded_{len(self._messages)}")
            if asked is None:
                self._messages.append(Message("assistant", tool_calls=(call,)))
            self._begun.add(call.id)
            return call, self.history

    def end(self, call: ToolCall, result: str, failed: bool, original: str | None = None) -> None:
        """`result` is what the agent got, and `original` what the tool gave, where a guard has changed that."""
        self._messages.append(Message("tool", result, tool_call_id=call.id, failed=failed))

    def abandon(self, call: ToolCall) -> None:
        self.end(call, "No result came back.", failed=True)


current: ContextVar[Conversation | None] = ContextVar("handrail_conversation", default=None)
