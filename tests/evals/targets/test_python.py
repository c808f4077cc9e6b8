import asyncio
import json

import pytest

from handrail import InputError, ToolCall
from handrail.core.history import calls_in
from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError


@pytest.fixture
def agent(tmp_path, load):
    def agent(source, **settings):
        (tmp_path / "agent.py").write_text(f"import asyncio, json, sys, time\nfrom handrail import *\n{source}\n")
        return load(type="python", function="agent.py:reply", **settings)

    return agent


@pytest.mark.parametrize("keyword", ["def", "async def"])
async def test_the_function_gets_the_messages_so_far(agent, talk, keyword):
    session = await talk(agent(f"{keyword} reply(messages): return json.dumps(messages)"), "Hi", system="Be brief.")
    assert json.loads(session.messages[-1].content) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
    ]
    assert session.messages[-1].seconds > 0
    assert [attempt.fault for attempt in session.attempts] == [None]
    assert not session.shows_tool_calls


async def test_vars_are_given_to_a_function_that_asks_for_them(agent, talk):
    session = await talk(agent("def reply(messages, vars): return vars['customer']"), "Hi", customer="c-1")
    assert session.messages[-1].content == "c-1"


@pytest.mark.parametrize(
    "value",
    [
        "Reply('Done', ['A passage'], [ToolCall('find', {'id': 1}, 'found')])",
        "dict(output='Done', context='A passage', tool_calls=[dict(name='find', arguments={'id': 1}, result='found')])",
    ],
)
async def test_a_reply_may_report_context_and_tool_calls(agent, talk, value):
    session = await talk(agent(f"def reply(messages): return {value}"), "Hi")
    assert (session.messages[-1].content, session.messages[-1].context) == ("Done", ("A passage",))
    assert calls_in(session.messages) == (ToolCall("find", {"id": 1}, "found", id="call_1"),)


@pytest.mark.parametrize(
    ("value", "shows"),
    [("Reply('a')", False), ("Reply('a', tool_calls=[])", True), ("{'content': 'a', 'tool_calls': None}", True)],
)
async def test_no_calls_is_not_the_same_as_not_saying(agent, talk, value, shows):
    assert (await talk(agent(f"def reply(messages): return {value}"), "Hi")).shows_tool_calls is shows


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def reply(messages): raise KeyError('x')", "agent.py:reply raised KeyError: 'x'"),
        ("def reply(messages): sys.exit(3)", "raised SystemExit: 3"),
        ("async def reply(messages): sys.exit(3)", "raised SystemExit: 3"),
        ("async def reply(messages): raise asyncio.CancelledError", "raised CancelledError"),
        ("def reply(messages): raise TimeoutError('mine')", "raised TimeoutError: mine"),
        ("def reply(messages): pass", "no text and no tool call"),
        ("def reply(messages): return ' '", "no text and no tool call"),
        ("def reply(messages): return {'content': []}", "no text and no tool call"),
        ("def reply(messages): return 5", "should be text or a mapping, not int"),
        ("def reply(messages): return {'answer': 'a'}", r"only \['answer'\]"),
        ("def reply(messages): return {'tool_calls': [{}]}", "a tool call with no name"),
        ("def reply(messages): return {'tool_calls': ['find']}", "a tool call that is not a mapping"),
    ],
)
async def test_a_function_that_gives_no_reply_is_an_error(agent, talk, source, complaint):
    session = Session()
    with pytest.raises(CallError, match=complaint) as caught:
        await talk(agent(source), "Hi", session=session)
    assert [attempt.fault for attempt in session.attempts] == [str(caught.value)]


@pytest.mark.parametrize("source", ["def reply(m): time.sleep(5)", "async def reply(m): await asyncio.sleep(5)"])
async def test_a_slow_function_times_out(agent, talk, source):
    with pytest.raises(CallError, match=r"no reply within 0\.05 s"):
        await talk(agent(source, timeout=0.05), "Hi")


async def test_a_cancelled_trial_is_not_blamed_on_the_agent(agent, talk):
    task = asyncio.create_task(talk(agent("async def reply(messages): await asyncio.sleep(5)"), "Hi"))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_lone_surrogates_do_not_get_into_messages(agent, talk):
    source = "def reply(messages, x='a\\ud800'): return Reply(x, [x], [ToolCall(x, {x: [x]}, x)])"
    session = await talk(agent(source), "Hi")
    fixed = "a\ufffd"
    assert (session.messages[-1].content, session.messages[-1].context) == (fixed, (fixed,))
    assert calls_in(session.messages) == (ToolCall(fixed, {fixed: [fixed]}, fixed, id="call_1"),)


def test_a_function_that_cannot_take_the_messages_is_refused_at_load(agent):
    with pytest.raises(InputError, match=r"target\.function should take \(messages\)"):
        agent("def reply(): return 'a'")


def test_an_edit_to_the_file_makes_another_identity(agent):
    assert agent("def reply(m): return 'a'").identity() != agent("def reply(m): return 'b'").identity()


def test_a_generator_in_a_reply_is_an_error_and_not_a_clean_text(write, run_suite):
    write("agent.py", "def reply(messages): return {'output': (word for word in ['damn'])}")
    case = {"id": "a", "input": "Hi", "expect": [{"banned_words": "damn"}]}
    finished = run_suite({"target": {"type": "python", "function": "agent.py:reply"}, "cases": [case]})
    assert finished.outcomes == {"a": "error"}
