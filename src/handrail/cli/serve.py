from typing import Annotated

import typer

from handrail.cli.options import DEFAULT_STORE, PolicyFile, Root, StoreFolder, Wait
from handrail.core.problems import InputError


def serve(
    policy: PolicyFile,
    upstream: Annotated[str, typer.Option(metavar="URL", help="The base URL that the client would have used.")],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="With 0, any free port.")],
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="The upstream's longest silence.")] = 600,
    deadline: Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="Its longest whole answer.")] = 3600,
    max_body: Annotated[int, typer.Option(metavar="BYTES", min=1, help="The largest request.")] = 32 * 2**20,
    root: Root = None,
    wait: Wait = 300,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Guard a model's API, for clients in any language.

    Answers on /v1/chat/completions and /v1/messages, streamed or not. Prints its URL, and on standard error each guard
    that fires.
    """
    import asyncio
    import logging

    from handrail.cli.doors import door_engine
    from handrail.gateways.chat import Proxy, Upstream, serve_until_stopped
    from handrail.guard import load_policy
    from handrail.guard.engine import Door

    loaded = load_policy(policy)
    if not loaded.guards and not loaded.permissions:
        raise InputError(f"{policy}: the policy has no guards and no permissions, so nothing would be checked.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    with door_engine(loaded, Door("serve"), root, store_folder, wait) as engine:
        proxy = Proxy(engine, Upstream(upstream, timeout, deadline), max_body)
        asyncio.run(serve_until_stopped(proxy, host, port, lambda url: print(f"Listening on {url}", flush=True)))
