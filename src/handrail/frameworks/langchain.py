"""LangChain and LangGraph: middleware that guards an agent, its parts for a graph built by hand, and a target."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from handrail.core.conversation import Message
from handrail.frameworks._langchain_messages import (
    read_call,
    read_messages,
    read_server_calls,
    text_blocks,
    text_of,
    with_text,
    write_call,
    write_message,
)
from handrail.frameworks._protection import AgentCall, Checkpoint, Protection
from handrail.frameworks._trials import AgentTarget, with_output_as_reply
from handrail.guard import Blocked, Guard

__all__ = ["Guarding", "as_target", "protect"]

Result = ToolMessage | Command[Any]

_CLEARED = "handrail_cleared"
_THINKING = ("thinking", "redacted_thinking", "reasoning")
_FILES = ("image", "image_url", "audio", "video", "file", "document")


def protect(guard: Guard) -> "Guarding":
    """The middleware that puts a guard on an agent's input, output and tools. List it last in `create_agent`."""
    return Guarding(Protection(guard))


def as_target(agent: Runnable[Any, Any], **options: Any) -> AgentTarget:
    """The `function` of a `python` target, for a graph with `messages`. `options` go to `agent.astream`."""

    async def run(messages: Sequence[Message], made: list[Message]) -> None:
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
                    made += [*read_server_calls(each), *read_messages([each])]
        if "__interrupt__" in state:
            raise RuntimeError("the graph stopped at an interrupt, which a test cannot answer")
        if (output := state.get("structured_response")) is not None and made[-1].role == "tool":
            last = next(each for each in reversed(made) if each.tool_calls)
            names = [call.name for call in last.tool_calls]
            made[:] = with_output_as_reply(made, {type(output).__name__} & {*names} or names[-1:], output)

    return AgentTarget(run)


class Guarding(AgentMiddleware[Any, Any]):
    """Middleware for `create_agent`. A graph that is built by hand uses both `model` and `tool_node`."""

    def __init__(self, protection: Protection) -> None:
        self._protection = protection

    def model(self, model: BaseChatModel) -> BaseChatModel:
        """The model behind the input and output guards."""
        return _GuardedModel(inner=model, protection=self._protection, profile=model.profile)

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A `ToolNode` behind the tool guards and the permissions."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return _from_guarded_model(handler(self._guarded(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return _from_guarded_model(await handler(self._guarded(request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]) -> Result:
        checkpoint = self._before(request, blocking=True)
        finish = checkpoint.engine.finish
        try:
            with checkpoint.call(read_call(request.tool_call)) as guarded:
                admitted = _changed(request, finish(guarded.admit()))
                try:
                    result = handler(admitted)
                except GraphBubbleUp:
                    guarded.abandon()
                    raise
                except Exception as error:
                    finish(guarded.clear_error(error))
                    raise
                delivered: Result = finish(_delivered(guarded, result, request.tool_call["id"]))
                return delivered
        except Blocked as blocked:
            return _failure(request, blocked)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        try:
            with self._before(request, blocking=False).call(read_call(request.tool_call)) as guarded:
                admitted = _changed(request, await guarded.admit())
                try:
                    result = await handler(admitted)
                except GraphBubbleUp:
                    guarded.abandon()
                    raise
                except Exception as error:
                    await guarded.clear_error(error)
                    raise
                delivered: Result = await _delivered(guarded, result, request.tool_call["id"])
                return delivered
        except Blocked as blocked:
            return _failure(request, blocked)

    def _guarded(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if any(getattr(tool, "return_direct", False) for tool in request.tools):
            self._protection.refuse_direct_reply("return_direct")
        model = _GuardedModel(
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
        history = read_messages(convert_to_messages(messages)) if isinstance(messages, list) else None
        return self._protection.at(history, blocking=blocking)


class _GuardedModel(BaseChatModel):
    """It cannot stream, so LangChain streams its cleared message in one piece."""

    cache: bool = False  # A hit would pass by the guards. The inner model still uses the cache.
    inner: Any
    protection: Protection
    structured: bool = False
    tools_of_agent: int | None = None
    """`create_agent` binds these first, and then the tools that stand for a structured reply."""
    outputs: Sequence[str] = ()

    @property
    def _llm_type(self) -> str:
        return "handrail"

    @property
    def model_name(self) -> str | None:
        """`create_agent` chooses by it how to ask for a structured reply."""
        return getattr(self.inner, "model_name", None) or getattr(self.inner, "model", None)

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, AIMessage]:
        kinds = [tool.get("type") for tool in tools if isinstance(tool, dict)]
        self.protection.refuse_unseen(kind for kind in kinds if kind not in (None, "function", "object"))
        if "ls_structured_output_format" in options:  # It comes from `with_structured_output`.
            outputs = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools]
        else:
            outputs = [] if self.tools_of_agent is None else [tool.name for tool in tools[self.tools_of_agent :]]
        bound = {"inner": self.inner.bind_tools(tools, **options), "outputs": outputs}
        return self.model_copy(update=bound | {"structured": self.structured or "response_format" in options})

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        checkpoint = self.protection.at(read_messages(messages), blocking=True)
        sent = checkpoint.engine.finish(self._clear_request(checkpoint, messages))
        with _unheard():
            response = self.inner.invoke(sent, stop=stop, **options)
        after = replace(checkpoint, history=read_messages(sent))
        return checkpoint.engine.finish(self._clear_response(after, response, options))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        checkpoint = self.protection.at(read_messages(messages))
        sent = await self._clear_request(checkpoint, messages)
        with _unheard():
            response = await self.inner.ainvoke(sent, stop=stop, **options)
        return await self._clear_response(replace(checkpoint, history=read_messages(sent)), response, options)

    async def _clear_request(self, checkpoint: Checkpoint, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        cleared = await checkpoint.clear_request(checkpoint.history or ())
        return [with_text(message, each.content) for message, each in zip(messages, cleared, strict=True)]

    async def _clear_response(
        self, checkpoint: Checkpoint, response: AIMessage, options: Mapping[str, Any]
    ) -> ChatResult:
        (said,) = read_messages([response])
        shown = [call.name for call in said.tool_calls]  # A node cannot tell whether its graph is being streamed.
        structured = self.structured or "response_format" in options
        cleared = await checkpoint.clear_response(said, structured=structured, shown=shown, outputs=self.outputs)
        message = with_text(response, cleared.content)
        message.response_metadata = {**message.response_metadata, _CLEARED: True}
        if cleared != said or response.invalid_tool_calls:
            # Providers keep copies of the reply and the calls beside them.
            blocks = [] if isinstance(message.content, str) else message.content
            thinking = [each for each in blocks if isinstance(each, dict) and each.get("type") in _THINKING]
            message.content = [*thinking, *text_blocks(cleared.content)] if thinking else cleared.content
            message.additional_kwargs, message.tool_calls = {}, list(map(write_call, cleared.tool_calls))
            message.invalid_tool_calls = [{**call, "args": "", "error": None} for call in response.invalid_tool_calls]
            message.response_metadata.pop("logprobs", None)
        return ChatResult(generations=[ChatGeneration(message=message)])


@contextmanager
def _unheard() -> Iterator[None]:
    """Every kind of stream is fed by callbacks, which a model would inherit from the node that calls it."""
    token = var_child_runnable_config.set({**(var_child_runnable_config.get() or {}), "callbacks": None})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _from_guarded_model(response: ModelResponse[Any]) -> ModelResponse[Any]:
    if any(isinstance(each, AIMessage) and _CLEARED not in each.response_metadata for each in response.result):
        raise RuntimeError("Other middleware has replaced the guarded model. List protect(guard) last.")
    return response


def _changed(request: ToolCallRequest, changes: Mapping[str, Any]) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": {**request.tool_call["args"], **changes}})


async def _delivered(guarded: AgentCall, result: Any, call_id: str | None) -> Any:
    """A tool may answer with a message, or with commands that hold one."""
    if isinstance(result, ToolMessage) and result.tool_call_id == call_id:
        return await _delivered_message(guarded, result)
    if isinstance(result, Command) and isinstance(result.update, dict) and "messages" in result.update:
        messages = await _delivered(guarded, convert_to_messages(result.update["messages"]), call_id)
        return replace(result, update={**result.update, "messages": messages})
    if isinstance(result, Command) and isinstance(result.update, list):
        return replace(result, update=await _delivered(guarded, result.update, call_id))
    return [await _delivered(guarded, each, call_id) for each in result] if isinstance(result, list) else result


async def _delivered_message(guarded: AgentCall, result: ToolMessage) -> ToolMessage:
    failed, blocks = result.status == "error", [each for each in result.content if isinstance(each, dict)]
    if all(each.get("type") in ("text", *_FILES) for each in blocks):
        return with_text(result, await guarded.deliver(text_of(result), failed=failed))
    files = [each for each in blocks if each.get("type") in _FILES]
    cleared = await guarded.deliver(data := [each for each in result.content if each not in files], failed=failed)
    if cleared is data:
        return result
    return result.model_copy(
        update={"content": [*(cleared if isinstance(cleared, list) else text_blocks(str(cleared))), *files]}
    )


def _failure(request: ToolCallRequest, blocked: Blocked) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(blocked.message, tool_call_id=call["id"], name=call["name"], status="error")
