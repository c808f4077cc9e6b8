import re
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
from fork_server import Forked


@dataclass
class View:
    process: Forked
    address: str
    port: int
    token: str

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    def ask(self, path, form=None, **headers):
        """A request as the page's own browser sends it. A header that is None is left out."""
        headers = {"Cookie": f"handrail-{self.port}={self.token}", "Origin": form and self.origin} | headers
        headers["Content-Type"] = form and "application/x-www-form-urlencoded"
        connection = HTTPConnection("127.0.0.1", self.port, timeout=20)
        sent = {name: value for name, value in headers.items() if value}
        connection.request("POST" if form else "GET", path, form and urlencode(form), sent)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def waiting(self):
        """Why each trial of the latest run waits, by its id."""
        listed = self.ask("/runs/latest/queue").text.partition('id="waiting"')[2].partition("</section>")[0]
        return {name: why for why, name in re.findall(r'quiet">(.*?)</span>\s*<a [^>]*>(.*?)</a>', listed)}


@pytest.fixture
def view(fork):
    def view(*options):
        process = fork("view", *options)
        found = re.fullmatch(r"Open (http://127\.0\.0\.1:(\d+)/\?token=(\S+))\n", process.stdout.readline())
        assert found, process.stderr.read()
        return View(process, found[1], int(found[2]), found[3])

    return view


@pytest.fixture
def run_replies(run_suite):
    """Runs a case for each name, whose reply must make no promise and have at most five words."""

    def run_replies(replies, *options, **more):
        requirements = {
            "no-promise": {"rule": "No promise.", "everywhere": True, "checks": [{"not": {"contains": "guarantee"}}]},
            "brief": {"rule": "Brief.", "everywhere": True, "tolerance": "50%", "checks": [{"max_words": 5}]},
        }
        script = [{"when": f"({name})", "output": reply} for name, reply in replies.items()]
        cases = [{"id": name, "input": f"({name})"} for name in replies]
        target = {"type": "scripted", "replies": script}
        return run_suite(
            {"name": "shop", "target": target, "requirements": requirements, "cases": cases} | more, *options
        )

    return run_replies
