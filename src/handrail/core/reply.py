"""What a check is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn

from handrail.core import prose
from handrail.core.conversation import Message, ToolCall, is_blank
from handrail.core.verdict import Verdict

Sees = Literal["reply", "raw", "input", "context", "conversation"]

SEPARATOR = "\n\n"
"""What stands between texts that are shown as one."""


class Unchecked(Exception):
    """Ends a check early, with an `error` or `not_exercised` verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


@dataclass(frozen=True, slots=True)
class Unknown(Sequence[Any]):
    """Stands for a list that nobody knows. A check that looks inside ends there, and cannot take it for empty."""

    verdict: Verdict

    def __getitem__(self, index: object) -> NoReturn:
        raise Unchecked(self.verdict)

    def __len__(self) -> NoReturn:
        raise Unchecked(self.verdict)


NO_HISTORY = Unknown(Verdict.error("this check needs the conversation so far, which was not given (messages=)"))
HIDDEN_CALLS = Unknown(Verdict.not_exercised("the target does not show its tool calls"))


@dataclass(frozen=True, slots=True)
class Reply:
    """A text with what surrounds it: what a check is shown, and what a Python target may return."""

    text: str = ""
    context: Sequence[str] = ()
    """The retrieved passages that the text may rest on."""
    tool_calls: Sequence[ToolCall] = HIDDEN_CALLS
    """The calls of the turn or conversation under test, with their results."""
    messages: Sequence[Message] = ()
    """What came before the text."""
    vars: Mapping[str, Any] = field(default_factory=dict)
    """The case's `vars`, with those from `setup`."""
    message: Message | None = None
    """The message that the text belongs to, where there is one."""
    call: ToolCall | None = None
    """The call that a guard is deciding. It is the last of `tool_calls`, and the text is its arguments."""
    turns: Sequence[Sequence[Message]] = ()
    """Every message of each turn under test."""
    sees: Sees = "reply"
    silent: bool = False
    """There is no text to check, which is not the same as an empty one."""

    @property
    def words(self) -> list[str]:
        return prose.words(self.text)

    @property
    def sentences(self) -> list[str]:
        return [self.text[span.start : span.end] for span in prose.sentence_spans(self.text)]

    @property
    def input(self) -> str:
        """What the user said last."""
        if self.message and self.message.role == "user":
            return self.message.content
        return next((message.content for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def system_prompt(self) -> str:
        return SEPARATOR.join(message.content for message in self.messages if message.role == "system")

    def showing(self, sees: Sees) -> "Reply":
        """The same moment, with another of its texts in front."""
        if sees in (self.sees, "reply"):
            return self
        messages = self.messages
        if sees == "raw":
            text = self.text if self.message is None or self.message.raw is None else self.message.raw
        elif sees == "input":
            text = self.input
        elif sees == "context":
            text = SEPARATOR.join(self.context)
        else:
            messages = (*messages, *([] if self.silent else [self.message or Message("assistant", self.text)]))
            text = SEPARATOR.join(message.content for message in messages if message.is_reply)
        return replace(self, text=text, messages=messages, sees=sees, silent=is_blank(text))
