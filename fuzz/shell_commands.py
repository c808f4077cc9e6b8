"""The reading of shell commands, against bash: an allowed script runs no other program and writes no file.

Bash runs it in an empty folder with no program on its path. No piece can spell a path outside or a harmful builtin.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handrail.policy.permissions"]):
    import handrail.policy.permissions.shell  # noqa: F401 - It would be loaded later, and not be instrumented.
    from handrail.policy.permissions import Boundary, Permissions

ROOT = tempfile.TemporaryDirectory()
BOUNDARY = Boundary(Permissions(commands={"allow": ["a", "echo"]}, read={"allow": ["**"]}), ROOT.name)
RECORDER = 'command_not_found_handle() { [[ $1 == a ]] || : >ran; }; eval "$SCRIPT"; wait'
PIECES = [
    *("a", "b", " ", " ", " a ", " echo ", "\n", ";", "&&", "||", "|", "|&", "&", "#", "=", "x=", "2", "\t", "\r", "!"),
    *("'", '"', "\\", "\\\n", "$", "$'", "`", "$(", "$((", "${", "${x", ":-", "(", ")", "{", "}", ",", "*", "[", "]"),
    *(">", "<", "<>", ">&", "<(", "<<<", " <<E\n", " <<'E'\n", " <<-E", "\nE\n", "E", "$(b)", "`b`", "{ a;}", "é"),
    *("if a; then ", ";fi", "for x in ", ";do ", ";done", "case a in ", ";;", " esac", "\v", "\xa0", "%", "@", "-"),
]


def one_input(data):
    anything = BOUNDARY.decide_command(data.decode(errors="replace"))  # It is only read, and never run.
    script = "".join(PIECES[byte % len(PIECES)] for byte in data[:14])
    ruling = BOUNDARY.decide_command(script)
    assert not any("could not be checked" in each.reason for each in (anything, ruling)), (script, anything, ruling)
    if ruling.action == "allow":
        command, variables = [shutil.which("bash"), "--norc", "-c", RECORDER], {"PATH": ROOT.name, "SCRIPT": script}
        subprocess.run(command, cwd=ROOT.name, env=variables, input=b"", capture_output=True, timeout=10)
        assert not any(Path(ROOT.name).iterdir()), script


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
