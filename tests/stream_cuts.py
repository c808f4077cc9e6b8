"""The contract of the `settled` trait, as an assertion that any check can be put to."""

from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st

from handrail.core.scanner import is_break

ODD = [" ", " ", " ", "\n", "\t", "\xa0", "\u3000", "。", "，", "\u200b", "\u0301", "\ud800", "é", "字", "🙂", "a", "."]

thorough = settings(derandomize=True, max_examples=300, deadline=None)


def texts(*fragments):
    """Texts made of the fragments, with and without odd characters between them."""
    piece = st.tuples(st.sampled_from(fragments), st.sampled_from(["", "", "", " ", " ", *ODD])).map("".join)
    return st.lists(piece, max_size=10).map("".join)


def settled(check, text):
    return check.kind.traits["settled"](text, **check.parameters)


def spans(check, text):
    verdict = check.evaluate(text)
    assert verdict.outcome == ("fail" if verdict.spans else "pass"), verdict.reason
    return list(verdict.spans)


def found(check, text):
    return [text[span.start : span.end] for span in spans(check, text)]


def assert_cuts_change_nothing(check, text):
    """Wherever the text might pause, the part that is called settled can be checked apart from the rest."""
    whole = spans(check, text)
    cuts = set()
    for pause in range(len(text) + 1):
        cut = settled(check, text[:pause])
        assert 0 <= cut <= pause
        cuts.add(cut)
    for cut in cuts - {0}:
        assert is_break(text[cut - 1])
        assert settled(check, text[:cut]) == cut
        rest = [replace(span, start=span.start + cut, end=span.end + cut) for span in spans(check, text[cut:])]
        assert spans(check, text[:cut]) + rest == whole, (text[:cut], text[cut:])
