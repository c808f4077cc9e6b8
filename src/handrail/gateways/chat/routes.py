"""The routes that the proxy serves. Any other could return a model's text that no guard reads."""

import re
from dataclasses import dataclass
from typing import Literal

from aiohttp import web

from handrail.gateways.chat.errors import ProxyError

Kind = Literal["chat", "count", "compact", "embed", "plain"]
"""A conversation that is answered, measured or shortened, texts that are embedded, or a request with no text."""

_NAME = r"\w[\w.@-]*"  # Never "..", which would lead to another route.
_OPENAI = rf"(?:/v1|/openai(?:/v1|/deployments/{_NAME})?)?"
_GOOGLE = rf"/v1(?:alpha|beta1?)?(?:/projects/{_NAME}/locations/{_NAME})?(?:/publishers/{_NAME})?"
_MODEL = rf"{_GOOGLE}/(?:models|tunedModels|endpoints)/"
_ROUTES: list[tuple[str, Kind, str]] = [
    ("openai", "chat", f"POST {_OPENAI}/chat/completions"),
    ("anthropic", "chat", "POST /v1/messages"),
    ("responses", "chat", f"POST {_OPENAI}/responses"),
    ("gemini", "chat", f"POST {_MODEL}{_NAME}:(?:generateContent|streamGenerateContent)"),
    ("anthropic", "count", f"POST (?:/v1/messages/count_tokens|{_MODEL}count-tokens:rawPredict)"),
    ("anthropic", "chat", f"POST {_MODEL}claude-{_NAME}:(?:rawPredict|streamRawPredict)"),
    ("responses", "count", f"POST {_OPENAI}/responses/input_tokens"),
    ("responses", "compact", f"POST {_OPENAI}/responses/compact"),
    ("gemini", "count", f"POST {_MODEL}{_NAME}:(?:countTokens|computeTokens)"),
    ("openai", "embed", f"POST {_OPENAI}/embeddings"),
    ("gemini", "embed", f"POST {_MODEL}{_NAME}:(?:embedContent|batchEmbedContents)"),
    ("gemini", "embed", rf"POST {_MODEL}[\w-]*embedding[\w.@-]*:predict"),
    ("responses", "plain", f"DELETE {_OPENAI}/responses/{_NAME}"),
    ("gemini", "plain", f"GET {_GOOGLE}/models(?:/{_NAME})?"),
    # Google's long operations, whose results are a model's work, are under its name.
    ("openai", "plain", rf"GET {_OPENAI}/models(?!.*/operations)(?:/\w(?:[\w:@-]|\.(?!\.)|/|%2F|%3A)*)?"),
]
_PATTERNS = [(api, kind, re.compile(pattern, re.ASCII)) for api, kind, pattern in _ROUTES]
_LOOKS_LIKE_GEMINI = re.compile(r"/v1(?:alpha|beta)|/v1/.*:")


@dataclass(frozen=True, slots=True)
class Route:
    api: str
    kind: Kind


def route_of(request: web.BaseRequest) -> Route:
    """Raises a `ProxyError` for a route that cannot be guarded."""
    if request.headers.get("upgrade", "").lower() == "websocket":  # On this status, Codex falls back to HTTP.
        raise ProxyError(426, "A WebSocket cannot be guarded. Send the request over HTTP.")
    asked = f"{request.method} {request.rel_url.raw_path}"
    for api, kind, pattern in _PATTERNS:
        if pattern.fullmatch(asked):
            return Route(api_of(request) if request.method == "GET" else api, kind)
    raise ProxyError(
        404,
        "This route cannot be guarded, so it is refused. Use chat completions, responses, messages or generateContent.",
    )


def api_of(request: web.BaseRequest) -> str:
    """The API that the client seems to speak, for a request whose route does not say."""
    if request.path.startswith("/v1/messages") or "anthropic-version" in request.headers:
        return "anthropic"
    return "gemini" if "x-goog-api-key" in request.headers or _LOOKS_LIKE_GEMINI.match(request.path) else "openai"
