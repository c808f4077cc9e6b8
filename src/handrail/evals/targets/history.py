"""The conversation so far, in the shape that an endpoint takes."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from handrail.core.conversation import Message, turns
from handrail.core.errors import Problem
from handrail.core.reply import SEPARATOR
from handrail.core.settings import Settings

if TYPE_CHECKING:
    from handrail.evals.targets.templates import Template, Values

_ROLES = ("system", "user", "assistant")


class HistoryFormat(Settings):
    """A template for each role's messages, over `content`, `index` and the vars, or one for each turn."""

    user: Any = Field(default={"role": "user", "content": "{{ content }}"})
    """What the user said."""
    assistant: Any = Field(default={"role": "assistant", "content": "{{ content }}"})
    """What the agent replied. Its tool calls and their results are left out."""
    system: Any = Field(default={"role": "system", "content": "{{ content }}"})
    """The system prompt, which only `messages` has. With null it is left out."""
    turn: Any = None
    """In place of the others: one item of `history` for each earlier turn, over `input`, `output` and `index`."""

    @model_validator(mode="after")
    def _is_valid(self) -> Self:
        if self.turn is not None and (roles := self.model_fields_set.intersection(_ROLES)):
            raise Problem(f'has both "turn" and "{min(roles)}". Use one of them', key="turn")
        for key, template in self._templates.items():
            if key != "system" and not template.names & self._own_names:
                said = "{{ input }} and {{ output }}" if key == "turn" else "{{ content }}"
                raise Problem(f"would send nothing of what was said. Use {said} in it", key)
        return self

    @property
    def needed(self) -> set[str]:
        """The names that it takes from the request's own."""
        return {name for each in self._templates.values() for name in each.needed} - {*self._own_names, "index"}

    def earlier(self, messages: Sequence[Message], values: "Values") -> list[Any]:
        """What was said before the user's last message, without the system prompt."""
        past = [[messages[index] for index in turn] for turn in turns(messages)[:-1]]
        if self.turn is None:
            return self.whole([each for turn in past for each in turn if each.role != "system"], values)
        return [
            self._templates["turn"].fill(
                {**values, "index": index, "input": _said(turn, "user"), "output": _said(turn, "assistant")}
            )
            for index, turn in enumerate(past)
        ]

    def whole(self, messages: Sequence[Message], values: "Values") -> list[Any]:
        sent = [
            each for each in messages if each.role in self._templates and (each.role != "assistant" or each.is_reply)
        ]
        return [
            self._templates[message.role].fill({**values, "index": index, "content": message.content})
            for index, message in enumerate(sent)
        ]

    @property
    def _own_names(self) -> set[str]:
        return {"content"} if self.turn is None else {"input", "output"}

    @cached_property
    def _templates(self) -> "dict[str, Template]":
        from handrail.evals.targets.templates import Template

        shapes = {key: getattr(self, key) for key in (_ROLES if self.turn is None else ["turn"])}
        return {key: Template(shape, key) for key, shape in shapes.items() if shape is not None or key != "system"}


def _said(turn: Sequence[Message], role: str) -> str:
    return SEPARATOR.join(each.content for each in turn if each.role == role and each.content)
