"""The reading of Codex's patches: one that is allowed has no line that Codex could take for a write elsewhere."""

import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handrail.policy.permissions"]):
    from handrail.policy.permissions import Boundary, Permissions

FOLDER = tempfile.TemporaryDirectory()
ROOT = Path(FOLDER.name, *"abcdefghijklmnop")  # So deep that no patch climbs out, to have real folders searched.
BOUNDARY = Boundary(Permissions(write={"allow": ["out/**"]}, read={"allow": ["**"]}), ROOT)
HEADERS = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "]
SPACES = " \t\n\v\f\r\x85\xa0\u2003\u2028\u3000"  # Some of those that Rust's `trim` removes.
PIECES = [*HEADERS, *SPACES, *(f"\n{each}out/" for each in HEADERS), "out/", "..", "../", "a", "+", "\x1c", "\ufeff"]


def one_input(data):
    patch = "".join(PIECES[byte % len(PIECES)] for byte in data[:16])
    ruling = BOUNDARY.decide("apply_patch", {"command": patch})
    assert "could not be checked" not in ruling.reason, patch
    for line in (each.strip(SPACES) for each in patch.split("\n")) if ruling.action == "allow" else ():
        for path in (line.removeprefix(each) for each in HEADERS if line.startswith(each)):
            assert f"{os.path.normpath(path)}/".startswith("out/"), patch


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
