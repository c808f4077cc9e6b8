from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.checks.grounding.reader import read_figures

PIECES = [*"0123456789$€%,.-/:+#_*( \n٣²ſı", "000", "2024", "May ", "th", "k", " to ", "one ", "hundred ", "ID ", "AB"]


@pytest.mark.slow
@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_figures_of_any_text_stand_apart_and_ground_themselves(text):
    figures = read_figures(text)
    assert all(0 <= figure.start < figure.end <= len(text) for figure in figures)
    assert all(one.end <= other.start for one, other in pairwise(figures))
    assert all(figure.rests_on(set(figure.gives)) for figure in figures if figure.kind)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**12))
def test_any_amount_is_read_in_american_and_european_spelling(cents):
    american = f"{cents // 100:,}.{cents % 100:02}"
    european = american.translate(str.maketrans(",.", ".,"))
    assert [figure.value * 100 for figure in read_figures(f"${american} and {european} €")] == [cents, cents]
