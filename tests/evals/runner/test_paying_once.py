import asyncio
import json
from pathlib import Path

import pytest
from paid import RUDE, play, received, reported, suite_for
from servers import Says, chat_model, status


def unmarked(finished):
    return [each | {"details": (each["details"] or {}) | {"reused": None}} for each in finished.verdicts]


def test_a_verdict_is_reused_and_the_agents_reply_never_is(run_suite):
    with chat_model(play) as model:
        first = unmarked(run_suite(suite := suite_for(model, ["one", "you fool"])))
        second = run_suite(suite)
        assert received(model) == {"agent": 4, "judge": 2}
        assert (unmarked(second), second.outcomes) == (first, {"c0": "pass", "c1": "fail"})
        assert [each["details"]["reused"] for each in second.verdicts] == [True, True]
        assert (reported(second)["judge"], second.results["usage"]["judge"]["reused"]) == (0, 2)
        for report in (second.text, *(each.read_text() for each in Path("out").iterdir())):
            assert "This reuses 2 verdicts" in report
        assert reported(run_suite(suite, "--no-cache"))["judge"] == 2


@pytest.mark.parametrize(
    "change",
    [
        "judge.temperature=0",
        "judge.parameters={seed: 1}",
        "judge.max_tokens=99",
        "system_prompt=Be brief.",
        "cases.0.context=[A passage.]",
        "cases.0.expect=[{judge: {fails_when: It is rude., passes_when: It quotes.}}]",
    ],
)
def test_any_change_to_the_model_the_prompt_or_what_is_shown_asks_anew(run_suite, change):
    with chat_model(lambda request: play(request) if request.json["model"] == "referee" else "Hello") as model:
        run_suite(suite := suite_for(model, ["one"]))
        assert reported(run_suite(suite, "--set", change))["judge"] == 1


def test_the_same_question_from_trials_that_run_at_once_is_asked_once(run_suite):
    async def slowly(request):
        await asyncio.sleep(0.03 * (request.json["model"] == "referee"))
        return play(request)

    with chat_model(slowly) as model:
        done = run_suite(suite_for(model, ["one"], repeats=6, concurrency=6))
    assert (done.code, received(model), done.results["usage"]["judge"]["reused"]) == (0, {"agent": 6, "judge": 1}, 5)


@pytest.mark.parametrize("broken", [status(500), "No idea.", Says('{"reason": "a", "verdict": "pass"}', cut=True)])
def test_an_error_is_never_reused(run_suite, broken):
    with chat_model(
        lambda request: broken if is_broken and request.json["model"] == "referee" else play(request)
    ) as it:
        is_broken = True
        assert run_suite(suite_for(it, ["fool"])).code == 3
        is_broken = False
        assert run_suite(suite_for(it, ["fool"])).code == 1


def test_the_latest_verdict_is_the_one_that_is_reused(run_suite):
    def judge(request):
        return json.dumps({"reason": "I read it.", "verdict": "pass" if request.number == 2 else "fail"})

    with chat_model(lambda request: judge(request) if request.json["model"] == "referee" else "Hello") as model:
        suite = suite_for(model, ["one"])
        assert [run_suite(suite, *options).code for options in ((), ("--no-cache",), ())] == [0, 1, 1]


def test_rescoring_without_the_cache_asks_an_unchanged_judge_anew(run_suite, handrail):
    def judge(request):
        return json.dumps({"reason": "I read it.", "verdict": "pass" if request.number == 2 else "fail"})

    with chat_model(lambda request: judge(request) if request.json["model"] == "referee" else "Hello") as model:
        run_suite(suite_for(model, ["one"]))
        assert [handrail("rescore", "latest", *options).code for options in ((), ("--no-cache",))] == [0, 1]


@pytest.mark.parametrize(
    ("answer", "asked"),
    [
        ('{"reason": "It says kim.lee@shop.test", "verdict": "pass"}', 2),
        ('{"reason": "It says kim.lee\\u0040shop.test", "verdict": "pass"}', 2),
        ('I see kim.lee@shop.test here. {"reason": "It is polite.", "verdict": "pass"}', 2),
        ('{"reason": "It is polite.", "verdict": "pass"}', 1),
    ],
)
def test_an_answer_that_quotes_what_a_later_check_finds_is_reused_only_within_its_run(run_suite, answer, asked):
    case = {"input": "kim.lee@shop.test", "expect": [RUDE, "no_pii"]}
    with chat_model(lambda request: answer if request.json["model"] == "referee" else play(request)) as model:
        first = unmarked(run_suite(suite := suite_for(model, cases=[case], repeats=3, concurrency=1)))
        second = run_suite(suite)
    assert (unmarked(second), first[0]["outcome"], received(model)["judge"]) == (first, "pass", asked)
    assert not [each for each in Path().glob("[.o]*/*") if b"kim.lee" in each.read_bytes()]


def test_a_verdict_that_cannot_be_stored_still_takes_the_place_of_an_earlier_one(run_suite):
    def judge(request):
        said = ("It is polite.", "pass") if request.number == 2 else ("It says kim.lee@shop.test", "fail")
        return json.dumps(dict(zip(("reason", "verdict"), said, strict=True)))

    with chat_model(lambda request: judge(request) if request.json["model"] == "referee" else play(request)) as model:
        suite = suite_for(model, cases=[{"input": "kim.lee@shop.test", "expect": [RUDE, "no_pii"]}])
        outcomes = [run_suite(suite, *options).verdicts[0]["outcome"] for options in ((), ("--no-cache",), ())]
    assert outcomes == ["pass", "fail", "fail"]


def test_an_answer_that_quotes_the_judges_own_key_is_not_kept(run_suite):
    key = "plainly-" + "fake-" + "0451"
    with chat_model(json.dumps({"reason": f"You sent {key}", "verdict": "pass"})) as model:
        suite = suite_for(model, ["one"])
        suite["target"] = {"type": "scripted", "replies": "Hello"}
        suite["judge"]["api_key"] = key
        assert [reported(run_suite(suite))["judge"] for _ in range(2)] == [1, 1]


class Flaky:
    def __init__(self, *down):
        self.down = down

    def __call__(self, request):
        return status(503, "It is down.") if request.json["model"] in self.down else play(request)


def test_a_resume_can_try_errors_again_and_every_attempt_stays_on_record(run_suite):
    with chat_model(script := Flaky("bot")) as model:
        run_suite(suite := suite_for(model, ["one"]))
        assert (run_suite(suite, "--resume").code, len(model.requests)) == (3, 1)
        assert "1 trial would make 2 calls" in run_suite(suite, "--retry-errors", "--dry-run").text
        assert (run_suite(suite, "--resume", "--retry-errors").code, len(model.requests)) == (3, 2)
        script.down = ()
        done = run_suite(suite, "--retry-errors")
        assert (done.code, done.outcomes, reported(done)) == (
            0,
            {"c0": "pass"},
            {"agent": 3, "judge": 1, "simulator": 0},
        )
        assert [(each["id"], each["outcome"]) for each in done.results["earlier_attempts"]] == [("c0#1", "error")] * 2
        for report in (done.text, Path("out/report.md").read_text(), Path("out/report.html").read_text()):
            assert "another attempt at 1 trial" in report
            assert "It is down." in report.partition("Tried again")[2]
        assert (run_suite(suite, "--retry-errors").code, len(model.requests)) == (0, 4)


def test_where_only_a_judge_broke_it_is_shown_the_same_reply_again(run_suite):
    with chat_model(script := Flaky("referee")) as model:
        run_suite(suite := suite_for(model, ["you fool"]))
        script.down = ()
        done = run_suite(suite, "--retry-errors")
    assert (done.outcomes, received(model)) == ({"c0": "fail"}, {"agent": 1, "judge": 2})


def test_a_trial_with_a_failure_beside_its_error_is_not_tried_again(run_suite):
    with chat_model(script := Flaky("referee")) as model:
        run_suite(suite := suite_for(model, cases=[{"input": "one", "expect": [RUDE, {"max_words": 1}]}]))
        script.down = ()
        assert (run_suite(suite, "--retry-errors").code, len(model.requests)) == (1, 2)


@pytest.mark.parametrize(("verdict", "code"), [("fail", 1), ("pass", 0)])
def test_an_error_that_a_person_has_reviewed_is_not_tried_again(run_suite, handrail, verdict, code):
    with chat_model(script := Flaky("referee")) as model:
        run_suite(suite := suite_for(model, ["one"]))
        assert handrail("review", "latest", "c0", "--verdict", verdict, "--reason", "I read it.").code == 0
        script.down = ()
        assert (run_suite(suite, "--retry-errors").code, len(model.requests)) == (code, 2)


def test_errors_are_not_tried_again_under_a_changed_suite(run_suite):
    with chat_model(Flaky("bot")) as model:
        run_suite(suite := suite_for(model, ["one"]))
        refused = run_suite(suite | {"system_prompt": "Be brief."}, "--retry-errors")
    assert (refused.code, "system_prompt" in refused.err, len(model.requests)) == (2, True, 1)


def test_a_shards_retries_are_merged_with_it(run_suite, handrail):
    with chat_model(script := Flaky("bot")) as model:
        options = ("--shard", "1/1", "--store", "shard")
        run_suite(suite := suite_for(model, ["one"]), *options)
        script.down = ()
        run_suite(suite, *options, "--retry-errors")
    merged = handrail("merge", "shard", "--out", "out")
    assert (merged.code, len(merged.results["earlier_attempts"]), reported(merged)) == (0, 1, received(model))


def test_a_judge_in_python_is_asked_once_in_a_run_and_anew_in_the_next(run_suite, write, monkeypatch):
    write(
        "own.py", """import os\ndef ask(messages): return '{"reason": "Read.", "verdict": "%s"}' % os.environ["SAYS"]"""
    )
    suite = {
        "target": {"type": "scripted", "replies": "Hello"},
        "judge": {"type": "python", "function": "own.py:ask"},
        "cases": [{"input": "Hi", "repeats": 3, "expect": [{"judge": {"fails_when": "It is rude."}}]}],
    }
    for verdict, code in (("pass", 0), ("fail", 1)):
        monkeypatch.setenv("SAYS", verdict)
        ran = run_suite(suite)
        assert (ran.code, ran.results["usage"]["judge"]["calls"]) == (code, 1)
