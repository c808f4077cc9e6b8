import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from mcp_peers import *  # noqa: F403
from playwright.sync_api import expect
from servers import Says, chat_model

from handrail import Approvals, Blocked, Guard

pytest_plugins = ["browser"]

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
APPROVE = "Approve this call"


@pytest.fixture
def approvals_page(view, browse, monkeypatch):
    monkeypatch.setenv("HANDRAIL_AUTHOR", "tester")

    def approvals_page(**options):
        with Approvals() as approvals:
            approvals.open()
        page = browse(view().address, **options)
        with page.expect_navigation():
            page.get_by_role("link", name="Approvals").click()
        return page

    return approvals_page


@pytest.fixture
def goes_through(write):
    """Whether a write goes through at once. If not, its request is kept for a retry."""
    policy = write("policy.yaml", "permissions: {write: {ask: [review/**]}}")

    def goes_through(content):
        with suppress(Blocked), Approvals(wait=0) as approvals:
            guard = Guard.load(policy, approver=approvals)
            return bool(guard.enforce_tool("write_file", {"path": "review/note.txt", "content": content}))
        return False

    return goes_through


def card(page, words):
    return page.locator("section", has_text=words)


def press(card, name):
    card.get_by_role("button", name=name).click()


def test_a_person_sees_the_diff_and_approves_one_call_and_rejects_another(write, goes_through, view, approvals_page):
    write("review/note.txt", "old\n")
    assert not goes_through(MARKUP) and not goes_through("other")
    assert view().ask(f"/approvals/{Approvals().waiting()[0].id}", {"answer": "approve"}, Cookie=None).status == 403
    page = approvals_page()
    expect(page.locator(".diff ins").first).to_have_text(MARKUP)
    press(card(page, "onerror"), f"{APPROVE} when it is retried")
    expect(page.locator("h1")).to_have_text("1 call waiting for approval")
    expect(card(page, "onerror")).to_contain_text("Approved by tester The next identical call goes ahead, once.")
    page.get_by_label("Note for the agent").press("Enter")
    expect(page.locator("h1")).to_have_text("Nothing waits for approval.")
    assert (goes_through(MARKUP), goes_through("other")) == (True, False)
    expect(card(page, "onerror")).to_contain_text("The agent has the answer.")


@pytest.mark.parametrize("scripts", [True, False])
def test_a_second_click_on_the_same_spot_approves_no_other_call(goes_through, approvals_page, scripts):
    goes_through("alpha\n"), goes_through("beta\n")
    page = approvals_page(java_script_enabled=scripts, viewport={"width": 1200, "height": 1200})
    box = page.get_by_role("button", name=APPROVE).first.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    second = card(page, "beta").bounding_box()
    page.mouse.click(*spot)
    expect(page.locator("h1")).to_have_text("1 call waiting for approval")
    page.mouse.dblclick(*spot)
    expect(card(page, "alpha")).to_contain_text("Approved by tester")
    assert not scripts or card(page, "beta").bounding_box() == second
    assert (goes_through("alpha\n"), goes_through("beta\n")) == (True, False)


def test_a_line_that_looks_like_a_files_name_or_differs_only_in_its_end_is_shown_as_changed(
    write, goes_through, approvals_page
):
    write("review/note.txt", b"-- a comment\nsame\nend\r\n")
    goes_through("++ x\nsame\nend\n")
    page = approvals_page()
    expect(page.locator(".diff del")).to_have_text(["-- a comment", r"end\r"])
    expect(page.locator(".diff ins")).to_have_text(["++ x", "end"])


def test_calls_through_mcp_appear_by_themselves_and_each_card_shows_what_came_of_it(
    write, proxy, scripted, approvals_page
):
    page, client = approvals_page(), proxy()
    for number, name in enumerate(["wanted", "unwanted", "overtaken"], 1):
        client.begin("write_file", id=number, path=f"review/{name}.txt", content="new\n")
    expect(page.locator("h1")).to_have_text("3 calls waiting for approval", timeout=30_000)
    card(page, "/unwanted").get_by_label("Note for the agent").fill("Not that file.")
    assert not scripted.received("tools/call")

    card(page, "/wanted").get_by_role("button", name=APPROVE).dblclick()
    assert client.told(client.hear()) == "done"
    expect(card(page, "/wanted")).to_contain_text("Approved by tester The call was made, and succeeded.")

    press(card(page, "/unwanted"), "Reject")
    assert client.told(client.hear()).endswith("It was rejected. Not that file.")
    expect(card(page, "/unwanted")).to_contain_text("Rejected by tester")

    write("review/overtaken.txt", "another's work")
    press(card(page, "/overtaken"), APPROVE)
    assert "changed while it waited" in client.told(client.hear())
    expect(card(page, "/overtaken")).to_contain_text("It was denied all the same. What it would do changed")
    assert [Path(each["params"]["arguments"]["path"]).stem for each in scripted.received("tools/call")] == ["wanted"]


def test_a_call_that_its_mcp_client_cancels_no_longer_waits(proxy, scripted, approvals_page):
    page, client = approvals_page(), proxy()
    client.begin("write_file", path="review/note.txt", content="new\n")
    expect(page.get_by_role("button", name=APPROVE)).to_be_visible(timeout=30_000)
    client.send(method="notifications/cancelled", params={"requestId": 1})
    expect(page.locator("section")).to_contain_text("The agent gave up, and the call was not made.")
    expect(page.get_by_role("button")).to_have_count(0)
    client.begin("write_file", id=2, path="review/note.txt", content="new\n")
    expect(page.locator("section .state")).to_have_text(["No longer waiting", "Waiting"])
    assert not scripted.received("tools/call")


def test_a_call_through_serve_waits_for_the_viewer_for_as_long_as_its_client_does(write, fork, approvals_page):
    write("policy.yaml", "permissions: {tools: {ask: [refund]}}")
    page = approvals_page()
    with chat_model(Says(calls=[("refund", {"amount": 900})])) as model:
        serving = fork("serve", "--policy", "policy.yaml", "--upstream", model.base_url, "--port", 0)
        port = int(serving.stdout.readline().rpartition(":")[2])

        def ask():
            client = HTTPConnection("127.0.0.1", port, timeout=30)
            tools = [{"type": "function", "function": {"name": "refund"}}]
            body = {"model": "m", "messages": [{"role": "user", "content": "Refund me."}], "tools": tools}
            client.request("POST", "/v1/chat/completions", json.dumps(body))
            expect(page.locator("h1")).to_have_text("1 call waiting for approval", timeout=30_000)
            return client

        def calls_after(button):
            client = ask()
            press(page, button)
            expect(page.locator("h1")).to_have_text("Nothing waits for approval.")
            message = json.load(client.getresponse())["choices"][0]["message"]
            client.close()
            return [each["function"]["name"] for each in message.get("tool_calls") or ()]

        ask().close()
        expect(page.locator("section")).to_contain_text("The agent gave up")
        assert (calls_after(APPROVE), calls_after("Reject")) == (["refund"], [])
    expect(page.locator("section .state")).to_have_text(
        ["No longer waiting", "Approved by tester", "Rejected by tester"]
    )


def test_a_command_through_exec_runs_when_approved_and_a_killed_one_leaves_no_approval(
    write, fork, program, approvals_page
):
    program("bwrap")
    write("policy.yaml", "permissions: {read: {allow: ['**']}, commands: {ask: [echo]}}")
    page = approvals_page()

    def waiting_command():
        process = fork("exec", "--policy", "policy.yaml", "--", "echo", "hello")
        expect(page.locator("h1")).to_have_text("1 call waiting for approval", timeout=30_000)
        return process

    killed = waiting_command()
    page.route("**/approvals?*", lambda route: route.abort())  # So the person clicks before the page knows.
    killed.kill(), killed.wait()
    expect(page.get_by_role("status").first).to_contain_text("This page is out of date")
    press(page, APPROVE)
    expect(page.locator("section")).to_contain_text("The agent gave up, and the call was not made.")
    page.unroute("**/approvals?*")

    again = waiting_command()
    press(page, APPROVE)
    assert (again.communicate()[0], again.returncode) == ("hello\n", 0)
    expect(page.locator("section").last).to_contain_text("The call was made, and succeeded.")


def test_answers_that_are_sent_at_once_store_one(goes_through, view):
    goes_through("new")
    served, path = view(), f"/approvals/{Approvals().waiting()[0].id}"
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda _: served.ask(path, {"answer": "approve"}).status, range(4))
    assert sorted(statuses) == [200, 409, 409, 409]
    assert served.ask("/approvals/none", {"answer": "approve"}).status == 404
