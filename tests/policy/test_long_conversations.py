"""Four times the length takes about four times the work, counted in lines of Python that are run."""

import asyncio
import json
import random
import sys
from contextlib import suppress
from itertools import count

import pytest

from handrail import Blocked, Guard, checks
from handrail.core.trial import Transcript
from handrail.evals.runner.scorer import score
from handrail.evals.suite import Expectation
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.policy.walk import walk
from handrail.providers.messages import read_conversation

pytestmark = pytest.mark.slow

ON_TEXT = {
    "grounded": checks.grounded_figures(),
    "pii": checks.no_pii(),
    "leak": checks.no_prompt_leak(),
}
ON_CALLS = {
    "order": checks.preceded_by("look_up", same=["order"]),
    "never-needed": checks.preceded_by("look_up", before=["delete"]),
    "most": checks.max_tool_calls(1),
    "never": checks.tool_not_called(["look_up", "refund"]),
    "errors": checks.no_tool_errors(),
}
SHAPES = ["clean", "failing", "unanswered", "no ids", "one message", "system messages"]
ORDERS = count(1000)


def conversation(shape, turns):
    messages, calls = [{"role": "system", "content": "Help the customers of a shop."}], []
    for turn in range(turns):
        order = f"T{next(ORDERS)}"
        if shape != "no ids" or not turn:
            messages.append({"role": "user", "content": f"Refund {order}."})
        if shape == "system messages":
            messages.append({"role": "system", "content": f"The fee for {order} is $5."})
        for name in ("look_up", "refund"):
            call = {"name": name, "arguments": {"order": order}, "id": "" if shape == "no ids" else name + order}
            if shape == "one message":
                calls.append(call)
                continue
            messages.append({"role": "assistant", "tool_calls": [call]})
            if shape not in ("unanswered", "no ids"):
                result = f"Error: no {order}" if shape == "failing" else "Done."
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        messages.append({"role": "assistant", "content": f"Refunded {order}. Ask jane@mail.test."})
    return [*messages, *([{"role": "assistant", "tool_calls": calls}] if calls else [])]


def lines_run(work):
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        asyncio.run(work)
    finally:
        sys.settrace(before)
    return lines


def assert_linear(work, turns=20):
    """What the last turns add is what the first did, whatever it costs to start."""
    asyncio.run(work(2))
    short, medium, long = (lines_run(work(turns * times)) for times in (1, 2, 4))
    assert long - medium < 2.1 * (medium - short)


def policy_of(named):
    stages = ["output", "tool_call", "tool_result"]
    return build_policy({"guards": {name: {"check": check, "stages": stages} for name, check in named.items()}})


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", [*ON_CALLS, "grounded", "leak"])
def test_a_policy_walks_a_conversation_in_linear_time(name, shape):
    engine = Engine(policy_of({name: (ON_TEXT | ON_CALLS)[name]}))

    async def replay(messages):
        for step in walk(messages):
            outcomes = [verdict.outcome for verdict in (await step.decide(engine)).verdicts]
            assert step.stage == "input" or outcomes in (["pass"], ["fail"], ["not_exercised"])

    assert_linear(lambda turns: replay(read_conversation(conversation(shape, turns))))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_conversation_is_scored_in_linear_time(shape):
    all_at_once = checks.no_pii(sees="conversation")
    expectations = [Expectation(each, ("sound",)) for each in [*ON_TEXT.values(), *ON_CALLS.values(), all_at_once]]

    async def scored_twice(transcript):
        verdicts = await score(expectations, transcript, {})
        assert "error" not in {verdict.outcome for verdict in verdicts}
        assert await score(expectations, transcript, {}, verdicts) == verdicts

    assert_linear(lambda turns: scored_twice(Transcript(read_conversation(conversation(shape, turns)))))


@pytest.mark.parametrize("name", ON_CALLS)
def test_parallel_guarded_tools_take_linear_time(name):
    guard = Guard(policy_of({name: ON_CALLS[name]}))

    @guard.tool
    async def look_up(order):
        return await asyncio.sleep(0, json.dumps({"order": order}))

    async def call(order):
        with suppress(Blocked):
            await look_up(order)

    async def converse(turns):
        with guard.conversation(conversation("no ids", turns)) as held:
            before = len(held.messages)
            for turn in range(turns):
                await asyncio.gather(call(turn), call(-turn))
        assert len(held.messages) == before + 4 * turns

    assert_linear(converse)


@pytest.mark.parametrize("opening", ["", "Hello", "Help the customers of a shop."])
def test_a_prompt_that_grows_is_looked_for_as_one_text(opening):
    added = ["Staff get in by the", "green door behind the old bakery on Mondays."]
    messages = [{"role": "system", "content": opening}, {"role": "user", "content": "Hi"}]
    messages += [{"role": "system", "content": text} for text in added]
    guard, reply = Guard({"guards": {"leak": ON_TEXT["leak"]}}), " ".join(added)
    grown = guard.decide(reply, messages=messages)
    assert grown.action == "deny"
    assert grown == guard.decide(reply, messages=[{"role": "system", "content": " ".join([opening, *added])}])
    if opening:  # The opening that other conversations share has not grown.
        assert guard.decide(reply, messages=messages[:2]).action == "allow"


def test_a_list_that_is_given_again_is_decided_as_if_it_were_new():
    policy = {"guards": {"first": {"stages": "tool_call", "check": {"preceded_by": {"tool": "look", "same": "id"}}}}}
    guard, messages, pick = Guard(policy), [{"role": "user", "content": "Hi"} for _ in range(4)], random.Random(17)
    seen = set()
    for number in range(300):
        call = {"type": "function_call", "call_id": str(number), "name": "look", "arguments": {"id": pick.randrange(9)}}
        result = {"type": "function_call_output", "call_id": str(number), "output": "ok"}
        calls = [each for each in messages if "arguments" in each]
        match pick.randrange(5):
            case 0 if calls:
                pick.choice(calls)["arguments"]["id"] = pick.randrange(9)
            case 1:
                del messages[pick.randint(4, len(messages)) :]
            case 2:
                messages.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]})
            case _:
                messages += [call, result]
        again, anew = (each.decide_tool("pay", {"id": 1}, messages=messages) for each in (guard, Guard(policy)))
        assert again == anew
        seen.add(again.action)
    assert seen == {"allow", "deny"}
