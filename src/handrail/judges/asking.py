"""Getting a usable answer out of a model, with one more try."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from handrail.core.conversation import Message, Usage
from handrail.core.problems import quote
from handrail.core.redaction import redact
from handrail.core.reply import SEPARATOR
from handrail.core.surrogates import well_formed
from handrail.judges.model import AnyModel, Unusable

T = TypeVar("T")

# Some servers leave a reasoning model's thoughts in front of its answer.
_THOUGHTS = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


@dataclass(slots=True)
class Asking:
    """One question to a model. It knows who answered and at what cost, even when no answer was of use."""

    model: AnyModel
    _answers: list[Message] = field(default_factory=list)

    async def ask(
        self,
        messages: Sequence[Message],
        read: Callable[[str], T],
        reminder: str,
        schema: Mapping[str, Any] | None = None,
    ) -> T:
        """What `read` makes of the answer, or raises `CallError`. `reminder` ends the question on the second try."""
        try:
            return await self._try(messages, read, schema)
        except Unusable:
            *earlier, last = messages
            return await self._try([*earlier, replace(last, content=last.content + SEPARATOR + reminder)], read, schema)

    @property
    def model_name(self) -> str:
        """The server's name for the model, which often has the version that an alias hides."""
        return next((answer.model for answer in self._answers if answer.model), self.model.name)

    @property
    def usage(self) -> Usage | None:
        counted = [answer.usage for answer in self._answers if answer.usage]
        return Usage(sum(each.input for each in counted), sum(each.output for each in counted)) if counted else None

    async def _try(self, messages: Sequence[Message], read: Callable[[str], T], schema: Mapping[str, Any] | None) -> T:
        answer = await self.model.ask(messages, schema)
        self._answers.append(answer)
        text = _THOUGHTS.sub("", well_formed(answer.content)).strip()
        if not text:
            raise Unusable("its answer is blank")
        try:
            if answer.refusal:
                raise Unusable("it refused")
            return read(text)
        except Unusable as fault:
            # Once it is shortened, a secret could no longer be recognised.
            raise Unusable(f"{fault}: {quote(redact(text, self.model.credentials()), 120)}") from None
