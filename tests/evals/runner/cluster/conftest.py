"""A real Ray cluster of two nodes, in namespaces of its own: only loopback, and no process that outlives it."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import pytest

ADDRESS = "127.0.0.1:6379"
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "plainly-fake-" + "0" * 32}
ALONE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
NODES = f"""
set -e
ip link set lo up
mount -t tmpfs none /dev/shm
node="--num-cpus 1 --node-ip-address 127.0.0.1 --object-store-memory 80000000 --disable-usage-stats"
# The monitors are Python processes that no test has a use for.
node="$node --include-log-monitor false"
head="--head --port 6379 --include-dashboard false --no-monitor"
mount -t tmpfs none "$1/driver"
NODE=head "$0" -m ray.scripts.scripts start $head --temp-dir "$1/ray" $node >&2
NODE=second "$0" -m ray.scripts.scripts start --address {ADDRESS} $node >&2
echo ready
read until_the_tests_end
"""
# The nodes see an empty folder where the driver has its files.
DRIVER = 'umount "$0/driver" && cd "$1" && shift && exec "$@"'


@dataclass
class Cluster:
    home: Path
    first_process: int
    address: str = ADDRESS

    def start(self, folder, *arguments, **variables):
        """Starts the command line on the head node."""
        enter = ["nsenter", "--target", self.first_process, "--user", "--preserve-credentials", "--net", "--pid"]
        apart = ["--mount", "unshare", "--mount", "sh", "-c", DRIVER, self.home, folder]
        command = map(str, [*enter, *apart, sys.executable, "-m", "handrail", *arguments])
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(list(command), env=os.environ | TOKEN | variables, start_new_session=True, **piped)


@pytest.fixture(scope="module")
def cluster(program):
    pytest.importorskip("ray")
    for name in ("unshare", "nsenter", "ip", "mount"):
        program(name)
    if subprocess.run([*ALONE, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs user, network and PID namespaces")
    home = Path(mkdtemp(prefix="ray"))  # Short, since Ray puts sockets in it.
    for folder in ("driver", "tmp"):
        (home / folder).mkdir()
    variables = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "TMPDIR": str(home / "tmp"), "HOME": str(home)}
    command = [*ALONE, "sh", "-c", NODES, sys.executable, home]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables | TOKEN, cwd=home
    ) as nodes:
        assert nodes.stdout.readline() == b"ready\n"
        yield Cluster(home, int(Path(f"/proc/{nodes.pid}/task/{nodes.pid}/children").read_text()))
    shutil.rmtree(home)
