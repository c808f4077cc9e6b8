"""The input and output guards of LangChain, as a wrapper of a chat model."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from functools import partial
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.utils import message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from handrail.frameworks.dumps import UNREADABLE, labels, restored
from handrail.frameworks.langchain_messages import (
    CALLS,
    dump_message,
    history_of,
    read_dump,
    update_copies,
)
from handrail.frameworks.protection import Checkpoint, Flow, Protection
from handrail.frameworks.reasoning import TICKET, WITHHELD
from handrail.providers.draft import Draft
from handrail.providers.fields import Json
from handrail.providers.messages import read_message

_CLEARED = "handrail_cleared"
_DECLARATIONS = {"function", "function_declarations", "functionDeclarations", "toolSpec", "cachePoint"}


class GuardedModel(BaseChatModel):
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
        self.protection.refuse_unseen(run_by_provider(tools))
        if "ls_structured_output_format" in options:  # It comes from `with_structured_output`.
            outputs = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools]
        else:
            outputs = [] if self.tools_of_agent is None else [tool.name for tool in tools[self.tools_of_agent :]]
        bound = {"inner": self.inner.bind_tools(tools, **options), "outputs": outputs}
        return self.model_copy(update=bound | {"structured": self.structured or "response_format" in options})

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        checkpoint = self._before(messages, options, blocking=True)
        sent, checkpoint = checkpoint.engine.finish(self._clear_request(checkpoint, messages))
        with _unheard():
            response = self.inner.invoke(sent, stop=stop, **options)
        cleared = checkpoint.engine.finish(self._clear_response(checkpoint, options, response))
        return ChatResult(generations=[ChatGeneration(message=cleared)])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        sent, checkpoint = await self._clear_request(self._before(messages, options), messages)
        with _unheard():
            response = await self.inner.ainvoke(sent, stop=stop, **options)
        cleared = await self._clear_response(checkpoint, options, response)
        return ChatResult(generations=[ChatGeneration(message=cleared)])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        checkpoint = self._before(messages, options, blocking=True)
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
        sent, checkpoint = await self._clear_request(self._before(messages, options), messages)
        relay = _Relay(Flow(checkpoint), partial(self._clear_response, checkpoint, options))
        async with aclosing(self.inner.astream(sent, stop=stop, **options)) as chunks:
            while True:
                with _unheard():
                    chunk = await anext(chunks, None)
                for cleared in await relay.take(chunk):
                    yield cleared
                if chunk is None:
                    return

    def _before(
        self, messages: Sequence[BaseMessage], options: Mapping[str, Any], *, blocking: bool = False
    ) -> Checkpoint:
        self.protection.refuse_unseen(run_by_provider(options.get("tools")))
        return self.protection.at(history_of(messages), blocking=blocking)

    async def _clear_request(
        self, checkpoint: Checkpoint, messages: Sequence[BaseMessage]
    ) -> tuple[list[BaseMessage], Checkpoint]:
        dumps = list(map(dump_message, messages))
        checkpoint = await checkpoint.clear_request([draft for data in dumps for draft in read_dump(data)])
        sent = [self._with_thoughts(data.origin) if data["role"] == "assistant" else data.restored() for data in dumps]
        return sent, checkpoint

    def _with_thoughts(self, reply: BaseMessage) -> BaseMessage:
        if not (ticket := reply.response_metadata.get(TICKET)) or isinstance(reply.content, str):
            return reply
        return reply.model_copy(update={"content": self.protection.thoughts.put_back(ticket, reply.content)})

    async def _clear_response(
        self, checkpoint: Checkpoint, options: Mapping[str, Any], response: AIMessage, flow: Flow | None = None
    ) -> AIMessage:
        (draft,) = read_dump(data := dump_message(response))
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
        update_copies(data)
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
            content = dump_message(self._so_far())["content"]
            lead.extend(filter(None, content[: _first_text(content)]) if isinstance(content, list) else ())
            calls = [each for each in lead if isinstance(each, dict) and each.get("type") in CALLS]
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


def from_guarded_model(response: ModelResponse[Any]) -> ModelResponse[Any]:
    if any(isinstance(each, AIMessage) and _CLEARED not in each.response_metadata for each in response.result):
        raise RuntimeError("Other middleware has replaced the guarded model. List protect(guard) last.")
    return response


def run_by_provider(tools: Iterable[Any] | None) -> Iterator[str]:
    """OpenAI and Anthropic give such a tool a type. Gemini names it by its key, as in `{"google_search": {}}`."""
    for tool in tools or ():
        if isinstance(tool, BaseModel) and not isinstance(tool, Runnable):
            tool = tool.model_dump(exclude_none=True)
        if not isinstance(tool, dict) or tool.get("type") in ("function", "custom", "object"):
            continue
        if tool.get("type"):
            yield tool["type"]
        elif not tool.keys() & {"name", "title"}:
            yield from tool.keys() - _DECLARATIONS
