"""Noticing the loss of the head node before Ray does, since Ray then exits with 1, which means block."""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

_SECONDS_TO_CONNECT = 5
_SECONDS_BETWEEN_LOOKS = 3
_SECONDS_OF_SILENCE = 30  # Ray gives up at 60.


def knock(host: str, port: int) -> None:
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
                knock(host, port)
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
