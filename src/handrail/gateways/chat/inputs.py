"""The input and tool_result guards, on the body of a request."""

from collections.abc import Sequence
from typing import NamedTuple

from handrail.core.conversation import Message
from handrail.core.errors import Problem
from handrail.core.history import History
from handrail.gateways.chat.memory import Memory
from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.policy.requests import RequestGuard, rewritten
from handrail.policy.surroundings import Surroundings
from handrail.providers.codecs import Codec
from handrail.providers.draft import Draft
from handrail.providers.embeddings import read_embedded
from handrail.providers.fields import Json

MOST_MESSAGES = 10_000


class Cleared(NamedTuple):
    history: list[Message] | None
    """All that the model will see, or None if some of that is not known."""
    drafts: list[Draft]
    changed: bool


class Inputs:
    """Its methods rewrite a body in place, or raise `Blocked`."""

    def __init__(self, engine: Engine, memory: Memory) -> None:
        self._engine = engine
        self._requests = RequestGuard(asks_again=True, new_cache=memory.rewrites, policy=engine.policy.hash)

    async def clear_conversation(self, body: Json, codec: Codec, earlier: Sequence[Message] | None = ()) -> Cleared:
        """`earlier` are the messages that the upstream has kept, or None if it has some that are not known."""
        for listed in map(body.get, ("messages", "input", "contents")):
            if isinstance(listed, list) and len(listed) + len(earlier or ()) > MOST_MESSAGES:
                raise Problem(f"has more than {MOST_MESSAGES:,} messages")
        drafts, rest = codec.read_request(body)
        history = [*(earlier or ()), *(draft.message() for draft in drafts)]
        start, unknown = len(earlier or ()), Surroundings(messages=None, context=None) if earlier is None else None
        changed = bool(rest.parts) and await self._clear(rest, unknown or {"messages": History(history)})
        rewrites = await self._requests.clear(self._engine, history, unknown or {}, start=start)
        for index, (draft, rewrite) in enumerate(zip(drafts, rewrites[start:], strict=True), start):
            if rewrite is not None:
                history[index], changed = rewritten(history[index], rewrite), True
                if isinstance(rewrite, str):
                    draft.replace_with(rewrite)
                else:
                    draft.put(rewrite)
        return Cleared(None if earlier is None else history, drafts, changed)

    async def clear_embedded(self, body: Json) -> bool:
        """Each text is a user's message on its own. Says whether any has changed."""
        if not self._engine.rules("input"):
            return False
        return any([await self._clear(draft, {"messages": ()}) for draft in read_embedded(body)])

    async def _clear(self, draft: Draft, around: Surroundings) -> bool:
        if not draft.parts or not self._engine.rules("input"):
            return False
        decision = await self._engine.enforce(draft.message(), "input", around)
        if decision.replaced:
            raise Blocked(decision)
        return draft.put(decision.parts or draft.parts)
