"""The Agents SDK's items and stream events, which are those of OpenAI's Responses API."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from agents import ItemHelpers
from openai.types import responses

from handrail.core.conversation import Message
from handrail.core.text import as_text
from handrail.frameworks.dumps import Dump, dump, withhold_unreadable
from handrail.policy.arguments import as_json
from handrail.providers.draft import Draft
from handrail.providers.fields import SETTINGS, Json, Strings
from handrail.providers.messages import drafts_of, read_block

FAILED = "Tool error: "
"""The SDK's history cannot say that a call failed, which a guard on the history has to know. So the text says it."""


def dump_item(item: Any) -> Dump:
    kind = item.get("type") if isinstance(item, dict) else item.type
    data = Dump(item, {"output": "content"} if str(kind).endswith("_output") else None)
    if kind == "function_call":
        withhold_unreadable(data, "arguments")
    elif kind == "function_call_output":
        data["is_error"] = str(data.get("content")).startswith(FAILED)
    elif not (kind or "role" in data):
        data["type"] = "item_reference"
    return data


def dump_result(call_id: str, result: object, *, as_data: bool = False) -> Dump:
    """The item that the SDK makes of what a tool returns. It prints data, which checks are shown `as_data` in JSON."""
    item = {"type": "function_call_output", "call_id": call_id, "output": ItemHelpers._convert_tool_output(result)}
    if as_data and isinstance(printed := item["output"], str) and not isinstance(result, str):
        item["output"] = text = as_json(result)
        if printed not in (str(json.loads(text)), text):  # An object may print what it does not dump.
            item["printed"] = printed
    return dump_item(item)


def read_items(items: Iterable[Json]) -> list[Draft]:
    tools: dict[str, str] = {}
    return [draft for item in items for draft in drafts_of(item, tools)]


def result_in(draft: Draft) -> Message:
    return (result := draft.message()).with_content(result.content.removeprefix(FAILED))


def read_output(response: Json) -> Draft:
    draft = Draft("assistant")
    for item in response["output"]:
        read_block(item, (response["output"], item), draft)
    draft.add_rest(response, ("output", *SETTINGS))
    return draft


def write_items(messages: Sequence[Message]) -> Iterator[Any]:
    for each in messages:
        if each.role == "tool":
            output = FAILED + each.content if each.failed else each.content
            yield {"type": "function_call_output", "call_id": each.tool_call_id, "output": output}
        elif each.content or each.role == "user":
            yield {"role": each.role, "content": each.content}
        for call in each.tool_calls:
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)}


def is_spelled_by(events: Iterable[Any], output: Sequence[Any]) -> bool:
    """Whether the events hold no text but that of the output, which is all that guards were shown."""
    deltas: dict[object, list[str]] = defaultdict(list)
    rest = dump(list(events))
    for event in rest:
        if isinstance(event.get("delta"), str):
            at = tuple(map(event.get, ("type", "output_index", "content_index", "summary_index")))
            deltas[at].append(event.pop("delta"))
    whole = "\0".join(_strings_in(dump(output)))
    return all(text in whole for text in {*map("".join, deltas.values()), *_strings_in(rest)})


def _strings_in(data: list[Any]) -> list[str]:
    (strings := Strings("model")).add([data], 0)
    return [piece.text for piece in strings.pieces()[0]]


def events_for(completed: responses.ResponseCompletedEvent) -> Iterator[Any]:
    """The events that lead up to a response that is not the one that the model sent."""
    for index, item in enumerate(completed.response.output):
        at: dict[str, Any] = {"output_index": index, "sequence_number": completed.sequence_number}
        start = item.model_copy(update={"content": []}) if item.type == "message" else item
        yield responses.ResponseOutputItemAddedEvent.model_construct(
            type="response.output_item.added", item=start, **at
        )
        if item.type == "message" and (text := ItemHelpers.extract_text(item)):
            yield responses.ResponseTextDeltaEvent(
                type="response.output_text.delta", item_id=item.id, content_index=0, delta=text, logprobs=[], **at
            )
        yield responses.ResponseOutputItemDoneEvent.model_construct(type="response.output_item.done", item=item, **at)
