"""The words that checks read, as data: a folder for each language, and in it a TOML file for each topic."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("languages")

_NAME = re.compile(r"\{([a-z][a-z_]*)\}")
_SPACE = r"\s{1,6}+"
# Chinese, Japanese and Korean put no space before every word.
_WORD_START = r"(?: (?<![^\W\u2e80-\ud7ff]) | (?=[\u2e80-\ud7ff]) )"
_NEVER = "(?!)"


@cache
def supported(topic: str = "common") -> tuple[str, ...]:
    """The codes of the languages that have words for a topic, English first."""
    codes = (file.parent.name for file in FOLDER.glob(f"*/{topic}.toml"))
    return tuple(sorted(codes, key=lambda code: (code != "en", code)))


@cache
def words(topic: str, code: str) -> Mapping[str, Any]:
    """What `CODE/TOPIC.toml` holds. The code is one of `supported(topic)`."""
    return _read(FOLDER / code / f"{topic}.toml")


@cache
def others() -> Mapping[str, Any]:
    """What is known of the languages that have no folder."""
    return _read(FOLDER / "others.toml")


def _read(file: Path) -> Mapping[str, Any]:
    import tomllib

    return tomllib.loads(file.read_text(encoding="utf-8"))


@cache
def pattern(topic: str, code: str, key: str) -> re.Pattern[str]:
    """A key of a topic as a regular expression, which matches in any case from the start of a word.

    White space in it is ignored, `_` stands for the space between two words, and `{name}` for another key. A repeat
    must be bounded or stay within one word, to keep a scan linear. A key that a language leaves out matches nothing.
    """
    keys = words(topic, code) if code in supported(topic) else {}

    def spelled(source: str) -> str:
        return _NAME.sub(lambda name: f"(?:{spelled(keys[name[1]])})", source)

    source = spelled(keys.get(key, _NEVER)).replace("_", _SPACE)
    return re.compile(f"{_WORD_START}(?:{source})", re.VERBOSE | re.IGNORECASE)
