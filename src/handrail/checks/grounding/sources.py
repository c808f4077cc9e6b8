"""The facts that an agent was given. A passage's id, score and other metadata are none."""

import json
import threading
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from cachetools import LRUCache, cached

from handrail.checks.grounding.currencies import SYMBOL
from handrail.checks.grounding.figure import Fact, Figure
from handrail.checks.grounding.page import parsed
from handrail.checks.grounding.reader import read_figures
from handrail.checks.grounding.vocabulary import vocabulary
from handrail.checks.patterns import compiled
from handrail.core.conversation import Message
from handrail.core.parts import ToolResult
from handrail.core.passages import Passage
from handrail.core.views import View, unescaped

CITED = "cited"
"""What comes before a fact that only a passage's metadata gives, and that can only be cited."""

_REMEMBERED = 50_000  # facts
_RANKING = (
    r"_?(?:[a-z]+_?)?(?:scores?|similarity|relevance|rank) | distances | metadatas? | (?:chunk|doc|document)_?ids?"
)
_METADATA = rf"""{_RANKING} | _?ids? | (?:source|file|node)_?(?:id|name)? | distance
    | page(?:_?(?:number|label|no))? | url | uri
    | (?:chunk_?)?index | tokens | (?:created|updated|indexed)(?:_?at)? | embeddings? | values"""
_KEY = r"""(?: @^passage_labels | \b(?:(?:chunk|doc|document|source)[ _]?)?id\b
    | \b(?:url|file|distance|updated|created|tokens)\b )"""
_SCORE = r"\b(?:score|relevance|similarity)[\"']?[ ]?[:=]?[ ]?0[.,]\d++"
_FIELD = rf"{_KEY} (?: [ ]?[:=\#][ ]?[^\s,;|)\]]++ (?:,\d++)? (?:[ ]%)? | [ ]\d[\d.]*+ (?=[ ]?(?:[:|,()\]\n-]|\Z)) )"
_LABEL = rf"""
    (?m:^) (?: [\s\#*>|,;:-]{{0,6}}+
        (?: [\[【] (?![^\]】\n]{{0,120}}{SYMBOL}) [^\]】\n]{{1,120}}+ [\]】] (?!\()
          | \( (?={_KEY}) [^)\n]{{1,120}}+ \) | {_FIELD}
          | (?-i:[a-z]) (?=[\w./\#-]{{0,60}}\d) [\w./\#-]{{1,60}}+ (?=:[ ][^\W\d]|[ ]\({_KEY}) ) ){{1,8}}
  | [(\[] (?:score|relevance|similarity|{_KEY}[ ]?[:=]) [^)\]\n]{{1,120}}+ [)\]] | {_SCORE}
  | <(?:doc|document|source|passage|chunk|result|context)[ ][^<>]{{1,300}}+>
  | <(?P<tag>id|score|source|page|metadata)>[^<>]{{1,300}}+</(?P=tag)> | \bmetadata[=:][ ]?\{{[^{{}}]{{0,1000}}+\}}
"""


class Given:
    """The facts in a conversation. The agent's own words are left out: a figure is not true for being said twice."""

    def __init__(self, language: str) -> None:
        self.facts: dict[Fact, None] = {}
        self._language = language

    def add(self, message: Message) -> None:
        results = [part.text for part in message.parts if isinstance(part, ToolResult)]
        said = [message.content] if message.role != "assistant" else []
        self.facts |= dict.fromkeys(facts_in(message.context, self._language, retrieved=True))
        self.facts |= dict.fromkeys(facts_in([*results, *said], self._language))


def facts_in(texts: Iterable[str], language: str, *, retrieved: bool = False) -> set[Fact]:
    """What the texts give. `language` is the conversation's, and `retrieved` says that they are passages."""
    facts: set[Fact] = set()
    for text in texts:
        facts |= _read_facts(text, language, retrieved)
    return facts


def citable(metadata: str, language: str) -> set[Fact]:
    return {(CITED, *fact) for figure in read_figures(metadata, language) for fact in figure.gives}


def figures_in_source(text: str, language: str, retrieved: bool) -> list[Figure]:
    return read_figures(_split(text, language, retrieved)[0], language)


def _key(text: str, language: str, retrieved: bool) -> object:
    return sha256(text.encode(errors="surrogatepass")).digest(), language, retrieved


# A guard is given the same prompt and results with every turn.
@cached(LRUCache(_REMEMBERED, getsizeof=lambda facts: 1 + len(facts)), key=_key, lock=threading.Lock())
def _read_facts(text: str, language: str, retrieved: bool) -> frozenset[Fact]:
    content, metadata = _split(text, language, retrieved)
    facts = frozenset(fact for figure in read_figures(content, language) for fact in figure.gives)
    return facts | citable(metadata, language) if metadata else facts


def _split(text: str, language: str, retrieved: bool) -> tuple[str, str]:
    """What a source says, and the metadata of any passages in it."""
    metadata: list[Any] = []
    if (data := parsed(text)) is not None and not (retrieved and compiled(r"\s*\[\d+\]\s*").fullmatch(text)):
        try:
            text = unescaped(View(json.dumps(_content(data, retrieved, metadata), ensure_ascii=False))).text
        except RecursionError:
            metadata.clear()
    elif retrieved or compiled(_SCORE).search(text):
        label = vocabulary(language).pattern(_LABEL)
        metadata += (found[0] for found in label.finditer(text))
        text = label.sub("\n", text)
    return text, json.dumps(metadata, ensure_ascii=False) if metadata else ""


def _content(data: Any, retrieved: bool, metadata: list[Any]) -> Any:
    """JSON without its passages' metadata. In a tool's result, a record with a text is a passage if it was ranked."""
    if isinstance(data, list):
        return [_content(each, retrieved, metadata) for each in data]
    if isinstance(data, str) and (inner := parsed(data)) is not None:
        return _content(inner, retrieved, metadata)
    if not isinstance(data, dict):
        return data
    texts = [text for each in (data, *data.values()) if (text := _text_of(each))]
    is_passage = (texts or "documents" in data) and (retrieved or any(map(compiled(_RANKING).fullmatch, data)))
    if is_passage and retrieved and _text_of(data):
        metadata.append({name: value for name, value in data.items() if value != texts[0]})
        return _content(texts[0], retrieved, metadata)
    dropped = {name: data[name] for name in data if is_passage and compiled(_METADATA).fullmatch(name)}
    metadata += [dropped] if dropped else []
    kept = {name: _text_of(value) if name in dropped else value for name, value in data.items()}
    return {name: _content(value, retrieved, metadata) for name, value in kept.items() if value is not None}


def _text_of(data: object) -> str | None:
    if not isinstance(data, dict):
        return None
    strings = {name: value for name, value in data.items() if isinstance(value, str)}
    return text if strings and (text := Passage.of(strings).text) in strings.values() else None
