"""The settings that make a harness start the hook."""

import json
import math
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError, Problem
from handrail.core.files.replacement import replace_file
from handrail.core.files.text import read_text, writing
from handrail.core.json import NotJson, decode_json
from handrail.gateways.hooks.harnesses import Harness, in_powershell

_MARGIN = 20  # seconds for Python to start on a busy machine, before the hook's own deadline begins
_PLAIN_WORD = re.compile(r"-*[A-Za-z][A-Za-z-]*|[0-9]+\.[0-9]")
_FAILED = "The Handrail hook failed, so the call is denied."  # For when Python is gone or is killed.


def posix_line(command: Sequence[str], *, blocks: bool = True) -> str:
    """It is written so that every shell reads it, since a harness may use the user's."""
    if not blocks:
        return f"{shlex.join(command)} || true"
    return f"""{shlex.join(command)} || /bin/sh -c 'echo "{_FAILED}" >&2; exit 2'"""


def powershell_line(command: Sequence[str], *, blocks: bool = True) -> str:
    """PowerShell would exit with 1 for any failure, and sets no code at all for a program that is not there."""
    words = " ".join(word if _PLAIN_WORD.fullmatch(word) else in_powershell(word) for word in command)
    if not blocks:
        return f"& {words}; exit 0"
    deny = f"[Console]::Error.WriteLine('{_FAILED}'); exit 2"
    return f"$global:LASTEXITCODE = 1; & {words}; if ($LASTEXITCODE -ne 0) {{ {deny} }}"


def with_hook(
    settings: Any, harness: Harness, command: Sequence[str], seconds: float, events: Sequence[str] = ()
) -> dict[str, Any]:
    """A harness's settings with a hook that answers within `seconds`, in place of any earlier one of ours.

    It is started for tool calls, and for any other `events`.
    """
    hooks, on_tools = {**settings.get("hooks", {})}, (harness.before, *harness.after)
    for event in (*on_tools, harness.start, harness.prompt, harness.reply):
        blocks = event not in (harness.start, harness.reply)
        line = {"command": posix_line(command, blocks=blocks)}
        if sys.platform == "win32":
            line = {"command": powershell_line(command, blocks=blocks), **harness.with_powershell}
        handler = {"type": "command", **line, **harness.timeout(math.ceil(seconds) + _MARGIN, blocks=blocks)}
        ours = {"matcher": "*", "hooks": [handler]} if event in on_tools else {"hooks": [handler]}
        if groups := _with_group(hooks.get(event, []), ours if event in (*on_tools, *events) else None):
            hooks[event] = groups
        elif hooks.get(event):
            del hooks[event]
    return {**settings, "hooks": hooks}


def install(project: Path, harness: Harness, command: Sequence[str], seconds: float, events: Sequence[str]) -> Path:
    """Adds the hook to a project's settings, and gives their file. One that is not understood is left as it is."""
    file = project / harness.settings_file
    text = read_text(file) if file.exists() else ""
    by_hand = "It was left as it is. Add what --print-settings shows by hand."
    try:
        before = decode_json(text.strip() or "{}")
        after = with_hook(before, harness, command, seconds, events)
    except NotJson as error:
        raise InputError(f"{file}:{error.syntax.lineno}: not plain JSON: {error.syntax.msg}. {by_hand}") from None
    except Problem as problem:
        raise InputError(f"{problem.sentence(str(file))} {by_hand}") from None
    except (AttributeError, TypeError):
        raise InputError(f"{file}: these are not settings that {harness.name} could read. {by_hand}") from None
    with writing(file):
        if after != before:
            file.parent.mkdir(exist_ok=True)
            replace_file(file, f"{json.dumps(after, indent=2, ensure_ascii=False)}\n".encode())
    return file


def _with_group(groups: list[dict[str, Any]], ours: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Every group keeps its place, because Codex remembers by their places which hooks are trusted."""
    merged, placed = [], False
    for group in groups:
        others = [each for each in group.get("hooks", []) if not _is_ours(each)]
        if others == group.get("hooks", []):
            merged.append(group)
        elif others:
            merged.append({**group, "hooks": others})
        elif ours and not placed:
            merged.append(ours)
            placed = True
    return merged if placed or not ours else [*merged, ours]


def _is_ours(handler: dict[str, Any]) -> bool:
    return " -m handrail hook " in handler.get("command", "")
