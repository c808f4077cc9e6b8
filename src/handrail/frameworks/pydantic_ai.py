"""Pydantic AI: a capability that guards an agent, and an agent as a target."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext, capture_run_messages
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

from handrail.core.conversation import Message, ToolCall, calls_in
from handrail.frameworks._arguments import arguments_in, refuse_withheld
from handrail.frameworks._protection import AgentCall, Protection
from handrail.frameworks._pydantic_messages import (
    read_messages,
    read_native_calls,
    read_response,
    with_prompts,
    write_messages,
)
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
            "capabilities": [ReinjectSystemPrompt(), _Transcriber(made), *options.get("capabilities", ())],
        }
        with capture_run_messages() as captured:
            try:
                result = await agent.run(asked.content, message_history=list(write_messages(earlier)), **settings)
            finally:
                _add_results(made, captured[-1:])  # The last results are sent to no model.
        if isinstance(result.output, DeferredToolRequests):
            raise RuntimeError("the run stopped for a deferred tool call, which a test cannot answer")
        if tool := result._output_tool_name:
            made[:] = with_output_as_reply(made, [tool], result.output)
        elif made[-1].role == "tool":  # A tool submitted the output.
            made[:] = with_output_as_reply(made, (), result.output)
        elif isinstance(result.output, str):  # An output function or validator may have changed it.
            made[-1] = replace(made[-1], content=result.output)

    return AgentTarget(run)


@dataclass
class _Transcriber(AbstractCapability[Any]):
    """Takes each message as it is made, since the agent may trim or compact its history."""

    made: list[Message]

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            self.made += [*read_native_calls(node.model_response), read_response(node.model_response)]
        elif isinstance(node, ModelRequestNode):
            _add_results(self.made, [node.request])
        return node


def _add_results(made: list[Message], messages: Sequence[ai.ModelMessage]) -> None:
    waiting = {call.id for call in calls_in(made) if call.result is None}
    made += [each for each in read_messages(messages) if each.role == "tool" and each.tool_call_id in waiting]


@dataclass
class _Execution:
    """One tool call among the hooks of all capabilities."""

    run_id: str | None
    stack: ExitStack
    admitted: AgentCall | None = None


@dataclass
class _Guarding(AbstractCapability[Any]):
    protection: Protection
    _execution: ContextVar[_Execution] = field(default_factory=lambda: ContextVar("handrail_execution"))

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # There it sees what the model and the tools really get.

    def get_wrapper_model(self, model: Model) -> Model:
        return _GuardedModel(model, self.protection)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history = read_messages(request_context.messages)
        cleared = await self.protection.at(history).clear_request(history)
        texts = iter([each.content for each in cleared if each.role == "user"])
        request_context.messages = [with_prompts(message, texts) for message in request_context.messages]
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
        try:
            with ExitStack() as stack:
                stack.callback(self._execution.reset, self._execution.set(execution := _Execution(ctx.run_id, stack)))
                try:
                    result = await handler(args)
                except (ApprovalRequired, CallDeferred, SkipToolExecution):
                    if execution.admitted:
                        execution.admitted.abandon()
                    raise
                except Exception as error:
                    if execution.admitted:
                        await execution.admitted.clear_error(error)
                    raise
                assert execution.admitted
                return await _delivered(execution.admitted, result)
        except Blocked as blocked:
            raise ToolFailed(blocked.message) from None

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """The call is decided here, since until now another capability could change its arguments."""
        execution, asked = self._execution.get(), _as_in_schema(args, tool_def)
        checkpoint = self.protection.at(read_messages(ctx.messages))
        guarded = execution.stack.enter_context(checkpoint.call(ToolCall(call.tool_name, asked, id=call.tool_call_id)))
        changes = await guarded.admit()
        execution.admitted = guarded
        if not changes:
            return args
        assert ctx.tool_manager and ctx.tool_manager.tools
        validator: Any = ctx.tool_manager.tools[call.tool_name].args_validator
        redacted = validator.validate_python(asked | changes, context=ctx.validation_context, by_name=True)
        return args | {name: redacted[name] for name in args if name in changes or name not in asked}

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        if (execution := self._execution.get(None)) and execution.run_id == ctx.run_id:
            self.protection.refuse_direct_reply("submit_output")
        return output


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
        self._refuse_unseen(model_request_parameters)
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
        self._refuse_unseen(parameters)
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

    async def batch_encode(self, request: Any) -> Any:
        raise NotImplementedError("The response to a batch would pass by the policy. Run a guarded agent unbatched.")

    def _refuse_unseen(self, parameters: ModelRequestParameters) -> None:
        self._protection.refuse_unseen(tool.kind for tool in parameters.native_tools)
        self._protection.refuse_unseen(tool.name for tool in parameters.function_tools if tool.kind == "external")

    async def _cleared(
        self,
        response: ai.ModelResponse,
        messages: Sequence[ai.ModelMessage],
        parameters: ModelRequestParameters,
        streamed: bool,
    ) -> ai.ModelResponse:
        said, outputs = read_response(response), [tool.name for tool in parameters.output_tools]
        cleared = await self._protection.at(read_messages(messages)).clear_response(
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
        details = response.provider_details
        if details and cleared != said:
            details = {key: value for key, value in details.items() if key != "logprobs"}
        return replace(response, parts=parts, provider_details=details)
