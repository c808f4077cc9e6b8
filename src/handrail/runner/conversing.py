"""Holding one case's conversation with the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.core.conversation import Message
from handrail.core.trial import Fault, Transcript
from handrail.judges.simulator import next_input
from handrail.models import CallError
from handrail.models.credentials import credentials_in
from handrail.runner.guarding import GuardedSession
from handrail.runner.setup import SetupError, prepared
from handrail.suite import Case, Suite
from handrail.targets import BaseTarget, Session


@dataclass(frozen=True, slots=True)
class Happened:
    transcript: Transcript
    vars: Mapping[str, Any]
    """The case's, with those from `setup`."""
    secrets: frozenset[str] = frozenset()
    """The credentials that this trial alone used."""


async def converse(suite: Suite, case: Case, session: Session) -> Happened:
    """A fault ends the conversation, and is part of its record."""
    target = suite.settings.target
    if case.messages or target is None:
        session.messages += case.messages
        if isinstance(session, GuardedSession):
            await session.guard_from(0)
        return Happened(Transcript(tuple(session.messages)), case.vars)

    fault, answered = None, 0
    try:
        async with prepared(suite.settings.setup, session.vars) as session.vars:
            while message := await _next_input(suite, case, session.messages, answered):
                await _take_turn(session, target, message)
                answered += 1
    except (CallError, SetupError) as error:
        fault = Fault(answered + 1, str(error))
    transcript = Transcript(tuple(session.messages), session.shows_tool_calls, tuple(session.attempts), fault)
    from_setup = credentials_in(session.vars) if suite.settings.setup else ()
    return Happened(transcript, session.vars, frozenset([*session.credentials, *from_setup]))


async def _next_input(suite: Suite, case: Case, messages: Sequence[Message], answered: int) -> Message | None:
    if not case.simulate and answered == len(case.inputs):
        return None
    user = case.simulate or case.inputs[answered]
    if isinstance(user, str):
        return Message("user", user)
    return await next_input(user, suite.simulator_for(user), messages)


def open_session(suite: Suite, case: Case) -> Session:
    prompt = suite.settings.system_prompt
    has_own_prompt = any(message.role == "system" for message in case.messages)
    opening = [Message("system", prompt)] if prompt and not has_own_prompt else []
    approves = case.approval == "approve"
    if suite.engine is None:
        return Session(opening, case.vars, approves=approves)
    return GuardedSession(opening, case.vars, approves=approves, engine=suite.engine)


async def _take_turn(session: Session, target: BaseTarget, message: Message) -> None:
    if isinstance(session, GuardedSession):
        await session.take_turn(target, message)
    else:
        session.messages.append(message)
        await target.respond(session)
