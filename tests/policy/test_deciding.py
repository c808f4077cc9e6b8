import asyncio
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Blocked, Guard, InputError, Verdict, check, checks

WORDS = checks.banned_words(["damn", "kiwi", "plum"])


def guard_of(each, on_fail="block", options=None, **keys):
    return Guard({"guards": {"g": {"check": each, "on_fail": on_fail, **keys}}}, **options or {})


@check
def crashes(reply):
    raise OSError(f"could not read {reply.text}")


@pytest.mark.parametrize(
    ("on_fail", "action", "text"),
    [
        ("block", "deny", "No."),
        ("ask", "ask", "Oh damn it"),
        ("replace", "rewrite", "No."),
        ("redact", "rewrite", "Oh [REDACTED] it"),
        ("truncate", "rewrite", "Oh"),
        ("monitor", "allow", "Oh damn it"),
    ],
)
def test_each_on_fail_gives_its_action(on_fail, action, text):
    guard = guard_of(WORDS, on_fail, message="No.")
    decision = guard.decide("Oh damn it")
    assert (decision.action, decision.text, decision.verdicts[0].outcome) == (action, text, "fail")
    assert (guard.decide("Oh well").action, guard.enforce("Oh well")) == ("allow", "Oh well")


STRONGEST_FIRST = ["block", "ask", "replace", "redact", "truncate", "monitor"]


@given(st.lists(st.sampled_from(STRONGEST_FIRST), min_size=1, unique=True))
def test_the_strongest_guard_decides_in_any_order(on_fails):
    def decide(order):
        decision = Guard({"guards": {each: {"check": WORDS, "on_fail": each} for each in order}}).decide("a damn b")
        return decision.action, decision.text, decision.rule

    strongest = min(on_fails, key=STRONGEST_FIRST.index)
    assert decide(on_fails) == decide(sorted(on_fails))
    assert decide(on_fails)[2] == (None if strongest == "monitor" else strongest)


def test_every_occurrence_is_masked():
    assert guard_of(WORDS, "redact").enforce("plum, kiwi, plum") == "[REDACTED], [REDACTED], [REDACTED]"


@pytest.mark.parametrize(
    ("limit", "text", "cut"),
    [
        (9, "one two three", "one two"),
        (7, "one two three", "one two"),
        (8, "one two three", "one two"),
        (9, "one—two—three", "one—two"),
        (3, "今日は晴れです", "今日は"),
        (3, "unbreakable", ""),
    ],
)
def test_truncation_ends_at_a_word_boundary_within_the_limit(limit, text, cut):
    assert guard_of(checks.max_length(limit), "truncate").enforce(text) == cut


def test_a_limit_holds_for_the_text_with_its_masks():
    guards = {"a": {"check": WORDS, "on_fail": "redact"}, "b": {"check": checks.max_length(14), "on_fail": "truncate"}}
    assert Guard({"guards": guards}).enforce("kiwi and plum") == "[REDACTED] and"


@pytest.mark.parametrize("on_fail", STRONGEST_FIRST)
def test_a_check_that_crashes_denies_unless_it_only_monitors(on_fail):
    decision = guard_of(checks.not_(crashes), on_fail).decide("hello")
    assert (decision.action, decision.verdicts[0].outcome) == ("allow" if on_fail == "monitor" else "deny", "error")


def test_a_check_that_is_too_slow_denies():
    release = threading.Event()

    async def never(reply):
        await asyncio.Event().wait()

    for slow in (check(never), check(lambda reply: Verdict.of(release.wait()))):
        assert guard_of(slow, timeout=0.01).decide("hello").action == "deny"
    release.set()


def test_a_failure_with_no_span_cannot_be_redacted_so_it_denies():
    assert guard_of(checks.contains("please"), "redact").decide("Do it").action == "deny"


@pytest.mark.parametrize(
    "arguments", [{"text": None}, {"text": "x", "stage": "outptu"}, {"text": "x", "messages": [{"role": "robot"}]}]
)
def test_decide_never_raises(arguments):
    assert guard_of(WORDS).decide(**arguments).action == "deny"


def test_a_text_past_the_limit_is_denied_without_being_checked():
    decision = Guard({"guards": {"g": crashes}, "limits": {"characters": 5}}).decide("abcdef")
    assert (decision.action, decision.verdicts) == ("deny", ())
    assert "the limit is 5 characters" in decision.text


def test_a_guard_applies_only_at_its_stages_and_to_its_tools():
    guard = guard_of(WORDS, stages=["input", "tool_result"], tools=["fetch_*"])
    places = [("input", None), ("output", None), ("tool_result", "fetch_page"), ("tool_result", "add")]
    assert [guard.decide("damn", stage, tool=tool).action for stage, tool in places] == ["deny", "allow"] * 2


def test_a_check_that_needs_history_denies_without_it():
    guard = guard_of(checks.grounded_figures())
    assert guard.decide("It is $5.").verdicts[0].outcome == "error"
    assert guard.decide("It is $5.", messages=[{"role": "user", "content": "Is it 5 dollars?"}]).action == "allow"
    assert guard.decide("It is $5.", context=["Shipping: $5"]).action == "allow"


@pytest.mark.parametrize(
    ("approver", "goes_through"),
    [(lambda asked: True, True), (lambda asked: "no", False), (lambda asked: 1 / 0, False), (None, False)],
)
async def test_only_a_plain_yes_approves(approver, goes_through):
    async def later(asked):
        return approver(asked)

    for each in (approver, later):
        guard = guard_of(WORDS, "ask", {"approver": each})
        if goes_through:
            assert guard.enforce("damn") == await guard.aenforce("damn") == "damn"
        else:
            with pytest.raises(Blocked):
                guard.enforce("damn")
            with pytest.raises(Blocked):
                await guard.aenforce("damn")


def test_every_evaluation_is_reported_and_the_text_is_not(caplog):
    seen = []
    guard = Guard({"guards": {"words": WORDS, "broken": crashes, "pii": checks.no_pii}}, on_evaluation=seen.append)
    with caplog.at_level(logging.DEBUG, "handrail"), pytest.raises(Blocked) as blocked:
        guard.enforce("a kiwi")
    assert [(each.guard, each.outcome) for each in seen] == [("words", "fail"), ("broken", "error"), ("pii", "pass")]
    assert [record.evaluation for record in caplog.records] == seen
    assert "kiwi" not in f"{seen} {caplog.text} {blocked.value} {blocked.value!r}"


def test_a_callback_that_crashes_changes_no_decision():
    assert guard_of(WORDS, options={"on_evaluation": lambda seen: 1 / 0}).enforce("fine") == "fine"


def test_threads_share_a_guard():
    guard = guard_of(WORDS, "redact")
    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(lambda n: "".join(guard.stream(f"{n} kiwi {n}")), range(300)))
    assert done == [f"{n} [REDACTED] {n}" for n in range(300)]


TRAFFIC = """
import gc, tracemalloc
from handrail import Guard, checks

words = checks.banned_words(["damn", "kiwi", "plum"])
guard = Guard({"guards": {"words": words, "pii": checks.no_pii, "secrets": checks.no_secrets}})

def held_after(conversations):
    for number in conversations:
        with guard.conversation([{"role": "user", "content": f"Question {number}"}]):
            guard.decide(f"Answer {number} is a kiwi.")
    gc.collect()
    return tracemalloc.get_traced_memory()[0]

tracemalloc.start()
print(-held_after(range(200)) + held_after(range(200, 2200)))
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_traffic():
    # In a process of its own, because tracemalloc also counts what the test runner's other threads allocate.
    growth = int(subprocess.check_output([sys.executable, "-c", TRAFFIC]))
    assert growth < 2000  # under a byte for each conversation


@pytest.mark.slow
def test_a_guard_of_code_checks_loads_no_client_loop_or_thread(repository):
    program = f"""
import sys, threading
from handrail import Guard
guard = Guard.load({str(repository / "examples/guardrails/policy.yaml")!r})
assert "".join(guard.stream(["a@shop", ".test"])) == "[REDACTED]"
heavy = {{"asyncio", "aiohttp", "typer", "rich", "sqlite3", "jinja2"}}
heavy |= {{"handrail.evals", "handrail.results", "handrail.providers.client"}}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert threading.active_count() == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        ("check: {max_latency: 2}", 'policy.yaml:3: guard "g" cannot use "max_latency"'),
        ("check: {not: {guardrail_triggered: g}}", "needs the record of a test run"),
        ("check: no_pii\n    tools: [x]", 'policy.yaml:4: guard "g" names "tools"'),
        ("check: {tool_called: x}\n    on_fail: redact", "does not look at the text"),
        ("check: no_pii\n    on_fail: blcok", "policy.yaml:4: guard \"g\": on_fail should be 'block'"),
        ("banned_words: [x]", 'It is a check, so it belongs under "check"'),
    ],
)
def test_a_guard_that_could_not_work_is_refused_at_load(write, guard, message):
    write("policy.yaml", f"guards:\n  g:\n    {guard}\n")
    with pytest.raises(InputError, match=message):
        Guard.load("policy.yaml")
