"""The input and tool_result guards, on a request of either API."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from handrail.core.conversation import Message, Stage
from handrail.core.messages import read_messages
from handrail.core.problems import Problem
from handrail.core.verdict import Outcome
from handrail.core.waiting import together
from handrail.gateways.chat.parts import clear_parts
from handrail.gateways.chat.wire import Json, string
from handrail.guard import Blocked
from handrail.guard.engine import Engine, Surroundings

_AT_ONCE = 8  # judge calls for one request
MOST_MESSAGES = 10_000
_MEMORY = 32 * 2**20
_ENTRY = 400  # about what a rewrite costs beside its text

Place = tuple[Json, str]
Rewrite = list[str] | str | None
"""The rewritten parts of a passage, the message that stands in for it, or None if it goes on as it is."""


@dataclass(slots=True)
class Passage:
    """What a user wrote in one message, or one tool's result."""

    holder: Json
    """The message or block whose `content` it is."""
    stage: Stage
    tool: str | None
    position: int
    """How many records of the history come before it."""
    places: list[Place]
    key: bytes = b""
    """A hash of it and of everything before it."""

    @property
    def parts(self) -> list[str]:
        return [string(holder[key]) for holder, key in self.places]

    def rewrite(self, rewrite: list[str] | str) -> None:
        content = self.holder["content"]
        if isinstance(rewrite, str):
            results = [block for block in _blocks(content) if block.get("type") == "tool_result"]
            self.holder["content"] = [*results, {"type": "text", "text": rewrite}] if results else rewrite
            return
        for (holder, key), part in zip(self.places, rewrite, strict=True):
            holder[key] = part
        if isinstance(content, list):  # Anthropic refuses an empty text block.
            self.holder["content"] = [block for block in content if block.get("text") != ""] or ""


class RequestGuard:
    """Clients send the whole history with every turn, so the rewrites of earlier turns are remembered for a while."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rewrites: OrderedDict[bytes, Rewrite] = OrderedDict()
        self._size = 0

    async def clear(self, body: Json) -> tuple[tuple[Message, ...], bool]:
        """Rewrites `body` in place. Gives the history that the model will see, and whether anything changed.

        Raises `Blocked` if the newest message is a user's, and is blocked or replaced.
        """
        history, passages = _read(body)
        passages = [each for each in passages if each.places and self._engine.rules(each.stage, each.tool)]
        _give_keys(passages, history)
        rewrites = await self._decide_all(passages, history)
        for passage, rewrite in rewrites:
            passage.rewrite(rewrite)
        return (_read(body)[0] if rewrites else history), bool(rewrites)

    async def _decide_all(
        self, passages: Sequence[Passage], history: Sequence[Message]
    ) -> list[tuple[Passage, list[str] | str]]:
        newest = max((at for at, each in enumerate(history) if each.role in ("user", "tool")), default=0)
        rewrites: dict[bytes, Rewrite] = {}
        if passages and (last := passages[-1]).stage == "input" and last.position == newest:
            rewrites[last.key] = await self._decide(last, history)
        # What the model has not answered yet is always decided afresh, so that an approval is not used twice.
        answered = max((at for at, each in enumerate(history[:newest]) if each.role == "assistant"), default=0)
        for passage in passages:
            if passage.position < answered and passage.key in self._rewrites:
                self._rewrites.move_to_end(passage.key)
                rewrites[passage.key] = self._rewrites[passage.key]
        undecided = [passage for passage in passages if passage.key not in rewrites]

        async def work() -> None:
            while undecided:
                passage = undecided.pop()
                try:
                    rewrites[passage.key] = await self._decide(passage, history)
                except Blocked as blocked:
                    rewrites[passage.key] = blocked.message

        await (together(work() for _ in undecided[:_AT_ONCE]) if self._engine.waits else work())
        return [(passage, rewrite) for passage in passages if (rewrite := rewrites[passage.key]) is not None]

    async def _decide(self, passage: Passage, history: Sequence[Message]) -> Rewrite:
        parts, around = passage.parts, Surroundings(messages=history[: passage.position], tool=passage.tool)
        try:
            cleared, _ = await clear_parts(self._engine, parts, passage.stage, around)
        except Blocked as blocked:
            broke = any(verdict.outcome is Outcome.ERROR for verdict in blocked.decision.verdicts)
            if not broke and blocked.decision.rule not in ("error", "receipts"):  # Outages end.
                self._remember(passage.key, blocked.message)
            raise
        self._remember(passage.key, rewrite := None if cleared == parts else cleared)
        return rewrite

    def _remember(self, key: bytes, rewrite: Rewrite) -> None:
        if key in self._rewrites:
            self._size -= _weight(self._rewrites.pop(key))
        self._rewrites[key] = rewrite
        self._size += _weight(rewrite)
        while self._size > _MEMORY:
            self._size -= _weight(self._rewrites.popitem(last=False)[1])


def _weight(rewrite: Rewrite) -> int:
    return _ENTRY + (len(rewrite) if isinstance(rewrite, str) else sum(map(len, rewrite or ())))


def _give_keys(passages: Sequence[Passage], history: Sequence[Message]) -> None:
    chain, position = sha256(), 0
    for passage in passages:
        for each in history[position : passage.position]:
            chain.update(ascii((each.role, each.content, each.tool_calls, each.tool_call_id, each.failed)).encode())
        chain.update(ascii((passage.stage, passage.tool, passage.parts)).encode())
        passage.key, position = chain.digest(), passage.position


def _read(body: Json) -> tuple[tuple[Message, ...], list[Passage]]:
    if not isinstance(messages := body.get("messages"), list):
        raise Problem('needs a list of "messages"')
    if len(messages) > MOST_MESSAGES:
        raise Problem(f"has more than {MOST_MESSAGES:,} messages")
    history = list(read_messages([{"role": "system", "content": body["system"]}] if body.get("system") else []))
    passages: list[Passage] = []
    tools: dict[str, str] = {}
    for index, message in enumerate(messages):
        try:
            records = read_messages([message])
            passages += _passages(message, len(history), tools)
        except Problem as problem:
            raise Problem(problem.what, "messages", index) from None
        tools |= {call.id: call.name for record in records for call in record.tool_calls}
        history += records
    return tuple(history), passages


def _passages(message: Json, position: int, tools: dict[str, str]) -> Iterator[Passage]:
    if message["role"] in ("tool", "function"):
        tool = tools.get(string(message.get("tool_call_id"))) or string(message.get("name")) or None
        yield Passage(message, "tool_result", tool, position, list(_places(message)))
        return
    for block in _blocks(message.get("content")):
        if block.get("type") == "tool_result":
            tool = tools.get(string(block.get("tool_use_id")))
            yield Passage(block, "tool_result", tool, position, list(_places(block)))
            position += 1
    if message["role"] == "user":
        yield Passage(message, "input", None, position, list(_places(message)))


def _places(holder: Json) -> Iterator[Place]:
    """Where the texts of a `content` are, with those of plain-text documents and search results."""
    if isinstance(content := holder.get("content"), str):
        yield holder, "content"
    for block in _blocks(content):
        places = [(block, key) for key in ("text", "refusal", "title", "context") if block.get(key)]
        if block.get("type") == "tool_result":
            if places or holder.get("role") != "user":
                raise Problem("has a tool result whose text is out of place")
            continue
        yield from places
        yield from _places(block)
        if isinstance(source := block.get("source"), dict):
            yield from [(source, "data")] if source.get("type") == "text" else _places(source)


def _blocks(content: Any) -> list[Json]:
    if content is None or isinstance(content, str):
        return []
    if not isinstance(content, list) or not all(isinstance(block, dict) and "type" in block for block in content):
        raise Problem('has a "content" that is neither text nor a list of blocks')
    return content
