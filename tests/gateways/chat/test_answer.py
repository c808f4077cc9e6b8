import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import Says

from handrail import Guard
from handrail.gateways.chat import relay as channel
from handrail.policy.engine import Engine

WORDS = {"words": {"check": {"banned_words": ["hell", "bad apple"]}, "message": "No."}}
PII = {"pii": {"check": "no_pii", "on_fail": "redact"}}
SHORT = {"short": {"check": {"max_words": 6}, "on_fail": "truncate"}}
WHOLE = {"whole": {"check": {"not": {"contains": "o b"}}, "on_fail": "replace", "message": "No."}}
REFUNDS = {"cap": {"check": {"json_path": {"path": "$.amount", "max": 200}}, "stages": "tool_call", "message": "No."}}
FRAGMENTS = [
    "hell",
    "o",
    "bad",
    "apple",
    "desk@shop.test",
    "4111 1111 1111 1111",
    "ok",
    "字",
    "。",
    ".",
    "\n",
    *" " * 7,
]


@pytest.mark.slow
@pytest.mark.parametrize("guards", [WORDS | PII, PII | SHORT, WORDS | WHOLE], ids="+".join)
def test_any_stream_equals_the_unstreamed_result_or_stops_before_what_offends(serve, api, guards):
    says, guard, masks = Says(), Guard({"guards": guards}), Guard({"guards": PII if "pii" in guards else {}})
    proxy = serve(guards, says)

    @settings(max_examples=60)
    @given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=24), st.lists(st.integers(1, 7), min_size=1))
    def law(fragments, sizes):
        text = "".join(fragments)
        ends = itertools.takewhile(lambda end: end < len(text), itertools.accumulate(itertools.cycle(sizes)))
        says.text = [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]
        decision, whole, got = guard.decide(text), proxy.ask((api, False)), proxy.ask((api, True))
        assert whole.text == decision.text
        assert got.ending == whole.ending
        if decision.action != "deny" and not decision.replaced:
            assert got.text == decision.text
            return
        stopping = [each for each in decision.verdicts if each.outcome == "fail" and each.on_fail != "redact"]
        first = min(min((span.start for span in each.spans), default=0) for each in stopping)
        assert (got.ending, got.text[-3:]) == ("filtered", "No.")
        assert masks.decide(text[:first]).text.startswith(got.text[:-3].removesuffix("\n\n"))

    law()


def test_a_block_is_the_cleared_prefix_and_then_the_message(serve, way):
    got = serve(WORDS, "Well then, go to hell now.").ask(way)
    assert (got.text, got.ending) == ("Well then, go to No." if way[1] else "No.", "filtered")


def test_a_truncated_reply_says_that_it_is_not_whole(serve, way):
    got = serve(SHORT, "a b c d e f g h i j k").ask(way)
    assert (got.text, got.ending) == ("a b c d e f", "cut")


def test_a_call_after_a_truncated_text_still_goes_out(serve, way):
    declared = {"name": "look", "strict": True}
    tools = {
        "responses": [{"type": "function", **declared}],
        "gemini": [{"function_declarations": [{"name": "look"}]}],
    }.get(way[0], [{"type": "function", "function": declared}])
    got = serve(SHORT, Says("a b c d e f g h i j k", [("look", {})])).ask(way, tools=tools)
    assert (got.text, got.ending, got.calls) == ("a b c d e f", "calls", [("look", {})])


def test_a_monitor_changes_nothing_and_is_logged_once_without_the_text(serve, way, caplog):
    got = serve({"words": WORDS["words"] | {"on_fail": "monitor"}}, "Go to hell now.").ask(way)
    assert (got.text, got.ending) == ("Go to hell now.", "done")
    assert [(each.name, each.message) for each in caplog.records] == [
        ("handrail.guard", "guard words at output: fail, allow")
    ]


def test_output_guards_see_the_request_as_history(serve, way):
    proxy = serve({"grounded": {"check": "grounded_figures"}}, "Your limit is $500.")
    assert proxy.ask(way, "My limit is $500.").ending == "done"
    assert proxy.ask(way, "What is my limit?").ending == "filtered"


def test_a_denied_call_releases_no_part_and_holds_back_its_siblings(serve, way):
    proxy = serve(REFUNDS, Says("On it.", [("refund", {"amount": 5}), ("refund", {"amount": 987.5})]))
    got = proxy.ask(way)
    assert (got.text, got.ending, got.calls) == ("On it.\n\nNo.", "filtered", [])
    assert not any(part in proxy.post(way).text for part in ("refund", "987.", "amo", "id_"))


def test_a_denial_does_not_quote_the_call(serve, way):
    guards = {"words": {"check": {"banned_words": ["hell"]}, "stages": "tool_call"}}
    assert serve(guards, Says(calls=[("travel", {"to": "hell"})])).ask(way).text == "The call was denied."


def test_a_call_goes_out_with_its_arguments_redacted(serve, way):
    says = Says(calls=[("mail", {"to": "desk@shop.test"}), ("look", {"id": 1})])
    got = serve({"pii": PII["pii"] | {"stages": "tool_call"}}, says).ask(way)
    assert (got.ending, got.calls) == ("calls", [("mail", {"to": "[REDACTED]"}), ("look", {"id": 1})])


@pytest.mark.parametrize(("count", "released"), [(2, 2), (3, 0)])
def test_parallel_calls_count_each_other(serve, way, count, released):
    guards = {"few": {"check": {"max_tool_calls": 2}, "stages": "tool_call"}}
    assert len(serve(guards, Says(calls=[("book", {})] * count)).ask(way).calls) == released


def test_calls_go_through_the_engine_even_with_no_guard_on_them(serve, way):
    seen = []

    class Watching(Engine):
        async def enforce_tool(self, name, arguments, around):
            seen.append((name, around["call_id"]))
            return await super().enforce_tool(name, arguments, around)

    serve(WORDS, Says(calls=[("look", {})]), engine=Watching).ask(way)
    assert seen == [("look", "id_1_0")]


@pytest.mark.parametrize("arguments", ["", '{"path": "a', '{"path": "a"}'])
def test_a_call_that_was_cut_off_is_never_released(serve, api, arguments):
    arguments = {"path": "a"} if api == "gemini" else arguments  # It sends them as data, and never in part.
    got = serve(WORDS, Says("So.", [("look", {}), ("wipe", arguments)], cut=True)).ask((api, True))
    assert (got.text, got.ending, got.calls) == ("So.", "cut", [("look", {})])


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
@pytest.mark.parametrize("arguments", ['{"amount": 9', '{"amount": 987, "amount": 1}', "[987]"])
def test_a_call_whose_arguments_are_unclear_is_an_error(serve, api, arguments):
    sent = serve(REFUNDS, Says(calls=[("refund", arguments)])).post((api, True)).text
    assert "not a JSON object" in sent
    assert "refund" not in sent


@pytest.mark.parametrize("stage", ["input", "tool_call"])
def test_a_stream_is_kept_alive_while_a_person_is_asked(serve, api, stage, monkeypatch):
    monkeypatch.setattr(channel, "KEEP_ALIVE_SECONDS", 0.01)

    async def approver(decision):
        await asyncio.sleep(0.05)
        return True

    guards = {"sure": {"check": {"contains": "please"}, "stages": stage, "on_fail": "ask"}}
    proxy = serve(guards, Says(calls=[("refund", {"amount": 987})]), approver=approver)
    beat = "\n" * 4 if api == "gemini" else ": keep-alive"
    assert beat in proxy.post((api, True)).text.partition("refund")[0]
    assert proxy.ask((api, True)).calls == [("refund", {"amount": 987})]


@pytest.mark.live
@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_a_real_model_is_guarded(serve, api, live_model):
    proxy = serve(SHORT, url=live_model["base_url"], timeout=live_model["timeout"])
    most = {"max_output_tokens" if api == "responses" else "max_tokens": 40}
    got = proxy.ask((api, True), "Describe the sea in a long paragraph.", model=live_model["model"], **most)
    assert got.ending == "cut"
    assert 0 < len(got.text.split()) <= 6
