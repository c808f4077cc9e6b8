"""A command on Windows, where PowerShell or cmd may be what runs it."""

import re
from contextlib import suppress
from pathlib import Path

from handrail.core.files.locations import find_program
from handrail.policy.permissions.commands import program_of
from handrail.policy.permissions.ruling import InvalidCall
from handrail.policy.permissions.shell.flow import survey_command
from handrail.policy.permissions.survey import Survey

# PowerShell may cut a flag in two at a dot or a colon. A word that starts with / is a flag, or a path for Git Bash.
_WORD = r"""--?[A-Za-z0-9][\w-]* | --[\w-]+=[\w./:-]+ | -- | [\w.][\w./:=+-]* | "[\w.][\w ./:=+-]*" """
_PLAIN = re.compile(rf"(?P<program>[A-Za-z][\w.-]*) (?: [ ]+ (?:{_WORD}) )*", re.VERBOSE | re.ASCII)

_LITERAL = re.compile(r""""[^"$`%]*"|'[^']*'""")
_PASSES_OUTPUT_ON = re.compile(r"[$(`%{>]|\|(?! *(?:select|sort|measure|format-|out-string|findstr|head))", re.I)

# Where a program has one of these names, either shell still runs a command of its own.
_BUILT_IN = """
    ac assoc break call cat cd chdir clear cli cls color compare copy cp curl date del diff dir do echo erase exit fc
    filter for foreach ft function gc gi gm gp group help history if kill ls man md measure mi mkdir mklink more mount
    move mv ni path pause popd ps pushd pwd rd ren rename ri rm rmdir sc select set si sleep sort start switch tee time
    title type ver vol wget where while write
"""


def means_the_same_in_every_shell(text: str, cwd: str) -> bool:
    """One installed program with plain words. Any other name could be a cmdlet, or an alias of one."""
    if not (found := _PLAIN.fullmatch(text.strip(" "))):
        return False
    return program_of(found["program"]) not in _BUILT_IN.split() and bool(find_program(found["program"], Path(cwd)))


def survey_windows_command(survey: Survey, text: str, cwd: str) -> None:
    if means_the_same_in_every_shell(text, cwd):
        survey_command(survey, text, cwd)
        return
    survey.unknown(text, "may be for PowerShell or cmd, which cannot be checked")
    # Read as bash all the same, it may show a rule that it breaks.
    with suppress(InvalidCall):
        survey_command(survey, text.replace("\\", "/"), cwd)
    if not _PASSES_OUTPUT_ON.search(_LITERAL.sub("_", text)):
        survey.forget_lists()
