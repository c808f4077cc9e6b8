"""A model's reply while it is being read, in the terms of neither API."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from handrail.core.conversation import Message, ToolCall, Usage
from handrail.core.limits import MOST_CALLS, TOO_DEEP, is_too_deep
from handrail.core.messages import as_text
from handrail.models.errors import BLANK, CallError

TOKEN_LIMIT = "at the token limit"


@dataclass(slots=True)
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def add_arguments(self, piece: object) -> None:
        """Takes a piece of JSON text, or the whole as data."""
        if piece not in (None, {}):
            self.arguments.append(piece if isinstance(piece, str) else to_json(piece).decode())

    def finish(self) -> ToolCall:
        if not self.name or not isinstance(self.name, str):
            raise CallError("the reply has a tool call with no name")
        text = "".join(self.arguments)
        try:
            arguments = from_json(text.strip() or "{}", allow_inf_nan=False)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            raise CallError(f'the arguments of the call of "{self.name}" are not a JSON object: {text}')
        if is_too_deep(arguments):
            raise CallError(f'the arguments of the call of "{self.name}" are {TOO_DEEP}')
        return ToolCall(self.name, arguments, id=str(self.id))


@dataclass(slots=True)
class Draft:
    pieces: list[str] = field(default_factory=list)
    calls: list[DraftCall] = field(default_factory=list)
    call_at: dict[object, DraftCall] = field(default_factory=dict)
    """The call that a stream's index stands for."""
    refusal: bool = False
    model: object = None
    input_tokens: object = None
    output_tokens: object = None
    cut: str | None = None
    """Where or why the server stopped the reply early."""
    ended: bool = False
    """The stream's end marker has come."""

    def add_text(self, piece: object) -> None:
        if not isinstance(piece, str):
            raise TypeError("a reply's text is a string")
        if piece:
            self.pieces.append(piece)

    def start_call(self, index: object) -> DraftCall:
        if len(self.calls) == MOST_CALLS:
            raise CallError(f"the reply has more than {MOST_CALLS:,} tool calls")
        call = self.call_at[index] = DraftCall()
        self.calls.append(call)
        return call

    def finish(self, seconds: float) -> Message:
        """The message, or raises `CallError` if it is not whole."""
        if self.cut:
            raise CallError(f"the reply was cut off {self.cut}")
        message = self._message(tuple([call.finish() for call in self.calls]), seconds)
        if not message.tool_calls and not message.is_reply:
            raise CallError(f"the model refused, and {BLANK}" if self.refusal else BLANK)
        return message

    def partial(self) -> Message | None:
        """The text so far. Its tool calls are left out: none of them will be answered."""
        return self._message((), None) if self.pieces else None

    def _message(self, calls: tuple[ToolCall, ...], seconds: float | None) -> Message:
        read, written = self.input_tokens, self.output_tokens
        usage = Usage(read, written) if isinstance(read, int) and isinstance(written, int) else None
        model = self.model if isinstance(self.model, str) else None
        text = "".join(self.pieces)
        return Message("assistant", text, calls, refusal=self.refusal, model=model, seconds=seconds, usage=usage)


def refuse_errors(data: dict[str, Any]) -> None:
    """Both APIs put a failure that comes after the status line under `error`."""
    if error := data.get("error"):
        said = error.get("message") if isinstance(error, dict) else None
        raise CallError(f"the server reported an error: {as_text(said or error)}")
