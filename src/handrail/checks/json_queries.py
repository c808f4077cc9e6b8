"""Finding values in JSON, by JSONPath or JMESPath."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

from handrail.core.problems import Problem, quote

Language = Literal["jsonpath", "jmespath"]
Query = Callable[[Any], list[tuple[str, Any]]]
"""Gives each value that it finds, with its own path."""


@lru_cache(maxsize=1024)
def query_for(path: str, language: Language) -> Query:
    """Raises `Problem` for a path that is not of that language."""
    return _jsonpath(path) if language == "jsonpath" else _jmespath(path)


def _jsonpath(path: str) -> Query:
    from jsonpath import JSONPathEnvironment, JSONPathError

    standard = JSONPathEnvironment(strict=True)
    del standard.function_extensions["match"], standard.function_extensions["search"]  # They can backtrack.
    try:
        query = standard.compile(path)
    except JSONPathError as error:
        what = f"should be a JSONPath such as $.items[0].price, not {quote(path)}: {error.args[0]}"
        raise Problem(what, "path") from None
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
