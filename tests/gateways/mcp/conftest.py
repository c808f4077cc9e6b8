import os
import runpy
import socket
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from mcp import StdioServerParameters
from mcp_peers import *  # noqa: F403

HERE = Path(__file__).parent


@pytest.fixture
def front(fork, forker):
    """What to give the official client, for a proxy with these options on "stdio" or "http"."""
    listeners = []

    def front(kind, *options):
        if kind == "stdio":
            command, *arguments = map(str, [*forker.command, "mcp", *options])
            return StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
        listeners.append(fork("mcp", "--port", 0, *options))
        return listeners[-1].stdout.readline().split()[-1]

    yield front
    for each in listeners:
        each.terminate()
        assert each.wait(30) == 0


@pytest.fixture
def sdk_command():
    return [sys.executable, str(HERE / "sdk_server.py")]


@pytest.fixture(scope="session")
def sdk_url():
    app = runpy.run_path(str(HERE / "sdk_server.py"))["build"]().streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()
