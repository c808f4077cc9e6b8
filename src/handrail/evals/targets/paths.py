"""JSONPaths into what an endpoint sends back."""

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from handrail.core.errors import Problem
from handrail.core.passages import NOT_SHOWN, Context, read_context
from handrail.core.settings import Text, vetted_by

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath


@cache
def compiled(path: str) -> "JSONPath | CompoundJSONPath":
    import jsonpath

    try:
        return jsonpath.compile(path)
    except jsonpath.JSONPathError as error:
        raise Problem(f"is not a JSONPath such as $.message: {error.message}") from None


JsonPath = Annotated[Text, vetted_by(compiled)]


def values_at(path: str, document: object) -> list[Any]:
    """The values at a path that are not null."""
    if document is None:
        return []
    if not isinstance(document, dict | list):  # The library would parse a string as JSON once more.
        return [document] if path == "$" else []
    return [value for value in compiled(path).findall(document) if value is not None]


def items_at(path: str, document: object) -> list[Any]:
    """The same for `$.list` as for `$.list[*]`."""
    return [item for value in values_at(path, document) for item in (value if isinstance(value, list) else [value])]


def has_list(path: str, document: object, *, whole: bool = False) -> bool:
    """Whether the list that a path goes through is there, if only empty. With `whole`, it may go on into the items."""
    if not isinstance(document, dict | list):
        return False
    if whole and re.search(r"\[\*\].", path):
        return [] in compiled(path.partition("[*]")[0]).findall(document)
    return bool(compiled(path.removesuffix("[*]")).findall(document))


def passages_at(path: str, document: object) -> Context:
    """An empty list says that none were retrieved. With nothing there they are not known, as the path may be wrong."""
    items = items_at(path, document)
    return read_context(items) if items or has_list(path, document, whole=True) else NOT_SHOWN
