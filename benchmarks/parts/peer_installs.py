"""Installing the peers of a run, each in a folder of its own. Each function returns the command that starts one."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from parts.peers import Missing, output_of

LEAST_NODE, CONDA_NODE = (22, 22), "nodejs>=22.22,<23"


def from_pypi(requirements, folder):
    python = folder / "bin/python"
    if not _holds(folder, requirements):
        output_of("uv", "venv", "--allow-existing", "--python", sys.executable, folder)
        output_of("uv", "pip", "install", "--compile-bytecode", "--python", python, *requirements.split())
        (folder / "installed").write_text(requirements)
    return [str(python)]


def from_npm(package, folder):
    node = _node(folder.with_name("node"))
    program = folder / "node_modules/.bin" / package.partition("@")[0]
    if not (_holds(folder, package) and program.exists()):
        folder.mkdir(exist_ok=True)
        (folder / "package.json").write_text("{}")
        # No install script runs, since that would be the peer's code outside the namespace.
        install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", package]
        output_of("env", f"PATH={Path(node).parent}{os.pathsep}{os.environ['PATH']}", *install)
        (folder / "installed").write_text(package)
    return [node, str(program)]


def _holds(folder, wanted):
    note = folder / "installed"
    return note.exists() and note.read_text() == wanted


def _node(folder):
    """The Node on PATH if it is new enough, or else conda-forge's."""
    with suppress(Missing):
        if tuple(map(int, re.findall(r"\d+", output_of("node", "--version")))) >= LEAST_NODE:
            return shutil.which("node")
    if not (folder / "bin/node").exists():
        output_of("micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", CONDA_NODE)
    return str(folder / "bin/node")
