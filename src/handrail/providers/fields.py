"""Which fields of a body carry content, and the text in all that do.

The lists here are the only way for a string to go unread. A field that nobody knows is text like any other.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache, partial
from itertools import starmap
from operator import setitem
from typing import Any

from handrail.core.errors import Problem
from handrail.core.parts import Text

Json = dict[str, Any]
Edit = Callable[[str], object]

NO_CONTENT = frozenset(
    {
        *("id", "type", "object", "role", "model", "status", "format", "phase", "channel", "detail", "ttl"),
        *("finish_reason", "native_finish_reason", "stop_reason", "system_fingerprint", "service_tier", "obfuscation"),
        *("signature", "thought_signature", "encrypted_content", "encrypted_index", "encrypted_stdout"),
        *("media_type", "mime_type", "mediaType", "mimeType", "inference_geo", "speed", "expires_at"),
        *("model_name", "model_provider", "normalized_finish_reason", "output_version"),
        *("finishReason", "modelVersion", "createTime", "thoughtSignature", "continuationToken", "modality"),
        *("serviceTier", "trafficType", "probability", "severity", "prompt_cache_retention", "truncation"),
        *("stopReason", "createdAt", "reasoningEncryptedContent", "redactedData"),
    }
)
"""Ids, labels and signatures. So are keys that end in `_id` or `Id`, the `name` of a speaker or a tool, the bytes
and address of media, and the name of a field that holds no text. Any of these counts as content after all if it has
white space or may be an email address."""

SETTINGS = frozenset(
    {
        *("system", "instructions", "tools", "functions", "tool_choice", "function_call", "mcp_servers", "container"),
        *("response_format", "output_config", "output_format", "text", "stop", "stop_sequences", "logit_bias"),
        *("metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "include", "reasoning"),
        *("systemInstruction", "generationConfig", "toolConfig", "safetySettings", "cachedContent", "labels"),
        *("system_instruction", "generation_config", "tool_config", "safety_settings", "cached_content"),
    }
)
"""The keys of a request in which the application speaks, and neither its user nor a tool. No stage guards them."""

FRAMEWORK_FIELDS = frozenset(
    {
        *("kind", "part_kind", "tool_kind", "state", "ui_visibility", "retry", "origin", "workspace_ref"),
        *("provider_name", "provider_url", "pricing_provider", "canonical_system", "usage", "usage_metadata"),
        *("metadata", "vendor_metadata", "artifact"),
    }
)
"""The fields of a framework's own objects that hold its labels and counts, or what the application keeps for itself."""

MEDIA = {
    **dict.fromkeys(["image", "image_url", "input_image", "images", "computer_screenshot"], "image"),
    **dict.fromkeys(["audio", "input_audio", "output_audio"], "audio clip"),
    **dict.fromkeys(["video", "video_url", "input_video_reference"], "video"),
    **dict.fromkeys(["file", "input_file", "document", "container_upload"], "file"),
}

_ENCRYPTED = ("redacted_thinking", "reasoning.encrypted")
_BYTES = ("data", "base64", "bytes", "file_data", "b64_json", "image", "redactedContent")
_ADDRESSES = ("url", "image_url", "file_url", "fileUri", "file_uri")
PAYLOADS = (*_BYTES, *_ADDRESSES)
"""The keys under which media has its bytes or its address."""
_UNLABELLED = frozenset(
    {*PAYLOADS, *MEDIA, "content", "text", "thinking", "reasoning", "summary", "source", "title"}
    | {"reasoning_content", "reasoning_details", "thinking_blocks", "annotations", "citations", "cited_text"}
    | {"input", "output", "name", "message", "error", "logprobs", "top_logprobs", "token", "url_citation"}
)
_ONE_WORD = re.compile(r"@?[^\s@]*+(?:@[^\s@.]*+)?")  # Some names of models have an @.
_FIELD_NAME = re.compile(r"[A-Za-z_]{1,40}|(?:[a-z_]|\d(?!\d\d)){1,40}")
_DATA_URL = re.compile(r"data:([\w/+.-]*)[^,]{0,80};base64,")
_TEXTUAL = re.compile(r"text/|application/(?:json|xml|csv)")
_NEVER_TEXT = re.compile(r"(?:image|audio|video)/(?!.*\+xml)|application/pdf")
_BASE64 = re.compile(r"[\w+/\r\n-]*+[=\r\n]*", re.ASCII)
_LONG_NUMBER = 2 * 10**12  # Above any count or time in milliseconds, and below any card's number.


def text_in(data: bytes, encoding: str = "utf-8") -> str | None:
    """None unless it is text. UTF-16 can pass for UTF-8 with a NUL after each letter, and a PDF can be all ASCII."""
    try:
        text = data.decode(encoding)
    except UnicodeError:
        return None
    return None if "\0" in text or text.startswith("%PDF-") else text


def text_in_base64(value: str) -> str | None:
    """Clients forgive line breaks and missing padding."""
    try:
        return text_in(b64decode(f"{value}==", altchars=b"-_")) if _BASE64.fullmatch(value) else None
    except ValueError:
        return None


def is_one_word(text: str) -> bool:
    return _ONE_WORD.fullmatch(text) is not None


def carries_nothing(key: str, value: object) -> bool:
    """Whether a field can go unread."""
    if isinstance(value, str):
        return _is_field_name(key) and (not value or (_is_listed(key) and is_one_word(value)))
    if value is None or isinstance(value, float) or (isinstance(value, int) and value < _LONG_NUMBER):
        return _is_field_name(key)
    if isinstance(value, Mapping):
        return _is_field_name(key) and all(starmap(carries_nothing, value.items()))
    if isinstance(value, list | tuple):
        return _is_field_name(key) and all(carries_nothing(key, each) for each in value)
    return isinstance(value, date | timedelta) and _is_field_name(key)


@lru_cache(maxsize=1024)
def _is_listed(key: str) -> bool:
    return key in NO_CONTENT or key.endswith(("_id", "Id"))


@lru_cache(maxsize=1024)
def _is_field_name(key: object) -> bool:
    return isinstance(key, str) and _FIELD_NAME.fullmatch(key) is not None


class Strings:
    """The text in some data. What stands at one path in a list's items is one text in pieces, as clients join it."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._at: dict[tuple[str, ...], list[tuple[str, Edit | None]]] = {}
        self.media: list[str] = []
        self.has_call = False
        """Something in it looks like a tool call."""

    def add(
        self, holder: Any, key: Any, path: tuple[str, ...] = (), *, chosen: bool = False, media: bool = False
    ) -> None:
        """Reads `holder[key]`. Where a model or a tool has `chosen` the keys, none of them is on any list."""
        value = holder[key]
        if not isinstance(holder, list | tuple):
            path = (*path, str(key))
            if (chosen and len(path) > 1 and key not in _UNLABELLED) or not _is_field_name(key):
                self._at.setdefault(path, [])
        name = path[-1] if path else ""
        if isinstance(value, Mapping):
            self._add_fields(value, path, chosen, media)
        elif isinstance(value, list | tuple):
            for index in range(len(value)):
                self.add(value, index, path, chosen=chosen, media=media)
        elif isinstance(value, bytes) or (isinstance(value, str) and self._is_payload(holder, name, value, media)):
            self._add_payload(holder, key, path, media)
        elif value and not carries_nothing("value" if chosen or not path else name, value):
            self._at.setdefault(path, []).append((str(value), partial(setitem, holder, key)))

    def pieces(self) -> tuple[tuple[Text, ...], list[Edit | None]]:
        """Each path's texts after the keys that lead there, which may show what they are, or be content too."""
        texts: list[Text] = []
        edits: list[Edit | None] = []
        for path, found in self._at.items():
            label = " ".join(key for key in path if key not in _UNLABELLED)
            gap = "\n\n" * bool(texts) + f"{label}: " * bool(label)
            for text, edit in found or [("", None)]:
                texts.append(Text(text, self._source, gap))
                edits.append(edit)
                gap = "\n"
        return tuple(texts), edits

    def _add_fields(self, fields: Mapping[str, Any], path: tuple[str, ...], chosen: bool, media: bool) -> None:
        kind = fields.get("type") if isinstance(fields.get("type"), str) else None
        if not (media or chosen) and (named := MEDIA.get(kind or "") or MEDIA.get(path[-1] if path else "")):
            media = True
            self.media.append(named)
        self.has_call |= bool(fields.keys() & {"name", "toolName"} and fields.keys() & {"arguments", "args", "input"})
        for key, value in fields.items():
            if key == "logprobs" and value:
                self.add_logprobs(value)
            elif not (key == "data" and kind in _ENCRYPTED and is_one_word(str(value)) and not chosen):
                self.add(fields, key, path, chosen=chosen or key in ("input", "json"), media=media)

    def add_logprobs(self, logprobs: Any) -> None:
        """The tokens as the text that they spell. One by one, a syllable would pass for a word."""
        for tokens in logprobs.values() if isinstance(logprobs, Mapping) else [logprobs]:
            if isinstance(tokens, list) and all(isinstance(each, Mapping) and "token" in each for each in tokens):
                self._at.setdefault(("token",), []).append(("".join(str(each["token"]) for each in tokens), None))
                tokens = [{key: value for key, value in each.items() if key != "token"} for each in tokens]
            self.add([tokens], 0, ("top_logprobs",))

    def _is_payload(self, holder: Any, name: str, value: str, media: bool) -> bool:
        if isinstance(holder, Mapping) and holder.get("type") == "text":
            return False
        # A signed address holds what looks like a secret. One that a model wrote can carry data out.
        named = name in _BYTES or (name in _ADDRESSES and self._source != "model")
        is_ollamas = name == "images" and self._source == "user"
        return bool((media and named) or is_ollamas or _DATA_URL.match(value)) and is_one_word(value)

    def _add_payload(self, holder: Any, key: Any, path: tuple[str, ...], media: bool) -> None:
        """Bytes are media, unless their type says that they are text, or they are a file in UTF-8."""
        value, beside = holder[key], holder if isinstance(holder, Mapping) else {}
        url = _DATA_URL.match(value) if isinstance(value, str) else None
        kinds = (beside.get(name) for name in ("media_type", "mime_type", "mediaType", "mimeType"))
        prefix, kind = (url[0], url[1]) if url else ("", next(filter(None, kinds), ""))
        is_text = bool(_TEXTUAL.match(str(kind)))
        if not is_text and (kind or key == "file_data") and not _NEVER_TEXT.match(str(kind)):
            is_text = bool(text_in(value) if isinstance(value, bytes) else text_in_base64(value[len(prefix) :]))
        if isinstance(value, str) and is_text and "://" not in value:
            text = value
            with suppress(ValueError):
                text = b64decode(
                    value[len(prefix) :] + "=" * (-(len(value) - len(prefix)) % 4), b"-_", validate=True
                ).decode(errors="replace")
            edit = lambda new: setitem(holder, key, prefix + b64encode(new.encode()).decode())  # noqa: E731
            self._at.setdefault(path, []).append((text, edit))
        elif isinstance(value, bytes) and is_text:
            found = value.decode(errors="replace"), lambda new: setitem(holder, key, new.encode())
            self._at.setdefault(path, []).append(found)
        elif not media:
            self.media.append("file")


class _Pieces(list[str]):
    """A string that is still arriving."""


def gather(gathered: Json, more: Mapping[str, Any], *, repeats: bool = False) -> None:
    """Adds a stream's next fields to those so far. A field that `repeats` may say again all that it has said."""
    for key, value in more.items():
        old = gathered.get(key)
        if value is old and key in gathered:  # As a choice's index is, in each chunk.
            continue
        if isinstance(old, _Pieces) and isinstance(value, str):
            if repeats and value.startswith(old[-1]):
                old.pop()
            old.append(value)
        elif isinstance(value, dict) and isinstance(old, dict | None):
            gathered[key] = old = {} if old is None else old
            gather(old, value, repeats=repeats)
        elif isinstance(value, list) and type(old) is list:
            old += value[len(old) :] if repeats and value[: len(old)] == old else value
        elif value is not None or old is None:
            if isinstance(old, list | dict) and any(old):
                raise Problem("changes the type of a field in the middle of its stream")
            is_text = isinstance(value, str) and not (value and carries_nothing(key, value))
            gathered[key] = _Pieces([value]) if is_text else list(value) if isinstance(value, list) else value


def whole(gathered: Any) -> Any:
    """What `gather` has so far, as a copy in plain JSON."""
    if isinstance(gathered, _Pieces):
        return "".join(gathered)
    if isinstance(gathered, dict):
        return {key: whole(value) for key, value in gathered.items()}
    return list(map(whole, gathered)) if isinstance(gathered, list) else gathered
