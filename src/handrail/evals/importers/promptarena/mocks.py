"""A mock provider's file, and the replies that it comes to in one scenario."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from handrail.checks.json_values import agrees
from handrail.core.files.document import Document
from handrail.core.reply import SEPARATOR
from handrail.core.settings import Text, short_for
from handrail.core.text import as_text
from handrail.evals.importers.promptarena.manifests import Part, Value
from handrail.evals.importers.specs import Spec, given

CHARACTERS_A_TOKEN = 4


class MockCall(Spec):
    HARMLESS = "id"
    name: Text
    arguments: dict[str, Any] = Field(default_factory=dict)


class MockTurn(Spec):
    HARMLESS = "reasoning"
    type: Literal["text", "tool_calls", "multimodal"] = "text"
    content: Value = ""
    text: Value = ""
    response: Value = ""
    parts: tuple[Part, ...] = ()
    tool_calls: tuple[MockCall, ...] = ()

    @property
    def said(self) -> str:
        return self.content or self.text or self.response or "".join(part.text for part in self.parts)


class ToolError(Spec):
    HARMLESS = "type"
    message: Text


class ToolResponse(Spec):
    call_args: dict[str, Any] = Field(default_factory=dict)
    result: Any = None
    error: ToolError | None = None


class Script(Spec):
    default: Value = Field("", alias="defaultResponse")
    turns: dict[PositiveInt, Annotated[MockTurn, BeforeValidator(short_for("content"))]] = Field(default_factory=dict)
    tool_responses: dict[str, tuple[ToolResponse, ...]] = Field(default_factory=dict)

    def answer_to(self, call: MockCall) -> dict[str, Any] | None:
        for each in self.tool_responses.get(call.name, ()):
            if agrees(call.arguments, each.call_args, partly=True):
                return {"error": each.error.message} if each.error else {"result": each.result}
        return None


class MockFile(Spec):
    default: Value = Field("", alias="defaultResponse")
    scenarios: dict[str, Any] = Field(default_factory=dict)
    selfplay: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Exchange:
    """The numbers of the mock's turns that answer one message of the user."""

    calling: Sequence[int]
    replying: int


class Mock:
    def __init__(self, provider: str, document: Document | None) -> None:
        self.document = document
        self._file = document.validate(MockFile, "the mock file") if document else MockFile()
        self.default = self._file.default or f"Mock response from {provider}"

    def script(self, scenario: Sequence[str], persona: Sequence[str] = ()) -> Script:
        """For a scenario or a persona in it, by any of their names."""
        played = [*(f"{name}:{each}" for name in scenario for each in persona), *persona]
        paths = [("selfplay", name) for name in played if self._file.selfplay.get(name)]
        paths += [("scenarios", name) for name in scenario if self._file.scenarios.get(name)]
        if not self.document or not paths:
            return Script()
        return self.document.part(*paths[0]).validate(Script, f'the mock of "{paths[0][1]}"')

    def says(self, script: Script, number: int) -> str:
        return script.turns[number].said if number in script.turns else script.default or self.default

    def replies(
        self, script: Script, prompt: str, inputs: Sequence[str], answer_to: Callable[[MockCall], dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """A scripted target's reply to each input, with the tokens that PromptArena's mock would claim for it."""
        history = len(prompt)
        for text, exchange in zip(inputs, _numbered(script, len(inputs)), strict=True):
            calls = [
                given(name=call.name, arguments=call.arguments) | answer_to(call)
                for number in exchange.calling
                for call in script.turns[number].tool_calls
            ]
            said = (self.says(script, number) for number in (*exchange.calling, exchange.replying))
            output = SEPARATOR.join(filter(None, said))
            history += len(text) + sum(len(as_text(call.get("result", ""))) for call in calls)
            usage = {"input": _tokens(history) * (len(exchange.calling) + 1), "output": _tokens(len(output))}
            history += len(output)
            yield given(tool_calls=calls, output=output, usage=usage)


def _tokens(characters: int) -> int:
    return max(characters // CHARACTERS_A_TOKEN, 1)


def _numbered(script: Script, inputs: int) -> list[_Exchange]:
    """PromptArena skips a number after a turn with tool calls. A script that fits exactly without that is meant so."""
    in_order = list(_exchanges(script, inputs, skip=0))
    if sorted(script.turns) == list(range(1, in_order[-1].replying + 1)):
        return in_order
    return list(_exchanges(script, inputs, skip=1))


def _exchanges(script: Script, inputs: int, skip: int) -> Iterator[_Exchange]:
    number = 1
    for _ in range(inputs):
        first = number
        while number in script.turns and script.turns[number].tool_calls:
            number += 1
        yield _Exchange(range(first, number), number)
        number += 1 + (skip if number > first else 0)
