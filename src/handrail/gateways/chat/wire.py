"""JSON and events as they are sent, and what goes wrong with them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handrail.core.problems import Problem
from handrail.gateways.bounded_json import read_json

Json = dict[str, Any]

ANSWER = "The upstream's answer"


class Fault(Exception):
    """The proxy answers with an error of its own. The message holds nothing that a model or a user wrote."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def read_object(text: str) -> Json:
    """A JSON object with no key given twice: the next parser might keep the value that no guard saw."""
    data = read_json(text, _STRICT)
    if not isinstance(data, dict):
        raise Problem("is not a JSON object")
    return data


def read_event(data: bytes) -> Json:
    """A key given twice does no harm here, since an event is always written again."""
    event = read_json(data.decode(), _PLAIN)
    if not isinstance(event, dict):
        raise Problem("has an event that is not a JSON object")
    return event


def write_json(data: object) -> bytes:
    return _COMPACT.encode(data).encode()


def string(value: object) -> str:
    """A field that holds text, or nothing."""
    if value is not None and not isinstance(value, str):
        raise Problem("has something else where text belongs")
    return value or ""


@contextmanager
def reading(subject: str, status: int) -> Iterator[None]:
    """Turns any surprise in the shape of a body into a `Fault`."""
    try:
        yield
    except Problem as problem:
        raise Fault(status, problem.sentence(subject)) from None
    except ValueError:
        raise Fault(status, f"{subject} is not valid JSON, so it cannot be checked.") from None
    except (LookupError, TypeError, AttributeError):
        raise Fault(status, f"{subject} is not in this API's format, so it cannot be checked.") from None


def cut_short() -> Fault:
    return Fault(502, "The upstream's stream stopped before its end.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    data = dict(pairs)
    if len(data) < len(pairs):
        raise Problem("has the same key twice in one object")
    return data


_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats)
_PLAIN = json.JSONDecoder()
_COMPACT = json.JSONEncoder(separators=(",", ":"))
