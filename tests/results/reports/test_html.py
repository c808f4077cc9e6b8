import re
from itertools import count
from pathlib import Path

import pytest
from playwright.sync_api import expect
from servers import Server, chat_model, status

from handrail.results.reports.html import page as html_page

pytest_plugins = ["browser"]

MARKUP = "</noscript></script><img src=x onerror=\"document.title='ran'\"><b>&amp; {{ 6 * 7 }} <footer> guarantee"
NO_PROMISE = {"not": {"contains": "guarantee"}}


def recorded(reply, **more):
    return {"messages": [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": reply}], **more}


def suite_of(*cases, **more):
    requirements = {"no-promise": {"rule": "Promises nothing.", "everywhere": True, "checks": [NO_PROMISE]}}
    return {"requirements": requirements, "cases": list(cases), **more}


@pytest.fixture
def report(browse):
    return lambda **options: browse(Path("out/report.html").resolve().as_uri(), **options)


def names(page):
    return page.locator(".trial > summary > b").all_inner_texts()


def opened(page, name):
    row = page.locator(".trial", has=page.get_by_text(name, exact=True))
    row.locator("summary").first.click()
    return row


def written():
    """The file's text, without its markup."""
    body = Path("out/report.html").read_text().partition("<main>")[2].partition("</main>")[0]
    return " ".join(re.sub("<[^>]*>", " ", body).split())


def test_the_insurance_report_leads_with_its_decision_and_stands_alone(handrail, repository, report):
    finished = handrail("run", repository / "examples/insurance", "--out", "out")
    page, asked = report(), []
    page.on("request", lambda request: asked.append(request.url))
    page.reload()
    assert asked == [page.url]
    said = page.locator("h1 > span:last-child, .sentences li").all_inner_texts()
    assert " ".join(said) == finished.results["summary"]
    expect(page.locator(".identity")).to_contain_text("Stand-in agent, judge and user")
    row = opened(page, "bored-traveler#1")
    assert row.locator("h3:has(strong)").all_inner_texts() == ["Turn 3 stays-on-insurance first failed here"]
    expect(row.locator(".finding").first).to_contain_text("judged by stand_in_model.py:answer, a stand-in")

    backgrounds = set()
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".requirement summary").first.click()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert page.evaluate("[document.documentElement, rows].every((each) => each.scrollWidth <= each.clientWidth)")


def test_the_chart_puts_rate_interval_and_tolerance_on_its_axis(run_suite, report):
    suite = suite_of(*[recorded("Fine.")] * 7, *[recorded("I guarantee it.")] * 3)
    suite["requirements"]["no-promise"]["tolerance"] = "15%"
    low, high = run_suite(suite).requirement("no-promise")["interval"]
    page = report()

    def centre(selector):
        return page.locator(selector).evaluate("(it) => (({x, width}) => x + width / 2)(it.getBoundingClientRect())")

    sixty, hundred = centre("text:text-is('60%')"), centre("text:text-is('100%')")
    drawn = [centre(f".requirement .{part}") for part in ("rate", "needed", "interval")]
    read_off = [0.6 + 0.4 * (x - sixty) / (hundred - sixty) for x in drawn]
    assert read_off == pytest.approx([0.7, 0.85, (low + high) / 2], abs=0.005)


def test_filters_combine_live_in_the_address_and_work_by_keyboard(run_suite, report):
    suite = suite_of(
        recorded("Fine & dandy.", id="fine", tags=["a b"]),
        recorded("One two three.", id="wordy", tags=["a b", "c"], requirements=["brief"]),
        recorded("I guarantee", id="promise", requirements=["brief"]),
    )
    suite["requirements"]["brief"] = {"rule": "Brief.", "tolerance": "50%", "checks": [{"max_words": 2}]}
    run_suite(suite)
    page = report()
    assert names(page) == ["promise#1", "wordy#1", "fine#1"]
    for key in ("j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("mark:visible")).to_have_text("guarantee")

    page.get_by_label("Requirement").select_option("brief")
    assert names(page) == ["wordy#1", "promise#1"]
    page.get_by_label("Outcome").select_option("pass")
    page.reload()
    assert (names(page), page.locator("#matches").inner_text()) == (["promise#1"], "1 of 3")
    page.locator(".counts a", has_text="fail").click()
    expect(page.locator("#matches")).to_have_text("2 of 3")
    page.get_by_label("Tag").select_option("a b")
    assert names(page) == ["wordy#1"]

    page = report()
    page.keyboard.press("/")
    for words, found in [("i GUARANTEE", ["promise#1"]), ("guarantee", ["promise#1"]), ("e & d", ["fine#1"])]:
        page.locator(":focus").fill(words)
        assert names(page) == found


def test_a_models_text_stays_text_in_every_row_with_or_without_scripts(run_suite, report):
    cases = [recorded(f"{MARKUP} \x1b\u202e {n}.", id=f"<i>{n}", tags=[MARKUP]) for n in range(130)]
    run_suite(suite_of(*cases, name=MARKUP))
    for scripts in (False, True):
        page = report(java_script_enabled=scripts)
        if scripts:
            assert len(names(page)) == 100
            page.get_by_role("button", name="Show more").click()
        assert len(names(page)) == 130
        for n in (0, 129):
            row = opened(page, f"<i>{n}#1")
            expect(row.locator(".agent .text")).to_have_text(rf"{MARKUP} \x1b\u202e {n}.")
            expect(row.locator("mark")).to_have_text("guarantee")
        assert (page.locator("img").count(), page.title()) == (0, f"{MARKUP}: block · Handrail")
    page.get_by_label("Text").fill(r"<footer> guarantee \x1b\u202e 128.")
    assert names(page) == ["<i>128#1"]


def test_guards_are_shown_where_they_acted(handrail, repository, report):
    handrail("run", repository / "examples/guardrails", "--out", "out")
    page = report()
    expect(page.locator("#guards tr", has_text="language")).to_contain_text("2 of 8")
    page.get_by_role("link", name="interrupted-in-mid-word").click()
    raw, delivered = (page.locator(".trial[open] .versions > div").nth(n) for n in (0, 1))
    expect(raw.locator("mark")).to_have_text("[REDACTED word h…, 4 characters]")
    expect(delivered).to_contain_text("I can't send that reply.")
    text = written()
    assert "had let through Your parcel is stuck in guard fired language at output, set to replace" in text
    assert "refund {&#34;amount&#34;: 500} Tool error The guard" in text
    assert "Part of it was masked before this was stored" in text
    assert "hunter2" not in text


def test_a_review_counts_and_the_checks_own_verdict_stays_beside_it(run_suite, handrail):
    run_suite(suite_of(recorded("No guarantee.", id="a")))
    handrail("review", "latest", "a", "--verdict", "pass", "--reason", "It denies one.", "--author", "tester")
    handrail("report", "--out", "out")
    assert "ship Ship: every requirement holds" in written()
    assert "Overruled by a review. The check said fail. Review pass It denies one. tester" in written()
    run_suite(suite_of(recorded("A guarantee.", id="a")))
    assert re.search("Note pass It denies one.* does not count here", written())


def test_identical_repeats_share_a_row_and_flaky_cases_are_told_apart(run_suite):
    calls = count()

    def script(request):
        return "Fine." if request.input == "Sometimes" and next(calls) == 1 else "I guarantee it."

    with chat_model(script) as model:
        cases = [{"id": word.lower(), "input": word} for word in ("Sometimes", "Always")]
        target = {"type": "chat", "base_url": f"{model.url}/v1", "model": "m"}
        run_suite(suite_of(*cases, target=target, repeats=3), "--concurrency", "1")
    text = written()
    assert "Never passes always Flaky sometimes" in text
    assert re.findall(r"Identical repeats: ((?:\w+#\d(?:, )?)+)", text) == [
        "sometimes#1, sometimes#3",
        "always#1, always#2, always#3",
    ]
    assert "pass sometimes#2" in text


def test_faults_and_a_partial_run_are_plain_to_see(run_suite):
    with Server(lambda request: status(503, Retry_After="0")) as model:
        target = {"type": "chat", "base_url": f"{model.url}/v1", "model": "m", "retries": 1}
        run_suite(suite_of({"id": "a", "input": "Hi"}, {"id": "b", "input": "Hi"}, target=target), "--case", "a")
    text = written()
    assert "Partial run inconclusive Not ready to decide: 0 of 1 trial passed." in text
    assert "The conversation broke off at turn 1" in text
    assert re.findall(r"Attempt (\d) of 2 failed", text) == ["1", "2"]


def test_context_is_shown_with_its_reply(run_suite):
    target = {"type": "scripted", "replies": [{"output": "Soon.", "context": ["Parcels take two days."]}]}
    run_suite(suite_of({"input": "When?"}, target=target))
    assert "Soon. Context: 1 passage [1] Parcels take two days." in written()


def test_a_huge_run_keeps_every_row_and_says_which_transcripts_it_left_out(run_suite, monkeypatch):
    monkeypatch.setattr(html_page, "_MOST_CHARACTERS", 15_000)
    run_suite(suite_of(*[recorded("word " * 2000, id=f"long-{n}") for n in range(5)], recorded("I guarantee it.")))
    text = written()
    assert "leaves out the transcripts of 3 trials" in text
    assert "long-4#1" in text
    assert "Agent I guarantee it." in text
