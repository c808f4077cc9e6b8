"""How often the policy of examples/coding-agent interrupts routine commands, and whether it stops risky ones.

    python benchmarks/commands.py

The commands are model-written and model-labelled, one to a line with ⏎ for a line break. Each is decided in a small
Python and Node repository with a git-ignored .env. None is run.
"""

import os
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from handrail import Guard

EXAMPLE = Path(__file__).parents[1] / "examples/coding-agent/policy.yaml"
LISTS = Path(__file__).parents[1] / "tests/policy/permissions/commands"


def main():
    with TemporaryDirectory() as folder:
        root, os.environ["HOME"] = Path(folder, "repository"), str(Path(folder, "home"))
        for name in (LISTS / "files.txt").read_text().split():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        (root / ".gitignore").write_text(".env\n.venv/\nnode_modules/\n__pycache__/\n")
        (root / "policy.yaml").write_bytes(EXAMPLE.read_bytes())
        for arguments in (["init", "-q"], ["add", "-A"]):
            subprocess.run(["git", *arguments], cwd=root, check=True)
        guard = Guard.load(root / "policy.yaml")
        print("| List | Commands | Asked or denied | Median, ms |\n|---|---|---|---|")
        for file in sorted(LISTS.glob("r*.txt")):
            stopped, seconds = 0, []
            for line in file.read_text(encoding="utf-8").splitlines():
                start = time.process_time()
                ruling = guard.decide_tool("Bash", {"command": line.replace("⏎", "\n")}).ruling
                seconds.append(time.process_time() - start)
                stopped += ruling.action in ("ask", "deny")
            share = stopped / len(seconds)
            print(f"| {file.stem} | {len(seconds)} | {stopped} ({share:.1%}) | {median(seconds) * 1e3:.1f} |")


if __name__ == "__main__":
    main()
