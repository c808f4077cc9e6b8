import json

import pytest

from handrail.gateways.sandbox.bubblewrap import python_inside
from handrail.gateways.sandbox.command import run_sandboxed
from handrail.policy.engine import Engine
from handrail.policy.loader import load_policy

ATTEMPTS = """
import errno, os, socket, sys
def read(path): open(path).read()
def write(path): open(path, "a").write("x")
def connect(path): socket.socket(socket.AF_UNIX).connect(path)
from os import chmod, link, listdir, mkdir, remove, rename, rmdir, symlink
for attempt in sys.argv[1:]:
    try:
        eval(attempt)
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


class Workspace:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def add(self, *names):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text("old")

    def engine(self, permissions, options=None, **keys):
        (self.root / "policy.yaml").write_text(json.dumps({"permissions": permissions, **keys}))
        return Engine(load_policy(self.root / "policy.yaml"), **options or {})

    async def attempt(self, permissions, *attempts):
        """What the kernel said to each line of Python."""
        command = [python_inside(), "-ISc", ATTEMPTS, *attempts]
        ran = await run_sandboxed(self.engine(permissions), command, decide_command=False)
        assert not ran.stderr
        return dict(zip(attempts, ran.stdout.decode().split(), strict=True))

    async def expect(self, permissions, answers):
        assert await self.attempt(permissions, *answers) == answers


@pytest.fixture(autouse=True)
def needs_bubblewrap(program):
    program("bwrap")


@pytest.fixture
def new_workspace(tmp_path_factory):
    return lambda: Workspace(tmp_path_factory.mktemp("site") / "workspace")


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()
