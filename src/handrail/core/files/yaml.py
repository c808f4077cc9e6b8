"""YAML as plain data, with lines."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from handrail.core.errors import InputError, Key
from handrail.core.files.text import number
from handrail.core.limits import DEEPEST, LARGEST_FILE, LARGEST_YAML, MB, MOST_VALUES, TOO_DEEP
from handrail.core.text import escape_controls, well_formed

_TAG = "tag:yaml.org,2002:"
_LONG = 5_000  # characters. A shorter text is read before libyaml would be loaded.
_BREAKS_THE_PARSER = re.compile(r"^%YAML (?!1\.[12]\s)|\\U(?!000|0010)[0-9A-Fa-f]{8}", re.MULTILINE)
_CUTS = (
    re.compile(r"(?P<cut> )#[A-Z-]{0,6}\d[\w-]{0,20}"),
    re.compile(r"[$€£¥₹]\d{1,3}(?P<cut>,)\d{2,3}\b"),
    re.compile(r"(?<![\d$€£¥₹])\d{1,9}(?P<cut>,)(?:000\b|\d{1,3} ?[€£₹])"),
)
_FLATTEN = f"the YAML is {TOO_DEEP}, or an alias holds itself. Flatten it, or give that part as text."

_ADVICE = {
    "'\\t'": " Indent with spaces, not tabs.",
    "mapping values are not allowed": " Check the indentation, and put quotes around text that holds a colon.",
    "cannot start any token": " Put quotes around the text.",
    "unknown escape": " Put text with backslashes in single quotes.",
    "but got '{'": " Put quotes around ${NAME} and {{ name }} when they stand inside { } or [ ].",
    "expected ',' or": " Close the bracket, and put quotes around text with punctuation inside { } or [ ].",
    "expected <block end>": " Check the indentation and the quotes.",
}


def parse_yaml(text: str, file: Path) -> tuple[Any, Callable[[Sequence[Key]], int]]:
    """The data, and a function that gives the line of the value at a path."""
    if len(text) > LARGEST_YAML:
        raise InputError(
            f"{file}: the YAML is larger than {LARGEST_YAML // MB} MB. "
            "Move its cases to a .jsonl or .csv file, which is far quicker to read and may have any size."
        )
    try:
        root = _compose_if_usual(text) or _compose(text, file)
        _Extents(file).of(root)
        _refuse_cut_text(root, text, file)
        if "\xa0" in text:
            _refuse_false_spaces(root, file)
        return _build(root), partial(_line_of, root)
    except MarkedYAMLError as error:
        # For some errors in a block of text, ruamel.yaml gives only the context.
        problem, line = error.problem or error.context, (error.problem_mark or error.context_mark).line + 1
        advice = next((advice for sign, advice in _ADVICE.items() if sign in problem), "")
        began = error.context_mark.line + 1 if error.context_mark else line
        context = f" ({error.context} from line {began})" if began != line else ""
        if (at := text.find(":\xa0")) >= 0 and (near := text.count("\n", 0, at) + 1) in (line - 1, line, began):
            advice = f" Line {near} has a no-break space after a colon. Type a plain space there."
        raise InputError(f"{file}:{line}: not valid YAML: {problem}{context}.{advice}") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{file}:{line}: YAML cannot hold the control character {error.character:#04x}.") from None
    except RecursionError:
        raise InputError(f"{file}:1: {_FLATTEN}") from None


def _compose_if_usual(text: str) -> Node | None:
    if len(text) < _LONG:
        return None
    from handrail.core.files.libyaml import compose

    return compose(text)


def _compose(text: str, file: Path) -> Node:
    parser = YAML(typ="safe", pure=True)  # Its C parser refuses the colon in `{url: http://host}`.
    parser.composer.warn_double_anchors = False  # It is valid YAML, and the warning would print the file's text.
    try:
        root: Node | None = parser.compose(text)
    except (ValueError, OverflowError, AssertionError):
        found = _BREAKS_THE_PARSER.search(text)
        line = text.count("\n", 0, found.start() if found else 0) + 1
        raise InputError(f"{file}:{line}: not valid YAML: there is no such character or YAML version.") from None
    if root is None:
        raise InputError(f"{file}:1: the file is empty.")
    return root


class _Extent(NamedTuple):
    values: int
    characters: int
    depth: int


class _Extents:
    """Measures nodes as if their aliases were expanded, which in a few lines can come to billions of values."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known: dict[int, _Extent] = {}

    def of(self, node: Node, level: int = 0) -> _Extent:
        """Raises `InputError` for a node that is past a limit."""
        if isinstance(node.value, str):
            return _Extent(1, len(node.value), 0)
        extent = self._known.get(id(node))
        if level + (extent.depth if extent else 1) > DEEPEST:
            raise self._refusal(node, _FLATTEN)
        if extent is None:
            extent = self._known[id(node)] = self._measure(node, level)
        return extent

    def _measure(self, node: Node, level: int) -> _Extent:
        values, characters, depth = 1, 0, 0
        for child in chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value:
            if isinstance(child.value, str):
                values, characters = values + 1, characters + len(child.value)
                continue
            part = self.of(child, level + 1)
            values, characters, depth = values + part.values, characters + part.characters, max(depth, part.depth)
        if values > MOST_VALUES or characters > LARGEST_FILE:
            limits = f"{MOST_VALUES:,} values or {LARGEST_FILE // MB} MB"
            raise self._refusal(node, f"its aliases expand to more than {limits}. Use fewer aliases inside aliases.")
        return _Extent(values, characters, depth + 1)

    def _refusal(self, node: Node, why: str) -> InputError:
        return InputError(f"{self._file}:{node.start_mark.line + 1}: {why}")


def _refuse_cut_text(root: Node, text: str, file: Path) -> None:
    """Valid YAML that loses part of what was typed: `order #123` ends at a comment, and `[$1,000]` has two items."""
    if not (suspects := {found.start("cut"): found for cut in _CUTS for found in cut.finditer(text)}):
        return
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, ScalarNode):
            waiting += [value for _, value in node.value] if isinstance(node, MappingNode) else node.value
        elif not node.style and (found := suspects.get(node.end_mark.index)):
            if found["cut"] == ",":
                what = f'the comma in "{found[0]}" parts two items. Put quotes around it, or a space after the comma'
            elif node.tag == f"{_TAG}str":
                what = f'"{found[0].strip()}" starts a comment. Put quotes around the text, or a space after the #'
            else:
                continue
            raise InputError(f"{file}:{node.start_mark.line + 1}: {what}.")


def _refuse_false_spaces(node: Node, file: Path) -> None:
    """YAML takes a no-break space for a letter, so one in front of a key or a value would become part of it."""
    if not isinstance(node, ScalarNode):
        for child in chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value:
            _refuse_false_spaces(child, file)
    elif not node.style and node.value.startswith("\xa0"):
        what = "not valid YAML: a key or a value starts with a no-break space. Type a plain space there."
        raise InputError(f"{file}:{node.start_mark.line + 1}: {what}")


def _build(node: Node) -> Any:
    if not (tag := str(node.tag)).startswith(_TAG):
        raise _error(node, f'text that starts with "{tag}" needs quotes')
    if isinstance(node, MappingNode):
        return _mapping(node)
    if isinstance(node, SequenceNode):
        return [_build(item) for item in node.value]
    match tag.removeprefix(_TAG):
        case "null":
            return None
        case "bool":
            return node.value.lower() in ("true", "yes", "y", "on")  # The others are those of `%YAML 1.1`.
        case "int" | "float":
            return number(node.value)
    return well_formed(node.value)


def _mapping(node: MappingNode) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key.value, str):
            raise _error(key, "text that starts with {{ needs quotes")
        if key.tag == f"{_TAG}merge":
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(source, MappingNode):
                    raise _error(source, "<< takes mappings")
                merged = _build(source) | merged
        elif (name := well_formed(key.value)) in own:
            raise _error(key, f'the key "{name}" stands twice in one mapping')
        else:
            own[name] = _build(value)
    return merged | own


def _error(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _line_of(node: Node, path: Sequence[Key]) -> int:
    marked = node
    for step in path:
        if isinstance(node, MappingNode):
            marked, node = next((pair for pair in node.value if pair[0].value == step), (marked, node))
        elif isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            marked = node = node.value[step]
    return int(marked.start_mark.line) + 1


def dump_yaml(data: object) -> str:
    """JSON data as YAML that a person can read and edit."""
    writer, out = YAML(pure=True), StringIO()
    writer.width = LARGEST_YAML  # Where it folds a long line, it may add or lose a space.
    # It escapes control codes by itself, but not the marks that reorder what a person reads, nor a leading
    # no-break space, which has to be in quotes.
    text = json.dumps(data, ensure_ascii=False)
    writer.allow_unicode = escape_controls(text) == text and '"\xa0' not in text
    writer.dump(json.loads(json.dumps(data)), out)
    return out.getvalue()
