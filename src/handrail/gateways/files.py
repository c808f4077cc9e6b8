"""A file in a tool's result that is not text. Images and audio pass, and an enforcing guard withholds any other."""

from handrail.core.parts import Media, Unread
from handrail.providers.fields import MEDIA

UNREAD_FILE = Unread("a file that is no image, no audio and no UTF-8 text", source="tool")
HOLDS_UNREAD_FILE = f"It holds {UNREAD_FILE.name}, so it cannot be checked."


def media_of(media_type: object, block_type: object = None) -> Media | None:
    """An image or audio, unless it is written as text, as SVG is."""
    family, _, subtype = str(media_type).lower().partition("/")
    media = next((each for each in (family, block_type) if each in ("image", "audio")), None)
    return Media(MEDIA[str(media)], "tool") if media and family != "text" and "+xml" not in subtype else None
