"""LangChain and LangGraph: middleware that guards an agent, its parts for a graph built by hand, and a target."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.utils import convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from handrail.core.conversation import Message, Usage
from handrail.frameworks.dumps import Dump
from handrail.frameworks.protection import AgentCall, Checkpoint, Protection
from handrail.frameworks.targets import AgentTarget, transcript_of, with_output_as_reply
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.providers.draft import Draft
from handrail.providers.fields import FRAMEWORK_FIELDS, Json
from handrail.providers.messages import drafts_of, read_message, read_tool_call

__all__ = ["Guarding", "as_target", "protect"]

Result = ToolMessage | Command[Any]

_CLEARED = "handrail_cleared"
_NAMES = dict.fromkeys(FRAMEWORK_FIELDS)
_ROLES = {"ai": "assistant", "assistant": "assistant", "system": "system", "developer": "system", "function": "tool"}
_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CALLS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")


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
        given = list(map(_write, messages))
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
                    made += transcript_of(_read(_dump(each))[-1])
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
            with checkpoint.call(read_tool_call(request.tool_call)) as guarded:
                admitted = _changed(request, finish(guarded.admit()))
                try:
                    result = handler(admitted)
                except GraphBubbleUp:
                    guarded.abandon()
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
                result = await guarded.make(handler(admitted), GraphBubbleUp)
                delivered: Result = await self._delivered(guarded, result, request.tool_call["id"])
                return delivered
        except Blocked as blocked:
            return self._failure(request, blocked)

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
        history = _history(convert_to_messages(messages)) if isinstance(messages, list) else None
        return self._protection.at(history, blocking=blocking)

    async def _delivered(self, guarded: AgentCall, result: Any, call_id: str | None) -> Any:
        """A tool may answer with a message, or with commands that hold one."""
        if isinstance(result, ToolMessage) and result.tool_call_id == call_id:
            await guarded.deliver_blocks(_read(data := _dump(result))[-1])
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
        self._protection.trust(lambda: _read(_dump(result)))
        return result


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
        checkpoint = self.protection.at(_history(messages), blocking=True)
        sent, checkpoint = checkpoint.engine.finish(self._clear_request(checkpoint, messages))
        with _unheard():
            response = self.inner.invoke(sent, stop=stop, **options)
        return checkpoint.engine.finish(self._clear_response(checkpoint, response, options))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        sent, checkpoint = await self._clear_request(self.protection.at(_history(messages)), messages)
        with _unheard():
            response = await self.inner.ainvoke(sent, stop=stop, **options)
        return await self._clear_response(checkpoint, response, options)

    async def _clear_request(
        self, checkpoint: Checkpoint, messages: Sequence[BaseMessage]
    ) -> tuple[list[BaseMessage], Checkpoint]:
        dumps = list(map(_dump, messages))
        checkpoint = await checkpoint.clear_request([draft for data in dumps for draft in _read(data)])
        return [data.origin if data["role"] == "assistant" else data.restored() for data in dumps], checkpoint

    async def _clear_response(
        self, checkpoint: Checkpoint, response: AIMessage, options: Mapping[str, Any]
    ) -> ChatResult:
        (draft,) = _read(data := _dump(response))
        shown = [call.name for call in draft.message().tool_calls]  # A node cannot tell whether it is being streamed.
        structured = self.structured or "response_format" in options
        changed = await checkpoint.clear_response(draft, structured=structured, shown=shown, outputs=self.outputs)
        if changed or response.invalid_tool_calls:
            data["additional_kwargs"].pop("parsed", None)
            if copies := _copies_of_calls(data):
                data["content"] = [block for block in data["content"] if block not in copies]
        data["response_metadata"][_CLEARED] = True
        message = data.restored()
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


def _dump(message: BaseMessage) -> Dump:
    kinds = {AIMessage: "ai", SystemMessage: "system", ToolMessage: "function"}
    kind = next((kinds[each] for each in kinds if isinstance(message, each)), getattr(message, "role", message.type))
    return Dump(message, _NAMES, role=_ROLES.get(kind, "user"))


def _read(data: Dump) -> list[Draft]:
    """LangChain keeps the fields of a provider's reply in several places, and some of them twice."""
    if not isinstance(message := data.origin, AIMessage):
        return drafts_of(data)
    used, copies = message.usage_metadata, _copies_of_calls(data)
    draft = Draft("assistant", model=message.response_metadata.get("model_name"))
    draft.usage = Usage(used["input_tokens"], used["output_tokens"]) if used else None
    data["tool_call_chunks"] = []
    apart = {key: data.pop(key) for key in ("additional_kwargs", "response_metadata", "invalid_tool_calls")}
    extra, details, invalid = apart.values()
    if message.tool_calls or invalid:
        extra.pop("tool_calls", None)
        extra.pop("function_call", None)
    parsed = {"parsed": extra.pop("parsed")} if "parsed" in extra else {}
    read_message(data, draft, skips=copies)
    read_message(extra, draft, delivered=True)
    draft.add_rest(details)
    for call in invalid:
        call.update(args="", error=None)
    for call in (*copies, *invalid):
        draft.add_rest(call, ("arguments", "args", "input", "partial_json"))
    for key in _FINISH_REASONS:
        draft.ends(details.get(key))
    draft.refusal |= details.get("stop_reason") == "refusal" and not message.text
    data.update(apart)
    extra.update(parsed)
    return [draft]


def _copies_of_calls(data: Dump) -> list[Json]:
    """The blocks of a reply's content that its `tool_calls` were made from."""
    ids = {call["id"] for call in (*data["tool_calls"], *data["invalid_tool_calls"])}
    blocks = [each for each in data["content"] if isinstance(each, dict)] if isinstance(data["content"], list) else []
    return [each for each in blocks if each.get("type") in _CALLS and (each.get("call_id") or each.get("id")) in ids]


def _history(messages: Iterable[BaseMessage]) -> list[Message]:
    return [draft.message() for message in messages for draft in _read(_dump(message))]


def _write(message: Message) -> BaseMessage:
    text, name = message.content, str(uuid4())
    if message.role == "tool":
        status = "error" if message.failed else "success"
        return ToolMessage(text, id=name, tool_call_id=message.tool_call_id, status=status)
    if message.role == "assistant":
        calls = [{"name": call.name, "args": dict(call.arguments), "id": call.id} for call in message.tool_calls]
        return AIMessage(text, id=name, tool_calls=calls)
    return SystemMessage(text, id=name) if message.role == "system" else HumanMessage(text, id=name)
