"""Past each limit comes a clear refusal, from a process that has 1 GiB of memory and 10 seconds of CPU time."""

import gzip
import itertools
import json
import resource

import httpx2
import pytest
from aiohttp import web
from servers import Server, Stream, chat_model, sse

MIB = 2**20
GUARDS = {"pii": {"check": "no_pii", "stages": ["input", "output", "tool_call"], "on_fail": "redact"}}
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
PACKED = {"Content-Encoding": "gzip"}


def wide():
    return '{"a": [' + "{}," * (8 * MIB) + "{}]}"


def deep(levels=129):
    return '{"a":' * levels + "1" + "}" * levels


def bomb():
    return gzip.compress(b" " * 80 * MIB, 1)


@pytest.fixture
def cap(limit):
    def cap(process):
        limit(process, resource.RLIMIT_AS, 1024 * MIB)
        limit(process, resource.RLIMIT_CPU, 10)
        return process

    return cap


@pytest.fixture
def post(serve, policy, cap):
    """Starts a capped proxy, and gives a function that sends it one request."""
    policy(GUARDS)

    def post(upstream):
        process, url = serve(upstream)
        cap(process)
        return lambda **request: http.post(url, **request)

    with httpx2.Client(trust_env=False, timeout=60) as http:
        yield post


def test_serve_refuses_a_request_past_each_limit_and_goes_on(post):
    with chat_model("Fine.") as model:
        send = post(model)
        for request, code, why in [
            ({"content": b" " * (32 * MIB + 1)}, 413, "larger than 33,554,432 bytes"),
            ({"content": bomb(), "headers": PACKED}, 413, "larger than 33,554,432 bytes"),
            ({"content": wide()}, 400, "more than 1,000,000 values"),
            ({"content": deep()}, 400, "more than 128 levels"),
            ({"content": deep(MIB // 2)}, 400, "more than 128 levels"),
            ({"json": {"messages": ASKED["messages"] * 10_001}}, 400, "more than 10,000 messages"),
        ]:
            answer = send(**request)
            assert (answer.status_code, why in answer.text, model.requests) == (code, True, [])
        history = [*[{"role": "assistant", "content": "Hello"}] * 9, *ASKED["messages"]] * 1000
        within = ASKED | {"schema": json.loads(deep(127)), "text": "[{," * MIB, "messages": history}
        assert "Fine." in send(json=within).text


def test_serve_refuses_an_answer_past_each_limit(post):
    with Server(lambda request: said) as upstream:
        send = post(upstream)
        for said, why in [  # noqa: B007 - The upstream reads it.
            (Stream(itertools.repeat(" " * MIB), "application/json"), "answer is larger than 33,554,432 bytes"),
            (web.Response(body=bomb(), headers=PACKED), "answer is larger than 33,554,432 bytes"),
            (wide(), "more than 1,000,000 values"),
            (Stream(itertools.repeat("data: " + "a" * MIB)), "an event larger than 33,554,432 bytes"),
            (Stream(itertools.repeat("data: " + "a" * MIB + "\n")), "an event larger than 33,554,432 bytes"),
            (Stream(itertools.repeat(f":{'a' * MIB}\ndata:\n\n")), "stream is larger than 268,435,456 bytes"),
            (Stream(sse(wide())), "more than 1,000,000 values"),
            (Stream(sse(deep())), "more than 128 levels"),
            (Stream(sse({"choices": [{"index": each} for each in range(129)]})), "more than 128 choices"),
        ]:
            answer = send(json=ASKED)
            assert (answer.status_code, why in answer.text) == (502, True), answer.text


def test_mcp_refuses_a_message_past_each_limit_and_goes_on(proxy, cap, scripted):
    client = proxy()
    cap(client.process)
    client.process.stdin.write("a" * 65 * MIB)
    client.process.stdin.flush()
    assert "larger than 64 MiB" in client.hear()["error"]["message"]  # Before the line has ended.
    client.write("the rest of it")
    for line, why in [(wide(), "more than 1,000,000 values"), (deep(), "more than 128 levels")]:
        client.write(line)
        assert why in client.hear()["error"]["message"]
    assert (scripted.log, client.call("echo")) == ("", "done")


def test_mcp_over_http_refuses_a_body_past_the_limit(fork, policy, cap, scripted):
    url = cap(fork("mcp", "--policy", "policy.yaml", "--port", 0, "--", *scripted.command)).stdout.readline()
    headers = PACKED | {"Content-Type": "application/json"}
    answer = httpx2.post(url.split()[-1], content=bomb(), headers=headers, trust_env=False, timeout=60)
    assert (answer.status_code, "larger than 64 MiB" in answer.text) == (413, True)


@pytest.mark.parametrize(
    ("script", "why"),
    [("exec cat /dev/zero", "larger than 64 MiB"), (f"echo '{deep()}'; read b", "128 levels")],
    ids=["endless", "deep"],
)
def test_an_mcp_server_that_answers_past_a_limit_is_stopped(proxy, cap, script, why):
    client = proxy("--", "sh", "-c", f"read a; {script}")
    cap(client.process)
    assert (why in client.ask("ping")["error"]["message"], client.process.wait(30)) == (True, 1)


def filling(unit, start="", end=""):
    return start + unit * (199_000 // len(unit)) + end


COMMANDS = {
    "long": (filling("aa", "ls ") * 2, "200,000 characters"),
    "many commands": ("ls;" * 2001, "2,000 commands"),
    "many words": (filling(" a", "ls"), "20,000 words"),
    "many braces": (filling(" {1..999}", "ls"), "20,000 words"),
    "deep": ("( " * 33 + "ls" + " )" * 33, "32 levels"),
    "deep wrappers": ("env " * 33 + "ls", "32 levels"),
    "very deep": ("$(" * 60_000 + ")" * 60_000, "too deeply"),
    "long chain": (filling("ls&&", end="ls"), "too deeply"),
    "broken pipeline": (filling("ls|"), "4,000"),
    "broken here-documents": (filling("<<a )"), "too long to parse"),
    "broken quotes": (filling('"$('), "2,000 commands"),
    "long path": (filling("a/", "ls "), "4,096 folders"),
}


@pytest.fixture
def hook(fork, policy, cap):
    policy(commands={"allow": ["ls", "env", "cat"]})

    def hook(given):
        process = cap(fork("hook", "claude-code", "--policy", "policy.yaml", "--deadline", 60))
        return "".join(process.communicate(given)), process.returncode

    return hook


def bash(command):
    return json.dumps({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}})


@pytest.mark.parametrize(("command", "why"), COMMANDS.values(), ids=COMMANDS)
def test_a_command_past_a_limit_is_denied(hook, command, why):
    said, _ = hook(bash(command))
    assert ('"deny"' in said, why in said) == (True, True), said


def test_a_large_command_within_the_limits_is_allowed(hook):
    document = filling("Some text for a file.\n", "cat <<'E' >output/a\n", "E")
    for command in (document, "( " * 32 + "ls" + " )" * 32, "ls && " * 200 + "ls"):
        assert '"allow"' in hook(bash(command))[0]


def test_a_hook_refuses_input_past_each_limit(hook):
    for given, why in [(" " * 65 * MIB, "64 MiB"), (wide(), "1,000,000 values"), (deep(), "128 levels")]:
        said, code = hook(given)
        assert (code, why in said) == (2, True)
