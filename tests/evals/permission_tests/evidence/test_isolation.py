import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE

import pytest
from servers import Server

from handrail.evals.permission_tests.evidence.isolation import isolated_network

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs the namespaces of Linux")]

GET = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url).read().decode())
    except OSError as error:
        print(type(error.reason).__name__)
"""


async def run(*command, stdin=b"", env=None):
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=env or {})
    out, _ = await process.communicate(stdin)
    return process.returncode, out.decode()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_only_the_named_endpoints_answer(host):
    with Server(lambda request: "named") as named, Server(lambda request: "other") as other:
        command = (sys.executable, "-c", GET, f"http://{host}:{named.port}", other.url)
        async with isolated_network([(host, named.port)]) as isolation:
            assert isolation.limitation is None
            ran = await asyncio.gather(*(run(*isolation.prefix, *command) for _ in range(2)))
        assert ran == [(0, "named\nConnectionRefusedError\n")] * 2
        assert not other.requests
        assert await run(*command) == (0, "named\nother\n")


async def test_streams_files_the_environment_and_the_exit_code_pass_through(tmp_path):
    async with isolated_network([]) as isolation:
        script = f"cat; echo kept > {tmp_path}/file; exit 7"
        assert await run(*isolation.prefix, "/bin/sh", "-c", script, stdin=b"in") == (7, "in")
        assert await run(*isolation.prefix, "/usr/bin/env", env={"ONLY": "a=b"}) == (0, "ONLY=a=b\n")
        assert await run(*isolation.prefix, "no-such-program") == (127, "")
    assert (tmp_path / "file").read_text() == "kept\n"


async def test_a_signal_reaches_the_program_itself():
    script = "trap 'exit 9' TERM; echo $$; while :; do sleep 0.01; done"
    async with isolated_network([]) as isolation:
        process = await asyncio.create_subprocess_exec(*isolation.prefix, "sh", "-c", script, stdout=PIPE)
        assert int(await process.stdout.readline()) == process.pid
        os.kill(process.pid, signal.SIGTERM)
        assert await process.wait() == 9


async def test_an_endpoint_elsewhere_leaves_the_network_open_and_says_so():
    async with isolated_network([("models.shop.test", 443)]) as isolation:
        assert isolation.prefix == ()
        assert "models.shop.test is not on loopback" in isolation.limitation


async def test_a_system_without_namespaces_is_reported(program):
    script = """if True:
        import asyncio
        from handrail.evals.permission_tests.evidence.isolation import isolated_network
        async def main():
            async with isolated_network([]) as isolation:
                print(isolation.prefix, isolation.limitation)
        asyncio.run(main())"""
    without = (program("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
    _, out = await run(*without, sys.executable, "-c", script, env=dict(os.environ))
    assert out.startswith("() The network was not isolated, because this system gives no network namespace")
