"""The input and output guards of the Agents SDK, as a wrapper of an agent's model."""

import inspect
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from itertools import count, groupby
from typing import Any, cast, get_args

from agents import Agent, FunctionTool, Handoff, Model, ModelResponse, OpenAIResponsesModel, RunConfig
from openai.types.responses import ResponseStreamEvent

from handrail.core.conversation import Message
from handrail.frameworks.dumps import Dump, labels, restored
from handrail.frameworks.openai_items import dump_item, read_items, read_output
from handrail.frameworks.protection import Checkpoint, Flow, Protection
from handrail.frameworks.reasoning import TICKET
from handrail.providers.draft import Draft
from handrail.providers.fields import SETTINGS, Json
from handrail.providers.responses import TEXT_DELTA, events_of, new_message

_NOTICES = ("response.created", "response.incomplete", "response.failed", "error", "response.error")
"""The events that do not wait for the whole response."""
_OPENING = 3
"""A message begins with an event for itself, one for its first part, and one with that part's text."""
_EVENTS = {
    get_args(each.model_fields["type"].annotation)[0]: each for each in get_args(get_args(ResponseStreamEvent)[0])
}


class StepTool:
    """What invokes a guarded tool in one step of one run. The model's wrapper gives it that step's history."""

    history: Sequence[Message] | None = None


@Model.register  # As a subclass, it would answer for the model where the SDK has defaults.
class GuardedModel:
    """It compares and prints as `chosen`, which is what the agent was given as its `model`."""

    def __init__(
        self, chosen: str | Model | None, agent: Agent[Any], protection: Protection, config: RunConfig | None
    ) -> None:
        self.chosen, self._agent, self._protection, self._config = chosen, agent, protection, config

    def __eq__(self, other: object) -> bool:
        return self.chosen == (other.chosen if isinstance(other, GuardedModel) else other)

    def __hash__(self) -> int:
        return hash(self.chosen)

    def __repr__(self) -> str:
        return repr(self.chosen)

    def __getattr__(self, name: str) -> Any:
        if name in ("model", "name") and not isinstance(self.chosen, Model):
            return self.chosen
        if name == "chosen" or not (self._config or isinstance(self.chosen, Model)):
            raise AttributeError(name)
        return getattr(self._model, name)

    @cached_property
    def _model(self) -> Model:
        if isinstance(self.chosen, Model):
            return self.chosen
        if self._config is None:
            raise RuntimeError(f'The model of "{self._agent.name}" is guarded, and serves only the runs of that agent.')
        return self._config.model_provider.get_model(self.chosen)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request, checkpoint = await self._clear_request(args, kwargs)
        response = await self._model.get_response(**request)
        response.output = await self._cleared({"output": list(map(dump_item, response.output))}, request, checkpoint)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request, checkpoint = await self._clear_request(args, kwargs)
        relay = _Relay(checkpoint) if self._protection.holds_back else None
        done: dict[Any, Any] = {}
        async with aclosing(cast(Any, self._model.stream_response(**request))) as events:
            async for event in events:
                if event.type == "response.output_item.done":
                    done[event.output_index if event.output_index not in done else object()] = event.item
                if event.type == "response.completed":  # The SDK acts on it as soon as the stream ends.
                    event.response.output = event.response.output or list(done.values())
                    body = Dump(event.response)
                    body["output"] = list(map(dump_item, event.response.output))
                    output = await self._cleared(body, request, checkpoint, relay.flow if relay else None)
                    event.response = body.restored().model_copy(update={"output": output})
                if relay is None:
                    yield event
                    continue
                for each in await relay.take(event, done):
                    yield each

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
        sent = list(self._with_thoughts(restored(dumps)))
        return request | {"input": sent, "model_settings": self._settings(request)}, checkpoint

    def _settings(self, request: Mapping[str, Any]) -> Any:
        """The SDK has defaults for some names of models, and cannot see the name in here. A clone gets them."""
        given = request["model_settings"]
        takes_none = (request["tools"] or request["handoffs"]) and not isinstance(self._model, OpenAIResponsesModel)
        if isinstance(self.chosen, Model) or request["prompt"] or takes_none:
            return given
        own = self._agent.clone(model=self.chosen).model_settings
        return replace(given, reasoning=given.reasoning or own.reasoning, verbosity=given.verbosity or own.verbosity)

    def _with_thoughts(self, items: list[Any]) -> Iterator[Any]:
        def ticket_of(item: Any) -> object:
            return (item.get("provider_data") or {}).get(TICKET) if isinstance(item, dict) else None

        for ticket, reply in groupby(items, ticket_of):
            for item in self._protection.thoughts.put_back(ticket, list(reply)):
                yield item if isinstance(item, dict) or not ticket else item.model_dump(exclude_unset=True)

    def _refuse_ways_around(self, tools: Sequence[Any], handoffs: Sequence[Handoff]) -> None:
        if not all(isinstance(tool.on_invoke_tool, StepTool) for tool in tools if isinstance(tool, FunctionTool)):
            raise RuntimeError(f'The guarded model of "{self._agent.name}" was offered tools that have no guard.')
        for nests in (each.nest_handoff_history for each in handoffs):
            if (self._config and self._config.nest_handoff_history) if nests is None else nests:
                self._protection.refuse_quoted_input("nest_handoff_history")

    async def _cleared(
        self, body: Json, request: Mapping[str, Any], checkpoint: Checkpoint, flow: Flow | None = None
    ) -> list[Any]:
        draft, schema = read_output(body), request["output_schema"]
        handoffs = [each.tool_name for each in request["handoffs"]]
        ticket = await checkpoint.clear_response(
            draft,
            body["output"],
            flow,
            structured=bool(schema and not schema.is_plain_text()),
            shown=[call.name for call in draft.message().tool_calls if flow and call.name not in handoffs],
        )
        history = None if checkpoint.history is None else [*checkpoint.history, read_output(body).message()]
        for tool in request["tools"]:
            if isinstance(tool, FunctionTool):
                cast(StepTool, tool.on_invoke_tool).history = history
        return [_with_ticket(item, ticket) if ticket else item for item in restored(body["output"])]


def _with_ticket(item: Any, ticket: Json) -> Any:
    return item.model_copy(update={"provider_data": (getattr(item, "provider_data", None) or {}) | ticket})


async def _cleared_notice(event: Any, checkpoint: Checkpoint) -> Any:
    """It has none of an unfinished response's output. An error may quote what the model generated."""
    notice = Dump(event)
    response = notice.get("response") or {}
    response["output"] = []
    (draft := Draft("assistant")).add_rest(notice, ("response",))
    draft.add_rest(response, SETTINGS)
    await checkpoint.clear_response(draft, [])
    return notice.restored()


class _Relay:
    """Writes the events for what is cleared. The model's own could hold text that its response does not."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.flow, self._checkpoint, self._numbers = Flow(checkpoint), checkpoint, count()
        self._added: dict[Any, Any] = {}
        self._shown: list[Any] = []
        """The ids of the items that went out before the first text."""
        self._delta: Json = {}
        """The event in which that text began."""

    async def take(self, event: Any, done: Mapping[Any, Any]) -> list[Any]:
        events: list[Any] = []
        if event.type == "response.output_item.added":
            self._added[event.output_index] = event.item
        elif event.type == TEXT_DELTA and not event.content_index:
            events = list(map(_typed, await self._take_text(event, done)))
        elif event.type == "response.completed":
            events = [*map(_typed, self._rest(list(map(_plain, event.response.output)))), event]
        elif event.type in _NOTICES:
            events = [await _cleared_notice(event, self._checkpoint)]
        return [each.model_copy(update={"sequence_number": next(self._numbers)}) for each in events]

    async def _take_text(self, event: Any, done: Mapping[Any, Any]) -> list[Json]:
        lead: list[Any] = []

        def read_lead() -> tuple[Draft, list[Any]]:
            """An item that is not done may still grow, as the reasoning of a chat completion does."""
            lead.extend(dump_item(item) for at, item in done.items() if at != event.output_index)
            return read_output({"output": lead}), lead

        if not (text := await self.flow.add(event.output_index, event.delta, read_lead)):
            return []
        if self._delta:
            return [self._delta | {"delta": text}]
        items = list(map(_plain, restored(lead)))
        self._shown = [item.get("id") for item in items]
        known = labels(id=event.item_id, phase=getattr(self._added.get(event.output_index), "phase", None))
        *opening, self._delta = events_of(new_message(text) | known, event.output_index or 0)[:_OPENING]
        return [*(each for index, item in enumerate(items) for each in events_of(item, index)), *opening, self._delta]

    def _rest(self, output: Sequence[Json]) -> Iterator[Json]:
        first, at = -1, -1
        if self._delta:
            first, at = [item["type"] for item in output].index("message"), self._delta["output_index"]
            whole, *closing = events_of(output[first], at)[_OPENING - 1 :]
            if text := whole["delta"].removeprefix(self.flow.shown):
                yield self._delta | {"delta": text}
            yield from closing
        for index, item in enumerate(output):
            if index > first or (index < first and item.get("id") not in self._shown):
                yield from events_of(item, index if index < first else index - first + at)


def _plain(item: Any) -> Json:
    return cast(Json, item.model_dump(by_alias=True, exclude_unset=True, warnings=False))


def _typed(event: Json) -> Any:
    return _EVENTS[event["type"]].model_construct(**event)
