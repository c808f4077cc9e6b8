"""Makes any test fail in which Handrail compiles a pattern that Python before 3.11.5, as in Debian 12, misreads.

There `(?:...)++` does not step back after a repeat that failed, so a check hangs or passes (CPython's gh-106052).
`(?>...)++` means the same, and works.
"""

import traceback
from pathlib import Path
from re import _compiler

import handrail

PACKAGE = Path(handrail.__file__).parent


def refuse_possessive_groups():
    compile_ = _compiler._compile

    def vetted(code, pattern, flags):
        for repeated in (values[2] for operator, values in pattern if operator is _compiler.POSSESSIVE_REPEAT):
            if not _compiler._simple(repeated) and [each for each, _ in repeated] != [_compiler.ATOMIC_GROUP]:
                files = (Path(frame.filename) for frame in reversed(traceback.extract_stack()[:-1]))
                caller = next(file for file in files if file.parent.name != "re" and file != Path(__file__))
                assert not caller.is_relative_to(PACKAGE), f"{caller}: write (?>...) for a possessive group"
        return compile_(code, pattern, flags)

    _compiler._compile = vetted
