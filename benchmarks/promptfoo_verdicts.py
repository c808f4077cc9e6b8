"""Runs the test suite's promptfoo configs in promptfoo and in Handrail, and compares the verdicts test by test.

promptfoo tries to reach its maker, so this runs only in a network namespace with nothing but loopback:

    unshare -n sh -c 'ip link set lo up && python benchmarks/promptfoo_verdicts.py PATH/TO/promptfoo [--record]'
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from promptfoo_projects import CONFIGS, VERDICTS, letters_in, mock

LETTERS = {0: "p", 1: "f", 2: "e"}  # by promptfoo's failureReason


def of_promptfoo(program: str, config: Path, scratch: Path, environment: dict[str, str]) -> list[str]:
    command = [program, "eval", "-c", config.name, "--no-cache", "--no-write", "-o", str(out := scratch / "out.json")]
    ended = subprocess.run(command, cwd=config.parent, env=environment, capture_output=True, text=True, check=False)
    if not out.exists():
        sys.exit(f"{config.name}: {ended.stdout}{ended.stderr}")
    columns: dict[int, str] = {}
    for each in sorted(
        json.loads(out.read_text())["results"]["results"], key=lambda it: (it["promptIdx"], it["testIdx"])
    ):
        columns[each["promptIdx"]] = columns.get(each["promptIdx"], "") + LETTERS[each["failureReason"]]
    return list(columns.values())


def of_handrail(config: Path, scratch: Path, environment: dict[str, str]) -> list[str]:
    command = [sys.executable, "-m", "handrail", "run", str(config), "--out", "out", "--formats", "json"]
    ended = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True, check=False)
    return letters_in(scratch / "out") if (scratch / "out").exists() else [ended.stderr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("promptfoo")
    parser.add_argument("names", nargs="*", help="only these configs")
    parser.add_argument("--record", action="store_true", help="write promptfoo's verdicts for the tests")
    options = parser.parse_intermixed_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this under `unshare -n`.")
    recorded, same, total = json.loads(VERDICTS.read_text()) if VERDICTS.exists() else {}, 0, 0
    for config in (each for each in CONFIGS if each.stem in options.names or not options.names):
        with mock() as server, TemporaryDirectory() as scratch:
            environment = {
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
                "PYTHONDONTWRITEBYTECODE": "1",
                "HOME": scratch,
                "MOCK_URL": server.url,
                **{
                    f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
                },
            }
            theirs = recorded[config.stem] = of_promptfoo(options.promptfoo, config, Path(scratch), environment)
            ours = of_handrail(config, Path(scratch), environment)
        agreed = sum(a == b for a, b in zip("".join(theirs), "".join(ours), strict=False))
        same, total = same + agreed, total + (count := len("".join(theirs)))
        print(
            f"{config.stem:22}{agreed:4} of {count}",
            *([] if ours == theirs else [f"\n  {theirs}\n  {ours}"]),
            flush=True,
        )
    print(f"{same} of {total} verdicts are the same")
    if options.record:
        VERDICTS.write_text(json.dumps(recorded, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
