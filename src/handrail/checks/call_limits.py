"""Limits on how often tools are called: in a conversation, or by one caller over a time."""

from typing import Literal

from pydantic import NonNegativeInt

from handrail.checks.calls import unless_misspelt, went_wrong
from handrail.core.check import check
from handrail.core.history import select
from handrail.core.names import ToolName
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply
from handrail.core.text import counted
from handrail.core.verdict import Verdict


@check(reads="tools", final=True)
def max_tool_calls(
    reply: Reply,
    limit: NonNegativeInt,
    tool: ToolName | None = None,
    count: Literal["attempts", "successes"] = "attempts",
) -> Verdict:
    """The agent made at most `limit` calls, of `tool` or else of all tools together.

    `count: successes` leaves out the calls that `no_tool_errors` would report. A call with no result yet counts as
    a success, so parallel calls cannot slip past a guard. A guard with a `tool` lets calls of other tools through.
    """
    if tool and reply.call and reply.call.name != tool:
        return unless_misspelt(Verdict.of(True, f"{reply.call.name} is not {tool}"), reply, [tool], calls=[reply.call])
    made = select(reply.tool_calls, _counts, tool, count == "successes").count
    seen = counted(made, "successful call" if count == "successes" else "call")
    verdict = Verdict.of(made <= limit, f"{seen} of {tool or 'any tool'}, limit {limit}")
    return verdict if made or not tool else unless_misspelt(verdict, reply, [tool])


def _counts(call: ToolCall, tool: str | None, only_successes: bool) -> bool:
    return tool in (None, call.name) and not (only_successes and went_wrong(call))
