"""Conversations that the upstream keeps, of which a request to the Responses API brings only the newest items.

Guards need the earlier ones. And the upstream keeps a reply as its model wrote it, so a request that follows one which
guards have changed is made to follow the reply before that, and is given what the client really got.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TypeVar

from cachetools import Cache

from handrail.core.conversation import Message
from handrail.gateways.chat.errors import ProxyError
from handrail.gateways.chat.inputs import MOST_MESSAGES
from handrail.gateways.chat.memory import Memory
from handrail.providers.events import write_json
from handrail.providers.fields import Json
from handrail.providers.messages import read_messages
from handrail.providers.responses import items_of

K = TypeVar("K")
V = TypeVar("V")
Fetch = Callable[[str], Awaitable[Json]]
"""Gets a path of the upstream's API with the client's credentials, or raises `ProxyError`."""

_ENTRY = 400
_ID = re.compile(r"\w[\w=-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class _Detour:
    """The way around a reply that guards changed or made up."""

    anchor: str | None = None
    """The last response before it that the upstream has as the client got it."""
    items: Sequence[Json] = ()
    """All that came after that one."""
    unsent: Sequence[Json] = ()
    """What came after those, together with a message that was blocked. Guards are still to read it."""


class Stored:
    """What the proxy remembers. Each thing is kept under the credentials that it came with."""

    def __init__(self, memory: Memory) -> None:
        self.histories: Cache[tuple[str, str], Sequence[Message]] = memory.cache("histories", _weight)
        self.detours: Cache[tuple[str, str], _Detour] = memory.cache("detours", _size_of_detour)
        self.items: Cache[tuple[str, str], Json] = memory.cache("items", _size)


@dataclass(slots=True)
class Continuation:
    """One request's place in a stored conversation."""

    _stored: Stored
    _owner: str
    _body: Json
    _detour: _Detour = field(default_factory=_Detour)
    _earlier: Sequence[Message] | None = None
    _expanded: bool = False

    async def earlier(self, fetch: Fetch) -> Sequence[Message] | None:
        """The messages before the request's own, or None if they cannot be had.

        It adds to the body what was left unsent, and spells out each item's reference.
        """
        self._earlier = await self._recall(fetch)
        if self._detour.unsent:
            self._body["input"], self._expanded = [*deepcopy(self._detour.unsent), *items_of(self._body)], True
        return self._earlier if self._expand_references() else None

    async def _recall(self, fetch: Fetch) -> Sequence[Message] | None:
        previous, conversation = self._body.get("previous_response_id"), self._body.get("conversation")
        if previous:
            self._detour = self._stored.detours.get((self._owner, previous)) or _Detour(previous)
            if (history := self._stored.histories.get((self._owner, previous))) is not None:
                return history
        try:
            if conversation:
                name = conversation["id"] if isinstance(conversation, dict) else conversation
                items = await _listed(fetch, f"/conversations/{_checked(name)}/items")
            else:
                items = [*await _chain(fetch, self._detour.anchor), *self._detour.items]
            return read_messages(items)
        except (ProxyError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def take_detour(self) -> bool:
        """After the request's own items have been cleared. Says whether the body is no longer the one that came."""
        body, detour = self._body, self._detour
        if detour.anchor == (body.get("previous_response_id") or None):
            return self._expanded
        body |= {"previous_response_id": detour.anchor, "input": [*detour.items, *items_of(body)]}
        return True

    def stopped(self, reply: Json) -> None:
        """The request never reached the upstream, so what follows it goes on from before the blocked message."""
        items = items_of(self._body)
        unsent = items[:-1] if items and items[-1].get("role") == "user" else items
        _keep(self._stored.detours, (self._owner, reply["id"]), replace(self._detour, unsent=unsent))
        self._remember(reply, self._earlier)

    def answered(self, history: Sequence[Message] | None, reply: Json, changed: bool) -> None:
        """`reply` is what the client gets."""
        if self._body.get("store") is False or not reply.get("id"):
            return
        if changed and not self._body.get("conversation"):
            # Its ids tie an item to others, which the upstream may never have stored.
            said = [each for each in reply["output"] if each.get("type") == "message" or each.get("call_id")]
            items = [*items_of(self._body), *({key: each[key] for key in each if key != "id"} for each in said)]
            _keep(self._stored.detours, (self._owner, reply["id"]), _Detour(self._detour.anchor, items))
        if history is not None:
            history = [*history, *read_messages(reply["output"])]
            if self._body.get("instructions"):  # They hold for one request, and come first among its messages.
                del history[len(self._earlier or ())]
        self._remember(reply, history)

    def _remember(self, reply: Json, history: Sequence[Message] | None) -> None:
        if history is not None:
            _keep(self._stored.histories, (self._owner, reply["id"]), history)
        for item in reply["output"]:
            _keep(self._stored.items, (self._owner, str(item.get("id"))), item)

    def _expand_references(self) -> bool:
        """Says whether all were known. The upstream's own copy of an item is from before guards."""
        is_whole, given = True, self._body.get("input")
        for index, item in enumerate(given) if isinstance(given, list) else ():
            if item.get("type") == "item_reference" or (item.keys() <= {"id", "type"} and not item.get("type")):
                known = self._stored.items.get((self._owner, item["id"]))
                self._body["input"][index] = known or item | {"type": "item_reference"}
                is_whole, self._expanded = is_whole and known is not None, True
        return is_whole


async def _chain(fetch: Fetch, response_id: str | None) -> list[Json]:
    """The items of a response and of those before it. Servers differ in whether a list of inputs has the earlier."""
    steps: list[list[Json]] = []
    seen: set[object] = set()
    while response_id:
        if len(seen) + len(steps) > MOST_MESSAGES:
            raise ValueError
        response = await fetch(path := f"/responses/{_checked(response_id)}")
        items = [*await _listed(fetch, f"{path}/input_items"), *response["output"]]
        if any(item["id"] in seen for item in items):
            break
        steps.append(items)
        seen.update(item["id"] for item in items)
        response_id = response.get("previous_response_id")
    return list(chain.from_iterable(reversed(steps)))


async def _listed(fetch: Fetch, path: str) -> list[Json]:
    items: list[Json] = []
    while len(items) <= MOST_MESSAGES:
        page = await fetch(f"{path}?order=asc&limit=100" + (f"&after={_checked(items[-1]['id'])}" if items else ""))
        items += page["data"]
        if not page["data"] or not page.get("has_more"):
            return items
    raise ValueError


def _checked(name: str) -> str:
    if not _ID.fullmatch(name):
        raise ValueError
    return name


def _keep(cache: Cache[K, V], key: K, value: V) -> None:
    if cache.getsizeof(value) <= cache.maxsize:
        cache[key] = value


def _size(data: object) -> int:
    return _ENTRY + len(write_json(data))


def _size_of_detour(detour: _Detour) -> int:
    return _size([detour.items, detour.unsent])


def _weight(history: Sequence[Message]) -> int:
    """A message that several histories share counts in each."""
    beside = (len(str(part)) for each in history for part in (*each.asides, *each.tool_calls))
    return _ENTRY + sum(_ENTRY + len(each.content) for each in history) + sum(beside)
