"""The Agents SDK's items, which are those of OpenAI's Responses API."""

import json
from collections.abc import Iterable
from typing import Any

from agents import ItemHelpers
from openai.types import responses

from handrail.core.conversation import Message
from handrail.frameworks.dumps import Dump, withhold_unreadable
from handrail.policy.arguments import as_json
from handrail.providers.draft import Draft
from handrail.providers.fields import SETTINGS, Json
from handrail.providers.messages import drafts_of, read_block
from handrail.providers.responses import write_items

FAILED = "Tool error: "
"""The SDK's history cannot say that a call failed, which a guard on the history has to know. So the text says it."""


def dump_item(item: Any) -> Dump:
    kind = item.get("type") if isinstance(item, dict) else item.type
    data = Dump(item)
    if kind == "function_call":
        withhold_unreadable(data, "arguments")
    elif kind == "function_call_output":
        data["is_error"] = str(data.get("output")).startswith(FAILED)
    elif not (kind or "role" in data):
        data["type"] = "item_reference"
    return data


def dump_result(call_id: str, result: object, *, as_data: bool = False) -> Dump:
    """The item that the SDK makes of what a tool returns. It prints data, which checks are shown `as_data` in JSON."""
    call = responses.ResponseFunctionToolCall(type="function_call", call_id=call_id, name="", arguments="")
    item: Json = dict(ItemHelpers.tool_call_output_item(call, result))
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
    """Unlike the codec, it reads reasoning as one block, since the SDK keeps other providers' in such items too."""
    draft = Draft("assistant")
    for item in response["output"]:
        read_block(item, (response["output"], item), draft)
    draft.add_rest(response, ("output", *SETTINGS))
    return draft


def items_of(messages: Iterable[Message]) -> list[Any]:
    return list(write_items(each.with_content(FAILED + each.content) if each.failed else each for each in messages))
