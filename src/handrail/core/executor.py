"""The one place where a check runs, as an eval, a guard or an assertion."""

from __future__ import annotations

from operator import index
from types import CoroutineType
from typing import TYPE_CHECKING

from pydantic_core import from_json, to_json

from handrail.core.problems import explain
from handrail.core.reply import Reply, Unchecked
from handrail.core.verdict import Outcome, Span, Verdict
from handrail.core.waiting import finish, in_thread, is_a_stop, within

if TYPE_CHECKING:
    from handrail.core.check import Check

_MISSING = {
    "reply": "there is no reply to check",
    "raw": "the agent gave no reply to check",
    "input": "there is no input to check",
    "context": "there is no context to check",
    "conversation": "there is no reply to check",
}


async def execute(check: Check, reply: Reply) -> Verdict:
    """The check's verdict. Whatever goes wrong in it is an `error`. It suspends only if the check `waits`."""
    try:
        if check.sees:
            reply = reply.showing(check.sees)
        if reply.silent and not check.parts and check.subject not in ("tools", "record"):
            return Verdict.not_exercised(_MISSING[reply.sees])
        verdict = check.kind.function(reply, **check.parameters)
        if isinstance(verdict, CoroutineType):
            verdict = await verdict
    except Unchecked as unchecked:
        return unchecked.verdict
    except BaseException as error:
        if is_a_stop(error):
            raise
        return Verdict.error(f"the check crashed: {explain(error)}")
    if not isinstance(verdict, Verdict):
        return Verdict.error(
            f"the check returned {type(verdict).__name__}; it should return Verdict.of(passed, reason)"
        )
    return verdict if check.kind.built_in else _vetted(verdict)


def _vetted(verdict: Verdict) -> Verdict:
    """A user's verdict in the types that it declares. Any other would break the run, or the store after it."""
    try:
        spans = tuple(Span(index(span.start), index(span.end), str(span.kind)) for span in verdict.spans)
        reason = str(verdict.reason).encode(errors="replace").decode()
        # As plain JSON, in which redaction can see every text that will be stored.
        details = None if verdict.details is None else from_json(to_json({**verdict.details}, fallback=repr))
        return Verdict(Outcome(verdict.outcome), reason, spans, details)
    except (AttributeError, TypeError, ValueError) as error:
        return Verdict.error(f"the check's verdict needs an outcome, a reason and Span(start, end)s: {explain(error)}")


async def execute_within(seconds: float, check: Check, reply: Reply) -> Verdict:
    """`execute` with a deadline, which takes an event loop. Code that never yields is left behind in a thread."""
    work = execute(check, reply) if check.waits else in_thread(lambda: finish(execute(check, reply), waits=False))
    try:
        return await within(seconds, work)
    except TimeoutError:
        return Verdict.error(f"the check gave no verdict within {seconds:g} s")
