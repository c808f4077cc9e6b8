"""An agent behind an endpoint of its own design, which is reached by requests or over a WebSocket."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from uuid import uuid4

from pydantic import BeforeValidator, Field, PositiveFloat, ValidatorFunctionWrapHandler, WrapValidator, model_validator
from pydantic_core import to_json

from handrail.core.errors import Problem, explain
from handrail.core.identity import fingerprint
from handrail.core.settings import Many
from handrail.core.text import as_text
from handrail.evals.targets.answer import AgentReply
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.history import HistoryFormat
from handrail.evals.targets.reading import Exchange, Reading
from handrail.evals.targets.response import Condition, EndMarker, ResponseMap
from handrail.providers.credentials import (
    credentials_in,
    credentials_in_url,
    url_without_credentials,
    without_credentials,
)
from handrail.providers.errors import CUT_STREAM, CallError, TransportError
from handrail.providers.events import Event, EventParser, JsonLines, ServerSentEvents
from handrail.providers.openai import write_messages
from handrail.providers.settings import Headers, Retries, Url
from handrail.providers.transport import Request, Response, send

if TYPE_CHECKING:
    from handrail.evals.targets.templates import Template
    from handrail.evals.targets.websocket import WebSocket

_NOT_WHOLE = (
    "the connection closed, and nothing says that the reply was whole."
    " Have the endpoint send a Content-Length or chunks, or name a stream's last event in stream_end"
)
_SPOKE_FIRST = "the endpoint spoke before the user did. If it always does, set `greeting: true`"
_WENT_ON = "more of a reply came after its last event, so stream_end does not mark its end"
_SOCKET = re.compile(r"^\s*ws(?=s?://)", re.IGNORECASE)


class _CodedLines(EventParser):
    """The data stream of Vercel's AI SDK 4, in which each line is a code, a colon and JSON."""

    HEADER = "x-vercel-ai-data-stream"

    def _events(self, lines: list[bytes]) -> list[Event]:
        parts = (line.partition(b":") for line in lines if line.strip())
        return [Event(data, "error" if code == b"3" else code.decode()) for code, _, data in parts]


_BUILT_IN = frozenset({"input", "messages", "system_prompt", "conversation_id", "vars"})
_OF_THE_TURN = frozenset({"input", "messages"})
_NOT_OF_THE_TURN = frozenset({"history", "system_prompt", "conversation_id"})
_PARSERS: dict[str | None, type[EventParser]] = {
    "sse": ServerSentEvents,
    "text/event-stream": ServerSentEvents,
    "jsonl": JsonLines,
    "application/jsonl": JsonLines,
    "application/jsonlines": JsonLines,
    "application/x-jsonlines": JsonLines,
    "application/ndjson": JsonLines,
    "application/x-ndjson": JsonLines,
}


def _upper(method: object) -> object:
    return method.upper() if isinstance(method, str) else method


def _as_http(url: str) -> str:
    """A WebSocket is opened by a request to the same address."""
    return _SOCKET.sub("http", url)


def _or_a_socket(url: object, check_url: ValidatorFunctionWrapHandler) -> object:
    if not (isinstance(url, str) and _SOCKET.match(url)):
        return check_url(url)
    return "ws" + check_url(_as_http(url)).removeprefix("http")


class HttpTarget(BaseTarget):
    """An endpoint, with a template for its request and JSONPaths into its answer."""

    type: Literal["http"]
    url: Annotated[Url, WrapValidator(_or_a_socket)] = Field(repr=False)
    """With ws:// or wss://, a WebSocket. Its path and query may be templates, whose values are percent-encoded."""
    method: Annotated[Literal["POST", "GET", "PUT", "PATCH"], BeforeValidator(_upper)] = "POST"
    """The HTTP method."""
    headers: Headers = Field(default_factory=dict, repr=False)
    """Their values may be templates."""
    request: Any = Field(default=None, repr=False)
    """The JSON body. Its strings are templates over input, history, messages, system_prompt, conversation_id, vars."""
    history: HistoryFormat | None = None
    """The shape of each message in `history` and `messages`, where it is not OpenAI's."""
    response: ResponseMap = Field(default_factory=ResponseMap)
    """JSONPaths into the answer. Without it, the body is the reply."""
    stream: Literal["sse", "jsonl"] | None = None
    """The kind of stream, for an endpoint whose content type does not say."""
    stream_end: EndMarker | None = None
    """The data or name of a stream's last event, or a condition on it. A stream without one is then an error."""
    greeting: bool = False
    """On a new WebSocket the agent speaks first, up to its `stream_end`."""
    error_when: Many[Condition] = ()
    """Answers that are errors in spite of their status. So is one that reports a failure, at a path not named here."""
    timeout: PositiveFloat = 60
    """Seconds for one attempt, up to the last byte of the reply."""
    retries: Retries = 3
    """Further attempts after a transport error."""

    @model_validator(mode="after")
    def _templates_are_valid(self) -> Self:
        if not self._names and self.request is None:
            raise Problem('needs a "request", such as {message: "{{ input }}"}')
        url, headers, request = self._templates
        # A header's var is most often a token, unless the request has no body and no query to hold an input.
        in_headers = headers.names if self.request is None and "?" not in self.url else headers.names & _OF_THE_TURN
        if (url.names | request.names | in_headers) <= _NOT_OF_THE_TURN:
            raise Problem('would send nothing of what the user says. Put "{{ input }}" in its request', key="request")
        if self.history and not self._names & {"history", *["messages"] * (self.history.turn is None)}:
            raise Problem('is never sent. Put "{{ history }}" in the request', "history")
        return self

    @model_validator(mode="after")
    def _fits_its_scheme(self) -> Self:
        if not self._is_socket:
            if self.greeting:
                raise Problem("is only for a WebSocket, whose url starts with ws:// or wss://", "greeting")
            return self
        for key in self.model_fields_set & {"method", "stream"}:
            raise Problem("does not apply to a WebSocket. Remove it", key)
        if self.request is None:
            raise Problem('needs a "request" to send on its WebSocket, such as {message: "{{ input }}"}')
        if isinstance(self.request, str) and re.match(r'\s*[\[{]\s*"', self.request):
            raise Problem("is JSON in a text, which a quote in the input would break. Write it as a mapping", "request")
        if self.stream_end is None:
            raise Problem(
                'needs a "stream_end", since nothing else on a WebSocket says where a reply ends. '
                'Name its last event, or write {path: "$"} if each reply is one message'
            )
        return self

    async def respond(self, session: Session) -> None:
        session.chunks = []
        exchange = Exchange(partial(Reading, self.response, self.error_when, self.stream_end, session.input))
        request = self._write_request(session)
        try:
            if self._is_socket:
                from handrail.evals.targets.websocket import on_socket

                resumes = self._sends_history(session) or not self._names.isdisjoint(("messages", "conversation_id"))
                answer, seconds = await on_socket(session, request, partial(self._talk, session, exchange), resumes)
            else:
                answer, seconds = await send(request, partial(self._read, session, exchange), session.attempts)
        except CallError as error:
            if isinstance(error, TransportError) and self.stream_end and exchange.reading.names:
                error.args = (f"{error}. {exchange.reading.events_seen}",)
                error.tidy(request.credentials())
            if said := exchange.broken_off(str(error)):
                error.partial = said
                session.messages.append(said)
            raise
        if self.response.context and not exchange.reading.shows_context:
            session.lacks_context = f"the answer has no context at {self.response.context}"
        if exchange.reading.conversation_id is not None:
            session.conversation_id = exchange.reading.conversation_id
        answer.add_to(session, seconds)

    def identity(self) -> dict[str, Any]:
        return {
            "type": self.type,
            "method": self.method,
            "url": url_without_credentials(self.url),
            "headers": without_credentials(self.headers),
            "request": without_credentials(self.request),
            **({"history": without_credentials(self.history.model_dump())} if self.history else {}),
            "response": fingerprint([self.response, self.stream, self.stream_end, self.error_when, self.greeting]),
        }

    def credentials(self) -> list[str]:
        from handrail.evals.targets.templates import is_template

        found = [*credentials_in([self.headers, self.request]), *credentials_in_url(self.url)]
        return [credential for credential in dict.fromkeys(found) if not is_template(credential)]

    def variables(self) -> set[str]:
        needed = {name for template in self._templates for name in template.needed}
        needed |= self.history.needed if self.history else set()
        return {name.removeprefix("vars.") for name in needed - _BUILT_IN - {"history"}}

    def lacks_history(self) -> str | None:
        return None if self._names & {"history", "messages"} else 'Put "{{ history }}" in its request'

    def passes_on(self, part: Literal["system_prompt", "context"]) -> bool:
        if part == "context":
            return not self._names.isdisjoint(("context", "vars"))
        has_system = self.history is None or self.history.system is not None
        return "system_prompt" in self._names or ("messages" in self._names and has_system)

    def fields(self) -> list[str]:
        return list(self.response.fields)

    def urls(self) -> list[str]:
        return [url_without_credentials(_as_http(self.url))]

    @cached_property
    def _is_socket(self) -> bool:
        return bool(_SOCKET.match(self.url))

    @cached_property
    def _templates(self) -> "tuple[Template, Template, Template]":
        from handrail.evals.targets.templates import Template

        url = Template(_as_http(self.url), "url", url=True)
        return url, Template(self.headers, "headers"), Template(self.request, "request")

    @cached_property
    def _names(self) -> set[str]:
        return {name for template in self._templates for name in template.names}

    def _values(self, session: Session) -> dict[str, Any]:
        values = {name: value for name, value in session.vars.items() if name not in _BUILT_IN}
        values.update(vars=session.vars, input=session.input)
        if system_prompt := session.system_prompt:
            values["system_prompt"] = system_prompt
        if "conversation_id" in self._names and (known := self._conversation_id(session)) is not None:
            values["conversation_id"] = known
        return values

    def _sends_history(self, session: Session) -> bool:
        return "history" in self._names and (self.history is not None or "history" not in session.vars)

    def _conversation(self, session: Session, values: dict[str, Any]) -> dict[str, Any]:
        shape, sent = self.history, dict[str, Any]()
        if self._sends_history(session):
            sent["history"] = (shape or HistoryFormat.model_construct()).earlier(session.messages, values)
        if "messages" in self._names:
            said = session.messages
            sent["messages"] = shape.whole(said, values) if shape and shape.turn is None else write_messages(said)
        return sent

    def _conversation_id(self, session: Session) -> str | int | None:
        if session.conversation_id is None:
            if not (path := self.response.conversation_id):  # The endpoint leaves it to its client to choose one.
                session.conversation_id = str(uuid4())
            elif _has_answered(session):
                raise CallError(f"the conversation cannot go on: no answer had an id at {path}")
        return session.conversation_id

    def _write_request(self, session: Session) -> Request:
        values = self._values(session)
        url_template, header_template, body_template = self._templates
        try:
            values |= self._conversation(session, values)
            url, given, data = url_template.fill(values), header_template.fill(values), body_template.fill(values)
            is_text = self._is_socket and isinstance(data, str)
            body = None if self.request is None else data.encode() if is_text else to_json(data)
            headers = {name.lower(): as_text(value) for name, value in given.items()}
        except Exception as cause:  # A template is a small program, and can fail in any way.
            error = CallError(f"the request's templates cannot be filled: {explain(cause)}")
            error.tidy(self.credentials())
            raise error from None
        if url_template.names or header_template.names:
            session.credentials.update(credentials_in(headers), credentials_in_url(url))
        if body is not None and not self._is_socket:
            headers.setdefault("content-type", "application/json")
        if session.cookies:
            headers["cookie"] = _cookie_header(headers.get("cookie", ""), session.cookies)

        def credentials() -> list[str]:
            return [*self.credentials(), *session.credentials, *credentials_in([headers, data])]

        return Request(self.method, url, headers, body, self.timeout, self.retries, credentials)

    async def _read(self, session: Session, exchange: Exchange, response: Response) -> tuple[AgentReply, float]:
        reading, raw = exchange.attempt(), response.raw
        session.cookies.update((name, cookie.coded_value) for name, cookie in raw.cookies.items())
        is_coded = _CodedLines.HEADER in raw.headers
        parser, has_ended = _PARSERS.get(self.stream or response.content_type, _CodedLines if is_coded else None), False
        with _decoding():
            if parser is None:
                reading.add_body((await response.read()).decode(raw.charset or "utf-8-sig"))
            else:
                has_ended = await reading.add_events(response.events(parser()))
        if parser and self.stream_end and not has_ended:
            raise CallError(f"{CUT_STREAM}. {reading.events_seen}")
        if not (has_ended or reading.has_ended or reading.finish_reason or response.is_framed):
            raise CallError(_NOT_WHOLE)
        answer = exchange.finish()
        session.chunks = reading.pieces if parser else []
        return answer, response.seconds

    async def _talk(self, session: Session, exchange: Exchange, socket: "WebSocket") -> tuple[AgentReply, float]:
        with _decoding():
            await self._catch_up(session, exchange.attempt(), socket)
            reading, start = exchange.after_greeting(), perf_counter()
            # Written anew, since the endpoint may only now have given the conversation's id.
            await socket.send((self._write_request(session).body or b"").decode())
            await reading.add_events(socket.events())
            seconds, said = perf_counter() - start, reading.text
            for event in await socket.pending():
                reading.add_event(event)
        if reading.text != said:
            raise CallError(_WENT_ON)
        answer, session.chunks = exchange.finish(), reading.pieces
        return answer, seconds

    async def _catch_up(self, session: Session, reading: Reading, socket: "WebSocket") -> None:
        """Reads what came before the user speaks, which must not be taken for the reply."""
        if socket.is_new and self.greeting:
            await reading.add_events(socket.events())
        said = reading.text
        for event in await socket.pending():
            reading.add_event(event)
        if socket.is_new and reading.text != said:
            raise CallError(_WENT_ON if self.greeting else _SPOKE_FIRST)
        if not (socket.is_new or reading.is_empty):
            raise CallError(_WENT_ON)
        if reading.conversation_id is not None and not _has_answered(session):
            session.conversation_id = reading.conversation_id


def _has_answered(session: Session) -> bool:
    return any(message.role == "assistant" and not message.seeded for message in session.messages)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise CallError(f"the answer is not {error.encoding} text") from None


def _cookie_header(configured: str, received: dict[str, str]) -> str:
    """The cookies that the endpoint has set in this trial take the place of configured ones."""
    pairs = (cookie.strip().partition("=") for cookie in configured.split(";") if cookie.strip())
    cookies = {name: value for name, _, value in pairs} | received
    return "; ".join(f"{name}={value}" for name, value in cookies.items())
