"""The guards on a request to a model, which brings the whole conversation again at every step."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256

from cachetools import Cache, LRUCache

from handrail.core.caller import asker
from handrail.core.concurrency import together
from handrail.core.conversation import Message, Stage
from handrail.core.parts import Aside, Part, Text
from handrail.core.receipt import Action, Cause
from handrail.core.verdict import Outcome
from handrail.policy.decision import Blocked, Decision
from handrail.policy.engine import Engine
from handrail.policy.surroundings import Surroundings
from handrail.policy.walk import Step, walk

_STAGES: tuple[Stage, ...] = ("input", "tool_result")
_AT_ONCE = 8  # judge calls for one request
_MEMORY = 32 * 2**20
_ENTRY = 400  # about what a rewrite costs beside its text

Rewrite = tuple[Part, ...] | str | None
"""A message's parts as the model may see them, the text that stands in for it, or None if it goes on as it is."""
NewCache = Callable[[Callable[[Rewrite], int]], "Cache[bytes, Rewrite]"]

_OWN_CACHE: NewCache = partial(LRUCache, _MEMORY)


def rewritten(message: Message, rewrite: Rewrite) -> Message:
    if isinstance(rewrite, str):
        return replace(message, parts=()).with_content(rewrite)
    return message if rewrite is None else replace(message, parts=rewrite)


class RequestGuard:
    """It remembers the rewrites of earlier messages for a while, so that no judge or person is asked twice.

    Args:
        asks_again: Whether a person is asked about an earlier message that is no longer remembered.
        new_cache: Makes its memory, given what each entry weighs.
        policy: Keeps its entries apart from those of another policy in the same memory.
    """

    def __init__(self, *, asks_again: bool, new_cache: NewCache = _OWN_CACHE, policy: str = "") -> None:
        self._asks_again, self._rewrites, self._policy = asks_again, new_cache(_weight), policy
        self._trusts, self._lock = False, threading.Lock()

    def trust(self, result: Message) -> None:
        """A result that was guarded when its tool ran is not decided again."""
        self._trusts = True
        self._remember(_result_key(result), None)

    async def clear(
        self,
        engine: Engine,
        messages: Sequence[Message],
        around: Surroundings,
        *,
        start: int = 0,
        blocking: bool = False,
    ) -> list[Rewrite]:
        """A rewrite for each message from `start` on.

        Raises `Blocked` if the newest is a user's, and is blocked or replaced. `around` takes the place of what the
        messages would give.
        """
        rewrites: list[Rewrite] = [None] * len(messages)
        if not any(map(engine.rules, _STAGES)):
            return rewrites
        newest = max((at for at, each in enumerate(messages) if each.role in ("user", "tool")), default=0)
        # What the model has not answered yet is always decided afresh, so that an approval is not used twice.
        answered = max((at for at in range(newest) if messages[at].role == "assistant"), default=0)
        seen, keys = list(messages), _keys(messages, self._policy)
        undecided: list[Step] = []

        def note(step: Step, rewrite: Rewrite) -> None:
            rewrites[step.index], seen[step.index] = rewrite, rewritten(step.message, rewrite)

        for step in walk(seen, start):
            if step.stage in _STAGES and engine.rules(step.stage, step.around.get("tool")):
                with self._lock:
                    known = self._rewrites.get(keys[step.index], ...) if step.index < answered else ...
                    if self._trusts and step.stage == "tool_result":
                        known = self._rewrites.get(_result_key(step.message), known)
                if known is ...:
                    undecided.append(replace(step, around=step.around | around) if around else step)
                else:
                    note(step, known)

        async def work(steps: list[Step]) -> None:
            while steps:
                step = steps.pop()
                is_new = step.index == newest and step.stage == "input"
                try:
                    note(step, await self._decide(engine, step, keys[step.index], is_new, blocking))
                except Blocked as blocked:
                    if is_new:
                        raise
                    note(step, blocked.message)

        if undecided and undecided[-1].index == newest and undecided[-1].stage == "input":
            await work([undecided.pop()])
        undecided.reverse()
        await (together(work(undecided) for _ in undecided[:_AT_ONCE]) if engine.waits else work(undecided))
        return rewrites

    async def _decide(self, engine: Engine, step: Step, key: bytes, is_new: bool, blocking: bool) -> Rewrite:
        try:
            decision = await step.decide(engine)
            if is_new or self._asks_again:
                decision = await engine.enforcer.enforce(decision, None, blocking)
            elif decision.action in (Action.DENY, Action.ASK):
                raise Blocked(replace(decision, text=decision.message))
            if decision.replaced:
                raise Blocked(decision)
        except Blocked as blocked:
            with self._lock:  # The same words may have been approved before, or in another conversation.
                self._rewrites.pop(key, None)
            if not _broke(blocked.decision):  # Outages end.
                self._remember(key, blocked.message)
            raise
        self._remember(key, decision.parts)
        return decision.parts

    def _remember(self, key: bytes, rewrite: Rewrite) -> None:
        if _weight(rewrite) <= self._rewrites.maxsize:
            with self._lock:
                self._rewrites[key] = rewrite


def _broke(decision: Decision) -> bool:
    return decision.cause is Cause.ERROR or any(verdict.outcome is Outcome.ERROR for verdict in decision.verdicts)


def _weight(rewrite: Rewrite) -> int:
    if isinstance(rewrite, str):
        return _ENTRY + len(rewrite)
    return _ENTRY + sum(_ENTRY + len(part.text) for part in rewrite or () if isinstance(part, Text | Aside))


def _result_key(result: Message) -> bytes:
    return sha256(ascii((asker.get(), result.tool_call_id, result.content, result.asides)).encode()).digest()


def _keys(messages: Sequence[Message], policy: str) -> list[bytes]:
    """For each message, a hash of it, of everything before it and of who is asking."""
    chain, keys = sha256(ascii((policy, asker.get())).encode()), []
    for each in messages:
        if each.role == "assistant":
            said: object = each.content, each.tool_calls
        else:  # A record's `repr` is slow, and most parts are text.
            said = [(part.text, part.source, part.gap) if type(part) is Text else part for part in each.parts]
        chain.update(ascii((each.role, said, each.tool_call_id, each.failed)).encode())
        keys.append(chain.digest())
    return keys
