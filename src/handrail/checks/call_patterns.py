"""Describing tool calls, for the checks that count or order them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from handrail.checks.json_values import agrees, shown
from handrail.checks.patterns import Pattern, compiled
from handrail.core.conversation import ToolCall
from handrail.core.messages import as_text
from handrail.core.reply import Unchecked
from handrail.core.settings import Many, Settings, Text
from handrail.core.verdict import Verdict


class CallPattern(Settings):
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


def _spelled_out(given: object) -> object:
    return given if isinstance(given, Mapping | CallPattern) else {"tool": given}


CallLike = Annotated[CallPattern, BeforeValidator(_spelled_out, json_schema_input_type=str | CallPattern)]
"""A tool's name alone stands for any call of it."""


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(compiled(pattern).search(text))


def _alike(given: object, wanted: object) -> bool:
    return agrees(given, wanted) or as_text(given) == as_text(wanted)
