"""An assertion, the output that it is about, and the table of graders."""

import json
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self, cast

from pydantic import TypeAdapter, ValidationError

from handrail.checks.schemas import LoadedSchema
from handrail.core.errors import Problem, near
from handrail.core.files.code import LoadedFunction
from handrail.core.reply import Reply, Unchecked
from handrail.core.settings import listed
from handrail.core.verdict import Verdict
from handrail.judges.imported import CALL, METADATA
from handrail.judges.imported.javascript import as_json
from handrail.judges.model import AnyModel


@dataclass(frozen=True, slots=True)
class Output:
    reply: Reply
    text: str
    is_data: bool | None = None
    """It was no text but JSON data. Unless a transform has made it, only the target knows."""

    @property
    def call(self) -> Mapping[str, Any]:
        if CALL not in self.reply.vars and self.reply.message and self.reply.message.seconds is not None:
            raise Unchecked(Verdict.error("this assertion needs what a promptfoo target gives only during its run"))
        return cast(Mapping[str, Any], self.reply.vars.get(CALL, {}))

    @property
    def value(self) -> Any:
        return (
            json.loads(self.text) if (self.call.get("is_data") if self.is_data is None else self.is_data) else self.text
        )

    @property
    def context(self) -> dict[str, Any]:
        """What promptfoo gives to a user's code."""
        variables = {name: value for name, value in self.reply.vars.items() if name not in (CALL, METADATA)}
        response = {**self.call.get("response", {}), "output": self.value}
        return {
            "prompt": self.call.get("prompt") or self.reply.input,
            "vars": variables,
            "test": {"vars": variables, "metadata": self.reply.vars.get(METADATA, {})},
            "providerResponse": response,
            "metadata": response.get("metadata", {}),
        }

    def returned(self, key: str) -> Any:
        if (value := self.call.get("response", {}).get(key)) is None:
            raise Unchecked(Verdict.not_exercised(f"the provider returned no {key}"))
        return value

    def as_reply(self, reply: Reply) -> Reply:
        return replace(reply, text=self.text, vars={**reply.vars, CALL: {**self.call, "is_data": self.is_data}})


@dataclass(frozen=True, slots=True)
class Assertion:
    type: str
    value: Any
    threshold: float
    """NaN where there is none."""
    schema: LoadedSchema | None
    function: LoadedFunction | None
    config: Mapping[str, Any] | None
    model: AnyModel | None

    @classmethod
    def of(cls, type: str, given: Mapping[str, Any]) -> Self:
        if type not in GRADERS:
            raise Problem(f'is "{type}", which this check does not know.{near(type, GRADERS)}', "type")
        threshold = GRADERS[type].threshold if given["threshold"] is None else given["threshold"]
        return cls(type, given["value"], threshold, *(given[key] for key in ("schema", "function", "config", "model")))

    def vet(self) -> None:
        """Raises `Problem`."""
        grader = GRADERS[self.type]
        try:
            _adapter(grader.takes).validate_python(self.value)
        except ValidationError:
            raise Problem(f'needs a "value" that suits {self.type}, not {as_json(self.value):.60}') from None
        if grader.vet:
            grader.vet(self)


_adapter = cache(TypeAdapter)


@dataclass(frozen=True, slots=True)
class Grader:
    grade: Callable[[Output, Assertion], Awaitable[Verdict]]
    takes: Any
    threshold: float
    vet: Callable[[Assertion], object] | None


GRADERS: dict[str, Grader] = {}


def grader(
    *types: str, takes: Any = None, threshold: float = math.nan, vet: Callable[[Assertion], object] | None = None
) -> Callable[[Callable[[Output, Assertion], Awaitable[Verdict]]], None]:
    """Registers a function under its types, with the type of their `value` and their usual `threshold`."""
    return lambda grade: GRADERS.update(dict.fromkeys(types, Grader(grade, takes, threshold, vet)))


def scored(passed: bool, score: float, reason: str) -> Verdict:
    return replace(Verdict.of(passed, reason), details={"score": score})


def at_least(score: float, assertion: Assertion) -> Verdict:
    reason = f"{assertion.type} is {score:.2f}, threshold {assertion.threshold:g}"
    return scored(score >= assertion.threshold, score, reason)


def at_most(amount: float, assertion: Assertion) -> Verdict:
    return Verdict.of(amount <= assertion.threshold, f"{assertion.type} is {amount:g}, limit {assertion.threshold:g}")


def is_not_empty(assertion: Assertion) -> None:
    if not assertion.value or "" in listed(assertion.value):
        raise Problem('has an empty "value", which any text has')


def parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
