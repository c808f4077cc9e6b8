"""Pydantic AI: a capability that guards an agent, and an agent as a target."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext, capture_run_messages
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ReinjectSystemPrompt
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ContentFilterError, SkipToolExecution, ToolFailed
from pydantic_ai.models import (
    Model,
    ModelRequestContext,
)
from pydantic_ai.result import FinalResult
from pydantic_ai.tools import DeferredToolRequests, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from handrail.core.conversation import Message
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.frameworks.dumps import (
    arguments_in,
    restored,
)
from handrail.frameworks.protection import AgentCall, Protection, refuse_withheld
from handrail.frameworks.pydantic_messages import (
    dump_result,
    history_of,
    read_conversation,
    read_response,
    write_messages,
)
from handrail.frameworks.pydantic_model import GuardedModel
from handrail.frameworks.targets import AgentTarget, transcript_of, with_output_as_reply
from handrail.policy.arguments import plain_data
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.policy.interception import aintercepted, interception, offer, under_way
from handrail.providers.messages import drafts_of

__all__ = ["as_target", "protect"]


def protect(guard: Guard) -> AbstractCapability[Any]:
    """The capability that puts a guard on an agent's input, output and tools: `Agent(capabilities=[...])`.

    Args:
        guard: The policy, with its approver and receipts.
    """
    return _Guarding(Protection(guard))


def as_target(agent: AbstractAgent[Any, Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target.

    Args:
        agent: The agent under test, with or without a guard.
        options: They go to `agent.run`, such as `deps`.
    """

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
        (*earlier, asked), transcriber = messages, _Transcriber(made)
        settings: dict[str, Any] = {
            "instructions": [each.content for each in earlier if each.role == "system"] or None,
            **options,
            # Given a history, an agent would otherwise leave out its own system prompt.
            "capabilities": [ReinjectSystemPrompt(), transcriber, *options.get("capabilities", ())],
        }
        with capture_run_messages() as captured:
            try:
                result = await agent.run(asked.content, message_history=list(write_messages(earlier)), **settings)
            except ContentFilterError:
                if made and made[-1].refusal:
                    return
                raise
            finally:
                _add_results(made, captured[-1:])  # The last results are sent to no model.
        if isinstance(result.output, DeferredToolRequests):
            raise RuntimeError("the run stopped for a deferred tool call, which a test cannot answer")
        if transcriber.output_tools:
            made[:] = with_output_as_reply(made, transcriber.output_tools, result.output)
        elif made[-1].role == "tool":  # A tool submitted the output.
            made[:] = with_output_as_reply(made, (), result.output)
        elif isinstance(result.output, str):  # An output function or validator may have changed it.
            made[-1] = made[-1].with_content(result.output)

    return AgentTarget(run)


class _Intercepted(WrapperToolset[Any]):
    """The tools as a test shows them to the agent."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        for name, tool in (tools := await super().get_tools(ctx)).items():
            offer(name, tool.tool_def.parameters_json_schema.get("properties", ()))
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = ToolCall(name, _as_in_schema(tool_args, tool.tool_def))
        return await aintercepted(call, partial(self.wrapped.call_tool, name, tool_args, ctx, tool))


class _Intercepting(AbstractCapability[Any]):
    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _Intercepted(toolset) if interception() or under_way else None


@dataclass
class _Transcriber(_Intercepting):
    """Takes each message as it is made, since the agent may trim or compact its history."""

    made: list[Message]
    output_tools: list[str] = field(default_factory=list)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, CallToolsNode):
            self.made += transcript_of(read_response(node.model_response)[1])
        elif isinstance(node, ModelRequestNode):
            _add_results(self.made, [node.request])
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if isinstance(final := getattr(result, "data", None), FinalResult) and final.tool_name:
            self.output_tools.append(final.tool_name)
        return result


def _add_results(made: list[Message], messages: Sequence[ai.ModelMessage]) -> None:
    waiting = {call.id for call in calls_in(made) if call.result is None}
    made += [each for each in history_of(messages) if each.role == "tool" and each.tool_call_id in waiting]


@dataclass
class _Execution:
    """One tool call among the hooks of all capabilities."""

    run_id: str | None
    stack: ExitStack
    admitted: AgentCall | None = None


@dataclass
class _Guarding(_Intercepting):
    protection: Protection
    _execution: ContextVar[_Execution] = field(default_factory=lambda: ContextVar("handrail_execution"))

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # There it sees what the model and the tools really get.

    def get_wrapper_model(self, model: Model) -> Model:
        return GuardedModel(model, self.protection)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        drafts, dumps = read_conversation(request_context.messages)
        await self.protection.at([draft.message() for draft in drafts]).clear_request(drafts)
        edited = {id(each.origin): new for each in dumps if (new := each.restored()) is not each.origin}
        request_context.messages = [
            replace(message, parts=[edited.get(id(part), part) for part in message.parts])
            if isinstance(message, ai.ModelRequest) and edited.keys() & map(id, message.parts)
            else message
            for message in request_context.messages
        ]
        return request_context

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: str | dict[str, Any]
    ) -> str | dict[str, Any]:
        try:
            refuse_withheld(arguments_in(args))
        except Blocked as blocked:
            raise ToolFailed(self._trusted(call, blocked.message)) from None
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        try:
            with ExitStack() as stack:
                stack.callback(self._execution.reset, self._execution.set(execution := _Execution(ctx.run_id, stack)))
                try:
                    result = await handler(args)
                except (ApprovalRequired, CallDeferred, ContentFilterError, SkipToolExecution) as pause:
                    if execution.admitted:
                        execution.admitted.pause(repeats=isinstance(pause, ApprovalRequired))
                    raise
                except Exception as error:
                    if execution.admitted:
                        await execution.admitted.clear_error(error)
                    raise
                assert execution.admitted
                return self._trusted(call, await self._delivered(execution.admitted, call, result))
        except Blocked as blocked:
            raise ToolFailed(self._trusted(call, blocked.message)) from None

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """The call is decided here, since until now another capability could change its arguments."""
        execution, asked = self._execution.get(), _as_in_schema(args, tool_def)
        checkpoint = self.protection.at(history_of(ctx.messages))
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

    async def _delivered(self, guarded: AgentCall, call: ai.ToolCallPart, result: Any) -> Any:
        """Guards read it as the model will: data as Pydantic AI writes it, and files as files."""
        given = result if isinstance(result, ai.ToolReturn) else ai.ToolReturn(result)
        if isinstance(given.return_value, Iterator) or not self.protection.reads_results_of(call.tool_name):
            cleared = await guarded.deliver(given.return_value)
            return result if cleared is given.return_value else cleared
        part = ai.ToolReturnPart(call.tool_name, given.return_value, call.tool_call_id)
        more = [given.content] if isinstance(given.content, str) else given.content or ()
        if not await guarded.deliver_blocks(drafts_of(data := dump_result(part, more))[-1]):
            return result
        cleared = restored(data["content"])
        if isinstance(cleared, str) and not isinstance(given.return_value, str):
            with suppress(ValueError):
                cleared = json.loads(cleared)
        return replace(result, return_value=cleared, content=None) if given is result else cleared

    def _trusted(self, call: ai.ToolCallPart, result: Any) -> Any:
        value = result.return_value if isinstance(result, ai.ToolReturn) else result
        part = ai.ToolReturnPart(call.tool_name, value, call.tool_call_id)
        self.protection.trust(lambda: read_conversation([ai.ModelRequest([part])])[0])
        return result


def _as_in_schema(args: dict[str, Any], tool: ToolDefinition) -> dict[str, Any]:
    """Where a tool's one parameter is an object, the model is offered that object's fields as the arguments."""
    given, offered = plain_data(args), tool.parameters_json_schema.get("properties")
    if offered and len(given) == 1 and not given.keys() & offered.keys():
        (only,) = given.values()
        return only if isinstance(only, dict) else given
    return given
