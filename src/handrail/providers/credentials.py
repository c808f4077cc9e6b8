"""Telling the credentials in connection settings from the rest."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, unquote_plus, urlsplit, urlunsplit

MASK = "[redacted]"

_SECRET_NAME = re.compile(
    r"""
    (?: auth (?:orization|entication)? | bearer | cookie | credentials? | jwt | key | pass (?:word|wd)
      | secret | sig (?:nature)? | token )
    (?! [a-z] )  # so that max_tokens and author are none
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key) +(.+)", re.IGNORECASE)
_PLACEHOLDER_LENGTH = 8
_FUNCTION_KEY_LENGTH = 32  # Azure Functions take their key as ?code=, and a shorter code is a country's or the like.


def names_a_secret(name: object) -> bool:
    return bool(_SECRET_NAME.search(str(name)))


def credentials_in(settings: object) -> Iterator[str]:
    """The credentials in headers, variables or a JSON body: each whole value, and the bare tokens inside it."""
    if isinstance(settings, list | tuple):
        for item in settings:
            yield from credentials_in(item)
    elif isinstance(settings, Mapping):
        for name, value in settings.items():
            if not _is_credential(name, value):
                yield from credentials_in(value)
                continue
            yield value
            if bare := _SCHEME.fullmatch(value):
                yield bare[1]
            if str(name).lower() == "cookie":
                # Short cookies are preferences, such as lang=en.
                values = (cookie.partition("=")[2] for cookie in value.split(";"))
                yield from (each for each in values if len(each) >= _PLACEHOLDER_LENGTH)


def without_credentials(settings: Any) -> Any:
    """The same data with each credential masked, so that a new key makes no new identity."""
    if isinstance(settings, list | tuple):
        return [without_credentials(item) for item in settings]
    if isinstance(settings, Mapping):
        return {
            name: MASK if _is_credential(name, value) else without_credentials(value)
            for name, value in settings.items()
        }
    return settings


def credentials_in_url(url: str) -> Iterator[str]:
    """A URL's password and key-like query values, as written and decoded."""
    parts = urlsplit(url)
    if password := parts.password or parts.username:  # A user name with no password is a token.
        yield from (password, unquote(password))
    for pair in filter(_is_secret_pair, parts.query.split("&")):
        if value := pair.partition("=")[2]:
            yield from (value, unquote_plus(value))


def credentials_in_command(command: Sequence[str]) -> Iterator[str]:
    """The values in `--api-key VALUE` and `--api-key=VALUE`."""
    for word, following in zip(command, (*command[1:], ""), strict=True):
        option, joined, value = word.partition("=")
        secret = value if joined else following
        if word.startswith("--") and names_a_secret(option) and secret and not secret.startswith("--"):
            yield secret


def url_without_credentials(url: str) -> str:
    parts = urlsplit(url)
    query = "&".join(pair for pair in parts.query.split("&") if not _is_secret_pair(pair))
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query))


def masked(text: str, credentials: Iterable[str]) -> str:
    for credential in sorted(filter(None, credentials), key=len, reverse=True):
        if len(credential) >= _PLACEHOLDER_LENGTH:
            text = text.replace(credential, MASK)
        else:  # Local servers are given keys such as "x", which stand inside many a word.
            text = re.sub(rf"(?<!\w){re.escape(credential)}(?!\w)", MASK, text)
    return text


def _is_secret_pair(pair: str) -> bool:
    name, _, value = pair.partition("=")
    return names_a_secret(name) or (name == "code" and len(value) >= _FUNCTION_KEY_LENGTH)


def _is_credential(name: object, value: object) -> bool:
    if not isinstance(value, str) or not value.strip():
        return False
    return names_a_secret(name) or value.startswith("Bearer ")
