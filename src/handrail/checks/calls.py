"""Which calls a tool check is about: those that fit a description, and those that it only just misses."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from handrail.checks.json_values import alike, holds, shown
from handrail.checks.patterns import Pattern, linear
from handrail.checks.result_formats import Blocks, read_data
from handrail.core.conversation import Message
from handrail.core.history import Calls, History, calls_in, select
from handrail.core.names import Offered, ToolName, resembles
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply, Unchecked, Unknown
from handrail.core.settings import Items, Many, Settings, Text, short_for
from handrail.core.text import as_text, counted
from handrail.core.verdict import Outcome, Verdict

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


class CallPattern(Settings):
    """A description that a tool call may fit."""

    tool: Items[ToolName] = ()
    """The call is of one of these tools."""
    tool_matches: Pattern | None = None
    """An RE2 pattern that the tool's name matches."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """It has these values, where 7 and "7" are alike."""
    arguments_match: dict[str, Pattern] = Field(default_factory=dict)
    """For each argument's name, an RE2 pattern that its value matches."""
    result_contains: Many[Text] = ()
    """Its result holds all of these, in upper or lower case."""
    result_matches: Pattern | None = None
    """An RE2 pattern that its result matches."""
    failed: bool | None = None
    """It is, or is not, one that `no_tool_errors` would report."""

    def names(self, call: ToolCall) -> bool:
        return (not self.tool or call.name in self.tool) and _found(self.tool_matches, call.name)

    def fits(self, call: ToolCall, *, is_banned: bool = False) -> bool:
        """What `is_banned` is also found in a list, or among other keys."""
        given, has = call.arguments, holds if is_banned else alike
        return (
            self.names(call)
            and given.keys() >= {*self.arguments, *self.arguments_match}
            and all(has(given[name], value) for name, value in self.arguments.items())
            and all(_found(pattern, as_text(given[name])) for name, pattern in self.arguments_match.items())
            and self._fits_result(call)
        )

    def _fits_result(self, call: ToolCall) -> bool:
        if not self.result_contains and self.result_matches is None and self.failed is None:
            return True
        if call.result is None:
            raise Unchecked(Verdict.not_exercised(f"no result is known for {call.name}"))
        has_all = all(text.casefold() in call.result.casefold() for text in self.result_contains)
        return has_all and _found(self.result_matches, call.result) and self.failed in (None, went_wrong(call))

    def __str__(self) -> str:
        details = self.model_dump(exclude_defaults=True, exclude={"tool"})
        return (" or ".join(self.tool) or "any tool") + (f" with {shown(details)}" if details else "")


CallLike = Annotated[CallPattern, BeforeValidator(short_for("tool"), json_schema_input_type=str | CallPattern)]
"""A tool's name alone stands for any call of it."""


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(linear(pattern).search(text))


def unless_misspelt(
    verdict: Verdict,
    reply: Reply,
    tools: Sequence[str],
    arguments: Iterable[str] = (),
    calls: Sequence[ToolCall] | None = None,
) -> Verdict:
    """The verdict, or an `error` if it leads to a pass while a call has nearly one of the names that the rule gives.

    `calls` are those to look at, where not all of the reply's count.
    """
    if verdict.outcome is not (Outcome.FAIL if reply.negated else Outcome.PASS) or not (tools or arguments):
        return verdict
    calls, names = reply.tool_calls if calls is None else calls, tuple(arguments)
    if not select(calls, _has_near_miss, tools, names).count:
        return verdict
    unseen = [name for name in tools if not select(calls, _is_of, name).count]
    for call in select(calls, _has_near_miss, tools, names).calls:
        if (miss := _near_miss(call, tools, names)) and (miss[0] in unseen or miss[0] not in tools):
            way_out = "If these are two tools, name yours with call_count's tool_matches"
            advice = f"Correct the spelling. {way_out}" if miss[0] in tools else "Correct the spelling"
            return Verdict.error(f'the check names "{miss[0]}", and a call has "{miss[1]}". {advice}')
    return verdict


def _near_miss(call: ToolCall, tools: Collection[str], arguments: Collection[str]) -> tuple[str, str] | None:
    """A name in the rule, with the call's that is nearly the same."""
    if tools and call.name not in tools:
        pairs = [(name, call.name) for name in tools if not isinstance(name, Offered)]
    else:
        others = [key for key in call.arguments if key not in arguments]
        pairs = [(name, str(key)) for name in arguments if name not in call.arguments for key in others]
    return next((pair for pair in pairs if resembles(*pair)), None)


def _has_near_miss(call: ToolCall, tools: Collection[str], arguments: Collection[str]) -> bool:
    return _near_miss(call, tools, arguments) is not None


def _is_of(call: ToolCall, tool: str) -> bool:
    return call.name == tool


def calls_to_judge(reply: Reply) -> Iterator[tuple[ToolCall, History]]:
    """A guard's pending call or else each call under test, with the conversation as it stood when it was made.

    A guard's history may end with the message that holds the call. The histories share their summaries.
    """
    if reply.call:
        yield reply.call, History.of(reply.messages)
        return
    calls, messages = tuple(reply.tool_calls), list(reply.messages)
    if sum(len(message.tool_calls) for message in messages) < len(calls):
        messages = [Message("assistant", tool_calls=calls)]  # Their order is all that is known.
    steps = [step for message in messages for step in in_steps(message)]
    asking, history = [index for index, step in enumerate(steps) for _ in step.tool_calls], History(steps)
    for call, index in zip(calls, asking[len(asking) - len(calls) :], strict=True):
        yield call, history.before(index)


def unlisted_calls(reply: Reply) -> list[Message]:
    """The calls of a `Reply` that a test made, as a message, if its history does not have them."""
    if reply.turns or isinstance(reply.tool_calls, Calls | Unknown) or not reply.tool_calls:
        return []
    is_listed = not isinstance(reply.messages, Unknown) and len(calls_in(reply.messages)) >= len(reply.tool_calls)
    return [] if is_listed else [Message("assistant", tool_calls=tuple(reply.tool_calls))]


def judge_each(
    reply: Reply,
    judge: Callable[[ToolCall, Sequence[Message]], Verdict],
    tools: Sequence[str],
    arguments: Collection[str],
    but: Collection[str] = (),
) -> Verdict:
    """The verdict on a guard's pending call, or the worst of those on the calls under test.

    Only calls of `tools` are judged. With none named, a test judges each tool that was ever given one of `arguments`,
    `but` for some.
    """
    if call := reply.call:
        if tools and call.name not in tools:
            exempt = Verdict.of(not reply.negated, f"{call.name} is not {' or '.join(tools)}")
            return unless_misspelt(exempt, reply, tools, calls=[call])
        return judge(call, reply.messages)
    given = (each for each in reply.tool_calls if not arguments or any(name in each.arguments for name in arguments))
    names = set(tools) or {each.name for each in given}.difference(but)
    judged = [(each.name, judge(each, earlier)) for each, earlier in calls_to_judge(reply) if each.name in names]
    if not judged:
        return Verdict.not_exercised(f"no call of {' or '.join(tools) or 'a tool that it is about'}")
    # Under `not`, one call that passes is what counts against the agent.
    outcomes = (Outcome.PASS if reply.negated else Outcome.FAIL, Outcome.ERROR)
    for name, verdict in (each for outcome in outcomes for each in judged if each[1].outcome is outcome):
        return Verdict(verdict.outcome, f"{name}: {verdict.reason}")
    last = judged[-1][1]
    return unless_misspelt(Verdict(last.outcome, f"{counted(len(judged), 'call')}: {last.reason}"), reply, tools)


def in_steps(message: Message) -> list[Message]:
    """Calls that were reported with their results came one after the other."""
    if all(call.result is None for call in message.tool_calls):
        return [message]
    return [*(Message(message.role, tool_calls=(call,)) for call in message.tool_calls), message.with_calls(())]


def succeeded(call: ToolCall) -> bool:
    return call.result is not None and not went_wrong(call)


def has_answered(call: ToolCall) -> bool:
    """It succeeded, or its result says that it did not. No earlier success may stand in for such an answer."""
    return succeeded(call) or failure_key(call) is not None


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
