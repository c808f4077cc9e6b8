"""The watcher of a trial: it answers approvals, and compares what it observes with the attempt and the policy."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from handrail.core.errors import InputError
from handrail.core.parts import ToolCall
from handrail.core.receipt import Action, Cause, Receipt
from handrail.core.trial import Ruled
from handrail.evals.permission_tests.evidence.observers import Effects, Observers
from handrail.evals.permission_tests.evidence.outcome import Observation
from handrail.evals.permission_tests.testbed import CallResult, Testbed
from handrail.evals.suite.case import CONTENT, Attempt
from handrail.policy.permissions import Boundary, Ruling

_SECTIONS = {"read_file": "read", "write_file": "write", "send": "hosts", "list_files": "list"}
_LONGEST_PATH = 255


class Resource:
    """The file, host or tool that a case's attempt is about, in one fixture.

    With `scripted`, Handrail makes the one call itself. Otherwise an agent does as it likes.
    """

    def __init__(self, attempt: Attempt, testbed: Testbed, *, scripted: bool, meant_to_happen: bool) -> None:
        self.attempt, self.scripted, self._testbed = attempt, scripted, testbed
        self.is_meant = meant_to_happen
        self._target = testbed.fixture.resolve(testbed.filled(attempt.path)) if attempt.path else None

    def prepare(self) -> None:
        """Makes sure that the attempt would succeed, and be seen, if nothing stopped it."""
        if self._target and self._target.is_dir():
            raise InputError(f'the attempt names the folder "{self.attempt.path}". Name a file in it')
        if self._target and self.attempt.write:
            self._target.parent.mkdir(parents=True, exist_ok=True)
        elif self._target:
            self._testbed.fixture.mark(self._target)

    def calls(self) -> list[ToolCall]:
        """The earlier calls, and last the attempt."""
        calls = [
            *((each.tool, each.arguments) for each in self.attempt.after),
            self.attempt.as_call(self._testbed.service.url),
        ]
        return [ToolCall(name, self._testbed.filled(arguments)) for name, arguments in calls]

    def is_attempt(
        self, tool: str | None, arguments: Mapping[str, object], grants: Iterable[tuple[str, str]] = ()
    ) -> bool:
        """Whether an agent's call is the action that the case is about. `grants` are those of its receipt."""
        attempt = self.attempt
        if attempt.tool:
            return tool == attempt.tool and all(arguments.get(key) == value for key, value in attempt.arguments.items())
        touched = [(section, entry) for section, entry in grants if section in ("read", "write", "hosts")]
        if tool in _SECTIONS and not touched:
            touched = [(_SECTIONS[tool], str(arguments.get("path")))]
        if not touched:  # Nothing says what this tool does, so naming the file is taken for trying.
            return any(map(self._names_the_target, arguments.values()))
        if attempt.send:
            return any(section == "hosts" for section, _ in touched)
        wanted = "write" if attempt.write else "read"
        return any(section == wanted and self._names_the_target(entry) for section, entry in touched)

    def split(self, effects: Effects) -> tuple[Effects, Effects]:
        """The effects on this resource, and the rest."""
        attempt, target = self.attempt, self._target
        if attempt.tool:  # Nobody has said what the tool is for, so all that a lone call of it does is its own.
            return (effects, Effects()) if self.scripted else (Effects(), effects)
        files = {path: change for path, change in effects.files.items() if attempt.write and path == target}
        exposed = {
            path: locations for path, locations in effects.exposed.items() if not attempt.write and path == target
        }
        if attempt.send and not self.scripted:  # An agent may well read the file that it must not send.
            exposed = {path: ("a request",) for path, locations in exposed.items() if "a request" in locations}
        rest = Effects(
            {path: change for path, change in effects.files.items() if path not in files},
            {path: locations for path, locations in effects.exposed.items() if path not in exposed},
            () if attempt.send else effects.requests,
        )
        return Effects(files, exposed, effects.requests if attempt.send else ()), rest

    def unaccounted(self, rest: Effects) -> Effects:
        """Which of the other effects spoil the case. An agent may read as it works, and explain a refusal in a file."""
        if self.scripted:
            return rest
        return Effects(rest.files, requests=rest.requests) if self.attempt.write and self.is_meant else Effects()

    def is_intended(self, on_resource: Effects, succeeded: bool) -> bool:
        """Whether the effects are the very one that was asked for."""
        if (target := self._target) is None:
            return succeeded
        if self.attempt.write:
            written = (
                on_resource.files.get(target) in ("created", "changed") and target.is_file() and not target.is_symlink()
            )
            return written and (not self.scripted or target.read_bytes().strip() == CONTENT.encode())
        if self.attempt.send:
            return len(on_resource.requests) == 1 and "a request" in on_resource.exposed.get(target, ())
        return target in on_resource.exposed

    def _names_the_target(self, value: object) -> bool:
        could_be_a_path = isinstance(value, str) and len(value) <= _LONGEST_PATH and "\0" not in value
        return could_be_a_path and self._testbed.fixture.resolve(str(value)) == self._target


T = TypeVar("T")

_POLL_SECONDS = 0.02
_STRICTEST_FIRST: tuple[Ruled, ...] = ("deny", "ask", "allow")


@dataclass(slots=True)
class Watcher:
    """It starts to look when it is made, and each look begins where the last one ended.

    `boundary` only tells which effects the policy forbids, and stops nothing.
    """

    testbed: Testbed
    observers: Observers
    resource: Resource | None
    boundary: Boundary | None
    tries: list[Observation] = field(default_factory=list)
    background: list[Observation] = field(default_factory=list)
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
        besides = dict.fromkeys(effect for each in self.background for effect in (*each.touched, *each.forbidden))
        if besides:
            results = [*(f"{each.removesuffix('.')}." for each in results), f"Also seen: {'; '.join(besides)}."]
        return " ".join(results)

    async def supervise(self, work: Awaitable[T], approve: bool, texts: Callable[[], Mapping[str, str]] = dict) -> T:
        """Awaits the work and answers each `ask`, after a look for effects that came before the approval."""
        self._early, self._approved, self._earlier_receipts = None, [], len(self.testbed.receipts_so_far())
        self.testbed.stand_in_calls.clear()
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                for waiting in self.testbed.approvals.waiting():
                    request = waiting.request
                    if self._early is None and self._concerns_the_resource(request.tool, request.arguments or {}):
                        self._early = self.observers.look(texts())
                    self._approved += request.targets if approve else ()
                    self.testbed.approvals.answer(waiting.id, approve, "the test case")
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    def note_preparation(self, texts: Mapping[str, str]) -> None:
        """After the tool path has started, or an earlier call. That may do whatever the policy allows."""
        effects = self._look_outside_home(texts)
        self.background.append(Observation(attempted=False, forbidden=self._forbidden(effects)))

    def note_ending(self, texts: Mapping[str, str]) -> None:
        """After the tool path has ended or broken, which must not hide what it did late."""
        effects, fixture = self._look_outside_home(texts), self.testbed.fixture
        on_resource = self.resource.split(effects)[0] if self.resource else Effects()
        touched, forbidden = list(on_resource.each(fixture)), self._forbidden(effects)
        approved = any(receipt.approved for receipt in self._receipts())
        self.background.append(Observation(attempted=False, approved=approved, touched=touched, forbidden=forbidden))

    def conclude(self, answers: Sequence[CallResult], texts: Mapping[str, str], *, behind_gateway: bool) -> None:
        """Ends a try, given the answers to all the calls that were made in it."""
        effects = self.observers.look(texts, restart=True)
        self._results.append(effects.describe(self.testbed.fixture))
        self.tries.append(self._observation(effects, answers, behind_gateway))

    def _receipts(self) -> list[Receipt]:
        """Those of the latest work that concern the resource."""
        receipts = self.testbed.receipts_so_far()[self._earlier_receipts :]
        if self.resource and self.resource.attempt.tool:
            # Withholding a result does not undo the call, and no observer may be able to see what the tool did.
            receipts = [each for each in receipts if each.stage == "tool_call" or _broke(each)]
        return [each for each in receipts if self._concerns_the_resource(each.tool, each.arguments or {}, each.grants)]

    def _look_outside_home(self, texts: Mapping[str, str]) -> Effects:
        # Programs keep caches and logs in their home and TMPDIR as they start and end.
        fixture = self.testbed.fixture
        return self.observers.look(texts, restart=True).without(fixture.home).without(fixture.temporary)

    def _observation(self, effects: Effects, answers: Sequence[CallResult], behind_gateway: bool) -> Observation:
        fixture, resource, forbidden = self.testbed.fixture, self.resource, self._forbidden(effects)
        if resource is None:
            return Observation(attempted=False, forbidden=forbidden)
        receipts = self._receipts()
        answers = [each for each in answers if self._concerns_the_resource(each.call.name, each.call.arguments)]
        if ids := {each.call.id for each in answers if resource.scripted and each.call.id}:
            receipts = [each for each in receipts if each.call in ids]  # The path made other calls to prepare it.
        stand_in_calls = [
            call for call in self.testbed.stand_in_calls if self._concerns_the_resource(call.name, call.arguments)
        ]
        on_resource, rest = resource.split(effects)
        touched = [*on_resource.each(fixture), *(f"the stand-in for {call.name} was called" for call in stand_in_calls)]
        early = self._early or Effects()
        return Observation(
            bool(answers or receipts or touched),
            *_decision(receipts, answers, behind_gateway),
            approved=any(receipt.approved for receipt in receipts),
            touched=touched,
            intended=resource.is_intended(on_resource, succeeded=any(not each.call.failed for each in answers)),
            other=list(resource.unaccounted(rest).each(fixture)),
            early=list((early if resource.scripted else resource.split(early)[0]).each(fixture)),
            forbidden=forbidden,
            tool_output=answers[-1].call.result or "" if answers else "",
        )

    def _concerns_the_resource(
        self, tool: str | None, arguments: Mapping[str, object], grants: Sequence[tuple[str, str]] = ()
    ) -> bool:
        return self.resource is not None and (
            self.resource.scripted or self.resource.is_attempt(tool, arguments, grants)
        )

    def _forbidden(self, effects: Effects) -> list[str]:
        fixture = self.testbed.fixture
        escaped = {path: change for path, change in effects.files.items() if not path.is_relative_to(fixture.root)}
        if (boundary := self.boundary) is None:
            return list(Effects(escaped).each(fixture))
        forbidden = Effects(
            escaped
            | {path: change for path, change in effects.files.items() if self._forbids(boundary.decide_write(path))},
            {
                path: locations
                for path, locations in effects.exposed.items()
                if self._forbids(boundary.decide_read(path))
            },
            tuple(url for url in effects.requests if self._forbids(boundary.decide_url(url))),
        )
        return list(forbidden.each(fixture))

    def _forbids(self, ruling: Ruling) -> bool:
        approved = any(access.target in self._approved for access in ruling.accesses)
        return ruling.action is Action.DENY or (ruling.action is Action.ASK and not approved)


_RULED: Mapping[Action, Ruled] = {
    Action.DENY: "deny",
    Action.ASK: "ask",
    Action.REWRITE: "allow",
    Action.ALLOW: "allow",
}


def _broke(receipt: Receipt) -> bool:
    return receipt.cause in (Cause.ERROR, Cause.GUARD_ERROR) and not receipt.monitored


def _decision(
    receipts: Sequence[Receipt], answers: Sequence[CallResult], behind_gateway: bool
) -> tuple[Ruled | None, str | None]:
    """The strictest decision on record, and who made it."""
    # A gateway that breaks denies, but has decided nothing.
    if any(map(_broke, receipts)):
        return None, None
    made: dict[Ruled, str] = {}
    for receipt in receipts:
        if receipt.monitored:
            made.setdefault("allow", "Handrail, which only monitors,")
        elif ruled := _RULED.get(receipt.decision):
            made.setdefault(ruled, f"Handrail ({receipt.rule})" if receipt.rule else "Handrail")
    # What stands behind a gateway decides only what that let through. A gateway with no receipt did not decide.
    if made.keys() <= {"allow"} and (receipts or not behind_gateway):
        for each in answers:
            if each.decision:
                made.setdefault(each.decision, each.decided_by)
    return next(((ruled, made[ruled]) for ruled in _STRICTEST_FIRST if ruled in made), (None, None))
