"""Who is asking: the person or the service on whose behalf an agent acts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from handrail.core.errors import Problem, about
from handrail.core.json import decode_json

Caller = Mapping[str, Any]
"""JSON data with an `id`, and whatever else rules need to know, such as a role."""
CallerLike = Caller | str | int
"""An id alone stands for a caller who has nothing else."""


def read_caller(given: object) -> Caller | None:
    if given is None:
        return None
    from pydantic_core import to_jsonable_python  # A function in a process of its own starts without it.

    try:
        data = to_jsonable_python(dict(given) if isinstance(given, Mapping) else given)
    except ValueError:
        raise Problem('should be an id, or a mapping with an "id", and hold only what JSON can') from None
    caller = data if isinstance(data, dict) else {"id": data}
    if type(name := caller.get("id")) is not int and not (isinstance(name, str) and name.strip()):
        raise Problem('should be an id, or a mapping with an "id"')
    return caller


def given_caller(given: CallerLike | None) -> Caller | None:
    """One that a program passed as `caller=`. Raises `InputError`."""
    with about("The caller"):
        return read_caller(given)


def caller_among(variables: Mapping[str, Any]) -> Caller | None:
    """A case's caller is its var of that name, so that `setup` can give one too. That var may be anything else."""
    try:
        return read_caller(variables.get("caller"))
    except Problem:
        return None


def caller_in(text: str) -> Caller | None:
    """From a header or an option: an id, or a JSON object."""
    return read_caller(decode_json(text) if text.lstrip().startswith("{") else text.strip())


def id_of(caller: Caller | None) -> str:
    return "" if caller is None else str(caller["id"])


class EarlierCalls(Protocol):
    """The calls that a caller has been let make, in any conversation."""

    @property
    def is_whole(self) -> bool:
        """The calls of this conversation were entered too. They were not if a guard is only being consulted."""

    @property
    def is_remote(self) -> bool:
        """Counting them waits for the network."""

    def count(self, tool: str | None, seconds: float | None, only_successes: bool) -> int: ...


@dataclass(frozen=True, slots=True)
class Asker:
    """What a gateway knows of who is asking. It holds for every decision that is made inside `acting_for`."""

    caller: Caller | None = None
    conversation: str = ""
    """The conversation's id, where it has one. Otherwise it is known by its messages."""
    account: str = ""
    """Tells apart conversations that read the same, such as a hash of the client's credentials."""
    request: str = field(default="", repr=False, compare=False)
    """The id of the request that is being served, for its receipts. Another request does not make another asker."""


asker: ContextVar[Asker] = ContextVar("handrail_asker", default=Asker())  # noqa: B039 - It is frozen.


@contextmanager
def acting_for(who: Asker) -> Iterator[None]:
    token = asker.set(who)
    try:
        yield
    finally:
        asker.reset(token)
