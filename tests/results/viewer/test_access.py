import signal
import socket
from pathlib import Path

import pytest

TRIAL = "/runs/latest/trials/0/1"
OVERRULE = {"verdict": "pass", "reason": "It is fine."}


@pytest.fixture
def served(run_replies, view):
    run_replies({"promise": "I guarantee it."})
    return view()


def test_nothing_is_read_or_written_without_this_servers_own_token(served, view, handrail):
    other = view()
    for cookie in (None, f"handrail-{served.port}=", f"handrail-{served.port}={other.token}"):
        for path in ("/", "/?token=", "/?token=%C3%A9", f"/?token={other.token}", "/runs/latest/", TRIAL, "/nothing"):
            refused = served.ask(path, Cookie=cookie)
            assert (refused.status, refused.getheader("Set-Cookie")) == (403, None)
            assert "shop" not in refused.text
        assert served.ask(TRIAL, OVERRULE, Cookie=cookie).status == 403
    assert handrail("report").code == 1

    admitted = served.ask(f"/?token={served.token}", Cookie=None)
    assert (admitted.status, served.token in admitted.text) == (200, False)
    cookie = set(admitted.getheader("Set-Cookie").split("; "))
    assert cookie >= {f"handrail-{served.port}={served.token}", "HttpOnly", "SameSite=Strict"}
    assert "frame-ancestors 'none'" in admitted.getheader("Content-Security-Policy")


def test_the_token_is_not_enough_under_another_host_or_from_another_origin(served, handrail):
    assert served.ask("/", Host=f"shop.test:{served.port}").status == 403
    assert served.ask("/", Host=f"localhost:{served.port}").status == 200
    for origin in (None, "null", "http://shop.test", f"http://127.0.0.1:{served.port + 1}"):
        assert served.ask(TRIAL, OVERRULE, Origin=origin).status == 403
    assert handrail("report").code == 1
    assert served.ask(TRIAL, OVERRULE).status == 303
    assert handrail("report").code == 0


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_it_listens_on_loopback_alone(served):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [row[1] for row in rows if row[1].endswith(f":{served.port:04X}") and row[3] == "0A"]
    assert listening == [f"0100007F:{served.port:04X}"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_stops_cleanly_and_logs_no_token_even_for_a_malformed_request(served, stop):
    served.ask(f"/?token={served.token}")
    with socket.create_connection(("127.0.0.1", served.port)) as malformed:
        malformed.sendall(f"GET /?token={served.token}{'x' * 9000} HTTP/1.1\r\n\r\n".encode())
        assert b" 400 " in malformed.recv(100)
    with socket.create_connection(("127.0.0.1", served.port)):
        served.process.send_signal(stop)
        assert served.process.communicate(timeout=20) == ("", "")
    assert served.process.returncode == 0


def test_a_missing_store_or_a_taken_port_is_wrong_usage(handrail, run_replies):
    finished = handrail("view")
    assert (finished.code, "there is no store here" in finished.err) == (2, True)
    run_replies({"fine": "Fine."})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = handrail("view", "--port", taken.getsockname()[1])
    assert (finished.code, "cannot listen there" in finished.err) == (2, True)
