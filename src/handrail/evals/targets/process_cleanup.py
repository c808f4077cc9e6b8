"""Ending the processes that trials leave behind, also when Handrail itself is killed.

A daemon leaves its parent, group and session, but keeps its environment, so a variable marks what is to be ended.
Finding the marks takes Linux's /proc. This file is also the script of the process that outlives Handrail to do that,
so it imports only the standard library.
"""

import atexit
import os
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_PROCESSES = Path("/proc")
_START_TIME = 19  # among the fields after the name, in proc_pid_stat(5)
_POLL_SECONDS = 0.1


def until_exit() -> dict[str, str]:
    """Variables for a program. It is ended when this process ends, with all that it started."""
    return {_variable_of(os.getpid()): "exit"}


@contextmanager
def cleaning_up() -> Iterator[dict[str, str]]:
    """The same for programs that are to end with the block."""
    name, value = _variable_of(os.getpid()), os.urandom(8).hex()
    try:
        yield {name: value}
    finally:
        end_processes({name: value})


def end_processes(variables: dict[str, str], networks: Collection[int] = ()) -> None:
    """Ends those programs now, with any in the network namespaces that were made for them, which they cannot drop."""
    if sys.platform == "linux":
        for name, value in variables.items():
            _kill_marked(f"{name}={value}", _start_of(os.getpid()), networks)


def still_running(variables: dict[str, str], networks: Collection[int]) -> list[str]:
    """The names of the programs that `end_processes` would end."""
    names = []
    for name, value in variables.items() if sys.platform == "linux" else ():
        for process in _marked(f"{name}={value}".encode(), _start_of(os.getpid()), networks):
            with suppress(OSError):
                names.append((_PROCESSES / f"{process}/comm").read_text(errors="replace").strip())
    return names


@cache
def _variable_of(owner: int) -> str:
    """Starts the cleaner. Each Handrail has a name of its own, so that one inside another's trial bears both marks."""
    name = f"HANDRAIL_STARTED_BY_{os.urandom(8).hex().upper()}"
    if sys.platform == "linux":
        command = [sys.executable, "-IS", __file__, str(owner), f"{name}=", str(_start_of(owner))]
        # Whoever reads Handrail's output must not have to wait for the cleaner to close it.
        silent = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
        # In a group of its own, it outlives a signal to Handrail's. Many builds of Python cannot spawn with setsid.
        cleaner = os.posix_spawn(sys.executable, command, os.environ, file_actions=silent, setpgroup=0)
        atexit.register(_at_exit, owner, name, cleaner)
    return name


def _at_exit(owner: int, name: str, cleaner: int) -> None:
    if os.getpid() == owner:  # A fork inherits this hook.
        end_processes({name: ""})
        with suppress(ProcessLookupError, ChildProcessError):
            if not os.waitpid(cleaner, os.WNOHANG)[0]:  # Once it has been waited for, its id may be another's.
                os.kill(cleaner, signal.SIGKILL)
                os.waitpid(cleaner, 0)


def _kill_marked(mark: str, since: int, networks: Collection[int] = ()) -> None:
    killed: set[int] = set()
    while found := set(_marked(mark.encode(), since, networks)) - killed:  # One may have forked in the meantime.
        for process in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process, signal.SIGKILL)
        killed |= found


def _marked(mark: bytes, since: int, networks: Collection[int]) -> Iterator[int]:
    """A process that is older than Handrail cannot be its own, and is not looked at."""
    for process in (int(each.name) for each in _PROCESSES.iterdir() if each.name.isdigit()):
        with suppress(OSError):
            folder = _PROCESSES / str(process)
            if _start_of(process) >= since and (
                mark in (folder / "environ").read_bytes()
                or (networks and (folder / "ns/net").stat().st_ino in networks)
            ):
                yield process


def _start_of(process: int) -> int:
    return int((_PROCESSES / f"{process}/stat").read_bytes().rpartition(b")")[2].split()[_START_TIME])


def _outlive(owner: int, mark: str, since: int) -> None:
    while os.getppid() == owner:
        time.sleep(_POLL_SECONDS)
    time.sleep(_POLL_SECONDS)  # A program that was just being started shows its mark only once it runs.
    _kill_marked(mark, since)


if __name__ == "__main__":
    _outlive(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
