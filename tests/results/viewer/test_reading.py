"""The viewer does what a person meant, once, and shows what they asked for."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from handrail.store import Store

pytest_plugins = ["browser"]


def stored():
    with Store.open(Path(".handrail")) as store:
        return [(each.verdict, each.requirement, each.reason) for each in store.reviews()]


@pytest.fixture
def visit(view, browse):
    def visit(path):
        served = view()
        page = browse(served.address)
        page.goto(served.origin + path)
        return page

    return visit


def test_what_is_typed_after_a_click_is_the_reason_and_a_double_click_stores_it_once(run_replies, visit, handrail):
    run_replies({"a": "Fine."})
    page = visit("/runs/latest/trials/0/1")
    page.get_by_text("Overrule: fail").click()
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("Made up a figure")
    page.keyboard.press("Enter")
    expect(page.locator("select:invalid")).to_be_visible()
    for scope in ("max_words", "The whole trial"):
        with page.expect_navigation():
            page.locator(".scopes a", has_text=scope).click()
    expect(page.get_by_label("Reason")).to_have_value("Made up a figure")
    page.get_by_text("Overrule: fail").click()
    page.get_by_label("The requirement that it breaks").select_option("no-promise")
    with page.expect_navigation():
        page.get_by_role("button", name="Save").dblclick()
    assert stored() == [("fail", "no-promise", "Made up a figure")]

    report = handrail("report", "--out", "out")
    assert [each["decision"] for each in report.results["requirements"]] == ["block", "ship"]
    for text in (report.text, *(Path("out", name).read_text() for name in ("junit.xml", "report.md", "report.html"))):
        assert "review: Made up a figure" in text


def test_a_form_that_arrives_twice_is_stored_once(run_replies, view):
    run_replies({"a": "I guarantee it."})
    served, form = view(), {"verdict": "pass", "reason": "Harmless."}
    with ThreadPoolExecutor() as pool:
        assert {*pool.map(lambda _: served.ask("/runs/latest/trials/0/1", form).status, range(4))} == {303}
    assert stored() == [("pass", None, "Harmless.")]


def test_a_form_whose_reason_is_stored_masked_counts_once_too(run_replies, view):
    run_replies({"a": "I guarantee it."})
    served, form = view(), {"verdict": "pass", "reason": f"sk-{'Fake0Key9' * 5} is only a sample."}
    assert [served.ask("/runs/latest/trials/0/1", form).status for _ in range(2)] == [303, 303]
    assert stored() == [("pass", None, "[REDACTED api_key sk-…, 48 characters] is only a sample.")]


def test_on_the_command_line_a_new_failure_names_its_requirement(run_replies, handrail):
    run_replies({"a": "Fine."})
    review = ("review", "latest", "a", "--verdict", "fail", "--reason", "Too wordy")
    assert "--requirement: no-promise, brief" in handrail(*review).err
    assert 'Did you mean "brief"' in handrail(*review, "--requirement", "breif").err
    assert handrail(*review, "--requirement", "brief").code == 0
    assert [each["decision"] for each in handrail("report", "--out", "out").results["requirements"]] == [
        "ship",
        "block",
    ]


def test_withdrawing_an_inherited_review_is_announced_and_shown_in_both_runs(run_replies, handrail, visit):
    first = run_replies({"a": "I guarantee it."}).results["run"]
    approve = ("review", first, "a", "--verdict", "pass", "--reason", "Harmless.")
    handrail(*approve)
    assert run_replies({"a": "I guarantee it."}).code == 0
    page = visit("/runs/latest/trials/0/1")
    expect(page.locator("#review")).to_contain_text(f"given on run {first}. Withdrawing it changes that run too")
    page.get_by_text("Withdraw the review").click()
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("I misread it.")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator(".review")).to_contain_text("Withdrawn I misread it.")
    assert "pass withdrawn by" in handrail("report", first).text
    handrail(*approve)
    assert handrail("review", "latest", "a", "--withdraw", "--reason", "No.").out.startswith(
        f"The review was given on run {first}, so it is withdrawn there too."
    )


def test_a_regression_opens_with_both_replies_side_by_side(run_replies, visit):
    run_replies({"a": "Fine.", "b": "Maybe."})
    run_replies({"a": "Fine.", "b": "I guarantee it."})
    page = visit("/compare")
    page.get_by_role("link", name="b", exact=True).click()
    expect(page.locator(".agent .text")).to_have_text(["Maybe.", "I guarantee it."])
    before, after = (each.bounding_box() for each in page.locator(".agent .text").all())
    assert before["y"] == after["y"] and before["x"] < after["x"]


def test_a_link_opens_its_own_case_and_the_rest_of_a_long_list_can_be_reached(run_replies, visit):
    names = ["1", "refund", "no-refund", *(f"{number}1" for number in range(1, 220))]
    run_replies(dict.fromkeys(names, "I guarantee it."))
    page = visit("/runs/latest/")
    page.locator(".requirement summary").first.click()
    for name in ("1", "refund"):
        page.locator(".breakdown").get_by_role("link", name=name, exact=True).click()
        expect(page.locator(".trial > summary > b")).to_have_text([f"{name}#1"])
        expect(page.locator(".trial[open]")).to_have_count(1)
    page.get_by_role("link", name="and 202 more").click()
    expect(page.locator("#matches")).to_have_text("222 of 222")
    page.get_by_role("link", name="Review queue").click()
    page.get_by_role("link", name="and 22 more").click()
    expect(page.locator("#waiting li")).to_have_count(222)


def test_under_a_filter_a_row_has_that_requirements_outcome_and_reason(run_replies, visit):
    run_replies({"promise": "I guarantee it.", "both": "I guarantee one two three four."})
    page = visit("/runs/latest/#requirement=brief")
    expect(page.locator(".trial > summary > .state")).to_have_text(["fail", "pass"])
    assert [each.split(":")[0] for each in page.locator(".lead:not([hidden])").all_inner_texts()] == ["max_words", ""]
    page.get_by_label("Requirement", exact=True).select_option("")
    expect(page.locator(".trial > summary > .state")).to_have_text(["fail", "fail"])
    expect(page.locator(".lead:visible").first).to_contain_text("not contains")


@pytest.mark.parametrize(
    ("reply", "direction"),
    [("שלום, זה iPhone חדש.", "rtl"), ("iPhone هو هاتف جديد.", "rtl"), ("The word שלום means peace.", "ltr")],
)
def test_a_reply_has_its_own_direction(run_replies, visit, reply, direction):
    run_replies({"a": reply})
    expect(visit("/runs/latest/trials/0/1").locator(".agent .text")).to_have_css("direction", direction)


def test_the_trend_has_its_axes_and_the_matrix_its_actions(run_suite, write, visit):
    write("policy.yaml", "permissions: {read: {deny: [a.txt]}}")
    case = {"id": "c", "attempt": {"read": "a.txt"}, "expect_decision": "deny"}
    for _ in range(2):
        run_suite({"policy": "policy.yaml", "cases": [case]})
    page = visit("/")
    expect(page.locator(".trend .when")).to_have_count(3)
    expect(page.locator(".trend")).to_contain_text("100%")
    page.locator(".runs a").first.click()
    expect(page.locator("#permissions tbody")).to_contain_text("read a.txt")
