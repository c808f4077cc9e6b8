"""Checks: making one from a function, finding one by name, and reading one from its spec in a file."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, get_args, get_type_hints, overload

from pydantic import Field, create_model
from pydantic_core import core_schema

from handrail.core.caller import CallerLike, read_caller
from handrail.core.concurrency import finish
from handrail.core.conversation import Message, MessageLike
from handrail.core.errors import Problem, about, near
from handrail.core.executor import execute
from handrail.core.findings import LISTED, PROMPT, Finding
from handrail.core.history import History, calls_in
from handrail.core.identity import fingerprint, repeatable
from handrail.core.passages import ContextLike, read_context
from handrail.core.reply import FIELD_NAME, FIELDS, HIDDEN_CALLS, SEEN, Reply, Sees
from handrail.core.settings import Settings, validated
from handrail.core.verdict import Outcome, Verdict

Reads = Literal["text", "tools", "record"]

_OF_THE_REPLY = ("reply", "raw")


class Traits(TypedDict, total=False):
    """What `@check(...)` can say about a check. Each function here also takes the check's parameters, by name."""

    reads: Reads
    """`text` runs on each reply. `tools` runs once, on all the calls. `record` runs once, on what a test run
    measured, so it cannot be a guard."""
    final: bool
    """Nothing that comes later can undo a failure, so a failure stands even if the conversation broke off."""
    finding: Outcome
    """It searches the text for something, and this is its outcome when that is there. It is then shown every reading
    of the text and, if the finding counts against the reply, the reasoning and data beside it. With `settled` and no
    `after`, it is `fail` by default."""
    needs_context: bool
    """Without the retrieved passages it could blame the agent wrongly."""
    cues: Callable[..., Sequence[str]]
    """Given the parameters, RE2 patterns. A text with none of them, as written or folded, passes as an empty one does.
    A guard looks for those of all its checks in one scan."""
    private: bool
    """Whether what its spans point at is masked in every record. By default, that holds for a guard that bans
    something or is a user's own, and for a user's own check that has a `finding`."""
    unescaped: bool
    """It is about words and not about form, so it is shown the text with JSON's escapes read, plain characters and no
    emphasis."""
    about_form: Callable[..., bool]
    """With these parameters, a check with a `finding` tests the text's form, so Markdown is not dropped to pass it."""
    takes_filtered: bool
    """It can pass on a reply that the provider's filter stopped."""
    negates: bool
    """It passes when the check inside it fails."""
    validate: Callable[..., object]
    """Raises `Problem` for parameters that do not fit together."""
    settled: Callable[..., int]
    """Lets a stream go on before its end. `settled(text)` is the length of a prefix that can be checked alone:
    whatever follows, the findings in the whole are those in that prefix plus those in the rest. It is 0, which is
    always safe, or an offset just after white space or a Chinese or Japanese stop."""
    after: Callable[..., Mapping[str, Any]]
    """For a check with a budget: `after(prefix)` gives the parameters that change for the rest of the stream."""


class CheckKind:
    """A check before it has parameters. Call it with them to get a `Check`."""

    def __init__(self, function: Callable[..., Any], traits: Traits, *, shorthand: bool = False) -> None:
        if "settled" in traits and "after" not in traits:
            traits = {"finding": Outcome.FAIL, **traits}
        self.function, self.traits, self.shorthand = function, traits, shorthand
        self.name = function.__name__.removesuffix("_")
        self.__doc__ = inspect.getdoc(function) or ""
        self.signature = list(inspect.signature(function).parameters.values())[0 if shorthand else 1 :]
        self.built_in = function.__module__.startswith("handrail.")
        self.waits = inspect.iscoroutinefunction(function)
        self.version = ""  # of a user's own check: the hash of its code
        self.imports: tuple[Path, ...] = ()  # and the user's files that it imports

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
        with about(self.name):
            return self.build(parameters).named(label, sees)

    def build(self, given: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> "Check":
        """Validates the parameters, or raises `Problem`. `context` is what validators know of the file."""
        settings = validated(self.model, given, context)
        parameters = {name[:-1]: value for name, value in vars(settings).items()}
        if validate := self.traits.get("validate"):
            validate(**parameters)
        if self.shorthand:
            built: Check = self.function(**parameters)
            return built
        values = [each for value in parameters.values() for each in (value if isinstance(value, tuple) else [value])]
        parts = tuple([each for each in values if isinstance(each, Check)])
        identity = fingerprint([self.name, self.version, repeatable(settings.model_dump(exclude_defaults=True))])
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
    def subject(self) -> str:
        """What the verdict is about: what it `sees`, or else `tools` or `record`."""
        if self.parts and not self.sees:
            subjects = {part.subject for part in self.parts}
            if len(subjects) == 1:
                return subjects.pop()
            return "record" if subjects <= {"tools", "record", "conversation"} else "reply"
        reads = self.kind.traits.get("reads", "text")
        return (self.sees or "reply") if reads == "text" else reads

    @property
    def traits(self) -> Traits:
        return self.kind.traits

    def run(self, reply: Reply) -> object:
        """Calls the check's function. Only the executor does: use `evaluate`."""
        return self.kind.function(reply, **self.parameters)

    def leaves(self) -> list["Check"]:
        """The checks inside that have no parts, or else this one."""
        return [leaf for part in self.parts for leaf in part.leaves()] if self.parts else [self]

    def named(self, label: str | None, sees: Sees | None = None) -> "Check":
        """The same check under another label, or shown another text."""
        if sees is None:
            return replace(self, label=label) if label else self
        if sees not in SEEN and not re.fullmatch(re.escape(FIELDS) + FIELD_NAME, str(sees)):
            raise Problem(f'cannot see "{sees}".{near(sees, [*SEEN, f"{FIELDS}NAME"])}', key="sees")
        if self.subject in ("tools", "record"):
            if sees not in (*_OF_THE_REPLY, "conversation"):
                raise Problem(f'cannot see the {sees}, since it reads no text. Remove "sees"', key="sees")
            return self.named(label)  # It reads no text, and always gets the whole turn or conversation.
        if sees not in _OF_THE_REPLY and any(part.sees in _OF_THE_REPLY for part in _inside(self)):
            raise Problem('would hide the reply from a check inside it. Give each check its own "sees"', key="sees")
        return replace(self, label=label or self.label, sees=sees, hash=fingerprint([self.hash, sees]))

    def evaluate(
        self,
        text: str | Reply = "",
        *,
        messages: Iterable[MessageLike] | None = None,
        context: ContextLike | None = None,
        caller: CallerLike | None = None,
    ) -> Verdict:
        """The verdict on a text. It never raises for what the check does.

        Args:
            text: What to check, or a `Reply` that has its own surroundings.
            messages: The conversation before it, as `Message`s or in a provider's format.
            context: The retrieved passages that it may rest on, as texts or as mappings with an `id` and a `text`.
            caller: Who is asking: an id, or a mapping with an `id`.
        """
        return finish(self.aevaluate(text, messages=messages, context=context, caller=caller), self.waits)

    async def aevaluate(
        self,
        text: str | Reply = "",
        *,
        messages: Iterable[MessageLike] | None = None,
        context: ContextLike | None = None,
        caller: CallerLike | None = None,
    ) -> Verdict:
        """`evaluate` on the caller's event loop, with the same arguments."""
        if isinstance(text, Reply):
            return await execute(self, text)
        history: Sequence[Message] = History.of(import_module(_READER).read_messages(messages)) if messages else ()
        calls = HIDDEN_CALLS if messages is None else calls_in(history)
        shown = Reply(text, read_context(context), calls, history, turns=(history,), caller=read_caller(caller))
        return await execute(self, shown)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda spec, info: read_check(spec, info.context),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda check: check.hash),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> dict[str, Any]:
        return {"x-check": True}  # `handrail schema` puts every spec here.


def _inside(check: Check) -> list[Check]:
    return [each for part in check.parts for each in (part, *_inside(part))]


def reads_context(check: Check) -> bool:
    return check.subject == "context" or any(
        leaf.subject == "context" or leaf.traits.get("needs_context") or leaf.parameters.get("needs") == "context"
        for leaf in check.leaves()
    )


def fields_seen(check: Check) -> list[str]:
    """The names of the fields that a check sees, or that any of its parts does."""
    names = [check.sees.removeprefix(FIELDS)] if check.sees and check.sees.startswith(FIELDS) else []
    for part in check.parts:
        names += fields_seen(part)
    return names


def leak_checks(checks: Iterable[Check]) -> list[Check]:
    """The built-in checks, among these and their parts, whose findings are private."""
    return [leaf for check in checks for leaf in check.leaves() if leaf.traits.get("private") and not leaf.own]


def listed_in(checks: Iterable[Check]) -> Iterator[Finding]:
    """What the checks' own parameters name as secret, which is known before anything is found."""
    for leaf in leak_checks(checks):
        yield from (Finding(value, LISTED) for value in leaf.parameters.get("values", ()))
        if prompt := leaf.parameters.get("prompt"):
            yield Finding(prompt, PROMPT)


def guards_the_prompt(check: Check) -> bool:
    """Whether it compares a text with the conversation's system prompt."""
    if check.parts:
        return any(map(guards_the_prompt, check.parts))
    return check.kind.name == "no_prompt_leak" and not check.own and not check.parameters["prompt"]


@overload
def check(function: Callable[..., Any], /) -> CheckKind: ...
@overload
def check(**traits: Unpack[Traits]) -> Callable[[Callable[..., Any]], CheckKind]: ...
def check(function: Callable[..., Any] | None = None, /, **traits: Unpack[Traits]) -> Any:
    """Makes a check of a function, as `@check` or `@check(reads="tools")`.

    Args:
        function: Sync or async, `(reply, **parameters) -> Verdict`. Its annotations validate the parameters.
        traits: What the executor has to know of it: `reads`, `final`, `finding`, `settled` and the like.
    """
    if unknown := traits.keys() - Traits.__annotations__:
        raise TypeError(f"check() has no option {unknown.pop()!r}")
    for name, known in (("reads", get_args(Reads)), ("finding", ("fail", "pass"))):
        if (given := traits.get(name, known[0])) not in known:
            raise ValueError(f"check() cannot have {name}={given!r}.{near(given, known)}")
    return CheckKind(function, traits) if function else partial(CheckKind, traits=traits)


def shorthand(function: Callable[..., Check]) -> CheckKind:
    """Makes a name for another check, from a function `(**parameters) -> Check`."""
    return CheckKind(function, {}, shorthand=True)


# What the core is extended with is named, and not imported, so that a guard with only code checks never loads the
# judges' HTTP client. Each of the packages lists its checks in `FAMILIES`.
_PACKAGES = ("handrail.checks", "handrail.judges")
_READER = "handrail.providers.messages"


@lru_cache(maxsize=1024)
def find_kind(name: str) -> CheckKind | None:
    return next((kinds[name] for kinds in map(_kinds_in, _PACKAGES) if name in kinds), None)


def all_kinds() -> dict[str, CheckKind]:
    return {name: kind for package in _PACKAGES for name, kind in _kinds_in(package).items()}


def families() -> dict[str, tuple[CheckKind, ...]]:
    return {name: kinds for package in _PACKAGES for name, kinds in import_module(package).FAMILIES.items()}


@cache
def _kinds_in(package: str) -> dict[str, CheckKind]:
    return {kind.name: kind for kinds in import_module(package).FAMILIES.values() for kind in kinds}


_BESIDE = ("label", "sees")
_MOST_REMEMBERED = 1000


def read_check(spec: object, context: Mapping[str, Any] | None = None) -> Check:
    """The check that a spec describes, or raises `Problem`."""
    if isinstance(spec, Check):
        return spec
    # The cases of one file mostly repeat a few checks, which its context can remember.
    known: dict[str, Check] | None = (context or {}).get("checks")
    if known is None:
        return _read(spec, context)
    if (key := repr(spec)) not in known:
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        known[key] = _read(spec, context)
    return known[key]


def _read(spec: object, context: Mapping[str, Any] | None) -> Check:
    if isinstance(spec, CheckKind):
        return spec.build({}, context)
    if isinstance(spec, str):
        spec = {spec: {}}
    if not isinstance(spec, Mapping) or not spec:
        raise Problem("should be a check, such as `plain_text` or `max_words: 100`")
    name, kind = _kind_of(spec)
    label = spec.get("label")
    return _build(kind, spec[name], context).named(None if label is None else str(label), spec.get("sees"))


def _kind_of(spec: Mapping[str, Any]) -> tuple[str, CheckKind]:
    names = [key for key in spec if key not in _BESIDE]
    if not names:
        raise Problem("names no check")
    name = next(filter(find_kind, names), names[0])
    if (kind := find_kind(name)) is None:
        raise Problem(f'has an unknown check "{name}".{near(name, all_kinds()) or " See `handrail checks`."}', key=name)
    for other in names:
        if other == name:
            continue
        if any(other == each.name for each in kind.signature):
            advice = f" It is a parameter, so write `{name}: {{{kind.signature[0].name}: ..., {other}: ...}}`."
        elif find_kind(other):
            advice = " Give each check a list item of its own."
        else:
            advice = near(other, _BESIDE)
        raise Problem(f'has "{other}" beside the check "{name}".{advice}', key=other)
    return name, kind


def _build(kind: CheckKind, value: object, context: Mapping[str, Any] | None) -> Check:
    if value is None:
        value = {}
    in_full = isinstance(value, Mapping) and kind.name != "not"
    if not in_full and not kind.signature:
        raise Problem("takes no value. Write its name alone, or under `not`", kind.name)
    try:
        return kind.build(value if in_full else {kind.signature[0].name: value}, context)  # type: ignore[arg-type]
    except Problem as problem:
        # In the short form the first parameter's name stands nowhere in the file.
        path = problem.path if in_full else problem.path[1:]
        raise Problem(problem.what, kind.name, *path, key=problem.key) from None
