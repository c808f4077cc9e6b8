"""Reading a stream of OpenAI's Responses API."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from handrail.providers.events import OTHER_EVENTS, Event, read_event
from handrail.providers.fields import Json, carries_nothing, is_one_word
from handrail.providers.openai import END_MARKER

OPENINGS = ("response.created", "response.queued", "response.in_progress")
ENDINGS = ("response.completed", "response.incomplete", "response.failed")
ITEM_DONE = "response.output_item.done"
TEXT_DELTA = "response.output_text.delta"
TEXT_KEYS = {"output_text": "text", "refusal": "refusal"}

_BYTES = {"response.audio.delta": "delta", "response.image_generation_call.partial_image": "partial_image_b64"}
_ECHOED = {
    **dict.fromkeys(["instructions", "tool_choice", "user", "safety_identifier", "prompt_cache_key"], object),
    **dict.fromkeys(["text", "reasoning", "metadata"], dict),
    "tools": list,
}
_LONGEST_SEARCH = 10**9  # texts, times the characters among which each is looked for


def echoed_keys(response: Json) -> set[str]:
    """The keys under which a response repeats the settings of its request."""
    return {key for key, kind in _ECHOED.items() if key in response and isinstance(response[key], kind)}


def parse_event(event: Event) -> Json | None:
    if not event.data or event.data.strip() == END_MARKER:
        return None
    data = read_event(event.data)
    if data.get("type") == "error" and not data.get("error"):
        data["error"] = {key: data.get(key) for key in ("message", "code", "param")}
    return data


class Stream:
    """Gathers events into the reply that they spell.

    A stream says most things several times: in deltas, when an item is done, and in its last event. The reply has the
    last word on each item, and any text that only an earlier event had. Items stand in the order in which they first
    came, as they do for a client, and none ever changes its type.
    """

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.items: list[Json] = []
        self.done: set[int] = set()
        self.texts: list[str] = []
        """The pieces in which the text came."""
        self.ended = False
        self._positions: dict[object, int] = {}
        self._deltas: dict[int | None, dict[tuple[int, str, object], list[str]]] = defaultdict(dict)
        self._others: set[str] = set()
        self._has_audio = False

    @property
    def may_end(self) -> bool:
        return self.ended

    def position_of(self, event: Json) -> int | None:
        """Where among the items the one is that an event is about."""
        return self._positions.get(event.get("output_index") or 0)

    def add(self, event: Json) -> None:
        kind, read = event["type"], ""
        if (key := _BYTES.get(kind)) and is_one_word(event[key]):
            read, self._has_audio = key, self._has_audio or "audio" in kind
        elif isinstance(event.get("delta"), str):
            read = "delta"
            self._add_delta(event)
        elif kind in ("response.output_item.added", ITEM_DONE) and event.get("item"):
            self._add_item(event, event["item"])
        elif kind in OPENINGS or kind in ENDINGS:
            self._add_response(kind, event["response"])
            event = event | {"response": _without_settings(event["response"])}
        self._others.update(_strings({key: value for key, value in event.items() if key != read}))

    def item(self, position: int) -> Json:
        """An item as far as it has come."""
        if position in self.done:
            return self.items[position]
        if (item := self.items[position]).get("type") != "message":
            return item | {"status": "incomplete"}
        said = [(part, kind.split(".")[1], texts) for (part, kind, _), texts in self._deltas[position].items()]
        content: list[Json] = [
            {"type": kind, TEXT_KEYS[kind]: "".join(texts)} | ({"annotations": []} if kind == "output_text" else {})
            for _, kind, texts in sorted(said, key=lambda each: each[0])
            if kind in TEXT_KEYS
        ]
        return item | {"status": "completed", "content": content}

    def reply(self) -> Json:
        reply = self.envelope | {"output": list(map(self.item, range(len(self.items))))}
        known, deltas = set(_strings(_without_settings(reply))), chain(*map(dict.values, self._deltas.values()))
        others, spelled = {*map("".join, deltas), *self._others} - known, "\0".join(known)
        if len(others) * len(spelled) <= _LONGEST_SEARCH:  # Otherwise guards read some stretches twice.
            others = {text for text in others if text not in spelled}
        beside: list[object] = [*sorted(others), *[{"type": "output_audio"}] * self._has_audio]
        return reply | ({OTHER_EVENTS: beside} if beside else {})

    def _add_delta(self, event: Json) -> None:
        if (kind := event["type"]) in (TEXT_DELTA, "response.refusal.delta"):
            if self._type_at(self.position_of(event)) != "message":
                self._add_item(event, {"id": event.get("item_id"), "type": "message", "role": "assistant"})
            self.texts += [event["delta"]] if event["delta"] else []
        at = event.get("content_index") or 0, kind, event.get("summary_index", event.get("command_index"))
        self._deltas[self.position_of(event)].setdefault(at, []).append(event["delta"])

    def _add_item(self, event: Json, item: Json) -> None:
        """Some servers give every item the same index."""
        position = self.position_of(event)
        if position is not None and position in self.done and self.items[position].get("id") != item.get("id"):
            position = None
        position = self._positions[event.get("output_index") or 0] = self._put(position, item)
        self.done |= {position} if event["type"] == ITEM_DONE else set()

    def _add_response(self, kind: str, response: Json) -> None:
        self.envelope = {key: value for key, value in response.items() if key != "output"}
        if kind not in ENDINGS:
            return
        self.ended = True
        if kind != "response.completed" or self.envelope.get("status") in (None, "in_progress"):
            self.envelope["status"] = kind.removeprefix("response.")
        by_id, claimed = {item.get("id"): position for position, item in enumerate(self.items)}, set[int]()
        for index, item in enumerate(response.get("output") or ()):
            # Some gateways give an item a new id in each event.
            position = by_id.get(item.get("id") or "", self._positions.get(index))
            claimed.add(self._put(None if position in claimed else position, item))
        self.done |= claimed

    def _put(self, position: int | None, item: Json) -> int:
        """In place of an item of its type, or else at the end."""
        if position is not None and self._type_at(position) == item.get("type"):
            self.items[position] = item
            return position
        self.items.append(item)
        return len(self.items) - 1

    def _type_at(self, position: int | None) -> object:
        return None if position is None else self.items[position].get("type")


def _without_settings(response: Json) -> Json:
    return {key: response[key] for key in response.keys() - echoed_keys(response)}


def _strings(data: object, key: str = "value") -> Iterator[str]:
    """Every string in some data that may be content, and every key that is no field's name."""
    if isinstance(data, dict):
        for name, value in data.items():
            if not carries_nothing(name, value):
                yield from [name] * (not carries_nothing(name, None))
                yield from _strings(value, name)
    elif isinstance(data, list):
        for each in data:
            yield from _strings(each, key)
    elif not carries_nothing(key, data):
        yield str(data)
