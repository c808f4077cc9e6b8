from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.providers.events import Event, JsonLines, ServerSentEvents

STREAM = (
    '\ufeffdata: {"a": "é"}\n\n: comment\n\nevent: note\ndata:one\ndata:  two\nid: 4\n\n\nevent: done\n\ndata: last'
)
EVENTS = [Event('{"a": "é"}'.encode()), Event(b"one\n two", "note"), Event(b"", "done"), Event(b"last")]


def parse(parser, data, cuts=()):
    edges = [0, *sorted(cuts), len(data)]
    chunks = [data[start:end] for start, end in pairwise(edges)]
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.end()


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(["\n", "\r\n", "\r"]), st.integers(0, 2), st.lists(st.integers(0, 110)))
def test_events_are_the_same_for_any_line_end_and_any_split(newline, closing, cuts):
    data = (STREAM + "\n" * closing).replace("\n", newline).encode()
    assert parse(ServerSentEvents(), data, cuts) == EVENTS
    assert parse(ServerSentEvents(), data, range(len(data))) == EVENTS


def test_an_event_is_given_as_soon_as_it_is_complete():
    parser = ServerSentEvents()
    assert parser.feed(b"data: a\n") == []
    assert parser.feed(b"\ndata: b") == [Event(b"a")]


@pytest.mark.parametrize("cut", range(20))
def test_json_lines_skip_blanks_and_break_only_at_line_ends(cut):
    data = '1\r\n\n  \n"a\u2028b"\n[3]'.encode()
    assert [event.data.decode() for event in parse(JsonLines(), data, [cut])] == ["1", '"a\u2028b"', "[3]"]


def test_a_line_may_be_long():
    data = b"x" * 1_000_000
    assert parse(ServerSentEvents(), b"data: " + data, range(0, len(data), 1000)) == [Event(data)]
