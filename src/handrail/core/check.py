"""The check protocol: a function becomes a `CheckKind`, and a kind with its parameters is a `Check`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, Unpack, get_args, get_type_hints, overload

from pydantic import Field, ValidationError, create_model
from pydantic_core import core_schema

from handrail.core.conversation import calls_in
from handrail.core.executor import execute
from handrail.core.identity import fingerprint
from handrail.core.messages import MessageLike, read_messages
from handrail.core.problems import InputError, Problem, near
from handrail.core.reply import HIDDEN_CALLS, Reply, Sees
from handrail.core.settings import Settings, first_problem
from handrail.core.verdict import Verdict
from handrail.core.waiting import finish

Reads = Literal["text", "tools", "record"]


class Traits(TypedDict, total=False):
    """What `@check(...)` can say about a check. Each function here also takes the check's parameters, by name."""

    reads: Reads
    """`text` runs on each reply. `tools` runs once, on all the calls. `record` runs once, on what a test run
    measured, so it cannot be a guard."""
    final: bool
    """Nothing that comes later can undo a failure, so a failure stands even if the conversation broke off."""
    parses_json: bool
    """It reads the text as JSON, so a guard shows it a tool call's arguments with their escapes intact."""
    validate: Callable[..., object]
    """Raises `Problem` for parameters that do not fit together."""
    settled: Callable[..., int]
    """Lets a stream go on before its end. `settled(text)` is the length of a prefix that can be checked alone:
    whatever follows, the findings in the whole are those in that prefix plus those in the rest. It is 0, which is
    always safe, or a place just after white space or a Chinese or Japanese stop."""
    after: Callable[..., Mapping[str, Any]]
    """For a check with a budget: `after(prefix)` gives the parameters that change for the rest of the stream."""


class CheckKind:
    """A check before it has parameters. Call it with them to get a `Check`."""

    def __init__(self, function: Callable[..., Any], traits: Traits, *, shorthand: bool = False) -> None:
        self.function, self.traits, self.shorthand = function, traits, shorthand
        self.name = function.__name__.removesuffix("_")
        self.__doc__ = inspect.getdoc(function) or ""
        self.signature = list(inspect.signature(function).parameters.values())[0 if shorthand else 1 :]
        self.built_in = function.__module__.startswith("handrail.")
        self.waits = inspect.iscoroutinefunction(function)
        self.version = ""  # of a user's own check: the hash of its file

    def __repr__(self) -> str:
        return f"<check {self.name}>"

    @cached_property
    def model(self) -> type[Settings]:
        """The parameters. Aliases let them have names that pydantic keeps for itself, such as `schema`."""
        hints = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {
            f"{each.name}_": (
                hints.get(each.name, Any),
                Field(... if each.default is each.empty else each.default, alias=each.name),
            )
            for each in self.signature
        }
        return create_model(self.name, __base__=Settings, **fields)

    def __call__(self, *values: Any, label: str | None = None, sees: Sees | None = None, **parameters: Any) -> "Check":
        if len(values) > len(self.signature):
            raise TypeError(f"{self.name} takes at most {len(self.signature)} parameters")
        parameters.update((each.name, value) for each, value in zip(self.signature, values, strict=False))
        try:
            return self.build(parameters).named(label, sees)
        except Problem as problem:
            raise InputError(problem.sentence(self.name)) from None

    def build(self, given: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> "Check":
        """Validates the parameters, or raises `Problem`. `context` is what validators know of the file."""
        try:
            settings = self.model.model_validate(given, context=context)
        except ValidationError as error:
            raise first_problem(error, given) from None
        parameters = {name[:-1]: value for name, value in vars(settings).items()}
        if validate := self.traits.get("validate"):
            validate(**parameters)
        if self.shorthand:
            built: Check = self.function(**parameters)
            return built
        values = (each for value in parameters.values() for each in (value if isinstance(value, tuple) else [value]))
        parts = tuple(each for each in values if isinstance(each, Check))
        identity = fingerprint([self.name, self.version, settings.model_dump(exclude_defaults=True)])
        if not parts:
            return Check(self, parameters, self.name, identity, waits=self.waits, own=not self.built_in)
        label = f"{self.name} {', '.join(part.label for part in parts)}"
        waits, own = any(part.waits for part in parts), any(part.own for part in parts)
        return Check(self, parameters, label, identity, parts=parts, waits=waits, own=own)


@dataclass(frozen=True, slots=True)
class Check:
    """A stateless function of what it is shown, which serves as an eval, a guard or an assertion."""

    kind: CheckKind
    parameters: Mapping[str, Any] = field(repr=False)
    label: str
    hash: str
    sees: Sees | None = None
    parts: tuple["Check", ...] = field(default=(), repr=False)
    """The checks that it is made of, as under `not`."""
    waits: bool = field(default=False, repr=False)
    """It needs an event loop, as a judge does."""
    own: bool = field(default=False, repr=False)
    """It runs a user's code."""

    @property
    def subject(self) -> Sees | Literal["tools", "record"]:
        """What the verdict is about."""
        if self.parts and not self.sees:
            subjects = {part.subject for part in self.parts}
            if len(subjects) == 1:
                return subjects.pop()
            return "record" if subjects <= {"tools", "record", "conversation"} else "reply"
        reads = self.kind.traits.get("reads", "text")
        return (self.sees or "reply") if reads == "text" else reads

    def leaves(self) -> list["Check"]:
        """The checks inside that have no parts, or else this one."""
        return [leaf for part in self.parts for leaf in part.leaves()] or [self]

    def named(self, label: str | None, sees: Sees | None = None) -> "Check":
        """The same check under another label, or shown another text."""
        if sees is None:
            return replace(self, label=label) if label else self
        if sees not in get_args(Sees):
            raise Problem(f'cannot see "{sees}".{near(sees, get_args(Sees))}', key="sees")
        if self.subject in ("tools", "record"):
            return self.named(label)  # It reads no text, and always gets the whole turn or conversation.
        return replace(self, label=label or self.label, sees=sees, hash=fingerprint([self.hash, sees]))

    def evaluate(
        self, text: str | Reply = "", *, messages: Iterable[MessageLike] | None = None, context: Iterable[str] = ()
    ) -> Verdict:
        """The verdict on a text that follows `messages`. It never raises for what the check does."""
        return finish(self.aevaluate(text, messages=messages, context=context), self.waits)

    async def aevaluate(
        self, text: str | Reply = "", *, messages: Iterable[MessageLike] | None = None, context: Iterable[str] = ()
    ) -> Verdict:
        if isinstance(text, Reply):
            return await execute(self, text)
        history = read_messages(messages or ())
        calls = HIDDEN_CALLS if messages is None else calls_in(history)
        passages = (context,) if isinstance(context, str) else tuple(context)
        return await execute(self, Reply(text, passages, calls, history, turns=(history,)))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> core_schema.CoreSchema:
        from handrail.core.spelling import read_check  # It finds kinds in the registry, which imports this module.

        return core_schema.with_info_plain_validator_function(
            lambda spelling, info: read_check(spelling, info.context),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda check: check.hash),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> dict[str, Any]:
        return {"x-check": True}  # `handrail schema` puts every spelling here.


@overload
def check(function: Callable[..., Any], /) -> CheckKind: ...
@overload
def check(**traits: Unpack[Traits]) -> Callable[[Callable[..., Any]], CheckKind]: ...
def check(function: Callable[..., Any] | None = None, /, **traits: Unpack[Traits]) -> Any:
    """Makes a check of a sync or async function `(reply, **parameters) -> Verdict`."""
    if unknown := traits.keys() - Traits.__annotations__:
        raise TypeError(f"check() has no option {unknown.pop()!r}")
    return CheckKind(function, traits) if function else partial(CheckKind, traits=traits)


def shorthand(function: Callable[..., Check]) -> CheckKind:
    """Makes a name for another check, from a function `(**parameters) -> Check`."""
    return CheckKind(function, {}, shorthand=True)
