"""A stand-in whose replies are written in the suite."""

from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from handrail.core.conversation import BLANK, Message, Usage
from handrail.core.errors import Problem, explain, quote
from handrail.core.identity import fingerprint
from handrail.core.parts import ToolCall
from handrail.core.settings import Many, Passages, Settings, Text, short_for, vetted_by
from handrail.core.text import as_text
from handrail.evals.targets.base import BaseTarget, Session
from handrail.providers.errors import CallError


@lru_cache(maxsize=256)
def _compiled(template: str) -> Any:
    from jinja2 import ChainableUndefined, TemplateSyntaxError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    try:
        return ImmutableSandboxedEnvironment(undefined=ChainableUndefined, finalize=_written).from_string(template)
    except TemplateSyntaxError as error:
        raise Problem(f"is not a valid template: {error.message}") from None


def _written(value: object) -> object:
    return as_text(value) if isinstance(value, bool | list | dict) else value


class ScriptedResult(Settings):
    """What a tool gives back."""

    result: Any = None
    """Text, or data that is sent as JSON."""
    template: Annotated[Text, vetted_by(_compiled)] | None = None
    """Text in which Jinja fills in the call's `arguments`."""
    error: Text | None = None
    """The call fails with this message."""

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if self.error and self.result is not None:
            raise Problem('has both a "result" and an "error"', key="error")
        if self.template and (self.error or self.result is not None):
            raise Problem('has a "template" beside a "result" or an "error". Keep one', key="template")
        return self

    async def perform(self, call: ToolCall) -> Message:
        if self.template:
            try:
                return Message("tool", _compiled(self.template).render(arguments=call.arguments), tool_call_id=call.id)
            except Exception as error:
                raise CallError(f"the template of {call.name} cannot be filled in: {explain(error)}") from None
        content = self.error or ("" if self.result is None else as_text(self.result))
        return Message("tool", content, tool_call_id=call.id, failed=bool(self.error))


class ScriptedCall(ScriptedResult):
    """A tool call that the stand-in makes before it replies."""

    name: Text
    """The tool's name."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Its arguments."""


class ScriptedUsage(Settings):
    """The tokens that a stand-in claims for a turn."""

    input: NonNegativeInt
    """Tokens read."""
    output: NonNegativeInt
    """Tokens written."""


class ScriptedReply(Settings):
    """One turn of a stand-in."""

    when: Text | None = None
    """The reply is for any input that contains this text, in upper or lower case."""
    output: str = ""
    """The text of the reply."""
    context: Passages | None = None
    """The passages that it claims to have retrieved: texts, or mappings with an `id`, a `text` and any metadata."""
    tool_calls: tuple[ScriptedCall, ...] = ()
    """The calls that it makes first."""
    chunks: tuple[str, ...] = ()
    """The output, in the pieces of a stream."""
    usage: ScriptedUsage | None = None
    """The tokens that it claims, for budgets."""

    @model_validator(mode="after")
    def _chunks_make_the_output(self) -> Self:
        if self.output and self.chunks and self.output != "".join(self.chunks):
            raise Problem('has "chunks" that do not add up to its "output". Give only one of them', key="chunks")
        return self


_Reply = Annotated[ScriptedReply, BeforeValidator(short_for("output"), json_schema_input_type=str | ScriptedReply)]


class ScriptedTarget(BaseTarget):
    """Fixed replies, to try out checks and guards with no agent."""

    type: Literal["scripted"]
    stand_in: Literal[True] = True
    replies: Many[_Reply] = ()
    """One for each turn, or rules with `when`, of which the first that fits is taken."""
    default: _Reply | None = None
    """The reply when `replies` has none for a turn. Without it, such a turn is an error."""

    @model_validator(mode="after")
    def _goes_by_turns_or_by_rules(self) -> Self:
        if not self.replies and not self.default:
            raise Problem('needs "replies"')
        if self.default and self.default.when:
            raise Problem('cannot have a "when"', "default", key="when")
        ruled = [reply.when is not None for reply in self.replies]
        if any(ruled) and not all(ruled):
            advice = 'The reply for any other input goes under "default", beside "replies"'
            raise Problem(f'needs a "when", as other replies have one. {advice}', "replies", ruled.index(False))
        return self

    async def respond(self, session: Session) -> None:
        session.shows_tool_calls = True
        reply = self._reply_for(session)
        session.chunks = list(reply.chunks)
        usage = Usage(reply.usage.input, reply.usage.output) if reply.usage else None
        free = Message("assistant", seconds=0.0, usage=usage and Usage(0, 0))
        message = Message(
            "assistant", reply.output or "".join(reply.chunks), (), reply.context, seconds=0.0, usage=usage
        )
        message = message.with_thinking_apart()
        if reply.tool_calls:
            calls = session.with_ids(ToolCall(call.name, call.arguments) for call in reply.tool_calls)
            # One after the other, so that in a test as under a guard each may rest on the result before it.
            for call, script in zip(calls, reply.tool_calls, strict=True):
                asking = message if call is calls[-1] and not message.is_reply else free
                session.messages.append(asking.with_calls([call]))
                session.messages.append(await session.call_tool(call, script.perform))
        elif not message.is_reply:
            raise CallError(BLANK)
        if message.is_reply:
            session.messages.append(message)

    def identity(self) -> dict[str, Any]:
        # Stored reviews rest on this hash, in which a reply with no context has an empty one.
        script = [*self.replies, self.default]
        *replies, default = (each and each.model_copy(update={"context": each.context or ()}) for each in script)
        found_nothing = [index for index, each in enumerate(script) if each and each.context == ()]
        return {"type": self.type, "replies": fingerprint([replies, default, *found_nothing])}

    def _reply_for(self, session: Session) -> ScriptedReply:
        turn = sum(message.role == "user" for message in session.messages)
        said = session.input.casefold()
        for number, reply in enumerate(self.replies, 1):
            if reply.when.casefold() in said if reply.when else number == turn:
                return reply
        if self.default is None:
            raise CallError(f"the script has no reply for turn {turn}, {quote(session.input)}")
        return self.default
