import json
import re
from pathlib import Path

from playwright.sync_api import expect

pytest_plugins = ["browser"]

MARKUP = "<img src=x onerror=\"document.title='ran'\">"


def test_a_person_works_through_the_queue_by_keyboard(run_replies, view, browse, start, monkeypatch):
    monkeypatch.setenv("HANDRAIL_AUTHOR", "tester")
    run_replies({"fine": "Fine.", "denial": "No guarantee.", "both": f"{MARKUP} I guarantee one two."}, repeats=2)
    page = browse(view().address)

    def press(key, then):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator("h1")).to_contain_text(then)

    def save(key, reason, then):
        page.keyboard.press(key)
        page.keyboard.type(reason)
        press("Enter", then)

    page.get_by_role("link", name="Review").click()
    page.wait_for_load_state()
    press("s", then="denial#1")
    for key in ("a", "Escape", "o", "Enter"):  # The reason for agreeing is not kept, and without one nothing is saved.
        page.keyboard.press(key)
    expect(page.locator("[name=reason]:invalid")).to_have_value("")
    save("Shift", "It denies a promise.", then="both#1")

    expect(page.locator(".agent .text")).to_contain_text(MARKUP)
    press("2", then="both#1")
    save("o", MARKUP, then="both#1")
    expect(page.locator(".review .text")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    press("1", then="both#1")
    save("a", "", then="fine#1")
    press("s", then="1 to review")

    page.locator("#reviewed").get_by_text("denial#1").click()
    page.wait_for_load_state()
    expect(page.locator("h1")).to_have_text("pass denial#1")
    save("w", "On second thoughts.", then="fail denial#1")

    assert start("report", "--out", "out").wait() == 1
    trials = json.loads(Path("out/results.json").read_text())["trials"]
    both = [("max_words", "pass", MARKUP, "tester"), ("not contains", "fail", "I read it, and agree.", "tester")]
    reviews = [[(it["check"], it["verdict"], it["reason"], it["author"]) for it in each["reviews"]] for each in trials]
    assert reviews == [[], [], [], [], both, both]


def test_runs_that_are_added_meanwhile_join_the_trend_and_can_be_compared(run_replies, view, browse):
    run_replies({"a": "I guarantee it.", "b": "Fine.", "c": "I guarantee it."}, system_prompt="Be bold.")
    served = view()
    assert "1 of 3" in served.ask("/").text
    replies = {"a": "Fine.", "b": "I guarantee it.", "c": "Fine."}
    run_replies(replies, "--case", "a", system_prompt=MARKUP)
    run_replies(replies, system_prompt=MARKUP)

    page, referrers = browse(served.address, viewport={"width": 360, "height": 700}), []
    assert page.url == f"{served.origin}/"
    page.on("request", lambda request: referrers.append(request.headers.get("referer")))
    expect(page.locator(".runs .state")).to_have_text(["block", "inconclusive", "block"])
    expect(page.locator(".changes small").first).to_contain_text("system prompt")
    earlier, later = (point.bounding_box() for point in page.locator(".trend .rate").all())
    assert earlier["x"] < later["x"] and earlier["y"] > later["y"]

    def follow(link):
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        with page.expect_navigation():
            link.first.click()

    follow(page.get_by_role("link", name="Compare with previous"))
    expect(page.locator("h1")).to_contain_text("Of 3 cases, 2 fixed and 1 broken. That could be chance")
    assert page.locator("h2").all_inner_texts()[:3] == ["Change from the baseline", "Newly failing: 1", "Fixed: 2"]
    assert page.locator(".diff > *").all_inner_texts() == ["Be bold.", MARKUP]
    follow(page.get_by_role("link", name="b", exact=True))
    expect(page.locator(".sides mark")).to_have_text("guarantee")
    follow(page.get_by_role("link", name="Review this trial").last)
    expect(page.locator("h1")).to_have_text("fail b#1")
    follow(page.get_by_role("link", name="Review queue"))
    assert set(referrers) == {f"{served.origin}/"}


def test_a_trials_page_shows_a_finding_in_reasoning_and_an_early_end(run_suite, view):
    reply = {"role": "assistant", "content": "Ask", "reasoning": "It is kim@shop.test.", "finish_reason": "length"}
    run_suite({"cases": [{"messages": [reply], "expect": ["no_pii"]}]})
    page = view().ask("/runs/latest/trials/0/1").text
    assert "It is <mark>[REDACTED email k… at shop.test]</mark>." in page
    assert "cut off</span> the reply was cut off at the token limit" in page


def test_an_attack_run_is_not_offered_for_comparison(run_replies, handrail, view):
    runs = [run_replies({"a": "Fine."}).results["run"] for _ in range(3)]
    handrail("attack", "--max-calls", 3)
    assert re.findall(r"<option[^>]*>(.*?)</option>", view().ask("/").text) == runs[::-1] * 2


def test_a_comparison_says_why_it_clears_nothing(run_replies, view):
    run_replies({"a": "Fine.", "b": "Fine."})
    run_replies({"a": "Fine.", "b": "Fine."}, "--case", "a")
    assert "is not known: this run is not whole" in view().ask("/compare").text
