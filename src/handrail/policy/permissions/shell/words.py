"""Splits a stretch of a command into words, by bash's rules of quoting.

The grammar finds the statements. Its words are not used, because it splits some that bash joins, such as those
with a backslash and a newline in them, and it overlooks some substitutions.
"""

import re
from typing import Protocol

from handrail.policy.permissions.shell.script import Expansion, Script, Word

QUOTED = "\0"
"""Marks where a quote opened, so that `""` is still a word and `""~` is no tilde."""

ENDS_A_WORD = b" \t\n;&|<>()"

_SPECIAL = re.compile(r"[\\*?\[\]{},~!^$\-]|(?<=\.)\.")

_DOLLAR = r"""
    (?P<arithmetic>  \$\(\( [\d\s+\-*/%]* \)\) )
  | (?P<substitution> \$\( (?!\() )
  | ` (?P<backticks> (?:[^`\\]|\\.)* ) `
  | \$ (?P<name> [A-Za-z_][A-Za-z0-9_]* | [0-9?$!\#@*-] )
  | \$\{ (?P<braced> \w+ ) \}
  | \$\{ (?P<status> PIPESTATUS\[\d\] ) \}
  | \$\{ (?P<trimmed> \w+ (?: %%? | \#\#? ) [\w./*-]+ ) \}
  | (?P<altered>     \$\{ (?: \#\w+ | \w+ (?: :?[-+] | [\#%/^,] ) [\w\ ./*,:\#%=-]* ) \} )
  | (?P<unreadable>  \$[({\[] | \$\\\n | ` )
"""
_BARE = rf"""
    (?P<blank>   [ \t]+ )
  | (?P<plain>   [^ \t\n\\'"$`;&|<>()]+ )
  | (?P<joined>  \\\n )
  | \\ (?P<escaped> . )
  | ' (?P<single> [^']* ) '
  | \$' (?P<ansi> (?:[^'\\]|\\.)* ) '
  | (?P<double>  \$?" )
  | (?P<pipe>    [<>]\( )
  | {_DOLLAR}
  | (?P<literal> \$ (?![,}}]) )
  | (?P<stray>   . )
"""
_IN_QUOTES = rf"""
    (?P<joined>  \\\n )
  | \\ (?P<escaped> [$`\\"] )
  | (?P<close>   " )
  | {_DOLLAR}
  | (?P<literal> [^\\$`"]+ | . )
"""
_BARE_TOKEN, _QUOTED_TOKEN = (re.compile(each.encode(), re.VERBOSE | re.DOTALL) for each in (_BARE, _IN_QUOTES))

# The escapes of $'…' that Python reads as bash does.
_PLAIN_ANSI = rb"""(?x)
    (?: [^\\] | \\[abfnrtv\\'"] | \\x(?!00)[0-7][0-9a-fA-F] | \\(?!000)[01][0-7]{2}
      | \\u00(?!00)[0-7][0-9a-fA-F] )*
"""


def escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def unescape(pattern: str) -> str:
    text = pattern.replace(QUOTED, "")
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL) if "\\" in text else text


class Grammar(Protocol):
    source: bytes

    def parse(self, text: str) -> Script: ...

    def substitution(self, opening_end: int) -> tuple[Script, int] | None:
        """The script of the substitution whose `$(` ends there, and where the substitution ends."""

    def unreadable(self, start: int, end: int) -> None: ...


class Lexer:
    """Reads `source[start:end]`."""

    def __init__(self, grammar: Grammar, start: int, end: int) -> None:
        self._grammar, self._start, self._position, self._end = grammar, start, start, end
        self._parts: list[str | Expansion] = []

    def words(self) -> list[Word]:
        words, start = [], self._position
        while token := self._next(_BARE_TOKEN):
            if token.lastgroup == "blank":
                if self._parts:
                    words.append(self._word(start, token.start()))
                start = token.end()
            elif token.lastgroup == "plain":
                self._parts.append(token[0].decode())
            elif token.lastgroup == "double":
                self._parts.append(QUOTED)
                if not self._read_to_quote():
                    self._unreadable()
            else:
                self._add(token, quoted=False)
        if self._parts:
            words.append(self._word(start, self._end))
            if self._grammar.source[self._end : self._end + 1] not in ENDS_A_WORD:
                self._unreadable()
        return words

    def here_document(self) -> Word:
        """The body of one whose delimiter is not quoted."""
        while self._read_to_quote():
            self._parts.append('"')
        return self._word(self._start, self._end)

    def _next(self, tokens: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if token := tokens.match(self._grammar.source, self._position, self._end):
            self._position = token.end()
        return token

    def _read_to_quote(self) -> bool:
        while token := self._next(_QUOTED_TOKEN):
            if token.lastgroup == "close":
                return True
            self._add(token, quoted=True)
        return False

    def _add(self, token: re.Match[bytes], *, quoted: bool) -> None:
        kind = token.lastgroup or ""
        text = token[kind]
        match kind:
            case "escaped" if not text.isascii():
                self._position -= 1
            case "escaped" | "single" | "literal":
                self._parts.append(("" if quoted else QUOTED) + escape(text.decode()))
            case "ansi" if re.fullmatch(_PLAIN_ANSI, text):
                self._parts.append(QUOTED + escape(text.decode("unicode_escape").encode("latin-1").decode()))
            case "name" | "braced" | "status":
                self._parts.append(Expansion(quoted, variable=text.decode()))
            case "trimmed":
                name, *trim = re.split("([%#])", text.decode(), maxsplit=1)
                self._parts.append(Expansion(quoted, variable=name, trim="".join(trim)))
            case "arithmetic" | "altered":
                self._parts.append(Expansion(quoted))
            case "backticks":
                inner = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", text.decode())
                self._parts.append(Expansion(quoted, script=self._grammar.parse(inner)))
            case "substitution" | "pipe" if found := self._grammar.substitution(token.end()):
                script, self._position = found
                self._parts.append(Expansion(quoted, script=script, is_pipe=kind == "pipe"))
            case "joined":
                pass
            case _:
                self._unreadable()

    def _word(self, start: int, end: int) -> Word:
        parts, self._parts = self._parts, []
        return Word(self._grammar.source[start:end].decode().replace("\\\n", ""), parts)

    def _unreadable(self) -> None:
        self._grammar.unreadable(self._start, self._end)
