"""The OpenAI Agents SDK: a guard on an agent, and an agent as a target."""

import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    ModelRefusalError,
    ModelResponse,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    ToolOriginType,
    default_tool_error_function,
)
from agents.tool import (
    get_function_tool_origin,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from handrail.core.conversation import Message, Usage
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.core.text import as_text
from handrail.frameworks.dumps import arguments_in
from handrail.frameworks.openai_items import (
    FAILED,
    dump_item,
    dump_result,
    items_of,
    read_items,
    read_output,
    result_in,
)
from handrail.frameworks.openai_model import GuardedModel, StepTool
from handrail.frameworks.protection import AgentCall, Protection
from handrail.frameworks.targets import AgentTarget, transcript_of
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.policy.interception import aintercepted, interception, offer

__all__ = ["as_target", "protect"]

A = TypeVar("A", bound=Agent[Any])

_RAISED = "_handrail_raised"
_OF_GUARDED_AGENT = "_handrail_of_guarded_agent"
_config: ContextVar[RunConfig | None] = ContextVar("handrail_run_config", default=None)
_finish_reasons: ContextVar[list[object] | None] = ContextVar("handrail_finish_reasons", default=None)


def protect(guard: Guard, agent: A) -> A:
    """Puts a guard on this very agent's input, output and tools, and on the agents that are in its `handoffs`.

    Args:
        guard: The policy, with its approver and receipts.
        agent: It is changed in place, and returned.
    """
    protection = Protection(guard)
    if isinstance(agent, _Guarded) and not agent.inherits and agent.protection.guard is not guard:
        raise ValueError(f'The agent "{agent.name}" has a guard already.')
    _put(protection, agent, inherits=False)
    return agent


def as_target(agent: Agent[Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target.

    Args:
        agent: The agent under test, with or without a guard.
        options: They go to `Runner.run`. Without a `run_config`, nothing is traced.
    """

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
        settings: dict[str, Any] = options | {"run_config": _noting_config(options.get("run_config"))}
        token = _finish_reasons.set([])
        _intercept_tools(agent)
        try:
            result = await Runner.run(agent, items_of(messages), hooks=_Transcriber(made), **settings)
        except ModelRefusalError:
            if made and made[-1].refusal:
                return
            raise
        finally:
            _finish_reasons.reset(token)
        if result.interruptions:
            raise RuntimeError("the run stopped for the SDK's own approval, which a test cannot give")
        if made[-1].role == "tool":
            made.append(Message("assistant", as_text(result.final_output), usage=Usage(0, 0)))

    return AgentTarget(run)


class _Guarded(Agent[Any]):
    """Mixed into an agent's class, so that its clones are guarded too."""

    protection: ClassVar[Protection]
    inherits: ClassVar[bool]
    """Its guard is that of an agent which passes work to it."""

    @property
    def model(self) -> Any:
        return GuardedModel(vars(self)["model"], self, self.protection, _config.get())

    @model.setter
    def model(self, model: Any) -> None:
        vars(self)["model"] = model.chosen if isinstance(model, GuardedModel) else model

    def as_tool(self, *args: Any, **kwargs: Any) -> FunctionTool:
        setattr(tool := super().as_tool(*args, **kwargs), _OF_GUARDED_AGENT, True)
        return tool

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        """The SDK calls it after `get_all_tools`, and only where it is about to ask a model."""
        if (config := _config.get()) is None:
            raise RuntimeError(
                "Handrail cannot tell which model this version of the Agents SDK will ask. "
                "Install openai-agents 0.28, or point the model's client at `handrail serve`."
            )
        if config.model is not None:
            raise NotImplementedError(
                f'RunConfig\'s model would take the place of the guarded model of "{self.name}". '
                "Give it to the agent instead, as in agent.clone(model=...)."
            )
        return await super().get_system_prompt(run_context)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Any]:
        """The SDK calls it at each step, so it has the MCP servers' tools and whatever was added since `protect`."""
        _config.set(_config_of_caller())
        tools = await super().get_all_tools(run_context)
        _extend_to_handoffs(self)
        _require_guarded_agents(tools)
        _note_mcp_errors(self)
        self.protection.refuse_unseen(tool.name for tool in tools if not isinstance(tool, FunctionTool))
        if self.tool_use_behavior != "run_llm_again":
            self.protection.refuse_direct_reply("this tool_use_behavior")
        return [_guarded_tool(tool, self.protection) if isinstance(tool, FunctionTool) else tool for tool in tools]


def _config_of_caller() -> RunConfig | None:
    """No hook is told of it, and without it a run could go to a model that has no guard, or to the wrong provider."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("agents."):
            for value in frame.f_locals.values():
                if isinstance(value, RunConfig):
                    return value
    return None


def _put(protection: Protection, agent: Agent[Any], *, inherits: bool) -> None:
    kind = type(agent)
    bases = (_Guarded,) if kind is Agent else (kind,) if issubclass(kind, _Guarded) else (_Guarded, kind)
    agent.__class__ = type(kind.__name__, bases, {"protection": protection, "inherits": inherits})
    _extend_to_handoffs(cast(_Guarded, agent))


def _extend(protection: Protection, agent: Agent[Any]) -> None:
    if not isinstance(agent, _Guarded):
        _put(protection, agent, inherits=True)
    elif agent.inherits and agent.protection.guard is not protection.guard:
        raise ValueError(f'The agent "{agent.name}" gets work from agents with different guards. Protect it first.')


def _extend_to_handoffs(agent: _Guarded) -> None:
    for helper in agent.handoffs:
        if isinstance(helper, Agent):
            _extend(agent.protection, helper)
    if any(map(_is_unchecked, agent.handoffs)):
        agent.handoffs = [_checked(each) if _is_unchecked(each) else each for each in agent.handoffs]


def _is_unchecked(handoff: object) -> bool:
    return isinstance(handoff, Handoff) and not isinstance(handoff.on_invoke_handoff, _CheckedHandoff)


def _checked(handoff: Any) -> Any:
    (checked := copy(handoff)).on_invoke_handoff = _CheckedHandoff(handoff.on_invoke_handoff)
    return checked


@dataclass(frozen=True)
class _CheckedHandoff:
    """A `Handoff` shows its agent only now. To guard it now would be too late for a run resumed in a new process."""

    invoke: Any

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        if not isinstance(agent := await self.invoke(context, arguments), _Guarded):
            raise NotImplementedError(
                f'A guarded agent hands off to "{agent.name}", which has no guard. '
                "Write handoff(protect(guard, agent))."
            )
        return agent


def _require_guarded_agents(tools: Iterable[Any]) -> None:
    for tool in tools:
        origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
        if origin and origin.type is ToolOriginType.AGENT_AS_TOOL and not hasattr(tool, _OF_GUARDED_AGENT):
            raise NotImplementedError(
                f'The tool "{tool.name}" was made from "{origin.agent_name}" while that agent had no guard. '
                "Write protect(guard, agent).as_tool(...)."
            )


def _intercept_tools(agent: Agent[Any]) -> None:
    """For a test of an agent that has no guard. No hook can keep a call from its tool."""

    async def get_all_tools(context: RunContextWrapper[Any]) -> list[Any]:
        tools = await type(agent).get_all_tools(agent, context)
        is_tested = interception() and not isinstance(agent, _Guarded)
        return [_intercepted_tool(tool) if is_tested and isinstance(tool, FunctionTool) else tool for tool in tools]

    if interception():
        vars(agent)["get_all_tools"] = get_all_tools


def _intercepted_tool(tool: FunctionTool) -> FunctionTool:
    offer(tool.name, tool.params_json_schema.get("properties", ()))
    (outer := copy(tool)).on_invoke_tool = partial(_invoke, copy(tool))
    return outer


async def _invoke(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
    _note_errors(tool, context)
    call = ToolCall(tool.name, arguments_in(arguments))
    return await aintercepted(call, partial(tool.on_invoke_tool, context, arguments))


def _guarded_tool(tool: FunctionTool, protection: Protection) -> FunctionTool:
    offer(tool.name, tool.params_json_schema.get("properties", ()))
    (guarded := copy(tool)).on_invoke_tool = _GuardedInvoker(copy(tool), protection)
    return guarded


@dataclass
class _GuardedInvoker(StepTool):
    tool: FunctionTool
    protection: Protection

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
                result = await guarded.make(_invoke(self.tool, context, arguments))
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
    if isinstance(output := item["output"], str):
        return output
    return [block | {"type": block["type"].removeprefix("input_")} for block in output] or ""


@dataclass(frozen=True)
class _NotingErrors:
    """The SDK turns a tool's exception into an ordinary result, with a function that the tool may bring."""

    describe: Any

    async def __call__(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        setattr(context, _RAISED, True)
        return await text if inspect.isawaitable(text := self.describe(context, error)) else text


def _note_errors(tool: FunctionTool, context: ToolContext[Any]) -> None:
    describe = resolve_function_tool_failure_error_function(tool)
    if describe not in (None, default_tool_error_function) and not isinstance(describe, _NotingErrors):
        set_function_tool_failure_error_function(tool, _NotingErrors(describe))
    if context.run_config and (word := context.run_config.tool_error_formatter):

        def note(error: Any) -> Any:
            if error.run_context is context and error.kind == "tool_exception":
                setattr(context, _RAISED, True)
            return word(error)

        context.run_config = copy(context.run_config)
        context.run_config.tool_error_formatter = note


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
    is_default = isinstance(result, str) and result == default_tool_error_function(context, Exception())
    return is_default or hasattr(context, _RAISED)


@dataclass(frozen=True)
class _NotingFinishReasons:
    fetch: Callable[..., Any]

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        completion = await self.fetch(*args, **kwargs)
        if (reasons := _finish_reasons.get()) is not None:
            reasons += [choice.finish_reason for choice in (getattr(completion, "choices", None) or ())[:1]]
        return completion


def _note_finish_reasons(model: Any) -> None:
    """The SDK's models for chat completions call every reply completed. Nothing public says that one was cut off."""
    model = model.chosen if isinstance(model, GuardedModel) else model
    fetch = None if isinstance(model, OpenAIResponsesModel) else getattr(model, "_fetch_response", None)
    if fetch and not isinstance(fetch, _NotingFinishReasons):
        model._fetch_response = _NotingFinishReasons(fetch)


@dataclass
class _NotingProvider(ModelProvider):
    provider: ModelProvider

    def get_model(self, model_name: str | None) -> Model:
        _note_finish_reasons(model := self.provider.get_model(model_name))
        return model


def _noting_config(given: Any) -> RunConfig:
    config = copy(given) if isinstance(given, RunConfig) else RunConfig(**given or {"tracing_disabled": True})
    config.model_provider = _NotingProvider(config.model_provider)
    _note_finish_reasons(config.model)
    return config


class _Transcriber(RunHooks[Any]):
    def __init__(self, made: list[Message]) -> None:
        self._made = made

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        _note_finish_reasons(agent.model)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        _intercept_tools(to_agent)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]) -> None:
        """Handoffs and rejected calls are answered with no tool being run."""
        (_finish_reasons.get() or []).clear()
        results = {each.call_id: result_in(each) for each in read_items(map(dump_item, input_items)) if each.call_id}
        self._made += [results[call.id] for call in calls_in(self._made) if call.result is None and call.id in results]

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        draft, used = read_output({"output": list(map(dump_item, response.output))}), response.usage
        draft.usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
        for reason in _finish_reasons.get() or ():
            draft.ends(reason)
        self._made += transcript_of(draft)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        if isinstance(tool, FunctionTool):
            _note_errors(tool, context)
        _note_mcp_errors(agent)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if isinstance(tool, FunctionTool):
            message = _result_of(context, result)
            self._made.append(replace(message, failed=message.failed or _has_raised(context, result)))
