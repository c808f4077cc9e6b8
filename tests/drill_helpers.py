"""What the fault drills share. HANDRAIL_DRILL_ROUNDS=20 makes each random drill twenty times as long."""

import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from tempfile import TemporaryFile

from handrail.cli.entry import main

ROUNDS = int(os.environ.get("HANDRAIL_DRILL_ROUNDS", 1))

_REPORTS = [f"results.reports.{name}" for name in ("html", "junit", "markdown", "results_json")]
_RUNNER = ("evals.permission_tests.trial", "evals.runner.cluster.connection")
for _slow in ("checks", "cli.main", "cli.screen", "core.files.yaml", *_RUNNER, *_REPORTS):
    import_module(f"handrail.{_slow}")  # A fork then spends its life on the work, where a kill can do harm.


class Fork:
    """A function in a process of its own, which ends as Python would end it."""

    def __init__(self, work):
        self._output = TemporaryFile("w+", buffering=1)  # noqa: SIM115
        self.pid = os.fork()
        if not self.pid:
            code = 1
            try:
                sys.stdout = sys.stderr = self._output
                work()
                code = 0
            except SystemExit as stop:
                code = stop.code or 0
            except BaseException:
                traceback.print_exc()
            finally:
                with suppress(OSError):
                    self._output.flush()
                os._exit(code)

    def wait(self):
        self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self._output:
            self._output.seek(0)
            self.output = self._output.read()
        return self

    def kill_after(self, seconds):
        time.sleep(seconds)
        os.kill(self.pid, signal.SIGKILL)
        return self.wait()


def forked(*arguments, first=lambda: None):
    """Starts the command line, without the cost of starting Python."""

    def work():
        first()
        sys.argv = ["handrail", *map(str, arguments)]
        main()

    return Fork(work)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found
