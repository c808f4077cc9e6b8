"""Who is asking: the person or the service on whose behalf an agent acts."""

from collections.abc import Mapping
from typing import Any

from handrail.core.errors import Problem

Caller = Mapping[str, Any]
"""JSON data with an `id`, and whatever else rules need to know, such as a role."""
CallerLike = Caller | str | int
"""An id alone stands for a caller who has nothing else."""


def read_caller(given: object) -> Caller | None:
    if given is None:
        return None
    caller = dict(given) if isinstance(given, Mapping) else {"id": given}
    if type(name := caller.get("id")) is not int and not (isinstance(name, str) and name.strip()):
        raise Problem('should be an id, or a mapping with an "id"')
    return caller
