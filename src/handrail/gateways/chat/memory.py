"""What the proxy remembers between requests. It holds what guards have withheld, so it is never written to a disk."""

import pickle
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import Cache, LRUCache

Weigh = Callable[[Any], int]
Ask = Callable[..., Any]
"""Has the supervisor call `Memory.answer`."""

_KINDS = 5  # rewrites, thoughts, and three for stored conversations
_ENTRY = 400


class Memory:
    """Each kind of thing has a share of its own, so that a flood of one pushes out no other."""

    def __init__(self, size: int = 160 * 2**20, ask: Ask | None = None) -> None:
        self.size, self._ask = size, ask
        self._caches: dict[str, Cache[Any, Any]] = {}

    def own_cache(self, kind: str, weigh: Weigh) -> "Cache[Any, Any]":
        return self._caches.setdefault(kind, LRUCache(self.size // _KINDS, weigh))

    def cache(self, kind: str, weigh: Weigh) -> "Cache[Any, Any]":
        """One that is the same for every worker."""
        return _Shared(self._ask, kind, self.size // _KINDS, weigh) if self._ask else self.own_cache(kind, weigh)

    def answer(self, verb: str, kind: str, key: Hashable = None, value: bytes = b"") -> object:
        """In the supervisor, which keeps the values as they are sent."""
        cache = self.own_cache(f"shared {kind}", _size)
        if verb == "get":
            return cache.get(key)
        cache.pop(key, None)
        if verb == "put" and _size(value) <= cache.maxsize:
            cache[key] = value
        return len(cache)


class _Shared(Cache):  # type: ignore[type-arg]
    """A change is made before its method returns, since the client's next request may reach another worker."""

    def __init__(self, ask: Ask, kind: str, size: int, weigh: Weigh) -> None:
        super().__init__(size, weigh)
        self._ask, self._kind = ask, kind

    def __len__(self) -> int:
        return int(self._ask("count", self._kind))

    def get(self, key: Hashable, default: Any = None) -> Any:
        return default if (value := self._ask("get", self._kind, key)) is None else pickle.loads(value)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._ask("put", self._kind, key, pickle.dumps(value))

    def pop(self, key: Hashable, default: Any = None) -> Any:
        value = self.get(key, default)
        self._ask("remove", self._kind, key)
        return value


def _size(value: bytes) -> int:
    return _ENTRY + len(value)
