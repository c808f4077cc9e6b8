"""Reads text as a script, with tree-sitter's grammar for bash. It looks at nothing but the text.

The grammar is made for editors, and forgives what bash reads otherwise. So whatever it skips is checked to be
blank, and the end of each here-document is found again by bash's rule.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from handrail.policy.permissions.ruling import InvalidCall
from handrail.policy.permissions.shell.script import Block, Command, Redirect, Script, Word
from handrail.policy.permissions.shell.words import ENDS_A_WORD, Lexer, escape

_SIMPLE = {
    "command",
    "declaration_command",
    "unset_command",
    "test_command",
    "variable_assignment",
    "variable_assignments",
}
_REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
_CHAINS = {"list", "pipeline"}
_BLOCKS: dict[str, Literal["branches", "loop"]] = {
    **dict.fromkeys(("if_statement", "elif_clause", "else_clause", "case_statement", "case_item"), "branches"),
    **dict.fromkeys(("negated_command", "do_group"), "branches"),
    **dict.fromkeys(("for_statement", "while_statement"), "loop"),
}
_OPERATORS = {"|": "|", "|&": "|", "&&": "&&", "||": "||", ";": ";", "&": "&"}

_BLANK = re.compile(rb"(?:[ \t](?:\\\n)*|\n)*")
_REDIRECT_OPERATOR = re.compile(rb"[0-9]*(?:<<<|&>>?|[<>]&|>>|>\||[<>])")
# Most commands have none, and a hook starts anew for each, so this is compiled when it is needed.
_HERE_DOCUMENT = (
    rb"""[0-9]*<<(?P<tabs>-?)[ \t]*(?:(?P<quote>['"])|(?P<slash>\\))?(?P<name>[\w.-]+)(?(quote)(?P=quote))(?=[ \t\n])"""
)

# After a syntax error, the grammar takes quadratic memory for a pipeline, and may scan the rest again at each step.
MOST_BARS = 4000
_READ, _MOST_READS = 256, 100_000
_MOST_UNREAD = 16  # One is enough to put the call in doubt.


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def parse(text: str) -> tuple[Script, list[str]]:
    """The script as far as it can be read, and some of the pieces that cannot. Raises `InvalidCall`."""
    if text.count("|") > MOST_BARS:
        raise InvalidCall(f'the script has more than the {MOST_BARS:,} "|" that can be checked')
    parsing = _Parsing()
    return _Reader(text, parsing).script(), parsing.unread


class _Parsing:
    """What a script shares with those inside its backticks."""

    def __init__(self) -> None:
        self.unread: list[str] = []
        self._reads = 0

    def tree(self, source: bytes) -> Node:
        def read(start: int, _: object) -> bytes:
            self._reads += 1
            return source[start : start + _READ] if self._reads <= _MOST_READS else b""

        root = Parser(_bash()).parse(source if len(source) <= _READ else read).root_node
        if self._reads > _MOST_READS:
            raise InvalidCall("the script takes too long to parse")
        return root


class _Reader:
    def __init__(self, text: str, parsing: _Parsing) -> None:
        self.source, self._parsing = text.encode(), parsing
        self._root = parsing.tree(self.source)

    def script(self) -> Script:
        if self._root.has_error:
            self.unreadable(0, len(self.source))
        return self._sequence(self._root.children, 0, len(self.source))

    def parse(self, text: str) -> Script:
        return _Reader(text, self._parsing).script()

    def substitution(self, opening_end: int) -> tuple[Script, int] | None:
        opening = self._root.descendant_for_byte_range(opening_end - 1, opening_end)
        node = opening.parent if opening and opening.type in ("$(", "<(", ">(") else None
        if not node or node.type not in ("command_substitution", "process_substitution"):
            return None
        return self._enclosed(node), node.end_byte

    def unreadable(self, start: int, end: int) -> None:
        if len(self._parsing.unread) < _MOST_UNREAD:
            self._parsing.unread.append(self.source[start:end].decode(errors="replace"))

    def _enclosed(self, node: Node) -> Script:
        children = node.children
        return self._sequence(children[1:-1], children[0].end_byte, children[-1].start_byte)

    def _sequence(self, nodes: Sequence[Node], start: int, end: int) -> Script:
        script: Script = []
        for node in self._checked(nodes, start, end):
            if node.type == "|&" and script and not isinstance(script[-1], str):
                script[-1].redirects.append(Redirect("2>&", Word("1", ["1"])))
            if node.type in _OPERATORS:
                script.append(_OPERATORS[node.type])
                continue
            if script and not isinstance(script[-1], str):
                script.append(";")
            script += self._statement(node)
        return script

    def _checked(self, nodes: Sequence[Node], start: int, end: int) -> Iterator[Node]:
        """The nodes without comments, having made sure that bash would skip what lies between them too."""
        for node in nodes:
            self._expect_blank(start, node.start_byte)
            start = node.end_byte
            if node.type != "comment":
                yield node
            elif node.start_byte and self.source[node.start_byte - 1] not in b" \t\n;":
                self.unreadable(node.start_byte, start)
        self._expect_blank(start, end)

    def _expect_blank(self, start: int, end: int) -> None:
        if start < end:
            is_apart = _BLANK.fullmatch(self.source, start, end) is not None
        else:
            # To bash, `!a` and `{a` are single words.
            is_apart = self.source[end - 1 : end] in ENDS_A_WORD or self.source[end : end + 1] in ENDS_A_WORD
        if not is_apart:
            self.unreadable(0, len(self.source))

    def _statement(self, node: Node) -> Script:
        kind = node.type
        if kind in _SIMPLE:
            return self._redirected([Command([])], node.children, node.start_byte)
        if kind in _CHAINS:
            return self._sequence(node.children, node.start_byte, node.end_byte)
        if kind == "redirected_statement":
            first, *rest = node.children
            if first.type in _REDIRECTS:
                return self._redirected([Command([])], node.children, node.start_byte)
            # The grammar hangs redirections on a whole list or pipeline. They belong to its last command.
            return self._redirected(self._statement(first), rest, first.end_byte)
        if kind in _REDIRECTS:
            return self._redirected([Command([])], [node], node.start_byte)
        if kind == "subshell":
            return [Block("subshell", [self._enclosed(node)])]
        if kind == "compound_statement" and node.children[0].type == "{":
            return [Block("braces", [self._enclosed(node)])]
        if kind in _BLOCKS:
            return [self._block(node)]
        # A denied command inside it should still be named as the reason.
        self.unreadable(node.start_byte, node.end_byte)
        return [Block("branches", [self._statement(child) for child in node.named_children])]

    def _block(self, node: Node) -> Block:
        block = Block(_BLOCKS[node.type], [], keyword=node.children[0].type)
        values, variable = node.children_by_field_name("value"), node.child_by_field_name("variable")
        for child in self._checked(node.children, node.start_byte, node.end_byte):
            if child == variable:
                block.variable = self.source[child.start_byte : child.end_byte].decode()
            elif child in values:
                block.words += Lexer(self, child.start_byte, child.end_byte).words()
            elif child.is_named:
                block.scripts.append(self._statement(child))
        return block

    def _redirected(self, script: Script, nodes: Sequence[Node], start: int) -> Script:
        """Gives the last statement the words and redirections from `start` to the end of `nodes`."""
        statement = script[-1]
        if isinstance(statement, str):
            raise ValueError("a redirection follows an operator")
        for node in nodes:
            if node.type in _REDIRECTS:
                self._add_words(statement, start, node.start_byte, before_redirect=True)
                if node.type == "heredoc_redirect":
                    script += self._here_document(statement, node)
                else:
                    self._redirect(statement, node)
                start = node.end_byte
        if nodes:
            self._add_words(statement, start, nodes[-1].end_byte)
        return script

    def _add_words(self, statement: Command | Block, start: int, end: int, *, before_redirect: bool = False) -> None:
        if start >= end:
            return
        words = Lexer(self, start, end).words()
        # In `0<x` and `{name}>x`, what the grammar takes for a word is the descriptor.
        if (
            before_redirect
            and words
            and self.source[end - 1] not in b" \t"
            and re.fullmatch(r"\d+|{.*}", words[-1].source)
        ):
            self.unreadable(0, len(self.source))
        statement.words += words

    def _redirect(self, statement: Command | Block, node: Node) -> None:
        operator = _REDIRECT_OPERATOR.match(self.source, node.start_byte)
        words = Lexer(self, operator.end(), node.end_byte).words() if operator else []
        if not operator or not words:
            return self.unreadable(node.start_byte, node.end_byte)
        statement.redirects.append(Redirect(operator[0].decode(), words[0]))
        statement.words += words[1:]
        return None

    def _here_document(self, statement: Command | Block, node: Node) -> Script:
        """Adds it to the statement. The grammar puts the rest of its first line inside it, which is returned."""
        opening = re.compile(_HERE_DOCUMENT).match(self.source, node.start_byte)
        if not opening:
            self.unreadable(node.start_byte, node.end_byte)
            return []
        line = [each for each in node.children if each.start_byte >= opening.end()]
        line = [each for each in line if each.type not in ("heredoc_body", "heredoc_end")]
        cut = next((i for i, each in enumerate(line) if each.type in ("&&", "||", "pipeline", "comment")), len(line))
        own, rest = line[:cut], line[cut:]
        self._redirected([statement], own, opening.end())
        own_end = own[-1].end_byte if own else opening.end()
        line_end = self.source.find(b"\n", line[-1].end_byte if line else own_end)
        if b"\n" in self.source[opening.end() : line_end].replace(b"\\\n", b""):
            self.unreadable(node.start_byte, node.end_byte)
        statement.redirects.append(Redirect("<<", self._body(opening, line_end + 1, node.end_byte)))
        return self._sequence(rest, own_end, line_end)

    def _body(self, opening: re.Match[bytes], start: int, end: int) -> Word:
        indent = rb"\t*" if opening["tabs"] else b""
        closing = re.compile(rb"^%s%s(?=$|\))" % (indent, re.escape(opening["name"])), re.MULTILINE)
        found = closing.search(self.source, start)
        if not found or found.end() != end or not self._may_follow_delimiter(end):
            self.unreadable(opening.start(), end)
        body_end = found.start() if found else end
        body = self.source[start:body_end].decode()
        if opening["quote"] or opening["slash"]:
            return Word(body, [escape(body)])
        # Bash joins such lines before it looks for the delimiter.
        if re.search(rb"^%s\\\n|\\\n%s$|\S\\\n" % (indent, re.escape(opening["name"])), body.encode(), re.MULTILINE):
            self.unreadable(opening.start(), end)
        return Lexer(self, start, body_end).here_document()

    def _may_follow_delimiter(self, position: int) -> bool:
        if self.source[position : position + 1] != b")":
            return True
        bracket = self._root.descendant_for_byte_range(position, position + 1)
        return bool(bracket and bracket.parent and bracket.parent.type == "command_substitution")
