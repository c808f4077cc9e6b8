"""The conversations that a guard was last given as lists, so that it reads only what has been added to one."""

import threading
from collections.abc import Hashable, Iterable
from copy import deepcopy

from cachetools import LRUCache

from handrail.core.conversation import Message, MessageLike
from handrail.core.history import History
from handrail.providers.messages import MessageReader

_CONVERSATIONS = 32
_OPENING = 4  # A shorter list is read as fast as it is looked up.


class _Read:
    def __init__(self) -> None:
        self.given: list[MessageLike] = []
        """Copies, since their owner may change the messages in place."""
        self.reader = MessageReader()
        self.history = History(self.reader.messages)


class RecentHistories:
    def __init__(self) -> None:
        self._known: LRUCache[Hashable, _Read] = LRUCache(_CONVERSATIONS)
        self._lock = threading.Lock()

    def read(self, messages: list[MessageLike]) -> Iterable[MessageLike]:
        """Their history. What cannot be read comes back as it is, for the decision to say why."""
        if len(messages) < _OPENING:
            return messages
        try:
            key = tuple(map(_text_of, messages[:_OPENING]))
            with self._lock:
                read = self._known.pop(key, None)  # No other thread adds to it meanwhile.
            if read is None or messages[: len(read.given)] != read.given:
                read = _Read()
            added = [each if isinstance(each, Message) else deepcopy(each) for each in messages[len(read.given) :]]
            read.reader.add(added)
            read.given += added
        except Exception:
            return messages
        history = read.history.before(len(read.reader.messages))
        if not read.reader.after_thoughts:  # Or the next item would change the last message.
            with self._lock:
                self._known[key] = read
        return history


def _text_of(message: MessageLike) -> str:
    content = message.content if isinstance(message, Message) else message.get("content")
    return content if isinstance(content, str) else repr(message)[:1000]
