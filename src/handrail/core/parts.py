"""The typed parts that a message is made of.

Each has a source: `system`, `user`, `model`, `context`, or `tool:NAME` (`tool` where the name is not known).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handrail.core.errors import quote
from handrail.core.passages import Passage
from handrail.core.verdict import Span

SEAMS = ("", "\n")
"""The gaps between pieces of one text. Some clients join such pieces as they are, and others keep them apart."""


@dataclass(frozen=True, slots=True)
class Text:
    """Words that are said."""

    text: str
    source: str = field(default="", compare=False)
    gap: str = ""
    """What stands between it and the piece before."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool.

    Args:
        name: The tool's name.
        arguments: What the model passed, as JSON data.
        result: What came back, or None while the call has not been answered.
        failed: The tool reported an error.
        id: Ties the call to the message with its result.
    """

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    result: str | None = None
    failed: bool = False
    id: str = ""

    @property
    def source(self) -> str:
        return "model"


@dataclass(frozen=True, slots=True)
class Aside:
    """Text that travels beside a message's content. It is no part of what is said, and can still leak."""

    name: str
    """The field or the type of block that held it."""
    pieces: tuple[Text, ...] = ()
    source: str = field(default="", compare=False)
    withheld: bool = False
    """A guard left it out, or it was never fit to deliver."""

    @property
    def text(self) -> str:
        return joined(self.pieces)


@dataclass(frozen=True, slots=True)
class Json(Aside):
    """The strings of some data, such as citations or a field that only one provider has."""


@dataclass(frozen=True, slots=True)
class UnreadCall(Json):
    """Data that seems to tell of tool calls, in a form that nobody knows. No check on calls can pass beside it."""

    @property
    def reason(self) -> str:
        return f"{quote(self.name)} may hold a tool call, in a form that Handrail cannot read"


@dataclass(frozen=True, slots=True)
class Reasoning(Aside):
    """A model's thoughts."""


@dataclass(frozen=True, slots=True)
class ToolResult(Aside):
    """The result of a tool that the provider ran itself. Any other result is a message of its own."""

    call_id: str = ""
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Unread(Aside):
    """A block of a type that nobody knows. Its strings are searched, but no check can pass beside it."""


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound or a file. Verdicts name it as not examined."""

    name: str
    source: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Retrieval:
    """The passages that were retrieved for a message, which may be none. They are no part of its content."""

    passages: tuple[Passage, ...]

    @property
    def source(self) -> str:
        return "context"


Part = Text | ToolCall | Aside | Media | Retrieval

_STORED = {"text": Text, "json": Json, "reasoning": Reasoning, "tool_result": ToolResult, "unread": Unread}
_STORED |= {"unread_call": UnreadCall}
_KINDS: dict[type, str] = {kind: name for name, kind in (_STORED | {"media": Media}).items()}


def joined(pieces: Iterable[Text]) -> str:
    return "".join([piece.gap + piece.text for piece in pieces])


def seams_in(pieces: Sequence[Text]) -> list[Span]:
    """Where pieces meet in their joined text."""
    seams, position = [], 0
    for piece in pieces:
        if position and piece.gap in SEAMS:
            seams.append(Span(position, position + len(piece.gap)))
        position += len(piece.gap) + len(piece.text)
    return seams


def dump_part(part: Text | Aside | Media) -> dict[str, Any]:
    """The part as it is stored."""
    values = {name: value for name in part.__dataclass_fields__ if (value := getattr(part, name)) or name == "text"}
    if isinstance(part, Aside):
        values |= {"name": part.name, "pieces": [[piece.gap, piece.text] for piece in part.pieces]}
    return {"type": _KINDS[type(part)], **values}


def load_part(stored: Mapping[str, Any]) -> Part:
    values = {name: value for name, value in stored.items() if name != "type"}
    if "pieces" in values:
        values["pieces"] = tuple(Text(text, gap=gap) for gap, text in values["pieces"])
    part: Part = _STORED.get(stored["type"], Media)(**values)
    return part
