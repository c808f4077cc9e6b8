import resource
import sys

import pytest
from mcp_peers import *  # noqa: F403


@pytest.fixture
def limit():
    """Sets a soft limit of a process that is running."""
    if sys.platform != "linux":
        pytest.skip("needs prlimit")

    def limit(process, which, value):
        resource.prlimit(process.pid, which, (value, resource.prlimit(process.pid, which)[1]))

    return limit


@pytest.fixture
def serve(fork, policy):
    """Starts `handrail serve` with the policy, and gives its process and the URL of its chat completions."""

    def serve(upstream, *options):
        process = fork("serve", "--policy", "policy.yaml", "--upstream", upstream.url, "--port", 0, *options)
        return process, f"{process.stdout.readline().split()[-1]}/v1/chat/completions"

    return serve
