"""A script that opens ports inside a network namespace, hands them to Handrail, and then becomes a command.

    launcher.py CHANNEL HOST:PORT,... COMMAND...

CHANNEL is the path of Handrail's unix socket, and then the script makes the namespace itself. Or it is a descriptor,
where a sandbox has made one already. Handrail accepts on those ports from outside, so nothing of ours stays inside, and
the command keeps the process id, the streams and the signals.

It may run under the system's Python, so it uses the standard library of 3.9 and nothing else.
"""

# ruff: noqa: PTH123

import os
import signal
import socket
import sys

assert sys.platform == "linux"

_NEW_USERS, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1

# As in env(1).
_OWN_ERROR, _CANNOT_RUN, _NOT_FOUND = 125, 126, 127


def _leave_the_network() -> None:
    import ctypes
    import fcntl
    import struct

    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.geteuid(), os.getegid()
    # Root needs no user namespace, and in one would lose its hold on other people's files.
    if libc.unshare(_NEW_NETWORK):
        if libc.unshare(_NEW_USERS | _NEW_NETWORK):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _hand_over(channel_name: str, addresses: str) -> None:
    if channel_name.isdigit():
        channel = socket.socket(fileno=int(channel_name))
    else:
        channel = socket.socket(socket.AF_UNIX)
        channel.connect(channel_name)
        _leave_the_network()
    with channel:
        listeners = [_listen(address) for address in addresses.split(",") if address]
        socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])
        if not channel.recv(1):
            raise OSError("Handrail has gone")


def _become(command: list[str]) -> None:
    # Python ignores two signals and may add a locale to the environment. The command should inherit neither.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        variables = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    os.execvpe(command[0], command, {name: value for name, _, value in variables if name})


def main(channel: str, addresses: str, *command: str) -> int:
    try:
        _hand_over(channel, addresses)
    except OSError as error:
        print(f"handrail: the network could not be set up: {error}", file=sys.stderr)
        return _OWN_ERROR
    try:
        _become(list(command))
    except OSError as error:
        print(f"handrail: {command[0]}: {error.strerror}", file=sys.stderr)
        if isinstance(error, FileNotFoundError):
            return _NOT_FOUND
    return _CANNOT_RUN


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
