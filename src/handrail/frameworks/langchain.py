"""LangChain and LangGraph: middleware that guards an agent, its parts for a graph built by hand, and a target."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import convert_to_messages
from langchain_core.runnables import Runnable
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from handrail.core.conversation import Message
from handrail.frameworks.langchain_messages import dump_message, history_of, read_dump, write_message
from handrail.frameworks.langchain_model import GuardedModel, from_guarded_model, run_by_provider
from handrail.frameworks.protection import AgentCall, Checkpoint, Protection
from handrail.frameworks.targets import AgentTarget, transcript_of, with_output_as_reply
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.policy.interception import aintercepted, intercepted, interception, offer
from handrail.providers.messages import read_tool_call

__all__ = ["Guarding", "as_target", "protect"]

Result = ToolMessage | Command[Any]


def protect(guard: Guard) -> "Guarding":
    """The middleware that puts a guard on an agent's input, output and tools. List it last in `create_agent`.

    Args:
        guard: The policy, with its approver and receipts.
    """
    return Guarding(Protection(guard))


def as_target(agent: Runnable[Any, Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target.

    Args:
        agent: A graph whose state has `messages`, with or without a guard.
        options: They go to `agent.astream`.
    """

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
        if interception():
            _intercept_tools(agent)
        given = list(map(write_message, messages))
        config = dict(options.get("config") or {})
        # Each turn brings its whole history, so a checkpointer must not add to it.
        config["configurable"] = {**config.get("configurable", {}), "thread_id": str(uuid4())}
        settings: dict[str, Any] = {**options, "config": config, "stream_mode": "values"}
        state: dict[str, Any] = {}
        seen: dict[str | None, BaseMessage] = {}
        try:
            async for state in agent.astream({"messages": given}, **settings):
                seen |= {each.id: each for each in state.get("messages", ())}  # Middleware may drop old ones.
        finally:
            old = {each.id for each in given}
            for each in seen.values():
                if each.id not in old and isinstance(each, AIMessage | ToolMessage):
                    made += transcript_of(read_dump(dump_message(each))[-1])
        if "__interrupt__" in state:
            raise RuntimeError("the graph stopped at an interrupt, which a test cannot answer")
        if (output := state.get("structured_response")) is not None and made[-1].role == "tool":
            last = next(each for each in reversed(made) if each.tool_calls)
            names = [call.name for call in last.tool_calls]
            made[:] = with_output_as_reply(made, {type(output).__name__} & {*names} or names[-1:], output)

    return AgentTarget(run)


def _intercept_tools(graph: Any) -> None:
    """A graph that is already compiled takes no more middleware, so a test stands in for each of its tools."""
    for node in [getattr(each, "bound", None) for each in getattr(graph, "nodes", {}).values()]:
        if not isinstance(node, ToolNode):
            _intercept_tools(node)
            continue
        for name, tool in node.tools_by_name.items():
            offer(name, tool.args)
            if "invoke" not in vars(tool):
                node.tools_by_name[name] = outer = copy(tool)
                vars(outer).update(invoke=partial(_invoke, intercepted, tool.invoke, tool.args))
                vars(outer).update(ainvoke=partial(_invoke, aintercepted, tool.ainvoke, tool.args))


def _invoke(through: Callable[..., Any], invoke: Callable[..., Any], asked: Any, call: Any, *more: Any) -> Any:
    """Beside the arguments that a model is `asked` for, the node has put in its state."""
    own = {name: value for name, value in call["args"].items() if name in asked}
    return _execute(through, call | {"args": own}, partial(invoke, call, *more))


def _execute(through: Callable[..., Any], asked: Any, tool: Callable[[], Any]) -> Any:
    call = read_tool_call(asked)
    return through(call, tool, partial(ToolMessage, tool_call_id=call.id, name=call.name))


class Guarding(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent`. A graph that is built by hand uses both `model` and `tool_node`."""

    def __init__(self, protection: Protection) -> None:
        self._protection = protection

    def model(self, model: BaseChatModel) -> BaseChatModel:
        """The model behind the input and output guards."""
        self._protection.refuse_unseen(run_by_provider(getattr(model, "kwargs", {}).get("tools")))
        return GuardedModel(inner=model, protection=self._protection, profile=model.profile)

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A `ToolNode` behind the tool guards and the permissions."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return from_guarded_model(handler(self._guarded(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return from_guarded_model(await handler(self._guarded(request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]) -> Result:
        checkpoint = self._before(request, blocking=True)
        finish = checkpoint.engine.finish
        try:
            with checkpoint.call(read_tool_call(request.tool_call)) as guarded:
                admitted = _changed(request, finish(guarded.admit()))
                try:
                    result = _execute(intercepted, admitted.tool_call, partial(handler, admitted))
                except GraphBubbleUp as pause:
                    guarded.pause(repeats=isinstance(pause, GraphInterrupt))
                    raise
                except Exception as error:
                    finish(guarded.clear_error(error))
                    raise
                delivered: Result = finish(self._delivered(guarded, result, request.tool_call["id"]))
                return delivered
        except Blocked as blocked:
            return self._failure(request, blocked)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        try:
            with self._before(request, blocking=False).call(read_tool_call(request.tool_call)) as guarded:
                admitted = _changed(request, await guarded.admit())
                work = _execute(aintercepted, admitted.tool_call, partial(handler, admitted))
                result = await guarded.make(work, GraphBubbleUp, repeated=(GraphInterrupt,))
                delivered: Result = await self._delivered(guarded, result, request.tool_call["id"])
                return delivered
        except Blocked as blocked:
            return self._failure(request, blocked)

    def _guarded(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if any(getattr(tool, "return_direct", False) for tool in request.tools):
            self._protection.refuse_direct_reply("return_direct")
        model = GuardedModel(
            inner=request.model,
            protection=self._protection,
            profile=request.model.profile,
            structured=request.response_format is not None,
            tools_of_agent=len(request.tools),
        )
        return request.override(model=model)

    def _before(self, request: ToolCallRequest, blocking: bool) -> Checkpoint:
        if self._protection.checks_results_of(request.tool_call["name"]):
            request.runtime.config["callbacks"] = []  # Or `astream_events` would show the result as it was.
        state = request.state
        messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
        history = history_of(convert_to_messages(messages)) if isinstance(messages, list) else None
        return self._protection.at(history, blocking=blocking)

    async def _delivered(self, guarded: AgentCall, result: Any, call_id: str | None) -> Any:
        """A tool may answer with a message, or with commands that hold one."""
        if isinstance(result, ToolMessage) and result.tool_call_id == call_id:
            await guarded.deliver_blocks(read_dump(data := dump_message(result))[-1])
            return self._trusted(data.restored())
        if isinstance(result, Command) and isinstance(result.update, dict) and "messages" in result.update:
            messages = await self._delivered(guarded, convert_to_messages(result.update["messages"]), call_id)
            return replace(result, update={**result.update, "messages": messages})
        if isinstance(result, Command) and isinstance(result.update, list):
            return replace(result, update=await self._delivered(guarded, result.update, call_id))
        if isinstance(result, list):
            return [await self._delivered(guarded, each, call_id) for each in result]
        return result

    def _failure(self, request: ToolCallRequest, blocked: Blocked) -> ToolMessage:
        call = request.tool_call
        return self._trusted(ToolMessage(blocked.message, tool_call_id=call["id"], name=call["name"], status="error"))

    def _trusted(self, result: ToolMessage) -> ToolMessage:
        self._protection.trust(lambda: read_dump(dump_message(result)))
        return result


def _changed(request: ToolCallRequest, changes: Mapping[str, Any]) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": {**request.tool_call["args"], **changes}})
