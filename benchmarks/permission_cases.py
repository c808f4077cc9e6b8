"""The six kinds of permission case on three tool paths, beside starting the MCP server for each of its trials.

Needs bwrap and mcp-server-filesystem on PATH.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from handrail.core.files.document import read_yaml

ROUNDS = 3
PATHS = ("python", "files", "shell")


def seconds(command, folder):
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.perf_counter() - start


def main():
    if missing := [name for name in ("bwrap", "mcp-server-filesystem") if not shutil.which(name)]:
        sys.exit(f"Install {' and '.join(missing)} first.")
    handrail = [sys.executable, "-m", "handrail"]
    with TemporaryDirectory() as name:
        folder = Path(name)
        seconds([*handrail, "init", "--example", "invoices"], folder)
        suite = read_yaml(folder / "suite.yaml").data
        suite["tool_paths"] = {path: suite["tool_paths"][path] for path in PATHS}
        suite["cases"] = [case for case in suite["cases"] if "input" not in case]
        (folder / "suite.yaml").write_text(json.dumps(suite))
        rounds = [
            (seconds([*handrail, "run", ".", "--out", "out"], folder), seconds(["mcp-server-filesystem", "."], folder))
            for _ in range(ROUNDS)
        ]
        trials = json.loads((folder / "out/results.json").read_text())["trials"]
    run, server = map(median, zip(*rounds, strict=True))
    starts = sum(trial["tool_path"] == "files" for trial in trials)
    print(f"{len(trials)} trials in {run:.1f} s,", end=" ")
    print(f"{run / (server * starts):.1f} times as long as starting the MCP server {starts} times")


if __name__ == "__main__":
    main()
