"""Running a program to its end, or ending it with everything that it started."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from handrail.core.processes import Program
from handrail.evals.targets.process_cleanup import follow_group
from handrail.providers.errors import CallError
from handrail.providers.transport import LARGEST_REPLY, TOO_LARGE

_STDOUT = 1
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


class _Output(Program):
    """Unlike `Process.communicate`, this limits what it keeps."""

    def __init__(self) -> None:
        super().__init__()
        self.stdout, self.stderr = bytearray(), bytearray()
        self.enough = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDOUT:
            self.stdout += data
            if len(self.stdout) > LARGEST_REPLY:
                self.enough.set()
        else:
            self.stderr += data
            del self.stderr[:-_STDERR_KEPT]

    def connection_lost(self, exc: Exception | None) -> None:
        self.enough.set()


async def run(command: Sequence[str], stdin: bytes, folder: Path, environment: Mapping[str, str]) -> Finished:
    """Waits until the program has exited and its output is closed. Cancelling this ends the program's group."""
    try:
        program = await _Output.start(command, cwd=folder, env=environment)
    except (OSError, ValueError) as error:
        raise CallError(f"{command[0]} could not be started: {error}") from None
    try:
        program.input.write(stdin)
        program.input.close()
        await program.enough.wait()
        if len(program.stdout) > LARGEST_REPLY:
            raise CallError(TOO_LARGE)
    except BaseException:
        program.kill()
        await program.exited.wait()
        raise
    finally:
        program.transport.close()
    follow_group(program.transport.get_pid(), environment)
    return Finished(cast(int, program.transport.get_returncode()), bytes(program.stdout), bytes(program.stderr))
