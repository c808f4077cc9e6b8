import json
from pathlib import Path

import pytest
from servers import chat_model, status


def suite_of(reply="A long answer indeed", limit=2, **more):
    cases = [{"id": "a", "input": "Hi", "expect": [{"max_words": limit}, "plain_text"]}]
    return {"name": "s", "target": {"type": "scripted", "replies": [reply]}, "cases": cases, **more}


@pytest.fixture
def review(handrail):
    def review(verdict, *options, run="latest", case="a"):
        action = ["--withdraw"] if verdict == "withdraw" else ["--verdict", verdict]
        return handrail("review", run, case, *action, "--reason", "I read it.", "--author", "tester", *options)

    return review


@pytest.fixture
def report(handrail):
    return lambda run="latest": handrail("report", run, "--out", "out")


def test_a_review_counts_keeps_the_original_and_can_be_withdrawn(run_suite, review, report, handrail):
    assert run_suite(suite_of()).code == 1
    assert "is now ship" in review("pass").out
    finished = report()
    (trial,) = finished.results["trials"]
    assert (finished.code, trial["outcome"], trial["verdicts"][0]["outcome"]) == (0, "pass", "fail")
    assert [(each["verdict"], each["reason"], each["author"]) for each in trial["reviews"]] == [
        ("pass", "I read it.", "tester")
    ]
    assert "A review overruled the checks in 1 trial." in finished.results["summary"]
    review("withdraw")
    assert (report().code, report().results["trials"][0]["reviews"]) == (1, [])
    assert len(handrail("reviews").out.splitlines()) == 2


def test_a_pass_can_be_overruled_and_the_last_review_stands(run_suite, review, report):
    run_suite(suite_of("Short"))
    review("fail")
    assert "review fail by tester: I read it." in report().text
    review("pass")
    assert report().code == 0


def test_a_review_of_one_check_leaves_the_others(run_suite, review, report):
    run_suite(suite_of("A **long** answer"))
    review("pass", "--check", "max_words")
    assert [each["reviewed"] for each in report().verdicts] == ["pass", None]
    assert report().code == 1


def test_confirming_a_failure_fails_no_other_check(run_suite, review, report):
    run_suite(suite_of())
    review("fail")
    assert [each["reviewed"] for each in report().verdicts] == ["fail", None]


def test_a_later_run_inherits_a_review_only_with_the_same_conversation_and_check(run_suite, review, report):
    earlier = run_suite(suite_of()).results["run"]
    run_suite(suite_of())
    review("pass")
    assert (run_suite(suite_of()).code, report(earlier).code) == (0, 1)
    for changed in (suite_of("Another long answer"), suite_of(limit=1)):
        finished = run_suite(changed)
        (trial,) = finished.results["trials"]
        assert (finished.code, trial["reviews"], trial["notes"][0]["reason"]) == (1, [], "I read it.")
        assert "note pass by tester" in finished.text


def test_a_conversation_that_a_person_failed_stays_failed_under_other_checks(run_suite, review, handrail, write):
    run_suite(suite_of("Short"))
    review("fail")
    write("suite.yaml", suite_of("Short", limit=1))
    assert (handrail("rescore", "latest").code, run_suite(suite_of("Short", limit=5)).code) == (1, 1)
    assert run_suite(suite_of("Other", limit=5)).code == 0


def test_a_failure_that_a_person_found_outlasts_the_name_of_its_requirement(run_suite, review):
    rule = {"checks": ["no_pii"], "everywhere": True, "tolerance": "zero"}
    run_suite(suite_of("Short", requirements={"safe": rule}))
    review("fail", "--requirement", "safe")
    assert run_suite(suite_of("Short", requirements={"private": rule})).requirement("private")["decision"] == "block"


def test_a_failure_that_a_person_found_is_not_taken_for_a_later_one_that_is_tolerated(run_suite, review):
    run_suite(suite_of("Short reply"))
    review("fail")
    brief = {"checks": [{"max_words": 1}], "tolerance": "100%", "everywhere": True}
    assert run_suite(suite_of("Short reply", requirements={"brief": brief})).code == 1


def test_exported_reviews_count_in_a_fresh_store(run_suite, review, handrail):
    run_suite(suite_of())
    review("pass")
    handrail("reviews", "--export", "reviews.jsonl")
    assert run_suite(suite_of(reviews="reviews.jsonl"), "--store", "ci-1").code == 0
    review("withdraw")
    handrail("reviews", "--export", "reviews.jsonl")
    assert run_suite(suite_of(), "--store", "ci-2", "--reviews", "reviews.jsonl").code == 1


def test_reviews_are_not_passed_over_in_a_checkout_of_another_name(review, handrail, write):
    suite = {key: value for key, value in suite_of("Short").items() if key != "name"}
    write("app/suite.yaml", suite)
    handrail("run", "app")
    review("fail")
    handrail("reviews", "--export", "reviews.jsonl")
    for folder, name in [("app", {}), ("ci", {}), ("ci", {"name": "app"}), ("ci", {"name": "other"})]:
        write(f"{folder}/suite.yaml", suite | name | {"reviews": "../reviews.jsonl"})
        assert handrail("run", folder, "--store", f"store-{folder}").code == 1


def test_suites_share_a_file_of_reviews_but_a_new_name_drops_no_failure(run_suite, review, handrail):
    run_suite(suite_of("Short"))
    review("fail")
    handrail("reviews", "--export", "reviews.jsonl")
    other = run_suite(suite_of("Other", name="other", reviews="reviews.jsonl"), "--store", "ci")
    assert (other.code, other.results["trials"][0]["notes"]) == (0, [])
    review("pass", "--store", "ci")
    handrail("reviews", "--export", "reviews.jsonl", "--store", "ci")
    assert run_suite(suite_of("Short", name="other", reviews="reviews.jsonl"), "--store", "ci").code == 1
    assert "is now ship" in review("withdraw", "--store", "ci").out


@pytest.mark.parametrize(("verdict", "limit"), [("fail", 2), ("pass", 1)])
def test_only_a_failure_outlasts_a_new_field_beside_the_reply(run_suite, review, write, verdict, limit):
    write("agent.py", "def old(messages): return 'A b'\ndef new(messages): return {'output': 'A b', 'source': 'kb'}")
    run_suite(suite_of(limit=limit, target={"type": "python", "function": "agent.py:old"}))
    review(verdict)
    assert run_suite(suite_of(limit=limit, target={"type": "python", "function": "agent.py:new"})).code == 1


def test_a_pass_excuses_nothing_in_another_suite(run_suite, review):
    run_suite(suite_of())
    review("pass")
    assert run_suite(suite_of(name="other")).code == 1


def test_rescoring_reads_the_suites_reviews(run_suite, review, handrail, write):
    for store in (".handrail", "theirs"):
        run_suite(suite_of("Short"), "--store", store)
    review("fail", "--store", "theirs")
    handrail("reviews", "--export", "reviews.jsonl", "--store", "theirs")
    write("suite.yaml", suite_of("Short", reviews="reviews.jsonl"))
    assert handrail("rescore", "latest").code == 1


def test_exporting_keeps_what_others_put_in_the_file_and_a_wrong_line_is_named(run_suite, review, handrail, write):
    for store in ("mine", "theirs"):
        run_suite(suite_of(), "--store", store)
        review("pass", "--store", store)
        handrail("reviews", "--export", "reviews.jsonl", "--store", store)
    first, second = Path("reviews.jsonl").read_text().splitlines()
    write("reviews.jsonl", f"{first}\n{json.dumps(json.loads(second) | {'verdict': 'maybe'})}")
    assert "reviews.jsonl:2: the review: verdict should be" in handrail("reviews", "--import", "reviews.jsonl").err


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"verdict": "fail"}, "another that says something else"),
        ({"id": "new", "withdraw": "abc"}, 'unknown key "withdraw". Did you mean "withdraws"?'),
        ({"id": "new", "time": "yesterday"}, "time should be a time such as"),
        ({"id": "new", "reason": " "}, "needs a reason"),
    ],
)
def test_an_edit_to_exported_reviews_is_neither_passed_over_nor_undone(run_suite, review, handrail, write, edit, said):
    run_suite(suite_of())
    review("pass")
    handrail("reviews", "--export", "reviews.jsonl")
    file = write("reviews.jsonl", edited := json.dumps(json.loads(Path("reviews.jsonl").read_text()) | edit))
    for refused in (run_suite(suite_of(reviews="reviews.jsonl")), handrail("reviews", "--export", file)):
        assert (refused.code, "reviews.jsonl:1: the review" in refused.err, said in refused.err) == (2, True, True)
    assert file.read_text() == edited


def test_repeats_that_differ_are_reviewed_one_at_a_time(run_suite, review, report):
    with chat_model(lambda request: ["Short", "A long one", "A longer one still"][request.number - 1]) as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m"}
        run_suite(suite_of(target=target, repeats=3, concurrency=1))
    assert "Review each with --repeat: 2, 3." in review("pass").err
    review("pass", "--repeat", 2)
    assert [each["outcome"] for each in report().results["trials"]] == ["pass", "pass", "fail"]


def test_a_conversation_that_never_happened_cannot_be_passed(run_suite, review):
    with chat_model(lambda request: status(400)) as model:
        run_suite(suite_of(target={"type": "chat", "base_url": model.base_url, "model": "m"}))
    assert "there is nothing to pass" in review("pass").err


def test_a_wrong_review_is_refused(run_suite, review, handrail):
    run_suite(suite_of())
    assert 'has no case "aa". Did you mean "a"?' in review("pass", case="aa").err
    assert 'has no check "max_word". Did you mean "max_words"?' in review("pass", "--check", "max_word").err
    assert "no such review" in review("withdraw").err
    assert "needs a reason" in handrail("review", "latest", "a", "--verdict", "pass", "--reason", " ").err
    assert handrail("review", "latest", "a", "--verdict", "pass").code == 2


def test_an_inherited_pass_does_not_excuse_a_failure_that_the_reviewer_never_saw(write, run_suite, review):
    write("policy.yaml", {"guards": {"words": {"check": {"banned_words": "long"}, "on_fail": "monitor"}}})
    suite = suite_of(policy="policy.yaml")
    suite["cases"][0]["expect"].append({"guardrail_triggered": "words"})
    run_suite(suite)
    review("pass")
    assert run_suite(suite).code == 0
    write("policy.yaml", {"guards": {"words": {"check": {"banned_words": "short"}, "on_fail": "monitor"}}})
    finished = run_suite(suite)
    assert (finished.code, len(finished.results["trials"][0]["notes"])) == (1, 1)
