"""The commands that try a policy without enforcing it."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from handrail.cli.options import Ci, Overrides, PolicyPath, Root, SuitePath
from handrail.core.errors import InputError
from handrail.core.text import IN_JSON, escape_commands, printable


def check(
    policy: PolicyPath,
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="The text, or - for standard input.")] = Path("-"),
    stage: Annotated[
        Literal["input", "output", "tool_result"], typer.Option(help="The stage whose guards apply.")
    ] = "output",
) -> int:
    """Show what a policy's guards do to one text.

    Prints what would be delivered, and on standard error each guard that fired. Exits 0 if the text may go out, as it
    is or rewritten, 1 if it is blocked, replaced or needs approval, and 3 if a check broke.
    """
    from handrail.core.files.text import read_text
    from handrail.core.masker import Masker
    from handrail.core.receipt import Action
    from handrail.policy.guard import Guard
    from handrail.policy.rules import FIRED
    from handrail.policy.settings import load_policy

    loaded = load_policy(policy)
    if not any(stage in guard.stages for guard in loaded.guards.values()):
        raise InputError(f"{policy}: no guard applies at the {stage} stage, so nothing would be checked. See --stage.")
    text = read_text(file, newline="")  # with its own line ends
    decision = Guard(loaded).decide(text, stage)
    name, masked = "<stdin>" if file == Path("-") else file, Masker(decision.found).reason
    for verdict in (each for each in decision.verdicts if each.outcome in FIRED):
        line = text.count("\n", 0, verdict.spans[0].start) + 1 if verdict.spans else 1
        what = verdict.on_fail if verdict.outcome == "fail" else "error"
        print(printable(f"{name}:{line}: {verdict.guard} ({what}): {masked(verdict.reason)}"), file=sys.stderr)
    stopped = decision.replaced or decision.action in (Action.DENY, Action.ASK)
    delivered = f"{decision.message}\n" if stopped else decision.text
    sys.stdout.write(printable(delivered) if sys.stdout.isatty() else delivered)
    outcomes = {verdict.outcome for verdict in decision.verdicts}
    return 3 if "error" in outcomes and not (stopped and "fail" in outcomes) else int(stopped)


def replay(
    policy: PolicyPath,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="JSON lines, or - for standard input.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print each violation as a line of JSON.")] = False,
    root: Root = None,
    ci: Ci = False,
) -> int:
    """Show what a policy would have done to logged conversations.

    Exits 0 if it would have stopped nothing, 1 if it would have, and 3 if that is not known.
    """
    import asyncio
    import json
    from itertools import chain

    from pydantic_core import to_jsonable_python

    from handrail.cli.screen import console
    from handrail.evals.runner.replay import replay as replay_log
    from handrail.evals.runner.replay import show_replay, violation_line
    from handrail.evals.suite.logs import read_log
    from handrail.policy.settings import load_policy

    log = chain.from_iterable(map(read_log, logs))
    tally = asyncio.run(
        replay_log(
            load_policy(policy),
            log,
            lambda each: print(
                escape_commands(json.dumps(to_jsonable_python(each)), IN_JSON) if as_json else violation_line(each)
            ),
            root,
        )
    )
    screen = console(ci)
    screen.file = sys.stderr if as_json else sys.stdout
    show_replay(tally, screen)
    return 1 if tally.stopped else 3 if tally.unknown or not tally.applied.total() else 0


def coverage(path: SuitePath = Path(), overrides: Overrides = None, ci: Ci = False) -> int:
    """Find the guards and permissions that a suite does not test.

    Exits 0 if each is covered, 1 if one is not, and 3 if errors leave that unknown.
    """
    import asyncio

    from handrail.cli.screen import console
    from handrail.evals.runner.coverage import coverage_of, show_coverage
    from handrail.evals.suite import load_suite

    suite = load_suite(path, overrides or ())
    policy = suite.engine and suite.engine.policy
    if not policy or not (policy.guards or (policy.permissions and policy.permissions.rules())):
        raise InputError(f'{suite.file}: the suite has no "policy" with guards or rules, so there is nothing to cover.')
    found = asyncio.run(coverage_of(suite, policy))
    show_coverage(found, console(ci))
    gaps = [each for each in found if not each.covered]
    return 0 if not gaps else 3 if all(each.unknown for each in gaps) else 1
