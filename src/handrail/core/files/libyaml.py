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
_STR, _SEQUENCE, _MAPPING = (Tag(suffix=f"tag:yaml.org,2002:{name}") for name in ("str", "seq", "map"))
_PLAIN_TAGS = {
    first: [(Tag(suffix=tag), pattern.match) for tag, pattern in tags]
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
        kind, start = type(event), event.start_mark
        if depth > DEEPEST or (event.anchor and not _USUAL_ANCHOR.match(self._text, start.index)):
            raise _Unusual
        if kind is AliasEvent and event.anchor in self._anchors:
            return self._anchors[event.anchor]
        if kind is AliasEvent or event.tag or event.anchor in self._anchors:
            raise _Unusual
        node: Node
        if kind is ScalarEvent:
            node = ScalarNode(self._tag_of(event), event.value, start, event.end_mark, event.style or None)
        elif kind is MappingStartEvent:
            node = MappingNode(_MAPPING, [], start)
        else:
            node = SequenceNode(_SEQUENCE, [], start)
        if event.anchor:
            self._anchors[event.anchor] = node
        if kind is MappingStartEvent:
            while type(event := self._next()) is not MappingEndEvent:
                node.value.append(self._pair(event, depth + 1))
        elif kind is not ScalarEvent:
            while type(event := self._next()) is not SequenceEndEvent:
                node.value.append(self._node(event, depth + 1))
        return node

    def _pair(self, key: Any, depth: int) -> tuple[Node, Node]:
        if type(key) is not ScalarEvent or not key.value or not _USUAL_COLON.match(self._text, key.end_mark.index):
            raise _Unusual
        pair = self._node(key, depth), self._node(self._next(), depth)
        if key.value == "<<" and not pair[1].value:  # Its error has the line of an empty value, on which they differ.
            raise _Unusual
        return pair

    def _tag_of(self, event: Any) -> Tag:
        if not event.style:
            for tag, matches in _PLAIN_TAGS.get(event.value[:1], ()):
                if matches(event.value):
                    return tag
        elif event.style in "|>" and not _USUAL_BLOCK.match(self._text, event.start_mark.index):
            raise _Unusual
        return _STR
