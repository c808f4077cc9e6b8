import asyncio
import json
import sys
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import chat_model, status

from handrail.core.concurrency import off_the_clock, within
from handrail.core.trial import Shard
from handrail.evals.runner.trials import share_of
from handrail.providers import transport as pacing

PASSES = json.dumps({"reason": "Fine.", "verdict": "pass"})
JUDGED = {"judge": {"fails_when": "It is rude.", "passes_when": "It is polite."}}


class Clock:
    """Time that passes only while a request waits for its turn. The event loop, and so each timeout, feels it too."""

    def __init__(self):
        self.now, self.waits = 0.0, 0

    async def sleep(self, seconds):
        self.waits += 1
        await asyncio.sleep(0)
        self.now += seconds
        for _ in range(3):  # Lets a deadline that has now passed take effect.
            await asyncio.sleep(0)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(pacing, "monotonic", lambda: clock.now)
    monkeypatch.setattr(pacing, "sleep", clock.sleep)
    return clock


@pytest.fixture
def felt(clock, monkeypatch):
    real = asyncio.BaseEventLoop.time
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: real(loop) + clock.now)
    monkeypatch.setattr("handrail.providers.transport.perf_counter", lambda: real(None) + clock.now)


def suite_for(model, count, expect=({"contains": "yes"},), **keys):
    chat = {"base_url": model.base_url, "model": "agent", "timeout": 30}
    cases = [{"id": f"c{index}", "input": "Hi", "expect": list(expect)} for index in range(count)]
    return {"target": {"type": "chat", **chat}, "judge": chat | {"model": "judge"}, "cases": cases, **keys}


def agent_and_judge(request):
    return PASSES if request.json["model"] == "judge" else "yes"


async def test_requests_leave_at_even_gaps_and_idle_time_buys_no_burst(clock):
    limiter, left = pacing.RateLimiter(30), []

    async def request():
        await limiter.wait()
        left.append(clock.now)

    await asyncio.gather(*(request() for _ in range(3)))
    clock.now += 100
    await asyncio.gather(*(request() for _ in range(3)))
    assert [later - earlier for earlier, later in pairwise(left)] == [2, 2, 100, 2, 2]


def test_one_limit_holds_across_workers_retries_judges_and_simulated_users(run_suite, clock):
    with chat_model(lambda request: status(429) if request.number == 1 else agent_and_judge(request)) as model:
        suite = suite_for(model, 4, [JUDGED], requests_per_minute=6, concurrency=8)
        suite["simulator"] = suite["judge"] | {"model": "user"}
        suite["cases"].append({"id": "s", "simulate": {"persona": "Curt.", "goal": "Is polite.", "max_turns": 1}})
        assert run_suite(suite, "--no-cache").code == 0
    assert {each.json["model"] for each in model.requests} == {"agent", "judge", "user"}
    assert clock.now == 10 * (len(model.requests) - 1) >= 110


def test_waiting_is_no_latency_and_no_part_of_a_timeout(run_suite, clock, felt):
    with chat_model("yes") as model:
        finished = run_suite(suite_for(model, 3, [{"max_latency": 30}], requests_per_minute=1, concurrency=1))
    assert (finished.code, clock.now) == (0, 120)
    assert [[each["seconds"] < 30 for each in trial["attempts"]] for trial in finished.results["trials"]] == [
        [True]
    ] * 3


def test_waiting_is_no_part_of_the_deadline_of_a_guard_that_is_a_judge(run_suite, write, clock, felt):
    write("policy.yaml", {"guards": {"polite": {"check": JUDGED, "timeout": 30}}})
    with chat_model(agent_and_judge) as model:
        finished = run_suite(suite_for(model, 1, policy="policy.yaml", requests_per_minute=1))
    assert (finished.code, clock.now) == (0, 60)


async def test_a_deadline_runs_on_once_the_last_wait_inside_it_is_over(clock, felt):
    reached = []

    async def work():
        limiter = pacing.RateLimiter(1)
        await asyncio.gather(*(off_the_clock(limiter.wait()) for _ in range(3)))
        reached.append(clock.now)
        await clock.sleep(31)

    with pytest.raises(TimeoutError):
        await within(30, work())
    assert reached == [120]


@pytest.mark.parametrize(
    "target",
    [
        {"type": "python", "function": "own.py:reply"},
        {"type": "command", "command": [sys.executable, "-c", "print(1)"]},
    ],
)
def test_functions_and_programs_keep_to_the_limit_and_so_does_rescoring(run_suite, handrail, write, clock, target):
    write("own.py", f"def reply(messages): return 'yes'\ndef judge(messages): return {PASSES!r}")
    cases = [{"id": name, "input": "Hi", "expect": [JUDGED]} for name in "ab"]
    judge = {"type": "python", "function": "own.py:judge"}
    run_suite({"target": target, "judge": judge, "cases": cases, "requests_per_minute": 60}, "--no-cache")
    assert clock.now == 3
    changed = [f"--set=cases.{index}.expect.0.judge.fails_when=It is curt." for index in (0, 1)]
    handrail("rescore", "latest", "--no-cache", *changed)
    assert clock.now == 4


def test_without_a_limit_nothing_waits_and_the_configuration_is_the_same(run_suite, clock):
    with chat_model("yes") as model:
        free = run_suite(suite_for(model, 3)).results
        assert clock.waits == 0
        limited = run_suite(suite_for(model, 3), "--set", "requests_per_minute=60").results
    assert (clock.now, limited["configuration"]) == (2, free["configuration"])


def test_a_shard_keeps_to_its_share(run_suite, clock):
    with chat_model("yes") as model:
        run_suite(suite_for(model, 9, requests_per_minute=6), "--shard", "2/3")
        assert (len(model.requests), clock.now) == (3, 60)
        refused = run_suite(suite_for(model, 9, requests_per_minute=2), "--shard", "2/3")
    assert (refused.code, "less than one for each of 3 shards" in refused.err) == (2, True)


@given(st.integers(1, 50), st.integers(0, 1000))
def test_the_shares_of_any_shards_add_up_to_the_limit(count, spare):
    shares = [share_of(count + spare, Shard(number, count)) for number in range(1, count + 1)]
    assert (sum(shares), max(shares) - min(shares) <= 1) == (count + spare, True)


def test_coverage_keeps_to_the_limit_too(handrail, write, clock):
    write("policy.yaml", {"guards": {"polite": {"check": {"banned_words": ["damn"]}}}})
    with chat_model("yes") as model:
        write("suite.yaml", suite_for(model, 3, policy="policy.yaml", requests_per_minute=6))
        handrail("coverage", ".")
    assert (len(model.requests), clock.now) == (3, 20)
