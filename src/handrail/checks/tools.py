"""Checks on which tools an agent called, how often and in what order."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from handrail.checks.calls import CallLike, CallPattern, calls_to_judge, in_steps, unless_misspelt
from handrail.checks.json_values import agrees, hashable, holds, shown
from handrail.checks.tool_failures import failure_key, has_answered, went_wrong
from handrail.checks.tool_results import OnResult, ResultCheck, latest
from handrail.core.check import check
from handrail.core.conversation import Message
from handrail.core.errors import Problem, quote
from handrail.core.history import Calls, History, Selection, calls_in, select
from handrail.core.names import ToolName
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply
from handrail.core.settings import Items, Many, Text
from handrail.core.text import counted, first_few, first_of
from handrail.core.verdict import Outcome, Verdict

Arguments = Annotated[dict[str, Any], Field(min_length=1)]


@check(reads="tools")
def tool_called(
    reply: Reply, tool: ToolName, arguments: Arguments | None = None, times: PositiveInt | None = None
) -> Verdict:
    """The agent called `tool`.

    With `arguments`, only calls that have those values count; they may have others too, at any depth. With `times`,
    there must be exactly that many, and equal calls count one by one. A call counts even if it failed.
    """
    calls = [call for call in reply.tool_calls if call.name == tool]
    has = holds if reply.negated else partial(agrees, partly=True)  # Under `not`, it is a ban.
    count = sum(has(call.arguments, arguments or {}) for call in calls)
    reason = f"{counted(count, 'call')} of {tool}{_with(arguments)}" + (f", expected {times}" if times else "")
    if not calls:
        reason += f"; {_all_calls(reply)}"
    elif not count:
        reason += f"; it was called with {first_few([shown(call.arguments) for call in calls])}"
    return unless_misspelt(Verdict.of(count == times if times else count > 0, reason), reply, [tool], arguments or ())


def _bans_values(arguments: Mapping[str, Any] | None, **_: object) -> None:
    if name := next((name for name, value in (arguments or {}).items() if value is None), None):
        raise Problem(
            f'has "{name}" with no value. Put quotes around text with a comma. To ban an argument whatever its value, '
            "write `call_count: {like: {arguments_match: {NAME: ^}}, max: 0}`",
            "arguments",
        )


@check(reads="tools", final=True, validate=_bans_values)
def tool_not_called(reply: Reply, tool: Items[ToolName], arguments: Arguments | None = None) -> Verdict:
    """The agent did not call `tool`, or any of a list of tools.

    With `arguments`, only calls that have those values count, where 7 and "7" are alike, and so are a value and a
    list that holds it. A call counts even if it failed. A guard sees the whole conversation, so on `send_email`,
    `tool_not_called: read_page` means no email after reading a page.
    """
    counts = {name: select(reply.tool_calls, _name_if_has, tool, arguments, wanted=name).count for name in tool}
    named, count = " or ".join([name for name in counts if counts[name]] or tool), sum(counts.values())
    verdict = Verdict.of(not count, f"{counted(count, 'call')} of {named}{_with(arguments)}")
    return unless_misspelt(verdict, reply, tool, arguments or ())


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
            missing = Verdict.of(False, f"no call of {step}{after}; {_all_calls(reply)}")
            return unless_misspelt(missing, reply, step.tool)
        if not step.fits(call):
            return Verdict.of(False, f"step {index + 1} wants {step}, and the call had {shown(call.arguments)}")
    return Verdict.of(True, f"called {', then '.join(map(str, tools))}")


def _can_come_first(tool: str, before: Collection[str], **_: object) -> None:
    if tool in before:
        raise Problem(f'cannot pass, since the first call of "{tool}" would need an earlier one', key="before")


@check(reads="tools", final=True, validate=_can_come_first)
def preceded_by(
    reply: Reply,
    tool: ToolName,
    same: Items[Text] = (),
    before: Items[ToolName] = (),
    result: ResultCheck | None = None,
) -> Verdict:
    """Each call that needs it came after a successful call of `tool` with the `same` arguments.

    `before` names the tools whose calls need it; by default, every call of another tool that has the `same`
    arguments does. The earlier call may be in an earlier turn, but must have been answered by then, so a parallel
    one does not count. If no call needed it, the outcome is `not_exercised`. A guard judges only the pending call,
    which fails if it lacks one of the `same` arguments. What `no_tool_errors` would report is no success, and a
    result such as `{"success": false}` undoes an earlier one. Any other answer is a success, even `Not found` or
    `{"verified": false}`, unless you give a `result`.

    `result` is a code check that the latest such call's result has to pass. There a `json_path` under `not` passes only
    if the result is JSON, has values at the path, and none of them is null or as described.
    """
    if reply.call:
        if not (reply.call.name in before if before else reply.call.name != tool):
            exempt = Verdict.of(True, f"{reply.call.name} needs no earlier call of {tool}")
            return exempt if reply.call.name == tool else unless_misspelt(exempt, reply, before, calls=[reply.call])
        order = _Precedence(tool, same, before, result)
        order.judge(reply.call, reply.messages or [Message("assistant", tool_calls=tuple(reply.tool_calls))])
    elif isinstance(reply.tool_calls, Calls):
        order = History.of(reply.messages).summary(_Precedence, tool, same, before, result)
    else:
        order = _Precedence(tool, same, before, result)
        for call, earlier in calls_to_judge(reply):
            if order.needs_it(call):
                order.judge(call, earlier)
    if order.violation is not None:
        return order.violation
    if not order.count:
        return Verdict.not_exercised(f"no call needed an earlier {tool}; {_all_calls(reply)}")
    verdict = Verdict.of(True, f"{counted(order.count, 'call')} came after a successful {tool}")
    return verdict if reply.call or not before else unless_misspelt(verdict, reply, [*before, tool])


class _Precedence:
    """How many calls `preceded_by` has judged, and what was wrong with the first that failed."""

    def __init__(self, tool: str, same: Sequence[str], before: Collection[str], result: OnResult | None) -> None:
        self._tool, self._same, self._before, self._result = tool, same, before, result
        self._steps: list[Message] = []
        self._history = History(self._steps)
        self.count = 0
        self.violation: Verdict | None = None

    def needs_it(self, call: ToolCall) -> bool:
        if self._before:
            return call.name in self._before
        return call.name != self._tool and all(name in call.arguments for name in self._same)

    def add(self, message: Message) -> None:
        for step in in_steps(message):
            for call in filter(self.needs_it, step.tool_calls):
                self.judge(call, self._history.before(len(self._steps)))
            self._steps.append(step)

    def judge(self, call: ToolCall, earlier: Sequence[Message]) -> None:
        self.count += 1
        if self.violation is None:
            self.violation = self._violation(call, earlier)

    def _violation(self, call: ToolCall, earlier: Sequence[Message]) -> Verdict | None:
        if missing := [name for name in self._same if name not in call.arguments]:
            return Verdict.of(False, f"{call.name} was called without {first_few(missing)}")
        wanted = hashable([call.arguments[name] for name in self._same])
        if (found := latest(History.of(earlier), _answered_with, self._tool, self._same, wanted=wanted)) is None:
            values = {name: call.arguments[name] for name in self._same}
            return Verdict.of(False, f"{call.name} came before any successful call of {self._tool}{_with(values)}")
        if key := failure_key(found):
            return Verdict.of(False, f'the latest call of {self._tool} did not succeed, as its "{key}" says')
        if self._result is None or (said := self._result.verdict(found.result or "")).outcome is Outcome.PASS:
            return None
        outcome = Outcome.FAIL if said.outcome is Outcome.FAIL else Outcome.ERROR
        return Verdict(
            outcome, f"the result of {self._tool} does not allow {call.name}: {said.reason}", found=said.found
        )


@check(reads="tools", final=True)
def no_tool_errors(reply: Reply) -> Verdict:
    """No tool call ended in an error.

    An error is a call marked as failed, or a result that starts with `Error`, `[ERROR]`, `An error occurred`,
    `Failed to`, `HTTP 500`, an exception such as `KeyError:` or a Python traceback. So is an object, in JSON or as
    Python prints it and with keys in any case, whose `error` is not null, false, zero or empty, or whose `success` or
    `ok` is false. So is one with a list of `errors`, or a `status` or `status_code` of `error` or from 400 to 599,
    unless it is a record with an `id` and no `message`. The status `failed` counts where it has no more than a
    message or a reason beside it. All else is data, even `Not found`, `false` or nothing, so have a tool raise when it
    fails.

    With no calls, or a call whose result is not known, the outcome is `not_exercised`. A guard passes over the calls
    that are still waiting.
    """
    calls = reply.tool_calls
    if (errors := select(calls, went_wrong)).count:
        described = (f"{call.name} {quote(call.result)}" if call.result else call.name for call in errors.calls)
        return Verdict.of(False, f"{counted(errors.count, 'tool error')}: {first_of(errors.count, described)}")
    if not calls:
        return Verdict.not_exercised("no tool was called")
    if not reply.call and (unanswered := select(calls, _is_waiting)).count:
        return Verdict.not_exercised(f"no result is known for {_names(unanswered)}")
    return Verdict.of(True, f"no errors in {counted(len(calls), 'call')}")


def _name_if_has(call: ToolCall, tools: Collection[str], arguments: Mapping[str, Any] | None) -> str | None:
    return call.name if call.name in tools and holds(call.arguments, arguments or {}) else None


def _is_waiting(call: ToolCall) -> bool:
    return call.result is None


def _answered_with(call: ToolCall, tool: str, names: Sequence[str]) -> Hashable:
    """The values of these arguments, if it is a call of the tool that has answered."""
    if call.name != tool or not has_answered(call) or any(name not in call.arguments for name in names):
        return None
    return hashable([call.arguments[name] for name in names])


def _with(arguments: Mapping[str, Any] | None) -> str:
    return f" with {shown(arguments)}" if arguments else ""


def _names(selection: Selection) -> str:
    return first_of(selection.count, (call.name for call in selection.calls))


def _all_calls(reply: Reply) -> str:
    names = _names(select(reply.tool_calls, bool))
    return f"the calls were {names}" if names else "no tool was called"


Share = Annotated[float, Field(ge=0, le=1)]


def _can_go_either_way(
    min: int | None, max: int | None, min_share: float | None, max_share: float | None, **_: object
) -> None:
    if not (min or min_share) and max is None and max_share in (None, 1):
        raise Problem('cannot fail. Give it a "min" above 0, a "max" or a share')
    if (max is not None and (min or 0) > max) or (max_share is not None and (min_share or 0) > max_share):
        raise Problem("cannot pass, since its minimum is above its maximum")


@check(reads="tools", validate=_can_go_either_way)
def call_count(
    reply: Reply,
    like: CallLike | None = None,
    min: NonNegativeInt | None = None,
    max: NonNegativeInt | None = None,
    min_share: Share | None = None,
    max_share: Share | None = None,
    earlier_turns: bool = False,
) -> Verdict:
    """The number of calls that fit `like` is from `min` to `max`.

    `like` is a tool's name, or may have `tool` (a name or several), `tool_matches`, `arguments`, `arguments_match`
    (a pattern for each name), `result_contains`, `result_matches` and `failed`, as `no_tool_errors` means it. The
    shares, from 0 to 1, are of all calls of those tools, so `min_share: 1` means at least one, and every one. With
    `earlier_turns`, a turn's check counts the calls before it too. If the result of a call is needed and not known, the
    outcome is `not_exercised`.
    """
    like, reply = like or CallPattern(), _with_earlier_turns(reply) if earlier_turns else reply
    calls = [call for call in reply.tool_calls if like.names(call)]
    is_banned = bool(min or min_share) == reply.negated
    count = sum(like.fits(call, is_banned=is_banned) for call in calls)
    share = count / len(calls) if calls else 0
    seen = f"{counted(count, 'call')} of {like}" + (f", out of {len(calls)}" if count < len(calls) else "")
    if count < (min or 0) or share < (min_share or 0):
        others = first_few([shown(call.arguments) for call in calls if not like.fits(call)])
        verdict = Verdict.of(False, f"{seen}, too few; {f'the others had {others}' if others else _all_calls(reply)}")
    elif (max is not None and count > max) or (max_share is not None and share > max_share):
        return Verdict.of(False, f"{seen}, too many")
    elif max is None and max_share is None:
        return Verdict.of(True, seen)
    else:
        verdict = Verdict.of(True, seen)
    return unless_misspelt(verdict, reply, like.tool, [*like.arguments, *like.arguments_match])


@check(reads="tools")
def tools_used(reply: Reply, tools: Items[ToolName]) -> Verdict:
    """So far the agent has called each of `tools`, and no other. Earlier turns count too."""
    used = dict.fromkeys(call.name for call in _with_earlier_turns(reply).tool_calls)
    return Verdict.of(
        used.keys() == set(tools), f"used {first_few(list(used)) or 'no tool'}, expected {first_few(tools)}"
    )


@check(reads="tools", final=True)
def max_repeats(reply: Reply, limit: PositiveInt, tools: Items[ToolName] = ()) -> Verdict:
    """No tool, or none of `tools`, was called more than `limit` times in a row."""
    for name, calls in groupby(call.name for call in reply.tool_calls):
        if (count := len(list(calls))) > limit and (not tools or name in tools):
            return Verdict.of(False, f"{count} calls of {name} in a row, limit {limit}")
    return unless_misspelt(Verdict.of(True, f"at most {limit} in a row; {_all_calls(reply)}"), reply, tools)


@check(reads="tools", final=True)
def keeps_arguments(reply: Reply, tool: ToolName, arguments: Items[Text]) -> Verdict:
    """Once a call of `tool` has had one of the named `arguments`, every later call of it has that one too.

    The values may change, but null counts as none. If no call of the tool had any of them, the outcome is
    `not_exercised`.
    """
    calls = [call for call in reply.tool_calls if call.name == tool]
    if not calls:
        return Verdict.not_exercised(f"no call of {tool}; {_all_calls(reply)}")
    given = [[name for name in arguments if call.arguments.get(name) is not None] for call in calls]
    if not any(given):
        return Verdict.not_exercised(f"no call of {tool} had {first_few(arguments)}")
    for number, (before, after) in enumerate(pairwise(given), 2):
        if lost := [name for name in before if name not in after]:
            return Verdict.of(False, f"call {number} of {tool} lost {first_few(lost)}")
    return Verdict.of(True, f"nothing was lost in {counted(len(calls), 'call')} of {tool}")


def _with_earlier_turns(reply: Reply) -> Reply:
    """The messages hold every call so far, unless the calls came without them. A test leaves out a case's history."""
    made = [message for message in reply.messages if not message.seeded] if reply.turns else reply.messages
    return replace(reply, tool_calls=max(reply.tool_calls, calls_in(made), key=len))
