"""`Guard`: a policy at work. Its sync and async methods are shells around the same coroutines."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from handrail.core.conversation import Stage
from handrail.core.messages import MessageLike
from handrail.core.waiting import finish
from handrail.guard.decision import Decision
from handrail.guard.engine import Engine, Options, Surroundings
from handrail.guard.history import Conversation, current
from handrail.guard.policy import Policy, build_policy, load_policy
from handrail.guard.sources import aclosing_early, closing_early
from handrail.guard.tools import guarded
from handrail.guard.trials import options_of_trial

F = TypeVar("F", bound=Callable[..., Any])


class Guard:
    """Enforces a policy. It holds no traffic between calls, and threads and tasks can share one.

    Each method takes `messages`, the conversation so far in OpenAI's or Anthropic's format, and `context`, the
    retrieved passages. Inside `with guard.conversation(...)`, they default to that conversation's.
    """

    def __init__(self, policy: Policy | Mapping[str, Any], **options: Unpack[Options]) -> None:
        """`policy` has the keys of a policy file, and its checks may be `Check` objects."""
        self._engine = Engine(
            policy if isinstance(policy, Policy) else build_policy(policy), **options | options_of_trial()
        )

    @classmethod
    def load(cls, file: str | os.PathLike[str], **options: Unpack[Options]) -> Self:
        """The guard for a policy file. Raises `InputError` for a fault in it."""
        return cls(load_policy(Path(file)), **options)

    def decide(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> Decision:
        """What to do with a text. It never raises: whatever goes wrong denies."""
        return self._engine.finish(self._engine.decide(text, stage, around))

    async def adecide(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> Decision:
        return await self._engine.decide(text, stage, around)

    def enforce(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> str:
        """The text to deliver, or raises `Blocked`."""
        return self._engine.finish(self._engine.enforce(text, stage, around, blocking=True)).text

    async def aenforce(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> str:
        return (await self._engine.enforce(text, stage, around)).text

    def stream(self, chunks: Iterable[str], stage: Stage = "output", **around: Unpack[Surroundings]) -> Iterator[str]:
        """Yields text as soon as it is cleared. On a block or a replacement, closes `chunks` and raises `Blocked`."""
        held = self._engine.holdback(stage, around)
        with closing(closing_early(chunks)) as source:
            for chunk in source:
                if held.add(chunk) and (piece := finish(held.advance(), held.waits)):
                    yield piece
                if held.over:
                    break
        if rest := self._engine.finish(self._engine.end_stream(held, around, blocking=True)):
            yield rest

    async def astream(
        self, chunks: AsyncIterable[str], stage: Stage = "output", **around: Unpack[Surroundings]
    ) -> AsyncIterator[str]:
        held = self._engine.holdback(stage, around)
        async with aclosing(aclosing_early(chunks)) as source:
            async for chunk in source:
                if held.add(chunk) and (piece := await held.advance()):
                    yield piece
                if held.over:
                    break
        if rest := await self._engine.end_stream(held, around):
            yield rest

    def decide_tool(self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]) -> Decision:
        """What to do with a tool call. It never raises, asks nobody and records nothing."""
        return self._engine.finish(self._engine.decide_tool(name, arguments, around))

    async def adecide_tool(self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]) -> Decision:
        return await self._engine.decide_tool(name, arguments, around)

    def enforce_tool(self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]) -> dict[str, Any]:
        """For a loop of your own: the arguments to make the call with, after any approval, or raises `Blocked`."""
        enforcing = self._engine.enforce_tool(name, arguments, around, blocking=True)
        return dict(self._engine.finish(enforcing).arguments or {})

    async def aenforce_tool(
        self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]
    ) -> dict[str, Any]:
        return dict((await self._engine.enforce_tool(name, arguments, around)).arguments or {})

    def tool(self, function: F) -> F:
        """Guards a sync or async function as a tool of that name. A call that is denied raises `Blocked`."""
        return guarded(self._engine, function)

    @contextmanager
    def conversation(
        self, messages: Iterable[MessageLike] | Conversation = (), *, context: Iterable[str] = ()
    ) -> Iterator[Conversation]:
        """Sets the history for guarded tools, and adds their calls to it. The list that is given is not changed.

        Tasks inherit it. To carry it into a thread or a later turn, pass what it yields to another `conversation`.
        """
        conversation = messages if isinstance(messages, Conversation) else Conversation(messages, context)
        token = current.set(conversation)
        try:
            yield conversation
        finally:
            current.reset(token)
