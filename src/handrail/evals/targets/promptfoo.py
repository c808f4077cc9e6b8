"""promptfoo's providers. Each renders a prompt from a case's vars, and is called once, as promptfoo would call it."""

import json
import os
import re
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlencode, urlsplit

from pydantic import Field, PositiveFloat, ValidationInfo, model_validator

from handrail.core.conversation import BLANK, Ending, Message, Usage
from handrail.core.errors import Problem, explain
from handrail.core.files.code import Function
from handrail.core.files.locations import find_program
from handrail.core.files.text import folder_of
from handrail.core.identity import fingerprint
from handrail.core.settings import Text
from handrail.core.text import map_leaves, refuse_unfinished, well_formed
from handrail.evals.targets.answer import only_attempt, read_answer
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.chat import ChatTarget
from handrail.evals.targets.command import CommandTarget
from handrail.evals.targets.process import Workplace
from handrail.evals.targets.process_cleanup import until_exit
from handrail.evals.targets.python import call_apart
from handrail.judges.imported import CALL, METADATA, NO_INPUT, passages_in
from handrail.judges.imported.credentials import keys_in
from handrail.judges.imported.javascript import ResponseTransform, Transform, as_json, as_output, is_truthy
from handrail.providers.client import complete
from handrail.providers.credentials import (
    credentials_in,
    credentials_in_url,
    masked,
    url_without_credentials,
    without_credentials,
)
from handrail.providers.draft import finish_reason_in
from handrail.providers.errors import CallError, in_time, returned_by
from handrail.providers.openai import write_messages
from handrail.providers.settings import Headers, Retries, Tool, Url
from handrail.providers.transport import Request, Response, send, wait_for_turn

if TYPE_CHECKING:
    from handrail.evals.targets.templates import Template

Returned = dict[str, Any]
"""What a provider of promptfoo's returns: an `output` or an `error`, and perhaps more."""

_WITH_KEYS = {"vars", "env", "config", "url", "headers", "query", "body"}
_TAG = re.compile(r"\{[{%#][^}]*\}?")
_ONE_TURN = "a promptfoo target takes one turn, with no system prompt or history. Write those in its prompt_template"


class _Environment(ChainMap[str, str]):
    """What a template reads of it may be a secret."""

    def __init__(self, own: dict[str, str], secrets: set[str]) -> None:
        super().__init__(own, os.environ)
        self._secrets = secrets

    def __getitem__(self, name: str) -> str:
        self._secrets.update(credentials_in({name: (value := super().__getitem__(name))}))
        return value


class _Prompted(BaseTarget):
    prompt_template: str = "{{ input }}"
    """A Nunjucks template over the case's vars. For a model, it may be a list of messages in JSON or YAML."""
    prompt_function: Function | None = None
    """Gives that template, for promptfoo's context."""
    input_var: Text | None = "input"
    """The var that a case's input is. With null, the target takes no input."""
    vars: dict[str, str] = Field(default_factory=dict, repr=False)
    """More vars, such as those that come from the environment."""
    var_functions: dict[str, Function] = Field(default_factory=dict)
    """For each var that is computed, promptfoo's get_var(name, prompt, vars)."""
    transform: Transform | None = None
    """Picks the reply out of the output: a path such as JSON.parse(output).answer, or FILE.py:NAME."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Variables to add to the environment."""
    timeout: PositiveFloat = 300
    """Seconds for one reply."""

    @abstractmethod
    async def _call(self, prompt: str, session: Session) -> Returned:
        """Raises `CallError`. A model's whole reply is under `message`."""

    async def respond(self, session: Session) -> None:
        if session.messages[1:]:
            raise CallError(_ONE_TURN)
        prompt = await self._prompt(session)
        if prompt != session.input:
            session.messages.append(Message("system", prompt))
        returned = await self._call(prompt, session)
        if returned.get("error"):
            (error := CallError(well_formed(as_output(returned["error"])))).tidy(self.credentials())
            raise error
        output, message = returned.pop("output", None), returned.pop("message", None)
        if self.transform and output is not None and str(output).strip():
            output = await self.transform(output, self._context(session) | {"metadata": returned.get("metadata", {})})
        try:
            refuse_unfinished(output)
            text = "" if output is None else as_output(output)
        except (TypeError, ValueError, RecursionError) as error:
            raise CallError(f"the output is no text and no JSON: {explain(error)}") from None
        tools = {tool.name: tool.parameters for tool in getattr(self, "tools", ())}
        call = {"prompt": prompt, "is_data": not isinstance(output, str), "response": returned, "tools": tools}
        session.vars = {**session.vars, CALL: call}
        if message is None:
            said = read_answer({"output": text, "finish_reason": returned.get("finishReason")}).said
            message = replace(said, seconds=session.attempts[-1].seconds, usage=_usage(returned))
        elif not (message := message.with_content(text)).is_reply and not message.unfinished:
            raise CallError(BLANK)
        session.messages.append(message.with_context(passages_in(session.vars)))
        if message.unfinished and message.ending != Ending.FILTERED:
            raise CallError(message.unfinished)

    def identity(self) -> dict[str, Any]:
        own = self.model_dump(include=set(_Prompted.model_fields) - {"timeout", "stand_in"}, exclude_defaults=True)
        return {"type": self.type, **self._masked(own), "prompt_template": fingerprint(self.prompt_template)}

    def credentials(self) -> list[str]:
        return list(self._keys)

    @cached_property
    def _keys(self) -> list[str]:
        return keys_in(self.model_dump(include=_WITH_KEYS))

    def _masked(self, settings: dict[str, Any]) -> dict[str, Any]:
        keys = self.credentials()
        return dict(
            map_leaves(lambda it: masked(it, keys) if isinstance(it, str) else it, without_credentials(settings))
        )

    async def _prompt(self, session: Session) -> str:
        from handrail.judges.imported.nunjucks import as_data, render_prompt

        template = self.prompt_template
        variables = session.vars = {**self.vars, **session.vars}
        if session.input != NO_INPUT:
            if not self.input_var:
                raise CallError('the target has no "input_var", so the input would not reach the agent')
            variables[self.input_var] = session.input
        for name, function in self.var_functions.items():
            made = await self._own(function, name, template, dict(variables))
            if not isinstance(made, Mapping) or not isinstance(made.get("output"), str):
                raise CallError(f"{function.reference} gave no output: {as_output(made):.200}")
            variables[name] = made["output"].strip()
        if self.prompt_function:
            made = await self._own(self.prompt_function, {"vars": dict(variables), "provider": {"id": self.type}})
            if isinstance(made, Mapping) and made.get("config"):
                raise CallError(f"{self.prompt_function.reference} gave a config, which Handrail does not support")
            template = as_output(made.get("prompt", made) if isinstance(made, Mapping) else made)
            # What it has copied from a var is data, and cannot be told from a tag of its own once it has changed it.
            if copied := _tags_in(variables):
                if not _tags_in(as_data(template)) <= copied:
                    raise CallError(f"{self.prompt_function.reference} gave a template, and a var has {{{{ or {{% too")
                return template
        try:
            # A function may have put a retrieved text into the template, so that gets no environment.
            return render_prompt(template, variables if self.prompt_function else self._values(session))
        except Problem as problem:
            raise CallError(problem.sentence("the prompt")) from None

    async def _own(self, function: Function, *arguments: object) -> object:
        running = returned_by(function.reference, partial(function.value, *arguments))
        return await in_time(self.timeout, running, f"{function.reference} did not return")

    def _values(self, session: Session) -> dict[str, Any]:
        return {"env": _Environment(self.env, session.credentials), **session.vars}

    def _context(self, session: Session) -> dict[str, Any]:
        variables = json.loads(json.dumps(dict(session.vars), default=str))  # A copy, which the agent may change.
        test = {"metadata": variables.pop(METADATA, {}), "vars": variables}
        return {"vars": variables, "test": test, "prompt": dict.fromkeys(("raw", "label"), self.prompt_template)}


def _tags_in(data: object) -> set[str]:
    tags: set[str] = set()
    map_leaves(lambda each: tags.update(_TAG.findall(each) if isinstance(each, str) else ()), data)
    return tags


def _usage(returned: Returned) -> Usage | None:
    match returned.get("tokenUsage"):
        case {"prompt": int(read), "completion": int(written)}:
            return Usage(read, written)
    return None


class PromptfooEcho(_Prompted):
    """promptfoo's echo, whose reply is the prompt."""

    type: Literal["promptfoo:echo"]

    async def _call(self, prompt: str, session: Session) -> Returned:
        await wait_for_turn()
        with only_attempt(session, self):
            return {"output": prompt, "cost": 0}


class PromptfooUnsupported(_Prompted):
    """A provider or a prompt that could not be carried over. Each trial is an error."""

    type: Literal["promptfoo:unsupported"]
    unsupported: Text
    """The reason."""

    async def _call(self, prompt: str, session: Session) -> Returned:
        raise CallError(self.unsupported)


class PromptfooChat(_Prompted, ChatTarget):
    """A model. Its tool calls are not answered: as JSON, they are its reply."""

    type: Literal["promptfoo:chat"]  # type: ignore[assignment]
    tools: tuple[Tool, ...] = ()  # type: ignore[assignment]
    """The tools that the model is offered."""

    async def _call(self, prompt: str, session: Session) -> Returned:
        from handrail.judges.imported.nunjucks import messages_in

        session.shows_tool_calls, bodies = True, dict[int, dict[str, Any]]()
        try:
            message = await complete(
                self, messages_in(prompt), tools=self.tools, attempts=session.attempts, bodies=bodies
            )
        except CallError as error:
            session.messages += filter(None, [error.partial])
            raise
        output: Any = message.content
        if message.tool_calls:
            [written] = write_messages([message])
            output = written if message.content else written["tool_calls"]
        elif (self.parameters.get("response_format") or {}).get("type") == "json_schema":
            with suppress(ValueError):
                output = json.loads(output)
        returned = {
            "output": output,
            "message": message,
            "guardrails": {"flagged": message.ending == Ending.FILTERED or bool(message.refusal)},
            "finishReason": "tool_calls" if message.tool_calls else "stop",
        }
        match [*bodies.values()]:
            case [{"choices": [{"logprobs": {"content": [_, *_] as tokens}}, *_]}]:
                returned["logProbs"] = [token.get("logprob") for token in tokens]
        return returned

    def identity(self) -> dict[str, Any]:
        return ChatTarget.identity(self) | super().identity()

    def credentials(self) -> list[str]:
        return [*ChatTarget.credentials(self), *super().credentials()]


class PromptfooPython(_Prompted):
    """A function with promptfoo's signature."""

    type: Literal["promptfoo:python"]
    function: Function
    """FILE.py:NAME, which is given (prompt, options, context) and returns a mapping with an output or an error."""
    config: dict[str, Any] = Field(default_factory=dict, repr=False)
    """It is given this under options."""

    async def _call(self, prompt: str, session: Session) -> Returned:
        reference, folder = self.function.reference, self.function.folder
        options = {"id": reference, "config": {"basePath": str(folder), **map_leaves(lambda it: it, self.config)}}
        arguments = [prompt, options, self._context(session)]
        await wait_for_turn()
        with only_attempt(session, self):
            if self.env or session.workplace:
                apart = session.workplace or Workplace(folder, os.environ | until_exit())
                apart = replace(apart, environment={**apart.environment, **self.env})
                ended = await in_time(
                    self.timeout, call_apart(self.function, arguments, {}, apart), "there was no reply"
                )
                returned = {"error": f"{reference} raised {ended.error}"} if ended.error else ended.value
            else:
                returned = await self._own(self.function, *arguments)
            if not isinstance(returned, Mapping) or returned.keys().isdisjoint(("output", "error")):
                raise CallError(f'{reference} should return a mapping with an "output" or an "error"')
        return {key: value for key, value in returned.items() if key != "message"}

    def identity(self) -> dict[str, Any]:
        own = self.model_dump(include={"function", "config"})
        return super().identity() | self._masked(own)


class PromptfooExec(_Prompted):
    """A program that gets the prompt, its options and its context as arguments, and writes the reply to stdout."""

    type: Literal["promptfoo:exec"]
    command: tuple[str, ...] = Field(min_length=1, repr=False)
    """The program and its first arguments. No shell reads them."""
    folder: Path = Path()
    """Where it starts."""
    config: dict[str, Any] = Field(default_factory=dict, repr=False)
    """It is given this under its options."""

    _program: CommandTarget

    @model_validator(mode="after")
    def _program_exists(self, info: ValidationInfo) -> Self:
        keys = {"type": "command", "command": self.command, "env": self.env, "timeout": self.timeout}
        self._program = CommandTarget.model_validate(keys, context={"folder": folder_of(info) / self.folder})
        found = find_program(self.command[0], folder_of(info) / self.folder, self.env.get("PATH"))
        if str(found).lower().endswith((".bat", ".cmd")):
            raise Problem("is a batch file, whose shell would run a part of the prompt. Name the program", "command")
        return self

    async def _call(self, prompt: str, session: Session) -> Returned:
        arguments = (prompt, as_json({"config": self.config}), as_json(self._context(session)))
        own = Session(attempts=session.attempts, workplace=session.workplace)
        await self._program.model_copy(update={"command": (*self.command, *arguments)}).respond(own)
        return {"output": re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", own.messages[-1].content).strip()}

    def identity(self) -> dict[str, Any]:
        return self._program.identity() | super().identity() | self._masked({"config": self.config})

    def credentials(self) -> list[str]:
        return [*super().credentials(), *self._program.credentials()]


def _reports_an_error(body: object) -> bool:
    """Outside GraphQL, a list of `errors` may be what the agent has found."""
    is_graphql = isinstance(body, dict) and body.keys() <= {"errors", "data", "extensions"}
    return isinstance(body, dict) and bool(body.get("error") or (is_graphql and body.get("errors")))


class PromptfooHttp(_Prompted):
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
    def _has_a_fixed_host(self) -> Self:
        if "{" in urlsplit(self.url).netloc:
            raise Problem("cannot have a template in its host: no case may choose where requests go", "url")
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

        text, data = await send(self._request(prompt, session), read, session.attempts), None
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
        if "".join(text.split()) in ("", "{}", "[]", "null", '""'):
            raise CallError(BLANK)
        if _reports_an_error(data) and not (self.response and self.response.may_read_errors):
            return {"error": f"the endpoint reported an error: {text}"}
        picked = await self.response(data, text) if self.response else data if is_truthy(data) else text
        returned = {"output": picked}
        if self.response and isinstance(picked, dict) and picked.keys() & {"output", "error"}:
            returned = {key: value for key, value in picked.items() if key != "message"}
        return returned | ({"finishReason": reason} if (reason := finish_reason_in(data)) else {})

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


PromptfooTarget = PromptfooChat | PromptfooHttp | PromptfooPython | PromptfooExec | PromptfooEcho | PromptfooUnsupported
