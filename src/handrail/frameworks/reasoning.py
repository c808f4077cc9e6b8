"""Keeping a reply fit to be sent back to its provider, after guards have taken blocks out of it.

Providers tie reasoning to what follows it. OpenAI wants the item back under its id, and DeepSeek some text in its
place. Anthropic wants it back to the letter in a tool loop, so the history gets a ticket, and the process keeps it.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import uuid4

from cachetools import LRUCache

from handrail.frameworks.dumps import restored
from handrail.providers.fields import Json, carries_nothing

TICKET = "handrail_reasoning_id"
"""The key under which a reply has its ticket."""
WITHHELD = "[withheld]"

_MEMORY = 32 * 2**20
_THOUGHTS = ("thinking", "reasoning", "reasoning_content")

LeftOut = list[tuple[int, Any]]
"""Blocks of reasoning, each with the index at which it goes back."""


class Thoughts:
    """The reasoning that only its provider may see again."""

    def __init__(self) -> None:
        self._kept: LRUCache[object, LeftOut] = LRUCache(_MEMORY, getsizeof=lambda kept: min(len(repr(kept)), _MEMORY))
        self._lock = threading.Lock()

    def keep(self, left_out: LeftOut) -> str:
        with self._lock:
            self._kept[ticket := uuid4().hex] = left_out
        return ticket

    def put_back(self, ticket: object, blocks: Sequence[Any]) -> list[Any]:
        with self._lock:
            left_out = self._kept.get(ticket, ())
        whole = list(blocks)
        for index, block in left_out:
            if block not in whole:
                whole.insert(index, block)
        return whole


def repair(before: Sequence[Any], blocks: list[Any]) -> LeftOut:
    """Edits the `blocks` that are left of those `before`, so that none lacks another that it depends on."""
    kept = {id(each) for each in blocks if not (_type(each) == "message" and not each.get("content"))}
    halves = {_pair(each) for each in before if id(each) not in kept} - {None}
    kept -= {id(each) for each in blocks if _pair(each) in halves}
    left_out: LeftOut = []
    blocks.clear()
    for index, block in enumerate(before):
        if _type(block) not in _THOUGHTS:
            blocks += [block] * (id(block) in kept)
        elif (led := list(_led_by(index, before))) and kept.isdisjoint(map(id, led)):
            continue
        elif id(block) in kept:
            blocks.append(block)
        elif block.get("id") and (is_item(block["id"]) or not _is_signed(block)):
            blocks.append(_hollowed(block))
        else:
            left_out.append((len(blocks) + len(left_out), restored(block)))
    return left_out


def is_item(reasoning_id: object) -> bool:
    """Whether it is reasoning of the Responses API, whose signature does not cover its summary."""
    return str(reasoning_id).startswith("rs_")


def _type(block: object) -> str:
    return str(block.get("type")) if isinstance(block, dict) else ""


def _pair(block: Any) -> str | None:
    """What a call that the provider made shares with its result."""
    keys = ("tool_use_id", "tool_call_id", "id") if "tool" in _type(block) else ()
    return next((str(block[key]) for key in keys if block.get(key)), None)


def _led_by(index: int, blocks: Sequence[Any]) -> Iterator[Any]:
    """The blocks after this reasoning, up to the next that is not right behind it."""
    has_begun = False
    for block in blocks[index + 1 :]:
        if _type(block) not in _THOUGHTS:
            has_begun = True
            yield block
        elif has_begun:
            return


def _is_signed(block: Json) -> bool:
    return bool(block.get("signature") or (block.get("provider_data") or {}).get("thinking_blocks"))


def _hollowed(block: Json) -> Json:
    """Nothing is left but ids and signatures. It keeps a text, since frameworks drop reasoning that has none."""
    for key, value in list(block.items()):
        if key in ("content", "text", "reasoning") and isinstance(value, str):
            block[key] = WITHHELD
        elif carries_nothing(key, value):
            continue
        elif key in ("summary", "content") and isinstance(value, list) and isinstance(value[0], dict):
            value[:] = [_hollowed(value[0])]
        elif key in ("provider_data", "provider_details", "extras") and isinstance(value, dict):
            _hollowed(value)
        else:
            del block[key]
    return block
