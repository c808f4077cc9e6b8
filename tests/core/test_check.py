import asyncio
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import PositiveInt

from handrail import InputError, Outcome, Reply, Verdict, check, checks
from handrail.core.check import read_check
from handrail.core.executor import execute_within
from handrail.core.reply import NO_HISTORY
from handrail.core.verdict import worst


@check
def gives(reply, outcome: Outcome):
    return Verdict(outcome, "as told")


@check
def short(reply: Reply, limit: PositiveInt = 3) -> Verdict:
    return Verdict.of(len(reply.words) <= limit, f"{len(reply.words)} words")


outcomes = st.sampled_from(Outcome)
leaves = st.one_of(
    outcomes.map(gives),
    st.sampled_from(["a", "ab"]).map(checks.contains),
    st.just(checks.tool_called("search")),
    st.integers(1, 3).map(checks.max_words),
)
any_check = st.recursive(
    leaves, lambda inner: inner.map(checks.not_) | st.lists(inner, min_size=1, max_size=3).map(checks.any_of)
)


@given(any_check, st.text("ab ", max_size=8))
def test_a_check_and_its_negation_never_both_pass_and_unknowns_survive(each, text):
    pair = {each.evaluate(text).outcome, checks.not_(each).evaluate(text).outcome}
    assert pair in ({"pass", "fail"}, {"error"}, {"not_exercised"})


@pytest.mark.parametrize(
    ("parts", "expected"),
    [("fail pass", "pass"), ("error pass", "pass"), ("fail fail", "fail"), ("fail error", "error")],
)
def test_any_of_fails_only_when_every_part_is_known_to_fail(parts, expected):
    assert checks.any_of([gives(part) for part in parts.split()]).evaluate("x").outcome == expected


@given(st.lists(outcomes))
def test_the_worst_outcome_is_a_pass_only_when_something_was_checked_and_all_of_it_passed(seen):
    assert (worst(seen) == "pass") == (set(seen) == {"pass"})


def test_a_verdict_refuses_to_be_true_or_false():
    with pytest.raises(TypeError, match=r"verdict\.outcome"):
        bool(Verdict.of(True))


@pytest.mark.parametrize(
    ("body", "reason"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: sys.exit(0), "SystemExit"), (lambda: True, "returned bool")],
)
def test_a_check_that_crashes_exits_or_returns_no_verdict_is_an_error(body, reason):
    verdict = check(lambda reply: body())().evaluate("x")
    assert verdict.outcome == "error"
    assert reason in verdict.reason


def test_a_code_check_runs_with_no_event_loop_and_no_thread():
    @check
    def alone(reply):
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()
        return Verdict.of(threading.current_thread() is caller)

    caller = threading.current_thread()
    assert checks.not_(checks.not_(alone)).evaluate("x").outcome == "pass"


async def test_an_async_check_works_from_sync_code_even_inside_a_running_loop():
    @check
    async def patient(reply):
        await asyncio.sleep(0.001)
        return Verdict.of(reply.text == "x")

    assert checks.not_(patient()).evaluate("x").outcome == "fail"
    assert (await patient().aevaluate("x")).outcome == "pass"


async def test_a_check_that_hangs_is_an_error_at_its_deadline():
    release = threading.Event()
    verdict = await execute_within(0.01, check(lambda reply: Verdict.of(release.wait()))(), Reply("x"))
    release.set()
    assert (verdict.outcome, verdict.reason) == ("error", "the check gave no verdict within 0.01 s")


def test_a_users_check_cannot_mistake_unknown_history_or_calls_for_none():
    no_calls = check(lambda reply: Verdict.of(not reply.tool_calls))()
    first_message = check(lambda reply: Verdict.of(not reply.messages))()
    assert no_calls.evaluate(Reply("x")).outcome == "not_exercised"
    assert first_message.evaluate(Reply("x", messages=NO_HISTORY)).outcome == "error"


def test_the_three_forms_and_python_give_the_same_check():
    specs = [{"max_words": 5}, {"max_words": {"limit": 5}}, {"max_words": 5, "label": "brief"}]
    assert {read_check(each).hash for each in specs} == {checks.max_words(5).hash}
    assert read_check("plain_text").hash == read_check({"plain_text": None}).hash == checks.plain_text().hash


def test_the_hash_changes_with_whatever_changes_the_verdict():
    variants = [checks.contains("a"), checks.contains("b"), checks.contains("a", sees="input")]
    assert len({each.hash for each in [*variants, *map(checks.not_, variants)]}) == 6


def test_wrong_parameters_are_named():
    with pytest.raises(InputError, match="short: limit should be greater than 0, not 0"):
        short(0)
    with pytest.raises(InputError, match=r'unknown key "limt"\. Did you mean "limit"'):
        short(limt=1)


@pytest.mark.parametrize("traits", [{"reads": "tool"}, {"finding": "failed"}, {"finding": True}])
def test_a_misspelt_trait_is_refused(traits):
    with pytest.raises(ValueError, match="cannot have"):
        check(**traits)


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (checks.contains("50%"), r"It is \(50\%\)."),
        (checks.contains("$1,000"), r"It is \(\$1{,}000\)."),
        (checks.matches("I don't know"), "I don’t know."),
    ],
)
def test_a_models_latex_and_apostrophes_hide_nothing(check, text):
    assert checks.not_(check).evaluate(text).outcome == "fail"
