"""The commands that try a policy without enforcing it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from handrail.cli.gateways import CallerOption
from handrail.cli.options import (
    DEFAULT_ADDRESS,
    DEFAULT_STORE,
    Ci,
    Overrides,
    PolicyPath,
    Root,
    StoreAddress,
    SuitePath,
    tell,
)
from handrail.cli.records import Since
from handrail.core.errors import InputError, Problem
from handrail.core.text import IN_JSON, escape_commands, printable

if TYPE_CHECKING:
    from handrail.policy.decision import Decision
    from handrail.policy.settings import Policy


def check(
    policy: PolicyPath,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The text. By default, or for -, standard input.")
    ] = None,
    stage: Annotated[
        Literal["input", "output", "tool_result"] | None,
        typer.Option(help="The stage whose guards apply to a text. By default, output."),
    ] = None,
    command: Annotated[str | None, typer.Option(metavar="TEXT", help="Decide this shell command.")] = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Decide a call of this tool. For --command, it is Bash.")
    ] = None,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="The arguments of that call.")] = None,
    root: Root = None,
    caller: CallerOption = None,
) -> int:
    """Show what a policy does to one text, command or tool call. Nothing is run.

    For a text, prints what would be delivered, and on standard error each guard that fired. For a call, prints the
    action (allow, defer, ask or deny), the rule that decided, and why. Exits 0 if it may go ahead, as it is or
    rewritten, or is deferred, 1 if it is blocked, replaced or needs approval, and 3 if a check broke.
    Under `mode: monitor` it shows what enforcing would do.
    """
    from handrail.core.caller import Asker, acting_for
    from handrail.gateways.callers import caller_given

    with acting_for(Asker(caller_given(caller))):
        if (command, tool, arguments) == (None, None, None):
            return _check_text(policy, file or Path("-"), stage or "output")
        if file or stage:
            raise InputError("FILE and --stage are for a text. Give either a text, or --command or --tool.")
        if not tool and command is None:
            raise InputError("--arguments needs --tool, the name of the tool that gets them.")
        given = _object_in(arguments or "{}") | ({} if command is None else {"command": command})
        return _check_call(policy, tool or "Bash", given, root)


def _load(file: Path) -> "Policy":
    from handrail.policy.loader import load_policy

    policy = load_policy(file)
    tell(policy.notices + ["This is what it would do."] * (policy.mode == "monitor"))
    return policy


def _check_text(policy: Path, file: Path, stage: Literal["input", "output", "tool_result"]) -> int:
    from handrail.core.files.text import read_text
    from handrail.core.masker import Masker
    from handrail.core.receipt import Action
    from handrail.policy.guard import Guard
    from handrail.policy.rules import FIRED

    loaded = _load(policy)
    if not any(stage in guard.stages for guard in loaded.guards.values()):
        hint = "--stage, --command and --tool" if loaded.permissions else "--stage"
        raise InputError(f"{policy}: no guard applies at the {stage} stage, so nothing would be checked. See {hint}.")
    text = read_text(file, newline="")  # with its own line ends
    decision = Guard(loaded).decide(text, stage).as_enforced
    name, masked = "<stdin>" if file == Path("-") else file, Masker(decision.found).reason
    for verdict in (each for each in decision.verdicts if each.outcome in FIRED):
        line = text.count("\n", 0, verdict.spans[0].start) + 1 if verdict.spans else 1
        what = verdict.on_fail if verdict.outcome == "fail" else "error"
        print(printable(f"{name}:{line}: {verdict.guard} ({what}): {masked(verdict.reason)}"), file=sys.stderr)
    stopped = decision.replaced or decision.action in (Action.DENY, Action.ASK)
    delivered = f"{decision.message}\n" if stopped else decision.text
    sys.stdout.write(printable(delivered) if sys.stdout.isatty() else delivered)
    return _exit_code(decision, stopped=stopped)


def _check_call(policy: Path, tool: str, arguments: dict[str, Any], root: Path | None) -> int:
    from handrail.core.masker import Masker
    from handrail.core.receipt import Action
    from handrail.policy.decision import with_ruling
    from handrail.policy.engine import Engine, Gateway
    from handrail.policy.rules import FIRED
    from handrail.policy.tally import counted_tools
    from handrail.store.tally import StoredTally

    loaded = _load(policy)
    tally = StoredTally(DEFAULT_STORE) if counted_tools(loaded) else None
    engine = Engine(loaded, Gateway(defers=True), root=root, tally=tally)
    if not loaded.permissions and not engine.rules("tool_call", tool):
        raise InputError(f"{policy}: it has no permissions and no guard on {tool}, so nothing would be checked.")
    decision = engine.finish(engine.decide_tool(tool, arguments, {})).as_enforced
    ruling, masked = decision.ruling, Masker(decision.found).reason
    if ruling and decision.monitored:
        print("The permissions have mode: monitor. This is what they would do with mode: enforce.", file=sys.stderr)
        decision = with_ruling(decision, ruling, monitors=False, defers=True)
    stopped = decision.action in (Action.DENY, Action.ASK)
    action, rule, reason = decision.action, decision.rule, decision.reason
    if ruling and ruling.action is Action.DEFER and not stopped:
        action, rule, reason = ruling.action, ruling.rule, ruling.reason
    print(printable(f"{action} ({rule})\n{masked(reason)}" if rule else f"{action}\nNo guard fired."))
    for verdict in (each for each in decision.verdicts if each.outcome in FIRED):
        what = verdict.on_fail if verdict.outcome == "fail" else "error"
        print(printable(f"{verdict.guard} ({what}): {masked(verdict.reason)}"), file=sys.stderr)
    return _exit_code(decision, stopped=stopped)


def _object_in(text: str) -> dict[str, Any]:
    from handrail.core.json import decode_json

    try:
        given = decode_json(text)
    except Problem as problem:
        raise InputError(f"--arguments {problem.what}.") from None
    if not isinstance(given, dict):
        raise InputError("""--arguments should be a JSON object, such as '{"path": "a.txt"}'.""")
    return given


def _exit_code(decision: "Decision", *, stopped: bool) -> int:
    outcomes = {verdict.outcome for verdict in decision.verdicts}
    return 3 if "error" in outcomes and not (stopped and "fail" in outcomes) else int(stopped)


def replay(
    policy: PolicyPath,
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LOG]...", help="JSON lines, or - for standard input. By default, the receipts."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each violation or change as a line of JSON.")] = False,
    root: Root = None,
    ci: Ci = False,
    since: Since = None,
    address: StoreAddress = DEFAULT_ADDRESS,
) -> int:
    """Show what a policy would have done to a log, or to the receipts.

    With no log, it shows what would change in the stored receipts. Exits 0 if it would have stopped nothing in a log,
    or changed no receipt, 1 if it would have, and 3 if that is not known.
    """
    import asyncio
    from itertools import chain

    from handrail.cli.screen import console
    from handrail.evals.replay.logs import replay as replay_log
    from handrail.evals.replay.logs import show_replay, violation_line
    from handrail.evals.suite.logs import read_log

    if not logs:
        return _replay_receipts(policy, address, since, root, as_json, ci)
    if since or address != DEFAULT_ADDRESS:
        raise InputError("--since and --store choose receipts. Give either those, or a log.")
    log = chain.from_iterable(map(read_log, logs))
    tally = asyncio.run(
        replay_log(_load(policy), log, _print_json if as_json else lambda it: print(violation_line(it)), root)
    )
    screen = console(ci)
    screen.file = sys.stderr if as_json else sys.stdout
    show_replay(tally, screen)
    return 1 if tally.stopped else 3 if tally.unknown or not tally.applied.total() else 0


def _replay_receipts(policy: Path, address: str, since: str | None, root: Path | None, as_json: bool, ci: bool) -> int:
    import asyncio

    from handrail.cli.screen import console
    from handrail.evals.replay.receipts import UNKNOWN, Change, change_line, replay_receipts, show_receipt_replay
    from handrail.results.receipt_totals import since_in
    from handrail.store import Receipts

    def show(change: Change) -> None:
        if as_json:
            _print_json(change)
        elif change.after != UNKNOWN:
            print(change_line(change))

    with Receipts(address) as store:
        store.open(create=False)
        found = asyncio.run(replay_receipts(_load(policy), store, since_in(since), show, root))
    screen = console(ci)
    screen.file = sys.stderr if as_json else sys.stdout
    show_receipt_replay(found, screen)
    return 1 if found.changes else 3 if found.is_unknown else 0


def _print_json(record: object) -> None:
    import json

    from pydantic_core import to_jsonable_python

    print(escape_commands(json.dumps(to_jsonable_python(record)), IN_JSON))


def coverage(path: SuitePath = Path(), overrides: Overrides = None, ci: Ci = False) -> int:
    """Find the guards and permissions that a suite does not test.

    Exits 0 if each is covered, 1 if one is not, and 3 if errors leave that unknown.
    """
    import asyncio

    from handrail.cli.screen import console
    from handrail.evals.coverage import coverage_of, policies_of, show_coverage
    from handrail.evals.suite import load_suite

    suite = load_suite(path, overrides or ())
    policies = policies_of(suite).values()
    if not any(each.guards or (each.permissions and each.permissions.rules()) for each in policies):
        raise InputError(f'{suite.file}: the suite has no "policy" with guards or rules, so there is nothing to cover.')
    if any(each.mode == "monitor" for each in policies):
        raise InputError(f"{suite.file}: its policy has mode: monitor and protects nothing, so nothing can be covered.")
    tell(suite.notices)
    found = asyncio.run(coverage_of(suite))
    show_coverage(found, console(ci))
    gaps = [each for each in found if not each.covered]
    return 0 if not gaps else 3 if all(each.unknown for each in gaps) else 1
