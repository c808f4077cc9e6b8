"""What a suite that came from promptfoo needs at run time: its assertions, transforms and templates."""

from collections.abc import Mapping
from typing import Any

from handrail.core.settings import listed

CALL = "__call"
"""The var in which a target leaves what promptfoo's provider would have returned beside the output."""
METADATA = "__metadata"
"""The var that has a test's metadata."""
NO_INPUT = "(the prompt alone)"
"""The input of a case none of whose vars is what a user says."""


def passages_in(variables: Mapping[str, Any]) -> list[str] | None:
    """The var `context`, if it is a text or several."""
    passages = list(listed(variables.get("context")))
    return passages if passages and all(isinstance(each, str) and each for each in passages) else None
