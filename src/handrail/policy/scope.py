"""Whose conversation a decision is made in. Tasks inherit that, and streams and threads have to carry it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import CodeType, FrameType
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from handrail.core.caller import Asker, Caller, asker, id_of
from handrail.core.errors import InputError
from handrail.policy.history import Conversation, current
from handrail.policy.tally import Tally, trial_tally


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
