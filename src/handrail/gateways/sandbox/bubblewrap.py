"""Running bubblewrap: its options, its streams, and its end with every process inside it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from handrail.gateways.host_proxy import HostProxy
from handrail.gateways.network.relay import CHUNK, LAUNCHER, launch_prefix, receive_ports, release
from handrail.gateways.sandbox.mounts import SandboxMissing, SandboxRefused, View

PROXY = ("127.0.0.1", 3128)
LAUNCHER_INSIDE = "/run/handrail/launcher.py"

_HOME = "/run/handrail/home"
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Not the whole of /etc: even without capabilities, root can read the keys and password hashes there, which it owns.
_SETTINGS = (
    "alternatives ca-certificates crypto-policies fonts group hosts java* ld.so.* locale.alias localtime mime.types "
    "nsswitch.conf os-release passwd pki/ca-trust pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf protocols "
    "python3* services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo"
)
_PATH = "/usr/local/bin:/usr/bin:/bin"

_CONFINEMENT = (
    *("--unshare-all", "--unshare-user", "--hostname", "sandbox"),
    "--disable-userns",  # In a namespace of its own, a command could step out from under the mounts that pin a path.
    *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--clearenv"),
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
    *("--perms", "1777", "--tmpfs", "/tmp", "--tmpfs", _HOME),
    *("--ro-bind", str(LAUNCHER), LAUNCHER_INSIDE),
)


def find_bubblewrap() -> str:
    if sys.platform != "linux":
        raise SandboxMissing("there is no sandbox. It needs Linux with bubblewrap, as in WSL 2 or a virtual machine.")
    if found := shutil.which("bwrap"):
        return found
    raise SandboxMissing("there is no sandbox. It needs Linux, with bubblewrap 0.8 or later: apt install bubblewrap.")


def bubblewrap_version() -> str:
    """Such as `0.12.0`. Raises `SandboxMissing`."""
    said = subprocess.run([find_bubblewrap(), "--version"], capture_output=True, text=True, check=False).stdout
    return said.removeprefix("bubblewrap").strip()


def python_inside() -> str:
    """A Python that runs in the sandbox, with its standard library: the system's, or else Handrail's own."""
    system = shutil.which("python3", path=_PATH)
    if system and os.path.realpath(system).startswith("/usr/"):
        return system
    return os.path.realpath(Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info)))


def system_paths() -> Iterator[str]:
    """What is shown, read-only, under any policy."""
    yield from _PROGRAMS
    yield from (str(path) for pattern in _SETTINGS.split() for path in Path("/etc").glob(pattern))
    if not (python := python_inside()).startswith(_PROGRAMS):
        yield from (python, os.path.realpath(Path(sys.base_prefix, "lib")))


def options(mounts: Mapping[str, View], root: Path, env: Mapping[str, str]) -> Iterator[str]:
    yield from _CONFINEMENT
    # The folders above a mount would otherwise be made in the private /tmp, where a write seems to succeed.
    above = {str(Path(*Path(path).parts[:3])): View.HIDDEN for path in mounts if path.startswith("/tmp/")}
    mounts = dict(sorted({**({} if "/tmp" in mounts else above), **mounts}.items()))
    for path, view in mounts.items():
        yield from _mount(path, view)
    for path, view in mounts.items():
        if view in (View.HIDDEN, View.SEALED) and Path(path).is_dir():
            yield from ("--remount-ro", path)
    yield from ("--remount-ro", "/", "--chdir", str(root))
    for name, value in _environment(env).items():
        yield from ("--setenv", name, value)


def _mount(path: str, view: View) -> tuple[str, ...]:
    match view:
        case View.HIDDEN:
            return "--tmpfs", path
        case View.SEALED if Path(path).is_dir():
            return "--perms", "0000", "--tmpfs", path
        case View.SEALED:  # No device opens on a bind mount.
            return "--ro-bind", "/dev/null", path
        case View.READ_ONLY:
            return "--ro-bind", path, path
        case View.WRITABLE:
            return "--bind", path, path
        case View.LINK:
            return "--symlink", str(Path(path).readlink()), path


def _environment(given: Mapping[str, str]) -> dict[str, str]:
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "http://{}:{}".format(*PROXY))
    return {"PATH": _PATH, "LANG": "C.UTF-8", **given, "HOME": _HOME, **proxies, "NODE_USE_ENV_PROXY": "1"}


_MOST_OUTPUT = 16_000_000
_CUT = b"\n[handrail: the rest was too long to keep]\n"


@dataclass(frozen=True, slots=True)
class Streams:
    stdin: BinaryIO | None
    """None stands for Handrail's own."""
    capture: bool


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None
    """None if the time ran out."""
    stdout: bytes
    stderr: bytes


async def run(
    options: Iterable[str], command: Sequence[str], streams: Streams, proxy: HostProxy, seconds: float
) -> Exit:
    async with _started(options, command, streams, proxy) as sandbox:
        flowing = asyncio.gather(_read(sandbox.stdout), _read(sandbox.stderr), _feed(streams.stdin, sandbox.stdin))
        code: int | None = None
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                code = await sandbox.wait()
    stdout, stderr, _ = await flowing
    return Exit(code if code is None or code >= 0 else 128 - code, stdout, stderr)


@asynccontextmanager
async def _started(
    options: Iterable[str], command: Sequence[str], streams: Streams, proxy: HostProxy
) -> AsyncIterator[Process]:
    channel, launchers_end = socket.socketpair()
    with channel, launchers_end, TemporaryFile(buffering=0) as told, TemporaryFile(buffering=0) as info:
        # The options hold the values of variables, which anybody could read on a command line.
        told.write(b"".join(_word(option) for option in options))
        told.seek(0)
        output = PIPE if streams.capture else None
        sandbox = await asyncio.create_subprocess_exec(
            *(find_bubblewrap(), "--args", str(told.fileno()), "--info-fd", str(info.fileno()), "--"),
            *launch_prefix(python_inside(), LAUNCHER_INSIDE, str(launchers_end.fileno()), [PROXY]),
            *command,
            stdin=None if streams.stdin is None else PIPE,
            stdout=output,
            stderr=output,
            env={},
            pass_fds=(told.fileno(), info.fileno(), launchers_end.fileno()),
            start_new_session=True,
        )
        launchers_end.close()
        first = sandbox.pid
        try:
            if not (ports := await receive_ports(channel)):
                raise await _failure(sandbox)
            info.seek(0)
            first = json.load(info)["child-pid"]
            async with proxy.serving(ports[0]):
                release(channel)
                yield sandbox
        finally:
            if sandbox.returncode is None:
                # The kernel ends a whole PID namespace with its first process, and only then tells bubblewrap.
                with suppress(ProcessLookupError):
                    os.kill(first, signal.SIGKILL)  # type: ignore[attr-defined, unused-ignore]
            await sandbox.wait()


def _word(option: str) -> bytes:
    if "\0" in option:  # It would start another option.
        raise SandboxRefused("a variable holds a NUL.")
    return os.fsencode(option) + b"\0"


async def _failure(sandbox: Process) -> SandboxMissing:
    said = (await _read(sandbox.stderr)).decode(errors="replace").strip() or f"exit code {await sandbox.wait()}"
    return SandboxMissing(
        f"the sandbox did not start ({said}). It needs bubblewrap 0.8 or later, and the right to make user namespaces."
    )


async def _read(stream: asyncio.StreamReader | None) -> bytes:
    kept = bytearray()
    while stream and (data := await stream.read(CHUNK)):
        kept += data[: _MOST_OUTPUT + 1 - len(kept)]
    if len(kept) > _MOST_OUTPUT:
        kept[_MOST_OUTPUT - len(_CUT) :] = _CUT
    return bytes(kept)


async def _feed(source: BinaryIO | None, sink: asyncio.StreamWriter | None) -> None:
    if source and sink:
        with suppress(OSError):
            while data := source.read(CHUNK):
                sink.write(data)
                await sink.drain()
        sink.close()
