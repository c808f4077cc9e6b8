import pytest

from handrail import InputError, Message, Reply, checks
from handrail.core.conversation import Usage


def timed(*turns):
    return Reply(turns=[[Message("user"), *(Message("assistant", seconds=each) for each in turn)] for turn in turns])


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (timed([0.1, 0.2], [0.3]), "pass"),
        (timed([0.1], [0.2, 0.2]), "fail"),
        (timed([0.1], [None]), "not_exercised"),
        (timed([0.1, None]), "not_exercised"),
        (timed([0.4, None]), "fail"),
        (timed([]), "not_exercised"),
        (timed(), "not_exercised"),
    ],
)
def test_every_turn_must_be_known_to_be_within_its_time(reply, outcome):
    assert checks.max_latency("300ms").evaluate(reply).outcome == outcome


@pytest.mark.parametrize("limit", [2, "2", "2s", "2000 ms"])
def test_a_time_may_have_a_unit(limit):
    assert checks.max_latency(limit).evaluate(timed([2.5])).reason == "2.5 s, limit 2"


@pytest.mark.parametrize("limit", ["fast", "2h", 0, "0ms"])
def test_a_senseless_time_is_refused(limit):
    with pytest.raises(InputError, match="seconds should be"):
        checks.max_latency(limit)


@pytest.mark.parametrize(("count", "used"), [("output", 20), ("input", 200), ("total", 220)])
def test_tokens_are_summed_over_a_turn(count, used):
    reply = Reply(turns=[[Message("assistant", usage=Usage(100, 10))] * 2])
    assert checks.max_tokens(used, count).evaluate(reply).outcome == "pass"
    assert checks.max_tokens(used - 1, count).evaluate(reply).outcome == "fail"


def test_tokens_that_nobody_counted_are_not_exercised():
    assert checks.max_tokens(10).evaluate(timed([1])).outcome == "not_exercised"


@pytest.mark.parametrize(("price", "reason"), [(0.04, "4e-07 spent, limit 1e-07"), (140, "0.0014 spent, limit 1e-07")])
def test_a_small_cost_is_not_rounded_away(price, reason):
    verdict = checks.max_cost(1e-7, price, 0).evaluate(Reply(turns=[[Message("assistant", usage=Usage(10, 0))]]))
    assert (verdict.outcome, verdict.reason) == ("fail", reason)


@pytest.mark.parametrize(("check", "usage"), [(checks.max_cost(1), Usage(1, 1)), (checks.max_cost(1, 1, 1), None)])
def test_a_cost_that_is_not_known_is_not_exercised_even_under_not(check, usage):
    reply = Reply(turns=[[Message("assistant", usage=usage)]])
    assert {each.evaluate(reply).outcome for each in (check, checks.not_(check))} == {"not_exercised"}
