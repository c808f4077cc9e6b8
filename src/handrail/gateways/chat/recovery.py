"""Telling a model why its call was denied, so that it can try another way before the client has an answer.

The client gets one reply: the words of each attempt, and the calls of the last. Guards decide that reply as a whole,
with the conversation as the client has it. So a call that was never made, and its denial, vouch for nothing.
"""

from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy

from handrail.core.conversation import Ending
from handrail.core.errors import Problem
from handrail.gateways.chat.errors import ANSWER, ProxyError, cut_short, reading
from handrail.providers.codecs import Codec
from handrail.providers.draft import finish_reason_in
from handrail.providers.events import ServerSentEvents, read_event, write_json
from handrail.providers.fields import Json, carries_nothing

Ask = Callable[[bytes], Awaitable[tuple[bytes, bool]]]
"""Sends a body upstream. Gives the answer and whether that is a stream, or raises `ProxyError`."""

NOT_MADE = "This call was not made, because another call of the same turn was denied. Make it again if it is needed."
_USAGE = ("usage", "usageMetadata")


class Recovery:
    def __init__(
        self, codec: Codec, body: Json, retries: int, ask: Ask, on_error: Callable[[ProxyError], None]
    ) -> None:
        self.codec, self._body, self._left, self._ask, self._on_error = codec, body, retries, ask, on_error
        self.received: list[bytes] = []
        """The latest answer as it came. Guards edit their copy, and signed reasoning has to go back unchanged."""
        self._is_stream = False
        self._usage: Json = {}

    def follow_stream(self) -> list[bytes]:
        """The first answer is a stream, whose chunks are to be added to this."""
        self._is_stream = True
        return self.received

    async def ask_again(self, results: Sequence[str]) -> Json | None:
        """The model's reply to a result for each of its calls. None if the denial has to stand."""
        if not self._left:
            return None
        self._left -= 1
        try:
            with reading(ANSWER, 502):
                draft, *others = self.codec.read_reply(reply := self._latest())
                if others or draft.ending[0] is not Ending.COMPLETE:
                    return None
                self._body = deepcopy(self._body)
                if not self.codec.add_denials(self._body, reply, list(zip(draft.calls(), results, strict=True))):
                    return None
                raw, self._is_stream = await self._ask(write_json(self._body))
                self.received = [raw]
                reply = self._latest()
                self._usage = _sum(self._usage, {key: reply[key] for key in _USAGE if reply.get(key)})
                said = self.codec.read_reply(reply)[0].message()
        except ProxyError as failure:
            self._on_error(ProxyError(failure.status, f"The model could not try another way. {failure}"))
            return None
        has_answered = said.ending in (Ending.COMPLETE, Ending.CUT_OFF) and (said.content or said.open_calls)
        return reply if has_answered else None

    def add_usage(self, reply: Json) -> bool:
        """Adds the later attempts' counts to the first one's, and says whether there were any."""
        reply |= _sum(reply, self._usage)
        return bool(self._usage)

    def _latest(self) -> Json:
        raw, parser, gathered = b"".join(self.received), ServerSentEvents(), self.codec.Stream()
        events = (
            map(self.codec.parse_event, (*parser.feed(raw), *parser.end())) if self._is_stream else [read_event(raw)]
        )
        for event in events:
            if event and event.get("error"):
                raise Problem("is an error")
            if event is not None and not self._is_stream:
                return event
            if event is not None:
                gathered.add(event)
        reply = gathered.reply()
        if not (gathered.may_end or finish_reason_in(reply)):
            raise cut_short()
        return reply


def _sum(counts: Json, more: Json) -> Json:
    """Only what carries no text is taken from `more`."""
    total = dict(counts)
    for key, value in more.items():
        old = total.get(key)
        if isinstance(value, dict) and carries_nothing(key, None):
            total[key] = _sum(old or {}, value)
        elif isinstance(value, list) and carries_nothing(key, value):
            total[key] = _by_modality([*(old or ()), *value])
        elif type(value) in (int, float) and carries_nothing(key, value):
            total[key] = (old or 0) + value
    return total


def _by_modality(entries: list[Json]) -> list[Json]:
    """Gemini lists a count for each. Other lists have an entry for each step."""
    totals: dict[object, Json] = {}
    for number, entry in enumerate(entries):
        key = entry.get("modality", number) if isinstance(entry, dict) else number
        totals[key] = _sum(totals[key], entry) if key in totals else entry
    return list(totals.values())
