"""Asking a model for its next message."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from pydantic_core import PydanticSerializationError, to_json

from handrail.core.conversation import BLANK, Attempt, Ending, Message
from handrail.core.errors import Problem
from handrail.core.records import copy_with
from handrail.core.text import as_text, well_formed_json
from handrail.providers.codecs import CODECS, Codec, Gathered
from handrail.providers.draft import BadCall
from handrail.providers.errors import CUT_STREAM, CallError, error_quoting, with_abandoned
from handrail.providers.events import Event, ServerSentEvents, read_event
from handrail.providers.fields import Json
from handrail.providers.question import Question
from handrail.providers.settings import SECTIONS, ModelSettings, Tool
from handrail.providers.transport import Request, Response, send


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
    extra = tuple(settings.headers.items())
    url, headers = _address(settings.api, settings.base_url, settings.model, settings.stream, settings.api_key, extra)
    body = _write_body(Question(settings, messages, tools, schema, bodies or {}))
    request = Request("POST", url, headers, body, settings.timeout, settings.retries, settings.credentials)
    codec = CODECS[settings.api]
    stream: Gathered | None = None
    abandoned: list[str] = []

    async def read(response: Response) -> Message:
        nonlocal stream
        if stream and stream.texts:
            abandoned.append("".join(stream.texts))
        # Servers and gateways do not always answer in the form that was asked for.
        kind = response.content_type
        if kind == "text/event-stream" or (settings.stream and kind != "application/json"):
            stream = codec.Stream()
            await _read_stream(response, settings.api, stream)
            with _parsing(settings.api, b"its events do not fit together"):
                message = _message(codec, reply := _without_error(stream.reply()))
            if chunks is not None:
                chunks.extend(stream.texts)
        else:
            stream, data = None, await response.read()
            with _parsing(settings.api, data):
                message = _message(codec, reply := _without_error(read_event(_well_formed(data))))
        if bodies is not None:
            bodies[len(messages)] = reply
        return _usable(copy_with(message, seconds=response.seconds))

    try:
        return with_abandoned(await send(request, read, attempts), abandoned)
    except CallError as error:
        if stream and stream.texts and error.partial is None:
            with suppress(*_SURPRISES):
                so_far = stream.reply()
                codec.end_reply(so_far, 0, Ending.CUT_OFF, "")
                error.partial = replace(_message(codec, so_far), ending=Ending.FAILED, ending_reason=str(error))
        if error.partial or abandoned:  # None of its calls will be answered.
            said = error.partial or Message("assistant", ending=Ending.FAILED, ending_reason=str(error))
            error.partial = with_abandoned(said.with_calls(()).with_thinking_apart(), abandoned)
        raise


@lru_cache(maxsize=64)
def _address(
    api: str, base_url: str, model: str, streamed: bool, api_key: str | None, extra: tuple[tuple[str, str], ...]
) -> tuple[str, Mapping[str, str]]:
    codec, parts = CODECS[api], urlsplit(base_url)
    headers = {"content-type": "application/json", **codec.headers(api_key)}
    headers.update((name.lower(), value) for name, value in extra)
    path, _, query = codec.path(parts.path.rstrip("/"), model, streamed).partition("?")
    return urlunsplit(parts._replace(path=path, query="&".join(filter(None, (parts.query, query))))), headers


def _write_body(question: Question) -> bytes:
    try:
        body = CODECS[question.settings.api].write_request(question)
        for name, value in question.settings.parameters.items():
            if body.get(name) and name in ("tools", *SECTIONS):
                value = [*body[name], *value] if name == "tools" else body[name] | value
            body[name] = value
        return to_json({name: value for name, value in body.items() if value is not None})
    except PydanticSerializationError as error:
        raise CallError(f"the request cannot be written as JSON: {error}") from None


async def _read_stream(response: Response, api: str, stream: Gathered) -> None:
    async for data, name in response.events(ServerSentEvents()):
        if data:
            with _parsing(api, data):
                if (event := CODECS[api].parse_event(Event(_well_formed(data), name))) is not None:
                    stream.add(_without_error(event))
        if name == "error":
            raise error_quoting("the server reported an error", data)
        if stream.ended:
            return
    if not stream.may_end:
        raise CallError(CUT_STREAM)


def _well_formed(data: bytes) -> bytes:
    return well_formed_json(data.decode()).encode()


def _without_error(data: Json) -> Json:
    """Every API puts a failure that comes after the status line under `error`."""
    if error := data.get("error"):
        said = error.get("message") if isinstance(error, dict) else None
        raise CallError(f"the server reported an error: {as_text(said or error)}")
    return data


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


_SURPRISES = (ValueError, LookupError, TypeError, AttributeError)


@contextmanager
def _parsing(api: str, data: bytes) -> Iterator[None]:
    try:
        yield
    except BadCall as problem:
        raise CallError(f"the reply {problem.what}") from None
    except _SURPRISES as error:
        why = f" (it {error.what})" if type(error) is Problem else ""
        raise error_quoting(f"the reply is not in the format of the {api} API{why}", data) from None
