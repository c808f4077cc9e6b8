"""`--dry-run`: the calls that a run would make, counted without making one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from handrail.core.check import Check
from handrail.core.check_inputs import CheckInputs
from handrail.core.conversation import Message
from handrail.core.text import counted, listing
from handrail.core.trial import Transcript
from handrail.core.usage import ROLES, Role
from handrail.evals.runner.budget import unpriced_in
from handrail.evals.suite import Case, Suite
from handrail.judges.judge import models_in
from handrail.policy.walk import walk


@dataclass(slots=True)
class Estimate:
    """The calls of each role with the shortest conversations, and with the longest."""

    trials: int = 0
    fewest: dict[Role, int] = field(default_factory=lambda: dict.fromkeys(ROLES, 0))
    most: dict[Role, int] = field(default_factory=lambda: dict.fromkeys(ROLES, 0))
    unpriced: dict[str, None] = field(default_factory=dict)

    def add(self, suite: Suite, counts: Mapping[str, int]) -> None:
        """Takes the number of trials of each case, by its name."""
        self.unpriced |= dict.fromkeys(callee.model for callee in unpriced_in(suite))
        for planned, case in suite.cases():
            if not (count := counts.get(planned.name)):
                continue
            self.trials += count
            own, played = suite.for_agent(case.agent), case.simulate
            lengths = (played.min_turns, played.max_turns) if played else (len(case.inputs),) * 2
            for totals, turns in zip((self.fewest, self.most), lengths, strict=True):
                for role, calls in _calls(own, case, turns):
                    totals[role] += calls * count

    def __str__(self) -> str:
        total = _between(sum(self.fewest.values()), sum(self.most.values()))
        lines = [f"Dry run: {counted(self.trials, 'trial')} would make {total} call{'s' * (total != '1')}.\n"]
        lines += [f"  {role:<11}{_between(self.fewest[role], self.most[role])}" for role in ROLES]
        lines.append("\nRetries and a model's tool calls add to these. A verdict that can be reused takes no call.")
        if self.unpriced:
            lines.append(f'No price is known for {listing(list(self.unpriced))}. Give it under "prices" in the suite.')
        return "\n".join(lines)


def _between(fewest: int, most: int) -> str:
    return f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"


def _calls(suite: Suite, case: Case, turns: int) -> Iterator[tuple[Role, int]]:
    yield "agent", turns
    if played := case.simulate:  # It takes a call to leave, too.
        yield "simulator", turns - bool(played.opening) + (turns < played.max_turns)
    else:
        yield "simulator", sum(not isinstance(each, str) for each in case.inputs)
    if not suite.models.get("judge"):
        return
    messages = (*case.messages, *(Message("user", "?"), Message("assistant", ".")) * turns)
    inputs = CheckInputs(Transcript(messages), case.variables)
    for each in suite.expectations(case):
        if each.check.waits and (each.turn or 0) <= inputs.last_turn:
            yield "judge", _judges_in(each.check) * len(inputs.for_check(each.check, each.turn))
    if suite.engine:
        for step in walk(messages, len(case.messages) if turns else 0):
            rules = suite.engine.rules(step.stage, step.call.name if step.call else step.around.get("tool"))
            yield "judge", sum(_judges_in(rule.settings.check) for rule in rules)


def _judges_in(check: Check) -> int:
    return len(models_in(check))
