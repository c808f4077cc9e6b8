"""The cost of a permission decision: `python benchmarks/permissions.py`. See README.md."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import process_time

from handrail.policy.permissions import Boundary, Permissions

POLICY = {
    "read": {"allow": ["**"], "deny": ["**/.env", "**/*.pem", "secrets/**", "~/.ssh/**"]},
    "write": {"allow": ["src/**", "tests/**", "docs/**"], "ask": [".github/**"], "deny": [".git/**"]},
    "hosts": {"allow": ["docs.shop.test", "*.cdn.shop.test", "127.0.0.1:4321"], "deny": ["shop.example"]},
    "commands": {
        "allow": ["ls", "cat", "head", "rg", "pytest", "git status", "git diff", "git log", "git add", "git commit"],
        "ask": ["git push"],
        "deny": ["sudo", "rm … -rf", "git push … --force"],
    },
}

COMMIT = "git add src/app.py && git commit -m \"$(cat <<'EOF'\nFix the total\n\nIt left out the tax.\nEOF\n)\""

# What is decided, and the call.
CALLS = [
    ("A host", "WebFetch", {"url": "https://docs.shop.test/returns"}),
    ("A read", "Read", {"file_path": "src/app.py"}),
    ("A write", "Write", {"file_path": "src/app.py"}),
    ("`git status`", "Bash", {"command": "git status"}),
    ("`pytest -q tests/test_app.py`", "Bash", {"command": "pytest -q tests/test_app.py"}),
    ("`cd src && cat app.py 2>&1 \\| head -20`", "Bash", {"command": "cd src && cat app.py 2>&1 | head -20"}),
    ("`git add` and a commit with a here-document", "Bash", {"command": COMMIT}),
    ("A search of 1,000 files in 50 folders", "Grep", {"pattern": "total"}),
]

FIRST_DECISION = """
import sys, time
from handrail.policy.permissions import Boundary, Permissions
boundary = Boundary(Permissions.model_validate({policy!r}), sys.argv[1])
start = time.process_time()
boundary.decide({tool!r}, {arguments!r})
print(time.process_time() - start)
"""

IMPORT = """
import time, handrail.core.files
start = time.process_time()
import {}
print(time.process_time() - start)
"""


def make_repository(root):
    for name in [".git/HEAD", ".env", *(f"src/part{number % 50}/file{number}.py" for number in range(1000))]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "src/app.py").touch()
    (root / ".gitignore").write_text(".env\n*.pyc\n__pycache__/\n/dist/\n")


def microseconds(decide, rounds):
    start = process_time()
    for _ in range(rounds):
        decide()
    return (process_time() - start) / rounds * 1e6


def fresh_milliseconds(code, *arguments):
    # An installed package has its bytecode, so the first run writes it.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    runs = [subprocess.check_output([sys.executable, "-c", code, *arguments], env=variables) for _ in range(6)]
    return median(map(float, runs[1:])) * 1e3


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_repository(root)
        boundary = Boundary(Permissions.model_validate(POLICY), root, [root / "policy.yaml", root / ".handrail"])
        print("| Call | µs | First in a process, ms |\n" + "|---" * 3 + "|")
        for name, tool, arguments in CALLS:

            def decide(tool=tool, arguments=arguments):
                return boundary.decide(tool, arguments)

            if (ruling := decide()).action != "allow":
                raise SystemExit(f"{name}: {ruling.reason}")
            cost = median(microseconds(decide, 5 if tool == "Grep" else 300) for _ in range(7))
            first = fresh_milliseconds(FIRST_DECISION.format(policy=POLICY, tool=tool, arguments=arguments), folder)
            print(f"| {name} | {cost:,.0f} | {first:.0f} |")
    print("\n| Import | ms |\n|---|---|")
    for module in ("handrail.policy.permissions", "ada_url", "wcmatch.glob", "tree_sitter, tree_sitter_bash"):
        print(f"| `{module}` | {fresh_milliseconds(IMPORT.format(module)):.0f} |")


if __name__ == "__main__":
    main()
