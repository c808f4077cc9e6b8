"""The commands that enforce a policy on live traffic."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from handrail.cli.options import DEFAULT_ADDRESS, PolicyFile, Root, StoreAddress, Wait, tell
from handrail.core.errors import InputError
from handrail.gateways.hooks.options import DEADLINE, Options, harness_named

if TYPE_CHECKING:
    from handrail.gateways.mcp.server import Server
    from handrail.gateways.webhook import Webhook
    from handrail.policy.engine import Engine, Gateway
    from handrail.policy.settings import Policy
    from handrail.store import Approvals

CallerOption = Annotated[
    str | None,
    typer.Option("--caller", metavar="ID", help="Who is asking: an id or a JSON object. By default, $HANDRAIL_CALLER."),
]


def serve(
    policy: PolicyFile,
    upstream: Annotated[str, typer.Option(metavar="URL", help="The base URL that the client would have used.")],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="With 0, any free port.")],
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Beyond loopback, set $HANDRAIL_TOKEN.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="How many processes serve.")] = 1,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="The upstream's longest silence.")] = 600,
    deadline: Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="Its longest whole answer.")] = 3600,
    max_body: Annotated[int, typer.Option(metavar="BYTES", min=1, help="The largest request.")] = 32 * 2**20,
    read_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.001, help="For a request's headers to arrive, and for its body.")
    ] = 30,
    drain: Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="For open requests, after a signal.")] = 8,
    memory: Annotated[int, typer.Option(metavar="MB", min=1, help="For what it remembers of conversations.")] = 160,
    retries: Annotated[
        int, typer.Option(metavar="N", min=0, max=20, help="How often a model may try another way after a denied call.")
    ] = 2,
    root: Root = None,
    wait: Wait = 300,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", help="Is told of each call that waits. Set $HANDRAIL_WEBHOOK_SECRET.")
    ] = None,
    store: StoreAddress = DEFAULT_ADDRESS,
) -> None:
    """Guard a model's API, for clients in any language.

    Speaks OpenAI's chat completions and Responses, Anthropic's messages and Gemini's API, streamed or not. Prints its
    URL, and on standard error each guard that fires. Takes up an edited policy, and has GET /health and GET /metrics.
    """
    from handrail.gateways.approvals import PREFIX, ApprovalRoutes, approvers_in_environment
    from handrail.gateways.chat import Proxy, Upstream
    from handrail.gateways.chat.memory import Memory
    from handrail.gateways.chat.metrics import Metrics
    from handrail.gateways.chat.server import Server, log_to_stderr, token_for
    from handrail.gateways.chat.workers import serve_alone, supervise
    from handrail.gateways.webhook import Webhook
    from handrail.policy.engine import Gateway
    from handrail.policy.reload import WatchedPolicy

    log_to_stderr()
    token, watched = token_for(host), WatchedPolicy(policy, _load_to_serve)
    provider = Upstream(upstream, timeout, deadline)
    approvers, announcer = approvers_in_environment(token), None if webhook is None else Webhook(webhook)

    @contextmanager
    def opened(remembered: Memory, metrics: Metrics) -> Iterator[Server]:
        """Each worker has connections of its own."""
        with _engines(Gateway("serve"), root, store, wait, announcer) as (new_engine, approvals):
            proxy = Proxy(
                new_engine(watched.policy),
                provider,
                max_body,
                retries=retries,
                read_timeout=read_timeout,
                memory=remembered,
                metrics=metrics,
            )
            watched.apply = lambda changed: proxy.use(new_engine(changed))
            routes = {PREFIX: ApprovalRoutes(approvals, approvers)}
            yield Server(proxy, token=token, watched=watched, approvals=approvals, routes=routes, drain=drain)

    run = serve_alone if workers == 1 else partial(supervise, workers)
    run(opened, Memory(memory * 2**20), host, port, lambda url: print(f"Listening on {url}", flush=True))


def _load_to_serve(file: Path) -> "Policy":
    from handrail.judges.judge import models_in
    from handrail.policy.loader import load_policy
    from handrail.providers.settings import require_keys

    policy = load_policy(file)
    if not policy.guards and not policy.permissions:
        raise InputError(f"{file}: the policy has no guards and no permissions, so nothing would be checked.")
    require_keys((model for guard in policy.guards.values() for model in models_in(guard.check)), file)
    return policy


def mcp(
    policy: PolicyFile,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Starts the server.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A streamable HTTP server.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="Sent to --url. ${NAME} is filled in.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="Serve HTTP on loopback, in place of stdio.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the pins are kept under. By default, the command or URL.")
    ] = None,
    root: Root = None,
    store: StoreAddress = DEFAULT_ADDRESS,
    wait: Wait = 300,
    caller: CallerOption = None,
) -> int:
    """Guard an MCP server's tools.

    Give this command to the client in place of the server's own. Tool definitions are pinned when they are first seen,
    and a change needs approval.
    """
    import asyncio
    import logging

    from handrail.gateways.callers import caller_given
    from handrail.gateways.mcp.server import ServerError
    from handrail.gateways.mcp.session import Proxy
    from handrail.gateways.mcp.stdio import serve_stdio
    from handrail.policy.engine import Gateway
    from handrail.policy.loader import load_policy
    from handrail.store.pins import Pins

    new_server, identity, shown = _server(command, url, header or [])
    logging.basicConfig(format="handrail: %(message)s")
    announce = partial(print, "Listening on", file=sys.stdout, flush=True)
    with redirect_stdout(sys.stderr):  # What a check of the user's prints must not reach the client.
        loaded = load_policy(policy)
        if loaded.permissions is None and not any(guard.is_on_tools for guard in loaded.guards.values()):
            raise InputError(f"{policy}: the policy has no permissions and no guards on tools, so nothing to enforce.")
        gateway = Gateway("mcp", tables=["mcp"], server=name or shown, server_name=name or "")
        with _engine(loaded, gateway, root, store, wait) as engine, Pins(store, name or identity) as pins:
            proxy = Proxy(engine, pins, new_server, caller_given(caller))
            try:
                if port is None:
                    asyncio.run(serve_stdio(proxy))
                else:
                    from handrail.gateways.mcp.listener import serve_http

                    asyncio.run(serve_http(proxy, port, announce))
            except ServerError as error:
                print(f"handrail: {error}", file=sys.stderr)
                return 1
    return 0


def _server(command: list[str] | None, url: str | None, headers: list[str]) -> tuple[Callable[[], "Server"], str, str]:
    """How to reach the server, what to know it by, and what to show of that: any argument or path may be a key."""
    if url and not command:
        from handrail.gateways.mcp.remote import RemoteServer, read_endpoint
        from handrail.providers.credentials import url_without_credentials

        endpoint = read_endpoint(url, headers)
        return partial(RemoteServer, *endpoint), url_without_credentials(url), urlsplit(endpoint[0]).hostname or ""
    if not command or url or headers:
        raise InputError("Give either the server's command after --, or --url with any --header.")
    if not shutil.which(command[0]):
        raise InputError(f"The server {command[0]} is not a program that can be started.")
    from handrail.gateways.mcp.server import ServerProcess

    return partial(ServerProcess, command), shlex.join(command), Path(command[0]).name


def hook(
    harness: Annotated[str, typer.Argument(metavar="HARNESS", help="claude-code, codex or gemini.")],
    policy: PolicyFile,
    root: Root = None,
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, .handrail in the workspace.")] = None,
    ask: Annotated[str, typer.Option(metavar="prompt|store", help="Where a person answers an ask.")] = "prompt",
    wait: Wait = 0,
    deadline: Annotated[
        float, typer.Option(metavar="SECONDS", help="Deny a call that takes longer to decide.")
    ] = DEADLINE,
    caller: CallerOption = None,
    print_settings: Annotated[bool, typer.Option("--print-settings", help="Print the harness's settings.")] = False,
    install: Annotated[bool, typer.Option("--install", help="Add the hook to the workspace's settings.")] = False,
) -> int:
    """Enforce a policy on a coding agent's tool calls.

    Run it once with --install. The agent then starts it for each call, which it reads on standard input.
    """
    from handrail.gateways.hooks import installer
    from handrail.gateways.hooks.handler import Hook
    from handrail.gateways.hooks.supervisor import run_hook

    options = Options(harness_named(harness), policy, root, store, ask, wait, deadline, caller)
    if not (print_settings or install):
        return run_hook(options.arguments())
    options = options.anchored(Path())
    with Hook(options) as loaded:  # A policy that is wrong should be refused now, and not at each call.
        project, events = loaded.workspace, loaded.events
        tell(loaded.notices)
    entry = (options.harness, options.command(), options.seconds, events)
    if print_settings:
        print(json.dumps(installer.with_hook({}, *entry), indent=2))
    if install:
        print(f"The hook is in {installer.install(project, *entry)}.", file=sys.stderr)
    else:
        print(f"These settings belong in {project / options.harness.settings_file}.", file=sys.stderr)
    print(options.harness.advice, file=sys.stderr)
    return 0


def exec(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments.")],
    policy: PolicyFile,
    root: Root = None,
    store: StoreAddress = DEFAULT_ADDRESS,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass this variable on.")] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.001, metavar="SECONDS", help="Less time than limits.command_seconds.")
    ] = None,
    wait: Wait = 300,
    caller: CallerOption = None,
) -> int:
    """Run a command in a sandbox that the policy confines.

    Exits with the command's own code, with 124 if its time ran out, and with 2 if it was refused.
    """
    import asyncio

    from handrail.core.caller import Asker, acting_for
    from handrail.gateways.callers import caller_given
    from handrail.gateways.sandbox.command import run_sandboxed
    from handrail.policy.decision import Blocked
    from handrail.policy.engine import Gateway
    from handrail.policy.loader import load_policy

    if unset := [name for name in env or () if name not in os.environ]:
        raise InputError(f"--env takes the name of a variable that is set, and {unset[0].partition('=')[0]} is not.")
    variables = {name: os.environ[name] for name in env or ()}
    who = Asker(caller_given(caller))
    with _engine(load_policy(policy), Gateway("sandbox"), root, store, wait) as engine, acting_for(who):
        try:
            ran = asyncio.run(run_sandboxed(engine, command, env=variables, stdin=None, seconds=timeout))
        except Blocked as blocked:
            raise InputError(blocked.message) from None
    sys.stdout.buffer.write(ran.stdout)
    sys.stderr.buffer.write(ran.stderr)
    if ran.timed_out:
        print("handrail: the command ran out of time. See --timeout and limits.command_seconds.", file=sys.stderr)
    return ran.code


@contextmanager
def _engine(policy: "Policy", gateway: "Gateway", root: Path | None, store: str, wait: float) -> Iterator["Engine"]:
    with _engines(gateway, root, store, wait) as (new_engine, _):
        tell(policy.notices)
        yield new_engine(policy)


@contextmanager
def _engines(
    gateway: "Gateway", root: Path | None, store: str, wait: float, webhook: "Webhook | None" = None
) -> Iterator[tuple[Callable[["Policy"], "Engine"], "Approvals"]]:
    """Makes engines whose receipts go to the store, and whose approvals wait there."""
    from handrail.policy.engine import Engine
    from handrail.policy.tally import tally_beside
    from handrail.policy.telemetry import in_request, report_wait
    from handrail.store import Approvals, Receipts

    def announce(approval: str) -> None:
        report_wait(approval)
        if webhook:
            webhook.announce(approvals, approval)
        advice = f"See: handrail approvals --store {approvals.name if approvals.is_remote else store}"
        print(f"handrail: a call waits for approval {approval}{in_request()}. {advice}", file=sys.stderr)

    with Receipts(store) as receipts, Approvals(store, wait=wait, on_wait=announce) as approvals:
        receipts.open()  # A store that cannot be written should stop the gateway now, and not deny each call later.
        tally = tally_beside([receipts])
        yield partial(Engine, gateway=gateway, root=root, approver=approvals, receipts=receipts, tally=tally), approvals
