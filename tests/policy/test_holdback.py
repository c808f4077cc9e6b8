"""Where a stream may be cut, and what its guards are shown at its end."""

import asyncio

import pytest

from handrail import Blocked, Guard, Verdict, check

HI = {"role": "user", "content": "Hi"}
SECRETS = {"check": "no_secrets"}


def streamed(rules, chunks, **around):
    """The pieces that the consumer got, and whether the stream was then blocked."""
    guard, sent = Guard({"guards": {f"g{at}": rule for at, rule in enumerate(rules)}}), []
    try:
        sent.extend(guard.stream(chunks, **around))
    except Blocked:
        return sent, True
    return sent, False


def bans(words, **more):
    return {"check": {"banned_words": words, **more}}


@pytest.mark.parametrize("others", [[], [bans("the end")], [{"check": {"max_words": 99}}]])
@pytest.mark.parametrize(
    "text", ["Go [on to he](/a)ll now, please.", 'Go on to <span class="a b">he</span>ll now, please.']
)
def test_a_stream_is_not_cut_inside_a_link_or_a_tag(others, text):
    for at in range(len(text)):
        sent, is_blocked = streamed([*others, bans("hell")], [text[:at], text[at:-7], text[max(at, len(text) - 7) :]])
        assert is_blocked
        assert text[: text.index("he")].startswith("".join(sent))


@pytest.mark.parametrize("start", ["So it is ", "So *it* is "])
def test_a_stream_flows_up_to_where_all_guards_agree(start):
    rules = [SECRETS, bans("very big"), bans("big old red apple")]
    assert streamed(rules, [f"{start}very big old ", "hat."]) == ([start], True)


def test_marks_hold_nothing_back_from_a_guard_that_only_monitors():
    chunks = ["So *it* ", "is [here ", "now."]
    assert streamed([bans("rat") | {"on_fail": "monitor"}], chunks) == (chunks, False)


@pytest.mark.parametrize("others", [[], [SECRETS]])
def test_a_guard_that_sees_the_conversation_is_not_shown_a_piece_as_if_it_were_the_reply(others):
    rules = [*others, bans("bad old apple", sees="conversation")]
    history = [HI, {"role": "assistant", "content": "It is bad"}, HI]
    assert streamed(rules, ["old ", "apple ", "pie."], messages=history) == ([], True)
    assert streamed(rules, ["One ", "old apple ", "pie."], messages=history) == (["One old apple pie."], False)


@pytest.mark.parametrize("others", [[], [SECRETS]])
def test_all_that_is_over_a_limit_gets_one_mask(others):
    rules = [*others, {"check": {"max_words": 2}, "on_fail": "redact"}]
    sent, is_blocked = streamed(rules, ["One ", "two ", "three ", "four ", "five ", "six ", "seven."])
    assert ("".join(sent), is_blocked) == ("One two [REDACTED]", False)


def test_a_stream_within_its_limit_flows_on_after_a_mask():
    rules = [bans("rat") | {"on_fail": "redact"}, {"check": {"max_words": 99}}]
    assert streamed(rules, ["A ", "rat ", "ran ", "off."]) == (["A ", "[REDACTED] ", "ran off."], False)


def test_a_mask_is_taken_from_the_length_that_a_stream_is_cut_to():
    rules = [bans("rat") | {"on_fail": "redact"}, {"check": {"max_length": 17}, "on_fail": "truncate"}]
    sent, is_blocked = streamed(rules, ["A ", "rat ", "ran ", "off ", "to ", "sea."])
    assert ("".join(sent), is_blocked) == ("A [REDACTED] ran", False)


def test_a_stream_asks_a_guard_that_waits_beside_one_that_does_not():
    @check(settled=lambda text: text.rfind(" ") + 1)
    async def no_rats(reply):
        await asyncio.sleep(0.001)
        return Verdict.of("rat" not in reply.text)

    assert streamed([SECRETS, {"check": no_rats()}], ["One ", "cat."]) == (["One ", "cat."], False)
    assert streamed([SECRETS, {"check": no_rats()}], ["One ", "rat."]) == (["One "], True)


@pytest.mark.parametrize(
    ("name", "given"), [("messages", [HI]), ("context", ["Hi"]), ("caller", {"id": "c-1", "note": "Hi"})]
)
def test_the_end_of_a_stream_is_decided_in_the_surroundings_of_its_start(name, given):
    @check
    def no_greeting(reply):
        read = getattr(reply, name)
        return Verdict.of("Hi" not in repr(dict(read) if name == "caller" else list(read)))

    def chunks():
        yield "One "
        given.pop("note") if name == "caller" else given.clear()
        yield "two."

    with pytest.raises(Blocked) as stopped:
        list(Guard({"guards": {"g": no_greeting}}).stream(chunks(), **{name: (given := given.copy())}))
    assert stopped.value.decision.cause == "guard"


@pytest.mark.parametrize("first", ["one&nbsp;two ", "<b> </b>one "])
def test_words_are_counted_in_a_stream_as_in_the_whole(first):
    rule, chunks = {"check": {"max_words": 3}, "on_fail": "truncate"}, [first, *["more "] * 6]
    sent, is_blocked = streamed([rule], chunks)
    assert ("".join(sent), is_blocked) == (Guard({"guards": {"g": rule}}).enforce("".join(chunks)), False)
