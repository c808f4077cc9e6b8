"""Running a program to its end, or ending it with everything that it started."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from handrail.providers.errors import CallError
from handrail.providers.transport import LARGEST_REPLY, TOO_LARGE

_STDIN, _STDOUT = 0, 1
_STDERR_KEPT = 2**16


@dataclass(frozen=True, slots=True)
class Finished:
    code: int
    stdout: bytes
    stderr: bytes
    """Only its end."""


@dataclass(frozen=True, slots=True)
class Workplace:
    """Where a trial wants a program to run."""

    folder: Path
    environment: Mapping[str, str]
    prefix: Sequence[str] = ()
    """Words that go before the command."""

    def words(self, command: Sequence[str], home: Path) -> list[str]:
        """A command that was written for the folder `home`, whose files it must still find from here."""
        return [str(home / word) if _is_code_in(home, word, self.folder) else word for word in command]


def _is_code_in(home: Path, word: str, folder: Path) -> bool:
    # A file that the workspace has too is meant to be the copy.
    return os.path.isfile(home / word) and not os.path.isfile(folder / word)  # noqa: PTH113 - It never raises.


class _Output(asyncio.SubprocessProtocol):
    """Unlike `Process.communicate`, this limits what it keeps, and tells an exit from the closing of the pipes."""

    def __init__(self) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.exited = asyncio.Event()
        self.enough = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDOUT:
            self.stdout += data
            if len(self.stdout) > LARGEST_REPLY:
                self.enough.set()
        else:
            self.stderr += data
            del self.stderr[:-_STDERR_KEPT]

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.enough.set()


async def run(command: Sequence[str], stdin: bytes, folder: Path, environment: Mapping[str, str]) -> Finished:
    """Waits until the program has exited and its output is closed. Cancelling this ends the program's group."""
    try:
        transport, output = await asyncio.get_running_loop().subprocess_exec(
            _Output, *command, cwd=folder, env=environment, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise CallError(f"{command[0]} could not be started: {error}") from None
    try:
        pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(_STDIN))
        pipe.write(stdin)
        pipe.close()
        await output.enough.wait()
        if len(output.stdout) > LARGEST_REPLY:
            raise CallError(TOO_LARGE)
    except BaseException:
        _kill(transport)
        await output.exited.wait()
        raise
    finally:
        transport.close()
    return Finished(cast(int, transport.get_returncode()), bytes(output.stdout), bytes(output.stderr))


def _kill(transport: asyncio.SubprocessTransport) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            transport.kill()
        else:
            os.killpg(transport.get_pid(), signal.SIGKILL)
