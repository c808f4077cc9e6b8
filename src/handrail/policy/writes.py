"""What a call would change in a file, for the person who is asked to approve it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from handrail.core.diff import diff_lines
from handrail.core.names import short_name
from handrail.core.receipt import Action, RuleKind
from handrail.policy.permissions import Access, Boundary

_LARGEST_FILE = 1_000_000
_REPLACING, _APPENDING = ("write_file", "Write"), ("append_file",)
_WHOLE_TEXT = ("content", "contents", "text", "data")
_REPLACEMENTS = (("old_string", "new_string"), ("oldText", "newText"))
_EVERY_MATCH = ("replace_all", "allow_multiple")
_BESIDE_AN_EDIT = {"edits", "instruction", *_EVERY_MATCH, *(name for pair in _REPLACEMENTS for name in pair)}
_UNTOLD = "the call does not say plainly what the file would hold"


class _NoDiff(Exception):
    """The message says why."""


def diff_of(tool: str, arguments: Mapping[str, Any], accesses: Iterable[Access], boundary: Boundary) -> str:
    """A true diff, or a line that says why there is none. It is empty for a call that writes nothing."""
    if tool == "apply_patch" and isinstance(patch := arguments.get("command"), str):
        return patch  # Codex's edits are a diff already.
    written = {Path(each.target) for each in accesses if each.kind == "write" and each.needs_grant}
    if len(written) > 1:
        return f"No diff: the call changes {len(written)} paths."
    try:
        return _diff(short_name(tool), arguments, written.pop(), boundary) if written else ""
    except _NoDiff as why:
        return f"No diff: {why}."


def _diff(tool: str, arguments: Mapping[str, Any], file: Path, boundary: Boundary) -> str:
    old, remarks = _read(file, boundary), []
    before = old or ""
    if texts := [arguments[name] for name in _WHOLE_TEXT if name in arguments]:
        after = _with_text(tool, before, texts, _options(arguments, _WHOLE_TEXT))
    else:
        if "\r\n" in before:  # Editing tools match without them. Some then put them back, and some do not.
            before, remarks = before.replace("\r\n", "\n"), ["\\ The file's CRLF line endings may change too"]
        after = _edited(before, arguments)
    if len(after) > _LARGEST_FILE:
        raise _NoDiff(f"the file would have {len(after):,} characters, which is too many to compare")
    if after == old:
        raise _NoDiff("the file holds this text already")
    return "\n".join(
        [f"--- {'(a new file)' if old is None else file}", f"+++ {file}", *diff_lines(before, after), *remarks]
    )


def _read(file: Path, boundary: Boundary) -> str | None:
    """None for a file that is not there yet."""
    # The request is stored and shown, so it must not carry a file that nobody may read.
    reading = boundary.decide_read(file)
    if reading.action is Action.DENY and reading.kind is not RuleKind.OTHERWISE:
        raise _NoDiff("the policy lets nobody read this file")
    try:
        if not file.exists():
            return None
        if not file.is_file():
            raise _NoDiff("the path is not that of a plain file")
        if (size := file.stat().st_size) > _LARGEST_FILE:
            raise _NoDiff(f"the file has {size:,} bytes, which is too many to compare")
        return file.read_bytes().decode()
    except UnicodeDecodeError:
        raise _NoDiff("the file is not UTF-8 text") from None
    except OSError as error:
        raise _NoDiff(f"the file cannot be read ({error.strerror})") from None


def _options(arguments: Mapping[str, Any], known: Iterable[str]) -> bool:
    """Whether anything is set beside these and the path. `append` or `encoding` would change what they mean."""
    return sum(bool(arguments[name]) for name in arguments.keys() - known) > 1


def _with_text(tool: str, before: str, texts: list[Any], has_options: bool) -> str:
    if has_options or len(texts) > 1 or not isinstance(text := texts[0], str):
        raise _NoDiff(_UNTOLD)
    if tool in _REPLACING:
        return text
    if tool in _APPENDING or not before:
        return before + text
    raise _NoDiff(f"it is not known whether {tool} replaces the file's text or adds to it")


def _edited(text: str, arguments: Mapping[str, Any]) -> str:
    edits = arguments.get("edits")
    for edit in edits if isinstance(edits, list) else [arguments]:
        pairs = [(edit.get(old), edit.get(new)) for old, new in _REPLACEMENTS] if isinstance(edit, Mapping) else []
        pair = next(((old, new) for old, new in pairs if isinstance(old, str) and isinstance(new, str)), None)
        if pair is None or (text and not pair[0]) or _options(arguments, _BESIDE_AN_EDIT):
            raise _NoDiff(_UNTOLD)
        old, new = (each.replace("\r\n", "\n") for each in pair)
        if old not in text:
            raise _NoDiff("the file does not hold the exact text that is to be replaced")
        text = text.replace(old, new, -1 if any(map(edit.get, _EVERY_MATCH)) else 1)
    return text
