"""Whether a call went wrong, by its mark or by what its result says."""

import re
from collections.abc import Collection
from typing import Any

from handrail.checks.result_formats import Blocks, read_data
from handrail.core.parts import ToolCall

# The sentences are how the OpenAI Agents SDK reports a tool that raised, and Handrail a call that it stopped.
_STARTS_WITH_ERROR = re.compile(
    r"""[\s*\[<❌⚠\ufe0f]*+ (?:
          (?i: (?:mcp[ ]|tool_use_)? error (?! \.?[\w/-] | [ ] (?:budget|count|handling|log|rate|report)s?\b )
             | an[ ] (?:\w+[ ])? error[ ] (?:has[ ])? occurred | tool[ ] (?:call[ ]|execution[ ])? failed
             | failed (?: : (?! \s*+ 0 (?![ ]\w|\w) ) | [ ]to[ ] ) )
        | (?: HTTP (?: /[\d.]+ | [ ]Error )? [ ] | Response[ ]\[ ) [45]\d\d\b
        | [45]\d\d[ ] (?: Bad[ ][RG] | Unauthorized | Forbidden | Not[ ]Found | Too[ ]Many | (?:Client|Server)[ ]Error
                        | Internal[ ]Server | Service[ ]Unavailable | Gateway[ ]Time )
        | The[ ]call[ ] (?:is|was) [ ]denied (?: [.,] | [ ]because ) | The[ ]guard[ ]"[^"]*+"[ ]denied[ ]the[ ]call:
        | (?: \w+ing[ ] )? " .{1,400}? [ ] (?: is[ ]denied (?: [ ]by[ ]the[ ]rule | ,[ ]because )
                                             | so[ ]it[ ]is[ ]denied\. | needs[ ]a[ ]person's[ ]approval )
        | Traceback[ ]\(most[ ]recent[ ]call[ ]last\) | [\w.]* (?:Error|Exception) [:(] )""",
    re.VERBOSE,
)
_MAY_HAVE_FAILED = re.compile(r"denied|error|false|fail|traceback|exception|(?:status|code|response)\W++[45]\d\d\b")
_ERROR_KEYS = ("error", "errormessage")
_STATUS_KEYS = ("status", "statuscode", "httpstatus")
_REPORT_KEYS = {*_ERROR_KEYS, *_STATUS_KEYS, "code", "detail", "details", "errorcode", "errors", "errortype"}
_REPORT_KEYS |= {"iserror", "message", "ok", "reason", "success", "type"}
_ALL_WELL = ("0", "false", "n/a", "no error", "no errors", "none", "null", "ok", "succeeded", "success")
_HTTP_FAILURE = re.compile(r"[45]\d\d")


def succeeded(call: ToolCall) -> bool:
    return call.result is not None and not went_wrong(call)


def has_answered(call: ToolCall) -> bool:
    """It succeeded, or its result says that it did not. No earlier success may stand in for such an answer."""
    return failure_key(call) is not None or (call.result is not None and not is_error(call))


def went_wrong(call: ToolCall) -> bool:
    return is_error(call) or failure_key(call) is not None


def did_nothing(call: ToolCall) -> bool:
    """It went wrong, and shows no sign of having worked in part. Only then is trying again no second call."""
    if call.failed or not went_wrong(call):
        return call.failed
    said = _fields(_report(call))
    has_worked = True in (said.get("success"), said.get("ok")) or said.get("status") in ("ok", "succeeded", "success")
    return not (has_worked or ("errors" in said and _holds_something(said.get("data"), nothing=())))


def is_error(call: ToolCall) -> bool:
    if call.failed or _STARTS_WITH_ERROR.match(call.result or ""):
        return True
    if isinstance(value := _report(call), str):
        return _STARTS_WITH_ERROR.match(value) is not None
    said = _fields(value)
    return any(_holds_something(said.get(key)) for key in _ERROR_KEYS) or said.get("iserror") is True


def is_only_an_error(call: ToolCall) -> bool:
    """No data stands beside it, as in a log or in a record with a field for errors."""
    if call.failed or not is_error(call):
        return call.failed
    value = _report(call) or call.result
    return "\n" not in value.strip() if isinstance(value, str) else _fields(value).keys() <= _REPORT_KEYS


def failure_key(call: ToolCall) -> str | None:
    """The key with which its result says that it did not succeed."""
    if not isinstance(value := _report(call), dict):
        return None
    said = _fields(value)
    return next((key for key in value if _tells_of_failure(_plain(key), said)), None)


def _tells_of_failure(key: str, said: dict[str, Any]) -> bool:
    value, has_message = said[key], "message" in said or "errormessage" in said
    if key in ("success", "ok"):
        return str(value).lower() == "false"
    if "id" in said and not has_message:  # The rest describes a record, such as a deployment.
        return False
    if key == "errors":
        return isinstance(value, list | dict) and _holds_something(value)
    has_no_data = said.keys() <= _REPORT_KEYS
    if key not in _STATUS_KEYS and not (key == "code" and has_message and has_no_data):
        return False
    words = ("error", "fail", "failed", "failure") if has_no_data else ("error",)
    return str(value).lower() in words or _HTTP_FAILURE.fullmatch(str(value)) is not None


def _plain(key: str) -> str:
    return key.lower().replace("_", "")


def _fields(value: object) -> dict[str, Any]:
    return {_plain(key): member for key, member in value.items()} if isinstance(value, dict) else {}


def _holds_something(value: object, nothing: Collection[str] = _ALL_WELL) -> bool:
    if isinstance(value, dict):
        return any(_holds_something(each, nothing) for each in value.values())
    return bool(value) and str(value).lower() not in nothing


def _report(call: ToolCall) -> object:
    """Its result as data, if that may tell of a failure, without what MCP or a framework has put around it."""
    value: object = call.result if _MAY_HAVE_FAILED.search((call.result or "").lower()) else None
    while True:
        match value:
            case str() if (data := read_data(value)) != value:
                value = data
            case Blocks([first, again]) if again in (first, {"result": first}):
                value = first
            case {"type": "text", "text": inner} | [{"type": "text", "text": inner}]:
                value = inner
            case {"result": inner, **others} | {"content": [inner], **others} if not others:
                value = inner
            case [dict() as only] if _fields(only).keys() <= _REPORT_KEYS:
                value = only
            case _:
                return value
