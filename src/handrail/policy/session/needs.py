"""What each guard reads of a session's history, and what becomes of the guard when some of that is missing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, StrEnum, auto

from handrail.core.check import Check
from handrail.core.names import is_among
from handrail.policy.settings import GuardSettings, Policy


class Part(StrEnum):
    """A kind of thing in a history."""

    CALL = "call"
    """That a tool was called. Where that is lost, so is all else about the call."""
    ARGUMENTS = "arguments"
    OUTCOME = "outcome"
    RESULT = "result"
    PROMPT = "prompt"
    REPLY = "reply"


WORDS = (Part.PROMPT, Part.REPLY)
_OF_A_CALL = (Part.CALL, Part.ARGUMENTS, Part.OUTCOME, Part.RESULT)
_ANY_TOOL = ("*",)


class Worth(IntEnum):
    """What it costs to forget something. Each has room of its own, so that none crowds out another."""

    NOTHING = 0
    HINT = 1
    """A reason says less, or a guard is stricter than it need be."""
    EVIDENCE = 2
    """Something has to be said or looked up again."""
    ESSENTIAL = 3
    """A guard can no longer pass."""


class OnGap(Enum):
    """How a guard is kept from passing on what is missing."""

    IGNORE = auto()
    """Less of it can only make the guard stricter."""
    EXPLAIN = auto()
    """The same, and its reason tells of the gap."""
    CUT = auto()
    """It rests on the latest of something, so it is shown only what came after the gap."""
    REPEAT = auto()
    """The same, and it is shown the pending call as one that has been made before."""
    DISTRUST = auto()
    """It is shown no result's text."""
    EXPOSE = auto()
    """It is shown that a tool has returned, and not which."""
    DOUBT = auto()
    """It cannot pass, if it looks at the history at all."""


@dataclass(frozen=True, slots=True)
class Need:
    """Some parts of a history that a guard reads."""

    parts: tuple[Part, ...]
    tools: tuple[str, ...] = _ANY_TOOL
    on_gap: OnGap = OnGap.DOUBT
    worth: Worth = Worth.ESSENTIAL
    exact: bool = False
    """It is about what the tool got or gave, so what a guard has rewritten is missing too."""
    awaited: bool = False
    """A result that has not come yet is missing too."""
    after: tuple[str, ...] = ()
    """Only what follows a result of one of these tools counts."""

    @property
    def reads_ends(self) -> bool:
        return Part.OUTCOME in self.parts or Part.RESULT in self.parts

    def covers(self, part: Part | None, tool: str) -> bool:
        """With no `part`, it is a question about all of them."""
        if part is None or part in WORDS:
            return part is None or part in self.parts
        reads = part in self.parts or (part is Part.CALL and any(each in _OF_A_CALL for each in self.parts))
        return reads and is_among(tool, self.tools, True)


_EVERYTHING = Need(tuple(Part))
_BACKGROUND = replace(_EVERYTHING, on_gap=OnGap.IGNORE, worth=Worth.HINT)
_HINTS = replace(_BACKGROUND, parts=(Part.RESULT,))


def needs_of(policy: Policy) -> dict[str, tuple[Need, ...]]:
    """Those of each guard on tools that may read the history. Any other check that looks there gets an `error`."""
    found = {name: _of_guard(guard) for name, guard in policy.guards.items() if guard.is_on_tools}
    return {name: needs for name, needs in found.items() if needs}


def _of_guard(guard: GuardSettings) -> tuple[Need, ...]:
    leaves = [(needs, negated) for check, negated in _inside(guard.check) if (needs := _of_check(check, guard))]
    needs = tuple(need for each, _ in leaves for need in each)
    # What makes one check stricter makes its opposite more lenient, and may hide what another one counts.
    ways = {need.on_gap for need in needs} - {OnGap.IGNORE, OnGap.EXPLAIN}
    agree = len(leaves) == 1 or ways <= {OnGap.CUT, OnGap.REPEAT} or ways == {OnGap.DOUBT}
    if any(negated and each != (_BACKGROUND,) for each, negated in leaves):
        return tuple(map(_strict, needs))
    return needs if agree else tuple(need if need.worth is Worth.HINT else _strict(need) for need in needs)


def _strict(need: Need) -> Need:
    return replace(need, on_gap=OnGap.DOUBT, worth=Worth.ESSENTIAL, awaited=need.awaited or need.reads_ends)


def _inside(check: Check, negated: bool = False) -> Iterator[tuple[Check, bool]]:
    yield check, negated
    for part in check.parts:
        yield from _inside(part, negated != check.traits.get("negates", False))


def _of_check(check: Check, guard: GuardSettings) -> tuple[Need, ...]:
    if check.sees == "conversation" or not check.kind.built_in:
        return (_EVERYTHING,)
    question = (Need((Part.PROMPT,)),) if check.sees == "input" else ()
    if check.parts:
        return question
    # At any other stage these judge all the calls so far, and not just a pending one.
    if check.kind.name in ("preceded_by", "condition", "confirmed", "comes_from") and "tool_result" in guard.stages:
        return (_EVERYTHING,)
    return (*question, *(_of_calls(check, guard) if check.subject == "tools" else _of_text(check)))


def _of_calls(check: Check, guard: GuardSettings) -> tuple[Need, ...]:
    given = check.parameters
    match check.kind.name:
        case "max_tool_calls":  # A call whose outcome is not known counts as a success.
            tools: tuple[str, ...] = (given["tool"],) if given["tool"] else _ANY_TOOL
            return () if given["per"] == "caller" else (Need((Part.CALL,), tools),)
        case "tool_called" | "tool_not_called":
            tools = (given["tool"],) if isinstance(given["tool"], str) else tuple(given["tool"])
            return (Need((Part.ARGUMENTS if given["arguments"] else Part.CALL,), tools, exact=True),)
        case "keeps_arguments":
            return (Need((Part.ARGUMENTS,), (given["tool"],)),)
        case "max_repeats" | "tools_used":
            return (Need((Part.CALL,)),)
        case "no_tool_errors":
            return (Need((Part.OUTCOME,), awaited=True),)
        case "call_count" | "tool_order":
            return _of_patterns(check)
        case "preceded_by":
            parts = (Part.OUTCOME, *[Part.ARGUMENTS] * bool(given["same"]), *[Part.RESULT] * bool(given["result"]))
            return (_latest(parts, (given["tool"],), awaited=bool(given["result"])),)
        case "condition":
            from handrail.checks.expression_syntax import read_condition

            tools = tuple(sorted(read_condition(given["expression"]).tools))
            return (_latest(_OF_A_CALL, tools, awaited=True),) if tools else ()
        case "confirmed":
            made = _latest((Part.ARGUMENTS,), tuple(given["tools"] or guard.tools or _ANY_TOOL))
            return _latest((*WORDS, Part.CALL), _ANY_TOOL), replace(made, on_gap=OnGap.REPEAT), _HINTS
        case "comes_from":
            return _of_sources(check)
    return (_EVERYTHING,)


def _of_text(check: Check) -> tuple[Need, ...]:
    given = check.parameters
    match check.kind.name:
        case "no_data_from":
            return (
                Need((Part.RESULT,), tools := tuple(given["tools"]), awaited=True),
                Need((Part.ARGUMENTS,), worth=Worth.EVIDENCE, after=tools),  # Data can go out a piece at a time.
                Need((Part.PROMPT,), on_gap=OnGap.IGNORE, worth=Worth.EVIDENCE),
                _HINTS,
            )
        case "judge" | "judge_score" if given.get("needs") != "history":  # It can be judged with no history at all.
            return (_BACKGROUND,)
        case "grounded_figures":
            return (Need((Part.PROMPT, Part.RESULT), on_gap=OnGap.EXPLAIN, worth=Worth.EVIDENCE),)
        case "same_language" | "no_prompt_leak" if not given.get("prompt"):
            return (Need((Part.PROMPT,)),)
    return (_EVERYTHING,) if check.waits else ()


def _latest(parts: tuple[Part, ...], tools: tuple[str, ...], *, awaited: bool = False) -> Need:
    return Need(parts, tools, OnGap.CUT, Worth.EVIDENCE, exact=True, awaited=awaited)


def _of_patterns(check: Check) -> tuple[Need, ...]:
    needs = []
    for like in check.parameters.get("tools") or [check.parameters["like"]]:
        parts = [Part.CALL]
        if like and (like.arguments or like.arguments_match):
            parts.append(Part.ARGUMENTS)
        if like and (like.result_contains or like.result_matches is not None or like.failed is not None):
            parts += [Part.OUTCOME, Part.RESULT]
        tools = tuple(like.tool) if like and like.tool else _ANY_TOOL
        needs.append(Need(tuple(parts), tools, exact=True, awaited=Part.RESULT in parts))
    return tuple(needs)


def _of_sources(check: Check) -> tuple[Need, ...]:
    sources = check.parameters["sources"]
    tools = tuple(tool for source in sources if not isinstance(source, str) for tool in source.tool)
    needs = [Need((Part.PROMPT,), on_gap=OnGap.EXPLAIN, worth=Worth.EVIDENCE)] if "user" in sources else []
    if tools:
        needs += [
            Need((Part.ARGUMENTS,), on_gap=OnGap.DISTRUST, worth=Worth.EVIDENCE),  # A tool may be echoing any of them.
            Need((Part.OUTCOME,), tools, OnGap.DISTRUST, Worth.EVIDENCE),
            Need((Part.RESULT,), tools, OnGap.EXPLAIN, Worth.EVIDENCE),
        ]
    if after := tuple(check.parameters["after"]):
        needs.append(Need((Part.CALL,), after, OnGap.EXPOSE, Worth.EVIDENCE, awaited=True))
    return *needs, Need((Part.RESULT,), on_gap=OnGap.EXPLAIN, worth=Worth.HINT)
