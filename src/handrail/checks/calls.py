"""Checks on the shape of an agent's tool calls, taken together."""

from dataclasses import replace
from itertools import groupby, pairwise
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from handrail.checks.call_patterns import CallLike, CallPattern
from handrail.checks.json_values import shown
from handrail.checks.tools import all_calls
from handrail.core.check import check
from handrail.core.conversation import calls_in
from handrail.core.problems import Problem
from handrail.core.reply import Reply
from handrail.core.settings import Many, Text
from handrail.core.verdict import Verdict
from handrail.core.wording import counted, first_few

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
    (a pattern for each name), `result_contains`, `result_matches` and `failed`. The shares, from 0 to 1, are of all
    calls of those tools, so `min_share: 1` means at least one, and every one. With `earlier_turns`, a turn's check
    counts the calls before it too. If the result of a call is needed and not known, the outcome is `not_exercised`.
    """
    like, reply = like or CallPattern(), _with_earlier_turns(reply) if earlier_turns else reply
    calls = [call for call in reply.tool_calls if like.names(call)]
    count = sum(map(like.fits, calls))
    share = count / len(calls) if calls else 0
    seen = f"{counted(count, 'call')} of {like}" + (f", out of {len(calls)}" if count < len(calls) else "")
    if count < (min or 0) or share < (min_share or 0):
        others = first_few([shown(call.arguments) for call in calls if not like.fits(call)])
        return Verdict.of(False, f"{seen}, too few; {f'the others had {others}' if others else all_calls(reply)}")
    if (max is not None and count > max) or (max_share is not None and share > max_share):
        return Verdict.of(False, f"{seen}, too many")
    return Verdict.of(True, seen)


@check(reads="tools")
def tools_used(reply: Reply, tools: Many[Text]) -> Verdict:
    """So far the agent has called each of `tools`, and no other. Earlier turns count too."""
    used = dict.fromkeys(call.name for call in _with_earlier_turns(reply).tool_calls)
    return Verdict.of(
        used.keys() == set(tools), f"used {first_few(list(used)) or 'no tool'}, expected {first_few(tools)}"
    )


@check(reads="tools", final=True)
def max_repeats(reply: Reply, limit: PositiveInt, tools: Many[Text] = ()) -> Verdict:
    """No tool, or none of `tools`, was called more than `limit` times in a row."""
    for name, calls in groupby(call.name for call in reply.tool_calls):
        if (count := len(list(calls))) > limit and (not tools or name in tools):
            return Verdict.of(False, f"{count} calls of {name} in a row, limit {limit}")
    return Verdict.of(True, f"at most {limit} in a row; {all_calls(reply)}")


@check(reads="tools", final=True)
def keeps_arguments(reply: Reply, tool: Text, arguments: Many[Text]) -> Verdict:
    """Once a call of `tool` has had one of the named `arguments`, every later call of it has that one too.

    The values may change. If the tool was never called, the outcome is `not_exercised`.
    """
    calls = [call for call in reply.tool_calls if call.name == tool]
    if not calls:
        return Verdict.not_exercised(f"no call of {tool}; {all_calls(reply)}")
    for number, (before, after) in enumerate(pairwise(calls), 2):
        if lost := [name for name in arguments if name in before.arguments and name not in after.arguments]:
            return Verdict.of(False, f"call {number} of {tool} lost {first_few(lost)}")
    return Verdict.of(True, f"nothing was lost in {counted(len(calls), 'call')} of {tool}")


def _with_earlier_turns(reply: Reply) -> Reply:
    """The messages hold every call so far, unless the calls came without them."""
    return replace(reply, tool_calls=max(reply.tool_calls, calls_in(reply.messages), key=len))
