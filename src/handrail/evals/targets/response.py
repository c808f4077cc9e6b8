"""The settings that say where a reply stands in an endpoint's answer, and which answers are errors."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from handrail.core.errors import Problem, quote
from handrail.core.reply import FIELD_NAME
from handrail.core.settings import Items, Settings, Text, short_for, validated
from handrail.core.text import as_text
from handrail.evals.targets.paths import JsonPath, compiled


class _OnEvents(Settings):
    event: Items[Text] = ()
    """Only events of this name, in their `event:` line or in their own `event` or `type`. By default, all."""

    def picks(self, names: Collection[str]) -> bool:
        return not self.event or any(name in names for name in self.event)


class Condition(_OnEvents):
    """Something about an answer. With only a `path`: the value there is not null, false, 0 or empty."""

    path: JsonPath | None = None
    """The value to look at. Without a path it is the output, or the data of the `event`."""
    equals: Any = None
    """The value is equal to this."""
    contains: Text | None = None
    """Text in the value, in upper or lower case."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.path is None and self.equals is None and self.contains is None and not self.event:
            raise Problem('needs a "path", "equals" or "contains", or an "event"')
        if self.equals is not None and self.contains is not None:
            raise Problem('has both "equals" and "contains"', key="contains")
        return self

    @property
    def is_on_text(self) -> bool:
        return self.path is None and not self.event

    def holds_for(self, value: object) -> bool:
        if self.contains is not None:
            return self.contains.casefold() in as_text(value).casefold()
        if self.equals is None:
            return self.path is None or bool(value)
        return value == self.equals or as_text(value) == as_text(self.equals)  # A status may be 500 or "500".


EndMarker = Annotated[Condition, BeforeValidator(short_for("equals"), json_schema_input_type=str | Condition)]


class Selector(_OnEvents):
    """Where a value stands. A JSONPath alone is short for its `path`."""

    path: JsonPath = "$"
    """A JSONPath. `$` is all of an event's data, which then need not be JSON."""
    cumulative: bool = False
    """Each event has the whole value so far. Otherwise texts, calls and token counts add up."""

    def __str__(self) -> str:
        return self.path + (f" in the event {' or '.join(map(quote, self.event))}" if self.event else "")


def _as_selector(given: object) -> object:
    if isinstance(given, str):
        compiled(given)  # Here, since "path" stands nowhere in the file.
    return short_for("path")(given)


Selected = Annotated[Selector, BeforeValidator(_as_selector, json_schema_input_type=str | Selector)]


class TokenCounts(Settings):
    """Where each count stands: a number, or a mapping that has it under a usual name such as `prompt_tokens`."""

    input: Selected
    """The tokens that the model was given."""
    output: Selected
    """The tokens that it wrote."""


def _for_both_counts(given: object) -> object:
    if isinstance(given, TokenCounts) or (isinstance(given, Mapping) and given.keys() & {"input", "output"}):
        return given
    return dict.fromkeys(("input", "output"), validated(Selector, _as_selector(given)))


_Usage = Annotated[TokenCounts, BeforeValidator(_for_both_counts, json_schema_input_type=str | Selector | TokenCounts)]


class ResponseMap(Settings):
    """Where the parts of a reply stand in a JSON answer, or in each event of a stream."""

    output: Selected | None = None
    """The reply. Several matches are joined by line breaks. Without it, the whole body is the text."""
    conversation_id: Selected | None = None
    """The id to send back. If none has come by the second turn, that turn is an error."""
    context: Selected | None = None
    """The passages that the agent retrieved."""
    tool_calls: Selected | None = None
    """The calls that the agent made. Each is whole, also in a stream."""
    omits_empty_tool_calls: bool = False
    """An answer with nothing at `tool_calls` made no call. Otherwise it hides its calls, as the path may be wrong."""
    usage: _Usage | None = None
    """The token counts, for `max_tokens` and `max_cost`: a mapping with both, or a path for each."""
    fields: dict[str, Selected] = Field(default_factory=dict)
    """Further values by name, such as an intent. A check reads one with `sees: fields.NAME`."""

    @field_validator("fields")
    @classmethod
    def _names_are_words(cls, fields: dict[str, Selector]) -> dict[str, Selector]:
        for name in fields:
            if not re.fullmatch(FIELD_NAME, name):
                raise Problem(f"has the name {quote(name)}. Use only letters, digits, _ and -", key=name)
        return fields

    @property
    def selectors(self) -> list[Selector]:
        counts = (self.usage.input, self.usage.output) if self.usage else ()
        named = (self.output, self.conversation_id, self.context, self.tool_calls, *counts, *self.fields.values())
        return [each for each in named if each]
