"""Pydantic AI: a capability that guards an agent, and an agent as a target."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, capture_run_messages
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ReinjectSystemPrompt
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, SkipToolExecution, ToolFailed
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import DeferredToolRequests, ToolDefinition

from handrail.core.conversation import Message, ToolCall, Usage
from handrail.frameworks._protection import AgentCall, Protection, arguments_in, refuse_withheld
from handrail.frameworks._trials import AgentTarget, with_output_as_reply
from handrail.guard import Blocked, Guard
from handrail.guard.arguments import plain_data

__all__ = ["as_target", "protect"]


def protect(guard: Guard) -> AbstractCapability[Any]:
    """The capability that puts a guard on an agent's input, output and tools: `Agent(capabilities=[...])`."""
    return _Guarding(Protection(guard))


def as_target(agent: AbstractAgent[Any, Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target. `options`, such as `deps`, go to `agent.run`."""

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
        *earlier, asked = messages
        settings: dict[str, Any] = {
            "instructions": [each.content for each in earlier if each.role == "system"] or None,
            **options,
            # Given a history, an agent would otherwise leave out its own system prompt.
            "capabilities": [ReinjectSystemPrompt(), *options.get("capabilities", ())],
        }
        with capture_run_messages() as captured:
            try:
                result = await agent.run(asked.content, message_history=list(_write(earlier)), **settings)
            finally:
                said = _read(captured)
                known = sum(each.role == "assistant" for each in earlier)
                starts = [index for index, each in enumerate(said) if each.role == "assistant"][known:]
                made += [each for each in said[min(starts, default=len(said)) :] if each.role in ("assistant", "tool")]
        if isinstance(result.output, DeferredToolRequests):
            raise RuntimeError("the run stopped for a deferred tool call, which a test cannot answer")
        if tool := result._output_tool_name:
            made[:] = with_output_as_reply(made, [tool], result.output)

    return AgentTarget(run)


@dataclass
class _Guarding(AbstractCapability[Any]):
    protection: Protection

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # There it sees what the model and the tools really get.

    def get_wrapper_model(self, model: Model) -> Model:
        return _GuardedModel(model, self.protection)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history = _read(request_context.messages)
        cleared = await self.protection.at(history).clear_request(history)
        texts = iter([each.content for each in cleared if each.role == "user"])
        request_context.messages = [_with_prompts(message, texts) for message in request_context.messages]
        return request_context

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: str | dict[str, Any]
    ) -> str | dict[str, Any]:
        try:
            refuse_withheld(arguments_in(args))
        except Blocked as blocked:
            raise ToolFailed(blocked.message) from None
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        asked = ToolCall(call.tool_name, _as_in_schema(args, tool_def), id=call.tool_call_id)
        try:
            with self.protection.at(_read(ctx.messages)).call(asked) as guarded:
                if changes := await guarded.admit():
                    assert ctx.tool_manager and ctx.tool_manager.tools
                    validator = ctx.tool_manager.tools[call.tool_name].args_validator
                    args = validator.validate_python({**call.args_as_dict(), **changes}, context=ctx.validation_context)
                try:
                    result = await handler(args)
                except (ApprovalRequired, CallDeferred, SkipToolExecution):
                    raise
                except Exception as error:
                    await guarded.clear_error(error)
                    raise
                return await _delivered(guarded, result)
        except Blocked as blocked:
            raise ToolFailed(blocked.message) from None


def _as_in_schema(args: dict[str, Any], tool: ToolDefinition) -> dict[str, Any]:
    """Where a tool's one parameter is an object, the model is offered that object's fields as the arguments."""
    given, offered = plain_data(args), tool.parameters_json_schema.get("properties")
    if offered and len(given) == 1 and not given.keys() & offered.keys():
        (only,) = given.values()
        return only if isinstance(only, dict) else given
    return given


async def _delivered(guarded: AgentCall, result: Any) -> Any:
    if not isinstance(result, ai.ToolReturn):
        return await guarded.deliver(result)
    if result.content is None:
        return replace(result, return_value=await guarded.deliver(result.return_value))
    cleared = await guarded.deliver(both := [result.return_value, result.content])
    return result if cleared is both else replace(result, return_value=cleared, content=None)


class _GuardedModel(WrapperModel):
    def __init__(self, model: Model, protection: Protection) -> None:
        super().__init__(model)
        self._protection = protection

    async def request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        self._protection.refuse_unseen(tool.kind for tool in model_request_parameters.native_tools)
        response = await super().request(messages, model_settings, model_request_parameters)
        return await self._cleared(response, messages, model_request_parameters, streamed=False)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        parameters = model_request_parameters
        self._protection.refuse_unseen(tool.kind for tool in parameters.native_tools)
        async with super().request_stream(messages, model_settings, parameters, run_context) as stream:
            if not self._protection.holds_back:
                yield stream
                await self._cleared(stream.get(), messages, parameters, streamed=False)  # For guards that monitor.
                return
            async for _ in stream:
                pass
        response = await self._cleared(stream.get(), messages, parameters, streamed=True)
        yield CompletedStreamedResponse(
            response, model_request_parameters=stream.model_request_parameters, replay_events=True
        )

    async def _cleared(
        self,
        response: ai.ModelResponse,
        messages: Sequence[ai.ModelMessage],
        parameters: ModelRequestParameters,
        streamed: bool,
    ) -> ai.ModelResponse:
        said, outputs = _read_response(response), [tool.name for tool in parameters.output_tools]
        cleared = await self._protection.at(_read(messages)).clear_response(
            said,
            structured=parameters.output_object is not None,
            shown=[call.name for call in said.tool_calls if streamed],
            outputs=outputs,
        )
        calls, texts = iter(cleared.tool_calls), iter([cleared.content])
        parts: list[ai.ModelResponsePart] = []
        for part in response.parts:
            if isinstance(part, ai.ToolCallPart):
                arguments: Any = dict(next(calls).arguments)
                part = replace(part, args=arguments) if streamed or arguments != arguments_in(part.args) else part
            elif isinstance(part, ai.TextPart) and cleared.content != said.content:
                part = ai.TextPart(next(texts, ""))
            parts.append(part)
        return replace(response, parts=parts)


def _with_prompts(message: ai.ModelMessage, texts: Iterator[str]) -> ai.ModelMessage:
    if not isinstance(message, ai.ModelRequest):
        return message
    parts = [_with_text(part, next(texts)) if isinstance(part, ai.UserPromptPart) else part for part in message.parts]
    return message if parts == list(message.parts) else replace(message, parts=parts)


def _with_text(part: ai.UserPromptPart, text: str) -> ai.UserPromptPart:
    if text == _text_of(part):
        return part
    files = [each for each in part.content if not isinstance(each, str | ai.TextContent)]
    return replace(part, content=[text, *files] if files else text)


def _text_of(part: ai.UserPromptPart) -> str:
    items = [part.content] if isinstance(part.content, str) else part.content
    return "\n".join(e if isinstance(e, str) else e.content for e in items if isinstance(e, str | ai.TextContent))


def _read(messages: Sequence[ai.ModelMessage]) -> list[Message]:
    instructions = [each.instructions for each in messages if isinstance(each, ai.ModelRequest) and each.instructions]
    records = [Message("system", text) for text in instructions[-1:]]
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            records.append(_read_response(message))
            continue
        for part in message.parts:
            if isinstance(part, ai.SystemPromptPart):
                records.append(Message("system", part.content))
            elif isinstance(part, ai.UserPromptPart):
                records.append(Message("user", _text_of(part)))
            elif isinstance(part, ai.ToolReturnPart):
                text = part.model_response_str(wrap_if_error=False)
                records.append(Message("tool", text, tool_call_id=part.tool_call_id, failed=part.outcome != "success"))
    return records


def _read_response(response: ai.ModelResponse) -> Message:
    text = "".join(part.content for part in response.parts if isinstance(part, ai.TextPart))
    calls = tuple(ToolCall(c.tool_name, arguments_in(c.args), id=c.tool_call_id) for c in response.tool_calls)
    used = response.usage
    usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
    return Message("assistant", text, calls, model=response.model_name, usage=usage)


def _write(messages: Sequence[Message]) -> Iterator[ai.ModelMessage]:
    tools = {call.id: call.name for message in messages for call in message.tool_calls}
    for each in messages:
        if each.role == "user":
            yield ai.ModelRequest([ai.UserPromptPart(each.content)])
        elif each.role == "tool":
            result = ai.ToolReturnPart(tools[each.tool_call_id], each.content, each.tool_call_id)
            yield ai.ModelRequest([replace(result, outcome="failed") if each.failed else result])
        elif each.role == "assistant":
            calls = [ai.ToolCallPart(call.name, dict(call.arguments), call.id) for call in each.tool_calls]
            yield ai.ModelResponse([ai.TextPart(each.content), *calls] if each.content else calls)
