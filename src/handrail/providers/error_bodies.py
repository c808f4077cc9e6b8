"""What the errors that providers send mean: a filter's refusal, an outage that will pass, or a quota that is spent."""

import re
from collections.abc import Iterator
from contextlib import suppress

from handrail.core.text import as_text
from handrail.providers.events import read_event
from handrail.providers.fields import Json

_PASSING_CODES = frozenset(
    {
        *("server_error", "server_is_overloaded", "rate_limit_exceeded", "slow_down", "vector_store_timeout"),  # OpenAI
        *("api_error", "overloaded_error", "rate_limit_error", "timeout_error"),  # Anthropic
        "too_many_requests",  # Azure
    }
)
_FILTER_CODES = frozenset(
    {
        *("content_filter", "ResponsibleAIPolicyViolation"),  # Azure
        *("content_policy_violation", "image_content_policy_violation", "bio_policy", "cyber_policy"),  # OpenAI
    }
)
# These come with a code that malformed requests get too. Only the start counts, since a message may quote the request.
_FILTER_MESSAGES = (
    "Invalid prompt: your prompt was flagged as potentially violating our usage policy",  # OpenAI
    "Invalid prompt: we've limited access to this content for safety reasons",
    "Output blocked by content filtering policy",  # Anthropic
)
_DAILY = re.compile("per[ _-]?day", re.IGNORECASE)
_SOONER = re.compile("per[ _-]?(?:min|sec)", re.IGNORECASE)


def read_error(body: bytes) -> Json:
    """The error in the body of an answer outside 2xx. Google may put a list around it, and Bedrock nothing at all."""
    with suppress(ValueError):
        data = read_event(body.strip().removeprefix(b"[").removesuffix(b"]"))
        return take_error(data) or data
    return {}


def take_error(data: Json) -> Json | None:
    """Removes and gives the error in a reply or an event. OpenRouter may put it in a choice."""
    choices = data.get("choices")
    holder = choices[0] if choices and isinstance(choices, list) and not data.get("error") else data
    if not (isinstance(holder, dict) and holder.get("error")):
        return None
    error = holder.pop("error")
    return error if isinstance(error, dict) else {"message": error}


def message_of(error: Json) -> str:
    return as_text(error.get("message") or error)


def is_filter(error: Json) -> bool:
    match error:
        case {"code": 403, "metadata": {"reasons": [_, *_], "flagged_input": _}}:  # OpenRouter's moderation
            return True
    return not _FILTER_CODES.isdisjoint(_codes(error)) or message_of(error).startswith(_FILTER_MESSAGES)


def is_passing_status(status: int) -> bool:
    return status in (408, 409, 429) or 500 <= status < 600


def is_passing(error: Json) -> bool:
    """For an error that came after a status of 200, and so has only its code to tell."""
    status = str(error.get("code"))
    if len(status) == 3 and status.isdecimal():
        return is_passing_status(int(status))
    return not _PASSING_CODES.isdisjoint(_codes(error))


def is_spent(error: Json) -> bool:
    """The account's credit is used up, or its quota for the day."""
    if "insufficient_quota" in _codes(error):
        return True
    if quotas := list(_details(error, "violations")):
        return bool(_DAILY.search(as_text(quotas)))
    return bool(_DAILY.search(said := message_of(error))) and not _SOONER.search(said)


def retry_delay(error: Json) -> str | None:
    """The seconds in Google's RetryInfo."""
    return next((str(delay).removesuffix("s") for delay in _details(error, "retryDelay")), None)


def _codes(error: Json) -> list[str]:
    codes = [error.get("code"), error.get("type")]
    for holder, key in (("innererror", "code"), ("metadata", "error_type")):  # Azure's, and OpenRouter's
        if isinstance(inner := error.get(holder), dict):
            codes.append(inner.get(key))
    return [code for code in codes if isinstance(code, str)]


def _details(error: Json, key: str) -> Iterator[object]:
    if isinstance(details := error.get("details"), list):
        yield from (each[key] for each in details if isinstance(each, dict) and key in each)
