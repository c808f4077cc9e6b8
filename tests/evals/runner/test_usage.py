import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from genai_prices import Usage, calc_price
from paid import PRICES, RUDE, play, received, reported, suite_for
from servers import Says, Server, chat_model, status

from handrail.core.text import dollars
from handrail.providers.meter import Call, Callee
from handrail.providers.prices import Price, Prices
from handrail.providers.settings import ModelSettings
from handrail.results.results_file import ResultsFile

SIMULATED = {"id": "s", "simulate": {"persona": "A broker.", "goal": "It is polite.", "min_turns": 2, "max_turns": 2}}
POLICY = {"guards": {"polite": {"stages": ["input", "output"], "check": {"judge": {"fails_when": "It insults."}}}}}


def figures(finished, role):
    return [finished.results["usage"][role][key] for key in ("calls", "input_tokens", "output_tokens", "cost")]


def test_every_report_totals_each_role_with_the_judges_of_the_policy(run_suite, write):
    write("policy.yaml", POLICY)
    with chat_model(play) as model:
        done = run_suite(suite_for(model, cases=[SIMULATED], policy="policy.yaml"))
    assert reported(done) == received(model) == {"agent": 2, "judge": 6, "simulator": 2}
    assert figures(done, "judge") == [6, 42, 18, 0.06]
    assert all(each["seconds"] > 0 for each in done.results["usage"].values())
    assert "total 10 70 30 $0.10" in done.text
    assert r"| total | 10 | 70 | 30 | \$0.10 |" in Path("out/report.md").read_text()
    assert '<td class="figure">$0.10' in Path("out/report.html").read_text()
    properties = {each.get("name"): each.get("value") for each in ElementTree.parse("out/junit.xml").iter("property")}
    assert (properties["usage.judge.calls"], properties["usage.simulator.cost"]) == ("6", "0.02")
    assert ResultsFile(Path("out/results.json")).usage.as_json() == done.results["usage"]


def test_a_price_that_nobody_gave_is_unknown_and_the_total_says_at_least(run_suite):
    with chat_model(play) as model:
        done = run_suite(suite_for(model, prices={"referee": PRICES["referee"]}))
    assert figures(done, "agent") == [3, 21, 9, None]
    assert "agent 3 21 9 unknown" in done.text
    assert "total 6 42 18 at least $0.03" in done.text
    assert "The agent's price is not known." in done.text
    assert ResultsFile(Path("out/results.json")).usage.rows[-1][4] == "at least $0.03"


@pytest.mark.parametrize(("prices", "cost"), [({}, None), ({"agent": {"call": 0.5}}, 1)])
def test_an_agent_that_reports_no_tokens_has_a_cost_only_by_the_call(run_suite, write, prices, cost):
    write("agent.py", "def reply(messages): return 'Hello'")
    target = {"type": "python", "function": "agent.py:reply"}
    done = run_suite({"target": target, "prices": prices, "repeats": 2, "cases": [{"input": "Hi", "expect": "no_pii"}]})
    assert figures(done, "agent") == [2, None, None, cost]
    assert "agent 2 unknown unknown" in done.text


def test_an_endpoints_own_counts_are_priced_by_the_role(run_suite):
    with Server(lambda request: {"message": "Hello", "usage": {"input_tokens": 20, "output_tokens": 5}}) as server:
        response = {"output": "$.message", "usage": "$.usage"}
        target = {"type": "http", "url": server.url, "request": {"q": "{{ input }}"}, "response": response}
        prices = {"agent": {"input": 1000, "output": 2000, "call": 1}}
        done = run_suite({"target": target, "prices": prices, "cases": [{"input": "Hi", "expect": "no_pii"}]})
    assert figures(done, "agent") == [1, 20, 5, 1.03]


def test_a_refused_request_is_a_free_call_and_a_useless_reply_is_paid_for(run_suite):
    with chat_model(lambda request: status(429, retry_after="0") if request.number == 1 else Says("", cut=True)) as it:
        suite = suite_for(it, ["one"])
        suite["target"]["retries"] = 1
        done = run_suite(suite)
    assert (done.outcomes, figures(done, "agent")) == ({"c0": "error"}, [2, 7, 3, 0.01])


def test_the_judge_of_an_agents_own_guard_is_counted_and_never_reused(run_suite, write):
    with chat_model(play) as model:
        write("policy.yaml", POLICY | {"judge": suite_for(model)["judge"]})
        write("agent.py", "from handrail import Guard\ndef reply(m): return Guard.load('policy.yaml').enforce('Hi')")
        target = {"type": "python", "function": "agent.py:reply"}
        done = run_suite({"target": target, "repeats": 2, "cases": [{"input": "Hi", "expect": "no_pii"}]})
    assert (done.code, reported(done)["judge"], len(model.requests)) == (0, 2, 2)


def test_a_rescore_reports_what_it_paid_and_pooling_and_merging_add_up(run_suite, handrail):
    with chat_model(play) as model:
        for number in (1, 2):
            run_suite(suite_for(model), "--shard", f"{number}/2", "--store", f"shards/{number}")
        assert figures(handrail("merge", "shards", "--out", "out"), "judge") == [3, 21, 9, 0.03]
        run_suite(suite_for(model))
        assert reported(handrail("report", "latest", "previous", "--out", "out")) == received(model)
        changed = "cases.0.expect=[{judge: {fails_when: It is long.}}]"
        assert +reported(handrail("rescore", "latest", "--set", changed, "--out", "out")) == {"judge": 1}


def test_a_run_of_the_first_release_shows_what_its_trials_know(repository, tmp_path, handrail):
    shutil.copytree(repository / "tests/compatibility/format-1", tmp_path, dirs_exist_ok=True)
    done = handrail("report", "--store", "store", "--out", "out")
    assert done.results["usage"]["agent"]["inferred"]
    assert (figures(done, "judge")[0] > 0, figures(done, "judge")[1:]) == (True, [None, None, None])
    assert "This run's calls were not recorded." in done.text
    assert "$0.00" not in done.text
    assert ResultsFile(Path("results.json")).usage.as_json() == done.results["usage"]


def cost_of(model, own=None, answered=None, **settings):
    callee = ModelSettings(model=model, **settings).callee("agent")
    return Prices(own or {}).cost_of(Call(callee, 1, ((answered, 200_001, 1000),)))


def listed(model, provider):
    price = calc_price(Usage(input_tokens=200_001, output_tokens=1000), model, provider_id=provider)
    return pytest.approx(float(price.total_price))


@pytest.mark.slow
def test_the_table_prices_a_model_by_its_provider_and_never_a_local_one():
    assert cost_of("anthropic/claude-sonnet-4-5") == listed("claude-sonnet-4-5", "anthropic")
    assert cost_of("groq/llama-3.3-70b-versatile") == listed("llama-3.3-70b-versatile", "groq")
    gateway = "http://127.0.0.1:1/v1"
    assert cost_of("gpt-5", base_url=gateway) == listed("gpt-5", "openai")
    assert cost_of("my-deployment", answered="gpt-5-2025-08-07", base_url=gateway) == listed("gpt-5", "openai")
    assert cost_of("ollama/deepseek-r1:7b") is cost_of("openai/no-such-model") is cost_of("openai/whisper-1") is None
    assert cost_of("openai/gpt-5", {"openai/gpt-5": Price(input=1, output=0)}) == 0.200001


@pytest.mark.slow
@pytest.mark.parametrize("given", [0, 1, 32_000, 32_001, 100_000, 100_001, 199_999, 200_000, 200_001])
def test_a_call_costs_what_the_table_says_on_both_sides_of_a_tier(given):
    for model in ("claude-sonnet-4-5", "gemini-2.5-pro", "grok-4"):
        cost = Prices({}).cost_of(Call(Callee("agent", model), 1, ((None, given, 9),)))
        assert cost == pytest.approx(float(calc_price(Usage(input_tokens=given, output_tokens=9), model).total_price))


def test_each_model_of_one_turn_has_its_own_price():
    prices = Prices({"a": Price(input=1e6, output=0), "b": Price(input=2e6, output=0)})
    tokens = (("a", 1, 0), ("b", 10, 0), (None, 0, 0))
    assert prices.cost_of(Call(Callee("agent"), 1, tokens)) == 21


@pytest.mark.parametrize("price", [{}, {"input": 1}, {"input": -1, "output": 1}, {"call": "nan"}, 3])
def test_a_price_that_would_count_too_little_is_refused(run_suite, price):
    done = run_suite({"prices": {"m": price}, "cases": [{"messages": [{"role": "user", "content": "Hi"}]}]})
    assert (done.code, "suite.yaml:" in done.err, '"m"' in done.err or "prices.m" in done.err) == (2, True, True)


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "$0.00"), (0.1, "$0.10"), (0.0000123456, "$0.0000123"), (0.9999, "$1.00"), (1234.5, "$1,234.50")],
)
def test_a_small_sum_is_not_shown_as_nothing(amount, text):
    assert dollars(amount) == text


@pytest.mark.slow
def test_a_run_that_needs_no_price_does_not_load_the_table(write):
    write(
        "suite.yaml", {"target": {"type": "scripted", "replies": "Hi"}, "cases": [{"input": "a", "expect": "no_pii"}]}
    )
    program = "import handrail, sys; handrail.run('suite.yaml'); sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_dry_run_counts_the_calls_that_the_run_then_makes_and_leaves_no_trace(run_suite, write):
    write("policy.yaml", POLICY)
    recorded = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    cases = [
        SIMULATED,
        {"turns": [{"input": "a", "expect": RUDE}, {"persona": "A broker."}], "expect": RUDE, "repeats": 2},
        {"messages": recorded, "expect": [RUDE, "no_pii"]},
    ]
    with chat_model(play) as model:
        suite = suite_for(model, cases=cases, policy="policy.yaml")
        dry = run_suite(suite, "--dry-run")
        assert (dry.code, model.requests, Path(".handrail").exists(), Path("out").exists()) == (0, [], False, False)
        run_suite(suite, "--no-cache")
    assert received(model) == {"agent": 6, "judge": 23, "simulator": 4}
    assert "4 trials would make 33 calls. agent 6 judge 23 simulator 4" in dry.text


def test_a_dry_run_gives_a_range_for_a_user_who_may_leave_and_needs_no_key(run_suite, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    case = {"simulate": {"persona": "A broker.", "goal": "It is polite.", "max_turns": 3}}
    suite = {"target": {"type": "chat", "model": "openai/mine"}, "judge": "openai/mine", "cases": [case]}
    dry = run_suite(suite | {"variants": {"a": {}, "b": {"repeats": 2}}}, "--dry-run")
    assert "agent 3 to 9 judge 3 to 9 simulator 6 to 9" in dry.text
    assert "No price is known for mine." in dry.text
