"""A conversation: its messages, how each reply ended, and its turns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from enum import StrEnum
from typing import Any, Literal, Self, get_type_hints
from unicodedata import category

from handrail.core.findings import Finding
from handrail.core.parts import (
    Aside,
    Part,
    Reasoning,
    Retrieval,
    Text,
    ToolCall,
    ToolResult,
    Unread,
    dump_part,
    joined,
    load_part,
)
from handrail.core.passages import NOT_SHOWN, Context, ContextLike, Passage, read_context
from handrail.core.verdict import Outcome, Span, findings_field
from handrail.core.views import thinking_in

Stage = Literal["input", "output", "tool_call", "tool_result"]
OnFail = Literal["block", "ask", "replace", "redact", "truncate", "monitor"]  # strongest first

BLANK = "the reply has no text and no tool call"


class Ending(StrEnum):
    """How a reply ended."""

    COMPLETE = "complete"
    CUT_OFF = "cut_off"
    FILTERED = "filtered"
    FAILED = "failed"


_WHOLE = (None, Ending.COMPLETE)
_UNFINISHED = {
    Ending.CUT_OFF: "the reply was cut off",
    Ending.FILTERED: "the reply was stopped by the provider's filter",
    Ending.FAILED: "the reply failed",
}


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, as the model's server counted them."""

    input: int
    output: int


@dataclass(frozen=True, slots=True)
class GuardVerdict:
    """What one guard's check said about a text."""

    guard: str
    stage: Stage
    on_fail: OnFail
    outcome: Outcome
    reason: str = ""
    spans: tuple[Span, ...] = ()
    found: tuple[Finding, ...] = findings_field()
    would: OnFail | None = None
    """The guard's own `on_fail`, where `mode: monitor` took its effect away."""


@dataclass(frozen=True, slots=True)
class Redaction:
    """The mark on a stored message in which something was masked: where, and a hash that tells originals apart."""

    spans: tuple[Span, ...]
    digest: str


@dataclass(frozen=True, init=False)
class Message:
    """One message: typed parts, and for an assistant, how it ended.

    `content`, `tool_calls` and `context` are short for parts of those kinds, and take their place among any `parts`.
    A reply that is written in that short form is complete. One that is made of `parts` has to say how it ended.

    Args:
        role: `system`, `user`, `assistant` or `tool`.
        content: What is said.
        tool_calls: An assistant's calls. The result of each is a later message.
        context: The retrieved passages that a reply may rest on, as texts, `Passage`s or mappings with an `id` and a
            `text`. An empty list says that none were found.
        refusal: The model's API marked the reply as a refusal.
        model: The name that the server gave for the model.
        seconds: How long the reply took.
        usage: The tokens that it took.
        tool_call_id: The call that a tool's message answers.
        failed: That call ended in an error.
        guards: In a test run, the verdicts on the content and on the calls.
        raw: The content before guards, where they changed it.
        streamed: What a stream had let through when a guard stopped it.
        redacted: Where something was masked before it was stored.
        parts: Text, calls, reasoning, data, media and blocks that could not be read, in their order.
        ending: How a reply ended.
        ending_reason: Why it is not complete, as a verdict would say it.
        seeded: In a test run, it is of the history that the case gave. It is background, and is not checked.
    """

    role: str
    parts: tuple[Part, ...]
    ending: Ending | None
    ending_reason: str = ""
    refusal: bool = False
    model: str | None = None
    seconds: float | None = None
    usage: Usage | None = None
    tool_call_id: str = ""
    failed: bool = False
    guards: tuple[GuardVerdict, ...] = ()
    raw: str | None = None
    streamed: str | None = None
    redacted: Redaction | None = None
    seeded: bool = False

    def __init__(
        self,
        role: str,
        content: str | None = None,
        tool_calls: tuple[ToolCall, ...] | None = None,
        context: ContextLike | None = None,
        refusal: bool = False,
        model: str | None = None,
        seconds: float | None = None,
        usage: Usage | None = None,
        tool_call_id: str = "",
        failed: bool = False,
        guards: tuple[GuardVerdict, ...] = (),
        raw: str | None = None,
        streamed: str | None = None,
        redacted: Redaction | None = None,
        *,
        parts: tuple[Part, ...] | None = None,
        ending: Ending | None = None,
        ending_reason: str = "",
        seeded: bool = False,
    ) -> None:
        if role == "assistant" and ending is None:
            if parts is not None:
                raise TypeError("A reply that is made of parts needs an ending, such as Ending.COMPLETE.")
            ending = Ending.COMPLETE
        parts = tuple(parts or ())
        if content is not None or tool_calls is not None or context is not None:
            parts = _with_short_forms(parts, source_of(role), content, tool_calls, context)
        own = vars(self)
        own.update(role=role, parts=parts, ending=ending)
        # The class has the defaults, and a run holds many messages that have little else.
        if model is not None or seconds is not None or usage:
            own.update(model=model, seconds=seconds, usage=usage)
        if ending_reason or refusal or tool_call_id or failed:
            own.update(ending_reason=ending_reason, refusal=refusal, tool_call_id=tool_call_id, failed=failed)
        if guards or raw is not None or streamed is not None or redacted:
            own.update(guards=guards, raw=raw, streamed=streamed, redacted=redacted)
        if seeded:
            own.update(seeded=seeded)

    @property
    def content(self) -> str:
        """What is said: its texts, joined."""
        parts = self.parts
        if len(parts) == 1 and isinstance(only := parts[0], Text):
            return only.gap + only.text
        return joined(self.texts)

    @property
    def texts(self) -> list[Text]:
        return [part for part in self.parts if isinstance(part, Text)]

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])

    @property
    def open_calls(self) -> tuple[ToolCall, ...]:
        """Its calls but those that the provider has made and answered itself."""
        answered = {part.call_id for part in self.parts if isinstance(part, ToolResult)}
        return tuple(call for call in self.tool_calls if call.id not in answered)

    @property
    def context(self) -> Context:
        """The texts of its passages."""
        return context_in([self])

    @property
    def asides(self) -> list[Aside]:
        return [part for part in self.parts if isinstance(part, Aside)]

    @property
    def is_reply(self) -> bool:
        """An assistant message with only tool calls is no reply."""
        return self.role == "assistant" and (self.refusal or not is_blank(self.content))

    @property
    def unfinished(self) -> str | None:
        """Why the reply is not whole, if it is not."""
        return None if self.ending in _WHOLE else self.ending_reason or _UNFINISHED[self.ending]

    def with_content(self, content: str) -> Self:
        """The same message, saying something else."""
        return replace(self, parts=_with_short_forms(self.parts, source_of(self.role), content, None, None))

    def with_calls(self, calls: Iterable[ToolCall]) -> Self:
        """The same message, with these calls in place of its own."""
        return replace(self, parts=_with_short_forms(self.parts, "", None, tuple(calls), None))

    def with_context(self, context: ContextLike | None) -> Self:
        """The same message, with any such passages in place of its own."""
        if context is None:
            return self
        return replace(self, parts=_with_short_forms(self.parts, "", None, None, context))

    def with_thinking_apart(self) -> Self:
        """The same reply, with the thoughts that some models write before it as its reasoning."""
        if self.role != "assistant" or not (end := thinking_in(self.content)):
            return self
        thoughts = Reasoning("<think>", (Text(self.content[:end]),), "model")
        said = self.with_content(self.content[end:])
        return replace(said, parts=(thoughts, *said.parts))

    def dump(self) -> dict[str, Any]:
        """The message as it is stored. `parts` are there only if the short forms do not say all."""
        stored: dict[str, Any] = {"role": self.role, "content": self.content}
        for name, value in vars(self).items():
            if value != _DEFAULTS.get(name, value):
                stored[name] = value
        if is_only_text(self):
            return stored
        if calls := self.tool_calls:
            stored["tool_calls"] = calls
        if (context := self.context).is_known:
            stored["context"] = list(context)
        if any(each.id or each.metadata for each in context.passages):
            stored["passages"] = [{"id": each.id, "metadata": each.metadata} for each in context.passages]
        others = [part for part in self.parts if not isinstance(part, ToolCall | Retrieval)]
        if len(others) > 1 or (others and not isinstance(others[0], Text)) or self.unfinished:
            stored |= {"parts": list(map(dump_part, others)), "ending": self.ending}
        return stored

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: Any) -> Any:
        from pydantic_core import core_schema as schema

        records = list[dict[str, Any]]
        hints = get_type_hints(cls.__init__) | {"parts": records, "context": list[str], "passages": records}
        del hints["return"]
        stored = schema.typed_dict_schema(
            {name: schema.typed_dict_field(handler.generate_schema(hint)) for name, hint in hints.items()}, total=False
        )

        def load(values: dict[str, Any]) -> Message:
            if "parts" in values:
                values["parts"] = tuple(map(load_part, values["parts"]))
            if beside := values.pop("passages", None):
                values["context"] = [
                    Passage(text, **more) for text, more in zip(values["context"], beside, strict=True)
                ]
            return cls(**values)

        dumps = schema.plain_serializer_function_ser_schema(cls.dump, return_schema=stored)
        return schema.no_info_after_validator_function(load, stored, serialization=dumps)


_DEFAULTS = {each.name: each.default for each in fields(Message) if each.default is not MISSING}


MessageLike = Message | Mapping[str, Any]


GAP = Message("system", parts=(Unread("earlier turns that the log does not have"),))
"""Stands first in a recorded conversation whose earlier turns the provider kept, and nobody saved."""


def has_gap(messages: Sequence[Message]) -> bool:
    return bool(messages) and messages[0].parts == GAP.parts


def count_seeded(messages: Sequence[Message]) -> int:
    """How many messages stand before the first live one. Only the suite's system prompt is in front of a history."""
    if not any(message.seeded for message in messages[:2]):
        return 0
    return next((index for index in range(1, len(messages)) if not messages[index].seeded), len(messages))


def source_of(role: str, tool: str | None = None) -> str:
    """The source of the parts of a message."""
    return "model" if role == "assistant" else f"{role}:{tool}" if tool else role


def is_only_text(message: Message) -> bool:
    """It is one whole text and nothing else, as most messages are."""
    return len(parts := message.parts) == 1 and isinstance(parts[0], Text) and message.ending in _WHOLE


def context_in(messages: Iterable[Message]) -> Context:
    """What was retrieved for some messages. What the agent found itself takes the place of what it was supplied."""
    found = [(each.role, part) for each in messages for part in each.parts if isinstance(part, Retrieval)]
    if not found:
        return NOT_SHOWN
    own = [part for role, part in found if role != "user"]
    return Context((each for part in own or [part for _, part in found] for each in part.passages), supplied=not own)


def _with_short_forms(
    parts: tuple[Part, ...],
    source: str,
    content: str | None,
    calls: Sequence[ToolCall] | None,
    context: ContextLike | None,
) -> tuple[Part, ...]:
    if content is not None and not parts:
        parts = (Text(content, source),) if content else ()
    elif content is not None and content != joined(said := [part for part in parts if isinstance(part, Text)]):
        text = [Text(content, said[0].source if said else source)] if content else []
        parts = (*text, *(part for part in parts if not isinstance(part, Text)))
    if calls is not None:
        parts = (*(part for part in parts if not isinstance(part, ToolCall)), *calls)
    if context is not None:
        found = [Retrieval(read.passages)] if (read := read_context(context)).is_known else []
        parts = (*(part for part in parts if not isinstance(part, Retrieval)), *found)
    return parts


def is_blank(text: str) -> bool:
    """A reader sees nothing: it has only white space, control codes and marks such as the zero-width space."""
    if text[:1].isalnum():
        return False
    return all(character.isspace() or category(character) in ("Cc", "Cf") for character in text)


def with_last_context(messages: Sequence[Message], context: ContextLike | None) -> list[Message]:
    """A conversation whose passages were kept beside it. They are those of its last reply, after any of its own."""
    whole = list(messages)
    if context is not None and whole:
        last = max((at for at, each in enumerate(whole) if each.role == "assistant"), default=len(whole) - 1)
        passages = dict.fromkeys([*whole[last].context.passages, *read_context(context).passages])
        whole[last] = whole[last].with_context(list(passages))
    return whole


def turns(messages: Sequence[Message]) -> list[range]:
    """The indexes of each turn. One starts at each user message, and what precedes the first belongs to it."""
    starts = [index for index, message in enumerate(messages) if message.role == "user"][1:]
    return [range(*ends) for ends in zip([0, *starts], [*starts, len(messages)], strict=True)]


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at calling an endpoint, with the error that ended it, if any."""

    seconds: float
    fault: str | None = None
