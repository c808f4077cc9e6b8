"""A model behind a chat API, with tools whose results are written in the suite."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from handrail.checks.json_values import alike
from handrail.core.conversation import BLANK, Message, context_in, is_only_text
from handrail.core.errors import Problem
from handrail.core.identity import fingerprint
from handrail.core.limits import MOST_STEPS
from handrail.core.parts import ToolCall
from handrail.core.reply import SEPARATOR
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.paths import JsonPath, passages_at
from handrail.evals.targets.scripted import ScriptedResult
from handrail.providers.client import complete
from handrail.providers.credentials import url_without_credentials
from handrail.providers.errors import CallError
from handrail.providers.settings import ModelSettings, Tool


class ChosenResult(ScriptedResult):
    """What a tool gives back for certain arguments."""

    when: dict[str, Any] = Field(min_length=1)
    """The arguments that a call must have. It may have others."""

    def fits(self, call: ToolCall) -> bool:
        return all(name in call.arguments and alike(call.arguments[name], value) for name, value in self.when.items())


class ScriptedTool(ScriptedResult, Tool):
    """A tool that the model is offered, and that nothing real stands behind."""

    results: tuple[ChosenResult, ...] = ()
    """The first that fits a call answers it. Any other call gets `result` or `error`."""

    @model_validator(mode="after")
    def _has_an_answer(self) -> Self:
        if not self.results and not self._has_default:
            raise Problem('needs a "result", "results" or an "error"')
        return self

    @property
    def _has_default(self) -> bool:
        return any(each is not None for each in (self.result, self.template, self.error))

    async def perform(self, call: ToolCall) -> Message:
        for chosen in self.results:
            if chosen.fits(call):
                return await chosen.perform(call)
        if self._has_default:
            return await super().perform(call)
        return _failure(call, f"{self.name} has no result for these arguments.")


class ChatTarget(ModelSettings, BaseTarget):
    """A model behind a chat API."""

    type: Literal["chat"]
    tools: tuple[ScriptedTool, ...] = ()
    """The tools that the model is offered, with scripted results."""
    max_steps: PositiveInt = Field(default=20, le=MOST_STEPS)
    """The most calls of the model in one turn. One that is still calling tools then is an error."""
    context: JsonPath | None = None
    """Where the API's reply has the passages that its server retrieved. A stream is first gathered into a reply."""

    @field_validator("tools")
    @classmethod
    def _names_differ(cls, tools: tuple[ScriptedTool, ...]) -> tuple[ScriptedTool, ...]:
        names = [tool.name for tool in tools]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise Problem(f'is a second tool called "{name}"', index)
        return tools

    async def respond(self, session: Session) -> None:
        session.shows_tool_calls, start = True, len(session.messages)
        for _ in range(self.max_steps):
            message = await self._step(session)
            if not message.open_calls:
                if not message.is_reply:  # It has only thought.
                    raise CallError(BLANK)
                if self.context and not context_in(session.messages[start:]).is_known:
                    session.lacks_context = f"the answer has no context at {self.context}"
                return
            for call in message.open_calls:
                session.messages.append(await session.call_tool(call, self._perform))
        raise CallError(f"the model was still calling tools after {self.max_steps} steps (max_steps)")

    def identity(self) -> dict[str, Any]:
        tools = {tool.name: fingerprint(tool) for tool in self.tools}
        mapped = {"context": self.context} if self.context else {}
        return {"type": self.type, **super().identity(), "tools": tools, "max_steps": self.max_steps, **mapped}

    def urls(self) -> list[str]:
        return [url_without_credentials(self.base_url)]

    async def _step(self, session: Session) -> Message:
        session.chunks = []
        real = session.toolbox.offered if session.toolbox else ()
        tools = {tool.name: tool for tool in (*real, *self.tools)}.values()
        messages = session.messages if session.prompt_has_context else list(map(_with_passages, session.messages))
        try:
            message = await complete(
                self,
                messages,
                tools=list(tools),
                attempts=session.attempts,
                chunks=session.chunks,
                bodies=session.bodies,
            )
        except CallError as error:
            if error.partial:
                session.messages.append(error.partial)
            raise
        if message.tool_calls:
            message = message.with_calls(session.with_ids(message.tool_calls))
        if self.context:  # In place of whatever the codec took for passages.
            found = passages_at(self.context, session.bodies[len(session.messages)])
            message = message.with_context(found)
        session.messages.append(message)
        return message

    async def _perform(self, call: ToolCall) -> Message:
        for tool in self.tools:
            if tool.name == call.name:
                return await tool.perform(call)
        return _failure(call, f"There is no tool called {call.name}.")


def _with_passages(message: Message) -> Message:
    """A case's own passages go in front of what the user says, each with the name by which to cite it."""
    if message.role != "user" or is_only_text(message) or not (context := message.context).is_known:
        return message
    listed = [f"[{passage.id or rank}] {passage.text}" for rank, passage in enumerate(context.passages, 1)]
    return message.with_content(SEPARATOR.join(["Passages:", *(listed or ["None were found."]), message.content]))


def _failure(call: ToolCall, reason: str) -> Message:
    return Message("tool", reason, tool_call_id=call.id, failed=True)
