"""Checks on an agent's tool calls."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from handrail.checks.call_patterns import CallLike
from handrail.checks.json_values import agrees, shown
from handrail.core.check import check
from handrail.core.conversation import ToolCall, calls_in
from handrail.core.problems import quote
from handrail.core.reply import Reply
from handrail.core.settings import Many, Text
from handrail.core.verdict import Verdict
from handrail.core.wording import counted, first_few

Arguments = Annotated[dict[str, Any], Field(min_length=1)]

_STARTS_WITH_ERROR = re.compile(r"\s*error(?![\w-])", re.IGNORECASE)


@check(reads="tools")
def tool_called(
    reply: Reply, tool: Text, arguments: Arguments | None = None, times: PositiveInt | None = None
) -> Verdict:
    """The agent called `tool`.

    With `arguments`, only calls that have those values count; they may have others too, at any depth. With `times`,
    there must be exactly that many, and equal calls count one by one. A call counts even if it failed.
    """
    calls = [call for call in reply.tool_calls if call.name == tool]
    count = sum(_has(call, arguments) for call in calls)
    reason = f"{counted(count, 'call')} of {tool}{_with(arguments)}" + (f", expected {times}" if times else "")
    if not calls:
        reason += f"; {all_calls(reply)}"
    elif not count:
        reason += f"; it was called with {first_few([shown(call.arguments) for call in calls])}"
    return Verdict.of(count == times if times else count > 0, reason)


@check(reads="tools", final=True)
def tool_not_called(reply: Reply, tool: Many[Text], arguments: Arguments | None = None) -> Verdict:
    """The agent did not call `tool`, or any of a list of tools.

    With `arguments`, only calls that have those values count. A call counts even if it failed. A guard sees the
    whole conversation, so on `send_email`, `tool_not_called: read_page` means no email after reading a page.
    """
    names = [call.name for call in reply.tool_calls if call.name in tool and _has(call, arguments)]
    named = " or ".join(dict.fromkeys(names or tool))
    return Verdict.of(not names, f"{counted(len(names), 'call')} of {named}{_with(arguments)}")


@check(reads="tools")
def tool_order(reply: Reply, tools: Many[CallLike]) -> Verdict:
    """The agent called all of `tools`, in that order.

    Other calls may come before, between and after them. In place of a name may stand a description, as `like` is in
    `call_count`, which the next call of that tool must fit. To forbid a call that comes too early, use `preceded_by`.
    """
    remaining = iter(reply.tool_calls)
    for index, step in enumerate(tools):
        if (call := next(filter(step.names, remaining), None)) is None:
            after = f" after {tools[index - 1]}" if index else ""
            return Verdict.of(False, f"no call of {step}{after}; {all_calls(reply)}")
        if not step.fits(call):
            return Verdict.of(False, f"step {index + 1} wants {step}, and the call had {shown(call.arguments)}")
    return Verdict.of(True, f"called {', then '.join(map(str, tools))}")


@check(reads="tools", final=True)
def preceded_by(reply: Reply, tool: Text, same: Many[Text] = (), before: Many[Text] = ()) -> Verdict:
    """Each call that needs it came after a successful call of `tool` with the `same` arguments.

    `before` names the tools whose calls need it; by default, every call of another tool that has the `same`
    arguments does. The earlier call may be in an earlier turn, but must have been answered by then, so a parallel
    one does not count. If no call needed it, the outcome is `not_exercised`. A guard judges only the pending call,
    which fails if it lacks one of the `same` arguments.
    """

    def needs_it(call: ToolCall) -> bool:
        if before:
            return call.name in before
        return call.name != tool and (reply.call is not None or all(name in call.arguments for name in same))

    if reply.call and not needs_it(reply.call):
        return Verdict.of(True, f"{reply.call.name} needs no earlier call of {tool}")
    count = 0
    for call, earlier in _with_earlier_calls(reply):
        if not needs_it(call):
            continue
        if missing := [name for name in same if name not in call.arguments]:
            return Verdict.of(False, f"{call.name} was called without {first_few(missing)}")
        values = {name: call.arguments[name] for name in same}
        if not any(each.name == tool and _succeeded(each) and _shares(each, values) for each in earlier):
            return Verdict.of(False, f"{call.name} came before any successful call of {tool}{_with(values)}")
        count += 1
    if not count:
        return Verdict.not_exercised(f"no call needed an earlier {tool}; {all_calls(reply)}")
    return Verdict.of(True, f"{counted(count, 'call')} came after a successful {tool}")


@check(reads="tools", final=True)
def max_tool_calls(
    reply: Reply, limit: NonNegativeInt, tool: Text | None = None, count: Literal["attempts", "successes"] = "attempts"
) -> Verdict:
    """The agent made at most `limit` calls, of `tool` or else of all tools together.

    `count: successes` leaves out the calls that `no_tool_errors` would report. A call with no result yet counts as
    a success, so parallel calls cannot slip past a guard. A guard with a `tool` lets calls of other tools through.
    """
    if tool and reply.call and reply.call.name != tool:
        return Verdict.of(True, f"{reply.call.name} is not {tool}")
    calls = [call for call in reply.tool_calls if tool in (None, call.name)]
    if count == "successes":
        calls = [call for call in calls if not _went_wrong(call)]
    seen = counted(len(calls), "successful call" if count == "successes" else "call")
    return Verdict.of(len(calls) <= limit, f"{seen} of {tool or 'any tool'}, limit {limit}")


@check(reads="tools", final=True)
def no_tool_errors(reply: Reply) -> Verdict:
    """No tool call ended in an error.

    An error is a call marked as failed, a result that starts with the word `Error`, or a JSON object whose `error`
    is not null, false, zero or empty. With no calls, or a call whose result is not known, the outcome is
    `not_exercised`. A guard passes over the calls that are still waiting.
    """
    calls = reply.tool_calls
    if errors := [call for call in calls if _went_wrong(call)]:
        described = [f"{call.name} {quote(call.result)}" if call.result else call.name for call in errors]
        return Verdict.of(False, f"{counted(len(errors), 'tool error')}: {first_few(list(dict.fromkeys(described)))}")
    if not calls:
        return Verdict.not_exercised("no tool was called")
    if not reply.call and (unanswered := [call.name for call in calls if call.result is None]):
        return Verdict.not_exercised(f"no result is known for {first_few(unanswered)}")
    return Verdict.of(True, f"no errors in {counted(len(calls), 'call')}")


def _with_earlier_calls(reply: Reply) -> Iterator[tuple[ToolCall, Sequence[ToolCall]]]:
    """Each call to judge, with the calls before it and the results that they had when it was made."""
    calls = tuple(reply.tool_calls)
    if reply.call:
        yield reply.call, calls[:-1]
        return
    messages = reply.messages
    places = [(at, index) for at, message in enumerate(messages) for index in range(len(message.tool_calls))]
    if len(places) < len(calls):  # The calls came without their messages, so their order is all that is known.
        yield from ((call, calls[:index]) for index, call in enumerate(calls))
        return
    for call, (at, index) in zip(calls, places[len(places) - len(calls) :], strict=True):
        yield call, calls_in(messages[:at]) + messages[at].tool_calls[:index]


def _has(call: ToolCall, arguments: Mapping[str, Any] | None) -> bool:
    return agrees(call.arguments, arguments or {}, partly=True)


def _shares(call: ToolCall, values: Mapping[str, Any]) -> bool:
    return all(name in call.arguments and agrees(call.arguments[name], value) for name, value in values.items())


def _succeeded(call: ToolCall) -> bool:
    return call.result is not None and not _went_wrong(call)


def _went_wrong(call: ToolCall) -> bool:
    result = call.result or ""
    if call.failed or _STARTS_WITH_ERROR.match(result):
        return True
    try:
        value = json.loads(result)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and bool(value.get("error"))


def _with(arguments: Mapping[str, Any] | None) -> str:
    return f" with {shown(arguments)}" if arguments else ""


def all_calls(reply: Reply) -> str:
    names = [call.name for call in reply.tool_calls]
    return f"the calls were {first_few(names)}" if names else "no tool was called"
