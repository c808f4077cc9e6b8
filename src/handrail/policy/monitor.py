"""`mode: monitor`: the policy decides as ever, and that decision is kept beside one that lets everything through."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from handrail.core.check import leak_checks, listed_in
from handrail.core.conversation import GuardVerdict
from handrail.core.executor import bans
from handrail.core.findings import Finding
from handrail.core.receipt import CUT, Action
from handrail.core.reply import Reply
from handrail.core.verdict import Outcome
from handrail.policy.decision import Decision
from handrail.policy.rules import FIRED, GuardRule, found_in

_LONGEST_EXAMPLE = 3000
_INBOUND = {"input", "tool_result"}


def let_through(would: Decision, text: str, arguments: Mapping[str, Any] | None = None) -> Decision:
    """The decision to pass on a text or a call as it came."""
    return Decision(
        Action.ALLOW,
        text,
        would.stage,
        tuple(map(without_effect, would.verdicts)),
        tool=would.tool,
        arguments=arguments,
        ruling=would.ruling,
        monitored=True,
        caller=would.caller,
        tallied=would.tallied,
        would=would,
    )


def without_effect(verdict: GuardVerdict) -> GuardVerdict:
    return verdict if verdict.on_fail == "monitor" else replace(verdict, on_fail="monitor", would=verdict.on_fail)


async def found_inbound(would: Decision, text: str, rules: Sequence[GuardRule]) -> list[Finding]:
    """What the guards on a model's input find in its call. No judge is paid for that, and no code of the user's run."""
    asked = {each.guard for each in would.verdicts}
    others = (rule for rule in rules if rule.name not in asked and not rule.seconds and not rule.check.own)
    return await found_in(Reply(text), (rule for rule in others if _INBOUND & {*rule.settings.stages}), would.stage)


async def example_of(would: Decision, reply: Reply, rules: Sequence[GuardRule], is_whole: bool) -> str | None:
    """The masked text that guards fired on. None if it may hold something that they could not point at.

    It `is_whole` if no reasoning or data stood beside it.
    """
    from handrail.core.masker import Masker

    fired = {each.guard for each in would.verdicts if each.outcome in FIRED}
    if not fired:
        return None
    said, found = {each.guard: each for each in would.verdicts}, [*listed_in(rule.check for rule in rules)]
    for rule in rules:
        check, verdict = rule.check, said.get(rule.name)
        # What is banned at another stage is not kept either.
        if verdict is None and rule.bans_text and not rule.seconds and not check.own:
            verdict = await rule.verdict(reply, would.stage)
        if verdict is None:
            continue
        searches = check.own or check.waits or any(map(bans, (check, *check.leaves()))) or leak_checks([check])
        is_unplaced = verdict.outcome is Outcome.ERROR or (verdict.outcome is Outcome.FAIL and not verdict.found)
        if searches and is_unplaced:
            return None
        found += verdict.found
    is_cut = not is_whole or len(reply.text) > _LONGEST_EXAMPLE
    masker = Masker(found)
    return masker.reason(reply.text[:_LONGEST_EXAMPLE]) + CUT if is_cut else masker.text(reply.text)
