"""Putting logged conversations to a policy, one at a time."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from handrail.core.conversation import Message
from handrail.core.problems import InputError
from handrail.core.redaction import redact
from handrail.core.verdict import Outcome
from handrail.guard import Action, Decision
from handrail.guard.deciding import OBJECTING
from handrail.guard.engine import Engine, Surroundings
from handrail.models import connections
from handrail.release.replay import ERROR, Objection, Replay
from handrail.suite.logs import Logged

_PERMISSIONS = "permissions"
_RULINGS = {"deny": "block", "defer": "block", "ask": "ask"}


async def replay(engine: Engine, log: Iterable[Logged], on_objection: Callable[[Objection], None]) -> Replay:
    """Each message is decided with the history that was logged, whatever the policy would have made of that."""
    policy = engine.policy
    tally = Replay(applied=Counter(dict.fromkeys([*policy.guards, *[_PERMISSIONS] * bool(policy.permissions)], 0)))
    async with connections():
        for place, messages in log:
            objections = []
            if isinstance(messages, InputError):
                reason = redact(str(messages).removeprefix(f"{place}: "))
                objections.append(Objection(place, None, None, None, "(the log)", ERROR, reason))
            else:
                async for turn, decision in _decisions(engine, messages):
                    tally.applied.update(verdict.guard for verdict in decision.verdicts)
                    tally.applied.update([_PERMISSIONS] if decision.ruling else [])
                    objections += [
                        Objection(place, turn, decision.stage, decision.tool, rule, action, redact(reason))
                        for rule, action, reason in _objections(decision)
                    ]
            tally.add(objections)
            for objection in objections:
                on_objection(objection)
    return tally


async def _decisions(engine: Engine, messages: Sequence[Message]) -> AsyncIterator[tuple[int, Decision]]:
    turn, tools, context = 0, dict[str, str](), list[str]()
    for index, message in enumerate(messages):
        context += message.context
        around = Surroundings(messages=messages[:index], context=context)
        if message.role == "user":
            turn += 1
            yield turn, await engine.decide(message.content, "input", around)
        elif message.role == "tool":
            around["tool"] = tools.get(message.tool_call_id)
            yield turn, await engine.decide(message.content, "tool_result", around)
        elif message.is_reply:
            yield turn, await engine.decide(message.content, "output", around)
        for call in message.tool_calls:
            tools[call.id] = call.name
            around = Surroundings(messages=messages[: index + 1], context=context, call_id=call.id)
            yield turn, await engine.decide_tool(call.name, call.arguments, around)


def _objections(decision: Decision) -> list[tuple[str, str, str]]:
    """Each rule that objects, with its action and reason."""
    found: list[tuple[str, str, str]] = [
        (each.guard, each.on_fail if each.outcome is Outcome.FAIL else ERROR, each.reason)
        for each in decision.verdicts
        if each.outcome in OBJECTING
    ]
    if (ruling := decision.ruling) and ruling.action in _RULINGS:
        action = "monitor" if decision.monitored else _RULINGS[ruling.action]
        found.append((ruling.rule or _PERMISSIONS, action, ruling.reason))
    # A text may be too long to check, or hold what a guard must redact and cannot.
    if decision.action is Action.DENY and {"block", ERROR}.isdisjoint(action for _, action, _ in found):
        found.append((decision.rule or ERROR, ERROR if decision.rule == ERROR else "block", decision.reason))
    return found
