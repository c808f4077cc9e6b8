"""LangChain and LangGraph: middleware that guards an agent, its parts for a graph built by hand, and a target."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.utils import convert_to_messages, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import BaseModel

from handrail.core.conversation import Message, Usage
from handrail.core.parts import Media
from handrail.frameworks.dumps import UNREADABLE, Dump, arguments_in, dump, labels, restored
from handrail.frameworks.protection import AgentCall, Checkpoint, Flow, Protection
from handrail.frameworks.replay import TICKET, WITHHELD
from handrail.frameworks.targets import AgentTarget, transcript_of, with_output_as_reply
from handrail.policy.decision import Blocked
from handrail.policy.guard import Guard
from handrail.policy.interception import aintercepted, intercepted, interception, offer
from handrail.providers.draft import Draft
from handrail.providers.fields import FRAMEWORK_FIELDS, Json, is_one_word
from handrail.providers.messages import drafts_of, read_message, read_tool_call

__all__ = ["Guarding", "as_target", "protect"]

Result = ToolMessage | Command[Any]

_CLEARED = "handrail_cleared"
_NAMES = dict.fromkeys(FRAMEWORK_FIELDS)
_ROLES = {"ai": "assistant", "assistant": "assistant", "system": "system", "developer": "system", "function": "tool"}
_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CALLS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call", "tool_call_chunk")
_ARGUMENTS = ("arguments", "args", "input", "partial_json")
_DECLARATIONS = {"function", "function_declarations", "functionDeclarations", "toolSpec", "cachePoint"}
_SIGNATURES = "__gemini_function_call_thought_signatures__"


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
        self.protection.refuse_unseen(kind for tool in tools for kind in _run_by_provider(tool))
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
        cleared = checkpoint.engine.finish(self._clear_response(checkpoint, options, response))
        return ChatResult(generations=[ChatGeneration(message=cleared)])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        sent, checkpoint = await self._clear_request(self.protection.at(_history(messages)), messages)
        with _unheard():
            response = await self.inner.ainvoke(sent, stop=stop, **options)
        cleared = await self._clear_response(checkpoint, options, response)
        return ChatResult(generations=[ChatGeneration(message=cleared)])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        checkpoint = self.protection.at(_history(messages), blocking=True)
        finish = checkpoint.engine.finish
        sent, checkpoint = finish(self._clear_request(checkpoint, messages))
        relay = _Relay(Flow(checkpoint), partial(self._clear_response, checkpoint, options))
        with closing(self.inner.stream(sent, stop=stop, **options)) as chunks:
            while True:
                with _unheard():
                    chunk = next(chunks, None)
                yield from finish(relay.take(chunk))
                if chunk is None:
                    return

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        sent, checkpoint = await self._clear_request(self.protection.at(_history(messages)), messages)
        relay = _Relay(Flow(checkpoint), partial(self._clear_response, checkpoint, options))
        async with aclosing(self.inner.astream(sent, stop=stop, **options)) as chunks:
            while True:
                with _unheard():
                    chunk = await anext(chunks, None)
                for cleared in await relay.take(chunk):
                    yield cleared
                if chunk is None:
                    return

    async def _clear_request(
        self, checkpoint: Checkpoint, messages: Sequence[BaseMessage]
    ) -> tuple[list[BaseMessage], Checkpoint]:
        dumps = list(map(_dump, messages))
        checkpoint = await checkpoint.clear_request([draft for data in dumps for draft in _read(data)])
        sent = [self._with_thoughts(data.origin) if data["role"] == "assistant" else data.restored() for data in dumps]
        return sent, checkpoint

    def _with_thoughts(self, reply: BaseMessage) -> BaseMessage:
        if not (ticket := reply.response_metadata.get(TICKET)) or isinstance(reply.content, str):
            return reply
        return reply.model_copy(update={"content": self.protection.thoughts.put_back(ticket, reply.content)})

    async def _clear_response(
        self, checkpoint: Checkpoint, options: Mapping[str, Any], response: AIMessage, flow: Flow | None = None
    ) -> AIMessage:
        (draft,) = _read(data := _dump(response))
        ticket = await checkpoint.clear_response(
            draft,
            data["content"] if isinstance(data["content"], list) else [],
            flow,
            structured=self.structured or "response_format" in options,
            shown=[call.name for call in draft.message().tool_calls],  # A graph's updates show them, streamed or not.
            outputs=self.outputs,
        )
        if data["content"] != response.content:
            data["additional_kwargs"].pop("parsed", None)
        if response.additional_kwargs.get("reasoning_content"):
            data["additional_kwargs"].setdefault("reasoning_content", WITHHELD)
        _update_copies(data)
        data["response_metadata"] |= {_CLEARED: True, **ticket}
        cleared: AIMessage = data.restored()
        return cleared


class _Relay:
    """Turns a model's chunks into others, which add up to its cleared message."""

    def __init__(self, flow: Flow, clear: Callable[[AIMessage, Flow], Awaitable[AIMessage]]) -> None:
        self._flow, self._clear = flow, clear
        self._chunks: list[Any] = []
        self._labels: Json | None = None
        """What each chunk says of its message, once one has gone out."""

    async def take(self, chunk: AIMessage | None) -> list[ChatGenerationChunk]:
        """None ends the stream."""
        if chunk is None:
            return [self._last(await self._clear(self._so_far(), self._flow))]
        self._chunks.append(chunk)
        if not isinstance(chunk, AIMessageChunk):  # The model cannot stream.
            return []
        blocks = [chunk.content] if isinstance(chunk.content, str) else chunk.content
        return [each for block in blocks if _text_of(block) for each in await self._take_text(block)]

    async def _take_text(self, block: Any) -> list[ChatGenerationChunk]:
        lead: list[Any] = []

        def read_lead() -> tuple[Draft, list[Any]]:
            content = _dump(self._so_far())["content"]
            lead.extend(filter(None, content[: _first_text(content)]) if isinstance(content, list) else ())
            calls = [each for each in lead if isinstance(each, dict) and each.get("type") in _CALLS]
            read_message({"content": lead}, draft := Draft("assistant"), skips=calls)
            draft.asked += range(len(calls))
            return draft, lead

        index = block.get("index", object()) if isinstance(block, dict) else None
        if not (text := await self._flow.add(index, _text_of(block), read_lead)):
            return []
        if self._labels is None:
            so_far = self._so_far()
            about = {key: so_far.response_metadata.get(key) for key in ("model_provider", "output_version")}
            self._labels = labels(id=so_far.id) | {"response_metadata": labels(**about)}
        piece: Any = text if isinstance(block, str) else [{"type": "text", "text": text} | _index_of(block)]
        contents = [restored(lead), piece] if lead else [piece]
        return [ChatGenerationChunk(message=AIMessageChunk(content=each, **self._labels)) for each in contents]

    def _so_far(self) -> Any:
        if not self._chunks:
            raise ValueError("The model's stream had no chunks.")
        return message_chunk_to_message(add_ai_message_chunks(*self._chunks) if self._chunks[1:] else self._chunks[0])

    def _last(self, cleared: AIMessage) -> ChatGenerationChunk:
        content: Any = cleared.content
        if isinstance(content, str):
            content = content.removeprefix(self._flow.shown)
        elif self._flow.shown:
            first, *rest = content[_first_text(content) :]
            text = _text_of(first).removeprefix(self._flow.shown)
            content = [text if isinstance(first, str) else first | {"text": text}, *rest]
        calls = [(call, json.dumps(call["args"])) for call in cleared.tool_calls]
        calls += [(call, UNREADABLE) for call in cleared.invalid_tool_calls]  # type: ignore[misc]
        last = AIMessageChunk(
            content=content if isinstance(content, str) else list(filter(None, content)),
            tool_call_chunks=[{"name": call["name"], "args": text, "id": call["id"]} for call, text in calls],
            chunk_position="last",
            **{
                key: getattr(cleared, key) for key in ("id", "additional_kwargs", "response_metadata", "usage_metadata")
            },
        )
        return ChatGenerationChunk(message=last)


def _text_of(block: Any) -> str:
    text = block.get("text") if isinstance(block, dict) and block.get("type") == "text" else block
    return text if isinstance(text, str) else ""


def _first_text(blocks: Sequence[Any]) -> int:
    return next((index for index, block in enumerate(blocks) if _text_of(block)), 0)


def _index_of(block: Json) -> Json:
    return {"index": block["index"]} if "index" in block else {}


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


def _run_by_provider(tool: Any) -> Iterable[str]:
    """OpenAI and Anthropic give such a tool a type. Gemini names it by its key, as in `{"google_search": {}}`."""
    if isinstance(tool, BaseModel) and not isinstance(tool, Runnable):
        tool = tool.model_dump(exclude_none=True)
    if not isinstance(tool, dict) or tool.get("type") in ("function", "object"):
        return ()
    return (
        [tool["type"]] if tool.get("type") else () if tool.keys() & {"name", "title"} else tool.keys() - _DECLARATIONS
    )


def _changed(request: ToolCallRequest, changes: Mapping[str, Any]) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": {**request.tool_call["args"], **changes}})


def _dump(message: BaseMessage) -> Dump:
    kinds = {AIMessage: "ai", SystemMessage: "system", ToolMessage: "function"}
    kind = next((kinds[each] for each in kinds if isinstance(message, each)), getattr(message, "role", message.type))
    return Dump(message, _NAMES, _dump_value if kind == "ai" else dump, role=_ROLES.get(kind, "user"))


def _dump_value(value: Any) -> Any:
    """The blocks for code that Gemini ran get the types by which the reader knows a provider's own tool."""
    match value:
        case {"type": "executable_code"}:
            return Dump(value, {"executable_code": "code"}, type="server_tool_use", name="code_execution")
        case {"type": "code_execution_result"}:
            return Dump(value, {"code_execution_result": "output"}, type="code_execution_tool_result")
    return dump(value, _dump_value if isinstance(value, list) else None)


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
    are_signatures = all(is_one_word(str(each)) for each in (extra.get(_SIGNATURES) or {}).values())
    unread = {key: extra.pop(key) for key in ("parsed", *[_SIGNATURES] * are_signatures) if key in extra}
    if isinstance(extra.get("audio"), bytes):
        unread["audio"] = extra.pop("audio")
        draft.add(Media("audio clip", draft.source))
    read_message(data, draft, skips=copies)
    read_message(extra, draft, delivered=True)
    draft.add_rest(details)
    for call in invalid:
        call.update(args="", error=None)
    for call in (*copies, *invalid):
        draft.add_rest(call, _ARGUMENTS)
    for key in _FINISH_REASONS:
        draft.ends(details.get(key))
    draft.refusal |= details.get("stop_reason") == "refusal" and not message.text
    data.update(apart)
    extra.update(unread)
    return [draft]


def _copies_of_calls(data: Dump) -> list[Json]:
    """The blocks of a reply's content that its `tool_calls` were made from."""
    ids = {call["id"] for call in (*data["tool_calls"], *data["invalid_tool_calls"])}
    blocks = [each for each in data["content"] if isinstance(each, dict)] if isinstance(data["content"], list) else []
    return [each for each in blocks if each.get("type") in _CALLS and (each.get("call_id") or each.get("id")) in ids]


def _update_copies(data: Dump) -> None:
    """They go back to the provider with their ids, so they have to say what the calls now say."""
    calls = {call["id"]: call["args"] for call in data["tool_calls"]}
    for block in _copies_of_calls(data):
        arguments = calls.get(block.get("call_id") or block.get("id"), {})
        block.pop("partial_json", None)
        for key in block.keys() & _ARGUMENTS:
            if block["type"] == "custom_tool_call":
                block[key] = arguments.get("__arg1", json.dumps(arguments))
            elif arguments_in(block[key]) != arguments:
                block[key] = json.dumps(arguments) if isinstance(block[key], str) else arguments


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
