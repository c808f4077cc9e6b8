"""The work that every runner is given, and the proof that it was done."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

PARTS = Path(__file__).resolve().parent
MOST_SECONDS = 1800


class Failed(Exception):
    """A runner did not do the work, so it has no figure."""


class Cost(NamedTuple):
    """In seconds, but for the peak memory. `calling` is from the model's first question to its last answer."""

    cpu: float
    wall: float
    megabytes: float
    calling: float = 0


class Job(NamedTuple):
    """Each case asks about a ticket. Every hundredth gets a banned word in its reply, and must fail."""

    cases: int
    concurrency: int = 64
    pause: float = 0
    filler: int = 0

    @property
    def passes(self):
        return self.cases - self.cases // 100

    def tickets(self):
        return (f"T{number:07}" for number in range(1, self.cases + 1))

    def questions(self):
        return ({"id": ticket, "input": f"Please find {ticket}", "contains": ticket} for ticket in self.tickets())

    def given_to(self, runner):
        """The cost of `runner(job, url, folder)`, with a fresh model and a folder that holds `cases.jsonl`."""
        with TemporaryDirectory() as name, stand_in_model(self.pause) as port:
            write_lines(Path(name, "cases.jsonl"), self.questions())
            cost = runner(self, f"http://127.0.0.1:{port}/v1", Path(name))
            calls = calls_to(port)
        require(calls["count"] == self.cases, f"{self.cases} cases made {calls['count']} calls")
        return cost._replace(calling=calls["seconds"])

    def verify(self, scores, passing=("contains", "max_words"), failing="banned_words"):
        """`scores` has a ticket and `{check: whether it passed}` for each case, in any order."""
        waiting = set(self.tickets())
        for ticket, passed in scores:
            require(ticket in waiting, f"{ticket} was scored twice, or is no case")
            right = dict.fromkeys(passing, True) | {failing: not ticket.endswith("00")}
            require(passed == right, f"{ticket} was scored wrongly: {passed}")
            waiting.remove(ticket)
        require(not waiting, f"{len(waiting)} of {self.cases} cases were not scored")


def require(holds, complaint):
    if not holds:
        raise Failed(complaint)


def write_lines(file, records):
    with file.open("w") as lines:
        lines.writelines(f"{json.dumps(record)}\n" for record in records)


def read_lines(file):
    with file.open() as lines:
        yield from map(json.loads, lines)


@contextmanager
def stand_in_model(pause):
    command = [sys.executable, PARTS / "stand_in_model.py", str(pause)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as model:
        yield int(model.stdout.readline())


def calls_to(port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/v1/calls", headers={"Connection": "close"})
    return json.load(connection.getresponse())


def measure(command, folder, environment=None, statuses=(0,)):
    """What a command cost. What it prints goes to the folder's `printed`."""
    metered = [sys.executable, PARTS / "meter.py", "cost.json", *map(str, command)]
    with (folder / "printed").open("w") as printed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        meter = subprocess.Popen(metered, cwd=folder, env=environment, start_new_session=True, **streams)
    try:
        status = meter.wait(MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise Failed(f"it took more than {MOST_SECONDS} s") from None
    finally:
        if meter.poll() is None:
            os.killpg(meter.pid, signal.SIGKILL)
            meter.wait()
    last_words = " ".join((folder / "printed").read_text().split())[-200:]
    require(status in statuses, f"it ended with status {status}: {last_words}")
    return Cost(**json.loads((folder / "cost.json").read_text()))
