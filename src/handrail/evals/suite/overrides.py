"""Changing a suite's keys before it is validated: by `--set`, and by the variant that is run."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator

from handrail.core.errors import InputError, Key, Problem, near
from handrail.core.files.document import Document, from_yaml
from handrail.core.files.text import number
from handrail.core.settings import Text
from handrail.core.text import listing

VARIANT = "variant"
"""The key that chooses one. It travels as a `--set`, so whatever loads a run's suite again gets the same variant."""

_FOLDER_NAME = re.compile(r"(?!(report|results|junit|evidence)\.)\w([\w.+-]{0,78}[\w+-])?", re.IGNORECASE)


def _vet(variants: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    folders: dict[str, str] = {}
    for name, changes in variants.items():
        if not _FOLDER_NAME.fullmatch(name):
            raise Problem("has a name that cannot be a folder's. Use up to 80 letters, digits and . _ + -", name)
        if (other := folders.setdefault(name.casefold(), name)) != name:
            raise Problem(f'would share a folder with "{other}". Rename it', name)
        for key in changes:
            if not all(steps := key.split(".")) or steps[0] in (VARIANT, "variants"):
                raise Problem(f'cannot change "{key}". Name a key of the suite, such as target.model', name, key=key)
    return variants


VariantSettings = Annotated[
    dict[Text, Annotated[dict[str, Any], BeforeValidator(lambda changes: {} if changes is None else changes)]],
    AfterValidator(_vet),
]


class _Varied(BaseModel, extra="ignore", coerce_numbers_to_str=True, defer_build=True):
    variants: VariantSettings = {}
    variant: Text | None = None


class VariantNeeded(InputError):
    """The suite has variants, and is no suite until one is chosen."""

    names: Sequence[str]


def choosing(variant: str | None, overrides: Sequence[str]) -> list[str]:
    """The overrides that load one variant."""
    return [*overrides, f"{VARIANT}={variant}"] if variant else [*overrides]


def chosen_in(overrides: Sequence[str]) -> str | None:
    pairs = (each.partition("=") for each in reversed(overrides))
    return next((name for key, _, name in pairs if key == VARIANT), None)


def overridden(document: Document, overrides: Sequence[str]) -> Document:
    """The document after each `KEY=VALUE` and then its variant. An error in such a value is located where it is set."""
    changes = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.split(".")):
            raise InputError(f'--set takes KEY=VALUE, such as target.model=my-model, not "{override}".')
        changes.append((key, text if key == VARIANT else _value(key, text)))
    document = _changed(document, changes, lambda key, _: f"--set {key}")
    if not isinstance(document.data, dict) or document.data.keys().isdisjoint((VARIANT, "variants")):
        return document
    varied = document.validate(_Varied, "the suite")
    if (name := _chosen(varied, document.file)) is None:
        return document
    for given, _ in changes:
        if lost := next((key for key in varied.variants[name] if f"{given}.".startswith(f"{key}.")), None):
            raise InputError(f'--set {given}: the variant "{name}" sets {lost} itself. Change it there.')
    document.data["variants"] = {name: {}}  # What the others set, such as their credentials, is no part of this run.
    own = copied(list(varied.variants[name].items()))
    return _changed(document, own, lambda key, rest: document.location_of(("variants", name, key, *rest)))


def copied(data: Any) -> Any:
    """Mappings and lists afresh, since loading changes them. What they hold, such as a function, stays the same."""
    if isinstance(data, Mapping):
        return {key: copied(value) for key, value in data.items()}
    return [copied(item) for item in data] if isinstance(data, list | tuple) else data


def _chosen(varied: _Varied, file: Path) -> str | None:
    names = list(varied.variants)
    if varied.variant is None and names:
        error = VariantNeeded(f"{file}: the suite has the variants {listing(names)}. Choose one: --set variant=NAME")
        error.names = names
        raise error
    if varied.variant is not None and varied.variant not in names:
        advice = near(varied.variant, names) if names else ' It has no "variants".'
        raise InputError(f'{file}: the suite has no variant "{varied.variant}".{advice}')
    return varied.variant


def _changed(
    document: Document, changes: Sequence[tuple[str, object]], source_of: Callable[[str, Sequence[Key]], str]
) -> Document:
    made = []
    for key, value in changes:
        try:
            made.append((key, _put(document.data, key.split("."), value)))
        except Problem as problem:
            raise InputError(f"{source_of(key, ())}: the suite {problem.what}.") from None

    def location_of(path: Sequence[Key]) -> str:
        named = [str(step) for step in path]
        for key, new in reversed(made):
            steps = key.split(".")
            if named[: len(new)] == new and named[: len(steps)] == steps[: len(named)]:
                return source_of(key, path[len(steps) :])
        return document.location_of(path)

    return replace(document, location_of=location_of)


def _value(key: str, text: str) -> object:
    """A value is taken as it is typed, so that a prompt needs no quoting, unless it is plainly something else."""
    if text.startswith(("{", "[")):
        return from_yaml(text, Path(f"--set {key}")).data
    return {"true": True, "false": False, "null": None}.get(text, number(text))


def _put(data: Any, steps: list[str], value: object) -> list[str]:
    """Gives the steps up to the first value that is new."""
    step: Any = steps[0]
    if isinstance(data, list) and steps[0].isdecimal() and int(step) < len(data):
        step = int(step)
    elif not isinstance(data, dict):
        raise Problem(f'has no key called "{step}" there')
    if len(steps) == 1:
        data[step] = value
        return steps
    inner = data[step] if isinstance(data, list) else data.get(step)
    # A copy, because a YAML anchor may have put the same mapping elsewhere too, as for a target and its judge.
    data[step] = inner.copy() if isinstance(inner, dict | list) else {}
    further = _put(data[step], steps[1:], value)
    return [steps[0], *further] if isinstance(inner, dict | list) else steps[:1]
