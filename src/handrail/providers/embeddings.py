"""Reading a request for embeddings, in OpenAI's format or one of Google's."""

from collections.abc import Iterator
from typing import Any

from handrail.core.errors import Problem
from handrail.providers.contents import read_content
from handrail.providers.draft import Draft
from handrail.providers.fields import SETTINGS, Json

_BATCHES = ("requests", "instances")


def read_embedded(body: Json) -> Iterator[Draft]:
    """A draft for each text, and for whatever else may be a user's words."""
    for key in _BATCHES:
        for each in body.get(key) or ():
            yield from read_embedded(each)
    for key in ("input", "content"):
        if isinstance(given := body.get(key), dict):
            yield from read_content(given, {}, "user")
        elif given is not None:
            for holder, at in [(given, at) for at in range(len(given))] if isinstance(given, list) else [(body, key)]:
                yield _text(holder, at)
    (rest := Draft("user")).add_rest(body, {"input", "content", *_BATCHES, *SETTINGS})
    yield rest


def _text(holder: Any, at: str | int) -> Draft:
    if not isinstance(holder[at], str):
        advice = "Send text. LangChain's OpenAIEmbeddings does so with check_embedding_ctx_length=False"
        raise Problem(f"has tokens in place of text, which no guard can read. {advice}")
    (draft := Draft("user")).add_text(holder, at)
    return draft
