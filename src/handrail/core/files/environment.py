"""What a file or a record takes from the environment: `${NAME}` in settings, and the user's name."""

import getpass
import os
import re
from collections.abc import Iterator
from typing import Any

from handrail.core.errors import InputError, Key, Problem

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)

# What an agent is scripted to say, or a program is started with, is not a connection setting.
_VERBATIM = {"replies", "tools", "command", "response", "error_when", "prompt_template"}


class UnsetVariable(InputError):
    """The file may be right, and only the environment lacks something."""


class _Unset(Problem):
    raised_as = UnsetVariable


def variables_in(settings: Any) -> Iterator[str]:
    """The names that `expand_environment` would read."""
    if isinstance(settings, dict):
        yield from variables_in([value for key, value in settings.items() if key not in _VERBATIM])
    elif isinstance(settings, list):
        for item in settings:
            yield from variables_in(item)
    elif isinstance(settings, str):
        yield from (match[1] for match in _VARIABLE.finditer(settings))


def expand_environment(settings: Any, secrets: set[str], *path: Key) -> Any:
    """The settings with `${NAME}` and `${NAME:-default}` filled in. Adds the values that look secret to `secrets`."""
    if isinstance(settings, dict):
        return {
            key: value if key in _VERBATIM else expand_environment(value, secrets, *path, key)
            for key, value in settings.items()
        }
    if isinstance(settings, list):
        return [expand_environment(item, secrets, *path, index) for index, item in enumerate(settings)]

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if not (value := os.environ.get(name)):
            if default is None:
                raise _Unset(f"needs the environment variable {name}, which is not set or is empty", *path)
            return default
        if _SECRET_NAME.search(name):
            secrets.add(value)
        return value

    return _VARIABLE.sub(value_of, settings) if isinstance(settings, str) else settings


def author_or_account(author: str | None) -> str:
    try:
        return author or os.environ.get("HANDRAIL_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        raise InputError("This account has no name. Give one with --author.") from None
