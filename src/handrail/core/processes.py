"""Starting a program with no shell, so that it can be ended with everything that it starts."""

import asyncio
import errno
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self, cast

from handrail.core.files.locations import find_program

_PLAIN_FOR_CMD = re.compile(r"[\w@./:\\+-]+")
_BEFORE_A_QUOTE = re.compile(r'(\\*)("|\Z)')
# Without the first, a program on Windows cannot even open a socket.
_OF_WINDOWS = ("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT")


def batch_line(command: Sequence[str]) -> str:
    """The line for a .cmd or .bat file, such as npx. Only cmd.exe runs one, and it would act on & and the like."""
    line = " ".join(word if _PLAIN_FOR_CMD.fullmatch(word) else _quoted_for_cmd(word) for word in command)
    if line.count("%") > 1 or re.search(r"[\r\n]", line):
        raise OSError(errno.EINVAL, "a batch file cannot be given a line break or two % signs")
    return line


def _quoted_for_cmd(word: str) -> str:
    return '"' + _BEFORE_A_QUOTE.sub(lambda found: 2 * found[1] + 2 * found[2], word, count=word.count('"') + 1) + '"'


if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import HANDLE

    _SUSPENDED, _ALL_ACCESS = 0x4, 0x1FFFFF
    _kernel, _ntdll = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("ntdll")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = HANDLE

    class _Job:
        """What Windows has in place of a process group."""

        def __init__(self, suspended: int) -> None:
            self._job = HANDLE(_kernel.CreateJobObjectW(None, None))
            process = HANDLE(_kernel.OpenProcess(_ALL_ACCESS, False, suspended))
            try:
                if not _kernel.AssignProcessToJobObject(self._job, process) or _ntdll.NtResumeProcess(process):
                    raise ctypes.WinError(ctypes.get_last_error())
            finally:
                _kernel.CloseHandle(process)

        def kill(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)

        def __del__(self, close: Callable[[HANDLE], object] = _kernel.CloseHandle) -> None:
            close(self._job)


class Program(asyncio.SubprocessProtocol):
    """A running program. Unlike `Process.wait`, it learns of the exit while a grandchild still holds the pipes."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        *,
        cwd: str | Path | None,
        env: Mapping[str, str] | None,
        stderr: int | IO[bytes] | None = subprocess.PIPE,
    ) -> Self:
        """Raises `OSError`. `env` is its whole environment, and with None it is ours."""
        loop, options = asyncio.get_running_loop(), dict[str, Any](cwd=cwd, stderr=stderr)
        if sys.platform == "win32":
            given = {name.upper(): value for name, value in (os.environ if env is None else env).items()}
            options["env"] = {name: os.environ[name] for name in _OF_WINDOWS if name in os.environ} | given
            # Until it is in the job, it must start nothing. And Ctrl-C is for Handrail, which then ends it.
            options["creationflags"] = _SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP
            # Windows itself would look in our folder and on our PATH, and only for an .exe.
            if (file := find_program(command[0], Path(cwd or ""), given.get("PATH"))) is None:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command[0])
            if file.lower().endswith((".cmd", ".bat")):
                transport, program = await loop.subprocess_shell(cls, batch_line([file, *command[1:]]), **options)
            else:
                transport, program = await loop.subprocess_exec(cls, file, *command[1:], **options)
            try:
                program._job = _Job(transport.get_pid())
            except OSError:
                transport.close()
                raise
        else:
            _, program = await loop.subprocess_exec(cls, *command, env=env, start_new_session=True, **options)
        return program

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.SubprocessTransport, transport)
        self.input = cast(asyncio.WriteTransport, self.transport.get_pipe_transport(0))

    def process_exited(self) -> None:
        self.exited.set()

    if sys.platform == "win32":
        _job: _Job | None = None

        def kill(self) -> None:
            if self._job:
                self._job.kill()

        terminate = kill  # Windows has no gentler way.
    else:

        def kill(self) -> None:
            self._signal(signal.SIGKILL)

        def terminate(self) -> None:
            self._signal(signal.SIGTERM)

        def _signal(self, number: int) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.transport.get_pid(), number)
