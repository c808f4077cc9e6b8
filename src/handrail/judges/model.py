"""The model that plays a judge or a user: one behind a chat API, a Python function, or a script."""

import inspect
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from handrail.core.conversation import Message
from handrail.core.identity import fingerprint
from handrail.core.problems import Problem, explain, near
from handrail.core.settings import Settings, Text, of_its_type
from handrail.core.waiting import in_thread, is_a_stop, within
from handrail.files import Function
from handrail.models import CallError, ModelSettings, complete
from handrail.models.errors import TransportFault
from handrail.models.openai import write_messages
from handrail.models.pool import wait_for_turn

_BAD_REQUEST = (400, 422)
_VARIABLE = re.compile(r"\$\{[A-Za-z_]")


class Unusable(CallError):
    """The model answered, but not with what it was asked for. Unlike an outage, this is worth one more question."""


class AnyModel(Settings):
    """What every kind of model can do."""

    stand_in: bool = False
    """It only imitates a model, which reports then say."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What records call it, unless its server gives a name."""

    @abstractmethod
    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        """The model's answer, or raises `CallError`. `schema` is a wish for JSON, which the answer may not meet."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What decides the model's answers, as JSON with no credential in it."""

    def credentials(self) -> list[str]:
        """The secret values in the settings, which must never be stored."""
        return []


class ChatModel(ModelSettings, AnyModel):
    """A model behind OpenAI's or Anthropic's API."""

    # `temperature` stays unset: reasoning models answer HTTP 400 to any but their own.
    type: Literal["chat"] = "chat"
    _takes_schemas: bool = PrivateAttr(default=True)

    @model_validator(mode="after")
    def _has_no_unread_variable(self) -> Self:
        if any(map(_VARIABLE.search, [self.base_url, self.model, *self.credentials()])):
            raise Problem(
                'has a ${NAME}, which is read only under "judge:", "simulator:" and "models:" at the top of a file'
            )
        return self

    @property
    def name(self) -> str:
        return self.model

    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        if schema is None or not self._takes_schemas:
            return await self._complete(messages, None)
        try:
            return await self._complete(messages, schema)
        except CallError as error:
            if error.status not in _BAD_REQUEST:
                raise
        answer = await self._complete(messages, None)
        self._takes_schemas = False  # Only now is it known that the schema was at fault, and not the messages.
        return answer

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, **super().identity()}

    async def _complete(self, messages: Sequence[Message], schema: Mapping[str, Any] | None) -> Message:
        try:
            return await complete(self, messages, schema=schema)
        except CallError as error:
            if error.status == 200 and not isinstance(error, TransportFault):
                raise Unusable(str(error)) from None
            raise


class PythonModel(AnyModel):
    """A function, sync or async, that gets the messages in OpenAI's format and returns text."""

    type: Literal["python"]
    function: Function
    """FILE.py:NAME or package.module:NAME."""
    timeout: PositiveFloat = 60
    """Seconds for one answer."""

    @field_validator("function")
    @classmethod
    def _takes_the_messages(cls, function: Function) -> Function:
        try:
            inspect.signature(function.value).bind([])
        except (TypeError, ValueError) as error:
            raise Problem(f"should take (messages): {error}") from None
        return function

    @property
    def name(self) -> str:
        return self.function.reference

    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        await wait_for_turn()
        try:
            text = await within(self.timeout, self._call(messages))
        except TimeoutError:
            raise CallError(f"{self.name} did not return within {self.timeout:g} s") from None
        if not isinstance(text, str):
            raise CallError(f"{self.name} should return text, not {type(text).__name__}")
        return Message("assistant", text)

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, "function": self.name, "version": self.function.version}

    async def _call(self, messages: Sequence[Message]) -> object:
        try:
            answer = await in_thread(lambda: self.function.value(write_messages(messages)))
            return await answer if inspect.isawaitable(answer) else answer
        except BaseException as error:
            if is_a_stop(error):
                raise
            raise CallError(f"{self.name} raised {explain(error)}") from error


class ScriptedModel(AnyModel):
    """One fixed answer, to try out a suite with no model."""

    type: Literal["scripted"]
    stand_in: Literal[True] = True
    response: Text

    @property
    def name(self) -> str:
        return self.type

    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        return Message("assistant", self.response)

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, "response": fingerprint(self.response)}


_KINDS: dict[str, type[AnyModel]] = {"chat": ChatModel, "python": PythonModel, "scripted": ScriptedModel}


def read_model(settings: object, info: ValidationInfo) -> AnyModel:
    named: Mapping[str, AnyModel] = (info.context or {}).get("models", {})
    if isinstance(settings, str) and named:
        if settings not in named:
            raise Problem(f'names an unknown model "{settings}".{near(settings, named)}')
        return named[settings]
    if not isinstance(settings, Mapping | AnyModel):
        raise Problem('should be a mapping with a "base_url" and a "model"')
    if isinstance(settings, Mapping) and "function" in settings and settings.get("type", "chat") == "chat":
        raise Problem('has a "function", so it needs `type: python`', key="function")
    return of_its_type(_KINDS, settings, info, default="chat")


Model = Annotated[
    AnyModel,
    PlainValidator(read_model, json_schema_input_type=ChatModel | PythonModel | ScriptedModel | str),
    PlainSerializer(lambda model: model.identity()),
]
"""A setting that describes a model. It is dumped as its identity, so that no hash depends on a credential."""
