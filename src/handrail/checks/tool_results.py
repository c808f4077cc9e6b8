"""Finding an earlier call's result, and putting it to a check."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from handrail.checks.structure import ToolOutput
from handrail.core.check import Check, read_check
from handrail.core.concurrency import finish
from handrail.core.conversation import Message, is_blank
from handrail.core.errors import Problem
from handrail.core.executor import execute
from handrail.core.history import History, Key, Ledger
from handrail.core.parts import ToolCall
from handrail.core.verdict import Verdict

_OF_A_VALUE = ("equals", "one_of", "contains", "matches", "min", "max", "min_size", "max_size")


def latest(history: History, key: Key, *parameters: object, wanted: Hashable) -> ToolCall | None:
    """The last call for which `key(call, *parameters)` is `wanted`."""
    calls = history.summary(Ledger).group(key, parameters, wanted).calls
    return calls[max(calls)] if calls else None


@dataclass(frozen=True, slots=True)
class OnResult:
    """A check of a result. As a bare parameter it would count as a part of its owner, and so as one of the reply."""

    check: Check

    def verdict(self, result: str) -> Verdict:
        if is_blank(result):
            return Verdict.of(False, "it is empty")
        return finish(execute(self.check, ToolOutput(result, message=Message("tool", result))), waits=False)


def _load(spec: object, info: ValidationInfo) -> OnResult:
    check = read_check(spec, info.context)
    if check.own or check.waits:
        raise Problem("takes only Handrail's code checks. A check of your own can read results in `reply.tool_calls`")
    _refuse_blind(check, negated=False)
    return OnResult(check)


def _refuse_blind(check: Check, negated: bool) -> None:
    """Raises `Problem` for a check that would not read the result, or would pass on a misspelt key."""
    if check.subject != "reply":
        raise Problem("should be a check of the result's text, such as `json_path` or `contains`")
    for part in check.parts:
        _refuse_blind(part, negated != check.traits.get("negates", False))
    if negated and check.kind.name == "json_schema":
        raise Problem("would pass on any result that is broken. Write the schema of what is allowed, without `not`")
    given = check.parameters
    if negated and check.kind.name == "json_path" and given["exists"] and all(given[n] is None for n in _OF_A_VALUE):
        raise Problem("cannot pass, since a missing value never does. To ask for one, write `exists: false`")


ResultCheck = Annotated[
    OnResult,
    PlainValidator(_load),
    PlainSerializer(lambda given: given.check.hash),
    WithJsonSchema({"x-check": True}),
]
