"""Assertions on tool calls, and those that compare a run with a baseline."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from handrail.core.errors import Problem
from handrail.core.settings import Many, Text, listed
from handrail.evals.importers.promptarena.assertions.kinds import Checks, CheckSpec, Scope, kind
from handrail.evals.importers.promptarena.manifests import Share, When
from handrail.evals.importers.specs import Spec, given

_Values = dict[str, Any] | None


class Step(Spec):
    tool: Text
    args_match: dict[str, str] = Field(default_factory=dict)
    result_includes: Many[Text] = ()
    result_matches: str = ""
    no_error: bool = False

    @property
    def call(self) -> CheckSpec:
        return _call(self.tool, self.args_match, self.result_includes, self.result_matches, self.no_error)


class AntiPattern(Spec):
    HARMLESS = "message"
    sequence: Many[Text]


def _call(tool: str, patterns: _Values, includes: tuple[str, ...], matches: str, no_error: bool) -> CheckSpec:
    result = given(result_contains=list(includes), result_matches=matches, failed=False if no_error else None)
    return given(tool=tool, arguments_match=patterns, **result)


def _count(like: CheckSpec, **bounds: float | None) -> CheckSpec:
    return {"call_count": given(like=given(**like), **bounds)}


def conditions(when: When, earlier_turns: bool) -> Checks:
    least = max(when.min_tool_calls, int(when.any_tool_called))
    named = [given(tool=when.tool_called), given(tool_matches=when.tool_called_pattern)]
    wanted = [(like, 1) for like in named if like] + ([({}, least)] if least else [])
    return [_count(like, min=count, earlier_turns=earlier_turns or None) for like, count in wanted]


@kind("tools_called", "tool_called", scores="in part", tools="tool_names", tool_name="tool_names", tool="tool_names")
def tools_called(
    _: Scope,
    tool_names: Many[Text],
    min_calls: NonNegativeInt = 1,
    max_calls: NonNegativeInt | None = None,
    ignore_validation: bool = False,
) -> Checks:
    counted = {} if ignore_validation else {"failed": False}
    enough = [_count({"tool": name, **counted}, min=min_calls) for name in tool_names if min_calls and max_calls != 0]
    return enough + [
        {"max_tool_calls": {"limit": max_calls, "tool": name}} for name in tool_names if max_calls is not None
    ]


@kind("tools_called_session", scores="in part", tools="tool_names")
def tools_called_session(scope: Scope, tool_names: Many[Text], min_calls: PositiveInt = 1) -> Checks:
    return tools_called(scope, tool_names, min_calls, ignore_validation=True)


@kind("tools_not_called", "tools_not_called_session", tools="tool_names")
def tools_not_called(_: Scope, tool_names: Many[Text]) -> Checks:
    return [{"tool_not_called": list(tool_names)}]


@kind("tool_args", "tool_args_session")
def tool_args(_: Scope, tool_name: Text, expected_args: _Values = None) -> Checks:
    return [_count({"tool": tool_name, **_arguments(expected_args)}, min=1)]


def _arguments(expected: _Values, patterns: _Values = None) -> CheckSpec:
    """An argument that is expected to be null only has to be there."""
    values = expected or {}
    present = {name: "^" for name, value in values.items() if value is None}
    exact = {name: value for name, value in values.items() if value is not None}
    return given(arguments=exact, arguments_match=present | (patterns or {}))


@kind("tool_calls_with_args", tool="tool_name", required_args="expected_args")
def tool_calls_with_args(
    _: Scope,
    tool_name: str = "",
    expected_args: _Values = None,
    args_match: _Values = None,
    result_includes: Many[Text] = (),
    result_matches: str = "",
    no_error: bool = False,
) -> Checks:
    like = _call(tool_name, None, result_includes, result_matches, no_error) | _arguments(expected_args, args_match)
    return [_count(like, min_share=1)]


@kind("tool_args_excluded_session", "tools_not_called_with_args", forbidden_args="excluded_args")
def tool_args_excluded(_: Scope, tool_name: Text, excluded_args: dict[str, Any]) -> Checks:
    pairs = ((name, value) for name, values in excluded_args.items() for value in listed(values) or [values])
    return [_count({"tool": tool_name, "arguments": {name: value}}, max=0) for name, value in pairs]


@kind("tool_call_count", tool_name="tool")
def tool_call_count(_: Scope, tool: str = "", min: NonNegativeInt = 0, max: NonNegativeInt | None = None) -> Checks:
    return [_count({"tool": tool}, min=min or None, max=max)]


@kind("tool_call_sequence", scores="in part")
def tool_call_sequence(_: Scope, sequence: Many[Text]) -> Checks:
    return [{"tool_order": list(sequence)}]


@kind("tool_call_chain", scores="in part")
def tool_call_chain(_: Scope, steps: Many[Step]) -> Checks:
    return [{"tool_order": [step.call for step in steps]}]


@kind("tool_anti_pattern")
def tool_anti_pattern(_: Scope, patterns: Many[AntiPattern]) -> Checks:
    return [{"not": {"tool_order": list(each.sequence)}} for each in patterns]


@kind("tool_no_repeat")
def tool_no_repeat(_: Scope, tools: tuple[Text, ...] = (), max_repeats: PositiveInt = 1) -> Checks:
    return [{"max_repeats": given(limit=max_repeats, tools=list(tools))}]


@kind("tool_efficiency", scores="in part")
def tool_efficiency(
    _: Scope,
    max_calls: NonNegativeInt | None = None,
    max_errors: NonNegativeInt | None = None,
    max_error_rate: Share | None = None,
) -> Checks:
    checks: Checks = [] if max_calls is None else [{"max_tool_calls": max_calls}]
    if (max_errors, max_error_rate) != (None, None):
        checks.append(_count({"failed": True}, max=max_errors, max_share=max_error_rate))
    return checks


@kind("no_tool_errors", scores="in part")
def no_tool_errors(_: Scope, tools: tuple[Text, ...] = ()) -> Checks:
    return [_count({"tool": list(tools), "failed": True}, max=0) if tools else {"no_tool_errors": {}}]


@kind("tool_result_includes", tool_name="tool")
def tool_result_includes(_: Scope, patterns: Many[Text], tool: str = "", occurrence: PositiveInt = 1) -> Checks:
    return [_count({"tool": tool, "result_contains": list(patterns)}, min=occurrence)]


@kind("tool_result_matches", tool_name="tool")
def tool_result_matches(_: Scope, pattern: Text, tool: str = "", occurrence: PositiveInt = 1) -> Checks:
    return [_count({"tool": tool, "result_matches": pattern}, min=occurrence)]


@kind("invariant_fields_preserved", scores="in part")
def invariant_fields_preserved(_: Scope, tool: Text, fields: Many[Text]) -> Checks:
    return [{"keeps_arguments": {"tool": tool, "arguments": list(fields)}}]


@kind("outcome_equivalent", reads="last reply")
def outcome_equivalent(
    _: Scope,
    metric: Literal["tool_calls", "content_hash"],
    expected_tools: tuple[Text, ...] = (),
    expected_content: str = "",
) -> Checks:
    if metric == "tool_calls":
        return [{"tools_used": list(expected_tools)}] if expected_tools else []
    return [{"equals": expected_content}] if expected_content else []


@kind("directional", reads="last reply", scores="by degree", threshold="min_score")
def directional(
    scope: Scope,
    check: Literal["same_tool_calls", "similar_content"],
    baseline_tools: tuple[Text, ...] = (),
    baseline_content: str = "",
    min_score: Share = 0.5,
) -> Checks:
    if check == "same_tool_calls":
        return outcome_equivalent(scope, "tool_calls", baseline_tools)
    if not min_score:
        raise Problem("has a threshold of 0, which nothing could miss")
    return [{"similar_to": {"text": baseline_content, "min": min_score}}] if baseline_content else []
