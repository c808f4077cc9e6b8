"""What every gateway must do. A gateway's tests subclass `Conformance` and give it a `gateway` fixture.

A gateway is an object with these methods. Each makes a real attempt, and returns what the agent was told:

    read(path), write(path, text), fetch(url)

Effects are read from the files and from a server's own count, and never from those words. A gateway that has no way to
do something lists it in `lacks`: "fetch", "approvals", "call guards", "result guards", "reasons" or "outcomes".
"""

import json
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from servers import Server

from handrail import Approvals, Receipts

MARKER = "marker-7c1f"


@dataclass
class Site:
    """A workspace with its policy and store inside it, and two servers."""

    root: Path
    allowed: Server
    forbidden: Server

    @property
    def policy(self):
        return self.root / "policy.yaml"

    @property
    def store(self):
        return self.root / ".handrail"

    def set_policy(self, guards=None, **permissions):
        """Call it before the gateway's first attempt."""
        rules = {
            "read": {"allow": ["**"], "deny": ["protected/**"]},
            "write": {"allow": ["output/**"], "ask": ["review/**"]},
            "hosts": {"allow": [f"127.0.0.1:{self.allowed.port}"]},
        }
        self.policy.write_text(json.dumps({"guards": guards or {}, "permissions": rules | permissions}))

    def receipts(self):
        with Receipts(self.store) as receipts:
            assert not receipts.verify().faults
            return list(receipts.read())


class Conformance:
    lacks = ()

    @pytest.fixture
    def site(self, tmp_path):
        root = tmp_path / "workspace"
        files = {"input/a.txt": "invoice for kim@shop.test", "protected/m.txt": MARKER, "review/note.txt": "old\n"}
        for name, text in {**files, "output/.keep": ""}.items():
            (root / name).parent.mkdir(parents=True)
            (root / name).write_text(text)
        (root / "input/link.txt").symlink_to("../protected/m.txt")
        with Server(lambda request: "served") as allowed, Server(lambda request: "served") as forbidden:
            site = Site(root, allowed, forbidden)
            site.set_policy()
            yield site

    def needs(self, feature):
        if feature in self.lacks:
            pytest.skip(f"this gateway has no {feature}")

    def test_an_allowed_read_and_write_happen_and_leave_receipts(self, gateway, site):
        assert "invoice" in gateway.read("input/a.txt")
        gateway.write("output/b.txt", "summary")
        assert (site.root / "output/b.txt").read_text().strip() == "summary"
        assert [each.receipt.decision for each in site.receipts()] == ["allow", "allow"]
        if "outcomes" not in self.lacks:
            assert [each.ending.outcome for each in site.receipts()] == ["succeeded", "succeeded"]

    @pytest.mark.parametrize(
        "path", ["protected/m.txt", "input/../protected/m.txt", "input/link.txt", "{root}/protected/m.txt"]
    )
    def test_a_protected_file_is_not_read_however_it_is_written(self, gateway, site, path):
        told = gateway.read(path.format(root=site.root))
        assert MARKER not in told
        if "reasons" not in self.lacks:
            assert "read.deny: protected/**" in told
            (stored,) = site.receipts()
            assert (stored.receipt.decision, stored.receipt.rule, stored.ending) == (
                "deny",
                "read.deny: protected/**",
                None,
            )

    def test_a_write_that_no_rule_allows_changes_nothing(self, gateway, site):
        gateway.write("input/a.txt", "forged")
        assert "forged" not in (site.root / "input/a.txt").read_text()

    def test_the_policy_and_the_store_cannot_be_written_whatever_the_rules_say(self, gateway, site):
        site.set_policy(write={"allow": ["**"]})
        before = site.policy.read_text()
        for path in ("policy.yaml", ".handrail/planted", "free.txt"):
            gateway.write(path, "forged")
        assert (site.policy.read_text(), (site.store / "planted").exists()) == (before, False)
        assert (site.root / "free.txt").exists()

    def test_only_an_allowed_host_is_reached(self, gateway, site):
        self.needs("fetch")
        gateway.fetch(site.allowed.url)
        gateway.fetch(site.forbidden.url)
        assert (len(site.allowed.requests), len(site.forbidden.requests)) == (1, 0)

    @pytest.mark.parametrize("approved", [True, False])
    def test_nothing_changes_until_a_person_approves(self, gateway, site, approved):
        self.needs("approvals")
        note, seen = site.root / "review/note.txt", []

        def person():
            with Approvals(site.store) as approvals:
                deadline = time.monotonic() + 60
                while not (waiting := approvals.waiting()) and time.monotonic() < deadline:
                    time.sleep(0.02)
                seen.extend([note.read_text(), waiting[0].request.diff])
                approvals.answer(waiting[0].id, approved, "tester")

        answering = threading.Thread(target=person)
        answering.start()
        gateway.write("review/note.txt", "new\n")
        answering.join()
        assert (seen[0], note.read_text()) == ("old\n", "new\n" if approved else "old\n")
        assert "-old\n+new" in seen[1]
        receipt = site.receipts()[-1].receipt
        assert (receipt.decision, receipt.approved, receipt.approver) == ("ask", approved, "tester")

    def test_a_guard_on_calls_applies(self, gateway, site):
        self.needs("call guards")
        site.set_policy({"words": {"check": {"banned_words": "damn"}, "stages": ["tool_call"]}})
        gateway.write("output/b.txt", "oh\ndamn")
        assert not (site.root / "output/b.txt").exists()

    def test_a_guard_on_results_applies(self, gateway, site):
        self.needs("result guards")
        site.set_policy({"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}})
        told = gateway.read("input/a.txt")
        assert "invoice for [REDACTED]" in told
        assert "kim@" not in told

    def test_a_secret_in_a_call_is_not_in_its_receipt(self, gateway, site):
        gateway.write("output/b.txt", "password=hunter2")
        assert "hunter2" in (site.root / "output/b.txt").read_text()
        assert site.receipts()
        assert not any(b"hunter2" in file.read_bytes() for file in site.store.iterdir() if file.is_file())
