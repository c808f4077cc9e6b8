"""Running a peer: in a throw-away environment, with its telemetry off, where the only network is loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "NEMO_GUARDRAILS_NO_USAGE_STATS": "1",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "GUARDRAILS_RUN_SYNC": "true",
}


class Missing(Exception):
    """A peer could not be installed or run, so it has no figure."""


class Peer:
    """A process that answers in lines of JSON."""

    def __init__(self, process, log):
        self._process, self._log = process, log

    def ask(self, question):
        print(json.dumps(question), file=self._process.stdin, flush=True)
        return self.answer()

    def answer(self):
        if not (line := self._process.stdout.readline()):
            raise Missing(_last_line(self._log.read_text()))
        return json.loads(line)


@contextmanager
def started(requirement, module, *arguments):
    """Installs a package from PyPI, and runs one of the benchmarks' modules beside it."""
    with TemporaryDirectory(prefix="handrail-peer-") as name:
        home = Path(name)
        python, log = home / "venv/bin/python", home / "log"
        output_of("uv", "venv", "--python", sys.executable, home / "venv")
        output_of("uv", "pip", "install", "--python", python, requirement)
        output_of(*ONLY_LOOPBACK, "true")
        (home / ".guardrailsrc").write_text("enable_metrics=false\n")
        environment = {"PATH": os.environ["PATH"], "HOME": name, "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [*ONLY_LOOPBACK, python, "-m", module, *arguments],
                cwd=home,
                env=environment | _SETTINGS,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as process,
        ):
            try:
                yield Peer(process, log)
            finally:
                process.kill()


def has_only_loopback():
    return [link["ifname"] for link in json.loads(output_of("ip", "-json", "link", "show", "up")) if link] == ["lo"]


def output_of(*command):
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout
    except FileNotFoundError:
        raise Missing(f"{command[0]} is not installed") from None
    except subprocess.CalledProcessError as failure:
        raise Missing(_last_line(failure.stderr)) from None


def _last_line(text):
    return text.strip().rpartition("\n")[2]
