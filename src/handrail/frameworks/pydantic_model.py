"""The output guards of Pydantic AI, as a wrapper of a model."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai import messages as ai
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from handrail.frameworks.dumps import (
    DENIED,
    UNREADABLE,
    arguments_in,
    labels,
    restored,
)
from handrail.frameworks.protection import Checkpoint, Flow, Protection
from handrail.frameworks.pydantic_messages import dump_part, history_of, read_response
from handrail.frameworks.reasoning import TICKET, is_item
from handrail.providers.draft import Draft
from handrail.providers.messages import read_message

_ORIGIN = ("provider_name", "provider_url", "canonical_system", "pricing_provider", "timestamp")


class GuardedModel(WrapperModel):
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
        return await _cleared(self._protection.at(history_of(messages)), model_request_parameters, response)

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
        sent, checkpoint = self._with_thoughts(messages), self._protection.at(history_of(messages))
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
    (data, draft), outputs = read_response(response), [tool.name for tool in parameters.output_tools]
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
            lead.extend(map(dump_part, self._stream.get().parts[:index]))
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
