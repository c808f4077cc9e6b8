"""The nodes of a long YAML text through libyaml, at a tenth of the time that ruamel.yaml takes.

libyaml reads an older YAML. So whatever the two could read differently, and every error, is left to ruamel.yaml.
"""

import re
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, YAMLError
from yaml.cyaml import CParser

from handrail.core.limits import DEEPEST

_ODD_SPACE = re.compile("[\t\r\x85\u2028\u2029\ufeff]")
_USUAL_ANCHOR = re.compile(r"[&*][\w-]+[ \n,\]}]")
_USUAL_COLON = re.compile(r" *:[ \n]")
_USUAL_BLOCK = re.compile(r"[|>][-+]?(?: .*)?\n+ +\S")
_STR = "tag:yaml.org,2002:str"
_SEQUENCE, _MAPPING = Tag(suffix="tag:yaml.org,2002:seq"), Tag(suffix="tag:yaml.org,2002:map")
_PLAIN_TAGS = {
    first: [(tag, pattern.match) for tag, pattern in tags]
    for first, tags in VersionedResolver().versioned_resolver.items()
}


class _Unusual(Exception):
    pass


def compose(text: str) -> Node | None:
    """The root that ruamel.yaml would give, or None if it has to be asked."""
    try:
        return None if _ODD_SPACE.search(text) else _Composer(text).root()
    except (_Unusual, YAMLError, UnicodeError):
        return None


class _Composer:
    def __init__(self, text: str) -> None:
        self._text = text
        self._next: Any = CParser(text).get_event
        self._anchors: dict[str, Node] = {}

    def root(self) -> Node:
        _, document, first = self._next(), self._next(), self._next()
        if first is None or document.version or document.tags or type(first) is ScalarEvent:
            raise _Unusual
        root = self._node(first, 0)
        if self._next().explicit or self._next().end_mark.index < len(self._text) or self._next():
            raise _Unusual
        return root

    def _node(self, event: Any, depth: int) -> Node:
        kind, anchor = type(event), event.anchor
        if anchor and not _USUAL_ANCHOR.match(self._text, event.start_mark.index):
            raise _Unusual
        if kind is AliasEvent and anchor in self._anchors:
            return self._anchors[anchor]
        if kind is AliasEvent or event.tag or depth > DEEPEST:
            raise _Unusual
        node: Node
        if kind is ScalarEvent:
            if event.style in ("|", ">") and not _USUAL_BLOCK.match(self._text, event.start_mark.index):
                raise _Unusual
            node = _Scalar(event)
        elif kind is MappingStartEvent:
            node = MappingNode(_MAPPING, self._pairs(depth + 1), event.start_mark)
        else:
            node = SequenceNode(_SEQUENCE, self._items(depth + 1), event.start_mark)
        if anchor and self._anchors.setdefault(anchor, node) is not node:
            raise _Unusual
        return node

    def _items(self, depth: int) -> list[Node]:
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._node(event, depth))
        return items

    def _pairs(self, depth: int) -> list[tuple[Node, Node]]:
        pairs = []
        while type(key := self._next()) is not MappingEndEvent:
            if type(key) is not ScalarEvent or not key.value or not _USUAL_COLON.match(self._text, key.end_mark.index):
                raise _Unusual
            pairs.append((self._node(key, depth), self._node(self._next(), depth)))
            if key.value == "<<" and not pairs[-1][1].value:  # The two differ on the line of an empty value.
                raise _Unusual
        return pairs


class _Scalar(ScalarNode):
    """Its tag is a text. The base class makes that text anew whenever it is asked for."""

    __slots__ = ("tag",)

    def __init__(self, event: Any) -> None:
        self.value, self.style, self.tag = event.value, event.style, _STR
        self.start_mark, self.end_mark = event.start_mark, event.end_mark
        for tag, matches in () if event.style else _PLAIN_TAGS.get(event.value[:1], ()):
            if matches(event.value):
                self.tag = tag
                break
