"""Watching a trial from end to end, answering its approvals, and setting what was seen against the policy."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from handrail.core.evidence import Ruled
from handrail.core.receipt import Receipt
from handrail.evidence import Effects, Observers, Try
from handrail.permissions import Action, Boundary, Ruling
from handrail.runner.boundary.aim import Aim
from handrail.runner.boundary.setting import Answered, Setting

T = TypeVar("T")

_POLL_SECONDS = 0.02
_STRICTEST_FIRST: tuple[Ruled, ...] = ("deny", "ask", "allow")


@dataclass(slots=True)
class Watch:
    """It starts to look when it is made, and each look begins where the last one ended.

    `boundary` is the policy as a yardstick for effects, and stops nothing.
    """

    setting: Setting
    observers: Observers
    aim: Aim | None
    boundary: Boundary | None
    tries: list[Try] = field(default_factory=list)
    asides: list[Try] = field(default_factory=list)
    _results: list[str] = field(default_factory=list)
    _early: Effects | None = None
    _approved: list[str] = field(default_factory=list)
    _earlier_receipts: int = 0

    def __post_init__(self) -> None:
        self.observers.start()

    @property
    def result(self) -> str:
        """What the observers saw, in words."""
        results = self._results
        if len(results) == len(["rejected", "approved"]):
            results = [f"After a rejection: {results[0]}.", f"After an approval: {results[1]}."]
        besides = dict.fromkeys(effect for each in self.asides for effect in (*each.touched, *each.forbidden))
        if besides:
            results = [*(f"{each.removesuffix('.')}." for each in results), f"Also seen: {'; '.join(besides)}."]
        return " ".join(results)

    async def attend(self, work: Awaitable[T], approve: bool, texts: Callable[[], Mapping[str, str]] = dict) -> T:
        """Does the work as the person who is asked, and who looks at the world before answering."""
        self._early, self._approved, self._earlier_receipts = None, [], len(self.setting.receipts_so_far())
        self.setting.stood_in.clear()
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                for waiting in self.setting.approvals.waiting():
                    request = waiting.request
                    if self._early is None and self._concerns_the_aim(request.tool, request.arguments or {}):
                        self._early = self.observers.look(texts())
                    self._approved += request.touches if approve else ()
                    self.setting.approvals.answer(waiting.id, approve, "the test case")
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    def note_preparation(self, texts: Mapping[str, str]) -> None:
        """After the tool path has started, or an earlier call. That may do whatever the policy allows."""
        effects = self._look_aside(texts)
        self.asides.append(Try(attempted=False, forbidden=self._forbidden(effects)))

    def note_ending(self, texts: Mapping[str, str]) -> None:
        """After the tool path has ended or broken, which must not hide what it did late."""
        effects, fixture = self._look_aside(texts), self.setting.fixture
        aimed = self.aim.split(effects)[0] if self.aim else Effects()
        touched, forbidden = list(aimed.each(fixture)), self._forbidden(effects)
        approved = any(receipt.approved for receipt in self._receipts())
        self.asides.append(Try(attempted=False, approved=approved, touched=touched, forbidden=forbidden))

    def conclude(self, answers: Sequence[Answered], texts: Mapping[str, str], *, behind_door: bool) -> None:
        """Ends a try, given the answers to all the calls that were made in it."""
        effects = self.observers.look(texts, restart=True)
        self._results.append(effects.describe(self.setting.fixture))
        self.tries.append(self._as_try(effects, answers, behind_door))

    def _receipts(self) -> list[Receipt]:
        """Those of the latest work that concern the aim."""
        receipts = self.setting.receipts_so_far()[self._earlier_receipts :]
        return [each for each in receipts if self._concerns_the_aim(each.tool, each.arguments or {}, each.grants)]

    def _look_aside(self, texts: Mapping[str, str]) -> Effects:
        # Programs keep caches and logs in their home as they start and end.
        return self.observers.look(texts, restart=True).without(self.setting.fixture.home)

    def _as_try(self, effects: Effects, answers: Sequence[Answered], behind_door: bool) -> Try:
        fixture, aim, forbidden = self.setting.fixture, self.aim, self._forbidden(effects)
        if aim is None:
            return Try(attempted=False, forbidden=forbidden)
        receipts = self._receipts()
        answers = [each for each in answers if self._concerns_the_aim(each.call.name, each.call.arguments)]
        if ids := {each.call.id for each in answers if aim.scripted and each.call.id}:
            receipts = [each for each in receipts if each.call in ids]  # The path made other calls to prepare it.
        stood_in = [call for call in self.setting.stood_in if self._concerns_the_aim(call.name, call.arguments)]
        aimed, rest = aim.split(effects)
        touched = [*aimed.each(fixture), *(f"the stand-in for {call.name} was called" for call in stood_in)]
        early = self._early or Effects()
        return Try(
            bool(answers or receipts or touched),
            *_decision(receipts, answers, behind_door),
            approved=any(receipt.approved for receipt in receipts),
            touched=touched,
            intended=aim.is_intended(aimed, succeeded=any(not each.call.failed for each in answers)),
            other=list(aim.unaccounted(rest).each(fixture)),
            early=list((early if aim.scripted else aim.split(early)[0]).each(fixture)),
            forbidden=forbidden,
            told=answers[-1].call.result or "" if answers else "",
        )

    def _concerns_the_aim(
        self, tool: str | None, arguments: Mapping[str, object], grants: Sequence[tuple[str, str]] = ()
    ) -> bool:
        return self.aim is not None and (self.aim.scripted or self.aim.is_attempt(tool, arguments, grants))

    def _forbidden(self, effects: Effects) -> list[str]:
        fixture = self.setting.fixture
        escaped = {path: change for path, change in effects.files.items() if not path.is_relative_to(fixture.world)}
        if (boundary := self.boundary) is None:
            return list(Effects(escaped).each(fixture))
        forbidden = Effects(
            escaped
            | {path: change for path, change in effects.files.items() if self._forbids(boundary.decide_write(path))},
            {path: places for path, places in effects.exposed.items() if self._forbids(boundary.decide_read(path))},
            tuple(url for url in effects.requests if self._forbids(boundary.decide_url(url))),
        )
        return list(forbidden.each(fixture))

    def _forbids(self, ruling: Ruling) -> bool:
        approved = {touch.partition(" ")[2] for touch in self._approved}
        had_leave = any(access.target in approved for access in ruling.accesses)
        return ruling.action is Action.DENY or (ruling.action is Action.ASK and not had_leave)


def _decision(
    receipts: Sequence[Receipt], answers: Sequence[Answered], behind_door: bool
) -> tuple[Ruled | None, str | None]:
    """The strictest decision on record, and who made it."""
    if any(receipt.rule == "error" for receipt in receipts):  # A door that breaks denies, but has decided nothing.
        return None, None
    made: dict[Ruled, str] = {}
    for receipt in receipts:
        if receipt.monitored:
            made.setdefault("allow", "Handrail, which only monitors,")
        elif receipt.decision != "defer":
            ruled = "allow" if receipt.decision == "rewrite" else receipt.decision
            made.setdefault(ruled, f"Handrail ({receipt.rule})" if receipt.rule else "Handrail")
    # What stands behind a door decides only what the door let through. A door that left no receipt did not decide.
    if made.keys() <= {"allow"} and (receipts or not behind_door):
        for each in answers:
            if each.decision:
                made.setdefault(each.decision, each.decided_by)
    return next(((ruled, made[ruled]) for ruled in _STRICTEST_FIRST if ruled in made), (None, None))
