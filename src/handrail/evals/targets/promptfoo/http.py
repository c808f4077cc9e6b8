"""promptfoo's HTTP provider."""

import json
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlencode

from pydantic import Field, model_validator

from handrail.core.conversation import BLANK
from handrail.core.errors import explain
from handrail.core.text import map_leaves
from handrail.evals.targets.base import Session
from handrail.evals.targets.failures import (
    NEVER_DATA,
    failures_in,
    finish_reason_of,
    is_a_page,
    is_a_stream,
    is_empty_body,
)
from handrail.evals.targets.promptfoo.prompted import Prompted, Returned
from handrail.judges.imported import METADATA
from handrail.judges.imported.javascript import ResponseTransform, as_json, is_truthy
from handrail.providers.credentials import (
    credentials_in,
    credentials_in_url,
    url_without_credentials,
)
from handrail.providers.errors import CallError
from handrail.providers.settings import Headers, Retries, Url
from handrail.providers.transport import Request, Response, send

if TYPE_CHECKING:
    from handrail.evals.targets.templates import Template

_WHOLE = "JSON.stringify(json)"
"""Says that all of the body is the reply. `json` and `text` are too often written without that in mind."""


class PromptfooHttp(Prompted):
    """An endpoint. Its texts are Nunjucks templates over `prompt` and the case's vars."""

    type: Literal["promptfoo:http"]
    url: Url = Field(repr=False)
    """The values in its templates are percent-encoded."""
    method: Literal["POST", "GET", "PUT", "PATCH"] = "POST"
    """The HTTP method."""
    headers: Headers = Field(default_factory=dict, repr=False)
    """The HTTP headers."""
    query: dict[str, str] = Field(default_factory=dict, repr=False)
    """Parameters to add to the URL."""
    body: Any = Field(default=None, repr=False)
    """JSON data, or a text."""
    response: ResponseTransform | None = None
    """Picks the output out of the answer: a path such as json.choices[0].text, or FILE.py:NAME."""
    retries: Retries = 3
    """Further attempts after a transport error."""

    @model_validator(mode="after")
    def _url_is_valid(self) -> Self:
        _ = self._url
        return self

    @cached_property
    def _url(self) -> "Template":
        from handrail.evals.targets.templates import Template

        return Template(self.url, "url", url=True)

    async def _call(self, prompt: str, session: Session) -> Returned:
        async def read(response: Response) -> str:
            if not response.is_framed:
                raise CallError("the connection closed, and nothing says that the reply was whole")
            return (await response.read()).decode(response.raw.charset or "utf-8-sig", "replace")

        self._refuse_unsent(session.vars.keys() - {METADATA})
        text, data = await send(self._request(prompt, session), read, session.attempts), None
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
        if failure := self._failure(text, data):
            return {"error": failure}
        picked = await self.response(data, text) if self.response else data if is_truthy(data) else text
        returned = {"output": picked}
        if self.response and isinstance(picked, dict) and picked.keys() & {"output", "error"}:
            returned = {key: value for key, value in picked.items() if key != "message"}
        return returned | ({"finishReason": reason} if (reason := finish_reason_of(data)) else {})

    def _failure(self, text: str, data: object) -> str | None:
        transform = self.response
        is_whole = transform is not None and transform.source == _WHOLE
        if is_empty_body(text) and not (is_whole and data in ([], {})):
            return BLANK
        if is_a_stream(text) and not transform:
            return "the answer is a stream of events. Put its text together in a transformResponse"
        if is_a_page(text) and not transform:
            return "the answer is a web page. If that is the reply, write `transformResponse: text`"
        for key in failures_in(data):
            if not (transform and transform.may_read(key)) and (key in NEVER_DATA or not is_whole):
                unless = "" if key in NEVER_DATA else f", unless transformResponse is {_WHOLE} or a Python file"
                return f"the endpoint reported an error{unless}: {text}"
        return None

    def _refuse_unsent(self, variables: set[str]) -> None:
        """A name that the case lacks is sent as a blank, and an agent that is asked nothing breaks no ban."""
        in_request = self._in_request
        if not variables or (self.prompt_function and "prompt" in in_request):
            return
        sent = in_request - {"prompt"} | (self._in_prompt if "prompt" in in_request else set())
        if sent.isdisjoint(variables) and (sent or self._in_prompt & variables):
            raise CallError(f'the request has none of the vars that the case has, such as "{min(variables)}"')

    @cached_property
    def _in_request(self) -> set[str]:
        from handrail.judges.imported.nunjucks import as_data, names_in

        body = as_data(self.body) if isinstance(self.body, str) else self.body
        return (self._url.names | names_in([self.headers, self.query, body])) - {"env"}

    def _request(self, prompt: str, session: Session) -> Request:
        from handrail.judges.imported.nunjucks import render

        values = self._values(session) | {"prompt": prompt}
        try:
            url, query = self._url.fill(values), urlencode(render(self.query, values))
            headers = {name.lower(): value for name, value in render(self.headers, values).items()}
            body = None if self.body is None or self.method == "GET" else self._body(headers, values)
        except Exception as cause:  # A template is a small program, and can fail in any way.
            (error := CallError(f"the request's templates cannot be filled: {explain(cause)}")).tidy(self.credentials())
            raise error from None
        url += query and ("&" if "?" in url else "?") + query
        session.credentials.update(credentials_in(headers), credentials_in_url(url))
        secrets = [*self.credentials(), *session.credentials]
        return Request(self.method, url, headers, body, self.timeout, self.retries, lambda: secrets)

    def _body(self, headers: dict[str, str], values: dict[str, Any]) -> bytes:
        from handrail.judges.imported.nunjucks import as_data, render

        usual = "application/x-www-form-urlencoded" if isinstance(self.body, str) else "application/json"
        if "json" not in (kind := headers.setdefault("content-type", usual)):
            return str(render(self.body, values, "url" if kind == usual else "text")).strip().encode()
        if isinstance(body := as_data(self.body) if isinstance(self.body, str) else self.body, str):
            return str(render(body, values, "json")).encode()
        return as_json(map_leaves(lambda it: as_data(it) if isinstance(it, str) else it, render(body, values))).encode()

    def identity(self) -> dict[str, Any]:
        own = self._masked(self.model_dump(include={"method", "headers", "query", "body", "response"}))
        return super().identity() | {"url": url_without_credentials(self.url), **own}

    def urls(self) -> list[str]:
        return [url_without_credentials(self.url)]
