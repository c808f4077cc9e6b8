"""The conversation that a decision is made in. Tasks inherit it, and streams and threads have to carry it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from itertools import chain, takewhile
from types import CodeType, FrameType
from typing import NamedTuple, Self
from uuid import uuid4
from weakref import WeakKeyDictionary

from handrail.core.caller import Asker, Caller, CallerLike, asker, id_of, read_caller
from handrail.core.conversation import Message, MessageLike
from handrail.core.errors import InputError, Problem
from handrail.core.history import History, Ledger
from handrail.core.parts import ToolCall
from handrail.core.passages import NOT_GIVEN, ContextLike, read_context
from handrail.policy.tally import Tally, trial_tally
from handrail.providers.messages import MessageReader, read_messages


class _GivenList:
    """A program's own list of messages, to which it may go on adding."""

    def __init__(self, messages: list[MessageLike]) -> None:
        self._messages, self._seen, self._reader = messages, list(messages), MessageReader()

    def added(self) -> list[Message]:
        """Since the last look. One that cannot be read may be the user's, and so stands as a blank one of theirs."""
        given, seen, reader = self._messages, self._seen, self._reader
        if len(given) >= len(seen) and (not seen or given[len(seen) - 1] is seen[-1] or given[: len(seen)] == seen):
            seen += (new := given[len(seen) :])
        else:  # It was trimmed.
            known, self._seen = set(map(id, seen)), list(given)
            new = [each for each in self._seen if id(each) not in known]
        reader.messages, reader.after_thoughts = [], False
        for each in new:
            try:
                reader.add([each])
            except Problem:
                reader.messages.append(_BLANK)
        return reader.messages


_BLANK = Message("user", "")
_SHORTEST_QUOTED = 20  # A user may well repeat a shorter result, such as an id.


class Conversation:
    """The history for guarded tools, to which their calls are added. Threads and tasks can share it."""

    def __init__(
        self, messages: Iterable[MessageLike] = (), context: ContextLike | None = None, caller: CallerLike | None = None
    ) -> None:
        self._given = _GivenList(messages) if isinstance(messages, list) else None
        self._messages = list(read_messages(messages))
        self._history = History(self._messages)
        self.context = read_context(context, NOT_GIVEN)
        self.caller = read_caller(caller)
        self.id = uuid4().hex
        self._begun: set[str] = set()
        self._ended: dict[str, str] = {}
        """The tool of each call that has ended here, by the call's id."""
        self._unlisted: list[ToolCall] = []
        """The calls that `begin` entered, until the program's list has their results."""
        self._appended = Ledger()
        self._last_added = ""
        self._lock = threading.RLock()

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self.history)

    @property
    def history(self) -> History:
        with self._lock:
            for message in self._given.added() if self._given else ():
                self._messages += self._not_yet_entered(message)
                self._last_added = message.role
            return self._history.before(len(self._messages))

    def _not_yet_entered(self, message: Message) -> list[Message]:
        """A guarded tool enters its own call and result. Any other's call is entered once its result shows it made."""
        index = self._appended.waiting(message.tool_call_id)
        self._appended.add(message)
        if message.role == "user" and self._begun and self._may_be_a_result(message):
            return [_BLANK]
        if message.role == "tool":
            return self._unasked(message) if index is None else self._answered(self._appended.calls[index], message)
        calls = message.open_calls
        rest = tuple(part for part in message.parts if part not in calls)
        entered = [replace(message, parts=rest)] if rest or not calls else []
        for call in calls:
            if call.result is not None:
                entered += self._answered(call, Message("tool", call.result, failed=call.failed))
        return entered

    def _answered(self, call: ToolCall, result: Message) -> list[Message]:
        """What the history lacks of an appended call and its result: both, only the result, or neither."""
        named = [each for each in self._unlisted if each.name == call.name]
        alike = [each for each in named if call.arguments.items() <= each.arguments.items()]
        waiting = [each for each in alike if each.id not in self._ended]
        ended = [each for each in alike or named if each.id in self._ended]  # A loop may convert the arguments.
        if own := next(chain(waiting, ended), None):
            self._unlisted.remove(own)
            return [replace(result, tool_call_id=own.id)] if waiting else []
        call = replace(call, id=call.id or uuid4().hex, result=None, failed=False)
        return [Message("assistant", tool_calls=(call,)), replace(result, tool_call_id=call.id)]

    def _unasked(self, result: Message) -> list[Message]:
        """An appended result whose call was in the list from the start, or is not in it."""
        ledger = self._history.before(len(self._messages)).summary(Ledger)
        name, index = ledger.tool_of(result), ledger.waiting(result.tool_call_id)
        is_awaited = index is not None and ledger.calls[index].name == name
        return [] if self._begun and not is_awaited and name in (None, *self._ended.values()) else [result]

    def _may_be_a_result(self, message: Message) -> bool:
        """A loop may hand the model a result as the user's message, which must vouch for nothing."""
        if self._last_added != "tool" and (self._messages[-1].role == "tool" or self._messages[-1].open_calls):
            return True
        turn = list(takewhile(lambda each: each.role != "user", reversed(self._messages)))
        told = "\n".join(each.content for each in turn if each.role == "assistant")
        untold = (each.content for each in turn if each.role == "tool" and each.content not in told)
        return any(len(each) >= _SHORTEST_QUOTED and each in message.content for each in untold)

    def begin(self, call: ToolCall) -> tuple[ToolCall, History]:
        """Enters a call before it is decided, so that parallel calls count each other. Gives it with the history."""
        with self._lock:
            ledger = self.history.summary(Ledger)
            twins = (ledger.calls[index] for index in ledger.twins_of(call))
            alike = chain(twins, _short_of_defaults(ledger, call))
            asked = next((each for each in alike if each.id not in self._begun), None)
            call = replace(call, id=asked.id if asked else f"guarded_{len(self._messages)}")
            if asked is None:
                self._messages.append(Message("assistant", tool_calls=(call,)))
                self._unlisted.append(call)
            self._begun.add(call.id)
            return call, self.history

    def end(self, call: ToolCall, result: str, failed: bool, original: str | None = None) -> None:
        """`result` is what the agent got, and `original` what the tool gave, where a guard has changed that."""
        with self._lock:
            self._ended[call.id] = call.name
            self._messages.append(Message("tool", result, tool_call_id=call.id, failed=failed))

    def abandon(self, call: ToolCall) -> None:
        self.end(call, "No result came back.", failed=True)


def _short_of_defaults(ledger: Ledger, call: ToolCall) -> Iterator[ToolCall]:
    """The unanswered calls of this turn that may be this one before its function's defaults were filled in."""
    for index in ledger.group(_unanswered, (), call.name).waiting:
        if index >= ledger.turn_start and ledger.calls[index].arguments.items() <= call.arguments.items():
            yield ledger.calls[index]


def _unanswered(call: ToolCall) -> str | None:
    return call.name if call.result is None else None


current: ContextVar[Conversation | None] = ContextVar("handrail_conversation", default=None)


class Scope(NamedTuple):
    conversation: Conversation | None
    who: Asker
    trial: Tally | None

    @classmethod
    def now(cls) -> Self:
        return cls(current.get(), asker.get(), trial_tally.get())

    def take_over(self) -> None:
        current.set(self.conversation)
        asker.set(self.who)
        trial_tally.set(self.trial)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """It uses no tokens, since a web framework may run each step of a generator in another context."""
        outer = self.now()
        self.take_over()
        try:
            yield
        finally:
            outer.take_over()

    def or_now(self) -> Self:
        """For a stream that was made outside any conversation, the one in which it is read."""
        return self if self.conversation else self.now()


@dataclass(slots=True)
class _Block:
    """A `with guard.conversation(...)`. A task that was started in it may go on after its end."""

    generator: CodeType | None
    is_open: bool = True


_block: ContextVar[_Block | None] = ContextVar("handrail_block", default=None)
_trials: WeakKeyDictionary[Conversation, Tally] = WeakKeyDictionary()


@contextmanager
def inside(conversation: Conversation, caller: Caller | None, opener: FrameType) -> Iterator[None]:
    """The conversation keeps the first caller that it gets, also from the one around it. `opener` has the `with`."""
    outer, around, block = Scope.now(), _block.get(), _Block(_generator_of(opener))
    if caller and conversation.caller and id_of(caller) != id_of(conversation.caller):
        raise InputError("This conversation belongs to another caller. Start a new one.")
    is_nested = around is None or around.is_open
    caller = caller or conversation.caller or (outer.who.caller if is_nested else None)
    is_twin = around and is_nested and block.generator and block.generator is around.generator
    if is_twin and id_of(caller) != id_of(outer.who.caller):
        raise RuntimeError(
            "This generator has yielded inside another caller's conversation, and the two would get mixed up. "
            "Open the conversation around the loop that reads the generator, or read each in a task of its own."
        )
    conversation.caller = caller
    if trial := outer.trial or _trials.get(conversation):
        _trials[conversation] = trial
    _block.set(block)
    try:
        with Scope(conversation, replace(outer.who, caller=caller), trial).applied():
            yield
    finally:
        block.is_open = False
        _block.set(around)


def _generator_of(frame: FrameType) -> CodeType | None:
    """A generator shares its context with whatever runs between its steps. A context manager is meant to."""
    is_manager = frame.f_back and frame.f_back.f_globals.get("__name__") == "contextlib"
    return frame.f_code if frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR) and not is_manager else None
