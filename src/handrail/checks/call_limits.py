"""Limits on how often tools are called: in a conversation, or by one caller over a time."""

import re
from typing import Annotated, Literal

from pydantic import NonNegativeInt

from handrail.checks.calls import unless_misspelt
from handrail.checks.tool_failures import did_nothing
from handrail.core.check import check
from handrail.core.errors import Problem
from handrail.core.history import select
from handrail.core.names import ToolName
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply, Unknown
from handrail.core.settings import Text, vetted_by
from handrail.core.text import counted
from handrail.core.verdict import Verdict

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_in(period: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", period)) or not float(found[1]):
        raise Problem("should be a time with its unit, such as 90s, 15m, 24h, 7d or 2w")
    return float(found[1]) * _SECONDS[found[2]]


Period = Annotated[Text, vetted_by(seconds_in)]


def _has_a_clock(per: str, within: str | None, **_: object) -> None:
    if within and per != "caller":
        raise Problem('has "within", but messages have no times. Add `per: caller`', key="within")


@check(reads="tools", final=True, validate=_has_a_clock)
def max_tool_calls(
    reply: Reply,
    limit: NonNegativeInt,
    tool: ToolName | None = None,
    count: Literal["attempts", "successes"] = "attempts",
    per: Literal["conversation", "caller"] = "conversation",
    within: Period | None = None,
) -> Verdict:
    """The agent made at most `limit` calls, of `tool` or else of all tools together.

    `count: successes` leaves out the calls that `no_tool_errors` would report, unless they also say that they worked.
    A call with no result yet counts as a success, so parallel calls cannot slip past a guard. A guard with a `tool`
    lets calls of other tools through.

    With `per: caller`, a guard counts all the calls that it let this caller make, in any conversation, `within` a time
    such as `24h` or else ever. For it, a call has failed only if it raised or was marked as failed. A test counts those
    of its trial. With no caller, the outcome is an `error`.
    """
    if tool and reply.call and reply.call.name != tool:
        return unless_misspelt(Verdict.of(True, f"{reply.call.name} is not {tool}"), reply, [tool], calls=[reply.call])
    only_successes, whose = count == "successes", ""
    if per == "caller":
        _ = reply.known_caller  # The reason does not name them, since the model is told it.
        whose = " for this caller" + (f" within {within}" if within else "")
        made = _made_by_caller(reply, tool, seconds_in(within) if within else None, only_successes)
    else:
        made = select(reply.tool_calls, _counts, tool, only_successes).count
    seen = counted(made, "successful call" if only_successes else "call")
    verdict = Verdict.of(made <= limit, f"{seen} of {tool or 'any tool'}{whose}, limit {limit}")
    return verdict if made or not tool else unless_misspelt(verdict, reply, [tool])


def _made_by_caller(reply: Reply, tool: str | None, seconds: float | None, only_successes: bool) -> int:
    earlier = reply.earlier_calls
    entered = earlier.count(tool, seconds, only_successes) + bool(reply.call) if earlier else 0
    if earlier and (earlier.is_whole or isinstance(reply.tool_calls, Unknown)):
        return entered
    return max(entered, select(reply.tool_calls, _counts, tool, only_successes).count)


def _counts(call: ToolCall, tool: str | None, only_successes: bool) -> bool:
    return tool in (None, call.name) and not (only_successes and did_nothing(call))
