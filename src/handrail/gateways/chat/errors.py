"""What goes wrong with a request or an answer."""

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


class reading:
    """Turns any surprise in the shape of a body into a `ProxyError`. It is entered for each chunk, so it is a class."""

    def __init__(self, subject: str, status: int) -> None:
        self._subject, self._status = subject, status

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            return
        subject, status = self._subject, self._status
        if isinstance(error, BadCall) and subject == ANSWER:
            error = Problem("has a tool call with no name, or whose arguments are not a JSON object")
        if isinstance(error, Problem):
            raise ProxyError(status, error.sentence(subject)) from None
        if isinstance(error, ValueError):
            raise ProxyError(status, f"{subject} is not valid JSON, so it cannot be checked.") from None
        if isinstance(error, LookupError | TypeError | AttributeError):
            raise ProxyError(status, f"{subject} is not in this API's format, so it cannot be checked.") from None


def cut_short() -> ProxyError:
    return ProxyError(502, "The upstream's stream stopped before its end.")
