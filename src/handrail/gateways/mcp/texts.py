"""Every string in an MCP message, as the parts that guards are shown, and the message again from what they leave.

A string is shown unless one of the lists at the top says that it carries no content. A field that nobody knows is
shown as JSON, with its key.
"""

import json
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum, auto
from itertools import pairwise
from typing import Any

from handrail.core import conversation
from handrail.core.json import decode_json
from handrail.core.parts import Media, Text, Unread
from handrail.core.reply import SEPARATOR
from handrail.core.secrets import MASK
from handrail.gateways.files import UNREAD_FILE, media_of
from handrail.gateways.mcp.wire import RESERVED, Checked, Message, object_at
from handrail.policy.arguments import as_json
from handrail.policy.decision import Decision
from handrail.policy.rules import spans_to
from handrail.providers.fields import text_in_base64


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPAQUE = _words("""
    cursor nextCursor requestState requestId progressToken taskId elicitationId subscriptionId toolUseId traceparent
""")
"""Keys whose value carries no content, if it is a single token. So do ids, tools' names, and image and audio bytes."""
_DATED = _words("protocolVersion supportedVersions lastModified createdAt lastUpdatedAt")
FORMS = dict.fromkeys(_DATED, re.compile(r"\d{4}-\d\d-\d\d(T[\d:.]{5,18}(Z|[+-][\d:]{2,5})?)?")) | {
    "mimeType": re.compile(r"[a-z]+/[a-z\d.+-]+"),
    "src": re.compile(r"data:image/[a-z\d.+-]+;base64,[\w+/=-]*", re.ASCII),
}
"""Keys whose value carries no content, if it has this form: a date, a media type, or an icon's bytes."""
SCHEMA_NAMES = _words("$schema $ref $id type format required")
"""Keys inside a JSON Schema whose value carries no content, if it is a single token. So do the schema's own keys."""

_ENUMS = _words("""
    jsonrpc method type role audience level logLevel status mode action resultType cacheScope theme includeContext
    taskSupport stopReason
""")
_FREE_FORM = _words("data structuredContent toolResult input arguments metadata experimental extensions")
_SCHEMAS = _words("inputSchema outputSchema requestedSchema")
_SCHEMA_DATA = _words("default const examples enum")
_BY_ID = _words("inputRequests inputResponses")
_OF_A_PEER = _words("serverInfo clientInfo clientCapabilities")
_OF_A_RESULT = _words("""
    result error content contents structuredContent toolResult message data text blob resource uri name title
    description
""")
_PROTOCOL = (OPAQUE | set(FORMS) | _ENUMS | _FREE_FORM | _SCHEMAS | _BY_ID | _OF_A_PEER | _OF_A_RESULT) | _words("""
    id params code _meta isError annotations priority icons sizes size version websiteUrl capabilities
    instructions ttlMs ttl pollInterval statusMessage related-task task tasks tools prompts resources
    resourceTemplates uriTemplate roots messages completion completions values value total hasMore argument context ref
    required execution readOnlyHint destructiveHint idempotentHint openWorldHint listChanged subscribe logging logger
    progress reason sampling elicitation form url requests list cancel call create createMessage model
    modelPreferences hints costPriority speedPriority intelligencePriority systemPrompt temperature maxTokens
    stopSequences toolChoice notifications toolsListChanged promptsListChanged resourcesListChanged
    resourceSubscriptions

    2.0 initialize initialized ping server discover get read templates complete setLevel unsubscribe subscriptions
    listen acknowledged cancelled updated list_changed prompt image audio resource_link tool_use tool_result user
    assistant debug info notice warning critical alert emergency working input_required completed failed accept decline
    public private light dark auto none thisServer allServers forbidden optional endTurn stopSequence toolUse
""")
"""The protocol's own keys, and the words of its methods and enums. No peer chose them, so they say nothing."""

_TOKEN = re.compile(r"[^\s@]*")
_CANONICAL_BASE64 = re.compile(r"[A-Za-z0-9+/]*+={0,2}")
_JSON_VALUE = re.compile(rf'"(?>[^"\\]|\\.)*+"|(?>{re.escape(MASK)}|[\w.+-])++', re.DOTALL)
_BLOB_IN_JSON = re.compile(r'("(?:blob|data)"\s*:\s*")([^"]+)')
_MEDIA = ("image", "audio")
_WRAPPERS = (["content"], ["result"])  # How the official SDKs repeat a text as structured content.
_LONG_ENOUGH = 8  # A shorter value may stand inside a harmless word.


class Kind(Enum):
    """What a string is to the guards."""

    RESULT = auto()
    """What a tool returned. Every guard applies."""
    ASIDE = auto()
    """Anything else. The guards that measure a result, or demand a form of it, do not apply."""
    SETTING = auto()
    """A handshake or a listing. A finding costs only its own string, so that the session goes on."""


Change = Callable[[str, Kind], str]


class Texts:
    """The content of one kind in a message. A string that only repeats another is shown once."""

    def __init__(self, message: Message, root: Kind, kind: Kind) -> None:
        """`root` is the kind of the message as a whole."""
        self.message, self._root, self._kind = message, root, kind
        self.pieces: list[str] = []
        self._blocks, self._seen = Counter(_texts(object_at(message, "result"))), Counter[str]()
        (walk := _Walk(self._note)).message(message, root)
        texts = [Text(piece, "tool") for piece in self.pieces[:1]]
        for before, piece in pairwise(self.pieces):  # Clients join a result's text blocks, and no other fields.
            texts.append(Text(piece, "tool", "\n" if self._blocks[before] and self._blocks[piece] else SEPARATOR))
        self.shown = conversation.Message("tool", parts=(*texts, *walk.files[kind]))
        """What guards decide."""
        self._encoded = {value[:4] for value in walk.blobs}

    def _note(self, piece: str, kind: Kind) -> str:
        if piece and kind is self._kind and self._seen[piece] < (self._blocks[piece] or 1):
            self._seen[piece] += 1
            self.pieces.append(piece)
        return piece

    def _cleared(self, decision: Decision) -> list[str]:
        """What a rewrite leaves of each piece."""
        texts = [part.text for part in decision.parts or () if isinstance(part, Text)]
        removed = self._removed(decision) if len(texts) > 1 else ()
        return [_without(text, removed) for text in texts]

    def as_text(self, decision: Decision) -> str:
        """What a rewrite leaves, without the message's shape. Text in base64 is masked, since it was not decided."""
        text = "\n".join(filter(None, self._cleared(decision)))
        return _BLOB_IN_JSON.sub(lambda found: found[1] + MASK if found[2][:4] in self._encoded else found[0], text)

    def rewritten(self, decision: Decision) -> Message | None:
        """The message as a decision leaves it. None if a piece is gone, or the message cannot keep its shape."""
        if decision.parts is None:
            return None if decision.replaced else self.message
        cleared = self._cleared(decision)
        if "structuredContent" in object_at(self.message, "result") and not spans_to("truncate", decision.verdicts):
            cleared = [each or MASK for each in cleared]  # One finding may cover several blocks, as of a list's items.
        changes = dict(zip(self.pieces, cleared, strict=True))
        if not all(cleared) or [changes[piece] for piece in self.pieces] != cleared:  # Equal blocks may differ now.
            return None
        try:
            return self.changed(changes, self._removed(decision))
        except ValueError:
            return None

    def changed(self, changes: Mapping[str, str], removed: Collection[str] = ()) -> Message:
        """The message with other strings for some of its `pieces`, and with `removed` masked in all the rest."""
        if not changes:
            return self.message

        def change(piece: str, kind: Kind) -> str:
            return changes[piece] if kind is self._kind and piece in changes else _without(piece, removed)

        message = (walk := _Walk(change)).message(self.message, self._root)
        edited = {as_json(old): as_json(new) for old, new in walk.blobs.items() if old != new}

        def repeat(piece: str, kind: Kind) -> str:
            """A text that repeats structured content holds its base64 too."""
            for old, new in edited.items():
                piece = piece.replace(old, new).replace(old.replace("/", r"\/"), new)
            return piece

        return _Walk(repeat).message(message, self._root) if edited else message

    def _removed(self, decision: Decision) -> list[str]:
        text = self.shown.content
        return _variants([text[span.start : span.end] for span in spans_to("redact", decision.verdicts)])


class _Walk:
    """Copies a message, with each string passed through `change`."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self.files: dict[Kind, list[Media | Unread]] = {kind: [] for kind in Kind}
        self.blobs: dict[str, str] = {}
        """Each text in base64 inside data, and what became of it."""

    def message(self, message: Message, kind: Kind) -> Message:
        envelope = {"id": message["id"]} if _is_token(message.get("id")) else {}
        return envelope | self._object({key: message[key] for key in message if key not in envelope}, kind)

    def _object(self, holder: dict[str, Any], kind: Kind, parent: str = "") -> dict[str, Any]:
        members = {}
        for key, value in holder.items():
            word = key.removeprefix(RESERVED)
            inner = Kind.SETTING if word in _OF_A_PEER else kind if word in _OF_A_RESULT else _beside(kind)
            if isinstance(value, Checked) or (key == "name" and parent == "tools" and _is_token(value)):
                members[key] = value
            elif word in _PROTOCOL and (parent != "_meta" or word != key or key in ("progressToken", "traceparent")):
                members[key] = self._member(word, value, holder, inner)
            else:
                with suppress(ValueError):  # A mask has broken its JSON, so it is left out.
                    members |= self._json({key: value}, _beside(kind))
        return members

    def _member(self, key: str, value: Any, holder: dict[str, Any], kind: Kind) -> Any:
        if key in ("blob", "data") and isinstance(value, str) and _holds_bytes(key, holder):
            return self._bytes(value, holder, kind)
        if key in _SCHEMAS:
            return self._schema(value, kind)
        if key in _BY_ID and isinstance(value, dict):
            return {self._name(name, kind): self._value("", each, kind) for name, each in value.items()}
        if key in _FREE_FORM or (key == "content" and "action" in holder):  # The latter is a form that was filled in.
            try:
                return self._data(value, holder, kind)
            except ValueError:
                if kind is Kind.RESULT:
                    raise
                return MASK
        return self._value(key, value, kind)

    def _value(self, key: str, value: Any, kind: Kind) -> Any:
        if isinstance(value, dict):
            return self._object(value, kind, key)
        if isinstance(value, list):
            return [self._value(key, item, kind) for item in value]
        if not isinstance(value, str) or (key in _ENUMS and _PROTOCOL.issuperset(value.split("/"))):
            return value
        if key in FORMS and FORMS[key].fullmatch(value):
            return value
        return self._name(value, kind) if key in OPAQUE else self._change(value, kind)

    def _name(self, value: str, kind: Kind) -> str:
        return value if _is_token(value) else self._change(value, kind)

    def _schema(self, value: Any, kind: Kind, key: str = "") -> Any:
        """String by string, since a client cannot use a schema that has lost its form."""
        if isinstance(value, dict):
            if key in _SCHEMA_DATA:
                return self._member("arguments", value, {}, kind)
            are_names = key in ("properties", "$defs", "definitions")
            return {
                self._name(name, kind): self._schema(item, kind, "" if are_names else name)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._schema(item, kind, key) for item in value]
        if isinstance(value, str):
            return self._name(value, kind) if key in SCHEMA_NAMES else self._change(value, kind)
        return value

    def _data(self, value: Any, holder: dict[str, Any], kind: Kind) -> Any:
        """Data is shown as JSON, since a key may say what its value is, unless it repeats a result's content."""
        if isinstance(value, str):
            return self._blobs("data", self._change(value, kind), kind)
        if value in (None, {}, []):
            return value
        if kind is Kind.RESULT and isinstance(value, dict) and list(value) in _WRAPPERS:
            return {name: self._data(inner, holder, kind) for name, inner in value.items()}
        if kind is Kind.RESULT and value == holder.get("content"):
            return self._value("content", value, kind)
        return self._json(value, kind, next((text for text in _texts(holder) if _encodes(text, value)), ""))

    def _json(self, value: Any, kind: Kind, text: str = "") -> Any:
        text = text or as_json(value)
        changed = self._change(text, kind)
        return self._blobs("", value if changed == text else _loads(changed, type(value)), kind)

    def _blobs(self, key: str, value: Any, kind: Kind) -> Any:
        """What looks like base64 in data that has been shown is shown once more, decoded."""
        if isinstance(value, dict):
            return {name: self._blobs(name, item, kind) for name, item in value.items()}
        if isinstance(value, list):
            return [self._blobs("", item, kind) for item in value]
        if key in ("blob", "data") and isinstance(value, str) and (text := text_in_base64(value)):
            self.blobs[value] = self._encoded(value, text, _beside(kind))
            return self.blobs[value]
        return value

    def _bytes(self, value: str, holder: dict[str, Any], kind: Kind) -> str:
        """The filesystem server gives any file in base64 if it is asked for it as media, so text is read as text."""
        text = text_in_base64(value)
        is_canonical = len(value) % 4 == 0 and _CANONICAL_BASE64.fullmatch(value)
        if not is_canonical and (changed := self._change(value, _beside(kind))) != value:
            return changed
        if text:
            return self._encoded(value, text, kind)
        if value:  # It is no string that a listing could do without, so there it counts against the whole.
            file = media_of(holder.get("mimeType"), holder.get("type")) or UNREAD_FILE
            self.files[kind if kind is Kind.RESULT else Kind.ASIDE].append(file)
        return value

    def _encoded(self, value: str, text: str, kind: Kind) -> str:
        changed = self._change(text, kind)
        return value if changed == text else b64encode(changed.encode()).decode()


def _beside(kind: Kind) -> Kind:
    return Kind.ASIDE if kind is Kind.RESULT else kind


def _is_token(value: object) -> bool:
    return isinstance(value, str) and bool(_TOKEN.fullmatch(value))


def _holds_bytes(key: str, holder: dict[str, Any]) -> bool:
    return key == "blob" or "mimeType" in holder or holder.get("type") in (*_MEDIA, "blob")


def _loads(text: str, expected: type) -> Any:
    """A number that holds a mask becomes a string."""
    text = _JSON_VALUE.sub(lambda found: f'"{found[0]}"' if MASK in found[0] and found[0][0] != '"' else found[0], text)
    if not isinstance(value := json.loads(text, strict=False), expected if expected in (dict, list) else object):
        raise ValueError("a mask changed the type of a value")
    return value


def _texts(body: dict[str, Any]) -> list[str]:
    blocks = body["content"] if isinstance(body.get("content"), list) else []
    return [block["text"] for block in blocks if isinstance(object_at(block).get("text"), str)]


def _encodes(text: str, value: Any) -> bool:
    try:
        return bool(decode_json(text) == value)
    except ValueError:
        return False


def _variants(values: Collection[str]) -> list[str]:
    """Each value as it is written in text and inside JSON, the longest first."""
    found = set(values)
    for value in values:
        found |= {as_json(value)[1:-1], json.dumps(value)[1:-1]}
        with suppress(ValueError):
            found.add(json.loads(f'"{value}"', strict=False))
    return sorted((each for each in found if each.strip() and each not in MASK), key=len, reverse=True)


def _without(text: str, values: Collection[str]) -> str:
    """Masks every copy of the values. A check may know a secret by a label that stands beside only one of them."""
    for value in values:
        if len(value) >= _LONG_ENOUGH:
            text = text.replace(value, MASK)
        else:
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", MASK, text)
    return text
