"""Reaching a cluster. Left to itself, Ray tries a wrong address for many minutes."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from handrail.core.problems import InputError, explain, quote
from handrail.core.waiting import in_thread, within
from handrail.runner.cluster.watching import knock, watching_head

_SECONDS_TO_JOIN = 20
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working folder.
}
_NOT_RAY = "Give the address that `ray start --head` shows, and run Handrail on a node of that cluster."


@contextmanager
def on_cluster(address: str, overrides: Sequence[str]) -> Iterator[Callable[..., Coroutine[None, None, None]]]:
    """Joins a cluster, and never starts one. Yields what takes the place of `run_trials`."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"--ray takes HOST:PORT, such as 10.0.0.5:6379, not {quote(address)}. {_NOT_RAY}")
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray, which is not installed. Install Handrail with its extra: handrail[ray]")
    head = host.strip("[]"), int(port)
    try:
        knock(*head)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--ray: nothing answers at {address} ({explain(error)}). {_NOT_RAY}") from None
    os.environ.update(_SETTINGS)
    import ray

    from handrail.runner.cluster.driving import run_on_cluster

    joining = in_thread(lambda: ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
    try:
        asyncio.run(within(_SECONDS_TO_JOIN, joining))
    except Exception as error:
        cause = f"no answer from Ray in {_SECONDS_TO_JOIN} s" if isinstance(error, TimeoutError) else explain(error)
        raise InputError(f"--ray: cannot join {address} ({cause}). {_NOT_RAY}") from None
    with watching_head(*head):
        try:
            yield partial(run_on_cluster, given=overrides)
        finally:
            ray.shutdown()
