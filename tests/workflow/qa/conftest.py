import json
import os
import runpy
import shutil
import socket
import threading
from pathlib import Path

import pytest

from handrail.workflow.qa import browser, runner

EXAMPLE = Path(__file__).parents[3] / "examples/qa-login"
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

# A third of Chromium's start goes to an address bar that nobody sees, a spare renderer and an imitation of a GPU.
# It heeds only the last --disable-features, so Playwright's own list has to be made longer.
LEAN_CHROMIUM = """#!/bin/sh
for word; do
    case $word in --disable-features=*)
        word=$word,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess
    esac
    shift
    set -- "$@" "$word"
done
exec {chromium} --disable-gpu --disable-software-rasterizer "$@"
"""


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
def quick_browser(program, tmp_path_factory, monkeypatch):
    """The real Chromium and the real Playwright, with less to do at each start."""
    script = tmp_path_factory.mktemp("bin") / "chromium"
    script.write_text(LEAN_CHROMIUM.format(chromium=program("chromium")))
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    monkeypatch.setenv("NODE_COMPILE_CACHE", str(tmp_path_factory.getbasetemp() / "compiled-by-node"))
    monkeypatch.setattr(browser, "_NEEDED", (*browser._NEEDED, "NODE_COMPILE_CACHE"))


@pytest.fixture
def qa(handrail, write, shop, quick_browser, remembering, tmp_path, monkeypatch):
    """Runs a copy of the example. By default, only its first requirement, which is quicker."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tests", "out", ".handrail"))
    monkeypatch.setenv("TEST_USER_EMAIL", EMAIL)
    monkeypatch.setenv("TEST_USER_PASSWORD", PASSWORD)

    def qa(*changes, whole=False, approve=EVERYTHING, policy=None, story="story.md", **project):
        if policy:
            write("policy.yaml", policy)
        if changes or project or not whole:
            lines = [*([] if whole else [ONE_SCENARIO]), *changes]
            write("model.py", CHANGED_MODEL.format(change="\n    ".join(lines)))
            write("project.yaml", json.dumps({"model": {"type": "python", "function": "model.py:reply"}} | project))
        files = ("--policy", "policy.yaml", "--project", "project.yaml", "--out", "out")
        return handrail("qa", story, "--url", shop.url, *files, "--ci", *(f"--approve={each}" for each in approve))

    return qa


@pytest.fixture
def impatient(monkeypatch):
    """For a test that is meant to fail, which would wait out the whole time for an element."""
    monkeypatch.setattr(runner, "ACTION_MILLISECONDS", 2_000)


@pytest.fixture(scope="session")
def seen():
    """The page that Chromium found, for each form that the shop has served to the observer."""
    return {}


@pytest.fixture
def remembering(seen, shop, monkeypatch):
    look = browser._look

    async def look_and_remember(*arguments):
        form = next_form(shop)
        seen[form] = await look(*arguments)
        return seen[form]

    monkeypatch.setattr(browser, "_look", look_and_remember)


@pytest.fixture
def observed_once(seen, remembering, shop, monkeypatch):
    """For a test of the later stages: where Chromium has looked at the same form before, what it saw is used again."""
    look = browser._look

    async def recall(given, *arguments):
        if (form := next_form(shop)) not in seen:
            return await look(given, *arguments)
        if shop.fault:
            shop.visits += 1  # The fault shows only after the first look.
        return seen[form].model_copy(update=given.model_dump())

    monkeypatch.setattr(browser, "_look", recall)


def next_form(shop):
    visits, form = shop.visits, shop.form()
    shop.visits = visits
    return form
