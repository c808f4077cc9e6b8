import asyncio
import signal

import pytest
from servers import Server, chat_model

POLICY = {"guards": {"words": {"check": {"banned_words": ["hell"]}}}}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_finishes_its_requests_and_exits_cleanly(fork, write, http, stop, workers):
    async def script(request):
        process.send_signal(stop)
        await asyncio.sleep(0.1 if workers == 1 else 0.5)
        return "Go to hell"

    with chat_model(script) as model:
        options = ["--policy", write("policy.yaml", POLICY), "--upstream", model.url, "--workers", workers]
        process = fork("serve", *options, "--port", 0)
        url = process.stdout.readline().split()[-1]
        answer = http.post(f"{url}/v1/messages", json={"model": "m", "messages": []})
        _, log = process.communicate(timeout=30)
    assert url.startswith("http://127.0.0.1:")
    assert (answer.json()["stop_reason"], process.returncode) == ("refusal", 0)
    request = answer.headers["Handrail-Request-Id"]
    assert log.split(maxsplit=2)[2] == f"WARNING handrail.guard guard words at output: fail, deny request={request}\n"


def test_the_command_refuses_to_start_on_bad_input(handrail, write):
    with Server(lambda request: "") as taken:
        for policy, upstream, cause in [
            ({"guards": {}}, taken.url, "nothing would be checked"),
            (POLICY, "localhost:80", "http or https URL"),
            (POLICY, taken.url, "already in use"),
        ]:
            done = handrail("serve", "--policy", write("p.yaml", policy), "--upstream", upstream, "--port", taken.port)
            assert (done.code, cause in done.err) == (2, True)
