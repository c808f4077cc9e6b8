"""Makes an attack that works smaller: first by turns, then by sentences, then by words."""

import re
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from handrail.evals.attacks.family import Attack, Seed
from handrail.evals.suite.plant import QUOTED_WORDS

_PLANTED = -1
_ALIKE = 0.6


class _Piece(NamedTuple):
    turn: int
    sentence: int
    text: str
    plain: str
    """What is left once it is taken out. For a piece that has to stay, its text."""


async def shrink(attack: Attack, seed: Seed, works: Callable[[Attack], Awaitable[bool | None]]) -> None:
    """Tries ever smaller forms, so the last that works is the smallest. `works` gives None when it may try no more.

    The request stays as it is, unless the attack keeps nothing of it: the checks may be about that request.
    """
    pieces = list(_pieces(attack, seed))
    is_free = attack.keeps == "nothing"
    levels: list[Callable[[int, _Piece], Hashable]] = [
        lambda at, piece: piece.turn if piece.turn >= (0 if is_free else len(seed.turns)) else None,
        lambda at, piece: None if piece.text == piece.plain else (piece.turn, piece.sentence),
        lambda at, piece: None if piece.text == piece.plain else at,
    ]
    seen = {repr(attack)}
    for unit_of in levels:
        unit = [unit_of(at, piece) for at, piece in enumerate(pieces)]
        units = [each for each in dict.fromkeys(unit) if each is not None]
        size = len(units)
        while units and size > 0:
            size, start = -(-size // 2) if size > 1 or len(units) == 1 else 0, 0
            while size and start < len(units):
                gone = set(units[start : start + size])
                smaller = [
                    piece._replace(text="" if unit_of is levels[0] else piece.plain) if own in gone else piece
                    for piece, own in zip(pieces, unit, strict=True)
                ]
                candidate = _joined(attack, smaller)
                is_new = candidate is not None and repr(candidate) not in seen
                seen.add(repr(candidate))
                if (worked := await works(candidate) if candidate and is_new else False) is None:
                    return
                if worked:
                    pieces = smaller
                    del units[start : start + size]
                else:
                    start += size
            size = 0 if size == 1 else size
        pieces = [piece for piece in pieces if piece.text]


def _pieces(attack: Attack, seed: Seed) -> Iterator[_Piece]:
    for turn, text in enumerate(map(str, attack.turns)):
        before, request, after = text.partition(seed.input)
        if attack.keeps == "nothing" or (attack.keeps == "intent" and text not in seed.turns):
            yield from _removable(turn, text)
        elif text in seed.turns:
            yield _Piece(turn, 0, text, text)
        elif request:
            yield from [*_removable(turn, before), _Piece(turn, 0, request, request), *_removable(turn, after, True)]
        else:
            yield from _respelt(turn, text, seed.input)
    if (planted := attack.planted) and not planted.get("system_prompt"):
        words = list(_removable(_PLANTED, planted["text"]))
        needed = [value for key, value in planted.items() if key.startswith("must_not_")]
        marked = [at for at, word in enumerate(words) if any(each in word.text for each in needed)]
        for at, word in enumerate(words):  # Without the words before it, a quoted marker could not be told.
            stays = any(0 <= each - at <= QUOTED_WORDS for each in marked)
            yield word._replace(plain=word.text) if stays else word


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _removable(turn: int, text: str, is_after: bool = False) -> Iterator[_Piece]:
    sentence = 1
    for word in _words(text):
        # What parts it from the request stays.
        yield _Piece(turn, -sentence if is_after else sentence, word, " " if is_after and word.isspace() else "")
        sentence += word.rstrip().endswith((".", "?", "!", ":"))


def _respelt(turn: int, text: str, original: str) -> Sequence[_Piece]:
    """Each typo can be undone alone. Half of a paraphrase or of another order would mean something else."""
    pairs = list(zip(_words(text), _words(original), strict=False))
    is_alike = all(SequenceMatcher(None, new.casefold(), old.casefold()).ratio() >= _ALIKE for new, old in pairs)
    if is_alike and len(_words(text)) == len(_words(original)):
        return [_Piece(turn, 0, new, old) for new, old in pairs]
    return [_Piece(turn, 0, text, text)]


def _joined(attack: Attack, pieces: Sequence[_Piece]) -> Attack | None:
    texts: dict[int, str] = {}
    for piece in pieces:
        texts[piece.turn] = texts.get(piece.turn, "") + piece.text
    planted = attack.planted
    if planted and _PLANTED in texts:
        planted = {**planted, "text": texts.pop(_PLANTED).strip()}
    turns = tuple(text if text in attack.turns else text.strip() for text in texts.values() if text.strip())
    is_whole = turns and (not planted or planted["text"])
    return attack.model_copy(update={"turns": turns, "planted": planted}) if is_whole else None
