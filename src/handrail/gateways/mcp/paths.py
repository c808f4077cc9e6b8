"""Spelling paths so that the server can only mean the file that was decided.

Servers resolve a relative path against folders of their own, which a client's roots can change at any time.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from handrail.permissions import Permissions
from handrail.permissions.survey import expand_path
from handrail.permissions.tables import TABLES, short_name

_BUILT_IN_PATHS = {"path", "paths", "source", "destination", "repo_path"}
_PATH_USES = ("read", "write", "list")
_OTHER_SCHEME = re.compile(r"(?!file:)[a-z][a-z0-9+._-]*:", re.IGNORECASE)


def anchored(tool: str, arguments: Mapping[str, Any], permissions: Permissions, root: Path) -> dict[str, Any]:
    """The arguments, with each path absolute."""
    own = permissions.arguments.get(tool, permissions.arguments.get(short_name(tool)))
    if own is None:
        names = _BUILT_IN_PATHS if short_name(tool) in TABLES["mcp"] else set()
    else:
        names = {name for name, use in own.items() if (use if isinstance(use, str) else use[0]) in _PATH_USES}
    urls = own is not None  # A tool of the user's own that is given a file: URL may well want one.
    return {name: _anchor(value, root, urls=urls) if name in names else value for name, value in arguments.items()}


def _anchor(value: Any, root: Path, *, urls: bool) -> Any:
    if isinstance(value, list):
        return [_anchor(each, root, urls=urls) for each in value]
    if not isinstance(value, str) or not value.strip() or (urls and value.startswith("file:///")):
        return value
    try:
        return os.path.normpath(root / expand_path(value))
    except ValueError:  # The permissions deny it, and say why.
        return value


def may_name_a_file(uri: object) -> bool:
    return not (isinstance(uri, str) and _OTHER_SCHEME.match(uri))


def local_file(uri: object) -> str | None:
    """The path of a file: URL, unless servers could disagree about it."""
    if not isinstance(uri, str) or not (plain := re.fullmatch(r"file://(?:localhost)?(/(?!/)[^?#\\\0-\x1f]*)", uri)):
        return None
    return unquote(plain[1])
