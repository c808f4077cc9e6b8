"""Reading Gemini's contents, which are its messages. Its API takes each key in camel case and in snake case."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import setitem
from typing import Any

from handrail.core import parts
from handrail.core.errors import Problem, near
from handrail.core.json import decode_json
from handrail.core.parts import Media, Reasoning, Text, ToolCall, ToolResult, Unread
from handrail.core.text import as_text
from handrail.providers.draft import Draft, Home
from handrail.providers.fields import Json, carries_nothing

_ROLES = {
    "model": "assistant",
    "assistant": "assistant",
    "system": "system",
    **dict.fromkeys(["user", "function", "tool", ""], "user"),
}
_KINDS = {
    "text": "text",
    **dict.fromkeys(["functionCall", "function_call"], "call"),
    **dict.fromkeys(["functionResponse", "function_response"], "result"),
    **dict.fromkeys(["inlineData", "inline_data", "fileData", "file_data"], "media"),
    **dict.fromkeys(["executableCode", "executable_code", "toolCall", "tool_call"], "own call"),
    **dict.fromkeys(["codeExecutionResult", "code_execution_result", "toolResponse", "tool_response"], "own result"),
}
_ABOUT_A_PART = ("metadata", "resolution", "processing", "transcription", "signature")
_MEDIA = {"image": "image", "audio": "audio clip", "video": "video"}
_WRAPPERS = ("output", "result", "content", "return_value", "error")
_IN_PIECES = ("partialArgs", "partial_args", "willContinue", "will_continue")


def read_content(content: Json, tools: dict[str, str], role: str | None = None) -> list[Draft]:
    """A content, after any results that it holds. `tools` has the tool of each call so far, by its id.

    Most calls have no id. Such a call gets its tool's name for one, and its result then finds it by their order.
    """
    if (role := role or _ROLES.get(given := content.get("role") or "")) is None:
        raise Problem(f'has an unknown role "{given}".{near(given, ["user", "model"])}')
    drafts, own = [], Draft(role, content, put_text=lambda text: content["parts"].append({"text": text}))
    for part in parts_of(content):
        if key := _key_of(part, "result"):
            drafts.append(_read_result(part[key], tools))
        _read_part(part, (content["parts"], part), own, key or "")
    own.add_rest(content, ("parts",))
    for index, call in enumerate(own.parts):
        if isinstance(call, ToolCall) and index in own.asked:
            own.parts[index] = call = ToolCall(call.name, call.arguments, id=call.id or call.name)
            tools[call.id] = call.name
    return [*drafts, own] if own.parts or not drafts else drafts


def as_contents(given: Any) -> list[Any]:
    """Google's SDKs also take a text, a part or a list of those, and put neighbours together in a content."""
    items = [{"text": each} if isinstance(each, str) else each for each in (given if type(given) is list else [given])]
    contents: list[Any] = []
    for role, group in groupby(items, _speaker_of):
        alike = list(group)
        contents += [{"role": role, "parts": alike}] if role else alike
    return contents


def _speaker_of(item: object) -> str | None:
    """Of a part that stands alone."""
    if not isinstance(item, dict) or item.keys() & {"parts", "role"}:
        return None
    return "model" if _key_of(item, "call") else "user"


def read_parts(content: Json, draft: Draft) -> None:
    """Adds all that a model's content holds to a draft."""
    for part in parts_of(content):
        _read_part(part, (content["parts"], part), draft)
    draft.add_rest(content, ("parts",))


def parts_of(content: Json) -> list[Json]:
    """The API takes a single part in place of a list, which this becomes."""
    if isinstance(content.get("parts"), dict):
        content["parts"] = [content["parts"]]
    listed: list[Json] = content.get("parts") or []
    return listed


def _key_of(part: Json, kind: str) -> str | None:
    return next((key for key, value in part.items() if _KINDS.get(key) == kind and value is not None), None)


def _read_part(part: Json, home: Home, draft: Draft, read: str = "") -> None:
    """A part should hold one thing. Whatever it holds is read, since a client may look at any of it."""
    is_models, unread = draft.role == "assistant", []
    for key, value in part.items():
        kind = _KINDS.get(key)
        alone: Home = home if sum(part[each] is not None for each in part.keys() & _KINDS) < 2 else (part, key)
        if value is None or key == read:
            continue
        if kind == "text" and is_models and part.get("thought"):
            draft.add_data(Reasoning("thought"), part, [key], alone)
        elif kind == "text":
            draft.add_text(part, key, alone)
        elif kind == "media":
            _read_media(value, alone, draft)
        elif is_models and kind == "call" and not any(map(value.get, _IN_PIECES)):
            draft.add_call(value.get("name"), value, "args", value.get("id"), alone)
            draft.add_rest(value, ("args",))
        elif is_models and kind in ("own call", "own result"):
            _read_own_tool(key, value, kind == "own call", alone, draft)
        elif kind == "call":
            draft.add(Unread("a call in pieces", (Text(as_text(value), draft.source),), draft.source), alone, [None])
        elif not carries_nothing(key, value):
            unread.append(key)
    is_known = read or part.keys() & _KINDS or all(key.lower().endswith(_ABOUT_A_PART) for key in unread)
    if is_known:
        draft.add_rest(part, part.keys() - unread)
    else:
        draft.add_data(Unread(unread[0]), part, unread, home)


def _read_media(media: Json, home: Home, draft: Draft) -> None:
    kind = str(media.get("mimeType") or media.get("mime_type"))
    if not (kind.startswith("text/") and "data" in media):
        draft.add(Media(_MEDIA.get(kind.partition("/")[0], "file"), draft.source), home)
    draft.add_data(parts.Json("file"), [media], [0], home, media=True)


def _read_own_tool(key: str, used: Json, is_call: bool, home: Home, draft: Draft) -> None:
    """A call or a result of a tool that Google runs."""
    call_id = str(used.get("id") or "own")
    if is_call:
        name = used.get("toolName") or used.get("toolType") or "code_execution"
        arguments = used.get("args") or {each: used[each] for each in ("code",) if each in used}
        draft.add(ToolCall(str(name).lower(), arguments, id=call_id))
        draft.add_data(parts.Json(key), [used], [0], home)
    else:
        failed = used.get("outcome") not in (None, "OUTCOME_OK")
        draft.add_data(ToolResult(key, (), "tool", False, call_id, failed), [used], [0], home)


def _read_result(result: Json, tools: Mapping[str, str]) -> Draft:
    name, response = str(result.get("name") or ""), result.get("response")
    call_id = result["id"] if result.get("id") in tools else name
    failed = isinstance(response, dict) and bool(response.get("error") or response.get("isError"))  # as MCP has it
    draft = Draft("tool", result, call_id=call_id, tool=tools.get(call_id, name) or None, failed=failed)
    draft.put_text = lambda text: setitem(result, "response", {"error": text})
    if isinstance(response, dict) and len(response) == 1 and (key := next(iter(response))) in _WRAPPERS:
        draft.add_text(response, key)
    elif response:
        draft.add(Text(as_text(response), draft.source), edits=[partial(_respond, result)])
    for part in parts_of(result):
        _read_part(part, (result["parts"], part), draft)
    draft.add_rest(result, ("response", "parts"))
    return draft


def _respond(result: Json, text: str) -> None:
    """The API takes only an object, which a redaction may have left no longer valid."""
    data: Any = None
    with suppress(ValueError):
        data = decode_json(text)
    result["response"] = data if isinstance(data, dict) else {"output": text}
