"""Reading messages and their blocks, wherever they come from: a reply, a request, a log or a framework.

The formats share so much, and gateways mix them so freely, that one reader takes them all: OpenAI's chat completions
and Responses items, and Anthropic's blocks. Gemini's contents have nothing in common with those, and are handed on.
The messages of Bedrock and of Vercel's AI SDK are translated first, but only where nothing will be edited in place.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import setitem
from typing import Any

from handrail.core import parts
from handrail.core.conversation import BLANK, Ending, Message, MessageLike
from handrail.core.errors import Problem, near, under
from handrail.core.history import History
from handrail.core.limits import TOO_DEEP
from handrail.core.parts import Media, Reasoning, Retrieval, ToolCall, ToolResult, Unread, UnreadCall
from handrail.core.passages import read_context
from handrail.core.text import as_text, map_leaves
from handrail.providers import bedrock, vercel
from handrail.providers.contents import parts_of, read_content
from handrail.providers.draft import BadCall, Draft, Home, finish_reason_in, read_call
from handrail.providers.fields import MEDIA, SETTINGS, Json, is_one_word
from handrail.providers.unread_calls import is_written_call, tells_of_calls

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    "user": "user",
    "assistant": "assistant",
    **dict.fromkeys(["tool", "function"], "tool"),
}
_MESSAGES = ("message", "human", "ai", "system", "tool", "constructor")  # All but the first are LangChain's dumps.
_SAYS = ("content", "tool_calls", "function_call", "refusal", "audio")
_ARGUMENTS = ("arguments", "input", "args", "parameters")
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_OUTPUTS = ("content", "output", "outputs", "result", "results")
_REPORTED = ("error", "result")  # in a call that is written by hand
_FLAGS = ("is_error", "isError", "error", "failed")
_OF_A_CALL = ("name", "toolName", "type", "index", "status", "success", *_CALL_IDS, *_OUTPUTS, *_FLAGS)
_SUCCESS = ("success", "succeeded", "completed", "complete", "finished", "done", "ok", "result", "output-available")
_WENT_WELL = re.compile(r"(?i)^(?:is|was)?_?(?:ok|succe\w+|executed|completed|approved)$")
_WENT_WRONG = re.compile(
    r"(?i)^(?:is|has|was|tool|tool_call|output)?[_-]?(?:err(?:or)?s?(?:_?(?:message|msg|text|code|type))?|errored"
    r"|exception|fail(?:ed|ure)|denied|rejected|cancell?ed|timed_?out)$"
)

_TEXTS = ("text", "input_text", "output_text", "refusal", "text-plain")
_DOCUMENTS = ("document", "search_result")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoningContent")
_CALLS = ("tool_use", "tool-call", "toolUse", "tool_call", "function_call", "custom_tool_call")
_OTHER_CALLS = ("mcp_approval_request", "program")
_ACTIONS = ("action", "actions", "operation", *_ARGUMENTS)
_RESULTS = ("tool_result", "tool-result", "toolResult")
_DATA = (
    *("json", "browser_state", "tool_reference", "tool_addition", "tool_removal", "compaction", "fallback"),
    *("mcp_tool_listing", "mcp_list_tools", "mcp_approval_response", "additional_tools", "cachePoint", "guardContent"),
    *("configuration_update", "compaction_trigger", "current_time_reminder", "reasoning_deadline"),
)
_KNOWN = frozenset({*_TEXTS, *_DOCUMENTS, *_THOUGHTS, *_CALLS, *_RESULTS, *_DATA, *MEDIA})
_PRINTED_BLOCK = re.compile(r"\w+Block(?:\[\S+\])?\(\w+=")


Reader = Callable[[Json, dict[str, str]], list[Draft]]


def read_messages(messages: Iterable[MessageLike]) -> Sequence[Message]:
    """The messages, from any of the formats. Raises a `Problem` with the index of one that is in none."""
    if isinstance(messages, History):
        return messages
    (reader := MessageReader()).add(messages)
    return tuple(reader.messages)


class MessageReader:
    """Reads a conversation that may go on."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.after_thoughts = False
        """In the Responses format, the reasoning for a reply or a call is an item in front of it."""
        self._tools: dict[str, str] = {}

    def add(self, messages: Iterable[MessageLike]) -> None:
        read = self.messages
        for index, given in enumerate(map(_dumped, messages)):
            if isinstance(given, Message):
                read.append(given)
            elif type(given) is dict and _is_plain(given) and not is_written_call(given["content"]):
                read.append(Message(given["role"], given["content"]))
            else:
                for message in map(Draft.message, _drafts_at(index, given, self._tools, _translated)):
                    if self.after_thoughts and message.role == read[-1].role == "assistant" and not read[-1].is_reply:
                        message = replace(message, parts=(*read.pop().parts, *message.parts))
                    read.append(message)
                self.after_thoughts = given.get("type") == "reasoning"


def read_conversation(messages: Iterable[MessageLike]) -> tuple[Message, ...]:
    """A conversation that is over, as its live run would have recorded it: no turn may end on a blank reply."""
    read = [message.with_thinking_apart() for message in read_messages(messages)]
    for index, (message, after) in enumerate(pairwise([*read, Message("user")])):
        is_last = message.role == "assistant" and after.role == "user"
        if is_last and not (message.is_reply or message.tool_calls or message.unfinished):
            read[index] = replace(message, ending=Ending.FAILED, ending_reason=BLANK)
    return tuple(read)


def read_request(body: Json) -> tuple[list[Draft], Draft]:
    """A request's messages after its system prompt, and whatever else in it may be a user's words."""
    if not isinstance(messages := body.get("messages"), list):
        raise Problem('needs a list of "messages"')
    drafts = drafts_of({"role": "system", "content": body["system"]}) if body.get("system") else []
    with under("messages"):
        drafts += read_each(messages, drafts_of)
    (rest := Draft("user")).add_rest(body, {"messages", *SETTINGS})
    return drafts, rest


def read_each(messages: Iterable[Json], read: Reader) -> list[Draft]:
    """The drafts of a conversation. Raises a `Problem` with the index of a message that cannot be read."""
    tools: dict[str, str] = {}
    return [draft for index, message in enumerate(messages) for draft in _drafts_at(index, message, tools, read)]


def read_tool_call(call: Mapping[str, Any]) -> ToolCall:
    """A tool call in any of the formats, or as `{name, arguments}` with perhaps its `result` or `error`."""
    named = call.get("function") or call
    read = read_call(named.get("name"), named.get(_arguments_key(named, call)), call.get("id"))
    return _with_result(read, call)


def drafts_of(message: Json, tools: dict[str, str] | None = None) -> list[Draft]:
    """A message or an item, after any results that it holds. `tools` has the tool of each call so far, by its id."""
    tools = {} if tools is None else tools
    if _is_plain(message):
        read_message(message, draft := Draft(message["role"]))
        return [draft]
    if _is_geminis(message):
        return read_content(message, tools)
    if "role" not in message or message.get("type") in _DATA:
        drafts = [_read_item(message, tools)]
    elif (role := _ROLES.get(message["role"])) is None:
        raise Problem(f'has an unknown role "{message["role"]}".{near(message["role"], _ROLES)}')
    elif not message.keys() & _SAYS:
        raise Problem('needs a "content"')
    else:
        held = [] if role == "assistant" else [each for each in _blocks(message) if _kind(each) in _RESULTS]
        drafts = [_read_result(_inner(block), tools) for block in held]
        own = _result_draft(message, tools) if role == "tool" else Draft(role)
        read_message(message, own, skips=held)
        drafts += [own] if own.parts or not held else []
    tools.update((part.id, part.name) for part in drafts[-1].parts if isinstance(part, ToolCall))
    return drafts


def read_message(message: Json, draft: Draft, *, skips: Sequence[Json] = (), delivered: bool = False) -> None:
    """Adds all that a message holds to a draft that already has its role.

    In a provider's reply, a `context` is `delivered` to the client with the rest, so it is searched like any field.
    """
    draft.holder, read = message, {"content"}
    if _is_plain(message):
        draft.add_text(message, "content")
        return
    if draft.role == "assistant":
        read |= {*_SAYS} if delivered else {*_SAYS, "context"}
        for reason in (finish_reason_in(message), message.get("status"), any(map(message.get, _FLAGS)) and "failed"):
            draft.ends(reason)
    _read_content(message, "content", draft, set(map(id, skips)))
    if draft.role == "assistant":
        _read_assistants(message, draft)
    draft.add_rest(message, read)


def read_block(block: Json, home: Home, draft: Draft) -> None:
    """Adds a block of a message's content, or an item of a response."""
    kind, inner, is_models = _kind(block), _inner(block), draft.role == "assistant"
    if kind in _TEXTS:
        draft.refusal |= is_models and bool(block.get("refusal"))
        for key in ("text", "refusal"):
            draft.add_text(block, key, None if block.get("text") and block.get("refusal") else home)
        draft.add_rest(block, ("text", "refusal"))
    elif kind == "message" and "content" in block:
        draft.apart = True
        read_message(block, draft)
    elif kind in _DOCUMENTS and not is_models:
        first = len(draft.parts)
        _read_document(inner, draft)
        for at in range(first, len(draft.parts)) if draft.role != "tool" else ():
            if isinstance(part := draft.parts[at], parts.Text):  # What somebody attached is not what they said.
                draft.parts[at] = replace(part, source="context")
    elif kind in MEDIA:
        draft.add(Media(MEDIA[kind], draft.source))
        draft.add_text(block, "transcript")
        draft.add_rest(block, ("transcript",), media=True)
    elif is_models and (kind in _CALLS or kind.endswith(("_tool_use", "_call")) or kind in _OTHER_CALLS):
        _read_call(kind, inner, home, draft)
    elif is_models and (kind in _RESULTS or kind.endswith(("_tool_result", "_output"))):
        draft.add_data(ToolResult(kind, (), "tool", False, _call_id(inner), _failed(inner)), [block], [0], home)
    else:
        is_known = kind in _KNOWN or kind.endswith(("_tool_use", "_tool_result"))
        data = UnreadCall if is_models and kind == "json" and tells_of_calls("", block) else parts.Json
        aside = Reasoning if kind in _THOUGHTS else data if is_known else Unread
        if not draft.add_data(aside(kind), [block], [0], home) and aside is Unread:
            draft.add(Media(kind, draft.source))  # It has no text at all, so it can only point to something.


def _is_plain(message: Json) -> bool:
    """It has a role and a text, and nothing else to read."""
    is_pair = len(message) == 2 and type(message.get("content")) is str
    return is_pair and message.get("role") in ("system", "user", "assistant")


def _is_geminis(message: Json) -> bool:
    """It may leave out a user's role. Pydantic AI's messages have parts and no role too, whoever speaks."""
    has_parts = "parts" in message and "content" not in message and ("role" in message or len(message) == 1)
    return has_parts and not any("type" in each for each in parts_of(message))


def _translated(message: Json, tools: dict[str, str]) -> list[Draft]:
    if not isinstance(content := message.get("content"), str | None):
        message = {**message, "content": map_leaves(_dumped, content)}
    own = next((each for each in (vercel, bedrock) if each.is_message(message)), None)
    return [draft for each in (own.translate(message) if own else [message]) for draft in drafts_of(each, tools)]


def _dumped(value: Any) -> Any:
    """An agent's loop keeps a reply, or its blocks, as the objects that its SDK made."""
    return value.model_dump(mode="json", warnings=False) if hasattr(value, "model_dump") else value


def _drafts_at(index: int, message: Any, tools: dict[str, str], read: Reader) -> list[Draft]:
    try:
        return read(message, tools)
    except Problem as problem:
        raise problem.under(index) from None
    except RecursionError:
        raise Problem(f"is {TOO_DEEP}", index) from None
    except (KeyError, TypeError, AttributeError):
        raise Problem("is in none of the message formats that are known", index) from None


def _read_item(item: Json, tools: Mapping[str, str]) -> Draft:
    """In the Responses format, calls and their results stand between the messages, and have no role."""
    if not isinstance(kind := item.get("type"), str) or kind in _MESSAGES:
        raise Problem('needs a "role"')
    if kind.endswith("_output"):
        return _read_result(item, tools)
    read_block(item, ([item], item), draft := Draft("assistant", item))
    return draft


def _read_assistants(message: Json, draft: Draft) -> None:
    """What only an assistant's message has beside its content."""
    draft.add_text(message, "refusal", (message, "refusal"))
    draft.refusal |= bool(message.get("refusal"))
    if audio := message.get("audio"):
        draft.add(Media("audio clip", draft.source))
        draft.add_text(audio, "transcript")
        draft.add_rest(audio, ("transcript",), media=True)
    for call in message.get("tool_calls") or ():
        _read_call("tool_call", call, (message["tool_calls"], call), draft)
    if legacy := message.get("function_call"):
        _read_call("function_call", legacy, (message, "function_call"), draft)
    if draft.ending[0] is not Ending.COMPLETE:
        draft.doubt_last_call()
    if (context := message.get("context")) is not None:
        draft.add(Retrieval(read_context(context).passages), (message, "context"))


def _read_content(holder: Json, key: str, draft: Draft, skips: Container[int] = ()) -> None:
    if not isinstance(content := holder.get(key), list):
        draft.add_text(holder, key)
        return
    if draft.role == "assistant" and any(isinstance(each, str) and _PRINTED_BLOCK.match(each) for each in content):
        raise Problem("has an SDK's blocks as they are printed. Give each one's model_dump()")
    blocks = _blocks(holder, key)
    # A tool may well answer with a list of records that each have a "type".
    is_typed = draft.role != "tool" and all("type" in each for each in blocks)
    if not is_typed and not any(_kind(each) in _KNOWN for each in blocks):
        if content:
            draft.add_text(holder, key)
        return
    for index, block in enumerate(content):
        if not isinstance(block, dict):
            draft.add_text(content, index)
        elif id(block) not in skips:
            read_block(block, (content, block), draft)


def _read_document(block: Json, draft: Draft) -> None:
    """A document in plain text, or a search result, is part of the message that it came in."""
    source = block["source"] if isinstance(block.get("source"), dict) else {}
    for key in ("title", "context"):
        draft.add_text(block, key)
    _read_content(block, "content", draft)
    if source.get("type") in ("text", "content"):
        draft.add_text(source, "data")
        _read_content(source, "content", draft)
        draft.add_rest(source, ("data", "content"))
    elif source:
        draft.add(Media("file", draft.source))
        draft.add_rest(source, media=True)
    draft.add_rest(block, ("title", "context", "content", *["source"] * bool(source)), media=not block.get("content"))


def _read_call(kind: str, block: Json, home: Home, draft: Draft) -> None:
    inner = next((key for key in ("function", "custom") if isinstance(block.get(key), Mapping)), "")
    named = block[inner] if inner else block
    name, call_id = named.get("name") or named.get("toolName"), _call_id(block)
    key = _arguments_key(named, block) if kind == "tool_call" else _key(named, _ARGUMENTS)
    if name and (server := str(block.get("namespace"))).startswith("mcp__"):  # Codex's form of mcp__server__tool.
        name = f"{server.removesuffix('__')}__{name}"
    cut_off = block.get("status") == "incomplete" and "incomplete"
    if kind in _CALLS or (kind.endswith("_tool_use") and kind not in ("server_tool_use", "mcp_tool_use")):
        draft.ends(cut_off)
        draft.add_call(name, named, key, call_id, home, raw=inner == "custom" or kind == "custom_tool_call")
        if isinstance(call := draft.parts[-1], ToolCall):
            draft.parts[-1] = _with_result(call, block)
        draft.add_rest(block, (inner or key, *_REPORTED * (not inner and "type" not in block)))
        draft.add_rest(named if inner else {}, (key,))
        return
    if _is_for_the_client(kind, block):
        key = _key(block, _ACTIONS)
        draft.ends(cut_off)
        draft.add_call(name or kind.removesuffix("_call"), block, key, call_id, home, raw=key == "actions")
        draft.add_rest(block, (key,))
        return
    # The provider's own tools. Each kind has its own fields.
    given = block.get("action") or block.get("operation") or named.get(key)
    arguments = {each: block[each] for each in ("queries", "code", "actions") if block.get(each)}
    try:
        arguments |= read_call(kind, given).arguments
    except Problem:
        arguments["input"] = given
    draft.add(ToolCall(str(name or kind.removesuffix("_call")), arguments, id=call_id))
    made = dict(block)
    if kind == "image_generation_call" and made.get("result") and is_one_word(made["result"]):
        del made["result"]
        draft.add(Media("image", draft.source))
    outputs = [each for each in (*_OUTPUTS, "error") if made.get(each)]
    draft.add_data(parts.Json(kind), made, [each for each in made if each not in outputs], home)
    if outputs or (kind.endswith("_call") and not block.keys() & {"call_id", "args"}):
        draft.add_data(ToolResult(kind, (), "tool", False, call_id, _failed(block)), made, outputs, home)


def _is_for_the_client(kind: str, call: Json) -> bool:
    """The Responses API defines tools that the client runs, such as a shell. Approving a call is making it too."""
    in_container = (call.get("environment") or {}).get("type") == "container_reference"
    is_hosted = in_container or call.get("execution") == "server" or kind == "clock_call"
    is_local = kind in ("mcp_approval_request", "local_shell_call")
    return is_local or (kind.endswith("_call") and bool(call.get("call_id")) and not is_hosted)


def _with_result(call: ToolCall, reported: Mapping[str, Any]) -> ToolCall:
    error, result = map(reported.get, _REPORTED)
    if result is None and not _is_flagged(reported):
        return call
    texts = [as_text(each) for each in (error or None, result) if each is not None]
    return replace(call, result="\n".join(texts), failed=_is_flagged(reported) or _has_other_status(reported))


def _arguments_key(named: Mapping[str, Any], call: Mapping[str, Any]) -> str:
    """Arguments under a key that nobody knows must not pass for none."""
    if named.keys().isdisjoint(_ARGUMENTS):
        for key in (*(key for key in named if key not in _OF_A_CALL), *call.keys() & _ARGUMENTS):
            raise BadCall(
                f'has a tool call with "{key}" and no "arguments" beside its name. For none, write {{}} there'
            )
    return _key(named, _ARGUMENTS)


def _result_draft(result: Json, tools: Mapping[str, str]) -> Draft:
    call_id = _call_id(result, _CALL_IDS[:-1])
    named = (call_id and tools.get(call_id)) or result.get(_key(result, ("name", "toolName", "tool_name")))
    return Draft("tool", result, call_id=call_id, tool=str(named) if named else None, failed=_failed(result))


def _read_result(result: Json, tools: Mapping[str, str]) -> Draft:
    draft, key = _result_draft(result, tools), _key(result, _OUTPUTS)
    draft.put_text = partial(setitem, result, key)
    if isinstance(output := result.get(key), dict) and _kind(output) in MEDIA:
        read_block(output, (result, key), draft)
    elif result.get("type") == "shell_call_output" and isinstance(output, list):
        _read_commands(output, draft)
    else:
        _read_content(result, key, draft)
    draft.add_rest(result, (key,))
    return draft


def _read_commands(outputs: list[Json], draft: Draft) -> None:
    """What each command of a shell printed. The API takes no plain text in place of that."""
    for each in outputs:
        draft.failed |= (each.get("outcome") or {}).get("exit_code") != 0
        for stream in ("stdout", "stderr"):
            draft.add_text(each, stream)
        draft.add_rest(each, ("stdout", "stderr"))
    stopped = {"stdout": "", "outcome": {"type": "exit", "exit_code": 1}}
    draft.put_text = lambda text: setitem(outputs, slice(None), [stopped | {"stderr": text}])


def _failed(result: Json) -> bool:
    """Only a status that is known to mean success does."""
    inner = result.get(_key(result, _OUTPUTS))
    is_error = isinstance(inner, Mapping) and ("error" in str(inner.get("type")) or inner.get("isError") is True)
    return is_error or _is_flagged(result) or _has_other_status(result)


def _is_flagged(result: Mapping[str, Any]) -> bool:
    """Some field says that it failed, whatever the application has called that."""
    for key, value in result.items():
        if (value is False and _WENT_WELL.search(str(key))) or (value and _WENT_WRONG.search(str(key))):
            return True
    return any(
        isinstance(status := result.get(key), str) and _WENT_WRONG.search(status)
        for key in ("status", "state", "outcome")
    )


def _has_other_status(result: Mapping[str, Any]) -> bool:
    state = result.get("state")
    statuses = result.get("status"), state if isinstance(state, str) else None
    return any(each is not None and str(each).lower() not in _SUCCESS for each in statuses)


def _blocks(holder: Json, key: str = "content") -> list[Json]:
    content = holder.get(key)
    return [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []


def _kind(block: Json) -> str:
    """Bedrock's blocks have no type, and are named by their only key."""
    return str(block["type"]) if "type" in block else str(next(iter(block))) if len(block) == 1 else "block"


def _inner(block: Json) -> Json:
    inner = None if "type" in block else block.get(_kind(block))
    return inner if isinstance(inner, dict) else block


def _key(holder: Mapping[str, Any], keys: Sequence[str]) -> str:
    """The first of the keys that has a value, or else that is there."""
    return next(filter(holder.get, keys), None) or next((key for key in keys if key in holder), keys[0])


def _call_id(block: Json, keys: Sequence[str] = _CALL_IDS) -> str:
    return str(block.get(_key(block, keys)) or "")
