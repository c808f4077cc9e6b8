"""promptfoo's providers that are a model, a function or a program."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from handrail.core.conversation import Ending
from handrail.core.errors import Problem
from handrail.core.files.code import Function
from handrail.core.files.locations import find_program
from handrail.core.files.text import folder_of
from handrail.core.settings import Text
from handrail.core.text import map_leaves
from handrail.evals.targets.answer import only_attempt
from handrail.evals.targets.base import Session
from handrail.evals.targets.chat import ChatTarget
from handrail.evals.targets.command import CommandTarget
from handrail.evals.targets.process import Workplace
from handrail.evals.targets.process_cleanup import until_exit
from handrail.evals.targets.promptfoo.prompted import Prompted, Returned
from handrail.evals.targets.python import call_apart
from handrail.judges.imported import METADATA
from handrail.judges.imported.javascript import as_json
from handrail.providers.client import complete
from handrail.providers.errors import CallError, in_time
from handrail.providers.openai import write_messages
from handrail.providers.settings import Tool
from handrail.providers.transport import wait_for_turn


class PromptfooEcho(Prompted):
    """promptfoo's echo, whose reply is the prompt."""

    type: Literal["promptfoo:echo"]

    async def _call(self, prompt: str, session: Session) -> Returned:
        await wait_for_turn()
        with only_attempt(session, self):
            return {"output": prompt, "cost": 0}


class PromptfooUnsupported(Prompted):
    """A provider or a prompt that could not be carried over. Each trial is an error."""

    type: Literal["promptfoo:unsupported"]
    unsupported: Text
    """The reason."""

    async def _call(self, prompt: str, session: Session) -> Returned:
        raise CallError(self.unsupported)


class PromptfooChat(Prompted, ChatTarget):
    """A model. Its tool calls are not answered: as JSON, they are its reply."""

    type: Literal["promptfoo:chat"]  # type: ignore[assignment]
    tools: tuple[Tool, ...] = ()  # type: ignore[assignment]
    """The tools that the model is offered."""

    async def _call(self, prompt: str, session: Session) -> Returned:
        from handrail.judges.imported.nunjucks import messages_in

        if self._in_prompt and session.vars.keys() - {METADATA} and self._in_prompt.isdisjoint(session.vars):
            raise CallError(f'the prompt reads "{min(self._in_prompt)}", and none of the vars that the case has')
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


class PromptfooPython(Prompted):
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
                    self.timeout, call_apart(self.function, arguments, {}, apart, replies=True), "there was no reply"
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


class PromptfooExec(Prompted):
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
