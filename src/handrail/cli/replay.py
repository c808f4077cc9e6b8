import sys
from pathlib import Path
from typing import Annotated

import typer

from handrail.cli.options import Ci, PolicyPath, Root


def replay(
    policy: PolicyPath,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="JSON lines, or - for standard input.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print each objection as a line of JSON.")] = False,
    root: Root = None,
    ci: Ci = False,
) -> None:
    """Show what a policy would have done to logged conversations.

    Exits 0 if it would have stopped nothing, 1 if it would have, and 3 if that is not known.
    """
    import asyncio
    import json
    from itertools import chain

    from pydantic_core import to_jsonable_python

    from handrail.cli.screen import console
    from handrail.guard import load_policy
    from handrail.guard.engine import Engine
    from handrail.report.replay import objection_line, show_replay
    from handrail.runner import replaying
    from handrail.suite.logs import read_log

    engine = Engine(load_policy(policy), root=root)
    log = chain.from_iterable(map(read_log, logs))
    tally = asyncio.run(
        replaying.replay(
            engine,
            log,
            lambda each: print(json.dumps(to_jsonable_python(each)) if as_json else objection_line(each)),
        )
    )
    screen = console(ci)
    screen.file = sys.stderr if as_json else sys.stdout
    show_replay(tally, screen)
    sys.exit(1 if tally.stopped else 3 if tally.unknown or not tally.applied.total() else 0)
