"""What an agent retrieved for a reply. That it retrieved nothing is a fact, and differs from not being told."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from handrail.core.text import as_text

_TEXTS = ("text", "content", "page_content", "pageContent", "chunk", "chunk_text", "passage", "snippet", "body")
_IDS = ("id", "_id", "chunk_id", "chunkId", "doc_id", "document_id", "documentId", "source_id")


@dataclass(frozen=True, slots=True)
class Passage:
    """One retrieved passage.

    Args:
        text: What it says. Only this can ground a figure.
        id: The name by which a reply cites it.
        metadata: Its title, source, score and the like, as JSON data.
    """

    text: str
    id: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, given: object) -> "Passage":
        """Reads a text, a mapping or LangChain's `Document`. Data that has no key for a text is the text, as JSON."""
        if isinstance(given, Passage):
            return given
        if hasattr(given, "page_content"):
            given = {key: getattr(given, key, None) for key in ("id", "page_content", "metadata")}
        if not isinstance(given, Mapping):
            return cls(as_text(given))
        if not (key := next((key for key in _TEXTS if isinstance(given.get(key), str) and given[key]), None)):
            return cls(as_text(given), _taken_id(dict(given)))
        rest = {str(name): value for name, value in given.items() if name != key and value is not None}
        if isinstance(inner := rest.get("metadata"), Mapping) and rest.keys().isdisjoint(inner):
            del rest["metadata"]
            rest |= inner
        return cls(given[key], _taken_id(rest), rest)

    def dump(self) -> dict[str, Any]:
        """As data that `of` reads again."""
        return {name: value for name in ("id", "text", "metadata") if (value := getattr(self, name))}

    def __str__(self) -> str:
        """All of it, as a judge or a check with `sees: context` reads it."""
        return as_text(self.dump()) if self.id or self.metadata else self.text


def _taken_id(fields: dict[str, Any]) -> str:
    return next((str(fields.pop(key)) for key in _IDS if isinstance(fields.get(key), str | int)), "")


class Context(tuple[str, ...]):
    """The texts of some passages, in the order of their rank."""

    passages: tuple[Passage, ...]
    supplied: bool
    """They came with the user's message, and the agent did not find them itself."""

    def __new__(cls, passages: Iterable[Passage] = (), supplied: bool = False) -> Self:
        kept = tuple(passages)
        context = super().__new__(cls, [passage.text for passage in kept])
        context.passages, context.supplied = kept, supplied
        return context

    def __reduce__(self) -> Any:
        return _UNKNOWN.get(id(self)) or (Context, (self.passages, self.supplied))

    @property
    def is_known(self) -> bool:
        return id(self) not in _UNKNOWN


NOT_SHOWN = Context()
"""A target or a log says nothing of what was retrieved. It is empty to a check that can do without."""
NOT_GIVEN = Context()
"""The same for a guard, whose caller should have said."""
_UNKNOWN = {id(NOT_SHOWN): "NOT_SHOWN", id(NOT_GIVEN): "NOT_GIVEN"}

ContextLike = Iterable[str | Passage | Mapping[str, Any]]


def read_context(given: object, unknown: Context = NOT_SHOWN) -> Context:
    """One passage or several, each as `Passage.of` reads it. None is `unknown`, and a blank text is no passage."""
    if isinstance(given, Context):
        return given if given.is_known else unknown
    if given is None:
        return unknown
    is_one = isinstance(given, str | Mapping) or hasattr(given, "page_content") or not isinstance(given, Iterable)
    items: Any = [given] if is_one else given
    return Context(Passage.of(each) for each in items if not isinstance(each, str) or each.strip())
