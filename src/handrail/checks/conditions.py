"""`condition`: an expression over a call's arguments, earlier results and the caller."""

import re
from collections.abc import Collection, Hashable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from handrail.checks.calls import judge_each
from handrail.checks.json_values import alike, hashable, parse, shown
from handrail.checks.result_formats import Blocks, read_data
from handrail.checks.tool_failures import failure_key, has_answered
from handrail.checks.tool_results import latest
from handrail.core.check import check
from handrail.core.conversation import Message
from handrail.core.errors import Problem, quote
from handrail.core.history import History
from handrail.core.json import NotJson
from handrail.core.names import ToolName
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply
from handrail.core.settings import Items, Text, listed, vetted_by
from handrail.core.verdict import Verdict

if TYPE_CHECKING:
    from handrail.checks.expression_syntax import Condition


@lru_cache(maxsize=1024)
def _read(expression: str) -> "Condition":
    from handrail.checks.expression_syntax import read_condition

    return read_condition(expression)


@check(reads="tools", final=True)
def condition(
    reply: Reply,
    expression: Annotated[Text, vetted_by(_read)],
    tools: Items[ToolName] = (),
    same: Annotated[tuple[Text, ...], BeforeValidator(listed)] | None = None,
) -> Verdict:
    """A JMESPath `expression` over `arguments`, `results` and `caller` is true of each call.

    `results.TOOL` is that tool's latest successful result, read as data where it is JSON or a Python `repr`. Several
    blocks, as from an MCP server, are a list. It counts as missing if its call had another value than this call for an
    argument of the same name, so one order vouches for no other. `same` names the arguments that have to agree
    instead, and takes the latest result for which they do. After a result such as `{"success": false}` it is missing
    too, unless the expression reads that key. In a text from a result or the caller, `contains` takes a value only as
    a whole token, and `Acme` not for `Acme Corp`. Only a list is exact. A literal may be any part of a text, unless
    that is a whole result of only words, one to a line.

    Only `true` passes. A test of a value that is missing, null or of another type is neither true nor false, under `!`
    and `!=` too, and fails unless the other side of a `||` or `&&` settles it. A caller who is needed and not known is
    an `error`. `<` and `>` take numbers and ISO dates. Beside JMESPath's functions there are `product(numbers)`,
    `difference(items, others)` and `hours_between(start, end)`.

    `tools` names the tools whose calls it is about. By default a guard judges the pending call, and a test the tools
    that were given an argument which the expression reads, but for those whose results it reads.
    """
    read = _read(expression)
    return judge_each(reply, partial(_verdict, reply, expression, same), tools, read.arguments, but=read.tools)


def _verdict(
    reply: Reply, expression: str, same: Sequence[str] | None, call: ToolCall, messages: Sequence[Message]
) -> Verdict:
    from handrail.checks.expressions import Lazy, UnknownValue, is_true

    read = _read(expression)

    def result(tool: str) -> Any:
        try:
            found = _lookup(History.of(messages), tool, call, same, read.tools)
            if (key := failure_key(found)) and not re.search(rf"\.{key}\b", expression):
                raise Problem(f'is missing, since its "{key}" says that the latest call did not succeed')
            return _value_of(found.result or "")
        except Problem as problem:
            raise UnknownValue(f"the result of {tool} {problem.what}") from None

    roots = Lazy(lambda _: dict(reply.known_caller))
    roots.update(arguments=dict(call.arguments), results=Lazy(result))
    try:
        holds = is_true(read.tree, roots)
    except UnknownValue as why:
        reason = why.reason(quotes="caller" not in roots)  # The model is told it, and has not seen the caller.
        return Verdict.error(reason) if reply.negated else Verdict.of(False, reason)
    return Verdict.of(holds, f"{quote(expression, 200)} is {shown(holds)}")


def _value_of(result: str) -> Any:
    try:
        return parse(result, code_fence=False)
    except NotJson:
        value = read_data(result)
    if isinstance(value, str) and value.lstrip()[:1] in ("", "{", "["):
        raise Problem("is not JSON")
    return value.as_list() if isinstance(value, Blocks) else value


def _lookup(history: History, tool: str, call: ToolCall, same: Sequence[str] | None, read: Collection[str]) -> ToolCall:
    """The call whose result counts, or raises a `Problem` with that result."""
    if (found := latest(history, _answered_with, (), wanted=(tool,))) is None:
        raise Problem("is missing, since no call of it has succeeded")
    if same is None:
        for name, value in found.arguments.items():
            if not alike(value, call.arguments.get(name, value)):
                raise Problem(f"is about {name} {shown(value)}, and this call about {shown(call.arguments[name])}")
        return found
    if missing := [name for name in same if name not in call.arguments]:
        raise Problem(f'cannot be chosen, since {call.name} was called without "{missing[0]}"')
    for name in (name for name in same if name not in found.arguments):
        others = (latest(history, _answered_with, (), wanted=(each,)) for each in read)
        if all(each and name not in each.arguments for each in others):
            raise Problem(f'cannot be chosen, since its call had no "{name}"')
    values = {name: call.arguments[name] for name in same if name in found.arguments}
    if found := latest(history, _answered_with, tuple(values), wanted=(tool, *map(hashable, values.values()))):
        return found
    raise Problem(f"is missing, since no call of it with {shown(values)} has succeeded")


def _answered_with(call: ToolCall, names: Sequence[str]) -> Hashable:
    return has_answered(call) and (call.name, *(hashable(call.arguments.get(name)) for name in names))
