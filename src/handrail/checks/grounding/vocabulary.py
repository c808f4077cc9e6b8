"""The words for figures in a language, from its `figures.toml` and from Babel, and the choice of one for a text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from typing import Any

from handrail.checks.grounding.currencies import CODES
from handrail.checks.grounding.figure import EDGE_BEFORE
from handrail.checks.languages import supported, words
from handrail.checks.patterns import compiled

TOPIC = "figures"
_TABLES = ("months", "scales", "money_scales", "currencies", "periods")
_COMPOUNDED = ("money", "names")
_CUE_REACH = 60
_DENSE = "\u2e80"
"""From here on come the scripts in which a word may touch the next."""
_LATIN_END = "\u0250"
WORD = re.compile(r"[^\W\d_]++")


def key(word: str) -> str:
    """The same for all the spellings that a pattern for the word matches."""
    return word.casefold().replace("ı", "i").replace("\u0307", "")


def _listed(text: str) -> list[str]:
    """Each word, and each as it is typed without accents."""
    found = [word.replace("_", " ") for word in text.split()]
    return found if text.isascii() else [*found, *filter(None, map(_unaccented, found))]


def _unaccented(word: str) -> str:
    plain = "".join(each for each in unicodedata.normalize("NFD", word) if not unicodedata.combining(each))
    return plain if plain != word and plain.isascii() and len(word) > 2 else ""


def _table(lists: Mapping[str, str]) -> dict[str, str]:
    return {word: meaning for meaning, listed in lists.items() for word in _listed(listed)}


def _data(code: str) -> Mapping[str, Any]:
    return words(TOPIC, code) if code in supported(TOPIC) else {}


@cache
def _locale(code: str) -> Any:
    """Babel's data, for any language that it knows but English."""
    if code == "en" or code.isupper():
        return None
    from babel import Locale, localedata

    return Locale(language) if localedata.exists(language := code.partition("-")[0]) else None


@cache
def _tables(code: str) -> dict[str, dict[str, str]]:
    """For each table, what each word means."""
    data = _data(code)
    months = {str(number): names.replace("/", " ") for number, names in enumerate(data.get("months", "").split(), 1)}
    tables = {name: _table(months if name == "months" else data.get(name, {})) for name in _TABLES}
    if locale := _locale(code):
        for name, word, meaning in _in_locale(locale):
            for spelling in _listed("_".join(word.split())):
                tables[name].setdefault(spelling.lower(), meaning)
    return tables


def _in_locale(locale: Any) -> Iterable[tuple[str, str, str]]:
    from babel.numbers import get_currency_name

    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            for number, name in locale.months[context][width].items():
                if name[0].isalpha() and name < _DENSE:
                    yield "months", name.rstrip("."), str(number)
    for code in CODES:
        for count in (None, 1, 2, 5):
            if (name := get_currency_name(code, count, locale)) != code:
                yield "currencies", name, code
    for width in ("long", "short"):
        for sizes in locale.compact_decimal_formats[width].values():
            for size, layout in sizes.items():
                word = layout.pattern.replace("'", "").strip("0 \u00a0")
                if word and "0" in layout.pattern and len(word.split()) == 1 and (len(word) > 2 or word >= _DENSE):
                    scale = str(int(size) // 10 ** (layout.pattern.count("0") - 1))
                    yield from (("scales", word, scale), ("scales", word.rstrip("."), scale))


def _either(listed: Iterable[str], *, start: bool = False, compounds: bool = False) -> str:
    """A pattern for any of the words, that ends where a word does. With `start`, it also starts where one does."""
    groups: dict[tuple[str, str], list[str]] = {}
    for word in sorted(set(listed), key=lambda word: (-len(word), word)):
        before = _edge(word[0], "(?<!") if start and not (compounds and len(word) > 4) else ""
        groups.setdefault((before, _edge(word[-1], "(?!")), []).append(re.escape(word))
    # "Mio." has to be tried before "Mio", and "us dollars" is in the group of "dollars".
    ordered = sorted(groups.items(), key=lambda group: (bool(group[0][1]), group[0]))
    return f"(?:{'|'.join(f'''{before}(?:{'|'.join(each)}){after}''' for (before, after), each in ordered) or '(?!)'})"


def _edge(character: str, look: str) -> str:
    if not character.isalpha() or character >= _DENSE or character in "ºª":
        return ""
    return look + ("[a-zà-öø-ɏ])" if character < _LATIN_END else r"[^\W\d_])")


class Vocabulary:
    """The words of a text's language, then those of others that it mixes in, and last those of English.

    In its patterns, `@name` stands for any word of a list or a table, and `@^name` for one that starts a word too.
    """

    def __init__(self, codes: tuple[str, ...]) -> None:
        self.codes = codes
        self.own: Mapping[str, Any] = _data(codes[0]).get("own", {})
        self._all = tuple(dict.fromkeys([*codes, "en"]))
        self._patterns: dict[str, re.Pattern[str]] = {}
        self._cues: dict[str, re.Pattern[str]] = {}
        self._tables = {
            name: {word: meaning for code in reversed(self._all) for word, meaning in _tables(code)[name].items()}
            for name in _TABLES
        }
        for name in ("parts", "numerals"):
            self._tables[name] = {word: value for own in self.owns for word, value in _table(own.get(name, {})).items()}
        self._tables["eras"] = {era: str(year) for era, year in self.own.get("eras", {}).items()}
        self._meanings = {name: {key(word): it for word, it in table.items()} for name, table in self._tables.items()}

        locale = _locale(codes[0])
        self.decimal_mark = "," if locale and locale.number_symbols["latn"]["decimal"] == "," else "."
        self.sign_first = not locale or locale.currency_formats["standard"].pattern.startswith("¤")
        date = locale.date_formats["short"].pattern if locale else "Md"
        self.day_first = date.find("d") < date.find("M")
        self.year_first = date.startswith("y")

    @property
    def owns(self) -> list[Mapping[str, Any]]:
        return [_data(code).get("own", {}) for code in self.codes]

    def meaning(self, table: str, word: str) -> str | None:
        return self._meanings[table].get(key(word))

    def value(self, table: str, word: str) -> Decimal:
        return Decimal(self._meanings[table][key(word)])

    def listed(self, name: str) -> list[str]:
        if name in self._tables:
            return [*self._tables[name]]
        holders = [*self.owns, *map(_data, self._all)]
        return [word for holder in holders for word in _listed(holder.get(name, ""))]

    @cached_property
    def known(self) -> frozenset[str]:
        """The words that it expects after a number."""
        return frozenset(key(word) for name in (*_TABLES, "connectives", "percent") for word in self.listed(name))

    def pattern(self, template: str) -> re.Pattern[str]:
        if (pattern := self._patterns.get(template)) is None:
            pattern = self._patterns[template] = compiled(re.sub(r"@(\^?)([a-z_]+)", self._filled, template))
        return pattern

    def cued(self, cue: str, text: str, start: int, reach: int = _CUE_REACH) -> re.Match[str] | None:
        """The cue, if it stands right before `start`."""
        if (pattern := self._cues.get(cue)) is None:
            pattern = self._cues[cue] = self.pattern(rf"(?:{cue})\Z")
        return pattern.search(text, max(0, start - reach), start)

    def _filled(self, found: re.Match[str]) -> str:
        start, name = found.groups()
        if name in words(TOPIC, "en")["patterns"]:
            patterns = {code: _data(code).get("patterns", {}).get(name) for code in self._all}
            # A word's edge is not where a pattern for Chinese or Korean starts.
            edges = {code: EDGE_BEFORE if start and not _is_dense(code) else "" for code in patterns}
            return f"(?:{'|'.join(f'{edges[code]}(?:{each})' for code, each in patterns.items() if each)})"
        return _either(self.listed(name), start=bool(start), compounds=name in _COMPOUNDED and "compounds" in self.own)


def _is_dense(code: str) -> bool:
    return "numerals" in _data(code).get("own", {})


@lru_cache(maxsize=64)
def vocabulary(*codes: str) -> Vocabulary:
    return Vocabulary(codes)


_AFTER_A_NUMBER = re.compile(r"\d\.?[ -]?(?:de )?([^\W\d_]++)(?: ([^\W\d_]++))?")
_MAYBE_A_MONTH = re.compile(r"(?<![\d.,])\d\d?(?:\.|º|er)? (?:de )?([^\W\d_]{3,}+)\.?(?:(?: de)? \d{4}|(?! ?\w))")
_NO_PROSE = re.compile(r'"[\w -]{1,40}+" ?:|(?<![a-zA-Z])[a-zA-Z]++_\w++|\b[A-Z]{2,}+\b')
_SAMPLE = 2000


def vocabulary_for(text: str, told: str | None, usual: str, others: Sequence[str] = ()) -> Vocabulary:
    """The vocabulary to read a text with.

    Args:
        text: A reply or a source.
        told: Its language, if it is long enough to tell.
        usual: The conversation's language, which holds unless the text has more words of another.
        others: Languages that parts of it may be in.
    """
    main = told or _likeliest(_NO_PROSE.sub(" ", text[:_SAMPLE]), usual)
    others = [code for code in (others if told else supported(TOPIC)) if code != main and code in supported(TOPIC)]
    if not others:
        return vocabulary(main)
    known = vocabulary(main).known
    after = [(key(found[1]), key(found[2] or "")) for found in _AFTER_A_NUMBER.finditer(text)]
    units = {each for word, second in after if word not in known for each in (word, f"{word} {second}")}
    months = {key(word) for word in _MAYBE_A_MONTH.findall(text)} - known
    mixed = []
    for code in others if units else ():
        found = units & _units(code)
        found |= {word[:end] for word in units if word >= _DENSE for end in (1, 2, 3)} & _units(code)
        found |= {word for word in months if word not in words("common", "en")["words"] and _is_month(word, code)}
        if found:
            mixed.append(code)
            units, months = units - found, months - found
    return vocabulary(main, *mixed[:2])


def with_a_unit_in(text: str, codes: Sequence[str]) -> Iterator[Vocabulary]:
    """The vocabulary of each of these languages that has one of the text's words as a unit."""
    said = {key(word) for word in WORD.findall(text[:_SAMPLE])}
    for code in (code for code in codes if code in supported(TOPIC)):
        currencies = [*_tables(code)["currencies"], *_tables("en")["currencies"]]  # Each language reads English's too.
        if _is_dense(code) or not said.isdisjoint([*_units(code), *map(key, currencies)]):
            yield vocabulary(code)


def _is_month(word: str, code: str) -> bool:
    return word in _tables(code)["months"] and word not in _data(code).get("months_that_are_words", "").split()


@cache
def _units(code: str) -> frozenset[str]:
    """Words after a number that show a language, and are too long to be another's by chance."""
    data = _data(code)
    lists = [*data.get("currencies", {}).values(), *(data.get(name, "") for name in ("percent", "month_marks"))]
    scales = _tables(code)["scales"] if _is_dense(code) else ()
    return frozenset(word for word in [*_listed(" ".join(lists)), *scales] if len(word) > 4 or word >= _DENSE)


def _likeliest(prose: str, usual: str) -> str:
    """The language of a text that is too short for the detector: "Gebühr: 1.500 €"."""
    tokens = {key(word) for word in WORD.findall(prose)}
    if not tokens:
        return usual
    pieces = {
        word[at : at + size] for word in tokens if max(word) >= _DENSE for size in (1, 2, 3) for at in range(len(word))
    }

    def score(code: str) -> int:
        return len((tokens | pieces) & _telling(code))

    if usual in supported(TOPIC) and 2 * score(usual) >= len(tokens) and not pieces:
        return usual
    best = max(supported(TOPIC), key=score)
    # One word is chance among the many names in a record.
    needed = max(score(usual) + 1 if usual in supported(TOPIC) else 2, 0 if pieces else len(tokens) / 5)
    return best if score(best) >= needed else usual


@cache
def _telling(code: str) -> frozenset[str]:
    data = _data(code)
    lists = [data.get(name, "") for name in ("money", "links", "percent", "month_marks", "before_date")]
    lists += [each for name in ("currencies", "periods", "scales") for each in data.get(name, {}).values()]
    shared = {word for word in ("total", "euro", "euros", "dollar", "dollars") if code != "en"}
    return frozenset(map(key, _listed(" ".join([*lists, words("common", code).get("words", "")])))) - shared
