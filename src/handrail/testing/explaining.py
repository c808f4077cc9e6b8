"""What a failed test says: the check, its reason and the offending text."""

from collections.abc import Iterator, Sequence

from handrail.core.printable import printable
from handrail.core.trial import Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.report.excerpts import excerpt, question, raw_reply, shortened

_MOST_VERDICTS = 20


def explain_trials(trials: Sequence[Trial]) -> str:
    """Each verdict of some redacted trials that is no pass: worst first, and only where it was first given."""
    found: dict[tuple[object, ...], list[tuple[Trial, TrialVerdict]]] = {}
    for outcome in (Outcome.FAIL, Outcome.ERROR, Outcome.NOT_EXERCISED):
        for trial in trials:
            for each in trial.verdicts:
                if each.standing is outcome:
                    same = (outcome, each.check, each.reason, trial.tool_path)
                    found.setdefault(same, []).append((trial, each))
    repeats = max(trial.repeat for trial in trials)
    blocks = ["\n".join(_lines(alike, repeats)) for alike in list(found.values())[:_MOST_VERDICTS]]
    if (more := len(found) - _MOST_VERDICTS) > 0:
        blocks.append(f"… and {more:,} more.")
    return printable("\n\n".join(blocks))


def _lines(alike: Sequence[tuple[Trial, TrialVerdict]], repeats: int) -> Iterator[str]:
    trial, verdict = alike[0]
    yield f"{verdict.standing}: {verdict.check}: {verdict.reason}"
    pieces = excerpt(trial, verdict)
    turns = sum(message.role == "user" for message in trial.transcript.messages)
    rows = {
        "requirement": ", ".join(dict.fromkeys(each.requirement for _, each in alike)),
        "tool path": trial.tool_path,
        "repeats": repeats > 1 and f"{len({each.repeat for each, _ in alike})} of {repeats}",
        "turn": verdict.turn and turns > 1 and f"{verdict.turn} of {turns}",
        "user": question(trial, verdict),
        "agent": _is_about_the_agent(trial, verdict) and "".join(text for text, _ in pieces),
        "raw": raw_reply(trial, verdict),
        "offending": ", ".join(f'"{text}"' for text, offending in pieces if offending),
        "review": "; ".join(f"{each.verdict} by {each.author}: {shortened(each.reason)}" for each in trial.reviews),
    }
    yield from (f"  {label:<11}  {text}" for label, text in rows.items() if text)


def _is_about_the_agent(trial: Trial, verdict: TrialVerdict) -> bool:
    return not verdict.marks or trial.transcript.messages[verdict.marks[0].message].role == "assistant"
