"""`handrail replay`: what a policy would have done to logged conversations, which it reads one at a time."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.table import Table

from handrail.core.caller import Caller
from handrail.core.check import listed_in
from handrail.core.conversation import Message, turns
from handrail.core.errors import InputError
from handrail.core.history import History, Ledger
from handrail.core.masker import Masker
from handrail.core.parts import Unread, UnreadCall
from handrail.core.receipt import Action, Cause
from handrail.core.text import counted, listing, printable
from handrail.core.verdict import Outcome
from handrail.evals.suite.logs import Logged
from handrail.policy.decision import Decision
from handrail.policy.engine import Engine
from handrail.policy.rules import FIRED
from handrail.policy.settings import Policy
from handrail.policy.tally import MemoryTally
from handrail.policy.walk import Tallier, walk
from handrail.providers.transport import connections
from handrail.results.reports.terminal import plain, print_trimmed

ERROR = "error"
_STOPPING = {"block", "replace", "ask"}


@dataclass(frozen=True, slots=True)
class Violation:
    """One rule that one message or tool call broke."""

    place: str
    """The conversation's `FILE:LINE`."""
    turn: int | None
    stage: str | None
    tool: str | None
    rule: str
    action: str
    """A guard's `on_fail`, or `error` where it could not be checked."""
    reason: str


@dataclass(slots=True)
class Replay:
    """Counts alone, so that it does not grow with the log."""

    conversations: int = 0
    stopped: int = 0
    unknown: int = 0
    """The conversations that nothing stopped, but that could not be checked in full."""
    applied: Counter[str] = field(default_factory=Counter)
    """For each guard, and for the permissions, how many messages and calls it was shown."""
    violations: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By rule and action."""
    touched: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The same, counting conversations."""

    def add(self, violations: Sequence[Violation]) -> None:
        keys = [(each.rule, each.action) for each in violations]
        actions = {action for _, action in keys}
        self.conversations += 1
        self.stopped += bool(actions & _STOPPING)
        self.unknown += ERROR in actions and not actions & _STOPPING
        self.violations.update(keys)
        self.touched.update(set(keys))

    @property
    def idle(self) -> list[str]:
        """The guards that had nothing to look at."""
        return [name for name, count in self.applied.items() if not count]


def violation_line(violation: Violation) -> str:
    """It starts with the location, so that an editor can jump to it."""
    parts = [violation.turn and f"turn {violation.turn}", violation.stage, violation.tool]
    where = f"{', '.join(part for part in parts if part)}: " if any(parts) else ""
    reason = " ".join(violation.reason.split())
    return printable(f"{violation.place}: {where}{violation.rule} ({violation.action}): {reason}")


def show_replay(replay: Replay, console: Console) -> None:
    if replay.violations:
        table = Table("Rule", "Action", box=None, pad_edge=False, header_style="dim")
        table.add_column("Times", justify="right")
        table.add_column("Conversations", justify="right")
        for (rule, action), count in replay.violations.most_common():
            table.add_row(plain(rule), action, f"{count:,}", f"{replay.touched[rule, action]:,}")
        console.print()
        print_trimmed(table, console)
    sentences = [
        f"The policy would have stopped {replay.stopped:,} of {counted(replay.conversations, 'conversation')}."
    ]
    if replay.unknown:
        sentences.append(f"{replay.unknown:,} more could not be checked in full.")
    if replay.idle:
        sentences.append(f"The log holds nothing for {listing(replay.idle)} to look at.")
    print_trimmed(plain("\n" + " ".join(sentences)), console)


_PERMISSIONS, _LOG = "permissions", "(the log)"
_RULINGS = {"deny": "block", "defer": "block", "ask": "ask"}


async def replay(
    policy: Policy, log: Iterable[Logged], on_violation: Callable[[Violation], None], root: Path | None = None
) -> Replay:
    """Each message is decided with the history that was logged, whatever the policy would have made of that."""
    engine = Engine(policy, root=root).counting_in(calls := MemoryTally())
    tally = Replay(applied=Counter(dict.fromkeys([*policy.guards, *[_PERMISSIONS] * bool(policy.permissions)], 0)))
    listed = [*listed_in(guard.check for guard in policy.guards.values())]
    has_clock = any(leaf.parameters.get("within") for it in policy.guards.values() for leaf in it.check.leaves())
    rules_calls = policy.permissions or any("tool_call" in guard.stages for guard in policy.guards.values())
    async with connections():
        for location, messages, caller, time in log:
            violations, found, deciding = [], [*listed], engine
            if isinstance(time, float):
                calls.now = time
            elif time and has_clock:
                reason = f'{time.sentence("the line")} A limit with "within" needs it.'
                violations.append(Violation(location, None, None, None, _LOG, ERROR, reason))
                deciding = engine.counting_in(MemoryTally())
            if isinstance(messages, InputError):
                reason = str(messages).removeprefix(f"{location}: ")
                violations.append(Violation(location, None, None, None, _LOG, ERROR, reason))
            else:
                async for turn, decision in _decisions(deciding, messages, caller):
                    found += decision.found
                    tally.applied.update(verdict.guard for verdict in decision.verdicts)
                    tally.applied.update([_PERMISSIONS] if decision.ruling else [])
                    violations += [
                        Violation(location, turn, decision.stage, decision.tool, rule, action, reason)
                        for rule, action, reason in _violations(decision)
                    ]
                violations += _unfinished(location, messages)
                violations += _unread_calls(location, messages) if rules_calls else ()
            tally.add(violations)
            if violations:
                masker = Masker(found)
                for violation in violations:
                    on_violation(masker.record(violation))
    return tally


async def _decisions(
    engine: Engine, messages: Sequence[Message], caller: Caller | None
) -> AsyncIterator[tuple[int, Decision]]:
    turn, tallier = 0, Tallier(engine, approves=True)
    for step in walk(messages):
        turn += step.stage == "input"
        step.around["caller"] = caller
        yield turn, (await tallier.decide(step)).as_enforced


def _unfinished(location: str, messages: Sequence[Message]) -> Iterator[Violation]:
    """Nobody knows what the guards would have said about the rest of such a reply."""
    for number, turn in enumerate(turns(messages), 1):
        for index in turn:
            if why := messages[index].unfinished:
                yield Violation(location, number, "output", None, _LOG, ERROR, why)


def _unread_calls(location: str, messages: Sequence[Message]) -> Iterator[Violation]:
    """What nobody could read may be a call, which no rule was shown."""
    ledger = History.of(messages).summary(Ledger)
    blocks = [part for each in ledger.unread.values() if each.role == "assistant" for part in each.parts]
    if part := ledger.unread_call or next((each for each in blocks if isinstance(each, Unread)), None):
        yield Violation(location, None, "tool_call", None, _LOG, ERROR, UnreadCall(part.name).reason)


def _violations(decision: Decision) -> list[tuple[str, str, str]]:
    """Each rule that is violated, with its action and reason."""
    found: list[tuple[str, str, str]] = [
        (each.guard, each.on_fail if each.outcome is Outcome.FAIL else ERROR, each.reason)
        for each in decision.verdicts
        if each.outcome in FIRED
    ]
    if (ruling := decision.ruling) and ruling.action in _RULINGS:
        action = "monitor" if decision.monitored else _RULINGS[ruling.action]
        found.append((ruling.rule or _PERMISSIONS, action, ruling.reason))
    # A text may be too long to check, or hold what a guard must redact and cannot.
    if decision.action is Action.DENY and {"block", ERROR}.isdisjoint(action for _, action, _ in found):
        found.append((decision.rule or ERROR, ERROR if decision.cause is Cause.ERROR else "block", decision.reason))
    return found
