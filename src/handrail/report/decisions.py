"""A guard's decision on a file, as lines that an editor can jump to."""

from collections.abc import Iterator

from handrail.core.redaction import redact
from handrail.core.verdict import Outcome
from handrail.guard import Decision
from handrail.guard.deciding import OBJECTING


def findings(decision: Decision, text: str, name: str) -> Iterator[str]:
    for verdict in decision.verdicts:
        if verdict.outcome in OBJECTING:
            line = text.count("\n", 0, verdict.spans[0].start) + 1 if verdict.spans else 1
            what = verdict.on_fail if verdict.outcome is Outcome.FAIL else "error"
            yield f"{name}:{line}: {verdict.guard} ({what}): {redact(verdict.reason)}"
