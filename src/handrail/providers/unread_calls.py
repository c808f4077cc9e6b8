"""The signs of a tool call in a format that no codec reads. They only ever keep a check on calls from passing."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import starmap

from handrail.providers.fields import carries_nothing

_FOR_CALLS = re.compile(
    r"""(?ix) calls | tools? (?:_?names?)? | (?:\w+_)? (?:tools?|functions?) [_-]? (?:calls?|use[sd]?|called)
    | (?:tools?|functions?) [_-]? (?:call_?(?:log|hist)|invo|exec|run|request|step|event|histor|log|trace) \w*
    | (?:executed|called|used|invoked) _? (?:tools?|functions?)"""
)
_ABOUT_TOOLS = ("usage", "stop_details", "incomplete_content", "toolAddition", "toolRemoval")
"""Anthropic's and Bedrock's fields that speak of tools, and hold no call that was made."""
_NAMES = ("name", "action", "function")
_ARGUMENTS = ("arguments", "args", "input", "params", "parameters", "action_input")
_IN_DATA = re.compile(
    r"""(?ix) type (?:["']:\s*|=) ["'] (?: (?:\w*_)? (?:tool|function)_(?:use|call) | tool-\w+ | dynamic-tool ) ["']
    | ["'] (?:tool|function) _? (?:call|use|invocation) s? ["']: \s* (?:\[\s*)? \{
    | \A \[? \s* \{ \s* (?:"type":\s*"function",\s*)? "(?:name|tool|action)": \s* "[\w.-]+", \s*
      "(?:arguments|args|parameters|(?:tool_|action_)?input)": \s* "? \{
    | \A \[TOOL_CALLS\]"""
)
_CLOSING_TAGS = ("</tool_call>", "</function>", "</function_calls>", "</invoke>", "<|call|>", "calls▁end｜>")


def tells_of_calls(key: object, value: object) -> bool:
    """Whether a field, or one inside it, is named for tool calls or has a name with arguments."""
    if key in _ABOUT_TOOLS:
        return False
    if _is_for_calls(key) and not carries_nothing("value", value) and not _is_offer(value):
        return True
    if not isinstance(value, Mapping):
        return isinstance(value, list | tuple) and any(tells_of_calls("", each) for each in value)
    if _is_offer(value):
        return False
    is_typed = isinstance(kind := value.get("type"), str) and (_is_for_calls(kind) or _is_vercels_call(kind))
    is_named = any(isinstance(value.get(each), str) for each in _NAMES)
    has_arguments = any(isinstance(value.get(each), Mapping) for each in _ARGUMENTS)
    return is_typed or (is_named and has_arguments) or any(starmap(tells_of_calls, value.items()))


def is_written_call(text: str) -> bool:
    """Whether it is blocks that were saved as text with a call among them, or a call that no server has parsed."""
    text = text.strip()
    return text.endswith(_CLOSING_TAGS) or (text.startswith(("[", "{")) and _IN_DATA.search(text) is not None)


def _is_vercels_call(kind: str) -> bool:
    return kind.startswith("tool-") and not kind.startswith("tool-approval-")


def _is_offer(value: object) -> bool:
    """The declaration of a tool has a schema where a call has arguments."""
    match value:
        case {"parameters": {"type": "object"}} | {"input_schema": _} | {"inputSchema": _}:
            return True
        case {"function": inner} | [inner, *_]:
            return _is_offer(inner)
    return False


@lru_cache(maxsize=1024)
def _is_for_calls(key: object) -> bool:
    return isinstance(key, str) and _FOR_CALLS.fullmatch(key) is not None
