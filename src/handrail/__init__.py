"""Write an AI agent's rules once: enforce them in production, and test them before a release."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handrail import checks as checks
    from handrail import judges as judges
    from handrail.core.check import Check as Check
    from handrail.core.check import check as check
    from handrail.core.conversation import Ending as Ending
    from handrail.core.conversation import Message as Message
    from handrail.core.errors import InputError as InputError
    from handrail.core.parts import ToolCall as ToolCall
    from handrail.core.passages import Passage as Passage
    from handrail.core.receipt import Answer as Answer
    from handrail.core.receipt import ApprovalRequest as ApprovalRequest
    from handrail.core.redaction import redact as redact
    from handrail.core.reply import Reply as Reply
    from handrail.core.verdict import Outcome as Outcome
    from handrail.core.verdict import Span as Span
    from handrail.core.verdict import Verdict as Verdict
    from handrail.evals.api import arun as arun
    from handrail.evals.api import run as run
    from handrail.gateways.fetch import afetch as afetch
    from handrail.gateways.fetch import fetch as fetch
    from handrail.policy.decision import Blocked as Blocked
    from handrail.policy.decision import Decision as Decision
    from handrail.policy.guard import Guard as Guard
    from handrail.policy.telemetry import Evaluation as Evaluation
    from handrail.policy.terminal import ask_at_terminal as ask_at_terminal
    from handrail.results.snapshot import SuiteResults as SuiteResults
    from handrail.results.snapshot import list_runs as list_runs
    from handrail.results.snapshot import load_results as load_results
    from handrail.store import Approvals as Approvals
    from handrail.store import Receipts as Receipts

__version__ = "0.1.0"

# Each name is imported when it is first used, so that a command pays only for what it needs.
_HOMES = {
    "Answer": "core.receipt",
    "ApprovalRequest": "core.receipt",
    "Approvals": "store",
    "Blocked": "policy.decision",
    "Check": "core.check",
    "Decision": "policy.decision",
    "Ending": "core.conversation",
    "Evaluation": "policy.telemetry",
    "Guard": "policy.guard",
    "InputError": "core.errors",
    "Message": "core.conversation",
    "Outcome": "core.verdict",
    "Passage": "core.passages",
    "Receipts": "store",
    "Reply": "core.reply",
    "Span": "core.verdict",
    "SuiteResults": "results.snapshot",
    "ToolCall": "core.parts",
    "Verdict": "core.verdict",
    "afetch": "gateways.fetch",
    "arun": "evals.api",
    "ask_at_terminal": "policy.terminal",
    "check": "core.check",
    "fetch": "gateways.fetch",
    "list_runs": "results.snapshot",
    "load_results": "results.snapshot",
    "redact": "core.redaction",
    "run": "evals.api",
}
_PACKAGES = ("checks", "judges")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"handrail.{name}")
    if name in _HOMES:
        return getattr(import_module(f"handrail.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'handrail' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
