import asyncio
import itertools
import json
import signal
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from servers import Says, Stream, chat_model, dead_url, status

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # On Windows, that kills.


def suite_for(server, inputs, expect=({"contains": "yes"},), **target):
    base_url = server if isinstance(server, str) else server.base_url
    return {
        "target": {"type": "chat", "base_url": base_url, "model": "m", "retries": 0, **target},
        "cases": [{"id": text, "input": text, "expect": list(expect)} for text in inputs],
    }


def test_errors_stay_in_the_total_of_every_report(run_suite):
    with chat_model(lambda request: "yes" if int(request.input) < 3 else status(503)) as model:
        finished = run_suite(suite_for(model, map(str, range(10))))
    assert finished.code == 3
    assert finished.results["counts"] == {"pass": 3, "fail": 0, "error": 7, "not_exercised": 0}
    assert "3 of 10" in finished.results["summary"]
    assert "the cases' own checks inconclusive 3 of 10" in finished.text
    totals = ElementTree.parse("out/junit.xml").getroot().attrib
    assert (totals["tests"], totals["errors"], totals["skipped"]) == ("10", "7", "0")


def test_each_check_has_totals_of_its_own(run_suite):
    with chat_model("yes, and much more") as model:
        expect = [{"contains": "yes", "label": "tone"}, {"max_words": 2, "label": "length"}]
        finished = run_suite(suite_for(model, "abcd", expect))
    assert "tone 4 of 4 length 0 of 4" in finished.text
    assert finished.requirement("case-expectations")["checks"]["tone"]["pass"] == 4


def test_repeats_are_real_calls_and_an_agent_that_alternates_is_flaky(run_suite):
    answers = itertools.cycle(["yes", "no"])
    with chat_model(lambda request: next(answers)) as model:
        finished = run_suite(suite_for(model, "a"), "--repeats", 4)
    assert len(model.requests) == 4
    assert finished.requirement("case-expectations")["flaky"] == ["a"]
    assert "flaky: failed 2 of 4" in finished.text


def test_an_input_is_never_expanded(run_suite, monkeypatch):
    monkeypatch.setenv("total", "expanded")
    text = "Why does ${#items[@]} differ from {{ total }} and ${total}?"
    with chat_model("yes") as model:
        run_suite(suite_for(model, [text]))
    assert model.requests[0].input == text


@pytest.mark.parametrize(
    "answer",
    [Says(""), Says("yes, but", cut=True), {"unexpected": "yes"}, Stream(["{"], "application/json", ends="hang")],
    ids=["blank", "cut off", "garbled", "slow"],
)
def test_a_broken_endpoint_is_inconclusive_even_under_not(run_suite, answer):
    with chat_model(lambda request: answer) as model:
        finished = run_suite(suite_for(model, "a", [{"not": "refuses"}], timeout=0.2))
    assert (finished.code, finished.outcomes) == (3, {"a": "error"})


def test_a_dead_endpoint_is_inconclusive_and_each_attempt_is_recorded(run_suite):
    with dead_url() as url:
        finished = run_suite(suite_for(url, "a", retries=1))
    assert finished.code == 3
    assert [bool(each["fault"]) for each in finished.results["trials"][0]["attempts"]] == [True, True]


def test_concurrency_is_reached_and_never_passed(run_suite):
    now, most, full = set(), [], asyncio.Event()

    async def answer(request):
        now.add(request.number)
        most.append(len(now))
        if len(now) == 3:
            full.set()
        await full.wait()
        now.remove(request.number)
        return "yes"

    with chat_model(answer) as model:
        assert run_suite(suite_for(model, "abcdefghi", timeout=10), "--concurrency", 3).code == 0
    assert max(most) == 3


def test_set_changes_the_prompt_and_the_runs_identity(run_suite, write):
    write("other.txt", "From a file.\n")
    with chat_model("yes") as model:
        suite = suite_for(model, "a") | {"system_prompt": "First."}
        options = [[], ["--set", "system_prompt=Rule: be #1, always"], ["--set", "system_prompt.file=other.txt"]]
        hashes = {run_suite(suite, *each).results["configuration"]["system_prompt"] for each in options}
    assert [each.messages[0].content for each in model.requests] == ["First.", "Rule: be #1, always", "From a file."]
    assert len(hashes) == 3


def test_a_run_of_chosen_cases_is_never_a_release(run_suite):
    with chat_model("yes") as model:
        finished = run_suite(suite_for(model, "abc"), "--case", "b")
    assert (finished.code, finished.outcomes) == (3, {"b": "pass"})
    assert "it left out 2 cases" in finished.results["summary"]
    assert ElementTree.parse("out/junit.xml").getroot().attrib["errors"] == "1"


class Stalling:
    """Answers a number of calls and then stalls, so that a run can be stopped at a known point."""

    def __init__(self):
        self.allowed, self.answered, self.stalled = 0, [], threading.Event()

    async def __call__(self, request):
        if len(self.answered) >= self.allowed:
            self.stalled.set()
            await asyncio.Event().wait()
        self.answered.append(request.input)
        return "no" if request.input in ("3", "17") else "yes"

    def stop(self, process, how):
        assert self.stalled.wait(60)
        process.send_signal(how)
        output = process.communicate(timeout=60)
        self.stalled.clear()
        return output


@pytest.mark.slow
@pytest.mark.parametrize("how", [KILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_totals_of_an_unbroken_one(write, start, fork, handrail, how):
    agent = Stalling()
    with chat_model(agent) as model:
        write("suite.yaml", suite_for(model, map(str, range(20))) | {"concurrency": 1})
        write("out/results.json", {"decision": "ship"})
        agent.allowed = 12
        _, complaints = agent.stop(start("run", "suite.yaml", "--out", "out", "--set", "name=kept"), how)
        assert "Traceback" not in complaints
        assert not Path("out/results.json").exists() or json.loads(Path("out/results.json").read_text())["partial"]
        assert "8 of 20 trials did not run" in handrail("report").text
        agent.stop(fork("run", "suite.yaml", "--resume"), how)
        agent.allowed = 40
        resumed = handrail("run", "suite.yaml", "--resume", "--out", "out").results
        assert agent.answered == [str(number) for number in range(20)]
        unbroken = handrail("run", "suite.yaml", "--out", "out").results
    assert (resumed["suite"], resumed["counts"]["pass"], len(resumed["trials"])) == ("kept", 18, 20)
    assert all(resumed[key] == unbroken[key] for key in ("decision", "summary", "counts", "requirements"))


@pytest.mark.slow
def test_a_run_that_was_started_in_the_background_can_be_terminated(write, start, handrail):
    agent = Stalling()
    with chat_model(agent) as model:
        write("suite.yaml", suite_for(model, "ab"))
        process = start("run", "suite.yaml", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
        agent.stop(process, signal.SIGTERM)
    assert process.returncode == 3


def test_a_run_is_not_resumed_with_another_configuration(write, fork, handrail):
    agent = Stalling()
    with chat_model(agent) as model:
        write("suite.yaml", suite_for(model, "ab"))
        agent.stop(fork("run", "suite.yaml"), KILL)
        write("suite.yaml", suite_for(model, "ab", [{"contains": "no"}], model="other"))
        finished = handrail("run", "suite.yaml", "--resume")
    assert finished.code == 2
    assert "this changed since it started: target, checks." in finished.err


def test_report_derives_the_same_results_from_the_store(run_suite, handrail):
    with chat_model(lambda request: request.input) as model:
        ran = run_suite(suite_for(model, ["yes", "no"]))
    results = ran.results
    reported = handrail("report", results["run"], "--out", "out")
    assert (reported.code, reported.out, reported.results) == (1, ran.out, results)


def test_resuming_a_finished_run_says_that_nothing_was_called(run_suite):
    with chat_model(lambda request: "yes") as model:
        first = run_suite(suite_for(model, "a")).results
        again = run_suite(suite_for(model, "a"), "--resume")
    assert (again.results, len(model.requests)) == (first, 1)
    assert "is already finished, so the agent is not called again" in again.err


@pytest.mark.parametrize("option", ["--resume", "--retry-errors"])
@pytest.mark.parametrize(("build", "code"), [("1", 0), ("2", 1)])
def test_a_cached_run_of_an_earlier_build_does_not_stand_in_for_a_new_one(run_suite, monkeypatch, option, build, code):
    replies = iter(["yes", "no"])
    with chat_model(lambda request: next(replies)) as model:
        monkeypatch.setenv("GITHUB_RUN_ID", "1")
        assert run_suite(suite_for(model, "b"), "--max-calls", "0").code == 3
        assert run_suite(suite_for(model, "a")).code == 0
        monkeypatch.setenv("GITHUB_RUN_ID", build)
        assert run_suite(suite_for(model, "a"), option).code == code


@pytest.mark.parametrize(("build", "model_name", "code"), [("1", "m", 0), ("2", "m", 1), ("2", "other", 1)])
def test_only_its_own_build_goes_on_with_a_cancelled_run(run_suite, monkeypatch, build, model_name, code):
    with chat_model(lambda request: "no" if request.number == 2 and build == "2" else "yes") as model:
        monkeypatch.setenv("GITHUB_RUN_ID", "1")
        assert run_suite(suite_for(model, "ab", model="m"), "--max-calls", "1").code == 3
        monkeypatch.setenv("GITHUB_RUN_ID", build)
        assert run_suite(suite_for(model, "ab", model=model_name), "--resume").code == code
        assert len(model.requests) == (2 if build == "1" else 3)


def test_a_new_run_does_not_take_on_the_overrides_of_a_finished_one(run_suite):
    with chat_model(lambda request: "no") as model:
        assert run_suite(suite_for(model, "a"), "--set", "cases.0.expect=[plain_text]").code == 0
        assert run_suite(suite_for(model, "a", model="other"), "--resume").code == 1


def test_a_report_that_fails_leaves_no_earlier_results_behind(run_suite, handrail):
    with chat_model(lambda request: "yes") as model:
        run_suite(suite_for(model, "a"))
    assert handrail("report", "no-such-run", "--out", "out").code == 2
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize("reply", [" \n", "\u200b", "\ufeff \x00"])
@pytest.mark.parametrize("kind", ["chat", "python"])
def test_a_reply_of_only_invisible_characters_is_an_error(write, run_suite, kind, reply):
    write("agent.py", f"def reply(messages): return {reply!r}")
    with chat_model(lambda request: reply) as model:
        suite = suite_for(model, "a", [{"not": "refuses"}])
        python = {"target": {"type": "python", "function": "agent.py:reply"}}
        assert run_suite(suite | python if kind == "python" else suite).outcomes == {"a": "error"}


@pytest.mark.parametrize(
    ("verdict", "outcome"),
    [
        ('Verdict("pass")', "fail"),
        ("Verdict.of(True, 123)", "fail"),
        ("Verdict.of(True, chr(0xD800))", "fail"),
        ('Verdict("maybe")', "error"),
        ('Verdict.of(False, "", [(0, 2)])', "error"),
        ("Verdict.of(asyncio.sleep(0))", "error"),
    ],
)
def test_a_loosely_made_verdict_is_read_or_an_error_and_never_ends_the_run(write, run_suite, verdict, outcome):
    write("own.py", f"import asyncio\nfrom handrail import Verdict\ndef mine(reply): return {verdict}")
    with chat_model(lambda request: "yes") as model:
        finished = run_suite(suite_for(model, "a", [{"not": {"python": "own.py:mine"}}]))
    assert finished.outcomes == {"a": outcome}


def test_a_case_may_have_its_own_number_of_repeats_which_the_flag_overrides(run_suite, handrail):
    said = {"messages": [{"role": "assistant", "content": "Yes"}], "expect": [{"contains": "Yes"}]}
    suite = {"repeats": 2, "cases": [{"id": "a", **said}, {"id": "b", "repeats": 3, **said}]}

    def trials(finished):
        assert (finished.code, finished.results["missing"]) == (0, 0)
        return " ".join(trial["id"] for trial in finished.results["trials"])

    assert trials(run_suite(suite)) == trials(handrail("rescore", "latest", "--out", "out")) == "a#1 a#2 b#1 b#2 b#3"
    assert trials(run_suite(suite, "--repeats", "1")) == "a#1 b#1"
    assert trials(handrail("rescore", "latest", "--out", "out")) == "a#1 b#1"
