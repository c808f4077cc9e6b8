"""What the proxy remembers between requests. It holds what guards have withheld, so it is never written to a disk."""

import pickle
from collections.abc import Callable, Hashable
from mmap import mmap
from typing import Any

from cachetools import Cache, LRUCache

Weigh = Callable[[Any], int]
Ask = Callable[..., Any]
"""Has the supervisor call `Memory.answer`."""

_SHARES = 5  # rewrites, thoughts, and three for stored conversations
_ENTRY = 400
_DIGEST, _SLOTS, _ROW = 16, 15, 256


class Memory:
    """Each kind of thing has a share of its own, so that a flood of one pushes out no other."""

    def __init__(self, size: int = 160 * 2**20) -> None:
        self._share, self._passed = size // _SHARES, _Digests(size // 40)
        self._caches: dict[str, Cache[Any, Any]] = {}
        self._ask: Ask | None = None

    def cache(self, kind: str, weigh: Weigh) -> "Cache[Any, Any]":
        """It is the same for every worker."""
        if self._ask:
            return _Shared(self._ask, kind, self._share, weigh)
        return self._caches.setdefault(kind, LRUCache(self._share, weigh))

    def rewrites(self, weigh: Weigh) -> "Cache[bytes, Any]":
        return _Rewrites(self._passed, self.cache("rewrites", weigh))

    def answer(self, verb: str, kind: str, key: Hashable = None, value: bytes = b"") -> object:
        """In the supervisor, which keeps the values as they are sent."""
        cache = self.cache(f"sent {kind}", _size)
        match verb:
            case "get":
                return cache.get(key)
            case "pop":
                return cache.pop(key, None)
            case "put" if _size(value) <= cache.maxsize:
                cache[key] = value
        return len(cache)

    def start_worker(self, ask: Ask) -> None:
        self._ask = ask


class _Shared(Cache):  # type: ignore[type-arg]
    """A change is made before its method returns, since the client's next request may reach another worker."""

    def __init__(self, ask: Ask, kind: str, size: int, weigh: Weigh) -> None:
        super().__init__(size, weigh)
        self._ask, self._kind = ask, kind

    def __len__(self) -> int:
        return int(self._ask("count", self._kind))

    def get(self, key: Hashable, default: Any = None) -> Any:
        return default if (value := self._ask("get", self._kind, key)) is None else pickle.loads(value)

    def pop(self, key: Hashable, default: Any = None) -> Any:
        return default if (value := self._ask("pop", self._kind, key)) is None else pickle.loads(value)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._ask("put", self._kind, key, pickle.dumps(value))


class _Rewrites(Cache):  # type: ignore[type-arg]
    """Nearly every message goes on as it is. Only its hash is kept, in a table that never grows."""

    def __init__(self, passed: "_Digests", others: "Cache[bytes, Any]") -> None:
        super().__init__(others.maxsize)
        self._passed, self._others = passed, others

    def get(self, key: Any, default: Any = None) -> Any:
        return None if self._passed.has(key) else self._others.get(key, default)

    def pop(self, key: Any, default: Any = None) -> Any:
        self._passed.discard(key)
        return self._others.pop(key, default)

    def __setitem__(self, key: bytes, value: Any) -> None:
        if value is None:
            self._passed.add(key)
        else:
            self._passed.discard(key)
            self._others[key] = value


class _Digests:
    """The latest of some hashes, in memory that forks share. A race between two can lose one, and never makes one up.

    Each belongs to a row, whose last byte says which of its slots is the oldest.
    """

    def __init__(self, size: int) -> None:
        self._rows = max(1, size // _ROW)
        self._table = mmap(-1, self._rows * _ROW)
        self._table.write(bytes(len(self._table)))  # Or the process would seem to grow as its pages are first used.

    def has(self, key: bytes) -> bool:
        row, at = self._find(key)
        if at >= 0 and ((at - row) // _DIGEST - self._table[row + _ROW - 1]) % _SLOTS < _SLOTS // 2:
            self.add(key)  # It is still in use, and among the next to go.
        return at >= 0

    def add(self, key: bytes) -> None:
        self.discard(key)
        row, _ = self._find(key)
        slot = self._table[row + _ROW - 1]
        self._table[row + _ROW - 1] = (slot + 1) % _SLOTS
        self._table[row + slot * _DIGEST : row + (slot + 1) * _DIGEST] = key[:_DIGEST]

    def discard(self, key: bytes) -> None:
        while (at := self._find(key)[1]) >= 0:
            self._table[at : at + _DIGEST] = bytes(_DIGEST)

    def _find(self, key: bytes) -> tuple[int, int]:
        row = int.from_bytes(key[-4:]) % self._rows * _ROW
        return row, self._table.find(key[:_DIGEST], row, row + _SLOTS * _DIGEST)


def _size(value: bytes) -> int:
    return _ENTRY + len(value)
