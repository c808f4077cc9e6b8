"""Reasoning that guards kept from a client, and that the provider wants back with the calls that it led to."""

from collections.abc import Sequence
from hashlib import sha256

from cachetools import Cache

from handrail.core.conversation import Message
from handrail.core.parts import ToolCall
from handrail.gateways.chat.memory import Memory
from handrail.providers.draft import Draft, Thought


class WithheldThoughts:
    """Some servers number their calls, so an id alone would give one conversation the thoughts of another."""

    def __init__(self, memory: Memory) -> None:
        self._kept: Cache[bytes, Sequence[Thought]] = memory.cache("thoughts", lambda each: 400 + len(str(each)))

    def keep(self, owner: str, history: Sequence[Message], call: ToolCall, thoughts: Sequence[Thought]) -> None:
        if self._kept.getsizeof(thoughts) <= self._kept.maxsize:
            self._kept[_key(owner, history, len(history), call)] = thoughts

    def put_back(self, owner: str, history: Sequence[Message], drafts: Sequence[Draft]) -> bool:
        """Into the replies of a request, whose cleared messages are `history`. Says whether there were any."""
        changed = False
        for index, draft in enumerate(drafts) if any(each.asked for each in drafts) and self._kept else ():
            call = draft.parts[draft.asked[0]] if draft.asked else None
            if isinstance(call, ToolCall) and (thoughts := self._kept.get(_key(owner, history, index, call))):
                draft.put_thoughts(thoughts)
                changed = True
        return changed


def _key(owner: str, history: Sequence[Message], index: int, call: ToolCall) -> bytes:
    before = history[index - 1].content if index else ""
    return sha256(ascii((owner, before, call.id, call.name, sorted(call.arguments.items()))).encode()).digest()
