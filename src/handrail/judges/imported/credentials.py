"""The credentials in a provider's settings, which a config may also have inside a URL, a form or a JSON text."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from handrail.core.secrets import find_secrets
from handrail.core.text import map_leaves
from handrail.providers.credentials import credentials_in, credentials_in_url

_VAR = re.compile(r"\{\{\s*(\w+)\s*[|}]")


def keys_in(settings: Mapping[str, Any]) -> list[str]:
    """Those that are written out, with those of its `vars` that stand for one."""
    given = settings.get("vars", {})
    found = [*_written(settings), *(given[name] for name in vars_for_keys(settings) if name in given)]
    return [each for each in found if "{{" not in each and "${" not in each]


def vars_for_keys(settings: Mapping[str, Any]) -> set[str]:
    return {name for each in _written(settings) for name in _VAR.findall(each)}


def _written(settings: object) -> Iterator[str]:
    yield from credentials_in(settings)
    leaves: list[object] = []
    map_leaves(leaves.append, settings)
    for text in (each for each in leaves if isinstance(each, str)):
        yield from (text[span.start : span.end] for span in find_secrets(text) if span.kind != "credential")
        with suppress(ValueError, RecursionError):
            yield from credentials_in(json.loads(text))
        if len(text.split()) == 1 or "{{" in text:
            with suppress(ValueError):
                yield from credentials_in_url(text if "://" in text else f"?{text}")
