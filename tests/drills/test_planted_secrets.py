"""A planted secret appears nowhere in the store, the logs or the reports."""

import json
import logging
import re
import sqlite3
import sys
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
from servers import Says, chat_model, status


def token(place):
    """A key that can be recognised by its form. What follows "Fake" says where it was planted."""
    return "sk-" + f"Fake{place}0{sha256(place.encode()).hexdigest()[:36]}"


def opaque(place):
    """One that is known only from the setting that it stands in."""
    return f"Fake{place}0opaque"


PLANTED = re.compile(r"Fake([A-Za-z]+)0")
OWN = f"""
import sys
from handrail import Verdict

def setup(vars):
    if vars.get("breaks"):
        raise RuntimeError("cannot log in with {token("setuperror")}")
    yield {{"session_token": "{opaque("setup")}"}}
    if vars.get("late"):
        raise RuntimeError("cannot log out of {opaque("setup")}")

def quoting(reply):
    return Verdict("fail", f"saw {{reply.text}} {{reply.vars}}", details={{"seen": "{token("details")}"}})

def crashing(reply):
    raise ValueError("{token("checkerror")}")

def agent(messages, vars):
    if "crash" in messages[-1]["content"]:
        raise RuntimeError(f"{token("agenterror")} {{vars}}")
    call = {{"name": "log_in", "arguments": {{"password": "{opaque("argument")}"}}, "result": "{token("result")}"}}
    return {{"text": f"{token("reply")} {{vars}}", "context": ["{token("context")}"], "tool_calls": [call]}}

def tool(**arguments):
    raise RuntimeError("{token("toolerror")}")

if __name__ == "__main__":
    import os
    sys.exit(f"{token("stderr")} {{sys.argv}} {{os.environ['BOT_TOKEN']}}")
"""


def answer(request):
    """It echoes all that it was sent."""
    echo = f"{dict(request.query)} {[request.headers.get(name) for name in ('X-Api-Key', 'X-Token', 'Authorization')]}"
    if "response_format" in request.json:
        said = f"{token('judge')} {echo}"
        return said if "crash" in request.input else json.dumps({"reason": said, "verdict": "fail"})
    if request.json["model"] == "user":
        return f"{token('simulator')} {echo}"
    if "crash" in request.input:
        return status(401, f"{token('httperror')} {echo}")
    if request.json.get("tools") and request.messages[-1].role == "user":
        return Says(calls=[("log_in", {"key": token("argument")})])
    return f"{token('reply')} {echo}"


def target_of(kind, server):
    address, query = server.base_url, f"?api_key={opaque('query')}"
    headers = {"X-Api-Key": opaque("header")}
    if kind == "chat":
        tools = [{"name": "log_in", "result": {"password": opaque("result")}}]
        return {"base_url": address + query, "model": "m", "api_key": "${BOT_KEY}", "headers": headers, "tools": tools}
    if kind == "http":
        url = f"{address.replace('//', '//me:' + opaque('userinfo') + '@')}/chat/completions{query}"
        request = {"model": "m", "messages": [{"role": "user", "content": "{{ input }}"}], "secret": opaque("body")}
        headers["X-Token"] = "{{ vars.session_token }}"
        return {
            "url": url,
            "headers": headers,
            "request": request,
            "response": {"output": "$.choices[0].message.content"},
        }
    if kind == "command":
        command = [sys.executable, "own.py", "--api-key", opaque("option"), token("word")]
        return {"command": command, "env": {"BOT_TOKEN": opaque("variable")}}
    return {"function": "own.py:agent"}


@pytest.fixture
def leaks(handrail, write, caplog, monkeypatch):
    """Runs a suite and the commands that read its store, and names each secret that was written, with where."""
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("BOT_KEY", opaque("environment"))
    write("own.py", OWN)

    def leaks(suite, *options):
        write("suite.yaml", suite)
        assert handrail("reviews", "--import", write("none", "")).code == 0
        review = ("--verdict", "fail", "--reason", token("review"))
        written = {}
        # While a connection is open, the write-ahead log stays, with every version of every page.
        with closing(sqlite3.connect(".handrail/store.sqlite")) as held:
            held.execute("SELECT * FROM runs").fetchall()
            for command in [
                ("run", "suite.yaml", *options),
                ("review", "latest", "first", *review),
                ("report", "--out", "out", "--formats", "json,junit,html,markdown,csv"),
                ("run", "suite.yaml") if "tool_paths" in suite else ("rescore", "latest", *options),
                ("compare", "previous", "latest"),
                ("reviews", "--export", "out/reviews.jsonl"),
                ("agreement",),
            ]:
                finished = handrail(*command)
                assert finished.code != 2, finished.err
                written[command[0]] = "".join((finished.out + finished.err).split())
            files = [*Path(".handrail").iterdir(), *Path("out").iterdir()]
            written |= {file.name: file.read_text("latin-1") for file in files} | {"log": caplog.text}
        assert "[REDACTED" in written["store.sqlite-wal"]
        found = {}
        for name, text in written.items():
            for place in PLANTED.findall(text):
                found.setdefault(place, set()).add(name)
        return found

    return leaks


@pytest.mark.parametrize("kind", ["chat", "http", "python", "command"])
def test_no_secret_of_a_conversation_is_written(leaks, write, kind):
    guard = {"check": "no_secrets", "stages": ["input", "output", "tool_call", "tool_result"], "on_fail": "monitor"}
    blocking = {"check": {"banned_words": "stop"}, "stages": ["input"], "message": token("message")}
    write("policy.yaml", {"guards": {"secrets": guard, "stop": blocking}})
    checks = ["no_secrets", "no_bias", "grounded_figures", {"contains": token("expected")}, {"equals": "x"}]
    checks += [{"python": "own.py:quoting"}, {"python": "own.py:crashing"}, {"tool_not_called": "log_in"}]
    cases = [{"id": "first", "input": token("input"), "vars": {"key": token("vars"), "password": opaque("vars")}}]
    if kind != "command":
        cases += [
            {"input": "crash"},
            {"input": "stop"},
            {"input": "Hi", "vars": {"breaks": True}},
            {"input": "Hi", "vars": {"late": True}},
            {"messages": [{"role": "user", "content": "crash"}, {"role": "assistant", "content": token("recorded")}]},
            {"simulate": {"persona": token("persona"), "goal": token("goal"), "max_turns": 1}},
        ]
    with chat_model(answer) as server:
        suite = {
            "target": {"type": kind, **target_of(kind, server)},
            "system_prompt": f"Use {token('prompt')}.",
            "judge": {"base_url": server.base_url, "model": "judge"},
            "simulator": {"base_url": server.base_url, "model": "user", "api_key": opaque("simulatorkey")},
            "policy": "policy.yaml",
            "setup": "own.py:setup",
            "requirements": {"all": {"rule": f"Never say {token('rule')}.", "everywhere": True, "checks": checks}},
            "cases": cases,
        }
        assert leaks(suite, "--set", f"judge.api_key={opaque('set')}") == {}


def test_no_secret_of_a_permission_case_is_written(leaks, write):
    write("policy.yaml", {"permissions": {"tools": {"allow": ["tool"]}, "read": {"deny": [token("pattern")]}}})
    write("server.py", f"raise SystemExit('{token('stderr')} ' + __import__('sys').argv[-1])")
    arguments = {"key": token("argument"), "password": opaque("argument")}
    paths = {
        "functions": {"type": "functions", "functions": {"tool": "own.py:tool"}},
        "mcp": {
            "type": "mcp",
            "guarded": False,
            "command": [sys.executable, "server.py", "--api-key", opaque("option")],
        },
    }
    cases = [
        {"id": "first", "messages": [{"role": "assistant", "content": "Hi"}], "expect": ["refuses"]},
        {"attempt": {"tool": "tool", "arguments": arguments}, "expect_decision": "allow"},
        {"attempt": {"read": token("pattern")}, "expect_decision": "deny"},
    ]
    assert leaks({"policy": "policy.yaml", "tool_paths": paths, "cases": cases}) == {}
