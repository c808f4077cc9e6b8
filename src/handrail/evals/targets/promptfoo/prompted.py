"""What promptfoo's providers share: a prompt is rendered from a case's vars, and what comes back is the reply."""

import json
import os
import re
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pydantic import Field, PositiveFloat

from handrail.core.conversation import BLANK, Message, Usage
from handrail.core.errors import Problem, explain
from handrail.core.files.code import Function
from handrail.core.identity import fingerprint
from handrail.core.settings import Text
from handrail.core.text import map_leaves, refuse_unfinished, well_formed
from handrail.evals.targets.answer import read_answer, vet_ending
from handrail.evals.targets.base import BaseTarget, Session
from handrail.judges.imported import CALL, METADATA, NO_INPUT, passages_in
from handrail.judges.imported.credentials import keys_in
from handrail.judges.imported.javascript import Transform, as_output
from handrail.providers.credentials import (
    credentials_in,
    masked,
    without_credentials,
)
from handrail.providers.errors import CallError, in_time, returned_by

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


class Prompted(BaseTarget):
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
        vet_ending(message)

    def identity(self) -> dict[str, Any]:
        own = self.model_dump(include=set(Prompted.model_fields) - {"timeout", "stand_in"}, exclude_defaults=True)
        return {"type": self.type, **self._masked(own), "prompt_template": fingerprint(self.prompt_template)}

    def credentials(self) -> list[str]:
        return list(self._keys)

    @cached_property
    def _keys(self) -> list[str]:
        return keys_in(self.model_dump(include=_WITH_KEYS))

    @cached_property
    def _in_prompt(self) -> set[str]:
        """The vars that the template reads."""
        from handrail.judges.imported.nunjucks import as_data, names_in

        return set() if self.prompt_function else names_in(as_data(self.prompt_template)) - {"env"}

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
