"""Finding values in JSON data by a JSONPath or a JMESPath."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal

from handrail.core.errors import Problem, quote
from handrail.core.settings import Text, vetted_by

Language = Literal["jsonpath", "jmespath"]
Query = Callable[[Any], list[tuple[str, Any]]]
"""Gives each value that it finds, with its own path."""


@lru_cache(maxsize=1024)
def query_for(path: str, language: Language) -> Query:
    """Raises `Problem` for a path that is not of that language."""
    return _jsonpath(path) if language == "jsonpath" else _jmespath(path)


_NAME_AFTER_A_DOT = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|(\.\.?)([^\W\d]\w*)""")


def _in_brackets(found: re.Match[str]) -> str:
    """The standard allows any letter in a name after a dot, and the library only in brackets."""
    return found[0] if found[0].isascii() or not found[2] else f"{'..' * (found[1] == '..')}['{found[2]}']"


def _jsonpath(path: str) -> Query:
    from jsonpath import JSONPathEnvironment, JSONPathError

    standard = JSONPathEnvironment(strict=True)
    del standard.function_extensions["match"], standard.function_extensions["search"]  # They can backtrack.
    try:
        query = standard.compile(_NAME_AFTER_A_DOT.sub(_in_brackets, path))
    except JSONPathError as error:
        what = f"should be a JSONPath such as $.items[0].price, not {quote(path)}: {error.args[0]}"
        raise Problem(what, "path") from None
    if any(int(start) >= int(end) for start, end in re.findall(r"\[(\d+):(\d+)\]", path)):
        raise Problem("has a slice that selects nothing, since its end is left out. Write [1] or [1:2]", "path")
    # The library takes a string for JSON that it has yet to parse.
    return lambda data: [
        (node.path, node.obj) for node in query.finditer(json.dumps(data) if isinstance(data, str) else data)
    ]


def _jmespath(path: str) -> Query:
    import jmespath

    try:
        query = jmespath.compile(path)
    except jmespath.exceptions.JMESPathError:
        raise Problem(f"should be a JMESPath such as items[0].price, not {quote(path)}", "path") from None
    return lambda data: [] if (value := query.search(data)) is None else [(path, value)]


def _is_a_path(path: str) -> None:
    try:
        query_for(path, "jsonpath")
    except Problem as problem:
        raise Problem(problem.what) from None


JsonPath = Annotated[Text, vetted_by(_is_a_path)]
