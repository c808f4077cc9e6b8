"""What the codec of each API provides."""

from collections.abc import Callable
from typing import Protocol

from handrail.core.conversation import Ending
from handrail.providers import anthropic, gemini, openai, responses
from handrail.providers.draft import Denials, Draft
from handrail.providers.events import Event
from handrail.providers.fields import Json
from handrail.providers.question import Question

SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
"""A reader raises Python's own errors on data of another shape."""


class Gathered(Protocol):
    """A stream's events so far. It is read as the reply that they spell, so a stream cannot differ from one."""

    texts: list[str]
    ended: bool
    """Its end marker has come."""

    @property
    def may_end(self) -> bool:
        """The reply is whole if the connection closes now."""

    def add(self, event: Json, /) -> None: ...
    def reply(self) -> Json: ...


class Codec(Protocol):
    @property
    def Stream(self) -> Callable[[], Gathered]: ...
    def path(self, base: str, model: str, streamed: bool) -> str: ...
    def headers(self, api_key: str | None) -> dict[str, str]: ...
    def write_request(self, question: Question) -> Json: ...
    def read_request(self, body: Json) -> tuple[list[Draft], Draft]:
        """A request's messages after its system prompt, and whatever else in it may be a user's words."""

    def read_reply(self, reply: Json) -> list[Draft]: ...
    def end_reply(self, reply: Json, index: int, ending: Ending | None, notice: str) -> None: ...
    def add_denials(self, request: Json, reply: Json, denials: Denials) -> bool:
        """Makes a request go on after its reply, whose calls have failed. False if the API cannot say that of one."""

    def extend_reply(self, reply: Json, more: Json) -> None:
        """Adds a later reply's content and ending to one whose calls have been taken out."""

    def parse_event(self, event: Event) -> Json | None: ...
    def write_event(self, data: Json) -> bytes: ...
    def write_stream(self, request: Json, reply: Json) -> bytes: ...
    def write_filtered(self, request: Json, text: str) -> Json: ...
    def write_error(self, status: int, message: str) -> Json: ...


CODECS: dict[str, Codec] = {"openai": openai, "responses": responses, "anthropic": anthropic, "gemini": gemini}
