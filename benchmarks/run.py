"""The time and memory of `handrail run`, beside a bare aiohttp loop and three peers. See README.md."""

import argparse
import compileall
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from parts import run_load, run_speed
from parts.peers import ONLY_LOOPBACK, Missing, output_of
from parts.run_work import Failed

SECTIONS = ["speed", "scale", "slow-model", "yaml", "logs", "long-replies"]
SIZES = {  # The default, the least that gives a figure, and the meaning.
    "--cases": (10_000, 2, "speed: cases"),
    "--rounds": (3, 1, "speed and yaml: rounds"),
    "--inspect-cases": (1_000, 2, "speed: the most cases that Inspect runs"),
    "--many-cases": (100_000, 20, "scale: cases in the larger run"),
    "--waves": (100, 1, f"slow-model: cases, in multiples of {run_load.AT_ONCE}"),
    "--inline-cases": (5_000, 2, "yaml: cases in the suite's file"),
    "--conversations": (20_000, 4, "logs: conversations in the larger log"),
    "--long-replies": (1_000, 4, "long-replies: cases in the larger run"),
}


def at_least(least):
    def number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    peers = list(run_speed.PEERS)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="with no name, no peer runs")
    parser.add_argument("--peers-folder", type=Path, metavar="DIR", help="keep the peers here between runs")
    for flag, (default, least, meaning) in SIZES.items():
        parser.add_argument(flag, type=at_least(least), default=default, metavar="N", help=f"{meaning} ({default:,})")
    parser.add_argument("--installed", type=json.loads, help=argparse.SUPPRESS)  # Given to the run in the namespace.
    return parser.parse_args()


def install_and_isolate(arguments):
    """Installs the peers while there is a network, and runs this script again where there is none."""
    names = arguments.peers if "speed" in arguments.only else []
    try:
        output_of(*ONLY_LOOPBACK, "true")
    except Missing as reason:
        return print_tables(arguments, {}, dict.fromkeys(names, f"no network namespace: {reason}"))
    with TemporaryDirectory(prefix="handrail-peers-") as temporary:
        installed = run_speed.install(names, (arguments.peers_folder or Path(temporary)).resolve())
        return subprocess.call([*ONLY_LOOPBACK, sys.executable, *sys.argv, "--installed", json.dumps(installed)])


def print_tables(arguments, commands, missing):
    compileall.compile_dir(Path(find_spec("handrail").origin).parent, quiet=1)  # as installing a wheel does
    sections = {
        "speed": lambda: run_speed.speed(arguments.cases, arguments.rounds, arguments.inspect_cases, commands, missing),
        "scale": lambda: run_load.scale(arguments.many_cases),
        "slow-model": lambda: run_load.slow_model(arguments.waves),
        "yaml": lambda: run_load.inline_yaml(arguments.inline_cases, arguments.rounds),
        "logs": lambda: run_load.logs(arguments.conversations),
        "long-replies": lambda: run_load.long_replies(arguments.long_replies),
    }
    for name in arguments.only:
        try:
            sections[name]()
        except Failed as complaint:
            sys.exit(f"No figures for {name}, because {complaint}")
    return 0


if __name__ == "__main__":
    given = parse_arguments()
    sys.exit(print_tables(given, *given.installed) if given.installed else install_and_isolate(given))
