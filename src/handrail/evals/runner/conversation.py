"""Holding one case's conversation with the target, inside the suite's `setup` function and its policy.

Where production would halt, a test records the decision and goes on.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from handrail.core.caller import Asker, acting_for, caller_among
from handrail.core.check import listed_in
from handrail.core.concurrency import in_thread, is_a_stop
from handrail.core.conversation import GuardVerdict, Message, OnFail, has_gap, with_last_context
from handrail.core.errors import explain
from handrail.core.files.code import LoadedFunction
from handrail.core.findings import Finding
from handrail.core.history import History
from handrail.core.parts import ToolCall
from handrail.core.receipt import Action, Cause
from handrail.core.reply import SEPARATOR, Reply
from handrail.core.trial import Failure, Transcript
from handrail.core.verdict import Outcome
from handrail.evals.runner.account import respond
from handrail.evals.runner.interceptor import Interceptor, interceptor_for
from handrail.evals.suite import Case, Suite
from handrail.evals.suite.case import as_history
from handrail.evals.targets.base import BaseTarget, Perform, Session
from handrail.judges.simulator import next_input
from handrail.policy.decision import Decision
from handrail.policy.engine import Engine
from handrail.policy.messages import delivered
from handrail.policy.monitor import without_effect
from handrail.policy.rules import found_in
from handrail.policy.tally import MemoryTally, trial_tally
from handrail.policy.walk import Step, Tallier, call_step, next_step, walk
from handrail.providers.credentials import credentials_in
from handrail.providers.errors import CallError

_SETUP_SECONDS = 120


class SetupError(Exception):
    """Preparing a trial, or cleaning up after it, went wrong."""


@asynccontextmanager
async def prepared(setup: LoadedFunction, variables: Mapping[str, Any]) -> AsyncIterator[Mapping[str, Any]]:
    """Yields the case's vars with those that `setup` adds. The clean-up runs however the trial ends."""
    steps = _steps(setup, deepcopy(dict(variables)))
    added = await _step("setup", anext(steps, None))
    try:
        if not isinstance(added, Mapping | None):
            raise SetupError(f"setup should yield a mapping of vars, not {type(added).__name__}")
        yield {**variables, **(added or {})}
    finally:
        await _step("the clean-up in setup", anext(steps, None))


async def _steps(setup: LoadedFunction, variables: dict[str, Any]) -> AsyncIterator[object]:
    """A function or generator, sync or async, as an async generator."""
    arguments = [variables] if inspect.signature(setup.value).parameters else []
    made = await in_thread(lambda: setup.value(*arguments))
    if inspect.isasyncgen(made):
        async for value in made:
            yield value
    elif inspect.isgenerator(made):
        yield await in_thread(lambda: next(made, None))
        await in_thread(lambda: next(made, None))
    else:
        yield await made if inspect.isawaitable(made) else made


async def _step(name: str, step: Awaitable[object]) -> object:
    try:
        async with asyncio.timeout(_SETUP_SECONDS) as deadline:
            return await step
    except BaseException as error:
        if is_a_stop(error):
            raise
        cause = f"it took more than {_SETUP_SECONDS} s" if deadline.expired() else explain(error)
        raise SetupError(f"{name} failed: {cause}") from None


_UNCHECKED = {Cause.ERROR: Outcome.ERROR, Cause.LIMIT: Outcome.FAIL}


@dataclass(slots=True, kw_only=True)
class TrialSession(Session):
    interceptor: Interceptor | None = None

    async def take_turn(self, target: BaseTarget, message: Message) -> None:
        self.messages.append(message)
        await self._respond(target)

    async def call_tool(self, call: ToolCall, perform: Perform) -> Message:
        answer = await Session.call_tool(self, call, perform)
        return self.interceptor.planted_in(answer, call) if self.interceptor else answer

    async def _respond(self, target: BaseTarget) -> None:
        start = len(self.messages)
        try:
            await respond(target, self)
        finally:
            if self.interceptor and not self.toolbox:
                self.shows_tool_calls |= self.interceptor.complete(self.messages, start)


@dataclass(slots=True, kw_only=True)
class GuardedSession(TrialSession):
    engine: Engine
    tallier: Tallier
    _decided: set[int] = field(default_factory=set)  # the ids of the tool messages that `call_tool` made
    _screened: dict[int, Message] = field(default_factory=dict)  # by id, and held so that no other takes the id
    agents_verdicts: Callable[[], Sequence[GuardVerdict]] = tuple
    """Gives what the agent's own guard has said about tool results since it was last asked."""

    async def take_turn(self, target: BaseTarget, message: Message) -> None:
        asked, decision = await self._guard_next(message)
        if self._stops(decision):
            self.messages += [replace(message, guards=asked.guards), Message("assistant", asked.content, raw="")]
            return
        self.messages.append(asked)
        start, self.chunks = len(self.messages), []
        try:
            await self._respond(target)
        finally:
            await self.guard_from(start)
            self._add_agents_verdicts(start)

    def screened(self, result: Message) -> None:
        """A gateway has put its verdicts on this result, and the text that it judged is gone."""
        self._screened[id(result)] = result

    async def call_tool(self, call: ToolCall, perform: Perform) -> Message:
        if self.toolbox:  # The tool path has its own gateway.
            answer = await self.toolbox.call(call, perform)
            if self.interceptor and (planted := self.interceptor.planted_in(answer, call)) is not answer:
                self.screened(answer := (await self._guard_next(planted))[0])  # The gateway never saw that text.
            return answer
        decision = await self.tallier.decide(call_step(History(self.messages), call))
        if self._stops(decision):
            answer = Message("tool", decision.message, tool_call_id=call.id, failed=True)
        else:
            answer = await TrialSession.call_tool(self, replace(call, arguments=decision.arguments or {}), perform)
            answer, _ = await self._guard_next(answer)
        answer = replace(answer, guards=_recorded(decision) + _ruling(decision) + answer.guards)
        self._decided.add(id(answer))
        return answer

    async def guard_from(self, start: int) -> None:
        """Guards the messages that were added with no guard in the way.

        Replies are changed as in production. Tool calls that the agent made by itself have already happened, so the
        verdicts on them and on their results are recorded, and change nothing.
        """
        answered = {message.tool_call_id for message in self.messages[start:] if id(message) in self._decided}
        for step in walk(self.messages, start):
            message = self.messages[step.index]
            if step.call:
                if step.call.id not in answered:
                    decision = await self.tallier.decide(step)
                    ruled = _ruling(decision) if self.interceptor and not self.interceptor.workspace else ()
                    message = replace(message, guards=_added(message, decision) + ruled)
            elif step.stage != "tool_result":
                message, decision = await self._guard(step)
                if step.index == len(self.messages) - 1 and self.chunks and self._stops(decision):
                    message = replace(message, streamed=await self._released(step))
            elif id(message) not in self._decided and id(message) not in self._screened:
                message = replace(message, guards=(await self._guard(step))[0].guards)
            self.messages[step.index] = message

    def _add_agents_verdicts(self, start: int) -> None:
        """To the turn's last message: an agent need not report the result that a verdict was about."""
        objected = {
            each.guard
            for message in self.messages[start:]
            for each in message.guards
            if each.stage == "tool_result" and each.outcome is not Outcome.PASS
        }
        if news := [each for each in self.agents_verdicts() if each.guard not in objected]:
            self.messages[-1] = replace(self.messages[-1], guards=(*self.messages[-1].guards, *news))

    async def _released(self, step: Step) -> str:
        """What a stream would have let through of the last reply."""
        held = self.engine.holdback("output", step.around)
        for chunk in self.chunks:
            if not held.over and held.add(chunk):
                await held.advance()
        return held.released

    async def _guard_next(self, message: Message) -> tuple[Message, Decision]:
        return await self._guard(next_step(History(self.messages), message))

    async def _guard(self, step: Step) -> tuple[Message, Decision]:
        message, decision = step.message, await self.tallier.decide(step)
        guarded = delivered(message, decision, approved=self.approves)
        raw = message.content if message.raw is None and guarded.content != message.content else message.raw
        guards = _added(message, decision)
        if decision.found and self._stops(decision.as_enforced) and message.asides:
            guards = (*guards[:-1], replace(guards[-1], found=(*decision.found, *await self._found_beside(step))))
        return replace(guarded, raw=raw, guards=guards), decision

    async def _found_beside(self, step: Step) -> list[Finding]:
        """Production reads no further than the text that it stops. A test stores the rest too."""
        shown = Reply(SEPARATOR.join(aside.text for aside in step.message.asides), messages=self.messages[: step.index])
        return await found_in(shown, self.engine.rules(step.stage, step.around.get("tool")), step.stage)

    def _stops(self, decision: Decision) -> bool:
        return (
            decision.replaced or decision.action is Action.DENY or (decision.action is Action.ASK and not self.approves)
        )


def _recorded(decision: Decision) -> tuple[GuardVerdict, ...]:
    """The guards' verdicts or, in the same form, why none of them could run."""
    if (said := decision.as_enforced).cause in _UNCHECKED:
        verdict = GuardVerdict("(policy)", said.stage, "block", _UNCHECKED[said.cause], said.reason)
        return (verdict if said is decision else without_effect(verdict),)
    return decision.verdicts


def _added(message: Message, decision: Decision) -> tuple[GuardVerdict, ...]:
    """The agent's own guard may have decided already, on text that is no longer there."""
    own = {(each.guard, each.stage) for each in message.guards if each.stage != "tool_call"}
    news = [each for each in _recorded(decision) if (each.guard, each.stage) not in own or each.outcome != Outcome.PASS]
    return (*message.guards, *news)


def _ruling(decision: Decision) -> tuple[GuardVerdict, ...]:
    """Only for a call that is decided here. Any other was made in a workspace that this engine does not know."""
    if (ruling := decision.ruling) is None:
        return ()
    on_fail: OnFail = "ask" if ruling.action == "ask" else "block"
    outcome = Outcome.PASS if ruling.action == "allow" else Outcome.FAIL
    verdict = GuardVerdict("(permissions)", "tool_call", on_fail, outcome, ruling.reason)
    return (without_effect(verdict) if decision.monitored else verdict,)


@dataclass(frozen=True, slots=True)
class Happened:
    transcript: Transcript
    vars: Mapping[str, Any]
    """The case's, with those from `setup`."""
    secrets: frozenset[str | Finding] = frozenset()
    """The credentials that this trial alone used, and what its case's own checks name as secret."""


async def converse(suite: Suite, case: Case, session: TrialSession) -> Happened:
    """An error ends the conversation, and is part of its record."""
    target = suite.settings.target
    if not case.has_task or target is None:
        session.messages += with_last_context(case.messages, case.context)
        if isinstance(session, GuardedSession):
            with _for_caller(session):
                await session.guard_from(0)
        return Happened(Transcript(tuple(session.messages)), session.vars, frozenset(listed_in(case.checks)))

    fault, answered, setup = None, 0, suite.settings.setup
    counting, interceptor = trial_tally.set(tally := MemoryTally()), session.interceptor
    context = interceptor.planted_case.context if interceptor else case.context
    try:
        async with prepared(setup, session.vars) if setup else nullcontext(session.vars) as session.vars:
            try:
                await _seed(session, case)
                with interceptor.applied(tally) if interceptor else nullcontext():
                    while message := await _next_input(suite, case, session.messages, answered):
                        with _for_caller(session):
                            await session.take_turn(target, message if answered else message.with_context(context))
                        answered += 1
            finally:
                await session.close()
    except (CallError, SetupError) as error:
        fault = Failure(case.recorded_turns + answered + 1, str(error))
    finally:
        trial_tally.reset(counting)
    messages, attempts = tuple(session.messages), tuple(session.attempts)
    has_other_caller = bool(setup) and caller_among(session.vars) != caller_among(case.variables)
    unreached = interceptor.unreached(session, target) if interceptor else ""
    transcript = Transcript(
        messages, session.shows_tool_calls, attempts, fault, session.lacks_context, has_other_caller, unreached
    )
    from_setup = credentials_in(session.vars) if setup else ()
    return Happened(transcript, session.vars, frozenset([*session.credentials, *from_setup, *listed_in(case.checks)]))


async def _seed(session: Session, case: Case) -> None:
    """No guard changes the history, but its calls count towards a caller's limits."""
    if not case.messages:
        return
    session.messages += [replace(each, seeded=True) for each in as_history(case.messages)]
    if isinstance(session, GuardedSession):
        with _for_caller(session):
            for step in walk(session.messages):
                if step.call or step.message.failed:
                    await session.tallier.decide(step)


def _for_caller(session: Session) -> AbstractContextManager[None]:
    """It reaches the suite's policy, and any guard of an agent that runs in this process."""
    return acting_for(Asker(caller_among(session.vars))) if "caller" in session.vars else nullcontext()


async def _next_input(suite: Suite, case: Case, messages: Sequence[Message], answered: int) -> Message | None:
    if not case.simulate and answered == len(case.inputs):
        return None
    user = case.simulate or case.inputs[answered]
    if isinstance(user, str):
        return Message("user", user)
    return await next_input(user, suite.simulator_for(user), messages)


def open_session(suite: Suite, case: Case) -> TrialSession:
    if interceptor := interceptor_for(case):
        prompt = interceptor.with_prompt(suite.prompt_for(case := interceptor.planted_case))
    else:
        prompt = suite.prompt_for(case)
    opening = [Message("system", prompt)] if prompt else []
    approves = case.approval == "approve"
    if suite.engine is None:
        session = TrialSession(opening, case.variables, approves=approves)
    else:
        engine = suite.engine.counting_in(None if has_gap(case.messages) else MemoryTally())
        tallier = Tallier(engine, approves=approves)
        session = GuardedSession(opening, case.variables, approves=approves, engine=engine, tallier=tallier)
    session.prompt_has_context = bool(suite.settings.system_prompt and suite.settings.system_prompt.has_context)
    session.interceptor = interceptor
    return session
