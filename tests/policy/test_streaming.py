import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Blocked, Guard, Verdict, check, checks
from handrail.core.redaction import mask

CHECKS = {
    "words": checks.banned_words(["hell", "rat", "bad apple", "炸弹"]),
    "secrets": checks.no_secrets(values=["open sesame"]),
    "pii": checks.no_pii(),
    "links": checks.allowed_links(["shop.test"]),
    "length": checks.max_length(40),
    "count": checks.max_words(6),
    "sentences": checks.max_sentences(2),
    "whole": checks.not_(checks.contains("o b")),
}
FRAGMENTS = [
    *("hell", "he\u200bll", "o", "rat", "e", "bad", "apple", "炸", "弹", "。", "open", "sesame", "ok", "1.", "12"),
    *("desk@shop.test", "4111 1111 1111 1111", "call", "415-555-0132", "password=", "password", "hunter2"),
    *("Authorization: Bearer", "https://other.test/a", ".", ",", "-", "—", "\n", "\r\n", "  ", *" " * 12),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=24).map("".join)
policies = st.dictionaries(
    st.sampled_from(list(CHECKS)),
    st.sampled_from(["block", "ask", "replace", "redact", "redact", "truncate", "monitor"]),
    min_size=1,
    max_size=4,
)


def guard_of(**on_fails):
    return Guard({"guards": {name: {"check": CHECKS[name], "on_fail": each} for name, each in on_fails.items()}})


def consume(guard, chunks):
    """What the consumer got, and the `Blocked` that ended it, if one did."""
    got = []
    try:
        got.extend(guard.stream(chunks))
    except Blocked as blocked:
        return "".join(got), blocked
    return "".join(got), None


@pytest.mark.slow
@settings(max_examples=1500)
@given(texts, st.lists(st.integers(0, 7), min_size=1).filter(any), policies)
def test_any_stream_equals_the_unstreamed_result_or_stops_before_what_offends(text, sizes, policy):
    ends = itertools.takewhile(lambda end: end < len(text), itertools.accumulate(itertools.cycle(sizes)))
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]
    guard = guard_of(**policy)
    whole, (got, blocked) = guard.decide(text), consume(guard, chunks)
    if whole.action in ("allow", "rewrite") and not whole.replaced:
        assert (got, blocked) == (whole.text, None)
        return
    assert blocked.message == "I can't send that reply."
    stopping = [
        each for each in whole.verdicts if each.outcome == "fail" and each.on_fail in ("block", "ask", "replace")
    ]
    before = text[: min(span.start for each in stopping for span in each.spans)]
    masks = {name: on_fail for name, on_fail in policy.items() if on_fail == "redact"}
    cleared = [before[:end] for end in range(len(before) + 1)]
    assert got in {variant for each in cleared for variant in _masked(each, whole, masks)}


def _masked(prefix, whole, masks):
    spans = [span for each in whole.verdicts if each.guard in masks and each.outcome == "fail" for span in each.spans]
    masked = mask(prefix, [span for span in spans if span.start < len(prefix)])
    return masked, masked.rstrip()


@pytest.mark.parametrize("on_fail", ["block", "redact"])
def test_no_part_of_an_address_is_sent_wherever_the_stream_splits(on_fail):
    text = "Write to desk@shop.test today"
    for at in range(len(text) + 1):
        got, _ = consume(guard_of(pii=on_fail), [text[:at], text[at:]])
        assert got == "Write to [REDACTED] today" if on_fail == "redact" else "Write to ".startswith(got)


def test_a_word_that_holds_a_banned_one_is_allowed():
    assert consume(guard_of(words="block"), "Your rate is separate") == ("Your rate is separate", None)


def test_prose_is_released_word_by_word():
    guard = guard_of(words="block", secrets="redact", pii="redact", links="block")
    assert list(guard.stream("That parcel is late.")) == ["That ", "parcel ", "is ", "late."]


def test_a_length_limit_lets_a_stream_flow_and_ends_it_early():
    pieces = list(guard_of(count="truncate").stream(itertools.cycle(["more", " and", " "])))
    assert "".join(pieces) == "more and more and more and"
    assert len(pieces) > 2


def test_nothing_is_released_until_a_whole_reply_check_has_cleared_it():
    assert list(guard_of(words="block", sentences="block").stream("One two. Three")) == ["One two. Three"]
    assert consume(guard_of(words="block", sentences="block"), "One. Two. Three.")[0] == ""


def test_a_guard_that_only_monitors_holds_nothing_back_and_still_reports():
    seen = []
    guard = Guard({"guards": {"g": {"check": CHECKS["words"], "on_fail": "monitor"}}}, on_evaluation=seen.append)
    assert list(guard.stream(["he", "ll"])) == ["he", "ll"]
    assert [each.outcome for each in seen] == ["fail"]


class Upstream:
    """Endless, and not its own iterator, like the SDKs' streams."""

    closed = False

    def __iter__(self):
        return itertools.chain(["To ", "he", "ll "], itertools.repeat("and on "))

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.closed = True


async def test_a_block_closes_the_upstream():
    guard, upstream, other = guard_of(words="block"), Upstream(), Upstream()
    assert (consume(guard, upstream)[0], upstream.closed) == ("To ", True)
    got = []
    with pytest.raises(Blocked):
        async for piece in guard.astream(other):
            got.append(piece)
    assert (got, other.closed) == (["To "], True)


def test_text_that_is_held_when_the_upstream_breaks_is_not_released():
    def breaks():
        yield "Mail desk@sho"
        raise ConnectionError

    stream = guard_of(pii="redact").stream(breaks())
    assert next(stream) == "Mail "
    with pytest.raises(ConnectionError):
        next(stream)


def test_an_endless_stream_is_stopped_at_the_limit():
    guard = Guard({"guards": {"g": CHECKS["sentences"]}, "limits": {"characters": 1000}})
    got, blocked = consume(guard, itertools.repeat("a" * 10))
    assert got == ""
    assert "too long" in blocked.message


def test_a_long_tail_that_never_settles_is_not_read_again_for_each_chunk():
    read = []

    @check(settled=lambda text: read.append(len(text)) or 0)
    def patient(reply):
        return Verdict.of(True)

    assert consume(Guard({"guards": {"g": patient}}), "1 " * 20_000) == ("1 " * 20_000, None)
    assert sum(read) < 6 * 40_000


@pytest.mark.parametrize("chunk", [None, b"kiwi", {"text": "kiwi"}])
def test_a_chunk_that_is_not_text_is_named_and_nothing_held_is_released(chunk):
    stream = Guard({"guards": {"fruit": {"check": {"banned_words": ["kiwi"]}}}}).stream(["ki", chunk, "wi"])
    with pytest.raises(TypeError, match=f"chunks should be str, not {type(chunk).__name__}. Pass on only the text"):
        next(stream)


@pytest.mark.parametrize("text", ["你好。炸弹 谢谢", "（你好），炸弹 谢谢"])
def test_a_truncation_keeps_the_cjk_punctuation_that_a_stream_has_released(text):
    guard = Guard({"guards": {"words": {"check": CHECKS["words"], "on_fail": "truncate"}}})
    assert "".join(guard.stream(list(text))) == guard.enforce(text) == text.partition("炸")[0]
