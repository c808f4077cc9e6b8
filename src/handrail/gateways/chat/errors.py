"""What goes wrong with a request or an answer."""

from collections.abc import Iterator
from contextlib import contextmanager

from handrail.core.errors import Problem
from handrail.providers.draft import BadCall

REQUEST = "The request"
ANSWER = "The upstream's answer"

_KINDS = {401: "token", 408: "slow_request", 500: "internal", 502: "upstream", 504: "upstream_timeout"}
ERROR_KINDS = ("request", *_KINDS.values())


class ProxyError(Exception):
    """The proxy answers with an error of its own. The message holds nothing that a model wrote."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def kind(self) -> str:
        return _KINDS.get(self.status, "request")


@contextmanager
def reading(subject: str, status: int) -> Iterator[None]:
    """Turns any surprise in the shape of a body into a `ProxyError`."""
    try:
        yield
    except Problem as problem:
        if isinstance(problem, BadCall) and subject == ANSWER:
            problem = Problem("has a tool call with no name, or whose arguments are not a JSON object")
        raise ProxyError(status, problem.sentence(subject)) from None
    except ValueError:
        raise ProxyError(status, f"{subject} is not valid JSON, so it cannot be checked.") from None
    except (LookupError, TypeError, AttributeError):
        raise ProxyError(status, f"{subject} is not in this API's format, so it cannot be checked.") from None


def cut_short() -> ProxyError:
    return ProxyError(502, "The upstream's stream stopped before its end.")
