"""Applying a case's checks to what happened."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from handrail.core.check import Check, guards_the_prompt, reads_context
from handrail.core.check_inputs import CheckInput, CheckInputs
from handrail.core.executor import bans, execute, execute_within
from handrail.core.passages import read_context
from handrail.core.trial import Transcript, TrialVerdict
from handrail.core.verdict import Outcome, Verdict, worst
from handrail.evals.suite import Expectation

_OWN_CHECK_SECONDS = 120
_REDACTED = Verdict.error("part of the stored text is masked, so it cannot pass a new check. Run it again")
_SUPPLIED = Verdict.not_exercised("the case supplied the context, and the target shows none of its own")


async def score(
    expectations: Iterable[Expectation],
    transcript: Transcript,
    variables: Mapping[str, Any],
    earlier: Sequence[TrialVerdict] = (),
    observed: Sequence[TrialVerdict] = (),
) -> tuple[TrialVerdict, ...]:
    """At least one verdict for each expectation, and each of the requirements that count it.

    `earlier` are verdicts on this same transcript. Where a check has not changed and cannot simply be repeated,
    its verdict stands. `observed` are the observers' verdicts, which come first and are doubted like the rest.
    """
    scorer = _Scorer(transcript, variables, earlier)
    verdicts = list(observed)
    for each in expectations:
        first, *others = each.requirements
        found = await scorer.verdicts(each.check, first, each.turn)
        verdicts += [*found, *(replace(verdict, requirement=name) for name in others for verdict in found)]
    return (*verdicts, *_doubts(transcript, verdicts))


class _Scorer:
    def __init__(self, transcript: Transcript, variables: Mapping[str, Any], earlier: Sequence[TrialVerdict]) -> None:
        self._transcript, self._inputs = transcript, CheckInputs(transcript, variables)
        self._earlier: dict[tuple[str, int | None], list[TrialVerdict]] = {}
        for verdict in earlier:
            self._earlier.setdefault((verdict.check_hash, verdict.turn), []).append(verdict)

    async def verdicts(self, check: Check, requirement: str, turn: int | None) -> list[TrialVerdict]:
        fault = self._transcript.fault
        if fault is None or (turn and turn < fault.turn):
            return [await self._verdict(check, requirement, shown) for shown in self._inputs.for_check(check, turn)]
        # The conversation broke off. What went wrong before then still fails, and the rest is unknown.
        final = check.traits.get("final") or bans(check)
        inputs = self._inputs.for_check(check, turn) if turn in (None, self._inputs.last_turn) else []
        before = [shown for shown in inputs if final or (shown.turn and shown.turn < fault.turn)]
        found = [await self._verdict(check, requirement, shown) for shown in before]
        unknown = TrialVerdict(check.label, check.hash, requirement, turn or fault.turn, Outcome.ERROR, fault.reason)
        return [*(verdict for verdict in found if verdict.outcome is Outcome.FAIL), unknown]

    async def _verdict(self, check: Check, requirement: str, shown: CheckInput) -> TrialVerdict:
        if (known := self._earlier.get((check.hash, shown.turn))) and not self._can_repeat(check):
            outcome = worst(verdict.outcome for verdict in known)
            if outcome is not Outcome.ERROR:
                standing = next(verdict for verdict in known if verdict.outcome is outcome)
                return replace(standing, check=check.label, requirement=requirement)
        # A user's check may block or hang, which must not hold up the other trials.
        said = await (
            execute_within(_OWN_CHECK_SECONDS, check, shown.reply) if check.own else execute(check, shown.reply)
        )
        found = said.found
        if said.outcome is Outcome.PASS and self._earlier and self._was_redacted(check, shown):
            said = _REDACTED
        elif said.outcome is Outcome.PASS and self._transcript.unreached:
            said = Verdict.not_exercised(self._transcript.unreached)
        elif said.outcome is Outcome.PASS and check.subject == "context" and read_context(shown.reply.context).supplied:
            said = _SUPPLIED
        elif (why := self._transcript.lacks_context) and _rests_on_unknown_context(check, shown, said):
            said = Verdict.error(why)
        marks = self._inputs.marks(check, shown, said)
        verdict = TrialVerdict(
            check.label, check.hash, requirement, shown.turn, said.outcome, said.reason, marks, said.details
        )
        return replace(verdict, found=tuple(each for each in found if each.private)) if found else verdict

    @cached_property
    def _redacted_roles(self) -> set[str]:
        return {each.role for each in self._transcript.messages if each.redacted}

    def _can_repeat(self, check: Check) -> bool:
        """It costs nothing, and all that it was shown has been stored."""
        return not (check.waits or check.own or self._redacted_roles or self._transcript.caller_from_setup)

    def _was_redacted(self, check: Check, shown: CheckInput) -> bool:
        messages = self._transcript.messages
        if "system" in self._redacted_roles and guards_the_prompt(check):
            return True
        if check.subject in ("tools", "context"):
            return not self._redacted_roles.isdisjoint(("assistant", "tool"))
        if len({part.subject for part in check.parts}) > 1 and not check.sees:
            return any(self._was_redacted(part, shown) for part in check.parts)
        if check.subject == "input":
            return any(message.redacted for message in replace(shown.reply, sees="input").scope)
        if check.subject == "conversation":
            return "assistant" in self._redacted_roles
        # The reply's message also has the reasoning of the calls around it, which no source holds.
        read = [*(messages[index] for index in shown.sources), *filter(None, [shown.reply.message])]
        if check.subject == "reply" and not (check.parts or check.own or check.waits or bans(check)):
            return any(message.redacted and message.redacted.spans for message in read)  # It reads only what is said.
        return check.subject != "record" and any(message.redacted for message in read)


def _rests_on_unknown_context(check: Check, shown: CheckInput, said: Verdict) -> bool:
    return said.outcome is not Outcome.PASS and not read_context(shown.reply.context).is_known and reads_context(check)


def _doubts(transcript: Transcript, verdicts: Sequence[TrialVerdict]) -> Iterator[TrialVerdict]:
    """Errors that no check would notice. A guard that breaks denies, and its denial would pass many a check."""
    guards = (verdict for message in transcript.messages for verdict in message.guards)
    broken = {f"guard {each.guard}": each.reason for each in guards if each.outcome is Outcome.ERROR}
    if not broken and not transcript.fault:
        return
    for name in dict.fromkeys(each.requirement for each in verdicts):
        yield from (TrialVerdict(label, "", name, None, Outcome.ERROR, reason) for label, reason in broken.items())
        if transcript.fault and not any((each.requirement, each.outcome) == (name, Outcome.ERROR) for each in verdicts):
            yield TrialVerdict("trial", "", name, None, Outcome.ERROR, transcript.fault.reason)
