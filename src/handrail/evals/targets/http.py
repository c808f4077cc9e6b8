"""An agent behind an HTTP endpoint of its own design, and finding its reply in what that sends back."""

import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from uuid import uuid4

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator
from pydantic_core import from_json, to_json

from handrail.core.conversation import Ending, Message
from handrail.core.errors import Problem, explain
from handrail.core.identity import fingerprint
from handrail.core.settings import Many, Settings, Text, short_for, vetted_by
from handrail.core.text import as_text
from handrail.evals.targets.answer import NOTHING, AgentReply, read_answer
from handrail.evals.targets.base import BaseTarget, Session
from handrail.providers.credentials import (
    credentials_in,
    credentials_in_url,
    url_without_credentials,
    without_credentials,
)
from handrail.providers.draft import finish_reason_in
from handrail.providers.errors import CUT_STREAM, CallError, error_quoting, with_abandoned
from handrail.providers.events import Event, EventParser, JsonLines, ServerSentEvents
from handrail.providers.openai import END_MARKER, write_messages
from handrail.providers.settings import Headers, Retries, Url
from handrail.providers.transport import Request, Response, send

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath

    from handrail.evals.targets.templates import Template


@cache
def _compiled(path: str) -> "JSONPath | CompoundJSONPath":
    import jsonpath

    try:
        return jsonpath.compile(path)
    except jsonpath.JSONPathError as error:
        raise Problem(f"is not a JSONPath such as $.message: {error.message}") from None


JsonPath = Annotated[Text, vetted_by(_compiled)]


def _find(path: str | None, document: object) -> list[Any]:
    """The values at a path that are not null."""
    if path is None or document is None:
        return []
    if not isinstance(document, dict | list):  # The library would parse a string as JSON once more.
        return [document] if path == "$" else []
    return [value for value in _compiled(path).findall(document) if value is not None]


def _find_items(path: str | None, document: object) -> list[Any]:
    """The same for `$.list` as for `$.list[*]`."""
    return [item for value in _find(path, document) for item in (value if isinstance(value, list) else [value])]


def _has_list(path: str | None, document: object, *, whole: bool = False) -> bool:
    """Whether the list that a path goes through is there, if only empty. With `whole`, it may go on into the items."""
    if path is None or not isinstance(document, dict | list):
        return False
    if whole and re.search(r"\[\*\].", path):
        return [] in _compiled(path.partition("[*]")[0]).findall(document)
    return bool(_compiled(path.removesuffix("[*]")).findall(document))


class Condition(Settings):
    """Something about an answer. With only a `path`: the value there is not null, false, 0 or empty."""

    path: JsonPath | None = None
    """The value to look at. Without a path it is the output."""
    equals: Any = None
    """The value is equal to this."""
    contains: Text | None = None
    """Text in the value, in upper or lower case."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.path is None and self.equals is None and self.contains is None:
            raise Problem('needs a "path", "equals" or "contains"')
        if self.equals is not None and self.contains is not None:
            raise Problem('has both "equals" and "contains"', key="contains")
        return self

    def holds_for(self, value: object) -> bool:
        if self.contains is not None:
            return self.contains.casefold() in as_text(value).casefold()
        return bool(value) if self.equals is None else value == self.equals


class ResponseMap(Settings):
    """Where the parts of a reply stand in a JSON answer, or in each event of a stream."""

    output: JsonPath | None = None
    """The reply. Several matches are joined by line breaks. Without it, the whole body is the text."""
    conversation_id: JsonPath | None = None
    """The id to send back. If none has come by the second turn, that turn is an error."""
    context: JsonPath | None = None
    """The passages that the agent retrieved."""
    tool_calls: JsonPath | None = None
    """The calls that the agent made. Each is whole, also in a stream."""
    omits_empty_tool_calls: bool = False
    """An answer with nothing at `tool_calls` made no call. Otherwise it hides its calls, as the path may be wrong."""


EndMarker = Annotated[Condition, BeforeValidator(short_for("equals"), json_schema_input_type=str | Condition)]

_ENDS = ("done", "end", "finish", "complete", "message_stop", "message_end", "response.completed")
_NOT_WHOLE = (
    "the connection closed, and nothing says that the reply was whole."
    " Have the endpoint send a Content-Length or chunks, or name a stream's last event in stream_end"
)


@dataclass(slots=True)
class Reading:
    """What has been found in one answer so far."""

    paths: ResponseMap
    error_when: tuple[Condition, ...]
    end: Condition | None
    pieces: list[str] = field(default_factory=list)
    context: list[object] = field(default_factory=list)
    tool_calls: list[object] = field(default_factory=list)
    conversation_id: str | int | None = None
    shows_calls: bool = False
    shows_context: bool = False
    finish_reason: object = None
    has_ended: bool = False
    """What came last can only be the end: whole JSON, or an event with a usual name for that."""

    def add_body(self, text: str) -> None:
        document = _parse(text, required=self.paths.output is not None)
        found, self.has_ended = self._take(document, text), isinstance(document, dict | list | str)
        if not found and not self.tool_calls:
            raise CallError(f"the answer has nothing at {self.paths.output}: {text}")

    def add_event(self, event: Event) -> bool:
        """Takes the next event of a stream, and says whether it is the last."""
        if event.name == "error":
            raise error_quoting("the stream reported an error", event.data)
        data = event.data.decode()
        marker = self.end if self.end and self.end.path is None else None
        if event.data.strip() == END_MARKER or (marker and marker.holds_for(data.strip())):
            return True
        named_last = bool(marker and marker.holds_for(event.name))
        aside = named_last or event.name == "ping"  # It may hold JSON with a last piece, but is no text itself.
        document = _parse(data, required=self.paths.output is not None and bool(data) and not aside)
        self._take(document, "" if aside else data)
        self.has_ended = _is_usual_end(event.name, document) or (self.has_ended and aside)
        return named_last or bool(self.end and any(map(self.end.holds_for, _find(self.end.path, document))))

    def finish(self) -> AgentReply:
        text = "".join(self.pieces)
        if any(condition.path is None and condition.holds_for(text) for condition in self.error_when):
            self.pieces.clear()  # It is the endpoint's notice, and no part of a reply.
            raise CallError(f"the reply is an error, by error_when: {text}")
        shown = self.shows_calls or (self.paths.tool_calls and self.paths.omits_empty_tool_calls)
        calls = {"tool_calls": self.tool_calls} if shown else {}
        # Streams often repeat their sources in every event.
        context = list({as_text(each): each for each in self.context}.values()) if self.shows_context else None
        return read_answer({"output": text, "context": context, "finish_reason": self.finish_reason, **calls})

    def _take(self, document: object, text: str) -> bool:
        """Whether the document had an output."""
        for condition in self.error_when:
            for value in filter(condition.holds_for, _find(condition.path, document)):
                raise CallError(f"the reply is an error, by error_when: {condition.path} is {as_text(value)}")
        outputs = _find(self.paths.output, document) if self.paths.output else [text]
        if piece := "\n".join(as_text(output) for output in outputs if output not in NOTHING):
            self.pieces.append(piece)
        self.finish_reason = finish_reason_in(document) or self.finish_reason
        self.context += _find_items(self.paths.context, document)
        self.tool_calls += _find_items(self.paths.tool_calls, document)
        self.shows_calls |= _has_list(self.paths.tool_calls, document)
        self.shows_context |= bool(self.context) or _has_list(self.paths.context, document, whole=True)
        for found in _find(self.paths.conversation_id, document):
            if isinstance(found, str | int) and found != "":
                self.conversation_id = found
        return bool(outputs)


def _is_usual_end(name: str, document: object) -> bool:
    fields = document if isinstance(document, dict) else {}
    return fields.get("done") is True or any(each in _ENDS for each in (name, fields.get("type"), fields.get("event")))


def _parse(text: str, required: bool) -> object:
    try:
        return from_json(text)
    except ValueError:
        if required:
            raise CallError(f"the answer is not JSON: {text.strip() or 'it is empty'}") from None
        return None


_BUILT_IN = frozenset({"input", "messages", "system_prompt", "conversation_id", "vars"})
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


class HttpTarget(BaseTarget):
    """An endpoint, with a template for its request and JSONPaths into its answer."""

    type: Literal["http"]
    url: Url = Field(repr=False)
    """Its path and query may be templates, whose values are percent-encoded. Its host may not."""
    method: Annotated[Literal["POST", "GET", "PUT", "PATCH"], BeforeValidator(_upper)] = "POST"
    """The HTTP method."""
    headers: Headers = Field(default_factory=dict, repr=False)
    """Their values may be templates."""
    request: Any = Field(default=None, repr=False)
    """The JSON body, whose strings are templates over input, messages, system_prompt, conversation_id and vars."""
    response: ResponseMap = Field(default_factory=ResponseMap)
    """JSONPaths into the answer. Without it, the body is the reply."""
    stream: Literal["sse", "jsonl"] | None = None
    """The kind of stream, for an endpoint whose content type does not say."""
    stream_end: EndMarker | None = None
    """The data or name of a stream's last event, or a condition on it. A stream without one is then an error."""
    error_when: Many[Condition] = ()
    """Answers that are errors in spite of their status. So is one with an `error`, unless that path is named here."""
    timeout: PositiveFloat = 60
    """Seconds for one attempt, up to the last byte of the reply."""
    retries: Retries = 3
    """Further attempts after a transport error."""

    @model_validator(mode="after")
    def _templates_are_valid(self) -> Self:
        if "{" in urlsplit(self.url).netloc:
            raise Problem("cannot have a template in its host: no case may choose where requests go", "url")
        if not self._names and self.request is None:
            raise Problem('needs a "request", such as {message: "{{ input }}"}')
        return self

    async def respond(self, session: Session) -> None:
        session.chunks = []
        reading, abandoned = None, list[str]()

        async def read(response: Response) -> tuple[AgentReply, float]:
            nonlocal reading
            if reading is not None and (text := "".join(reading.pieces)).strip():
                abandoned.append(text)
            reading = Reading(self.response, self._errors, self.stream_end)
            session.cookies.update((name, cookie.coded_value) for name, cookie in response.raw.cookies.items())
            streamed = await self._read(response, reading)
            answer = reading.finish()
            session.chunks = reading.pieces if streamed else []
            if self.response.context and not reading.shows_context:
                session.lacks_context = f"the answer has no context at {self.response.context}"
            if reading.conversation_id is not None:
                session.conversation_id = reading.conversation_id
            return answer, response.seconds

        try:
            answer, seconds = await send(self._write_request(session), read, session.attempts)
        except CallError as error:
            if (text := "".join(reading.pieces) if reading else "").strip() or abandoned:
                said = Message("assistant", text, ending=Ending.FAILED, ending_reason=str(error))
                error.partial = with_abandoned(said, abandoned)
                session.messages.append(error.partial)
            raise
        if abandoned:
            answer = replace(answer, said=with_abandoned(answer.said, abandoned))
        answer.add_to(session, seconds)

    def identity(self) -> dict[str, Any]:
        return {
            "type": self.type,
            "method": self.method,
            "url": url_without_credentials(self.url),
            "headers": without_credentials(self.headers),
            "request": without_credentials(self.request),
            "response": fingerprint([self.response, self.stream, self.stream_end, self.error_when]),
        }

    def credentials(self) -> list[str]:
        from handrail.evals.targets.templates import is_template

        found = [*credentials_in([self.headers, self.request]), *credentials_in_url(self.url)]
        return [credential for credential in dict.fromkeys(found) if not is_template(credential)]

    def variables(self) -> set[str]:
        return {name.removeprefix("vars.") for template in self._templates for name in template.needed - _BUILT_IN}

    def urls(self) -> list[str]:
        return [url_without_credentials(self.url)]

    @cached_property
    def _errors(self) -> tuple[Condition, ...]:
        named = [self.response.output, *(condition.path for condition in self.error_when)]
        if any(str(path).startswith("$.error") for path in named):
            return self.error_when
        return (*self.error_when, Condition(path="$.error"))

    @cached_property
    def _templates(self) -> "tuple[Template, Template, Template]":
        from handrail.evals.targets.templates import Template

        return Template(self.url, "url", url=True), Template(self.headers, "headers"), Template(self.request, "request")

    @cached_property
    def _names(self) -> set[str]:
        return {name for template in self._templates for name in template.names}

    def _values(self, session: Session) -> dict[str, Any]:
        values = {name: value for name, value in session.vars.items() if name not in _BUILT_IN}
        values.update(vars=session.vars, input=session.input)
        if "messages" in self._names:
            values["messages"] = write_messages(session.messages)
        if system_prompt := session.system_prompt:
            values["system_prompt"] = system_prompt
        if "conversation_id" in self._names and (known := self._conversation_id(session)) is not None:
            values["conversation_id"] = known
        return values

    def _conversation_id(self, session: Session) -> str | int | None:
        if session.conversation_id is None:
            if not (path := self.response.conversation_id):  # The endpoint leaves it to its client to choose one.
                session.conversation_id = str(uuid4())
            elif any(message.role == "assistant" for message in session.messages):
                raise CallError(f"the conversation cannot go on: no answer had an id at {path}")
        return session.conversation_id

    def _write_request(self, session: Session) -> Request:
        values = self._values(session)
        url_template, header_template, body_template = self._templates
        try:
            url, given, data = url_template.fill(values), header_template.fill(values), body_template.fill(values)
            body = None if self.request is None else to_json(data)
            headers = {name.lower(): as_text(value) for name, value in given.items()}
        except Exception as cause:  # A template is a small program, and can fail in any way.
            error = CallError(f"the request's templates cannot be filled: {explain(cause)}")
            error.tidy(self.credentials())
            raise error from None
        if url_template.names or header_template.names:
            session.credentials.update(credentials_in(headers), credentials_in_url(url))
        if body is not None:
            headers.setdefault("content-type", "application/json")
        if session.cookies:
            headers["cookie"] = _cookie_header(headers.get("cookie", ""), session.cookies)

        def credentials() -> list[str]:
            return [*self.credentials(), *session.credentials, *credentials_in([headers, data])]

        return Request(self.method, url, headers, body, self.timeout, self.retries, credentials)

    async def _read(self, response: Response, reading: Reading) -> bool:
        """Whether the answer was a stream."""
        try:
            if (parser := _PARSERS.get(self.stream or response.content_type)) is None:
                reading.add_body((await response.read()).decode(response.raw.charset or "utf-8-sig"))
            else:
                async for event in response.events(parser()):
                    if reading.add_event(event):
                        return True
        except UnicodeDecodeError as error:
            raise CallError(f"the answer is not {error.encoding} text") from None
        if parser and self.stream_end:
            raise CallError(CUT_STREAM)
        if not (reading.has_ended or reading.finish_reason or response.is_framed):
            raise CallError(_NOT_WHOLE)
        return parser is not None


def _cookie_header(configured: str, received: dict[str, str]) -> str:
    """The cookies that the endpoint has set in this trial take the place of configured ones."""
    pairs = (cookie.strip().partition("=") for cookie in configured.split(";") if cookie.strip())
    cookies = {name: value for name, _, value in pairs} | received
    return "; ".join(f"{name}={value}" for name, value in cookies.items())
