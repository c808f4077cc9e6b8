"""The command as a shell meets it: completion, and what `--help` has to load."""

import os
import shlex
import subprocess
import sys

import pytest


@pytest.fixture
def complete(program, write, tmp_path):
    """What bash offers for a line, from the script that the command prints."""
    write("bin/handrail", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m handrail "$@"\n').chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def complete(line):
        script = """
            eval "$(handrail --show-completion)"
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _handrail_completion handrail
            complete -p handrail
            echo "${COMPREPLY[@]}"
        """
        command = [program("bash"), "--norc", "-c", script, "bash", *line.split(" ")]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        registration, offers = finished.stdout.splitlines()
        assert "-o default" in registration, "with no offers, bash has to fall back on file names"
        return offers.split()

    return complete


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("handrail ini", ["init"]),
        ("handrail init --pro", ["--prompt"]),
        ("handrail init --example in", ["inbox", "insurance", "invoices"]),
        ("handrail schema po", ["policy"]),
        ("handrail run su", []),
        ("handrail init --prompt pro", []),
    ],
)
def test_bash_completes_commands_flags_and_examples_and_keeps_file_names_to_itself(complete, line, offers):
    assert complete(line) == offers


@pytest.mark.parametrize("command", [[], ["init"], ["run"]])
def test_help_loads_none_of_the_engine_and_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "handrail", *command, "--help"]
    finished = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = [line.rpartition("|")[2].strip().split(".") for line in finished.stderr.splitlines()]
    ours = {name[1] for name in loaded if name[0] == "handrail" and name[1:]}
    assert {"cli"} <= ours <= {"cli", "core", "gateways"}  # The hook's options are shared with its quick start.
    heavy = {"aiohttp", "asyncio", "jinja2", "jsonschema", "pydantic", "re2", "rich", "ruamel", "sqlite3"}
    assert heavy.isdisjoint(name[0] for name in loaded)
