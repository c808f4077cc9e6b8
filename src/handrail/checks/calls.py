"""Which calls a tool check is about: those that fit a description, and those that it only just misses."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from handrail.checks.json_values import alike, holds, shown
from handrail.checks.patterns import Pattern, linear
from handrail.checks.tool_failures import went_wrong
from handrail.core.conversation import Message
from handrail.core.history import Calls, History, calls_in, select
from handrail.core.names import Offered, ToolName, resembles
from handrail.core.parts import ToolCall
from handrail.core.reply import Reply, Unchecked, Unknown
from handrail.core.settings import Items, Many, Settings, Text, short_for
from handrail.core.text import as_text, counted
from handrail.core.verdict import Outcome, Verdict


class CallPattern(Settings):
    """A description that a tool call may fit."""

    tool: Items[ToolName] = ()
    """The call is of one of these tools."""
    tool_matches: Pattern | None = None
    """An RE2 pattern that the tool's name matches."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """It has these values, where 7 and "7" are alike."""
    arguments_match: dict[str, Pattern] = Field(default_factory=dict)
    """For each argument's name, an RE2 pattern that its value matches."""
    result_contains: Many[Text] = ()
    """Its result holds all of these, in upper or lower case."""
    result_matches: Pattern | None = None
    """An RE2 pattern that its result matches."""
    failed: bool | None = None
    """It is, or is not, one that `no_tool_errors` would report."""

    def names(self, call: ToolCall) -> bool:
        return (not self.tool or call.name in self.tool) and _found(self.tool_matches, call.name)

    def fits(self, call: ToolCall, *, is_banned: bool = False) -> bool:
        """What `is_banned` is also found in a list, or among other keys."""
        given, has = call.arguments, holds if is_banned else alike
        return (
            self.names(call)
            and given.keys() >= {*self.arguments, *self.arguments_match}
            and all(has(given[name], value) for name, value in self.arguments.items())
            and all(_found(pattern, as_text(given[name])) for name, pattern in self.arguments_match.items())
            and self._fits_result(call)
        )

    def _fits_result(self, call: ToolCall) -> bool:
        if not self.result_contains and self.result_matches is None and self.failed is None:
            return True
        if call.result is None:
            raise Unchecked(Verdict.not_exercised(f"no result is known for {call.name}"))
        has_all = all(text.casefold() in call.result.casefold() for text in self.result_contains)
        return has_all and _found(self.result_matches, call.result) and self.failed in (None, went_wrong(call))

    def __str__(self) -> str:
        details = self.model_dump(exclude_defaults=True, exclude={"tool"})
        return (" or ".join(self.tool) or "any tool") + (f" with {shown(details)}" if details else "")


CallLike = Annotated[CallPattern, BeforeValidator(short_for("tool"), json_schema_input_type=str | CallPattern)]
"""A tool's name alone stands for any call of it."""


def _found(pattern: str | None, text: str) -> bool:
    return pattern is None or bool(linear(pattern).search(text))


def unless_misspelt(
    verdict: Verdict,
    reply: Reply,
    tools: Sequence[str],
    arguments: Iterable[str] = (),
    calls: Sequence[ToolCall] | None = None,
) -> Verdict:
    """The verdict, or an `error` if it leads to a pass while a call has nearly one of the names that the rule gives.

    `calls` are those to look at, where not all of the reply's count.
    """
    if verdict.outcome is not (Outcome.FAIL if reply.negated else Outcome.PASS) or not (tools or arguments):
        return verdict
    calls, names = reply.tool_calls if calls is None else calls, tuple(arguments)
    if not select(calls, _has_near_miss, tools, names).count:
        return verdict
    unseen = [name for name in tools if not select(calls, _is_of, name).count]
    for call in select(calls, _has_near_miss, tools, names).calls:
        if (miss := _near_miss(call, tools, names)) and (miss[0] in unseen or miss[0] not in tools):
            way_out = "If these are two tools, name yours with call_count's tool_matches"
            advice = f"Correct the spelling. {way_out}" if miss[0] in tools else "Correct the spelling"
            return Verdict.error(f'the check names "{miss[0]}", and a call has "{miss[1]}". {advice}')
    return verdict


def _near_miss(call: ToolCall, tools: Collection[str], arguments: Collection[str]) -> tuple[str, str] | None:
    """A name in the rule, with the call's that is nearly the same."""
    if tools and call.name not in tools:
        pairs = [(name, call.name) for name in tools if not isinstance(name, Offered)]
    else:
        others = [key for key in call.arguments if key not in arguments]
        pairs = [(name, str(key)) for name in arguments if name not in call.arguments for key in others]
    return next((pair for pair in pairs if resembles(*pair)), None)


def _has_near_miss(call: ToolCall, tools: Collection[str], arguments: Collection[str]) -> bool:
    return _near_miss(call, tools, arguments) is not None


def _is_of(call: ToolCall, tool: str) -> bool:
    return call.name == tool


def calls_to_judge(reply: Reply) -> Iterator[tuple[ToolCall, History]]:
    """A guard's pending call or else each call under test, with the conversation as it stood when it was made.

    A guard's history may end with the message that holds the call. The histories share their summaries.
    """
    if reply.call:
        yield reply.call, History.of(reply.messages)
        return
    calls, messages = tuple(reply.tool_calls), list(reply.messages)
    if sum(len(message.tool_calls) for message in messages) < len(calls):
        messages = [Message("assistant", tool_calls=calls)]  # Their order is all that is known.
    steps = [step for message in messages for step in in_steps(message)]
    asking, history = [index for index, step in enumerate(steps) for _ in step.tool_calls], History(steps)
    for call, index in zip(calls, asking[len(asking) - len(calls) :], strict=True):
        yield call, history.before(index)


def unlisted_calls(reply: Reply) -> list[Message]:
    """The calls of a `Reply` that a test made, as a message, if its history does not have them."""
    if reply.turns or isinstance(reply.tool_calls, Calls | Unknown) or not reply.tool_calls:
        return []
    is_listed = not isinstance(reply.messages, Unknown) and len(calls_in(reply.messages)) >= len(reply.tool_calls)
    return [] if is_listed else [Message("assistant", tool_calls=tuple(reply.tool_calls))]


def judge_each(
    reply: Reply,
    judge: Callable[[ToolCall, Sequence[Message]], Verdict],
    tools: Sequence[str],
    arguments: Collection[str],
    but: Collection[str] = (),
) -> Verdict:
    """The verdict on a guard's pending call, or the worst of those on the calls under test.

    Only calls of `tools` are judged. With none named, a test judges each tool that was ever given one of `arguments`,
    `but` for some.
    """
    if call := reply.call:
        if tools and call.name not in tools:
            exempt = Verdict.of(not reply.negated, f"{call.name} is not {' or '.join(tools)}")
            return unless_misspelt(exempt, reply, tools, calls=[call])
        return judge(call, reply.messages)
    given = (each for each in reply.tool_calls if not arguments or any(name in each.arguments for name in arguments))
    names = set(tools) or {each.name for each in given}.difference(but)
    judged = [(each.name, judge(each, earlier)) for each, earlier in calls_to_judge(reply) if each.name in names]
    if not judged:
        return Verdict.not_exercised(f"no call of {' or '.join(tools) or 'a tool that it is about'}")
    # Under `not`, one call that passes is what counts against the agent.
    outcomes = (Outcome.PASS if reply.negated else Outcome.FAIL, Outcome.ERROR)
    for name, verdict in (each for outcome in outcomes for each in judged if each[1].outcome is outcome):
        return Verdict(verdict.outcome, f"{name}: {verdict.reason}")
    last = judged[-1][1]
    return unless_misspelt(Verdict(last.outcome, f"{counted(len(judged), 'call')}: {last.reason}"), reply, tools)


def in_steps(message: Message) -> list[Message]:
    """Calls that were reported with their results came one after the other."""
    if all(call.result is None for call in message.tool_calls):
        return [message]
    return [*(Message(message.role, tool_calls=(call,)) for call in message.tool_calls), message.with_calls(())]
