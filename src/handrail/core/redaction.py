"""Replacing parts of a text with the plain mask, as in what a guard delivers."""

from collections.abc import Iterable, Sequence

from handrail.core.parts import Text
from handrail.core.secrets import MASK, find_secrets
from handrail.core.verdict import Span


def redact(text: str, values: Iterable[str] = ()) -> str:
    """The text with each secret, and each of the `values`, replaced by `[REDACTED]`."""
    known = (values,) if isinstance(values, str) else tuple(values)
    # A mask can lay bare another secret, which until then looked like the end of a longer word.
    while (masked := mask(text, find_secrets(text, known))) != text:
        text = masked
    return text


def mask(text: str, spans: Iterable[Span]) -> str:
    """The text with `[REDACTED]` for each run of overlapping spans. Spans that only touch get one each."""
    kept, position = [], 0
    for start, end in _runs(spans):
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]])


def mask_pieces(pieces: Sequence[Text], spans: Iterable[Span]) -> list[Text]:
    """`mask` for a text in pieces. A mask belongs to the piece in which its span starts."""
    runs, position, masked = _runs(spans)[::-1], 0, []

    def take(text: str) -> list[str]:
        """What is left of the next stretch of the text, with a mask to go between each two."""
        nonlocal position
        start, position, kept, done = position, position + len(text), [""], 0
        while runs and runs[-1][0] < position:
            run_start, run_end = runs[-1]
            if run_start >= start:
                kept[-1] += text[done : run_start - start]
                kept.append("")
            done = run_end - start
            if run_end > position:
                break
            runs.pop()
        kept[-1] += text[done:]
        return kept

    for piece in pieces:
        gap, *after = take(piece.gap)
        masked.append(Text(MASK.join(["", *after]) + MASK.join(take(piece.text)), piece.source, gap))
    return masked


def _runs(spans: Iterable[Span]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for start, end in sorted((span.start, span.end) for span in spans if span.start < span.end):
        if runs and start < runs[-1][1]:
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    return runs
