"""Which calls a tool check is about: those that fit a description, and those that it only just misses."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from handrail.checks.json_values import alike, shown
from handrail.checks.patterns import Pattern, linear
from handrail.core.history import select
from handrail.core.names import Offered, ToolName, resembles
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply, Unchecked
from handrail.core.settings import Items, Many, Settings, Text, short_for
from handrail.core.text import as_text
from handrail.core.verdict import Outcome, Verdict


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
    """It is, or is not, marked as failed."""

    def names(self, call: ToolCall) -> bool:
        return (not self.tool or call.name in self.tool) and _found(self.tool_matches, call.name)

    def fits(self, call: ToolCall) -> bool:
        return self.names(call) and self._fits_arguments(call.arguments) and self._fits_result(call)

    def _fits_arguments(self, given: Mapping[str, Any]) -> bool:
        return (
            given.keys() >= {*self.arguments, *self.arguments_match}
            and all(alike(given[name], value) for name, value in self.arguments.items())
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
