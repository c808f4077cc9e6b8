import json
import runpy
import shutil
import socket
import threading
from pathlib import Path

import pytest

from handrail.qa import harness, observing

EXAMPLE = Path(__file__).parents[2] / "examples/qa-login"
APP = runpy.run_path(str(EXAMPLE / "app.py"))
((EMAIL, PASSWORD),) = APP["ACCOUNTS"].items()
EVERYTHING = ("write_code", "run_code", "apply_repair")

# The example's stand-in, whose answers a test changes with some lines of its own.
CHANGED_MODEL = """
import json, runpy, time
stand_in = runpy.run_path("stand_in_model.py")

def reply(messages):
    with open("prompts.txt", "a") as prompts:
        print(messages, file=prompts)
    asked, answer = messages[1]["content"], json.loads(stand_in["reply"](messages))
    {change}
    return json.dumps(answer)
"""
ONE_SCENARIO = "for key in ('requirements', 'scenarios'): del answer.get(key, [])[1:]"


class Elsewhere:
    """A second loopback server. Even a connection that sends nothing stays in its queue."""

    def __init__(self, listener):
        self.listener, self.host = listener, f"127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)

    def was_reached(self):
        try:
            self.listener.accept()[0].close()
        except BlockingIOError:
            return False
        return True


@pytest.fixture
def elsewhere():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Elsewhere(listener)


@pytest.fixture
def account():
    return EMAIL, PASSWORD


@pytest.fixture
def shop():
    """The example application, whose methods a test may replace."""
    with APP["Shop"](0) as shop:
        shop.url = f"http://127.0.0.1:{shop.server_port}/login"
        threading.Thread(target=shop.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield shop
        shop.shutdown()


@pytest.fixture
def qa(handrail, write, shop, program, tmp_path, monkeypatch):
    """Runs a copy of the example. By default, only its first requirement, which is quicker."""
    program("chromium")
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tests", "out", ".handrail"))
    monkeypatch.setenv("TEST_USER_EMAIL", EMAIL)
    monkeypatch.setenv("TEST_USER_PASSWORD", PASSWORD)

    def qa(*changes, whole=False, approve=EVERYTHING, policy=None, **project):
        if policy:
            write("policy.yaml", policy)
        if changes or project or not whole:
            lines = [*([] if whole else [ONE_SCENARIO]), *changes]
            write("model.py", CHANGED_MODEL.format(change="\n    ".join(lines)))
            write("project.yaml", json.dumps({"model": {"type": "python", "function": "model.py:reply"}} | project))
        files = ("--policy", "policy.yaml", "--project", "project.yaml", "--out", "out")
        return handrail("qa", "story.md", "--url", shop.url, *files, "--ci", *(f"--approve={each}" for each in approve))

    return qa


@pytest.fixture
def impatient(monkeypatch):
    """For a test that is meant to fail, which would wait out the whole time for an element."""
    monkeypatch.setattr(harness, "_ACTION_MILLISECONDS", 2_000)


@pytest.fixture(scope="session")
def login_page():
    return []


@pytest.fixture
def observed_once(login_page, monkeypatch):
    """For a test of the later stages: Chromium looks at the example's page once, and what it saw is used again."""
    look = observing._look

    async def remembered(url, browser):
        if not login_page:
            login_page.extend((await look(url, browser))[1:])
        return url, *login_page

    monkeypatch.setattr(observing, "_look", remembered)
