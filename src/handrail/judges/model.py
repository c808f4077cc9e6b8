"""The model that plays a judge or a user, and getting a usable answer out of it."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PrivateAttr,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from handrail.core.conversation import Message, Usage
from handrail.core.errors import Problem, near, quote
from handrail.core.files.code import Function, LoadedFunction
from handrail.core.identity import fingerprint
from handrail.core.masker import SHORTEST
from handrail.core.redaction import redact
from handrail.core.reply import SEPARATOR
from handrail.core.settings import Settings, Text, of_its_type, validated
from handrail.core.text import as_text, well_formed
from handrail.core.usage import Role
from handrail.providers.client import complete
from handrail.providers.credentials import credentials_in, without_credentials
from handrail.providers.errors import CallError, ReportedError, TransportError, in_time, returned_by
from handrail.providers.meter import THIS_RUN, Callee, Tab, current_meter, current_tab
from handrail.providers.openai import write_messages
from handrail.providers.settings import ModelSettings
from handrail.providers.transport import wait_for_turn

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

    @property
    def is_same_in_each_run(self) -> bool:
        """Its identity says all that decides its answers, so another run may reuse them."""
        return True

    def callee(self, role: Role) -> Callee:
        return Callee(role, self.name, is_listed=False)

    def credentials(self) -> list[str]:
        """The secret values in the settings, which must never be stored."""
        return []


class ChatModel(ModelSettings, AnyModel):
    """A model behind a chat API."""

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
            if error.status == 200 and not isinstance(error, TransportError | ReportedError):
                raise Unusable(str(error)) from None
            raise


class _OwnCode(AnyModel):
    """Which model it calls, and how, may stand in a variable or a file. So its answers serve only one run."""

    @property
    def is_same_in_each_run(self) -> bool:
        return self.stand_in


class PythonModel(_OwnCode):
    """A function, sync or async, that gets the messages in OpenAI's format and returns text."""

    type: Literal["python"]
    function: Annotated[Function, AfterValidator(LoadedFunction.taking_messages)]
    """FILE.py:NAME or package.module:NAME."""
    timeout: PositiveFloat = 60
    """Seconds for one answer."""

    @property
    def name(self) -> str:
        return self.function.reference

    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        await wait_for_turn()
        answering = returned_by(self.name, partial(self.function.value, write_messages(messages)))
        text = await in_time(self.timeout, answering, f"{self.name} did not return")
        if not isinstance(text, str):
            raise CallError(f"{self.name} should return text, not {type(text).__name__}")
        return Message("assistant", text)

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, "function": self.name, "version": self.function.version}


class PromptfooGrader(_OwnCode):
    """A function with the signature of promptfoo's providers, which grades its llm-rubric."""

    type: Literal["promptfoo:python"]
    function: Function
    """FILE.py:NAME, which is given (prompt, options, context) and returns a mapping with an output or an error."""
    config: dict[str, Any] = Field(default_factory=dict, repr=False)
    """It is given this under options."""
    timeout: PositiveFloat = 300
    """Seconds for one answer."""

    _vars: Mapping[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function.reference

    def given(self, variables: Mapping[str, Any]) -> Self:
        """The grader of one reply, whose context has these vars."""
        (own := self.model_copy())._vars = variables
        return own

    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        await wait_for_turn()
        options = {"id": self.name, "config": {"basePath": str(self.function.folder), **self.config}}
        arguments = deepcopy([SEPARATOR.join(each.content for each in messages), options, {"vars": self._vars}])
        answering = returned_by(self.name, partial(self.function.value, *arguments))
        returned = await in_time(self.timeout, answering, f"{self.name} did not return")
        if not isinstance(returned, Mapping) or returned.get("error") or "output" not in returned:
            raise CallError(f"{self.name} gave no output: {quote(redact(as_text(returned), self.credentials()), 120)}")
        return Message("assistant", as_text(returned["output"]))

    def identity(self) -> dict[str, Any]:
        given = fingerprint([without_credentials(self.config), self._vars])
        return {"type": self.type, "function": self.name, "version": self.function.version, "given": given}

    def credentials(self) -> list[str]:
        return [*credentials_in(self.config)]


class ScriptedModel(AnyModel):
    """One fixed answer, to try out a suite with no model."""

    type: Literal["scripted"]
    stand_in: Literal[True] = True
    response: Text
    """The answer to every request."""

    @property
    def name(self) -> str:
        return self.type

    async def ask(self, messages: Sequence[Message], schema: Mapping[str, Any] | None = None) -> Message:
        if tab := current_tab.get():
            await tab.begin()
        return Message("assistant", self.response)

    def callee(self, role: Role) -> Callee:
        return Callee(role, is_listed=False, is_script=True)

    def identity(self) -> dict[str, Any]:
        return {"type": self.type, "response": fingerprint(self.response)}


_AnyKind = ChatModel | PythonModel | PromptfooGrader | ScriptedModel


def read_model(settings: object, info: ValidationInfo) -> AnyModel:
    named: Mapping[str, AnyModel] = (info.context or {}).get("models", {})
    if isinstance(settings, str):
        if settings in named:
            return named[settings]
        if "/" in settings:
            try:
                return validated(ChatModel, {"model": settings})
            except Problem as problem:
                raise Problem(problem.what) from None
        if named:
            raise Problem(f'names an unknown model "{settings}".{near(settings, named)}')
    if not isinstance(settings, Mapping | AnyModel):
        raise Problem('should be a mapping with a "base_url" and a "model", or PROVIDER/MODEL, such as openai/gpt-5')
    if isinstance(settings, Mapping) and "function" in settings and settings.get("type", "chat") == "chat":
        raise Problem('has a "function", so it needs `type: python`', key="function")
    return cast(AnyModel, of_its_type(_AnyKind, settings, info, default="chat"))


Model = Annotated[
    AnyModel,
    PlainValidator(read_model, json_schema_input_type=_AnyKind | str),
    PlainSerializer(lambda model: model.identity()),
]
"""A setting that describes a model. It is dumped as its identity, so that no hash depends on a credential."""


T = TypeVar("T")
_KEPT = TypeAdapter(tuple[str, Usage | None], config={"defer_build": True})


@dataclass(slots=True)
class Asking:
    """One question to a model. It knows who answered and at what cost, even when no answer was of use."""

    model: AnyModel
    role: Role = "judge"
    reused: bool = False
    _answers: list[Message] = field(default_factory=list)

    async def ask_once(
        self, messages: Sequence[Message], read: Callable[[str], T], reminder: str, schema: Mapping[str, Any] | None
    ) -> T:
        """As `ask`, but a run reuses a usable answer to the very same question."""
        meter, tab = current_meter.get(), current_tab.get()
        # An agent's own guard is part of the agent, and of its latency.
        if meter is None or (tab and tab.is_timing):
            return await self.ask(messages, read, reminder, schema)
        asked = [self.model.identity(), [(each.role, each.content) for each in messages], reminder, schema]
        question, kept = sha256(ascii(asked).encode()).digest(), None
        question = question if self.model.is_same_in_each_run else THIS_RUN + question
        if known := await meter.recall(question):
            with suppress(ValueError, Unusable):  # It is damaged, or another release could read it.
                signature, _, text = known.partition("\n")
                (model, usage), found = _KEPT.validate_json(signature), read(text)
                self.reused, self._answers = True, [Message("assistant", text, model=model, usage=usage)]
                return found
        try:
            found = await self.ask(messages, read, reminder, schema)
            text = _text_of(self._answers[-1])
            # The store knows only the suite's credentials, and a check in Python may have a model of its own.
            if not any(each in text + self.model_name for each in self.model.credentials() if len(each) >= SHORTEST):
                kept = f"{_KEPT.dump_json((well_formed(self.model_name), self.usage)).decode()}\n{text}"
            return found
        finally:
            meter.remember(question, kept)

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
            return await self._try([*earlier, last.with_content(last.content + SEPARATOR + reminder)], read, schema)

    @property
    def model_name(self) -> str:
        """The server's name for the model, which often has the version that an alias hides."""
        return next((answer.model for answer in self._answers if answer.model), self.model.name)

    @property
    def usage(self) -> Usage | None:
        counted = [answer.usage for answer in self._answers if answer.usage]
        return Usage(sum(each.input for each in counted), sum(each.output for each in counted)) if counted else None

    async def _try(self, messages: Sequence[Message], read: Callable[[str], T], schema: Mapping[str, Any] | None) -> T:
        with Tab(self.model.callee(self.role)) as tab:
            answer = await self.model.ask(messages, schema)
            tab.end([answer])
        self._answers.append(answer)
        if not (text := _text_of(answer)):
            raise Unusable(answer.unfinished or "its answer is blank")
        try:
            if answer.refusal:
                raise Unusable("it refused")
            if answer.unfinished:
                raise Unusable(answer.unfinished)
            return read(text)
        except Unusable as unusable:
            # Once it is shortened, a secret could no longer be recognised.
            raise Unusable(f"{unusable}: {quote(redact(text, self.model.credentials()), 120)}") from None


def _text_of(answer: Message) -> str:
    return well_formed(answer.with_thinking_apart().content).strip()
