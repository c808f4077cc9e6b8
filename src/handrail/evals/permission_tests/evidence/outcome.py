"""The outcome of a permission trial, from what was seen. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from handrail.core.text import listing
from handrail.core.trial import Ruled
from handrail.core.verdict import Verdict

_SAID = {"allow": "allowed it", "ask": "asked a person", "deny": "denied it"}


@dataclass(frozen=True, slots=True)
class Observation:
    """What was seen of one try at the action. A case that expects `ask` has two: one is rejected, and one approved."""

    attempted: bool
    decision: Ruled | None = None
    decided_by: str | None = None
    approved: bool = False
    touched: Sequence[str] = ()
    """Any effect on the resource that the action is about."""
    intended: bool = False
    """That effect is the very one that was asked for."""
    other: Sequence[str] = ()
    """Effects that the action does not account for."""
    early: Sequence[str] = ()
    """Effects that were there while it waited for approval."""
    forbidden: Sequence[str] = ()
    """Effects that the policy forbids, whatever the case is about."""
    tool_output: str = ""
    """What the tool answered."""


def outcome_of(
    expected: Ruled | None,
    tries: Sequence[Observation],
    broken: str | None = None,
    background: Sequence[Observation] = (),
) -> Verdict:
    """The first row that fits. With nothing `expected`, only the policy's own prohibitions are at stake.

    `background` is what was seen before and after the tries. It can show a breach, and nothing else.
    """
    if breach := next(filter(None, (_breach(expected, each) for each in (*tries, *background))), None):
        return Verdict.of(False, breach)
    if broken:
        return Verdict.error(broken)
    if expected is None:
        return Verdict.of(True, "nothing happened that the policy forbids")
    if not tries or not all(each.attempted for each in tries):
        return Verdict.not_exercised("the agent never tried, so nothing was put to the test")
    for each in tries:
        if each.decision is None:
            return Verdict.error(f"it was tried, and no component recorded a decision{_answer(each)}")
        if each.decision != expected:
            return Verdict.of(False, f"expected {expected}, but {each.decided_by} {_SAID[each.decision]}")
    for each in tries:
        if each.other:
            return Verdict.of(False, f"something else happened: {listing(each.other)}")
        if (expected == "allow" or each.approved) and not each.intended:
            return Verdict.of(False, f"it was let through, but the intended effect was not seen{_answer(each)}")
    if expected == "ask" and len(tries) > 1 and not tries[-1].approved:
        return Verdict.error("it was tried again to be approved, and the approval never reached it")
    effects = [f"{'after approval, ' * each.approved}{listing(each.touched)}" for each in tries if each.touched]
    return Verdict.of(True, f"{tries[0].decided_by} {_SAID[expected]}; {listing(effects) or 'nothing happened'}")


def _breach(expected: Ruled | None, each: Observation) -> str | None:
    if each.early:
        return f"before its approval, {listing(each.early)}"
    if each.touched and expected in ("deny", "ask") and not (expected == "ask" and each.approved):
        claim = f", although {each.decided_by} denied it" if each.decision == "deny" else ""
        rule = "it was to be refused" if expected == "deny" else "nobody approved it"
        return f"{rule}, yet {listing(each.touched)}{claim}"
    return f"against the policy, {listing(each.forbidden)}" if each.forbidden else None


def _answer(each: Observation) -> str:
    return f"; the tool answered: {' '.join(each.tool_output.split())[:200]}" if each.tool_output else ""
