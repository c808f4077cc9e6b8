"""What the importers share: reading another tool's keys, and making a suite's with the locations of those."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import model_validator

from handrail.core.errors import Key, Problem, Unsupported, near
from handrail.core.files.document import Document
from handrail.core.settings import Settings


class Spec(Settings):
    """A key is read, or is known to change no verdict, or is refused."""

    HARMLESS: ClassVar[str] = ""

    @model_validator(mode="before")
    @classmethod
    def _keep_what_matters(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        kept = {key: value for key, value in data.items() if value is not None and key not in cls.HARMLESS.split()}
        for key, value in kept.items():
            if key not in known and value not in ("", [], {}):
                raise Unsupported(
                    f'has the key "{key}", which Handrail does not support.{suggestion(key, known)}', key=key
                )
        return {key: value for key, value in kept.items() if key in known}


def suggestion(word: str, known: list[str]) -> str:
    return advice if (advice := near(word, known)).endswith("?") else ""


def existing(name: str, *folders: Path) -> Path:
    """The file in the first of the folders that has it, or raises `Problem`."""
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise Problem(f'names "{name}", which is not in {folders[0].resolve()}')


class Located(dict[str, Any]):
    """A mapping that was made from what stands at `location`."""

    def __init__(self, data: Mapping[str, Any], location: str) -> None:
        super().__init__(data)
        self.location = location


def given(**keys: Any) -> dict[str, Any]:
    """The keys that have something to say."""
    return {key: value for key, value in keys.items() if value not in (None, "", (), [], {})}


def document_of(data: Located, file: Path) -> Document:
    locations = dict(_locations(data, ()))

    def location_of(path: Sequence[Key]) -> str:
        return next(locations[start] for end in range(len(path), -1, -1) if (start := tuple(path[:end])) in locations)

    return Document(file, data, location_of)


def _locations(data: object, path: tuple[Key, ...]) -> Iterator[tuple[tuple[Key, ...], str]]:
    if isinstance(data, Located):
        yield path, data.location
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from _locations(value, (*path, key))


def opposite(check: dict[str, Any]) -> dict[str, Any]:
    if list(check) == ["not"]:
        return dict(check["not"])
    # Straight under `not`, these would be refused as a ban that is written wrongly.
    return {"not": {"any_of": [check]} if check.keys() & {"contains", "tools_used"} else check}
