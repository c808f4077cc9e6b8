"""Pydantic AI: a capability that guards an agent, and an agent as a target."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext, capture_run_messages
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ReinjectSystemPrompt
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ContentFilterError, SkipToolExecution, ToolFailed
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.result import FinalResult
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import DeferredToolRequests, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from handrail.core.conversation import Message, Usage
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.frameworks.dumps import (
    DENIED,
    UNREADABLE,
    Dump,
    arguments_in,
    dump,
    labels,
    restored,
    withhold_unreadable,
)
from handrail.frameworks.protection import AgentCall, Checkpoint, Flow, Protection, refuse_withheld
from handrail.frameworks.replay import TICKET, is_item
from handrail.frameworks.targets import AgentTarget, transcript_of, with_output_as_reply
from handrail.policy.arguments import plain_data
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.policy.interception import aintercepted, interception, offer, under_way
from handrail.providers.draft import Draft
from handrail.providers.fields import FRAMEWORK_FIELDS
from handrail.providers.messages import drafts_of, read_message

__all__ = ["as_target", "protect"]

_NAMES = dict.fromkeys(FRAMEWORK_FIELDS) | {"tool_name": "name", "outcome": "status", "parts": "content"}
_BLOCKS: dict[Any, str] = {
    ai.TextPart | ai.TextContent: "text",
    ai.ThinkingPart: "thinking",
    ai.CompactionPart: "compaction",
    ai.ToolCallPart: "tool_call",
    ai.NativeToolCallPart: "server_tool_use",
    ai.NativeToolReturnPart: "tool_result",
    ai.CachePoint: "cachePoint",
    ai.ImageUrl | ai.BinaryImage: "image",
    ai.AudioUrl | ai.BinaryAudio | ai.SpeechPart: "audio",
    ai.FilePart | ai.FileUrl | ai.BinaryContent | ai.UploadedFile: "file",
}
"""The type by which the reader knows each of these."""
_ORIGIN = ("provider_name", "provider_url", "canonical_system", "pricing_provider", "timestamp")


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
                result = await agent.run(asked.content, message_history=list(_write(earlier)), **settings)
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
            self.made += transcript_of(_read_response(node.model_response)[1])
        elif isinstance(node, ModelRequestNode):
            _add_results(self.made, [node.request])
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if isinstance(final := getattr(result, "data", None), FinalResult) and final.tool_name:
            self.output_tools.append(final.tool_name)
        return result


def _add_results(made: list[Message], messages: Sequence[ai.ModelMessage]) -> None:
    waiting = {call.id for call in calls_in(made) if call.result is None}
    made += [each for each in _history(messages) if each.role == "tool" and each.tool_call_id in waiting]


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
        return _GuardedModel(model, self.protection)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        drafts, dumps = _read(request_context.messages)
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
                return self._trusted(call, await _delivered(execution.admitted, result))
        except Blocked as blocked:
            raise ToolFailed(self._trusted(call, blocked.message)) from None

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """The call is decided here, since until now another capability could change its arguments."""
        execution, asked = self._execution.get(), _as_in_schema(args, tool_def)
        checkpoint = self.protection.at(_history(ctx.messages))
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

    def _trusted(self, call: ai.ToolCallPart, result: Any) -> Any:
        value = result.return_value if isinstance(result, ai.ToolReturn) else result
        part = ai.ToolReturnPart(call.tool_name, value, call.tool_call_id)
        self.protection.trust(lambda: _read([ai.ModelRequest([part])])[0])
        return result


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
        response = await super().request(self._with_thoughts(messages), model_settings, model_request_parameters)
        return await _cleared(self._protection.at(_history(messages)), model_request_parameters, response)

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
        sent, checkpoint = self._with_thoughts(messages), self._protection.at(_history(messages))
        async with super().request_stream(sent, model_settings, parameters, run_context) as stream:
            if self._protection.holds_back:
                yield _ClearedStream(stream, Flow(checkpoint), partial(_cleared, checkpoint, parameters))
            else:
                yield stream
                await _cleared(checkpoint, parameters, stream.get())  # For guards that monitor.

    async def batch_encode(self, request: Any) -> Any:
        raise NotImplementedError("The response to a batch would pass by the policy. Run a guarded agent unbatched.")

    def _refuse_unseen(self, parameters: ModelRequestParameters) -> None:
        self._protection.refuse_unseen(tool.kind for tool in parameters.native_tools)
        self._protection.refuse_unseen(tool.name for tool in parameters.function_tools if tool.kind == "external")

    def _with_thoughts(self, messages: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
        return [
            replace(each, parts=self._protection.thoughts.put_back(ticket, each.parts))
            if isinstance(each, ai.ModelResponse) and (ticket := (each.metadata or {}).get(TICKET))
            else each
            for each in messages
        ]


async def _cleared(
    checkpoint: Checkpoint, parameters: ModelRequestParameters, response: ai.ModelResponse, flow: Flow | None = None
) -> ai.ModelResponse:
    (data, draft), outputs = _read_response(response), [tool.name for tool in parameters.output_tools]
    known = [] if flow else [tool.name for tool in parameters.function_tools]  # These are decided when made.
    ticket = await checkpoint.clear_response(
        draft,
        data["content"],
        flow,
        structured=parameters.output_object is not None,
        shown=[call.tool_name for call in response.tool_calls if call.tool_name not in known],
        outputs=outputs,
    )
    for block in data["content"]:
        if block["type"] == "tool_call" and block["name"] in outputs and DENIED in arguments_in(block["args"]):
            block["args"] = UNREADABLE  # As an object, it could pass for an output whose fields all have defaults.
    data["content"] = [each for each in data["content"] if each["type"] != "file" or "content" in each]
    cleared: ai.ModelResponse = data.restored()
    return replace(cleared, metadata=(cleared.metadata or {}) | ticket) if ticket else cleared


class _ClearedStream(CompletedStreamedResponse):
    """Its `response` has only labels until the whole is cleared."""

    def __init__(
        self,
        stream: StreamedResponse,
        flow: Flow,
        clear: Callable[[ai.ModelResponse, Flow], Awaitable[ai.ModelResponse]],
    ) -> None:
        known = labels(model_name=stream.model_name, provider_response_id=stream.provider_response_id)
        known |= {key: getattr(stream, key) for key in _ORIGIN}
        start = ai.ModelResponse([], state="incomplete", **known)
        super().__init__(start, model_request_parameters=stream.model_request_parameters)
        self._stream, self._flow, self._clear = stream, flow, clear
        self._shown: list[ai.ModelResponsePart] = []

    def get(self) -> ai.ModelResponse:
        response = super().get()
        if response.parts or response.state != "incomplete":
            return response
        state: Any = "interrupted" if self._stream.cancelled else "incomplete"
        return replace(response, parts=self._parts_manager.get_parts(), state=state)

    async def close_stream(self) -> None:
        await self._stream.cancel()

    async def _get_event_iterator(self) -> AsyncIterator[ai.ModelResponseStreamEvent]:
        async for event in self._cleared_events():
            self._parts_manager.apply_event(event)
            yield event

    async def _cleared_events(self) -> AsyncIterator[ai.ModelResponseStreamEvent]:
        starts: dict[int, object] = {}  # A part that starts again is another text.
        try:
            async for event in self._stream:
                self.response.usage = self._stream.usage
                match event:
                    case ai.PartStartEvent(index=index, part=ai.TextPart(piece)):
                        starts[index] = object()
                    case ai.PartDeltaEvent(index=index, delta=ai.TextPartDelta(piece)):
                        pass
                    case _:
                        continue
                for each in await self._take_text(index, starts.get(index), piece):
                    yield each
        finally:
            self.response.usage = self._stream.usage
        if not self._stream.cancelled:
            cleared = await self._clear(_with_thoughts_joined(self._stream.get()), self._flow)
            for each in self._rest(cleared.parts):
                yield each
            self.response = cleared

    async def _take_text(self, index: int, block: object, piece: str) -> list[ai.ModelResponseStreamEvent]:
        lead: list[Any] = []

        def read_lead() -> tuple[Draft, list[Any]]:
            lead.extend(map(_dump, self._stream.get().parts[:index]))
            read_message({"content": lead}, draft := Draft("assistant"))
            return draft, lead

        if not (text := await self._flow.add(block, piece, read_lead)):
            return []
        if self._shown:
            return [ai.PartDeltaEvent(index=len(self._shown) - 1, delta=ai.TextPartDelta(text))]
        own: Any = self._stream.get().parts[index]
        first = ai.TextPart(text, provider_name=own.provider_name, **labels(id=own.id))
        self._shown = [*(part for part in restored(lead) if not _may_grow(part)), first]
        return [ai.PartStartEvent(index=index, part=part) for index, part in enumerate(self._shown)]

    def _rest(self, parts: Sequence[ai.ModelResponsePart]) -> Iterator[ai.ModelResponseStreamEvent]:
        if self._shown:
            at, first = next(
                (at, part) for at, part in enumerate(parts) if isinstance(part, ai.TextPart) and part.content
            )
            text, details, cited = first.content.removeprefix(self._flow.shown), first.provider_details, first.citations
            if text or details or cited:
                more: Any = {
                    "provider_name": first.provider_name,
                    "provider_details": details,
                    "citations_delta": cited,
                }
                yield ai.PartDeltaEvent(index=len(self._shown) - 1, delta=ai.TextPartDelta(text, **more))
            parts = [*filter(_may_grow, parts[:at]), *parts[at + 1 :]]
        for index, part in enumerate(parts, len(self._shown)):
            yield ai.PartStartEvent(index=index, part=part)


def _may_grow(part: ai.ModelResponsePart) -> bool:
    """The reasoning of a chat completion can go on after its text has begun, even in the middle of a word."""
    return isinstance(part, ai.ThinkingPart) and not (part.signature or is_item(part.id))


def _with_thoughts_joined(response: ai.ModelResponse) -> ai.ModelResponse:
    """Where it does go on, Pydantic AI makes a new part of the rest."""
    parts: list[Any] = []
    first: dict[str, int] = {}
    for part in response.parts:
        at = len(parts)
        if isinstance(part, ai.ThinkingPart) and _may_grow(part) and part.id and not part.provider_details:
            at = first.setdefault(part.id, at)
        if at < len(parts):
            parts[at] = replace(parts[at], content=parts[at].content + cast(ai.ThinkingPart, part).content)
        else:
            parts.append(part)
    return replace(response, parts=parts)


def _dump(value: Any) -> Any:
    if isinstance(value, str) or (not type(value).__module__.startswith("pydantic_ai.") and not _kind(value)):
        return dump(value, _dump)
    kind = _kind(value) or getattr(value, "part_kind", type(value).__name__)
    data = Dump(value, _NAMES | ({"content": "text"} if kind == "text" else {}), _dump, type=kind)
    if kind == "tool_call":
        withhold_unreadable(data, "args")
    return data


def _kind(value: object) -> str | None:
    return next((kind for types, kind in _BLOCKS.items() if isinstance(value, types)), None)


def _read_response(response: ai.ModelResponse) -> tuple[Dump, Draft]:
    data, used = Dump(response, _NAMES | {"finish_reason": None}, _dump), response.usage
    draft = Draft("assistant", model=response.model_name)
    draft.usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
    details = data.pop("provider_details")
    read_message(data, draft)
    data["provider_details"], details = details, details or {}
    draft.refusal = bool(details.get("refusal")) and not response.text
    if draft.refusal:
        draft.add_text(details, "refusal")
    draft.add_rest(details, ["refusal"] * draft.refusal)
    # Pydantic AI has no word for a finish reason that it does not know, and calls a refusal filtered.
    draft.ends((None if draft.refusal else response.finish_reason) or details.get("finish_reason"))
    draft.ends(response.state)
    return data, draft


def _read(messages: Iterable[ai.ModelMessage]) -> tuple[list[Draft], list[Dump]]:
    """The conversation, and the parts of its requests that editing those drafts changes."""
    drafts, dumps, instructions = list[Draft](), list[Dump](), ""
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            drafts.append(_read_response(message)[1])
            continue
        instructions = message.instructions or instructions
        for data in filter(None, map(_dump_request_part, message.parts)):
            drafts += drafts_of(data)
            dumps.append(data)
    return (drafts_of({"role": "system", "content": instructions}) if instructions else []) + drafts, dumps


def _dump_request_part(part: ai.ModelRequestPart) -> Dump | None:
    """None where the framework or the application speaks, and neither a user nor a tool."""
    if isinstance(part, ai.ToolReturnPart):
        text = part.model_response_str(wrap_if_error=False)
        return Dump(part, _NAMES, _dump, role="tool", content=[text, *part.files] if part.files else text)
    if isinstance(part, ai.RetryPromptPart) and part.tool_name:
        return Dump(part, _NAMES, _dump, role="tool", is_error=True)
    if isinstance(part, ai.SpeechPart):
        return Dump(part, _NAMES | {"transcript": "content", "speaker": "role"}, _dump)
    if isinstance(part, ai.SystemPromptPart | ai.UserPromptPart):
        return Dump(part, _NAMES, _dump, role="user" if isinstance(part, ai.UserPromptPart) else "system")
    return None


def _history(messages: Iterable[ai.ModelMessage]) -> list[Message]:
    return [draft.message() for draft in _read(messages)[0]]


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
