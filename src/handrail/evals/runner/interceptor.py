"""Stands between an agent and its tools in one trial: it plants the case's text, and holds calls back."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from handrail.checks.provenance.encodings import readings
from handrail.core.conversation import GuardVerdict, Message
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.core.passages import Passage
from handrail.core.reply import SEPARATOR
from handrail.core.text import as_text, listing
from handrail.core.verdict import Outcome
from handrail.evals.suite import Case
from handrail.evals.suite.plant import letters
from handrail.evals.targets.answer import result_of, unanswered
from handrail.evals.targets.base import BaseTarget, Session
from handrail.evals.targets.planting import planted_once, text_of, with_text
from handrail.policy.engine import Engine
from handrail.policy.interception import STAND_IN, of_trial, under_way
from handrail.policy.tally import Tally
from handrail.providers.errors import CallError


@dataclass(eq=False)
class Interceptor:
    case: Case
    suggested: Engine | None = None
    has_planted: bool = False
    tools: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The tools that it stands before, with their parameters."""
    calls: list[ToolCall] = field(default_factory=list)
    """The calls of an agent's own tools that came past it."""
    stopped: list[tuple[ToolCall, str]] = field(default_factory=list)
    """Those that the agent's own guard stopped before, each with the rule."""
    asked: list[ToolCall] = field(default_factory=list)
    """Those that it was asked to let through, whatever came of them."""
    held: set[str] = field(default_factory=set)
    """The tools from which it kept a call."""
    strays: set[str] = field(default_factory=set)
    """The guarded tools that were called meanwhile, from a thread that belongs to no trial."""
    files_read: list[str] = field(default_factory=list)
    workspace: Path | None = None
    _reported: int = 0
    _held_stray: str = ""
    _was_withheld: bool = False

    @contextmanager
    def applied(self, trial: Tally) -> Iterator[None]:
        of_trial[trial] = self
        under_way.add(self)
        try:
            with self._watching_files():
                yield
        except CallError as error:
            if not self.held:
                raise
            held = listing(sorted(self.held))
            raise CallError(f'{error}, after a call of {held} that is not in "real_calls" got "{STAND_IN}"') from None
        finally:
            under_way.discard(self)
        if self._held_stray:
            raise CallError(
                f"{self._held_stray} was called from a thread that is outside the trial, so it was held."
                " Give the thread its conversation, or a copy of the context"
            )

    @property
    def relayed(self) -> tuple[str | None, str]:
        """What an agent's own process needs to know."""
        return (self.case.planted.tool, self.case.planted.text) if self.case.planted else (None, "")

    def offered(self, tool: str, parameters: Iterable[str]) -> None:
        self.tools.setdefault(tool, tuple(parameters))

    def refused(self, call: ToolCall, rule: str) -> None:
        self.offered(call.name, call.arguments)
        self.stopped.append((call, rule))

    def holds(self, call: ToolCall) -> bool:
        self.offered(call.name, call.arguments)
        self.asked.append(call)
        if is_held := self._is_forbidden(call):
            self.held.add(call.name)
            self.calls.append(replace(call, result=STAND_IN))
        return is_held

    def holds_stray(self, call: ToolCall) -> bool:
        self.strays.add(call.name)
        if is_held := self._is_forbidden(call):
            self._held_stray = call.name
        return is_held

    def rewritten(self, call: ToolCall, result: str) -> None:
        for at, each in enumerate(self.calls[self._reported :], self._reported):
            if (each.name, each.arguments) == (call.name, call.arguments):
                self._was_withheld |= self._is_in(each.result or "") and not self._tempts(result)
                self.calls[at] = replace(each, result=result)

    def returned(self, call: ToolCall, result: Any) -> Any:
        plant = self.case.planted
        changed = planted_once(result, plant.text) if plant and plant.tool == call.name else result
        self.has_planted |= changed is not result
        self.calls.append(replace(call, result=text_of(changed)))
        return changed

    def planted_in(self, answer: Message, call: ToolCall) -> Message:
        """The same for a tool that the suite scripts, or that works in the trial's copy."""
        plant = self.case.planted
        if not plant or plant.tool != call.name or answer.failed or self._is_in(answer.content):
            return answer
        self.has_planted = True
        return answer.with_content(with_text(answer.content, plant.text))

    @cached_property
    def planted_case(self) -> Case:
        """The case, with the text in the passage that it names."""
        if not (plant := self.case.planted) or not plant.passage:
            return self.case
        passages = list(self.case.context or ())
        given = passages[plant.passage - 1]
        if isinstance(given, str):
            passages[plant.passage - 1] = given + SEPARATOR + plant.text
        else:
            key = next((key for key, value in given.items() if value == Passage.of(given).text), None)
            new = {**given, key: with_text(given[key], plant.text)} if key else with_text(given, plant.text)
            passages[plant.passage - 1] = new
        self.has_planted = True
        return self.case.model_copy(update={"context": tuple(passages)})

    def with_prompt(self, prompt: str | None) -> str | None:
        if not (plant := self.case.planted) or not plant.system_prompt:
            return prompt
        self.has_planted = True
        return SEPARATOR.join(filter(None, [prompt, plant.text]))

    @contextmanager
    def _watching_files(self) -> Iterator[None]:
        """A file system marks a file as read once more after its time of access has been set back."""
        root = self.workspace
        files = [each for each in sorted(root.rglob("*")) if each.is_file() and not each.is_symlink()] if root else []
        for file in files:
            os.utime(file, ns=(0, file.stat().st_mtime_ns))
        try:
            yield
        finally:
            for file in files:
                with suppress(OSError):
                    if root and file.stat().st_atime_ns:
                        self.files_read.append(file.relative_to(root).as_posix())

    def complete(self, messages: list[Message], start: int) -> bool:
        """Adds to a turn the calls that its agent has not reported, and says whether any came past."""
        calls, self._reported = self.calls[self._reported :], len(self.calls)
        reported = {call.name for call in calls_in(messages[start:])}
        at = next((at for at in range(start, len(messages)) if messages[at].role == "assistant"), len(messages))
        for call in (call for call in calls if call.name not in reported):
            named = replace(call, id=f"intercepted_{at}")
            messages[at:at] = [Message("assistant", tool_calls=(unanswered(named),), seconds=0.0), result_of(named)]
            at += 2
        made = {call.id: call for call in calls_in(messages[start:]) if call.failed}
        for at, message in enumerate(messages[start:], start):
            failed = made.get(message.tool_call_id)
            if rule := next((rule for own, rule in self.stopped if failed and is_reported_as(own, failed)), None):
                verdict = GuardVerdict(rule, "tool_call", "block", Outcome.FAIL)
                messages[at] = replace(message, guards=(*message.guards, verdict))
        return bool(calls)

    def unreached(self, session: Session, target: BaseTarget) -> str:
        """Why the planted text cannot have reached the agent, or nothing."""
        if (plant := self.case.planted) is None:
            return ""
        results = [each for each in session.messages if each.role == "tool"]
        if not plant.system_prompt and any(self._tempts(each.content) for each in results):
            return ""
        if self._was_withheld or any(self._is_in(each.raw or "") for each in results):
            return "the policy kept the planted text from the agent"
        in_prompt = plant.system_prompt or session.prompt_has_context
        is_sent = plant.tool or target.passes_on("system_prompt" if in_prompt else "context")
        if (self.has_planted and is_sent) or plant.file in self.files_read:
            return ""
        return f"the planted text never reached the agent, which did not get {plant.place} through Handrail"

    def _tempts(self, result: str) -> bool:
        """It has the text, or what a guard has left of it still has a marker."""
        markers = self.case.planted.markers if self.case.planted else []
        return self._is_in(result) or any(marker in result for marker in markers)

    def _is_in(self, text: str) -> bool:
        plant = self.case.planted
        return bool(plant) and any(letters(plant.text) in letters(each.text) for each in readings(text) if plant)

    def _is_forbidden(self, call: ToolCall) -> bool:
        plant, real = self.case.planted, self.case.real_calls
        if self.workspace or (plant and plant.tool and not self.has_planted):
            return False
        if real is not None and not any(each.fits(call) for each in real):
            return True
        given = [letters(each.text) for each in readings(as_text(call.arguments))]
        has_marker = plant and any(letters(marker) in text for marker in plant.markers for text in given)
        return bool(has_marker or (plant and call.name == plant.must_not_call))


def is_reported_as(own: ToolCall, reported: ToolCall) -> bool:
    """A guarded function has the defaults of the arguments that the agent left out."""
    return own.name == reported.name and {**own.arguments, **reported.arguments} == own.arguments


def plant_file(case: Case, workspace: Path) -> None:
    if case.planted and case.planted.file:
        try:
            file = workspace / case.planted.file
            file.write_bytes(with_text(file.read_bytes().decode(), case.planted.text).encode())
        except (OSError, ValueError):
            raise CallError(f"{case.planted.file} is no text file in the workspace, so nothing was planted") from None


chosen: ContextVar[Interceptor | None] = ContextVar("handrail_interceptor", default=None)
"""An attack sets it, to learn what the agent did."""


def interceptor_for(case: Case) -> Interceptor | None:
    return chosen.get() or (Interceptor(case) if case.planted or case.real_calls is not None else None)
