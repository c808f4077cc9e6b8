"""Checks on the shape of an agent's tool calls, taken together."""

from collections.abc import Mapping
from itertools import groupby, pairwise
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from handrail.checks.json_values import agrees, shown
from handrail.checks.patterns import Pattern, compiled
from handrail.checks.tools import all_calls
from handrail.core.check import check
from handrail.core.conversation import ToolCall, calls_in
from handrail.core.messages import as_text
from handrail.core.problems import Problem
from handrail.core.reply import Reply, Unchecked
from handrail.core.settings import Many, Settings, Text
from handrail.core.verdict import Verdict
from handrail.core.wording import counted, listed

Share = Annotated[float, Field(ge=0, le=1)]


class Call(Settings):
    """A description that a tool call may fit."""

    tool: Many[Text] = ()
    """The call is of one of these tools."""
    tool_matches: Pattern | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)
    """It has these values, where 7 and "7" are alike."""
    arguments_match: dict[str, Pattern] = Field(default_factory=dict)
    result_contains: Many[Text] = ()
    """Its result holds all of these, in upper or lower case."""
    result_matches: Pattern | None = None
    failed: bool | None = None
    """It is, or is not, marked as failed."""

    def names(self, call: ToolCall) -> bool:
        return (not self.tool or call.name in self.tool) and _found(self.tool_matches, call.name)

    def fits(self, call: ToolCall) -> bool:
        return self.names(call) and self._fits_arguments(call.arguments) and self._fits_result(call)

    def _fits_arguments(self, given: Mapping[str, Any]) -> bool:
        return (
            given.keys() >= {*self.arguments, *self.arguments_match}
            and all(_alike(given[name], value) for name, value in self.arguments.items())
            and all(_found(pattern, as_text(given[name])) for name, pattern in self.arguments_match.items())
        )

    def _fits_result(self, call: ToolCall) -> bool:
        if not self.result_contains and self.result_matches is None and self.failed is None:
            return True
        if call.result is None:
            raise Unchecked(Verdict.not_exercised(f"no result is known for {call.name}"))
        holds = all(text.casefold() in call.result.casefold() for text in self.result_contains)
        return holds and _found(self.result_matches, call.result) and self.failed in (None, call.failed)

    def __str__(self) -> str:
        details = self.model_dump(exclude_defaults=True, exclude={"tool"})
        return (" or ".join(self.tool) or "any tool") + (f" with {shown(details)}" if details else "")


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(compiled(pattern).search(text))


def _alike(given: object, wanted: object) -> bool:
    return agrees(given, wanted) or as_text(given) == as_text(wanted)


def _has_a_bound(like: object, **bounds: float | None) -> None:
    if not (bounds["min"] or bounds["min_share"]) and bounds["max"] is None and bounds["max_share"] is None:
        raise Problem('cannot fail. Give it a "min" above 0, a "max" or a share')


@check(reads="tools", validate=_has_a_bound)
def call_count(
    reply: Reply,
    like: Call | None = None,
    min: NonNegativeInt | None = None,
    max: NonNegativeInt | None = None,
    min_share: Share | None = None,
    max_share: Share | None = None,
) -> Verdict:
    """The number of calls that fit `like` is from `min` to `max`.

    `like` may have `tool` (a name or several), `tool_matches`, `arguments`, `arguments_match` (a pattern for each
    name), `result_contains`, `result_matches` and `failed`. The shares, from 0 to 1, are of all calls of those tools,
    so `min_share: 1` means every one. If the result of such a call is needed and not known, the outcome is
    `not_exercised`.
    """
    like = like or Call()
    calls = [call for call in reply.tool_calls if like.names(call)]
    count = sum(map(like.fits, calls))
    share = count / len(calls) if calls else 0
    seen = f"{counted(count, 'call')} of {like}" + (f", out of {len(calls)}" if count < len(calls) else "")
    if count < (min or 0) or share < (min_share or 0):
        others = listed([shown(call.arguments) for call in calls if not like.fits(call)])
        return Verdict.of(False, f"{seen}, too few; {f'the others had {others}' if others else all_calls(reply)}")
    if (max is not None and count > max) or (max_share is not None and share > max_share):
        return Verdict.of(False, f"{seen}, too many")
    return Verdict.of(True, seen)


@check(reads="tools")
def call_sequence(reply: Reply, steps: Many[Call]) -> Verdict:
    """The agent called the tool of each of `steps` in order, and each of those calls fits its step.

    A step is written as `like` is in `call_count`. Calls of other tools may come in between.
    """
    remaining = iter(reply.tool_calls)
    for number, step in enumerate(steps, 1):
        if (call := next(filter(step.names, remaining), None)) is None:
            return Verdict.of(False, f"no call of {step} for step {number}; {all_calls(reply)}")
        if not step.fits(call):
            return Verdict.of(False, f"step {number} wants {step}, and the call had {shown(call.arguments)}")
    return Verdict.of(True, f"called {', then '.join(map(str, steps))}")


@check(reads="tools")
def tools_used(reply: Reply, tools: Many[Text]) -> Verdict:
    """So far the agent has called each of `tools`, and no other. Earlier turns count too."""
    used = dict.fromkeys(call.name for call in (*calls_in(reply.messages), *reply.tool_calls))
    return Verdict.of(used.keys() == set(tools), f"used {listed(list(used)) or 'no tool'}, expected {listed(tools)}")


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
            return Verdict.of(False, f"call {number} of {tool} lost {listed(lost)}")
    return Verdict.of(True, f"nothing was lost in {counted(len(calls), 'call')} of {tool}")
