"""How an agent's answer shows that it is no reply, or not a whole one, although the call succeeded."""

from collections.abc import Iterator, Mapping

from handrail.providers.draft import finish_reason_in

NEVER_DATA = ("error", "errors")
"""Any other key of a failure may be the agent's data, such as an order's `status`, if the whole body is the reply."""

_FAILED = ("error", "failed", "failure", "fail")
_OF_API_GATEWAY = ("Internal server error", "Endpoint request timed out", "Forbidden", "Too Many Requests")


def failures_in(answer: object) -> Iterator[str]:
    """The keys by which an answer says that it is a notice of failure."""
    if not isinstance(answer, Mapping):
        return
    for key, value in answer.items():
        match key, value:
            case ("error", _) | ("errorMessage" | "error_message", str()) if value:
                yield key
            # Outside GraphQL, they may be what the agent has found.
            case "errors", _ if value and answer.keys() <= {"errors", "data", "extensions"}:
                yield key
            case ("success" | "ok", False) | ("is_error" | "isError", True):
                yield key
            case "status" | "type", str() if value.lower() in _FAILED:
                yield key
            case "status" | "statusCode" | "status_code", int() if 400 <= value < 600:
                yield key
            case "message", str() if "connectionId" in answer and value in _OF_API_GATEWAY:
                yield "connectionId"


def finish_reason_of(answer: object) -> object:
    """Also that of Gemini, the Responses and Realtime APIs and Dify's workflows, which an endpoint may pass on."""
    match answer:
        case {"candidates": [first, *_]} if reason := finish_reason_in(first):
            return reason
        case {"type": "response.incomplete", "response": response}:
            return finish_reason_of(response) or "incomplete"
        case {"type": "response.done", "response": {"status": "failed" | "incomplete" | "cancelled" as status}}:
            return status
        case {"status": "incomplete", "incomplete_details": {"reason": reason}}:
            return reason
        case {"event": "workflow_finished", "data": {"status": "failed" | "stopped"}}:
            return "failed"
        case {"workflow_run_id": _, "data": {"status": "failed" | "stopped"}, **rest} if "event" not in rest:
            return "failed"
    return finish_reason_in(answer)


def is_empty_body(text: str) -> bool:
    return "".join(text.split()) in ("", "{}", "[]", "null", '""')


def is_a_page(text: str) -> bool:
    """A wrong path or a missing login is often answered with one, and the status 200."""
    return text.lstrip()[:14].lower() == "<!doctype html"


def is_a_stream(text: str) -> bool:
    """Taken for a text, its framing would part the words that checks look for."""
    return text.startswith(("data:", "event:")) and "\ndata:" in text
