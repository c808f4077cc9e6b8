"""Asking a model for its next message."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

from pydantic_core import PydanticSerializationError, to_json

from handrail.core.conversation import BLANK, Attempt, Ending, Message
from handrail.core.errors import Problem
from handrail.core.records import copy_with
from handrail.core.text import well_formed_json
from handrail.providers.codecs import CODECS, SHAPE_ERRORS, Codec, Gathered
from handrail.providers.draft import BadCall
from handrail.providers.error_bodies import (
    is_filter,
    is_passing,
    is_spent,
    message_of,
    read_error,
    retry_delay,
    take_error,
)
from handrail.providers.errors import (
    CUT_STREAM,
    CallError,
    ReportedError,
    TransportError,
    error_quoting,
    with_abandoned,
)
from handrail.providers.events import Event, ServerSentEvents, read_event
from handrail.providers.fields import Json
from handrail.providers.meter import current_tab
from handrail.providers.question import Question
from handrail.providers.settings import SECTIONS, ModelSettings, Tool
from handrail.providers.transport import Request, Response, refusal, send

_NEWER_LIMIT = "max_completion_tokens"
_CONTENT = ("choices", "output", "content", "candidates")
_CLAUDE_ON_VERTEX = "/publishers/anthropic"


async def complete(
    settings: ModelSettings,
    messages: Sequence[Message],
    *,
    tools: Sequence[Tool] = (),
    schema: Mapping[str, Any] | None = None,
    attempts: list[Attempt] | None = None,
    chunks: list[str] | None = None,
    bodies: dict[int, Json] | None = None,
) -> Message:
    """The model's next message, which is complete or filtered. Any other is the `partial` of a `CallError`.

    `schema` asks for a reply that is JSON of that shape. Each try is appended to `attempts`, and the pieces of a
    streamed reply's text to `chunks`. `bodies` has the body of each earlier reply by its index, and gains this one's.
    """
    if why := settings.missing_key:
        raise CallError(why)
    question, reader = Question(settings, messages, tools, schema, bodies or {}), _Reader(settings)
    try:
        request = _write_request(question)
        try:
            message = await send(request, reader.read, attempts, reader.read_refusal)
        except CallError as error:
            if error.status != 400 or (renamed := _write_request(question)).body == request.body:
                raise
            message = await send(renamed, reader.read, attempts, reader.read_refusal)
    except CallError as error:
        reader.add_partial(error)
        raise
    if chunks is not None and reader.stream:
        chunks.extend(reader.stream.texts)
    if bodies is not None:
        bodies[len(messages)] = reader.reply
    return with_abandoned(message, reader.abandoned)


class _Reader:
    """Reads the answer to each attempt of one call."""

    reply: Json

    def __init__(self, settings: ModelSettings) -> None:
        self._settings, self._codec = settings, CODECS[settings.api]
        self.stream: Gathered | None = None
        self.abandoned: list[str] = []
        """The texts of the streams that broke off."""

    async def read(self, response: Response) -> Message:
        self._start_anew()
        # Servers and gateways do not always answer in the form that was asked for.
        api, kind = self._settings.api, response.content_type
        if kind == "text/event-stream" or (self._settings.stream and kind != "application/json"):
            self.stream = self._codec.Stream()
            is_filtered = await _read_stream(response, api, self.stream)
            with _Parsing(api, b"its events do not fit together"):
                return self._finish(self.stream.reply(), response, is_filtered)
        with _Parsing(api, data := await response.read()):
            return self._finish(read_event(_well_formed(data)), response)

    async def read_refusal(self, response: Response) -> Message:
        error = read_error(body := await response.read())
        if response.raw.status in (400, 403) and is_filter(error):
            self._start_anew()
            return self._finish({}, response, is_filtered=True)
        if f"Use '{_NEWER_LIMIT}' instead" in message_of(error):
            # Only the server can tell: local ones ignore the newer name, and a deployment may be called anything.
            self._settings.renamed["max_tokens"] = _NEWER_LIMIT
        raise refusal(response, body)

    def add_partial(self, error: CallError) -> None:
        if self.stream and self.stream.texts and error.partial is None:
            with suppress(*SHAPE_ERRORS):
                so_far = self.stream.reply()
                self._codec.end_reply(so_far, 0, Ending.CUT_OFF, "")
                error.partial = replace(_message(self._codec, so_far), ending=Ending.FAILED, ending_reason=str(error))
        if error.partial or self.abandoned:  # None of its calls will be answered.
            said = error.partial or Message("assistant", ending=Ending.FAILED, ending_reason=str(error))
            error.partial = with_abandoned(said.with_calls(()).with_thinking_apart(), self.abandoned)

    def _start_anew(self) -> None:
        if self.stream and self.stream.texts:
            self.abandoned.append("".join(self.stream.texts))
        self.stream = None

    def _finish(self, reply: Json, response: Response, is_filtered: bool = False) -> Message:
        """A filter's error becomes the reply that other filters give, with whatever came before it."""
        if _was_filtered(reply) or is_filtered:
            if any(map(reply.get, _CONTENT)):
                self._codec.end_reply(reply, 0, Ending.FILTERED, "")
            else:
                reply = self._codec.write_filtered({}, "")
        self.reply = reply
        message = copy_with(_message(self._codec, reply), seconds=response.seconds)
        if tab := current_tab.get():  # A reply that is of no use has been paid for too.
            if response.raw.status >= 300:
                tab.turn_away(arrived=True)
            tab.end([message], failed=is_filtered)
        return _usable(message)


def _write_request(question: Question) -> Request:
    settings, body = question.settings, _write_body(question)
    extra = tuple(settings.headers.items())
    url, headers = _address(settings.api, settings.base_url, settings.model, settings.stream, settings.api_key, extra)
    return Request("POST", url, headers, body, settings.timeout, settings.retries, settings.credentials)


def _is_claude_on_vertex(api: str, base_url: str) -> bool:
    """There the model is in the path and the API's version in the body. The rest is Anthropic's own."""
    return api == "anthropic" and urlsplit(base_url).path.rstrip("/").endswith(_CLAUDE_ON_VERTEX)


@lru_cache(maxsize=64)
def _address(
    api: str, base_url: str, model: str, streamed: bool, api_key: str | None, extra: tuple[tuple[str, str], ...]
) -> tuple[str, Mapping[str, str]]:
    codec, parts = CODECS[api], urlsplit(base_url)
    headers = {"content-type": "application/json", **codec.headers(api_key)}
    headers.update((name.lower(), value) for name, value in extra)
    path, _, query = codec.path(parts.path.rstrip("/"), model, streamed).partition("?")
    if _is_claude_on_vertex(api, base_url):
        path = f"{parts.path.rstrip('/')}/models/{quote(model, '@')}:{'streamRawPredict' if streamed else 'rawPredict'}"
    return urlunsplit(parts._replace(path=path, query="&".join(filter(None, (parts.query, query))))), headers


def _write_body(question: Question) -> bytes:
    settings = question.settings
    try:
        body = CODECS[settings.api].write_request(question)
        if _is_claude_on_vertex(settings.api, settings.base_url):
            body |= {"model": None, "anthropic_version": "vertex-2023-10-16"}
        for name, value in settings.parameters.items():
            if body.get(name) and name in ("tools", *SECTIONS):
                value = [*body[name], *value] if name == "tools" else body[name] | value
            body[name] = value
        return to_json({name: value for name, value in body.items() if value is not None})
    except PydanticSerializationError as error:
        raise CallError(f"the request cannot be written as JSON: {error}") from None


async def _read_stream(response: Response, api: str, stream: Gathered) -> bool:
    """Says whether a filter's error ended it."""
    async for data, name in response.events(ServerSentEvents()):
        if data:
            with _Parsing(api, data):
                if (event := CODECS[api].parse_event(Event(_well_formed(data), name))) is not None:
                    if not (is_filtered := _was_filtered(event)) or "choices" in event:
                        stream.add(event)
                    if is_filtered:
                        return True
        if name == "error":
            raise error_quoting("the server reported an error", data)
        if stream.ended:
            return False
    if not stream.may_end:
        raise CallError(CUT_STREAM)
    return False


def _well_formed(data: bytes) -> bytes:
    return well_formed_json(data.decode()).encode()


def _was_filtered(data: Json) -> bool:
    """Takes a filter's error out of a reply or an event. Any other error in it is raised."""
    if (error := take_error(data)) is None:
        return False
    if is_filter(error):
        return True
    message = f"the server reported an error: {message_of(error)}"
    if not is_passing(error) or is_spent(error):
        raise ReportedError(message)
    failure = TransportError(message)
    failure.retry_after = retry_delay(error)
    raise failure


def _message(codec: Codec, reply: Json) -> Message:
    return codec.read_reply(reply)[0].message()


def _usable(message: Message) -> Message:
    if message.ending != Ending.FILTERED and (why := message.unfinished):
        raise CallError(why, partial=message if message.parts else None)
    if not message.is_reply and not message.tool_calls:
        why = message.unfinished or BLANK
        raise CallError(
            why, partial=replace(message, ending=Ending.FAILED, ending_reason=why) if message.asides else None
        )
    return message.with_thinking_apart()


@dataclass(slots=True)
class _Parsing:
    """Makes a `CallError` of data that has another shape. It is entered for each event, so it is no generator."""

    api: str
    data: bytes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, BadCall):
            raise CallError(f"the reply {error.what}") from None
        if isinstance(error, SHAPE_ERRORS):
            why = f" (it {error.what})" if type(error) is Problem else ""
            raise error_quoting(f"the reply is not in the format of the {self.api} API{why}", self.data) from None
