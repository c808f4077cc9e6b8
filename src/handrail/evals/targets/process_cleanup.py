"""Ending the processes that trials leave behind, also when Handrail itself is killed.

A daemon leaves its parent, group and session, but keeps its environment, so a variable marks what is to be ended.
This file is also the script of the process that outlives Handrail to do that, so it imports nothing of Handrail's.
"""

import atexit
import os
import signal
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_POLL_SECONDS = 0.1

_groups: dict[str, set[int]] = {}
"""For the mark of each open block, the process groups that have outlived their leaders."""


def until_exit() -> dict[str, str]:
    """Variables for a program. It is ended when this process ends, with all that it started."""
    return {_variable_of(os.getpid()): "exit"}


@contextmanager
def cleaning_up() -> Iterator[dict[str, str]]:
    """The same for programs that are to end with the block."""
    name, value = _variable_of(os.getpid()), os.urandom(8).hex()
    _groups[mark := f"{name}={value}"] = set()
    try:
        yield {name: value}
    finally:
        end_processes({name: value})
        del _groups[mark]


def follow_group(leader: int, environment: Mapping[str, str]) -> None:
    """For a program that has just ended. macOS hides the environment of its own programs, such as sh and sleep."""
    if sys.platform == "darwin":
        with suppress(OSError):
            os.killpg(leader, 0)
            for mark in _groups.keys() & {f"{name}={value}" for name, value in environment.items()}:
                _groups[mark].add(leader)


def end_processes(variables: dict[str, str], networks: Collection[int] = ()) -> None:
    """Ends those programs now, with any in the network namespaces that were made for them, which they cannot drop."""
    for name, value in variables.items():
        _kill_marked(f"{name}={value}", _start_of(os.getpid()), networks)


def still_running(variables: dict[str, str], networks: Collection[int]) -> list[str]:
    """The names of the programs that `end_processes` would end."""
    marks, since = (f"{name}={value}" for name, value in variables.items()), _start_of(os.getpid())
    return [name for mark in marks for _, name in _marked(mark, since, networks)]


@cache
def _variable_of(owner: int) -> str:
    """Starts the cleaner. Each Handrail has a name of its own, so that one inside another's trial bears both marks."""
    name = f"HANDRAIL_STARTED_BY_{os.urandom(8).hex().upper()}"
    isolated = "-IS" if sys.platform == "linux" else "-P"  # Elsewhere it needs psutil.
    command = [sys.executable, isolated, __file__, str(owner), f"{name}=", str(_start_of(owner))]
    atexit.register(_at_exit, owner, name, _start_cleaner(command))
    return name


def _at_exit(owner: int, name: str, cleaner: "_Cleaner") -> None:
    if os.getpid() == owner:  # A fork inherits this hook.
        end_processes({name: ""})
        _stop_cleaner(cleaner)


def _kill_marked(mark: str, since: float, networks: Collection[int] = ()) -> None:
    killed: set[int] = set()
    # One may have forked in the meantime.
    while found := {process for process, _ in _marked(mark, since, networks)} - killed:
        for process in found:
            with suppress(OSError):
                os.kill(process, _KILL)
        killed |= found


# Whoever reads Handrail's output must not have to wait for the cleaner to close it. And in a group of its own, the
# cleaner outlives a signal to Handrail's.
if sys.platform == "win32":
    import subprocess

    _KILL = signal.SIGTERM
    _Cleaner = subprocess.Popen[bytes]

    def _start_cleaner(command: list[str]) -> _Cleaner:
        nowhere, apart = subprocess.DEVNULL, subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        # Nobody could remove the folder that it stands in.
        return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, cwd="/", creationflags=apart)

    def _stop_cleaner(cleaner: _Cleaner) -> None:
        cleaner.kill()
        cleaner.wait()

    def _wait_for(owner: int) -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(owner).wait()
else:
    _KILL = signal.SIGKILL
    _Cleaner = int

    def _start_cleaner(command: list[str]) -> _Cleaner:
        silent = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
        # Many builds of Python cannot spawn with setsid.
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=silent, setpgroup=0)

    def _stop_cleaner(cleaner: _Cleaner) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            if not os.waitpid(cleaner, os.WNOHANG)[0]:  # Once it has been waited for, its id may be another's.
                os.kill(cleaner, _KILL)
                os.waitpid(cleaner, 0)

    def _wait_for(owner: int) -> None:
        while os.getppid() == owner:
            time.sleep(_POLL_SECONDS)


if sys.platform == "linux":
    _PROCESSES = Path("/proc")
    _START_TIME = 19  # among the fields after the name, in proc_pid_stat(5)

    def _marked(mark: str, since: float, networks: Collection[int]) -> Iterator[tuple[int, str]]:
        """Each with its name. A process that is older than Handrail cannot be its own, and is not looked at."""
        for process in (int(each.name) for each in _PROCESSES.iterdir() if each.name.isdigit()):
            with suppress(OSError):
                folder = _PROCESSES / str(process)
                if _start_of(process) >= since and (
                    mark.encode() in (folder / "environ").read_bytes()
                    or (networks and (folder / "ns/net").stat().st_ino in networks)
                ):
                    yield process, (folder / "comm").read_text(errors="replace").strip()

    def _start_of(process: int) -> float:
        return int((_PROCESSES / f"{process}/stat").read_bytes().rpartition(b")")[2].split()[_START_TIME])
else:
    import psutil  # type: ignore[import-untyped, unused-ignore]

    def _marked(mark: str, since: float, networks: Collection[int]) -> Iterator[tuple[int, str]]:
        name, _, value = mark.partition("=")
        for number in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(number)
                if process.create_time() >= since and (
                    (sys.platform == "darwin" and os.getpgid(number) in _groups.get(mark, ()))
                    or ((own := process.environ().get(name)) and own.startswith(value))
                ):
                    yield number, Path(next(iter(process.cmdline()), "")).name or "a program"

    def _start_of(process: int) -> float:
        return float(psutil.Process(process).create_time())


if __name__ == "__main__":
    _wait_for(int(sys.argv[1]))
    time.sleep(_POLL_SECONDS)  # A program that was just being started shows its mark only once it runs.
    _kill_marked(sys.argv[2], float(sys.argv[3]))
