"""Two runs and a viewer on one store, and a viewer's client that goes away."""

import re
import socket
import struct
from pathlib import Path
from urllib.request import urlopen

from drill_helpers import ROUNDS, forked

from handrail.store import Store

CASES = 100 * ROUNDS
AGENT = """
import pathlib, time

def reply(messages):
    while messages[-1]["content"] == "50" and not pathlib.Path("viewed").exists():
        time.sleep(0.01)
    time.sleep(0.003)
    return "Fine. " * 500
"""


def hang_up(port, request):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.sendall(request.encode())
        if request.startswith("GET"):
            client.recv(1)
        else:
            assert client.recv(100).startswith(b"HTTP/1.1 100")


def test_two_runs_and_a_viewer_share_a_store_whatever_the_viewers_clients_do(write, handrail, fork):
    write("agent.py", AGENT)
    cases = [{"id": f"c{number}", "input": str(number), "expect": [{"contains": "Fine"}]} for number in range(CASES)]
    write("suite.yaml", {"target": {"type": "python", "function": "agent.py:reply"}, "cases": cases})
    handrail("run", "suite.yaml", "--case", "c0")
    viewer = fork("view")
    port, token = re.fullmatch(r"Open http://127\.0\.0\.1:(\d+)/(\S+)\n", viewer.stdout.readline()).groups()

    def page(path):
        with urlopen(f"http://127.0.0.1:{port}{path}{token}", timeout=30) as response:
            return response.read().decode()

    runs = [forked("run", "suite.yaml", "--concurrency", 2) for _ in range(2)]
    try:
        for path in ["/", "/runs/latest/", "/runs/latest/queue"] * ROUNDS:
            assert "</html>" in page(path)
        assert handrail("report").code == 3
    finally:
        write("viewed", "")
    headers = f"HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nOrigin: http://127.0.0.1:{port}\r\n"
    form = "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 99\r\nExpect: 100-continue\r\n"
    hang_up(int(port), f"GET /runs/latest/{token} {headers}\r\n")
    hang_up(int(port), f"POST /runs/latest/trials/0/1{token} {headers}{form}\r\nverdict=fail&reason=Cut")
    assert [run.wait().code for run in runs] == [0, 0]
    assert "</html>" in page("/runs/latest/")

    with Store.open(Path(".handrail")) as store:
        assert [store.progress(run) for run in store.runs()] == [(CASES, CASES), (CASES, CASES), (1, 1)]
        assert store.reviews() == []
    viewer.terminate()
    assert (viewer.wait(), viewer.stderr.read()) == (0, "")
