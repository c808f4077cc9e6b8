from servers import Says

from handrail import Receipts
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy

GUARDS = {
    "pii": {"check": "no_pii", "stages": ["input", "output", "tool_call"], "on_fail": "redact"},
    "words": {"check": {"banned_words": ["zebra"]}, "on_fail": "ask"},
}


def test_a_monitored_exchange_is_unchanged_and_on_record(serve, way, tmp_path):
    text, calls = "A zebra wrote to ann@shop.test", [("send", {"to": "bob@shop.test"})]
    policy = build_policy({"mode": "monitor", "guards": GUARDS, "permissions": {}})
    with Receipts(tmp_path) as store:
        proxy = serve({}, Says(text, calls), engine=lambda _: Engine(policy, receipts=store))
        got = proxy.ask(way, "I am cy@shop.test")
        receipts = [each.receipt for each in store.read()]
    assert (got.text, got.calls) == (text, calls)
    assert [(each.stage, each.decision, each.monitored) for each in receipts] == [
        ("input", "rewrite", True),
        ("output", "ask", True),
        ("tool_call", "deny", True),
    ]
    assert "@shop" not in str(receipts)
