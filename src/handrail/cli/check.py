import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from handrail.cli.options import PolicyPath
from handrail.core.printable import printable
from handrail.core.problems import InputError


def check(
    policy: PolicyPath,
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="The text, or - for standard input.")] = Path("-"),
    stage: Annotated[
        Literal["input", "output", "tool_result"], typer.Option(help="The stage whose guards apply.")
    ] = "output",
) -> None:
    """Show what a policy's guards do to one text.

    Prints what would be delivered, and on standard error each guard that fired. Exits 0 if the text may go out, as it
    is or rewritten, 1 if it is blocked, replaced or needs approval, and 3 if a check broke.
    """
    from handrail.files import read_verbatim
    from handrail.guard import Action, Guard, load_policy
    from handrail.report.decisions import findings

    loaded = load_policy(policy)
    if not any(stage in guard.stages for guard in loaded.guards.values()):
        raise InputError(f"{policy}: no guard applies at the {stage} stage, so nothing would be checked. See --stage.")
    text = read_verbatim(file)
    decision = Guard(loaded).decide(text, stage)
    for line in findings(decision, text, "<stdin>" if file == Path("-") else str(file)):
        print(printable(line), file=sys.stderr)
    stopped = decision.replaced or decision.action in (Action.DENY, Action.ASK)
    delivered = f"{decision.message}\n" if stopped else decision.text
    sys.stdout.write(printable(delivered) if sys.stdout.isatty() else delivered)
    outcomes = {verdict.outcome for verdict in decision.verdicts}
    sys.exit(3 if "error" in outcomes and not (stopped and "fail" in outcomes) else int(stopped))
