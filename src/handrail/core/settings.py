"""The base of everything that users type, and the types that it shares."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from handrail.core.errors import Key, Problem, near
from handrail.core.text import items_in

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    """Frozen, validated input in which an unknown key is an error. A validator raises `Problem` to report one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = _keys(cls)
            for key in data:
                if key not in known:
                    raise Problem(f'has an unknown key "{key}".{cls.advice(str(key))}', key=key)
        return data

    @classmethod
    def advice(cls, key: str) -> str:
        """What to tell somebody who wrote an unknown key."""
        return near(key, _keys(cls))


@cache
def _keys(model: type[BaseModel]) -> dict[str, None]:
    return dict.fromkeys(field.alias or name for name, field in model.model_fields.items())


def _spelled(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise Problem("is empty")
    return text


def listed(value: object) -> Collection[Any]:
    if value is None:
        return []
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


def _as_typed(value: object) -> object:
    return value if isinstance(value, str | dict) else str(_spelled(value))


Text = Annotated[str, BeforeValidator(_spelled), AfterValidator(_not_blank)]
"""Text that says something. A number stays as it was typed."""

Many = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(listed)]
"""A list of at least one, where a single item may stand without the list."""


def _not_several(value: object) -> object:
    if isinstance(value, str) and items_in(value)[1:]:
        # The value is not shown, since it may be a secret.
        raise Problem(
            'is one text, and looks like several. Write them as a list, [a, b], or ["a, b"] if it is meant as one'
        )
    return value


Items = Annotated[Many[T], BeforeValidator(_not_several)]
"""`Many` words or names. To YAML `damn, hell` is a single text, which would never be found, so it is refused."""

Passages = Annotated[tuple[Annotated[str | dict[str, Any], BeforeValidator(_as_typed)], ...], BeforeValidator(listed)]
"""Texts, or mappings with an `id`, a `text` and any metadata."""


def vetted_by(vet: Callable[[Any], object]) -> AfterValidator:
    """Keeps a value as it was written, provided that `vet` raises no `Problem` for it."""

    def keep(value: object) -> object:
        vet(value)
        return value

    return AfterValidator(keep)


def short_for(key: str) -> Callable[[object], object]:
    """Reads a value that stands alone as a mapping with that one key."""
    return lambda given: given if isinstance(given, Mapping | Settings) else {key: given}


_WORDS = {
    "dict_type": "should be a mapping of keys to values",
    "model_type": "should be a mapping of keys to values",
    "model_attributes_type": "should be a mapping of keys to values",
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "string_type": "should be text",
    "int_parsing": "should be a whole number",
    "int_type": "should be a whole number",
    "int_from_float": "should be a whole number",
    "float_parsing": "should be a number",
    "float_type": "should be a number",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
    "too_short": "is empty",
}


def validated(model: type[M], given: object, context: Mapping[str, Any] | None = None) -> M:
    """The data as a model, or raises `Problem`. `context` is what validators know of the file."""
    try:
        return model.model_validate(given, context=context)
    except ValidationError as error:
        raise first_problem(error, given) from None


def first_problem(error: ValidationError, given: object) -> Problem:
    """Pydantic's first complaint in a user's words. The later ones often only follow from it."""
    details = error.errors(include_url=False)[0]
    path = tuple(_as_written(details["loc"], given))
    if isinstance(cause := details.get("ctx", {}).get("error"), Problem):
        return cause.under(*path)
    if details["type"] == "missing":
        return Problem(f'needs "{path[-1]}"', *path[:-1])
    return Problem(_complaint(details), *path)


def _as_written(path: Iterable[Key], given: Any) -> Iterator[Key]:
    """The path without the index of an item that stood alone, with no list around it."""
    for step in path:
        if isinstance(step, int) and not isinstance(given, list | tuple):
            continue
        yield step
        given = given[step] if isinstance(step, int) else given.get(step) if isinstance(given, Mapping) else None


def _complaint(details: ErrorDetails) -> str:
    given = details["input"]
    if given is None or given == "":
        return "is empty"
    words = _WORDS.get(details["type"]) or details["msg"].removeprefix("Input ").replace("Value error, ", "is wrong: ")
    if isinstance(given, str | int | float) and words.startswith("should"):
        return f"{words}, not {given!r:.60}"
    return words


def of_its_type(union: object, given: object, info: ValidationInfo, default: str | None = None) -> Any:
    """Settings of the union's class that their `type` names. Pydantic's own union would put it in each error's path."""
    if isinstance(given, get_args(union)):
        return given
    if not isinstance(given, Mapping):
        raise Problem('should be a mapping with a "type"')
    kinds = {get_args(kind.model_fields["type"].annotation)[0]: kind for kind in get_args(union)}
    if (name := given.get("type", default)) is None:
        raise Problem(f'needs a "type". Use one of: {", ".join(kinds)}.')
    if (kind := kinds.get(str(name))) is None:
        raise Problem(f'has an unknown type "{name}".{near(name, kinds)}', key="type")
    return validated(kind, given, info.context)
