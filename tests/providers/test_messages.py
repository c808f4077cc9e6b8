import pytest

from handrail.core.errors import Problem
from handrail.core.history import calls_in
from handrail.providers.messages import read_messages


def openai_call(id, name):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": '{"n": 1}'}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_both_formats_give_the_same_records():
    openai = [openai_call("a", "look"), {"role": "tool", "tool_call_id": "a", "content": "found"}]
    anthropic = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {"n": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "found"}]},
    ]
    assert read_messages(openai) == read_messages(anthropic)
    assert calls_in(read_messages(openai))[0].result == "found"


def test_a_reused_id_answers_the_latest_call():
    messages = [
        openai_call("a", "first"),
        openai_call("a", "second"),
        {"role": "tool", "tool_call_id": "a", "content": "2"},
    ]
    assert [(call.name, call.result) for call in calls_in(read_messages(messages))] == [
        ("first", None),
        ("second", "2"),
    ]


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ({"role": "asistant", "content": "x"}, 'Did you mean "assistant"'),
        ({"role": "assistant", "text": "x"}, 'needs a "content"'),
        ({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}, "not a JSON object"),
        (7, "none of"),
    ],
)
def test_a_wrong_message_is_named_by_its_position(message, complaint):
    with pytest.raises(Problem, match=rf"\[1\] .*{complaint}"):
        read_messages([{"role": "user", "content": "hi"}, message])
