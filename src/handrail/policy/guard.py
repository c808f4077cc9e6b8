"""`Guard`: a policy at work. Its sync and async methods are shells around the same coroutines."""

import inspect
import os
import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import aclosing, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from handrail.core.caller import CallerLike, given_caller
from handrail.core.concurrency import finish
from handrail.core.conversation import MessageLike, Stage
from handrail.core.parts import ToolCall
from handrail.core.passages import NOT_GIVEN, ContextLike, read_context
from handrail.policy.arguments import plain_data
from handrail.policy.conversation import Conversation, Scope, inside
from handrail.policy.decision import Blocked, Decision
from handrail.policy.engine import Engine, Options
from handrail.policy.loader import build_policy, load_policy
from handrail.policy.settings import Policy
from handrail.policy.surroundings import Surroundings, conversation_of
from handrail.policy.telemetry import logger
from handrail.policy.tool_calls import guarded

if TYPE_CHECKING:
    from handrail.policy.recent import RecentHistories

_TRIAL_ROOT, _TRIAL_STORE = "HANDRAIL_TRIAL_WORKSPACE", "HANDRAIL_TRIAL_STORE"


def _closing_early(chunks: Iterable[str]) -> Generator[str, None, None]:
    source = iter(chunks)
    try:
        for chunk in source:  # noqa: UP028 - `yield from` would close only the iterator.
            yield chunk
    except GeneratorExit:
        for each in {id(source): source, id(chunks): chunks}.values():
            if close := getattr(each, "close", None):
                close()
        raise


async def _aclosing_early(chunks: AsyncIterable[str]) -> AsyncGenerator[str, None]:
    source = aiter(chunks)
    try:
        async for chunk in source:
            yield chunk
    except GeneratorExit:
        for each in {id(source): source, id(chunks): chunks}.values():
            close = getattr(each, "aclose", None) or getattr(each, "close", None)
            if close and inspect.isawaitable(closed := close()):
                await closed
        raise


F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS, _SURROUNDINGS = Options.__annotations__.keys(), Surroundings.__annotations__.keys()


def _refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    """A misspelled `messages` or `context` would leave the guards that need it with nothing to check."""
    for name in given:
        if name not in known:
            raise TypeError(f'Guard got an unexpected keyword argument "{name}". It takes {", ".join(known)}.')


@contextmanager
def _in_the_history(name: str, arguments: Mapping[str, Any], around: Surroundings) -> Iterator[Surroundings]:
    """A call that is decided on the conversation's history joins it, or no limit would count it."""
    conversation, call = None, None
    with suppress(Exception):  # The decision meets the same error, and denies.
        if around.get("messages") is None and isinstance(name, str) and (conversation := conversation_of(around)):
            call, history = conversation.begin(ToolCall(name, plain_data(arguments)))
            around |= {"messages": history, "call_id": call.id}
    try:
        yield around
    except Blocked as blocked:
        if conversation and call:
            conversation.end(call, blocked.message, failed=True)
        raise


class Guard:
    """Enforces a policy. Threads and tasks can share one.

    Between calls it holds no traffic but the last 32 lists that it was given as `messages`, so that it reads only what
    has been added to one.

    Each method that decides, enforces or streams takes these keyword arguments, and raises `TypeError` for any other:

    - `messages`: the conversation so far, in a provider's format.
    - `context`: the retrieved passages, as texts or as mappings with an `id` and a `text`.
    - `caller`: who is asking, as an id or as a mapping with an `id`.
      Inside `with guard.conversation(...)`, these three default to that conversation's, unless the caller is another.
    - `tool`: whose result the text is. Without it, the guards of every tool apply.
    - `call_id`: which call in `messages` is being decided, where several are alike.
    - `cwd`: what a call's paths are relative to. By default, the workspace.

    Args:
        policy: The keys of a policy file. Its checks may be `Check` objects.
        root: The workspace, in place of the policy's.
        approver: Answers `ask`. Without one, an `ask` that has to be enforced is denied.
        receipts: Keeps each decision that is enforced, and what came of the call.
        on_evaluation: Is called for each guard in each decision.
    """

    def __init__(self, policy: Policy | Mapping[str, Any], **options: Unpack[Options]) -> None:
        _refuse_unknown(options, _OPTIONS)
        policy, options = policy if isinstance(policy, Policy) else build_policy(policy), options | options_of_trial()
        self._engine = Engine(policy, **options)
        for notice in policy.notices:
            logger.warning("%s", notice)

    @cached_property
    def _recent(self) -> "RecentHistories":
        from handrail.policy.recent import RecentHistories  # Most guards are given no messages.

        return RecentHistories()

    def _checked(self, around: Surroundings) -> Surroundings:
        if around:
            _refuse_unknown(around, _SURROUNDINGS)
            if isinstance(messages := around.get("messages"), list):
                around["messages"] = self._recent.read(messages)
        return around

    @classmethod
    def load(cls, file: str | os.PathLike[str], **options: Unpack[Options]) -> Self:
        """The guard for a policy file. Raises `InputError` for an error in it."""
        return cls(load_policy(Path(file)), **options)

    def decide(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> Decision:
        """What to do with a text. Whatever goes wrong in checking it denies, and does not raise."""
        return self._engine.finish(self._engine.decide(text, stage, self._checked(around)))

    async def adecide(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> Decision:
        return await self._engine.decide(text, stage, self._checked(around))

    def enforce(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> str:
        """The text to deliver, or raises `Blocked`."""
        return self._engine.finish(self._engine.enforce(text, stage, self._checked(around), blocking=True)).text

    async def aenforce(self, text: str, stage: Stage = "output", **around: Unpack[Surroundings]) -> str:
        return (await self._engine.enforce(text, stage, self._checked(around))).text

    def stream(self, chunks: Iterable[str], stage: Stage = "output", **around: Unpack[Surroundings]) -> Iterator[str]:
        """Yields text as soon as it is cleared. On a block or a replacement, closes `chunks` and raises `Blocked`."""
        return self._stream(chunks, stage, self._checked(around), Scope.now())

    def _stream(self, chunks: Iterable[str], stage: Stage, around: Surroundings, made: Scope) -> Iterator[str]:
        with (scope := made.or_now()).applied():
            held = self._engine.holdback(stage, around)
        with closing(_closing_early(chunks)) as source:
            for chunk in source:
                if held.add(chunk) and (piece := finish(held.advance(), held.waits)):
                    yield piece
                if held.over:
                    break
        with scope.applied():
            rest = self._engine.finish(self._engine.end_stream(held, around, blocking=True))
        if rest:
            yield rest

    def astream(
        self, chunks: AsyncIterable[str], stage: Stage = "output", **around: Unpack[Surroundings]
    ) -> AsyncIterator[str]:
        return self._astream(chunks, stage, self._checked(around), Scope.now())

    async def _astream(
        self, chunks: AsyncIterable[str], stage: Stage, around: Surroundings, made: Scope
    ) -> AsyncIterator[str]:
        with (scope := made.or_now()).applied():
            held = self._engine.holdback(stage, around)
        async with aclosing(_aclosing_early(chunks)) as source:
            async for chunk in source:
                if held.add(chunk) and (piece := await held.advance()):
                    yield piece
                if held.over:
                    break
        with scope.applied():
            rest = await self._engine.end_stream(held, around)
        if rest:
            yield rest

    def decide_tool(self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]) -> Decision:
        """What to do with a tool call. It asks nobody and records nothing, and whatever goes wrong denies."""
        return self._engine.finish(self._engine.decide_tool(name, arguments, self._checked(around), advises=True))

    async def adecide_tool(self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]) -> Decision:
        return await self._engine.decide_tool(name, arguments, self._checked(around), advises=True)

    def enforce_tool(self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]) -> dict[str, Any]:
        """For a loop of your own: the arguments to make the call with, after any approval, or raises `Blocked`."""
        with _in_the_history(name, arguments, self._checked(around)) as around:
            enforcing = self._engine.enforce_tool(name, arguments, around, blocking=True)
            return dict(self._engine.finish(enforcing).arguments or {})

    async def aenforce_tool(
        self, name: str, arguments: Mapping[str, Any], **around: Unpack[Surroundings]
    ) -> dict[str, Any]:
        with _in_the_history(name, arguments, self._checked(around)) as around:
            return dict((await self._engine.enforce_tool(name, arguments, around)).arguments or {})

    def tool(self, function: F) -> F:
        """Guards a sync or async function as a tool of that name. A call that is denied raises `Blocked`.

        A result that is data is checked as JSON. Any other object is checked as its `str`, which is what frameworks
        show a model, so convert a data frame or an ORM's object inside the tool if the model is to see more of it.
        """
        return guarded(self._engine, function)

    @contextmanager
    def conversation(
        self,
        messages: Iterable[MessageLike] | Conversation = (),
        *,
        context: ContextLike | None = None,
        caller: CallerLike | None = None,
    ) -> Iterator[Conversation]:
        """Sets the history for guarded tools, and adds their calls to it. The list that is given is not changed.

        What you append to that list joins the history too, but a new list, as from `messages = [*messages, reply]`,
        does not. A user's message that comes straight after a call, or quotes a whole result that the agent has not
        said, may be your loop's way to hand over that result: it ends a yes, and vouches for nothing.

        Tasks inherit it. To carry it into a thread or a later turn, pass what it yields to another `conversation`.
        """
        conversation = messages if isinstance(messages, Conversation) else Conversation(messages)
        with inside(conversation, given_caller(caller), sys._getframe(2)):
            if context is not None:
                conversation.context = read_context(context, NOT_GIVEN)
            yield conversation


def variables_for(workspace: Path, store: Path) -> dict[str, str]:
    """The environment by which the guard of an agent under test finds its trial, with no change to the agent."""
    return {_TRIAL_ROOT: str(workspace), _TRIAL_STORE: str(store)}


def options_of_trial() -> Options:
    """In a trial, the workspace is its copy, the case answers each `ask`, and the receipts are its evidence."""
    if _TRIAL_STORE not in os.environ:
        return {}
    from handrail.store import Approvals, Receipts  # Any other guard loads no database.

    folder = os.environ[_TRIAL_STORE]
    return {"root": os.environ[_TRIAL_ROOT], "approver": Approvals(folder), "receipts": Receipts(folder)}
