"""Putting an `ask` to a person."""

import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import deepcopy
from hashlib import sha256

from handrail.core.caller import asker
from handrail.core.concurrency import finish, in_thread
from handrail.core.conversation import Message
from handrail.core.errors import explain
from handrail.core.findings import Finding
from handrail.core.receipt import Answer, ApprovalRequest
from handrail.core.redaction import redact
from handrail.core.verdict import Outcome
from handrail.policy.conversation import current
from handrail.policy.decision import Decision, rule_kind_of
from handrail.policy.permissions import Boundary
from handrail.policy.telemetry import logger
from handrail.policy.writes import diff_of

Approver = Callable[[ApprovalRequest], bool | Answer | Awaitable[bool | Answer]]
"""A sync or async function. Only True, or an `Answer` that approves, lets the action go ahead."""


def request_for(
    decision: Decision, boundary: Boundary | None, tool_path: str, server: str, listed: Iterable[Finding] = ()
) -> ApprovalRequest:
    accesses = decision.ruling.accesses if decision.ruling else ()
    granted = [each for each in accesses if each.needs_grant and each.kind in _VERBS]
    touches = [f"{_VERBS[each.kind]} {each.target}" for each in granted]
    if decision.ruling and decision.ruling.cwd and any(each.kind in ("command", "unknown") for each in accesses):
        touches.append(f"start in {decision.ruling.cwd}")  # The same command in another folder is another action.
    if server:
        touches.append(f"use the server {server}")
    return ApprovalRequest(
        decision.stage,
        decision.tool,
        deepcopy(decision.arguments),  # An approver cannot change what it approves.
        "" if decision.stage == "tool_call" else decision.text,
        decision.rule or "",
        decision.reason,
        tuple(touches),
        decision.diff
        or (diff_of(decision.tool or "", decision.arguments or {}, accesses, boundary) if boundary else ""),
        tool_path,
        rule_kind_of(decision),
        tuple(each.guard for each in decision.verdicts if each.on_fail == "ask" and each.outcome is Outcome.FAIL),
        tuple(each.target for each in granted),
        deepcopy(decision.caller),
        decision.conversation,
        found=(*decision.found, *listed),
    )


def conversation_keys(messages: Sequence[Message]) -> tuple[str, ...]:
    """Where a conversation has no id, it is all that was said up to a user's message. A retry comes at a later one."""
    who = asker.get()
    chain, keys = sha256(ascii(who.account).encode()), deque[str](maxlen=_LAST_TURNS)
    for message in () if who.conversation else messages:
        chain.update(ascii((message.role, message.content)).encode())
        if message.role == "user":
            keys.append(chain.hexdigest())
    if keys:
        return tuple(keys)
    name = who.conversation or (own.id if (own := current.get()) else "")
    return (sha256(ascii((who.account, name)).encode()).hexdigest(),) if name or who.account else ()


_LAST_TURNS = 20
_VERBS = {"read": "read", "write": "write", "list": "list", "search": "search", "host": "reach", "command": "run"}


async def ask(approver: Approver | None, request: ApprovalRequest, blocking: bool) -> Answer:
    """With `blocking`, there may be no event loop, and the caller's thread can be kept waiting."""
    if approver is None:
        return Answer(None, note="There is nobody to ask.")
    try:
        answer = approver(request) if blocking else await in_thread(lambda: approver(request))
        if inspect.isawaitable(answer):
            answer = finish(_awaited(answer), waits=True) if blocking else await answer
    except Exception as error:
        logger.error("asking for approval failed: %s", redact(explain(error)))
        return Answer(None, note=f"Asking failed ({type(error).__name__}).")  # The note goes to the model.
    return answer if isinstance(answer, Answer) else Answer(answer is True, "callback")


async def _awaited(answer: Awaitable[bool | Answer]) -> bool | Answer:
    return await answer
