"""Reaching a cluster, and noticing the loss of its head node before Ray does, since Ray then exits with 1."""

import asyncio
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from time import monotonic

from handrail.core.concurrency import in_thread, within
from handrail.core.errors import InputError, explain, quote

_SECONDS_TO_JOIN = 20
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working folder.
}
_NOT_RAY = "Give the address that `ray start --head` shows, and run Handrail on a node of that cluster."


@contextmanager
def on_cluster(address: str) -> Iterator[Callable[..., Coroutine[None, None, None]]]:
    """Joins a cluster, and never starts one. Yields what takes the place of `run_trials`."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"--ray takes HOST:PORT, such as 10.0.0.5:6379, not {quote(address)}. {_NOT_RAY}")
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray, which is not installed. Install Handrail with its extra: handrail[ray]")
    head = host.strip("[]"), int(port)
    try:
        require_listener(*head)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--ray: nothing answers at {address} ({explain(error)}). {_NOT_RAY}") from None
    os.environ.update(_SETTINGS)
    import ray

    from handrail.evals.runner.cluster.driver import run_on_cluster

    joining = in_thread(lambda: ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
    try:
        asyncio.run(within(_SECONDS_TO_JOIN, joining))
    except Exception as error:
        cause = f"no answer from Ray in {_SECONDS_TO_JOIN} s" if isinstance(error, TimeoutError) else explain(error)
        raise InputError(f"--ray: cannot join {address} ({cause}). {_NOT_RAY}") from None
    with watching_head(*head):
        try:
            yield run_on_cluster
        finally:
            ray.shutdown()


_SECONDS_TO_CONNECT = 5
_SECONDS_BETWEEN_LOOKS = 3
_SECONDS_OF_SILENCE = 30  # Ray gives up at 60.


def require_listener(host: str, port: int) -> None:
    """Raises `OSError` unless something listens there."""
    socket.create_connection((host, port), _SECONDS_TO_CONNECT).close()


@contextmanager
def watching_head(host: str, port: int) -> Iterator[None]:
    """Ends the process with exit code 2 if the head node stays silent."""
    left = threading.Event()

    def watch() -> None:
        heard = monotonic()
        while not left.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(OSError):
                require_listener(host, port)
                heard = monotonic()
            if monotonic() - heard > _SECONDS_OF_SILENCE:
                print(
                    f"--ray: the head node has not answered for {_SECONDS_OF_SILENCE} s."
                    " The trials that ended are stored. Finish the run with --resume.",
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(2)  # The main thread may be stuck in a call to Ray, where no exception reaches it.

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()
