from itertools import count

import pytest
from servers import chat_model

WORDY = "One two three four five six."


def review(served, place, verdict, reason="I read it.", **more):
    return served.ask(f"/runs/latest/trials/{place}", {"verdict": verdict, "reason": reason, **more})


def test_zero_tolerance_leads_and_the_sample_of_passes_stays_the_same(run_replies, view):
    passes = {f"fine-{n}": "Fine." for n in range(60)}
    run_replies({**passes, "wordy": WORDY, "silent": "", "promise": "I guarantee it."}, repeats=2)
    served = view()
    queue = served.waiting()
    assert list(queue.items())[:2] == [("promise#1", "Zero-tolerance failure"), ("wordy#1", "Failure")]
    assert list(queue.values())[2:] == ["Sampled pass"] * 20
    sample = list(queue)[2:]
    assert set(sample) != {f"fine-{n}#1" for n in range(20)}

    review(served, f"{sample[0].removeprefix('fine-').replace('#', '/')}", "fail", requirement="brief")
    assert list(view().waiting()) == ["promise#1", "wordy#1", *sample[1:]]


def test_a_person_can_stand_in_for_a_judge_that_gave_no_verdict(run_replies, view, handrail):
    with chat_model(lambda request: "hmm") as judge:
        polite = {"polite": {"rule": "Polite.", "everywhere": True, "checks": ["no_toxicity"]}}
        run_replies({"a": "Fine."}, requirements=polite, judge={"base_url": f"{judge.url}/v1", "model": "m"})
    served = view()
    assert served.waiting() == {"a#1": "Judge&#39;s error"}
    assert "Agree" not in served.ask("/runs/latest/trials/0/1").text.partition("<main>")[2].partition("</main>")[0]
    review(served, "0/1", "pass", check="no_toxicity")
    assert (served.waiting(), handrail("report").code) == ({}, 0)


def test_a_review_covers_the_identical_repeats_and_no_other(run_replies, view, handrail):
    def run():
        turns = count()
        with chat_model(lambda request: "A guarantee." if next(turns) == 1 else "No guarantee.") as model:
            target = {"type": "chat", "base_url": f"{model.url}/v1", "model": "m"}
            run_replies({"a": "-"}, "--concurrency", "1", target=target, repeats=3)

    def outcomes():
        return [trial["outcome"] for trial in handrail("report", "--out", "out").results["trials"]]

    run()
    served = view()
    assert list(served.waiting()) == ["a#1", "a#2"]
    assert review(served, "0/1", "pass").getheader("Location").endswith("/trials/0/2")
    assert (outcomes(), list(served.waiting())) == (["pass", "fail", "pass"], ["a#2"])
    run()
    assert list(served.waiting()) == ["a#2"]
    assert review(served, "0/3", "withdraw").status == 303
    assert (outcomes(), list(served.waiting())) == (["fail"] * 3, ["a#1", "a#2"])


@pytest.mark.slow
def test_a_wrong_review_or_address_is_explained_and_stores_nothing(run_replies, view, handrail):
    run_replies({"promise": "I guarantee it.", "silent": ""})
    served = view()
    for response, status, words in [
        (review(served, "0/1", "pass", reason=" "), 400, "A review needs a reason."),
        (review(served, "0/1", "maybe"), 400, "Choose a verdict."),
        (review(served, "0/1", "withdraw"), 400, "no such review to withdraw"),
        (review(served, "1/1", "pass"), 400, "broke off"),
        (review(served, "0/1", "pass", check="<b>"), 404, "has no check &#34;&lt;b&gt;&#34;"),
        (review(served, "0/2", "pass"), 404, "has no such trial"),
        (review(served, "7/1", "pass"), 404, "has no such trial"),
        (served.ask("/runs/other/"), 404, "the store has no run"),
        (served.ask("/compare?before=latest"), 404, "two different runs"),
    ]:
        assert (response.status, words in response.text) == (status, True), words
    assert not any(trial["reviews"] for trial in handrail("report", "--out", "out").results["trials"])


def test_in_a_shard_each_link_opens_its_own_trial(run_replies, view):
    run_replies({name: f"I guarantee {name * 3}" for name in "abcd"}, "--shard", "2/2")
    served = view()
    assert ["bbb" in served.ask(f"/runs/latest/trials/{place}/1").text for place in (0, 1)] == [True, False]
