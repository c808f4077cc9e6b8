"""A message as it stands in a body: its parts, and where each of them is, so that it can be edited in place."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import setitem
from typing import Any, NamedTuple

from handrail.core import parts
from handrail.core.conversation import Ending, Message, Usage, source_of
from handrail.core.errors import Problem, quote
from handrail.core.json import OutOfBounds, decode_json
from handrail.core.limits import MOST_CALLS, TOO_DEEP, is_too_deep
from handrail.core.parts import Aside, Media, Part, Reasoning, Text, ToolCall, Unread, UnreadCall
from handrail.core.text import as_text, well_formed_json
from handrail.providers.fields import Edit, Json, Strings, carries_nothing, is_one_word
from handrail.providers.unread_calls import is_written_call, tells_of_calls

REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking", "thinking_blocks")
ECHOES = ("logprobs", "logprobsResult", "token_ids", "__verbose")
"""Fields that can spell a reply again, even in numbers."""

_LIKE_ARGUMENTS = re.compile("arg|param|input", re.I)
_REASONS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_COMPLETE = frozenset(
    {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "complete", "completed"}
    | {"tool_calls", "tool_call", "tool_use", "function_call"}
)
_FILTERED = frozenset(
    {"content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety", "blocklist", "model_armor"}
    | {"prohibited_content", "recitation", "spii", "image_safety", "image_prohibited_content", "image_recitation"}
)
_CUTS = {
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens"], "at the token limit"),
    "model_context_window_exceeded": "at the end of the model's context window",
    "pause_turn": "by a pause in the server's own tool use",
    "schema_enforcement_failed": "since it did not fit the schema",
}


def finish_reason_in(holder: object) -> object:
    """The finish reason of a response, of a stream's event, or of a message or a record that it was copied to."""
    if holder is None:
        return None
    match holder:
        case {"choices": [inner, *_]} | {"delta": {"stop_reason": _} as inner}:
            return finish_reason_in(inner)
        case Mapping():
            own = next(filter(None, map(holder.get, _REASONS)), None)
            return own or finish_reason_in(holder.get("response_metadata"))
    return None


def ending_of(reason: object) -> tuple[Ending, str]:
    """What a finish reason means, and why that is not complete. One that is new is never taken for complete."""
    word = str(reason).lower().replace("-", "_")
    if not reason or word in _COMPLETE:
        return Ending.COMPLETE, ""
    if word in _FILTERED:
        return Ending.FILTERED, ""
    if word in ("error", "failed"):
        return Ending.FAILED, "the reply was cut off by an error"
    return Ending.CUT_OFF, f"the reply was cut off {_CUTS.get(word) or f'with the finish reason {quote(str(reason))}'}"


def is_final(reason: object) -> bool:
    """It says for certain that the reply is not whole. Some servers send placeholders before the real reason."""
    return ending_of(reason)[0] in (Ending.FILTERED, Ending.FAILED) or str(reason).lower() in _CUTS


class BadCall(Problem):
    """A tool call that cannot be read. The message names the tool."""


def read_call(name: object, arguments: object, call_id: object = "") -> ToolCall:
    """`arguments` are data, or JSON text."""
    if not name or not isinstance(name, str):
        raise BadCall("has a tool call with no name")
    try:
        if isinstance(arguments, str):
            arguments = decode_json(well_formed_json(arguments.strip() or "{}"), constants=False)
        too_deep = is_too_deep(arguments)
    except Problem as problem:
        too_deep = isinstance(problem, OutOfBounds)
    if too_deep:
        raise BadCall(f'has a call of "{name}" whose arguments are {TOO_DEEP}')
    if not isinstance(arguments, Mapping | None):
        raise BadCall(f'has a call of "{name}" whose arguments are not a JSON object')
    return ToolCall(name, arguments or {}, id=str(call_id or ""))


Home = tuple[Any, Any]
"""What goes if a part is left out: a mapping and one of its keys, or a list and one of its items."""
EVERY_ITEM = object()
"""In a home, it empties the list."""
Thought = tuple[str | None, Any]
"""Reasoning as it stood in a message: a field's name and value, or None and a block of its content."""
Denials = Sequence[tuple[Json, str]]
"""Each call of a reply as it stands there, with why it was not made."""


class _Location(NamedTuple):
    home: Home | None = None
    edits: Sequence[Callable[[Any], object] | None] = ()


@dataclass(slots=True)
class Draft:
    """One message, while a codec reads it and after."""

    role: str
    holder: Json = field(default_factory=dict)
    """The message or block whose `content` it is."""
    parts: list[Part] = field(default_factory=list)
    ending: tuple[Ending, str] = (Ending.COMPLETE, "")
    refusal: bool = False
    model: object = None
    usage: Usage | None = None
    call_id: str = ""
    tool: str | None = None
    """Whose result it is."""
    failed: bool = False
    asked: list[int] = field(default_factory=list)
    """Which parts are calls for the client to make. The provider has made any others itself."""
    apart: bool = False
    """The next text starts a message of its own."""
    put_text: Callable[[str], object] | None = None
    """Gives an emptied message a text, where that is not the `content` of its holder."""
    after_edit: Callable[[], object] | None = None
    """Makes an edited body one that its provider takes back."""
    _locations: list[_Location] = field(default_factory=list)
    _has_text: bool = False

    @property
    def source(self) -> str:
        return source_of(self.role, self.tool)

    def message(self) -> Message:
        ending, reason = self.ending if self.role == "assistant" else (None, "")
        return Message(
            self.role,
            # After some text, the filter has ended a reply in which the model had complied.
            refusal=self.refusal or (ending is Ending.FILTERED and not self._has_text),
            model=self.model if isinstance(self.model, str) else None,
            usage=self.usage,
            tool_call_id=self.call_id,
            failed=self.failed,
            parts=tuple(self.parts),
            ending=ending,
            ending_reason=reason,
        )

    def ends(self, reason: object) -> None:
        if self.ending[0] is Ending.COMPLETE:
            self.ending = ending_of(reason)

    def add(self, part: Part, home: Home | None = None, edits: Sequence[Edit | None] = ()) -> None:
        self.parts.append(part)
        self._locations.append(_Location(home, edits))

    def add_text(self, holder: Any, key: str | int, home: Home | None = None) -> None:
        """A model's blocks are stretches of one text. Anyone else's stand apart. `home` goes if it is emptied."""
        if (value := holder[key] if isinstance(key, int) else holder.get(key)) is not None and (text := as_text(value)):
            gap = "\n" if self._has_text and (self.apart or self.role != "assistant") else ""
            self.add(Text(text, self.source, gap), home, [partial(setitem, holder, key)])
            self._has_text, self.apart = True, False
            if self.role == "assistant" and (is_written_call(text) or tells_of_calls("", value)):
                self.add(UnreadCall("content", source=self.source))

    def add_call(self, name: object, holder: Json, key: str, call_id: object, home: Home, *, raw: bool = False) -> None:
        """A call for the client to make, whose arguments are `holder[key]`. A `raw` tool's are its one `input`."""
        given = holder.get(key)

        def edit(arguments: Any) -> None:
            holder[key] = arguments["input"] if raw else json.dumps(arguments) if isinstance(given, str) else arguments

        if len(self.asked) == MOST_CALLS:
            raise Problem(f"has more than {MOST_CALLS:,} tool calls")
        try:
            for other in () if given or raw else filter(_LIKE_ARGUMENTS.search, holder.keys() - {key}):
                if holder[other] and re.match(r"\{\s*[^\s}]", as_text(holder[other])):
                    raise BadCall(f'has a call of "{name}" with "{other}" in place of "{key}"')
            if self.ending[0] is not Ending.COMPLETE and given in ("", None):
                raise BadCall("has a call whose arguments never came")
            call = read_call(name, {"input": given} if raw else given, call_id)
        except BadCall:
            if self.ending[0] is Ending.COMPLETE:
                raise
            self.add(_cut_call(given), home)
        else:
            self.asked.append(len(self.parts))
            self.add(call, home, [edit])

    def expect_call(self, reason: object) -> None:
        """A server that cannot parse a model's call may drop it, and still give it as the reason for stopping."""
        has_call = any(isinstance(each, ToolCall | Unread) for each in self.parts)
        if reason in ("tool_calls", "tool_use", "MALFORMED_FUNCTION_CALL") and not has_call:
            self.add(UnreadCall(f"a reply that stopped for {reason}", source=self.source))

    def doubt_last_call(self) -> None:
        """A reply that stopped early may have stopped inside its last call, however whole that looks."""
        after = self.parts[self.asked[-1] + 1 :] if self.asked else []
        if self.asked and not any(isinstance(each, Text | ToolCall | Unread) for each in after):
            last = self.parts[index := self.asked.pop()]
            self.parts[index] = _cut_call(last.arguments if isinstance(last, ToolCall) else None)

    def add_data(self, aside: Aside, holder: Any, keys: Iterable[Any], home: Home, *, media: bool = False) -> bool:
        """Adds an aside with all the text under these keys, and says whether there was any."""
        strings = Strings(self.source)
        for key in keys:
            if key == "logprobs":
                strings.add_logprobs(holder[key])
            else:
                strings.add(holder, key, chosen=key in ("input", "json"), media=media)
        pieces, edits = strings.pieces()
        if strings.has_call and self.role == "assistant" and aside.name in holder and aside.name not in ECHOES:
            aside = Unread(aside.name)
        if pieces or isinstance(aside, parts.ToolResult) or aside.name in ECHOES:
            self.add(replace(aside, pieces=pieces, source=aside.source or self.source), home, edits)
        for name in strings.media:
            self.add(Media(name, self.source))
        return bool(pieces or strings.media)

    def add_rest(self, holder: Json, read: Collection[str] = (), *, media: bool = False) -> None:
        """Every field that has not been `read`, each as an aside of its own."""
        for key, value in holder.items():
            if key in read or (key in ("name", "toolName") and is_one_word(str(value))):
                continue
            if not carries_nothing(key, value) or (key in ECHOES and value):
                is_call = self.role == "assistant" and key not in ECHOES and tells_of_calls(key, value)
                kind = Reasoning if key in REASONING else UnreadCall if is_call else parts.Json
                self.add_data(kind(str(key)), holder, [key], (holder, key), media=media)

    def put(self, cleared: Sequence[Part | None]) -> bool:
        """Edits the body to hold these in place of its parts, and says whether it changed. None leaves one out."""
        gone: list[Home | None] = []
        changed = False
        for old, new, (home, edits) in zip(self.parts, cleared, self._locations, strict=True):
            if new is None and isinstance(old, Text):
                new = replace(old, text="")
            if new is None or (isinstance(new, Aside) and new.withheld):
                gone.append(home)
            elif new is not old and new != old:
                changed = True
                for before, after, edit in zip(_values(old), _values(new), edits, strict=True):
                    if edit and after != before:
                        edit(after)
                if isinstance(new, Text) and not new.text:
                    gone.append(home)  # Anthropic refuses an empty block.
        _remove([home for home in gone if home])
        if any(gone) and self.after_edit:
            self.after_edit()
        return changed or any(gone)

    def say(self, text: str) -> bool:
        """Puts this in place of all its text, and says whether it had any."""
        texts = iter([text])
        self.put([replace(each, text=next(texts, "")) if isinstance(each, Text) else each for each in self.parts])
        return self._has_text

    def calls(self) -> list[Json]:
        """Those for the client to make, as they stand in the body."""
        homes = filter(None, (self._locations[index].home for index in self.asked))
        return [(holder[key] if isinstance(holder, dict) else key) for holder, key in homes]

    def thoughts(self) -> list[Thought]:
        """Before any edit."""
        homes = (at.home for part, at in zip(self.parts, self._locations, strict=True) if isinstance(part, Reasoning))
        return [
            (key, holder[key]) if isinstance(holder, dict) else (None, key)
            for holder, key in filter(None, homes)
            if key is not EVERY_ITEM
        ]

    def put_thoughts(self, thoughts: Sequence[Thought]) -> None:
        """In place of any that its holder has."""
        self.put([None if isinstance(part, Reasoning) else part for part in self.parts])
        self.holder |= {key: value for key, value in thoughts if key}
        if isinstance(content := self.holder.get("content"), list):
            content[:0] = [block for key, block in thoughts if key is None]

    def replace_with(self, text: str) -> None:
        """Nothing of a user's message or a result is left in the body but this text."""
        self.put([None] * len(self.parts))
        if self.put_text:
            self.put_text(text)
            return
        content = self.holder.get("content")
        blocks = content if isinstance(content, list) and self.role == "user" else ()
        results = [each for each in blocks if isinstance(each, dict) and each.get("type") == "tool_result"]
        self.holder["content"] = [*results, {"type": "text", "text": text}] if results else text


def _cut_call(arguments: object) -> Unread:
    return Unread("a call that was cut off", (Text(as_text(arguments or ""), "model"),), "model", withheld=True)


def _values(part: Part) -> Sequence[object]:
    if isinstance(part, Aside):
        return [piece.text for piece in part.pieces]
    return [part.text] if isinstance(part, Text) else [part.arguments] if isinstance(part, ToolCall) else []


def _remove(homes: Sequence[Home]) -> None:
    items = {id(item) for holder, item in homes if isinstance(holder, list)}
    for holder in {id(holder): holder for holder, _ in homes if isinstance(holder, list)}.values():
        holder[:] = [item for item in holder if id(item) not in items]
    for holder, key in homes:
        if isinstance(holder, dict):
            holder.pop(key, None)
        elif key is EVERY_ITEM:
            holder.clear()
