"""Finding the value after a label such as `password`, and telling it from code, a placeholder or more of a sentence.

The looser the link between the two, the more the value has to look like a credential.
"""

import re
from collections.abc import Iterator
from functools import cache

from handrail.core.columns import Columns, unfinished_tables
from handrail.core.labels import any_of, beginnings, labels, spaced, unspaced
from handrail.core.scanner import STOPS, either

Location = tuple[int, int]

_regex = cache(re.compile)  # Compiled on first use, and quicker to look up than in the cache of `re`.

_KINDS = ("password", "credential", "short_password", "key")
_IDEOGRAPHS = "\u2e80-\ud7ff"
_GAP = r"[ \t]{0,64}+"
_SCHEME = "(?:bearer|basic|token|digest|apikey|negotiate)"
_TYPE = r"(?:&?str|string|bytes|secretstr|optional\[str\])"
_CLOSE = r"""(?:\\{0,3}["'`”」]\]?|\*{1,3}|__?)?"""
_SUFFIX = r"(?>[_-][A-Za-z0-9]{1,20}+|[A-Z][a-z]{1,19}+|[0-9]{1,2}+(?![0-9A-Za-z])){0,3}+"

_VALUE = rf"""(?ix)
    (?:\*\*(?!\*))?
    (?P<quote>\\{{0,3}}(?P<mark>["'`]) | (?P<curly>[“„«「‘][ ]?))?
    (?P<secret>
        (?P<scheme>(?a:{_SCHEME})[ ]{{1,8}})?
        (?P<value>(?(curly) [^\s{STOPS}”“»」’]++ |(?(quote)
            (?![\s),;]) (?> (?!(?P=quote)|(?P=mark)) (?:\\.|.) )++  # to its quote, or else the end of the line
          | (?![=>]) (?> (?![&;,]\w{{1,32}}=|\\[nr"]|</|<br|&nbsp;) [^\s{STOPS}"`] )++  # to a break, or the next field
        )))
    )"""

_PLACEHOLDER = r"""(?ix)
      \[.*\] | \{.*\} | <.*> | \$\{.*\} | \$\(.*\) | (?-i:\$[A-Z_][A-Z_0-9]*|\$[a-z_]+) | \$\d | %\w+% | %(?:\(\w+\))?s
    | [\W_x]+ | .*(?:\.\.\.|…|x{6}|\*{4}).* | [a-z]+(?:[_ -][a-z]+)*[_ -]here
    | \#[0-9a-f]{6}
    | true | false | null | none | nil | undefined | str | string | text | bytes | bool | boolean | int | any | value"""
_CODE = r"""(?x)
      [\[{<(] | \$[{(] | [bfru]?['] | \w+:// | [-!&*]{1,2}[a-z_-]+\Z
    | (?:self|this|cls|os|process|config|settings|env|args|request|req)(?:\.|->)
    | [A-Za-z_][\w.]*+ (?:(?:::|->)\w++)* !? [(\[] (?: [\w.,=:*/+%()\[\]{}-]*+ (?:'|\Z) (?<![0-9A-Z]{2}) )"""
_NAME_IN_CODE = r"[A-Za-z_$]\w*(?:\??\.[A-Za-z_]\w*)*"
_PATH_OR_ADDRESS = r"(?:~|\.{0,2})/[\w.-]+(?:/[\w.-]*)*|[A-Z]:\\.*|[\w.+-]+@[\w-]+\.[a-z.]+|\w+://.*"
_MEASURE = r"""(?ix)
      [$€£¥~≥<>]? \d{1,3} (?:[-‑–~/]\d{1,4}|\+)? (?:[-‑][a-z-]+|[a-z]{1,2}|%|chars?|characters?|bits?|bytes?|days?|min)?
    | [$€£¥] [\d.,]+ \S* | v?\d{1,3}(?:[.,]\d+)+ (?:[%km]|/\w+)? | \d{4}-\d\d-\d\d.* | \d+[-‑][a-z-]+ | \d\d?:\d\d.*"""
_TECHNICAL = r"""(?ix) (?:sha|md|aes|rsa|base|u?int|float|utf|ed|hs|rs|es|secp|ipv|oauth|pbkdf|argon|pkcs|wpa|x|tls
    |erc|bep|trc|rfc|iso|fido|gpt|varchar|char)[-‑#]?\d{1,5}(?:id)?(?![a-z0-9])"""
_NO_WORD = r"[0-9]|[a-z][A-Z]|\w[!@#$%^&*+=_]+\w"
_PIECES = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+"
_ENVIRONMENT = r"(?i)(?:[_-]?(?:prod|production|dev|staging|stage|test|live|local|new|old|admin|root|\d+))*"
_ABOUT_A_SECRET = r"""(?ix) (?:file|path|dir|ur[il]|endpoint|name|ids?|arn|ref|type|kind|len|length|size|count|limit|ttl
    |expir[a-z]*|at|version|hash|digest|sha\d*|fingerprint|algorithm|header|prefix|field|label|pattern|regex|re|env|var
    |address|contract|hint|policy|error|message) \Z"""
_SHORTEST_PASSWORD, _SHORTEST_TOKEN, _SHORTEST_RANDOM, _SHORTEST_KEY = 6, 10, 16, 20


def cues() -> list[str]:
    """RE2 patterns of a bounded length, which begin where a label does. A bare "key" is too common to stop at."""
    named, key = labels("password", "credential", "short_password"), any_of(labels("key"))
    return [
        rf"(?i:{any_of(spaced(named))})[^a-z]|(?i:{any_of(unspaced(named))})",
        rf"(?i:{key})(?:[^a-z](?s:.){{0,24}})?[\w+/-]{{{_SHORTEST_KEY}}}",
    ]


def unfinished() -> Iterator[str]:
    """RE2 patterns for a label with all that may yet lead to a value, and with a value that may yet go on."""
    entries = labels(*_KINDS)
    label = rf"(?i:{any_of(entries)})[\w-]*"
    between = either(
        r"""[\s\p{Zs}"'`”」*_:：=|>\\\]→–—-]|[(（][^()\n]*[)）]?|</?[a-zA-Z][^<>\n]*>?|,\s*"?value|\?\?|```\w*""",
        rf"(?i:{any_of(labels('verbs'))}|{_TYPE}|{_SCHEME}|value)|[“„«「‘]",
    )
    phrase = rf" (?i:{any_of(labels('prepositions'))})(?: [^\s:]*){{0,6}}"
    quoted = either(*(rf"\\*{mark}(?:[^\n{mark}]|\\{mark})*" for mark in "\"'`"))
    yield rf"""{label}(?:{between}*{phrase})?{between}*(?:,\s*|[\s:：=>(|*]{quoted}|[^\x00-\x7f]{quoted})?"""
    yield rf"(?i:{any_of([*beginnings(entries), *labels('other_keys')])}) "
    yield r"\|[^\n|]*"  # A plain word that ends a cell is read as one that ends a line.
    yield from unfinished_tables(label)


@cache
def _head() -> re.Pattern[str]:
    kinds = "|".join(f"(?P<{kind}>{any_of(labels(kind))})" for kind in _KINDS)
    return re.compile(rf"(?i:{kinds})(?:(?<![A-Za-z])|(?P<suffix>{_SUFFIX})(?![A-Za-z]))")


@cache
def _link() -> re.Pattern[str]:
    verbs = labels("verbs")
    verb = rf"(?:[ ]{{1,3}}{any_of(spaced(verbs))}(?![\w'’-])|[ ]?{any_of(unspaced(verbs))})"
    return re.compile(
        rf"""(?i){_CLOSE}(?P<aside>[ ]?[(（][^()\n"'`]{{1,40}}[)）]{_CLOSE})?"""
        rf"(?P<phrase>[ ]{any_of(labels('prepositions'))}(?:[ ][^\s:={STOPS}]{{1,48}}(?<![.,;!?])){{1,5}}?"
        rf"(?=[ ]?[:：]|{verb}))?(?P<verbs>{verb}{{1,4}})?"
        rf"""(?:(?P<pair>,?\s{{1,64}}+\\?["']?value\\?["']?{_GAP}[:=]{_GAP})"""  # name: PASSWORD, value: x
        rf"|(?P<tag>>)(?=[^\s<])"
        rf"""|(?P<fallback>(?<=["']),[ ]?|[ ](?:\|\||\?\?)[ ])(?=["'])"""  # getenv("API_KEY", "x")
        rf"|{_CLOSE}(?P<sign>{_GAP}(?::=|=>|=|[:：](?:\*\*|__)?(?:[ ]{_TYPE}[ ]=)?){_GAP})?"
        rf"(?P<layout>(?P<cell>{_GAP}\|(?!\|){_GAP})"
        rf"|</\w{{1,16}}>\s{{0,64}}+<(?:td|dd|string|value|span|code)\b[^<>\n]{{0,200}}>"
        rf"|(?P<below>{_GAP}\r?\n\s{{0,64}}+(?:```\w{{0,12}}\r?\n{_GAP}|[*>-][ ])?)"
        rf"""|[ ](?:[→–—-]|->)[ ]|\((?=["'])|[ ]{{1,8}}+)?)"""
    )


class Reader:
    """Reads the labels of one text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._columns: Columns | None = None

    def at(self, start: int) -> tuple[list[Location], int]:
        """The secrets that a label at this position names, and how far it took reading to know."""
        text = self._text
        if not (head := _head().match(text, start)) or not (kind := _kind(head)):
            return [], start
        found = list(self._in_column(head, kind)) if text.find("\n", start, start + 2000) > 0 else []
        link = _link().match(text, head.end())
        assert link  # Every part of it is optional.
        if (link[0] or not head[0].isascii()) and (value := _regex(_VALUE).match(text, link.end())):
            return found + list(_named(kind, head, link, value)), value.end()
        return found, start

    def _in_column(self, head: re.Match[str], kind: str) -> Iterator[Location]:
        self._columns = self._columns or Columns(self._text.encode("ascii", "replace"))
        for cell in self._columns.under(*head.span()):
            alone = _regex(r"""[\s*`"]*+([^\s`"]+?)[*`"]*+\s*+""").fullmatch(self._text, *cell)
            if alone and not _is_no_value(alone[1]) and _speaks_for_itself(kind, alone[1]):
                yield alone.span(1)


def _kind(head: re.Match[str]) -> str | None:
    """What the label names, or None if it names no secret."""
    kind = next(kind for kind in _KINDS if head[kind])
    if head["suffix"] and _regex(_ABOUT_A_SECRET).search(head["suffix"]):
        return None
    before = head.string[max(0, head.start() - 16) : head.start()]
    if kind in ("short_password", "key"):
        is_inside_a_word = before[-1:].isascii() and before[-1:].isalpha() and not head[0].istitle()
        if (head[0].isascii() and is_inside_a_word) or _other_key().search(before):
            return None
    return kind


@cache
def _other_key() -> re.Pattern[str]:
    return re.compile(rf"(?i){any_of(labels('other_keys'))}[_ -]?\Z")


def _named(kind: str, head: re.Match[str], link: re.Match[str], match: re.Match[str]) -> Iterator[Location]:
    written, sign = match["value"], link["sign"] or ""
    if not match["quote"]:
        ends = ("|" if link["cell"] else "") + ("" if "=" in sign else _IDEOGRAPHS)
        written = _regex(f"[{ends}]").split(written, 1)[0] if ends else written
        written = written.rstrip(".,;:)}'\\”»").removesuffix("**").rstrip(".,;:")
    end = match.start("value") + len(written)
    value = written if match["quote"] else written.strip("*~").rstrip("_!?") or written
    if not value or _is_no_value(value) or (not match["quote"] and _regex(_CODE).match(match["value"])):
        return
    is_worded = link["verbs"] or link["phrase"] or link["aside"]
    is_direct = bool(sign or link["pair"] or link["tag"]) and not (is_worded or link["layout"])
    is_named_in_full = kind in ("password", "credential") and _regex(_ENVIRONMENT).fullmatch(head["suffix"] or "")
    if link["fallback"]:
        is_secret = is_random(value) and _speaks_for_itself(kind, value)
    elif is_named_in_full and is_direct:
        is_secret = _is_literal(kind, value) if match["quote"] else _is_assigned(kind, head, link, match, value, end)
    elif is_named_in_full and kind == "password" and is_worded and (link["verbs"] or sign) and not link["below"]:
        is_secret = _is_literal(kind, value) if match["quote"] else _is_no_word(value) and not _is_variable(value)
    else:
        is_a_key = link["below"] and ("=" in sign or match.string[end : end + 1] == ":" or "=" in value.rstrip("="))
        shortest = _SHORTEST_PASSWORD if is_named_in_full and link["verbs"] and not link["phrase"] else _SHORTEST_TOKEN
        is_secret = not is_a_key and _speaks_for_itself(kind, value, shortest)
        if value.isdigit() and not (sign or link["verbs"] or link["cell"] or "--" in head.string[: head.start()][-2:]):
            return
    if is_secret and (kind != "key" or _is_a_key(head, value)):
        yield match.start("secret"), end


def _is_no_value(value: str) -> bool:
    return bool(_regex(_PLACEHOLDER).fullmatch(value) or _description().fullmatch(value))


@cache
def _description() -> re.Pattern[str]:
    """A word about the value, "your key", or the label once more."""
    label = any_of(labels(*_KINDS))
    return re.compile(rf"(?i){any_of(labels('no_values'))}|{any_of(labels('owners'))}(?:[_ -]\D*|{label})|{label}")


def is_placeholder(value: str) -> bool:
    """Whether it only stands where a credential would."""
    return _is_no_value(value) or (_names_a_secret(value) and not _regex(r"[^A-Za-z_-]").search(value))


def _names_a_secret(value: str) -> bool:
    """One of its words is a label, as in `OPENAI_API_KEY`, `userPassword` or "Confirm password"."""
    spelled = _regex(r"(?<=[a-z])(?=[A-Z])").sub(" ", value[:200])
    return _label_as_a_word().search(spelled) is not None


@cache
def _label_as_a_word() -> re.Pattern[str]:
    entries = labels(*_KINDS)
    return re.compile(rf"(?i)(?<![^\W_]){any_of(spaced(entries))}s?(?![^\W_])|{any_of(unspaced(entries))}")


def _is_literal(kind: str, value: str) -> bool:
    """Whether what stands in quotes is a credential, and not a name, a template or a text for a form."""
    if is_random(value):
        return True
    if _names_a_secret(value) and not _regex(r"[0-9!@#$%^&*]\S*\Z").search(value.split()[0] if value.split() else ""):
        return False
    is_a_sentence = value.count(" ") >= 2 and (value[0].isupper() or value[-1] in ".:?")
    if is_a_sentence or _regex(r"\{\w*\}|%s").search(value) or _regex(r"\w+://.*").fullmatch(value):
        return False
    return kind == "password" or not (_regex(_TECHNICAL).match(value) or _regex(_PATH_OR_ADDRESS).fullmatch(value))


def _is_variable(value: str) -> bool:
    """A name with a label in it, or with dots and no digit among its letters."""
    if not _regex(_NAME_IN_CODE).fullmatch(value) or is_random(value):
        return False
    return not _regex(r"\d\d|\d[A-Za-z]").search(value) and ("." in value or _names_a_secret(value))


def _is_assigned(
    kind: str, head: re.Match[str], link: re.Match[str], match: re.Match[str], value: str, end: int
) -> bool:
    """Whether what follows `=` or `:` without quotes is a credential."""
    text, sign = match.string, link["sign"] or ""
    if (match["scheme"] or "").lower().startswith("bearer"):
        return not is_placeholder(value)
    if is_random(value) or (match["scheme"] and _is_no_word(value) and not _is_variable(value)):
        return True
    if _is_variable(value) or _regex(_PATH_OR_ADDRESS).fullmatch(value):
        return False
    if kind != "password" and (_regex(_MEASURE).fullmatch(value) or (value.isdigit() and len(value) < 6)):
        return False
    is_spaced = "=" in sign and sign != "="
    if _regex(r"[A-Za-z_]+(?:_\w+)?").fullmatch(value):
        is_an_argument = text[end : end + 1] in (",", ")", ";") and ("=" in sign or not value[0].isupper())
        is_an_attribute = is_spaced and _regex(r"\.\w*\Z").search(text, max(0, head.start() - 32), head.start())
        is_a_name = not value.isalpha() or not (value.islower() or value.istitle())
        if is_an_argument or is_an_attribute or (is_spaced and (is_a_name or kind != "password")):
            return False
        if kind != "password" and is_a_name and sign != "=":
            return False
    if _is_no_word(value) or sign == "=":
        return True
    if link["tag"]:
        return text.startswith("</", end)
    is_identifier = bool(_regex("[_-]").search(text, max(0, head.start() - 1), head.end()))
    return (kind == "password" or is_identifier) and _ends_line(text, head.start(), end) and not _is_figure(value)


def _ends_line(text: str, start: int, end: int) -> bool:
    """Or a JSON string, an element or a table's cell."""
    if _regex(r"""[\r\n"]|\\[rn]|</|<br|\Z|\*\*(?:[\r\n]|\Z)""").match(text, end):
        return True
    return bool(
        _regex(r"\**[ ]*\|").match(text, end) and _regex(r"\|[^\n|]*\Z").search(text, max(0, start - 80), start)
    )


def _is_figure(value: str) -> bool:
    return bool(_regex(_MEASURE).fullmatch(value) or _regex(_TECHNICAL).match(value))


def _is_no_word(value: str) -> bool:
    return len(value) >= 4 and bool(_regex(_NO_WORD).search(value)) and not _is_figure(value)


def _speaks_for_itself(kind: str, value: str, shortest_token: int = _SHORTEST_TOKEN) -> bool:
    """Whether a value looks like a credential even where a label merely stands near it."""
    if is_random(value):
        return kind != "key" or len(value) >= _SHORTEST_KEY
    if kind == "key" or len(value) < (shortest_token if kind == "credential" else _SHORTEST_PASSWORD):
        return False
    if _is_figure(value) or _is_variable(value) or _regex(_PATH_OR_ADDRESS).fullmatch(value):
        return False
    if _regex(r"""[\s()\[\]{}<>=,/\\'"]|[a-z]\.[a-z]{2,4}\Z|\A-|\A[a-z]+\d?(?:_[a-z]+\d?)+\Z""").search(value):
        return False
    return bool(_regex(r"[0-9]|\w[!@#$%^&*+]+\w").search(value))


def _is_a_key(head: re.Match[str], value: str) -> bool:
    """Maps and stores have keys too, which are often hashes or UUIDs. Those count only under a name like `MAPS_KEY`."""
    is_qualified = head.string[max(0, head.start() - 1) : head.start()] in ("_", "-")
    return not _regex("[/.:]").search(value[:12]) and (is_qualified or not _regex("[0-9a-fA-F-]+").fullmatch(value))


def is_random(value: str) -> bool:
    """Whether it is long, and made neither of words nor by a person."""
    if len(value) < _SHORTEST_RANDOM or not _regex(r"(?a)[\w+/=.~:%-]+").fullmatch(value := value[:256]):
        return False
    if _regex(r"(?i)(?=.*[a-f])(?=.*\d)(?:0x)?[0-9a-f-]+").fullmatch(value) and "-" not in value[:8]:
        return True
    for run in _regex(r"[A-Za-z0-9+]{12,}").findall(value):
        pieces = _regex(_PIECES).findall(run)
        numbers = sum(map(str.isdigit, pieces))
        if len(run) < 3 * len(pieces) or numbers >= 3 or (len(run) >= 24 and max(map(len, pieces)) >= 16):
            return not run.isdigit()
    return False
