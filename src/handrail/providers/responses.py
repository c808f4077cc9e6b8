"""The codec for OpenAI's Responses API, in which a conversation is a list of items."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from uuid import uuid4

from handrail.core import parts
from handrail.core.conversation import Ending, Message, Usage
from handrail.core.errors import Problem, under
from handrail.core.parts import Reasoning, Unread
from handrail.core.text import as_text
from handrail.providers.draft import EVERY_ITEM, Denials, Draft
from handrail.providers.events import write_named
from handrail.providers.fields import SETTINGS, Json
from handrail.providers.messages import drafts_of, read_block, read_each
from handrail.providers.openai import headers as headers
from handrail.providers.openai import write_error as write_error
from handrail.providers.question import Question
from handrail.providers.responses_stream import ENDINGS, OPENINGS, TEXT_KEYS, echoed_keys
from handrail.providers.responses_stream import TEXT_DELTA as TEXT_DELTA
from handrail.providers.responses_stream import Stream as Stream
from handrail.providers.responses_stream import parse_event as parse_event

_CALL_KEYS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def path(base: str, model: str, streamed: bool) -> str:
    return f"{base.removesuffix('/responses')}/responses"


def write_request(question: Question) -> Json:
    items = [item for message, reply in question.spoken(read_reply) for item in _items(message, reply)]
    body = question.common_fields("max_output_tokens") | {"instructions": question.system or None, "input": items}
    if question.tools:  # Here a function is strict by default, which few schemas allow.
        body["tools"] = [{"type": "function", **tool.declaration(), "strict": False} for tool in question.tools]
    if question.schema is not None:
        body["text"] = {"format": {"type": "json_schema", "name": "reply", "strict": True, "schema": question.schema}}
    return body


def write_items(messages: Iterable[Message]) -> Iterator[Json]:
    """Items with no ids, which rest on nothing that a server has kept."""
    for each in messages:
        if each.role == "tool":
            yield {"type": "function_call_output", "call_id": each.tool_call_id, "output": each.content}
        elif each.content or each.role == "user":
            yield {"role": each.role, "content": each.content}
        for call in each.open_calls:
            yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)}


def read_request(body: Json) -> tuple[list[Draft], Draft]:
    given, rest = body.get("input") or [], Draft("user")
    if not isinstance(given, str | list):
        raise Problem('needs a text or a list of items as its "input"')
    drafts = drafts_of({"role": "system", "content": body["instructions"]}) if body.get("instructions") else []
    if isinstance(given, str):
        drafts.append(Draft("user", put_text=partial(body.__setitem__, "input")))
        drafts[-1].add_text(body, "input")
    else:
        with under("input"):
            drafts += read_each(given, drafts_of)
        for item in (draft.holder for draft in drafts if _may_be_a_users(draft)):
            rest.add_data(parts.Json(item["type"]), [item], [0], (given, item))
    rest.add_rest(body, {"input", *SETTINGS})
    return drafts, rest


def read_reply(reply: Json) -> list[Draft]:
    if not isinstance(output := reply["output"], list):
        raise Problem('has no list of items as its "output"')
    draft, usage = Draft("assistant", model=reply.get("model")), reply.get("usage") or {}
    draft.ends((reply.get("incomplete_details") or {}).get("reason"))
    draft.ends("failed" if reply.get("error") else reply.get("status"))
    _require_one_text(output)
    for item in output:
        draft.apart = True
        if item.get("type") == "reasoning":
            _read_thoughts(item, draft)
        else:
            read_block(item, (output, item), draft)
    if draft.ending[0] is not Ending.COMPLETE:
        draft.doubt_last_call()
    draft.add_rest(reply, {"output", *echoed_keys(reply)})
    if isinstance(usage.get("input_tokens"), int) and isinstance(usage.get("output_tokens"), int):
        draft.usage = Usage(usage["input_tokens"], usage["output_tokens"])
    draft.after_edit = partial(_keep_pairs, list(output), output)
    return [draft]


def read_compacted(reply: Json) -> Draft:
    """All that is not the client's own in a compacted conversation, as asides."""
    draft = Draft("assistant")
    for item in reply.get("output") or ():
        if item.get("role") not in ("user", "system", "developer"):
            draft.add_data(parts.Json("item"), [item], [0], (reply["output"], item))
    draft.add_rest(reply, ("output",))
    return draft


def end_reply(reply: Json, index: int, ending: Ending | None, notice: str) -> None:
    """After guards have edited a reply: any new ending, and what they say after its text.

    Its status is `completed`. On any other, most clients raise an error or ask again, and never show the text.
    """
    emptied = [item for item in reply["output"] if item.get("type") == "message" and not item.get("content")]
    for item in emptied:
        item["content"] = [_text("")]
    if notice and emptied and emptied[-1] is reply["output"][-1]:
        emptied[-1]["content"] = [_text(notice)]
    elif notice:
        reply["output"].append(new_message(notice))
    if ending:
        reason = "content_filter" if ending is Ending.FILTERED else "max_output_tokens"
        reply |= {"status": "completed", "incomplete_details": {"reason": reason}}


def add_denials(request: Json, reply: Json, denials: Denials) -> bool:
    """A `conversation` has been given the request and its reply already."""
    results, is_kept = [_denial_of(call, why) for call, why in denials], request.get("conversation")
    request["input"] = results if is_kept else [*items_of(request), *reply["output"], *results]
    # Guards read a conversation back, and only its status keeps them from taking a denial for a success.
    return all(each and (not is_kept or each.keys() & {"status", "approve"}) for each in results)


def _denial_of(call: Json, why: str) -> Json | None:
    result = {"type": f"{call['type']}_output", "output": why, "status": "incomplete"}
    result |= {key: call[key] for key in ("call_id", "caller") if call.get(key)}
    match call["type"]:
        case "function_call":
            return result
        case "custom_tool_call":
            return {key: value for key, value in result.items() if key != "status"}
        case "local_shell_call":
            return result | {"id": call.get("call_id")}
        case "apply_patch_call":
            return result | {"status": "failed"}
        case "shell_call":
            return result | {"output": [{"stdout": "", "stderr": why, "outcome": {"type": "exit", "exit_code": 1}}]}
        case "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call["id"], "approve": False, "reason": why}
    return None  # A computer's result has to be a screenshot.


def extend_reply(reply: Json, more: Json) -> None:
    reply["output"] += more["output"]
    reply |= {key: more.get(key) for key in ("status", "incomplete_details")}


def items_of(request: Json) -> list[Json]:
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def write_filtered(request: Json, text: str) -> Json:
    """The reply to a request that was stopped."""
    reply: Json = {"id": _new_id("resp"), "object": "response", "created_at": int(time.time()), "output": []}
    end_reply(reply, 0, Ending.FILTERED, text)
    echoed = {"model": "", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    usage: Json = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    return reply | {key: request.get(key, default) for key, default in echoed.items()} | {"usage": usage}


def write_stream(request: Json, reply: Json) -> bytes:
    """A whole reply as a stream."""
    opening: Json = reply | {"status": "in_progress", "output": [], "incomplete_details": None, "usage": None}
    events = [event for index, item in enumerate(reply["output"]) for event in events_of(item, index)]
    events = [{"type": OPENINGS[0], "response": opening}, *events, last_event(reply)]
    return b"".join(write_event(event | {"sequence_number": number}) for number, event in enumerate(events))


def last_event(reply: Json) -> Json:
    kind = f"response.{reply.get('status') or 'completed'}"
    return {"type": kind if kind in ENDINGS else "response.incomplete", "response": reply}


def events_of(item: Json, index: int) -> list[Json]:
    """The events that deliver a whole item. Clients look for some of its fields only in deltas."""
    start, at = dict(item), {"item_id": item.get("id"), "output_index": index}
    events: list[Json] = []
    if (kind := item.get("type")) == "message":
        start |= {"content": [], "status": "in_progress"}
        for number, part in enumerate(item["content"]):
            events += _part_events(part, at | {"content_index": number})
    elif kind == "reasoning":
        start |= {key: [] for key in ("summary", "content") if item.get(key)}
        events += _reasoning_events(item, at)
    elif kind in _CALL_KEYS:
        name, key = _CALL_KEYS[kind]
        start |= {key: "", "status": "in_progress"}
        events += _text_events(name, key, as_text(item.get(key) or ""), at, name=item.get("name"))
    added = {"type": "response.output_item.added", "output_index": index, "item": start}
    return [added, *events, {"type": "response.output_item.done", "output_index": index, "item": item}]


def write_event(data: Json) -> bytes:
    """In a stream, an error has its fields beside the type. OpenAI's client raises it only for the key `error`."""
    return write_named(data if "type" in data else {**data["error"], "type": "error", **data})


def new_message(text: str = "") -> Json:
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [_text(text)],
    }


def unlink(item: Json) -> None:
    """By its id, the API would miss the reasoning item that came before it."""
    if item.get("type") == "message" or item.get("type") in _CALL_KEYS:
        item["id"] = _new_id(str(item.get("id") or "msg").partition("_")[0])


def _read_thoughts(item: Json, draft: Draft) -> None:
    """Without its words the item stays, since the next item needs it."""
    listed = [key for key in ("summary", "content") if isinstance(item.get(key), list)]
    for key in listed:
        draft.add_data(Reasoning("reasoning"), item, [key], (item[key], EVERY_ITEM))
    draft.add_rest(item, listed)


def _require_one_text(output: list[Json]) -> None:
    """Clients join the texts and leave out the refusals, so guards would read something else."""
    contents = (item["content"] for item in output if isinstance(item.get("content"), list))
    said = (part for content in contents for part in content if isinstance(part, dict))
    runs = groupby(part["type"] for part in said if part.get("type") in TEXT_KEYS)
    if [kind for kind, _ in runs].count("output_text") > 1:
        raise Problem("has a refusal in the middle of its text")


def _may_be_a_users(draft: Draft) -> bool:
    """An item with no role is taken for the model's, but the client makes some itself."""
    if draft.role != "assistant" or "role" in draft.holder:
        return False
    is_unknown = any(isinstance(part, Unread) and not part.withheld for part in draft.parts)
    return is_unknown or draft.holder["type"] == "mcp_approval_response"


def _keep_pairs(before: Sequence[Json], output: list[Json]) -> None:
    """The API takes back a reasoning item only with the item that followed it, and the later ones only with both."""
    kept, thoughts, orphaned = set(map(id, output)), list[Json](), False
    for item in before:
        if item.get("type") == "reasoning":
            thoughts.append(item)
            continue
        if thoughts and (orphaned := id(item) not in kept):
            kept -= set(map(id, thoughts))
        elif orphaned:
            unlink(item)
        thoughts = []
    output[:] = [item for item in output if id(item) in kept]


def _items(message: Message, reply: Json | None) -> Iterable[Json]:
    return reply["output"] if reply else write_items([message])


def _part_events(part: Json, at: Json) -> list[Json]:
    start, events = dict(part), list[Json]()
    if key := TEXT_KEYS.get(kind := part.get("type", "")):
        more: Json = {"logprobs": []} if key == "text" else {}
        start |= {key: ""} | {each: [] for each in ("annotations", "logprobs") if each in part}
        delta, done = _text_events(kind, key, part.get(key) or "", at | more)
        notes = [
            {"type": "response.output_text.annotation.added", **at, "annotation_index": number, "annotation": each}
            for number, each in enumerate(part.get("annotations") or ())
        ]
        events = [delta, *notes, done]
    added = {"type": "response.content_part.added", **at, "part": start}
    return [added, *events, {"type": "response.content_part.done", **at, "part": part}]


def _reasoning_events(item: Json, at: Json) -> Iterator[Json]:
    for number, part in enumerate(item.get("summary") or ()):
        here = at | {"summary_index": number}
        yield {"type": "response.reasoning_summary_part.added", **here, "part": part | {"text": ""}}
        yield from _text_events("reasoning_summary_text", "text", part.get("text", ""), here)
        yield {"type": "response.reasoning_summary_part.done", **here, "part": part}
    for number, part in enumerate(item.get("content") or ()):
        yield from _text_events("reasoning_text", "text", part.get("text", ""), at | {"content_index": number})


def _text_events(kind: str, key: str, text: str, at: Json, /, **more: object) -> list[Json]:
    return [
        {"type": f"response.{kind}.delta", **at, "delta": text},
        {"type": f"response.{kind}.done", **at, key: text, **more},
    ]


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex}"
