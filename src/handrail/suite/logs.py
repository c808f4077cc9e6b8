"""Lines of production logs, as the keys of recorded cases."""

from collections.abc import Iterator, Mapping
from typing import Any

from handrail.core.problems import Problem

_REQUESTS = ("request", "body", "params")
_RESPONSES = ("response", "completion")
# Beside `model`, this is the request's setting and not the check of the same name.
_ALSO_A_CHECK = "max_tokens"


def as_recorded(row: dict[str, Any]) -> dict[str, Any]:
    """A row with its whole conversation under `messages`. One that holds no conversation stays as it is.

    A log may keep the request under a key of its own, the system prompt apart from the messages, and the last reply
    only in the provider's response.
    """
    holder = next((key for key in _REQUESTS if isinstance(row.get(key), dict) and "messages" in row[key]), None)
    request = row[holder] if holder else row
    if not isinstance(request.get("messages"), list):
        return row
    opening = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    replies = [reply for key in _RESPONSES if row.get(key) for reply in _reply_in(row[key], key)]
    replies += _reply_in(row, "choices") if "choices" in row else []
    used = {holder, "system", "choices", *_RESPONSES, _ALSO_A_CHECK if "model" in row else None}
    rest = {key: value for key, value in row.items() if key not in used}
    return rest | {"messages": [*opening, *request["messages"], *replies]}


def _reply_in(response: object, key: str) -> Iterator[object]:
    match response:
        case str():
            yield {"role": "assistant", "content": response}
        case {"choices": [{"message": message}]} | {"message": {"role": _} as message} | ({"role": _} as message):
            yield message
        case {"choices": [_, _, *_]}:
            raise Problem("has several choices, so it is not known which one the user got", key=key)
        case {"body": Mapping() as body}:
            yield from _reply_in(body, key)
        case {"error": error} if error:
            return  # The model gave no reply, and the checks will say so.
        case _:
            raise Problem(f"has a \"{key}\" that is neither text nor a response of OpenAI's or Anthropic's", key=key)
