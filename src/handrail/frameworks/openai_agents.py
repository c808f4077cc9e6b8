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
from agents.tool_context import ToolContext

from handrail.core.conversation import Message, ToolCall, Usage, calls_in
from handrail.core.messages import as_text
from handrail.frameworks._arguments import DENIED, arguments_in
from handrail.frameworks._openai_items import (
    FAILED,
    events_for,
    read_items,
    read_other_calls,
    read_output,
    read_result,
    rewritten,
    with_text,
    write_items,
)
from handrail.frameworks._openai_loop import Intercepted, intercept_models, refuse_version, require_in_place
from handrail.frameworks._protection import Checkpoint, Protection
from handrail.frameworks._trials import AgentTarget
from handrail.guard import Blocked, Guard

__all__ = ["as_target", "protect"]

A = TypeVar("A", bound=Agent[Any])

_RAISED = "_handrail_raised"


def protect(guard: Guard, agent: A) -> A:
    """Puts a guard on this very agent's input, output and tools, and on the agents that it passes work to."""
    protection = Protection(guard)
    if isinstance(agent, _Guarded) and not agent.inherits and agent.protection.guard is not guard:
        raise ValueError(f'The agent "{agent.name}" has a guard already.')
    intercept_models()
    _put(protection, agent, inherits=False)
    return agent


def as_target(agent: Agent[Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target. `options` go to `Runner.run`. Without a `run_config`, nothing is traced."""

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
        settings: dict[str, Any] = {"run_config": RunConfig(tracing_disabled=True), **options}
        result = await Runner.run(agent, list(write_items(messages)), hooks=_Transcriber(made), **settings)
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
        call = ToolCall(self.tool.name, arguments_in(arguments), id=context.tool_call_id)
        try:
            with self.protection.at(self.history).call(call) as guarded:
                if changes := await guarded.admit():
                    arguments = context.tool_arguments = json.dumps({**call.arguments, **changes})
                try:
                    result = await self.tool.on_invoke_tool(context, arguments)
                except Exception as error:
                    await guarded.clear_error(error)
                    raise
                failed = _has_raised(context, result)
                result = await guarded.deliver(result, failed=failed)
                return f"{FAILED}{result}" if failed else result
        except Blocked as blocked:
            return FAILED + blocked.message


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


def _has_raised(context: RunContextWrapper[Any], result: object) -> bool:
    noted = any(getattr(context, mark, False) for mark in (_RAISED, sdk_tools._DEFAULT_FAILURE_HANDLED_ATTR))
    return noted or (isinstance(result, str) and result == sdk_tools.default_tool_error_function(context, Exception()))


class _GuardedModel:
    def __init__(self, model: Model, protection: Protection, run_config: RunConfig) -> None:
        self._model, self._protection, self._run_config = model, protection, run_config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request, checkpoint = await self._clear_request(args, kwargs)
        response = await self._model.get_response(**request)
        response.output = await self._clear_output(response.output, request, checkpoint, streamed=False)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request, checkpoint = await self._clear_request(args, kwargs)
        holds, held = self._protection.holds_back, []
        async with aclosing(cast(Any, self._model.stream_response(**request))) as events:
            async for event in events:
                held.append(event)
                if event.type == "response.completed":  # The SDK acts on it as soon as the stream ends.
                    done = [each.item for each in held if each.type == "response.output_item.done"]
                    output = event.response.output or done
                    event.response.output = await self._clear_output(output, request, checkpoint, streamed=holds)
                    if holds:
                        for each in held if event.response.output == output else events_for(event):
                            yield each
                if not holds or event.type in ("response.created", "error", "response.error"):
                    yield held.pop() if holds else event
                elif event.type in ("response.incomplete", "response.failed"):
                    event.response.output = []
                    yield event

    async def _clear_request(self, args: Any, kwargs: Any) -> tuple[dict[str, Any], Checkpoint]:
        request = dict(inspect.signature(Model.get_response).bind(self, *args, **kwargs).arguments)
        del request["self"]
        self._refuse_ways_around(request["tools"], request["handoffs"])
        items = [{"role": "user", "content": given}] if isinstance(given := request["input"], str) else given
        prompt = request["system_instructions"]
        messages = [*([Message("system", prompt)] if prompt else []), *read_items(items)]
        is_whole = not (request["previous_response_id"] or request["conversation_id"])  # Or the server keeps the rest.
        checkpoint = self._protection.at(messages if is_whole else None)
        cleared = await checkpoint.clear_request(messages)
        texts = iter([each.content for each in cleared if each.role == "user"])
        request["input"] = [with_text(item, next(texts)) if item.get("role") == "user" else item for item in items]
        return request, replace(checkpoint, history=cleared if is_whole else None)

    def _refuse_ways_around(self, tools: Sequence[Any], handoffs: Sequence[Handoff]) -> None:
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        if not all(isinstance(tool.on_invoke_tool, _GuardedInvoker) for tool in functions):
            refuse_version("gets its tools in another way")
        for nests in (each.nest_handoff_history for each in handoffs):
            if self._run_config.nest_handoff_history if nests is None else nests:
                self._protection.refuse_quoted_input("nest_handoff_history")

    async def _clear_output(
        self, output: list[Any], request: Mapping[str, Any], checkpoint: Checkpoint, streamed: bool
    ) -> list[Any]:
        said, schema = read_output(output), request["output_schema"]
        tools = [tool for tool in request["tools"] if isinstance(tool, FunctionTool)]
        handoffs = [each.tool_name for each in request["handoffs"]]
        cleared = await checkpoint.clear_response(
            said,
            structured=bool(schema and not schema.is_plain_text()),
            shown=[call.name for call in said.tool_calls if streamed and call.name not in handoffs],
        )
        for tool in tools:
            invoker = cast(_GuardedInvoker, tool.on_invoke_tool)
            invoker.history = None if checkpoint.history is None else [*checkpoint.history, cleared]
        unreadable = streamed and any(DENIED in call.arguments for call in said.tool_calls)
        return output if cleared == said and not unreadable else list(rewritten(output, cleared, said))


class _Transcriber(RunHooks[Any]):
    def __init__(self, made: list[Message]) -> None:
        self._made = made

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: list[Any]) -> None:
        """Handoffs and rejected calls are answered with no tool being run."""
        results = {each.tool_call_id: each for each in read_items(input_items) if each.role == "tool"}
        self._made += [results[call.id] for call in calls_in(self._made) if call.result is None and call.id in results]

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        used = response.usage
        usage = Usage(used.input_tokens, used.output_tokens) if used.total_tokens else None
        self._made += [*read_other_calls(response.output), replace(read_output(response.output), usage=usage)]

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        if isinstance(tool, FunctionTool):
            _note_errors(tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if isinstance(tool, FunctionTool):
            message = read_result(context.tool_call_id, result)
            self._made.append(replace(message, failed=message.failed or _has_raised(context, result)))
