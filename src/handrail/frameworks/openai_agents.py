"""The OpenAI Agents SDK: a guard on an agent, and an agent as a target."""

import inspect
import json
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar, cast

from agents import Agent, FunctionTool, Handoff, Model, ModelResponse, RunConfig, RunContextWrapper, RunHooks, Runner
from agents import tool as sdk_tools
from agents.exceptions import ModelRefusalError
from agents.tool_context import ToolContext

from handrail.core.conversation import Message, Usage
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.core.text import as_text
from handrail.frameworks.dumps import Dump, arguments_in, restored
from handrail.frameworks.openai_items import (
    FAILED,
    dump_item,
    dump_result,
    events_for,
    is_spelled_by,
    read_items,
    read_output,
    result_in,
    write_items,
)
from handrail.frameworks.openai_loop import (
    FINISH_REASON,
    Intercepted,
    ModelWrapper,
    intercept_models,
    refuse_version,
    require_in_place,
)
from handrail.frameworks.protection import AgentCall, Checkpoint, Protection
from handrail.frameworks.targets import AgentTarget, transcript_of
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.providers.draft import Draft
from handrail.providers.fields import SETTINGS

__all__ = ["as_target", "protect"]

A = TypeVar("A", bound=Agent[Any])

_RAISED = "_handrail_raised"
_NOTICES = ("response.created", "response.incomplete", "response.failed", "error", "response.error")
"""The events that do not wait for the whole response."""


def protect(guard: Guard, agent: A) -> A:
    """Puts a guard on this very agent's input, output and tools, and on the agents that it passes work to.

    Args:
        guard: The policy, with its approver and receipts.
        agent: It is changed in place, and returned.
    """
    protection = Protection(guard)
    if isinstance(agent, _Guarded) and not agent.inherits and agent.protection.guard is not guard:
        raise ValueError(f'The agent "{agent.name}" has a guard already.')
    intercept_models()
    _put(protection, agent, inherits=False)
    return agent


def as_target(agent: Agent[Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target.

    Args:
        agent: The agent under test, with or without a guard.
        options: They go to `Runner.run`. Without a `run_config`, nothing is traced.
    """
    intercept_models()

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
        settings: dict[str, Any] = {"run_config": RunConfig(tracing_disabled=True), **options}
        require_in_place()
        try:
            result = await Runner.run(agent, list(write_items(messages)), hooks=_Transcriber(made), **settings)
        except ModelRefusalError:
            if made and made[-1].refusal:
                return
            raise
        if result.interruptions:
            raise RuntimeError("the run stopped for the SDK's own approval, which a test cannot give")
        if made[-1].role == "tool":
            made.append(Message("assistant", as_text(result.final_output), usage=Usage(0, 0)))

    return AgentTarget(run)


class _Guarded(Intercepted):
    """Mixed into an agent's class, so that its clones are guarded too."""

    protection: ClassVar[Protection]
    inherits: ClassVar[bool]
    """Its guard is that of an agent which passes work to it."""

    def wrap_model(self, model: Model, run_config: RunConfig) -> Model:
        return cast(Model, _GuardedModel(model, self.protection, run_config))

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        require_in_place()  # Here too, for an SDK that no longer calls `get_all_tools`.
        return await super().get_system_prompt(run_context)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Any]:
        """The SDK calls it at each step, so it has the MCP servers' tools and whatever was added since `protect`."""
        require_in_place()
        tools = await super().get_all_tools(run_context)
        _extend_to_helpers(self, tools)
        _note_mcp_errors(self)
        self.protection.refuse_unseen(tool.name for tool in tools if not isinstance(tool, FunctionTool))
        if self.tool_use_behavior != "run_llm_again":
            self.protection.refuse_direct_reply("this tool_use_behavior")
        return [_guarded_tool(tool, self.protection) if isinstance(tool, FunctionTool) else tool for tool in tools]


def _put(protection: Protection, agent: Agent[Any], *, inherits: bool) -> None:
    kind = type(agent)
    bases = (_Guarded,) if kind is Agent else (kind,) if issubclass(kind, _Guarded) else (_Guarded, kind)
    agent.__class__ = type(kind.__name__, bases, {"protection": protection, "inherits": inherits})
    _extend_to_helpers(cast(_Guarded, agent), agent.tools)


def _extend(protection: Protection, agent: Agent[Any]) -> None:
    if not isinstance(agent, _Guarded):
        _put(protection, agent, inherits=True)
    elif agent.inherits and agent.protection.guard is not protection.guard:
        raise ValueError(f'The agent "{agent.name}" gets work from agents with different guards. Protect it first.')


def _extend_to_helpers(agent: _Guarded, tools: Iterable[Any]) -> None:
    for helper in (*agent.handoffs, *(getattr(tool, "_agent_instance", None) for tool in tools)):
        if isinstance(helper, Agent):
            _extend(agent.protection, helper)
        elif isinstance(helper, Handoff):
            # A run that is resumed after the handoff goes straight to its agent.
            if helper._agent_ref and (known := helper._agent_ref()):
                _extend(agent.protection, cast(Agent[Any], known))
            if not isinstance(helper.on_invoke_handoff, _GuardedHandoff):
                helper.on_invoke_handoff = _GuardedHandoff(helper.on_invoke_handoff, agent.protection)


@dataclass(frozen=True)
class _GuardedHandoff:
    """A handoff that is built by hand chooses its agent when it is made."""

    invoke: Any
    protection: Protection

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        _extend(self.protection, agent := await self.invoke(context, arguments))
        return agent


def _guarded_tool(tool: FunctionTool, protection: Protection) -> FunctionTool:
    guarded, inner = copy(tool), copy(tool)
    _note_errors(inner)
    guarded.on_invoke_tool = _GuardedInvoker(inner, protection)
    return guarded


@dataclass
class _GuardedInvoker:
    """Serves one step of one run. The model's wrapper gives it that step's history."""

    tool: FunctionTool
    protection: Protection
    history: Sequence[Message] | None = None

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        result = await self._invoke(context, arguments)
        self.protection.trust(lambda: read_items([dump_result(context.tool_call_id, result)]))
        return result

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        call = ToolCall(self.tool.name, arguments_in(arguments), id=context.tool_call_id)
        try:
            with self.protection.at(self.history).call(call) as guarded:
                if changes := await guarded.admit():
                    arguments = context.tool_arguments = json.dumps({**call.arguments, **changes})
                result = await guarded.make(self.tool.on_invoke_tool(context, arguments))
                failed = _has_raised(context, result)
                result = await _delivered(guarded, result, call.id, failed)
                return FAILED + _result_of(context, result).content if failed else result
        except Blocked as blocked:
            return FAILED + blocked.message


def _result_of(context: ToolContext[Any], result: object) -> Message:
    return result_in(*read_items([dump_result(context.tool_call_id, result, as_data=True)]))


async def _delivered(guarded: AgentCall, result: Any, call_id: str, failed: bool) -> Any:
    (draft,) = read_items([item := dump_result(call_id, result, as_data=True)])
    draft.failed = failed
    if not await guarded.deliver_blocks(draft):
        return result
    if isinstance(output := item["content"], str):
        return output
    return [block | {"type": block["type"].removeprefix("input_")} for block in output] or ""


@dataclass(frozen=True)
class _NotingErrors:
    """The SDK turns a tool's exception into an ordinary result, with a function that the tool may bring."""

    describe: Any

    async def __call__(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        setattr(context, _RAISED, True)
        return await text if inspect.isawaitable(text := self.describe(context, error)) else text


def _note_errors(tool: FunctionTool) -> None:
    describe = sdk_tools.resolve_function_tool_failure_error_function(tool)
    if describe not in (None, sdk_tools.default_tool_error_function) and not isinstance(describe, _NotingErrors):
        sdk_tools.set_function_tool_failure_error_function(tool, _NotingErrors(describe))


@dataclass(frozen=True)
class _NotingMcpErrors:
    """Only a server's extractor of custom data is told of a result's `isError`."""

    extract: Any

    def __call__(self, call: Any) -> Any:
        if call.is_error:
            setattr(call.run_context, _RAISED, True)
        return self.extract and self.extract(call)


def _note_mcp_errors(agent: Agent[Any]) -> None:
    for server in agent.mcp_servers:
        if not isinstance(extract := getattr(server, "custom_data_extractor", None), _NotingMcpErrors):
            server.custom_data_extractor = _NotingMcpErrors(extract)


def _has_raised(context: RunContextWrapper[Any], result: object) -> bool:
    noted = any(getattr(context, mark, False) for mark in (_RAISED, sdk_tools._DEFAULT_FAILURE_HANDLED_ATTR))
    return noted or (isinstance(result, str) and result == sdk_tools.default_tool_error_function(context, Exception()))


class _GuardedModel(ModelWrapper):
    def __init__(self, model: Model, protection: Protection, run_config: RunConfig) -> None:
        super().__init__(model)
        self._protection, self._run_config = protection, run_config

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request, checkpoint = await self._clear_request(args, kwargs)
        response = await self._model.get_response(**request)
        body = {"output": list(map(dump_item, response.output))}
        await self._clear_output(body, request, checkpoint, streamed=False)
        response.output = restored(body["output"])
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request, checkpoint = await self._clear_request(args, kwargs)
        holds, held = self._protection.holds_back, list[Any]()
        async with aclosing(cast(Any, self._model.stream_response(**request))) as events:
            async for event in events:
                if event.type == "response.completed":  # The SDK acts on it as soon as the stream ends.
                    done = [each.item for each in held if each.type == "response.output_item.done"]
                    event.response.output = output = event.response.output or done
                    body = Dump(event.response)
                    body["output"] = list(map(dump_item, output))
                    await self._clear_output(body, request, checkpoint, streamed=holds)
                    event.response = body.restored()
                    if holds:
                        is_same = event.response.output == output and is_spelled_by(held, output)
                        for each in held if is_same else events_for(event):
                            yield each
                    yield event
                elif holds and event.type in _NOTICES:
                    yield await _cleared_notice(event, checkpoint)
                else:
                    held += [] if hasattr(event, "response") else [event]
                    if not holds:
                        yield event

    async def _clear_request(self, args: Any, kwargs: Any) -> tuple[dict[str, Any], Checkpoint]:
        request = dict(inspect.signature(Model.get_response).bind(self, *args, **kwargs).arguments)
        del request["self"]
        self._refuse_ways_around(request["tools"], request["handoffs"])
        items = [{"role": "user", "content": given}] if isinstance(given := request["input"], str) else given
        prompt = [{"role": "system", "content": text}] if (text := request["system_instructions"]) else []
        dumps = list(map(dump_item, items))
        drafts = read_items([*prompt, *dumps])
        is_whole = not (request["previous_response_id"] or request["conversation_id"])  # Or the server keeps the rest.
        checkpoint = self._protection.at([draft.message() for draft in drafts] if is_whole else None)
        checkpoint = await checkpoint.clear_request(drafts)
        return request | {"input": restored(dumps)}, checkpoint

    def _refuse_ways_around(self, tools: Sequence[Any], handoffs: Sequence[Handoff]) -> None:
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        if not all(isinstance(tool.on_invoke_tool, _GuardedInvoker) for tool in functions):
            refuse_version("gets its tools in another way")
        for nests in (each.nest_handoff_history for each in handoffs):
            if self._run_config.nest_handoff_history if nests is None else nests:
                self._protection.refuse_quoted_input("nest_handoff_history")

    async def _clear_output(
        self, body: dict[str, Any], request: Mapping[str, Any], checkpoint: Checkpoint, streamed: bool
    ) -> None:
        draft, schema = read_output(body), request["output_schema"]
        handoffs = [each.tool_name for each in request["handoffs"]]
        await checkpoint.clear_response(
            draft,
            structured=bool(schema and not schema.is_plain_text()),
            shown=[call.name for call in draft.message().tool_calls if streamed and call.name not in handoffs],
        )
        history = None if checkpoint.history is None else [*checkpoint.history, read_output(body).message()]
        for tool in request["tools"]:
            if isinstance(tool, FunctionTool):
                cast(_GuardedInvoker, tool.on_invoke_tool).history = history


async def _cleared_notice(event: Any, checkpoint: Checkpoint) -> Any:
    """It has none of an unfinished response's output. An error may quote what the model generated."""
    notice = Dump(event)
    response = notice.get("response") or {}
    response["output"] = []
    (draft := Draft("assistant")).add_rest(notice, ("response",))
    draft.add_rest(response, SETTINGS)
    await checkpoint.clear_response(draft)
    return notice.restored()


class _Transcriber(RunHooks[Any]):
    def __init__(self, made: list[Message]) -> None:
        self._made = made

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]) -> None:
        """Handoffs and rejected calls are answered with no tool being run."""
        results = {each.call_id: result_in(each) for each in read_items(map(dump_item, input_items)) if each.call_id}
        self._made += [results[call.id] for call in calls_in(self._made) if call.result is None and call.id in results]

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        draft, used = read_output({"output": list(map(dump_item, response.output))}), response.usage
        draft.usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
        draft.ends(getattr(response, FINISH_REASON, None))
        self._made += transcript_of(draft)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        if isinstance(tool, FunctionTool):
            _note_errors(tool)
        _note_mcp_errors(agent)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if isinstance(tool, FunctionTool):
            message = _result_of(context, result)
            self._made.append(replace(message, failed=message.failed or _has_raised(context, result)))
