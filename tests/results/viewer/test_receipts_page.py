import pytest

from handrail import Guard, Receipts

pytest_plugins = ["browser"]

CALLER = '<b>a</b>&rule="x'


@pytest.fixture
def served(write, view):
    guards = {"pii": {"check": "no_pii", "on_fail": "redact"}, "short": {"check": {"max_words": 3}}}
    with Receipts() as store:
        guard = Guard({"mode": "monitor", "guards": guards}, receipts=store)
        for number in range(25):
            guard.enforce(f"<script>alert({number})</script> ann@shop.test", caller=CALLER)
        guard.enforce("One two three four", caller="c-2")
        guard.enforce("Fine")
    return view()


@pytest.mark.slow
def test_each_count_leads_to_its_examples(served, browse):
    page = browse(served.address)
    page.get_by_role("link", name="Receipts").click()
    assert "26 of 27 decisions" in page.locator("h1").inner_text()
    assert page.locator(".timeline rect").count() >= 2
    page.locator("#by-rule").get_by_role("link", name="1 would deny").click()
    assert "One two three four" in page.locator(".example").inner_text()
    page.go_back()
    page.locator("#by-caller").get_by_role("link", name="25", exact=True).click()
    assert "<script>alert(24)</script> [REDACTED email" in page.locator(".example").first.inner_text()
    page.get_by_role("link", name="5 earlier").click()
    page.wait_for_url("**before=**")
    assert page.locator(".example").count() == 5


@pytest.mark.parametrize(("query", "status"), [("since=x", 404), ("before=x", 404), ("rule=gone&since=all", 200)])
def test_a_wrong_query_gets_a_page(served, query, status):
    assert served.ask(f"/receipts?{query}").status == status
