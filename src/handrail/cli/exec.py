import os
import sys
from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, PolicyFile, Root, StoreFolder, Wait
from handrail.core.problems import InputError


def exec(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments.")],
    policy: PolicyFile,
    root: Root = None,
    store: StoreFolder = DEFAULT_STORE,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass this variable on.")] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.001, metavar="SECONDS", help="Less time than limits.command_seconds.")
    ] = None,
    wait: Wait = 300,
) -> None:
    """Run a command in a sandbox that the policy confines.

    Exits with the command's own code, with 124 if its time ran out, and with 2 if it was refused.
    """
    import asyncio

    from handrail.cli.doors import door_engine
    from handrail.gateways.sandbox import run_sandboxed
    from handrail.guard import Blocked, load_policy
    from handrail.guard.engine import Door

    if unset := [name for name in env or () if name not in os.environ]:
        raise InputError(f"--env takes the name of a variable that is set, and {unset[0].partition('=')[0]} is not.")
    variables = {name: os.environ[name] for name in env or ()}
    with door_engine(load_policy(policy), Door("sandbox"), root, store, wait) as engine:
        try:
            ran = asyncio.run(run_sandboxed(engine, command, env=variables, stdin=None, seconds=timeout))
        except Blocked as blocked:
            raise InputError(blocked.message) from None
    sys.stdout.buffer.write(ran.stdout)
    sys.stderr.buffer.write(ran.stderr)
    if ran.timed_out:
        print("handrail: the command ran out of time. See --timeout and limits.command_seconds.", file=sys.stderr)
    raise typer.Exit(ran.code)
