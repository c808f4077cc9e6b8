"""What guards can read of a file in a tool's result: its text, nothing since it is media, or nothing at all."""

import re
from base64 import b64decode

from handrail.core.parts import Media, Unread
from handrail.providers.fields import MEDIA

UNREAD_FILE = Unread("a file that is no image, no audio and no UTF-8 text", source="tool")
HOLDS_UNREAD_FILE = f"It holds {UNREAD_FILE.name}, so it cannot be checked."

_BASE64 = re.compile(r"[\w+/\r\n-]*+[=\r\n]*", re.ASCII)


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


def media_of(media_type: object, block_type: object = None) -> Media | None:
    """An image or audio, unless it is written as text, as SVG is."""
    family, _, subtype = str(media_type).lower().partition("/")
    media = next((each for each in (family, block_type) if each in ("image", "audio")), None)
    return Media(MEDIA[str(media)], "tool") if media and family != "text" and "+xml" not in subtype else None
