import asyncio
import json
import signal
import threading
from pathlib import Path

import pytest
from paid import RUDE, play, received, reported, suite_for
from servers import Stream, chat_model, status

import handrail as library

MANY = [f"question {number}" for number in range(12)]


async def slowly(request):
    await asyncio.sleep(0.002 * (request.number % 3))
    return play(request)


@pytest.mark.parametrize("most", [0, 1, 5, 23])
def test_a_run_stops_at_its_most_calls_and_a_resume_finishes_it_with_every_call_counted(run_suite, most):
    with chat_model(slowly) as model:
        suite = suite_for(model, MANY, concurrency=8)
        stopped = run_suite(suite, "--max-calls", most)
        assert (stopped.code, len(model.requests), reported(stopped)) == (3, most, received(model))
        assert f"The run stopped: it reached --max-calls {most}." in stopped.results["summary"]
        assert list(stopped.outcomes.values()) == ["pass"] * (most // 2)
        resumed = run_suite(suite, "--resume")
    assert (resumed.code, len(resumed.outcomes), "stopped" in resumed.text) == (0, 12, False)
    assert reported(resumed) == received(model) == {"agent": 12 + most % 2, "judge": 12}


def test_a_run_that_needs_exactly_its_most_calls_ships(run_suite):
    with chat_model(play) as model:
        assert run_suite(suite_for(model), "--max-calls", 6).code == 0


def test_retries_count_where_many_trials_are_under_way(run_suite):
    with chat_model(lambda request: play(request) if request.number < 3 else status(503, retry_after="0")) as model:
        suite = suite_for(model, MANY, concurrency=8)
        suite["target"]["retries"] = 5
        stopped = run_suite(suite, "--max-calls", 12)
    assert (len(model.requests), stopped.code, stopped.outcomes) == (12, 3, {"c0": "pass"})


def test_variants_draw_on_one_budget(write):
    with chat_model(play) as model:
        suite = suite_for(model, variants={"a": {}, "b": {"system_prompt": "Be brief."}})
        assert library.run(suite, max_calls=8).decision == "inconclusive"
    assert len(model.requests) == 8


def test_a_run_stops_at_its_most_cost_however_many_trials_could_run_at_once(run_suite):
    with chat_model(slowly) as model:
        stopped = run_suite(suite_for(model, MANY, concurrency=12), "--max-cost", "0.065")
    assert (stopped.code, len(model.requests)) == (3, 7)
    assert "The run stopped: it reached --max-cost $0.065." in stopped.text


def test_a_limit_on_cost_is_refused_before_any_call_if_a_price_is_unknown(run_suite):
    with chat_model(play) as model:
        refused = run_suite(suite_for(model, prices={"agent": {"call": 1}}), "--max-cost", "5")
    assert (refused.code, model.requests) == (2, [])
    assert 'the price of the judge "referee" is not known' in refused.err


def test_a_limit_on_cost_stops_the_run_at_the_first_call_whose_cost_is_unknown(run_suite, write):
    write("agent.py", "def reply(messages): return 'Hello'")
    suite = {"target": {"type": "python", "function": "agent.py:reply"}, "cases": [{"input": "a", "expect": "no_pii"}]}
    stopped = run_suite(suite | {"repeats": 9}, "--max-cost", "5")
    assert (stopped.code, reported(stopped)["agent"]) == (3, 1)
    assert "the agent reports no tokens. Add to the suite `prices: {agent: {call: USD}}`" in stopped.text
    assert run_suite(suite | {"repeats": 9, "prices": {"agent": {"call": 0}}}, "--max-cost", "5", "--resume").code == 0


@pytest.mark.parametrize("count", [0, -1000, 10**30])
def test_a_count_of_tokens_that_cannot_be_true_is_no_count(run_suite, count):
    said = {"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
    with chat_model(lambda _: {"choices": [said], "usage": {"prompt_tokens": count, "completion_tokens": 0}}) as model:
        stopped = run_suite(suite_for(model), "--max-cost", "5")
    assert (stopped.code, len(model.requests), stopped.results["usage"]["agent"]["input_tokens"]) == (3, 1, None)


def test_calls_that_break_off_use_up_a_limit_on_cost(run_suite):
    with chat_model(lambda request: play(request) if request.number < 3 else Stream(["data: {"], ends="close")) as it:
        stopped = run_suite(suite_for(it, MANY), "--max-cost", "0.05")
    assert (stopped.code, len(it.requests), stopped.results["usage"]["agent"]["cost"]) == (3, 5, None)


@pytest.mark.parametrize(
    "limit", [{"max_cost": float("nan")}, {"max_cost": "5"}, {"max_calls": -1}, {"max_calls": 1.5}]
)
def test_a_limit_that_is_no_amount_is_refused(write, limit):
    with pytest.raises(library.InputError, match="--max-c"):
        library.run({"cases": []}, **limit)


@pytest.mark.slow
def test_the_calls_of_a_trial_that_is_interrupted_are_counted(write, start):
    judging = threading.Event()

    def hang(request):
        if request.json["model"] == "bot":
            return play(request)
        judging.set()
        return Stream([], ends="hang")

    with chat_model(hang) as model:
        write("suite.yaml", suite_for(model, ["one"]))
        process = start("run", "--out", "out")
        assert judging.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 3
    usage = json.loads(Path("out/results.json").read_text())["usage"]
    assert [(usage[role]["calls"], usage[role]["cost"]) for role in ("agent", "judge")] == [(1, 0.01), (1, None)]


@pytest.mark.parametrize("case", [{"input": "one"}, {"turns": [{"input": "one"}, {"input": "two"}]}])
def test_a_trial_that_had_failed_before_it_was_cut_short_gets_no_second_chance(run_suite, case):
    with chat_model(lambda request: "A fool" if request.number == 1 else play(request)) as model:
        suite = suite_for(model, cases=[case | {"expect": [{"not": {"contains": "fool"}}, RUDE]}])
        codes = [run_suite(suite, *options).code for options in (("--max-calls", "1"), ("--retry-errors",))]
    assert (codes, len(model.requests)) == ([1, 1], 1)


GUARDED = """
from handrail import Guard

guard = Guard.load("policy.yaml")

def reply(messages):
    return "Hello" if guard.decide("Hello").action == "allow" else "Sorry"
"""


@pytest.mark.parametrize("inside_the_agent", [False, True])
def test_what_a_guard_stopped_for_want_of_a_call_is_no_failure(run_suite, write, inside_the_agent):
    with chat_model(play) as model:
        suite = suite_for(model, cases=[{"input": "Hello", "expect": [{"contains": "Hello"}]}])
        write("policy.yaml", {"judge": suite["judge"], "guards": {"polite": {"stages": ["output"], "check": RUDE}}})
        write("agent.py", GUARDED)
        own = {"target": {"type": "python", "function": "agent.py:reply"}}
        suite |= own if inside_the_agent else {"policy": "policy.yaml"}
        assert [run_suite(suite, *options).code for options in (("--max-calls", "1"), ("--resume",))] == [3, 0]
