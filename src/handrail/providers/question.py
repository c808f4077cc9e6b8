"""What a model is asked, before a codec writes it as a request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from handrail.core.conversation import Message
from handrail.core.reply import SEPARATOR
from handrail.providers.draft import Draft
from handrail.providers.fields import Json
from handrail.providers.settings import ModelSettings, Tool


@dataclass(slots=True)
class Question:
    settings: ModelSettings
    messages: Sequence[Message]
    tools: Sequence[Tool]
    schema: Mapping[str, Any] | None
    bodies: Mapping[int, Json]
    """The body in which an earlier reply came, by its index. Its reasoning and signatures have to go back."""

    @property
    def system(self) -> str:
        return SEPARATOR.join(message.content for message in self.messages if message.role == "system")

    def common_fields(self, most_tokens: str = "max_tokens") -> Json:
        """The settings that most APIs spell alike. One that is None is left out of the request."""
        settings = self.settings
        own = {"model": settings.model, "stream": settings.stream or None, "temperature": settings.temperature}
        return own | {most_tokens: settings.max_tokens}

    def spoken(self, read_reply: Callable[[Json], list[Draft]]) -> Iterator[tuple[Message, Json | None]]:
        """Each message but the system's, with any body that it came in. That says what guards have left of its text."""
        for index, message in enumerate(self.messages):
            if message.role == "system":
                continue
            if (body := self.bodies.get(index)) and message.raw is not None:
                draft = read_reply(body := deepcopy(body))[0]
                body = body if draft.say(message.content) else None
            yield message, body
