"""A file in a tool's result that is not text. Images and audio pass, and an enforcing guard withholds any other."""

from typing import Any

from handrail.core.parts import Media, Unread
from handrail.providers.fields import MEDIA, text_in_base64

UNREAD_FILE = Unread("a file that is no image, no audio and no UTF-8 text", source="tool")
HOLDS_UNREAD_FILE = f"It holds {UNREAD_FILE.name}, so it cannot be checked."


def media_of(media_type: object, block_type: object = None) -> Media | None:
    """An image or audio, unless it is written as text, as SVG is."""
    family, _, subtype = str(media_type).lower().partition("/")
    media = next((each for each in (family, block_type) if each in ("image", "audio")), None)
    return Media(MEDIA[str(media)], "tool") if media and family != "text" and "+xml" not in subtype else None


def with_files_read(result: Any, unread: list[object], key: str = "") -> Any:
    """Each file in base64 as its text. Images and audio stay as they are, and so do others, which join `unread`."""
    if isinstance(result, list):
        return [with_files_read(each, unread) for each in result]
    if not isinstance(result, dict):
        return result
    field = "data" if key == "inlineData" else "blob" if "uri" in result else ""  # Gemini's form, and MCP's.
    if (file := result.get(field)) and isinstance(file, str) and not media_of(result.get("mimeType")):
        if (text := text_in_base64(file)) is not None:
            return result | {field: text}
        unread.append(result)
    elif result.get("type") in ("pdf", "parts") and "file" in result:  # Claude Code's Read, of all pages or of some.
        unread.append(result)
    return {name: with_files_read(each, unread, name) for name, each in result.items()}
