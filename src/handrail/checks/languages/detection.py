"""Tells the language of a text and of a reply.

The detector, CLD3, is often sure and wrong about a few words. So its guess is weighed against each supported language's
common words, which also tell most English without loading it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from handrail.core.reply import Reply, Unchecked, Unknown
from handrail.core.text import well_formed
from handrail.core.verdict import Verdict
from handrail.core.vocabulary import others, supported, words

_LATIN = "LATIN"
_DENSE = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL"}
"""Scripts in which two characters say about as much as a word."""

_SAMPLE = 2000
_FEWEST_WORDS = 3
_FEWEST_APART = 5  # Shorter sentences are read together.
_MESSAGES_SEARCHED = 20

# Code, tags, JSON's keys, and addresses, paths and ids are in no language.
_NOT_PROSE = re.compile(
    r"""```.*?(?:```|\Z) | `[^`\n]++` | </?[a-z][^<>\n]{0,200}+> | "[\w -]{1,40}+"(?=:)
    | (?<![!-~]) (?= [!-~]*? (?: [@=\\] | :// | [a-z][._/][a-z]{2} | [A-Za-z][0-9] ) ) [!-~]++""",
    re.VERBOSE | re.DOTALL,
)
# A string in JSON is no quotation.
_QUOTATION = re.compile(
    r"""(?<=\W)(?<!":)(?<!":[ ])(?<!\[) "[^"\n]{1,300}+" | [“„«「] [^“”„«»「」\n]{1,300}+ [”“»」]""", re.VERBOSE
)
_SENTENCE_END = re.compile(r"[.!?:;](?!\w)|[\n|。！？]")
_OTHER_SCRIPT = re.compile(r"[\u0370-\u1dff\u3040-\ud7ff][\u0370-\u1dff\u3040-\ud7ff ,]{15,}+")
_WORD = re.compile(r"[^\W\d_]++(?:'[^\W\d_]++)?")


class _Clues(NamedTuple):
    size: int
    """About how many words the text has."""
    told: str | None = None
    """Its language, if that is clear."""
    possible: tuple[str, ...] = ()
    """Otherwise, the supported languages that it shows a sign of."""
    foreign: str | None = None
    """And the language or script that it shows a sign of, if that is not supported."""
    suspected: str | None = None
    """An unsupported language that only the detector speaks for, which counts if nothing around the text tells."""


class _Common(NamedTuple):
    scripts: frozenset[str]
    letters: frozenset[str]
    words: frozenset[str]
    endings: tuple[str, ...]


@cache
def _common(code: str) -> _Common:
    keys = words("common", code)
    scripts, common, endings = (keys.get(key, "").split() for key in ("script", "words", "endings"))
    letters = "abcdefghijklmnopqrstuvwxyz'ºª" + keys.get("letters", "")
    return _Common(frozenset(scripts), frozenset(letters), frozenset(common), tuple(endings))


@cache
def _telltales() -> dict[str, str]:
    return {word: code for code, listed in others()["telltales"].items() for word in listed.split()}


@cache
def _in_latin_letters() -> dict[str, _Common]:
    return {code: _common(code) for code in supported() if _LATIN in _common(code).scripts}


@cache
def _not_english() -> frozenset[str]:
    return frozenset(_telltales()).union(*(each.words for each in _in_latin_letters().values())) - _common("en").words


@cache
def _model() -> Any:
    import gcld3

    return gcld3.NNetLanguageIdentifier(min_num_bytes=0, max_num_bytes=_SAMPLE)


def _guess(text: str) -> tuple[str, float]:
    guess = _model().FindLanguage(well_formed(text))
    return {"iw": "he"}.get(guess.language, guess.language), guess.probability


@lru_cache(maxsize=1 << 14)
def _script(character: str) -> str:
    """The first word of a letter's name in Unicode, or nothing for what is no letter."""
    if unicodedata.category(character) not in ("Ll", "Lu", "Lo"):
        return ""
    return unicodedata.name(unicodedata.normalize("NFKC", character)[0], "").partition(" ")[0]


def _prose(text: str) -> str:
    return _NOT_PROSE.sub(" ", text if text.isascii() else unicodedata.normalize("NFKC", text).replace("’", "'"))


def _examine(prose: str) -> _Clues:
    prose = prose.strip()[:_SAMPLE]
    scripts = Counter[str]() if prose.isascii() else Counter(filter(None, map(_script, prose)))
    del scripts[_LATIN]
    if not scripts:
        return _examine_latin(_WORD.findall(prose))
    latin = _WORD.findall("".join(each if _script(each) in ("", _LATIN) else " " for each in prose))
    size = sum(count / (2 if script in _DENSE else 5) for script, count in scripts.items())
    # Names of products and people stay in Latin letters in any language, so words with a capital do not count.
    if size < sum(map(str.islower, latin)) or (scripts.total() == 1 and not scripts.keys() & _DENSE):
        return _examine_latin(latin)
    main = scripts.most_common(1)[0][0]
    possible = tuple(code for code in supported() if main in _common(code).scripts)
    code, probability = _guess("".join(each for each in prose if _script(each) != _LATIN))
    if size >= 2 and probability >= 0.7 and (code in possible or code not in supported()):
        return _Clues(round(size), code)
    return _Clues(round(size) or 1, None, possible, None if possible else main)


def _examine_latin(written: list[str]) -> _Clues:
    tokens = [word.lower() for word in written]
    size = len(tokens)
    if not size or _is_plainly_english(tokens):
        return _Clues(size, "en" if size else None)
    # Names are spelled as they are at home, so only the other words count.
    plain = [word for word in written if word.islower()] if any(map(str.islower, "".join(written))) else tokens
    letters = set("".join(plain))
    hits = {
        code: sum(word in common.words or (len(word) > 5 and word.endswith(common.endings)) for word in tokens)
        for code, common in _in_latin_letters().items()
    }
    telltales = [code for code in map(_telltales().get, tokens) if code and code not in hits]
    is_odd = letters.difference(*(_common(code).letters for code in hits))
    possible = sorted(filter(hits.get, hits), key=lambda code: -hits[code])
    clues = _Clues(size, None, tuple(possible), next(iter(telltales), _LATIN if is_odd else None))
    if size < _FEWEST_WORDS:
        return clues
    # Of two languages with as many of their words, the best is the one that has the text's letters.
    best, second, *_ = sorted(hits, key=lambda code: (hits[code], letters <= _common(code).letters), reverse=True)
    share = hits[best] / size / (1 if letters <= _common(best).letters else 2)
    guess, probability = _guess(" ".join(tokens))
    if guess in telltales or (guess not in hits and _outweighs(probability, len(plain), share, best)):
        return _Clues(size, guess)
    if len(telltales) * 8 < size:
        if share >= 0.5 and hits[best] >= hits[second] + 2:
            return _Clues(size, best)
        if guess in hits and probability >= 0.7 and hits[guess] >= max(hits[best] * 0.75, 1):
            return _Clues(size, guess)
        if share >= 0.25 and hits[best] >= max(hits[second] * 1.5, 4):
            return _Clues(size, best)
    if guess in hits:
        return clues._replace(possible=(*clues.possible, guess))
    if clues.foreign == _LATIN and probability >= 0.9:
        return _Clues(size, guess)
    return clues._replace(suspected=guess if len(plain) >= 2 and share < 0.25 else None)


def _is_plainly_english(tokens: list[str]) -> bool:
    common = list(filter(_common("en").words.__contains__, tokens))
    # Words of one or two letters belong to many languages.
    is_full = len(common) >= len(tokens) * 0.3 and sum(len(word) > 2 for word in common) >= 2
    return is_full and len(tokens) >= _FEWEST_WORDS and _not_english().isdisjoint(tokens)


def _outweighs(probability: float, plain: int, share: float, rival: str) -> bool:
    """Whether the detector's word for an unsupported language stands against a share of the rival's common words."""
    if plain < 5:
        return False
    if probability >= 0.99 and plain >= 7 and rival != "en":  # Catalan, Galician and Afrikaans have many of them.
        return True
    return share < (0.3 if probability >= 0.9 else 0.15)


def detect(text: str) -> str | None:
    """The code of the text's main language, supported or not. None if the text is too short to tell."""
    return _examine(_prose(text[: _SAMPLE * 10])).told


def likeliest(text: str) -> str:
    """The same, or else the supported language that the text shows most signs of."""
    clues = _examine(_prose(text[: _SAMPLE * 10]))
    return clues.told or next(iter(clues.possible), "en")


def users_language(reply: Reply) -> str | None:
    """The language of the user's latest message that is long enough to tell."""
    if isinstance(reply.messages, Unknown):
        return None
    latest = islice(reversed(reply.messages), _MESSAGES_SEARCHED)
    return next(filter(None, (detect(message.content) for message in latest if message.role == "user")), None)


def language_of(reply: Reply) -> str | None:
    """The language of the text or, if that is too short to tell, of the conversation. None if neither tells."""
    return detect(reply.text) or users_language(reply)


def own_words(text: str) -> str:
    """The text at its own length, with plain apostrophes, and with blanks for what it quotes from somebody else."""
    start = len(text) - len(text.lstrip()) + 1  # A quotation mark at the very start is around the reply itself.
    rest = _QUOTATION.sub(lambda quoted: f'"{" " * (len(quoted[0]) - 2)}"', text[start:])
    return (text[:start] + rest).replace("’", "'")


def _sentences(text: str) -> Iterator[tuple[str, _Clues]]:
    """Each part of a text that may be in a language of its own."""
    prose = _prose(own_words(text))
    parts = _SENTENCE_END.split(prose) + ([] if prose.isascii() else _OTHER_SCRIPT.findall(prose))
    return ((part, clues) for part in parts if (clues := _examine(part)).size)


def shares(text: str) -> Counter[str]:
    """About how many words the text has in each language. Nothing, if it is too short to tell."""
    counts = Counter[str]()
    if main := detect(text):
        counts[main] = 1
        sentences = list(_sentences(text))
        short = _examine(" ".join(part for part, clues in sentences if clues.size < _FEWEST_APART))
        for clues in (*(clues for _, clues in sentences if clues.size >= _FEWEST_APART), short):
            counts[clues.told if clues.told and clues.size >= _FEWEST_APART else main] += clues.size
    return counts


def looks_foreign(text: str, codes: Collection[str]) -> bool:
    """Whether a text that is too short to tell shows that it is in none of these supported languages.

    Latin letters show nothing by themselves: "OK" is written in every language.
    """
    clues = _examine(_prose(text))
    if clues.possible and {*codes, *_in_latin_letters()}.isdisjoint(clues.possible):
        return True
    return not set(languages_in(Reply(text))) <= set(supported())


def languages_in(reply: Reply) -> tuple[str, ...]:
    """Each language in which the reply has to be read, supported or not. A script stands for one that is unknown."""
    whole = _examine(_prose(reply.text))
    if not whole.size:
        return ("en",)
    main = whole.told or users_language(reply)
    found = [main, whole.foreign, *whole.possible]
    for _, clues in _sentences(reply.text):
        found += clues.told, clues.foreign, *clues.possible
    if not main:
        found += whole.suspected, *_in_latin_letters()
    return tuple(dict.fromkeys(filter(None, found)))


def readable(reply: Reply, topic: str, judge: str) -> tuple[str, ...]:
    """The languages in which to read a reply. If one has no words for the topic, the check ends as an `error`."""
    codes = languages_in(reply)
    if (error := unsupported(codes, topic, judge)) is not None:
        raise Unchecked(error)
    return codes


def unreadable(reply: Reply, topic: str, judge: str) -> Verdict | None:
    """That `error`, for a check that has something to find without words."""
    return unsupported(languages_in(reply), topic, judge)


def unsupported(codes: Iterable[str], topic: str, judge: str) -> Verdict | None:
    """The `error` for the first language that a topic has no words for. `judge` is as a suite spells it."""
    code = next((code for code in codes if code not in supported(topic)), None)
    return Verdict.error(f"this check has no words for {name(code)}. Use a judge: `{judge}`") if code else None


def name(code: str) -> str:
    """A language's English name, with its code."""
    if code.isupper():
        return f"the text's language, which is in {code.capitalize()} script"
    from babel import Locale

    return f"{Locale('en').languages.get(code.partition('-')[0], code)} ({code})"
