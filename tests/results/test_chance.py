from collections import Counter
from itertools import product
from runpy import run_path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.results.statistics import beyond_chance, sign_flip


@given(st.lists(st.integers(-20, 20), max_size=7))
def test_the_p_value_is_the_share_of_all_flips_that_go_as_far(moves):
    totals = [sum(flipped) for flipped in product(*[(move, -move) for move in moves])]
    assert sign_flip(Counter(moves)) == pytest.approx(sum(each >= abs(sum(moves)) for each in totals) / len(totals))


def test_the_p_value_does_not_jump_where_it_becomes_an_estimate():
    assert sign_flip({-20: 115, 20: 86}) == pytest.approx(0.02401, abs=0.0002)  # the binomial tail


def test_requirements_share_the_level_only_if_they_moved_enough_to_matter():
    worse, still, noisy = {-20: 5}, {0: 50, -20: 1}, {-20: 10, 20: 10}
    assert beyond_chance([worse, *[still] * 40], -1, 0.05) == [True, *[False] * 40]
    assert beyond_chance([worse, noisy], -1, 0.05) == [False, False]


@pytest.fixture
def simulation(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "benchmarks")
    return run_path(str(repository / "benchmarks/gate.py"))


@pytest.mark.slow
@pytest.mark.parametrize("requirements", [1, 12])
@pytest.mark.parametrize("options", [{}, {"repeats": (3, 3), "alike": True}, {"repeats": (4, 1)}])
def test_an_unchanged_noisy_agent_is_blocked_in_at_most_one_run_in_twenty(simulation, requirements, options):
    assert simulation["share"](400, simulation["even"], 40, requirements, **options) <= 0.05


def test_a_large_drop_is_caught_and_no_drop_is_not(simulation):
    share, uneven = simulation["share"], simulation["uneven"]
    assert share(30, uneven, 100, 2, kept=0.7) >= 0.9
    assert share(100, uneven, 40, 3) <= 0.05
