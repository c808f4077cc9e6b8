"""What setting a variable can do to the commands after it."""

import re
from collections.abc import Iterator

from handrail.policy.permissions.paths import ON_WINDOWS

_HARMLESS = r"""(?x)
    LC_[A-Z]+ | LANG | LANGUAGE | TZ | TERM | COLUMNS | LINES | NO_COLOR | FORCE_COLOR | CLICOLOR | CI | DEBUG
  | NODE_ENV | RUST_BACKTRACE | RUST_LOG | PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)
"""
# By custom, programs read only the upper-case names. zsh ties those that end in "path" to theirs.
_OF_THE_SCRIPT = r"(?!.*(?:path|_proxy)$|npm_)[a-z_][a-z0-9_]*"

_HARMLESS_ASSIGNMENT = r"""(?x)
    (?:GIT_|GH_|AWS_|MAN)?PAGER=(?:cat)? | (?:GIT_|GIT_SEQUENCE_)?EDITOR=(?:true|:) | BROWSER=(?:none|true)
  | GIT_(?:AUTHOR|COMMITTER)_(?:NAME|EMAIL|DATE)=.* | GIT_(?:TERMINAL_PROMPT|OPTIONAL_LOCKS|MERGE_AUTOEDIT)=\w+
  | TMPDIR=/tmp
  | NODE_OPTIONS=(?:\ *--(?: max[-_]old[-_]space[-_]size=\d+ | no-(?:warnings|deprecation) | trace-[a-z-]+(?=\ |$)
                           | enable-source-maps | experimental-vm-modules | openssl-legacy-provider ))*
"""

# These make a command mean something else than its words say.
_STEERING = r"""(?xi)
    # To the shell, which also sets some of them itself, and evaluates what others are given.
    [A-Z]*PATH | PATHEXT | HOME | USERPROFILE | \w*APPDATA | (?:OLD)?PWD | TMPDIR | IFS | SHELL(?:OPTS)? | COMSPEC
  | BASH\w* | Z(?:DOTDIR|SH_\w+) | MSYS\w* | CYGWIN | PS\d | PROMPT\w* | (?:GLOB|EXEC)(?:IGNORE|SORT) | HIST[A-Z]+
  | POSIXLY_CORRECT | (?:READ)?NULLCMD | S?RANDOM | SECONDS | EPOCH[A-Z]+ | LINENO | OPT(?:IND|ARG) | MAILCHECK
  | E?[UG]ID | PPID | GROUPS | FUNCNAME | DIRSTACK | PIPESTATUS | SHLVL | REPLY
    # To the loader, the resolver and TLS.
  | (?:LD|DYLD|GCONV|GLIBC|OPENSSL|SSL|NODE_TLS)_\w+ | SSLKEYLOGFILE | HOSTALIASES | LOCALDOMAIN | RES_OPTIONS
  | \w+_PROXY | \w+_CA_(?:BUNDLE|CERTS)
    # To the programs whose arguments are understood, and to git's hooks.
  | (?:GIT|SSH|SUDO|RIPGREP|GREP|TAR|XZ|ZSTD|CURL|RSYNC|PATCH|XDG_CONFIG|PRE_COMMIT|HANDRAIL)_\w+
  | TAPE | (?:UN|G|B)?ZIP(?:2|OPT)? | \w*WGETRC | SIMPLE_BACKUP_SUFFIX | VERSION_CONTROL | QUOTING_STYLE | GNUPGHOME
  | SKIP | (?:HUSKY|LEFTHOOK|OVERCOMMIT)\w* | CLAUDE_CONFIG_DIR | CODEX_HOME | GEMINI_CLI_\w+
    # They name a program to start, or code to load first.
  | \w*(?:PAGER|EDITOR|ASKPASS|_COMMAND|_CMD|_WRAPPER|_RUNNER|_SHELL) | VISUAL | BROWSER | LESS\w* | CC | CXX
  | PYTHON(?:HOME|STARTUP|USERBASE|BREAKPOINT|INSPECT|EXECUTABLE|PYCACHEPREFIX|PLATLIBDIR) | PYTEST_PLUGINS
  | NODE_(?:OPTIONS|PATH) | PERL\w+ | RUBY(?:OPT|LIB) | \w*JAVA\w*_OPTIONS | MAKEFILES | (?:GNU)?MAKEFLAGS | GOFLAGS
  | NPM_CONFIG_(?!(?:CACHE|LOGLEVEL|YES)$)\w+
"""

MODULE_PATHS = ("PYTHONPATH", "MYPYPATH", "NODE_PATH")
"""Lists of folders with code. Those in the workspace hold what its programs would run anyway."""


def is_harmless(variable: str, *, exported: bool) -> bool:
    """Whatever its value."""
    return bool(re.fullmatch(_HARMLESS, variable) or (not exported and re.fullmatch(_OF_THE_SCRIPT, variable)))


def has_harmless_value(assignment: str) -> bool:
    return bool(re.fullmatch(_HARMLESS_ASSIGNMENT, assignment))


def steers(variable: str) -> bool:
    """Any other variable is one more argument, for whichever program reads it."""
    return bool(re.fullmatch(_STEERING, variable))


def folders_in(value: str) -> list[str]:
    """Those of a list such as PYTHONPATH. Git Bash takes both separators."""
    return re.findall(r"(?:[A-Za-z]:(?=[/\\]))?[^:;]+" if ON_WINDOWS else "[^:]+", value)


def as_arguments(variable: str, value: str) -> Iterator[str]:
    """The arguments that it may stand for, as PIP_NO_DEPS=1 does for --no-deps, and TF_CLI_ARGS for its words."""
    yield from value.split()
    parts = variable.lower().split("_")[-8:]
    flags = ("-".join(parts[start:]) for start in range(len(parts)))
    yield from (f"--{flag}={value}" for flag in flags if len(flag) > 2)
