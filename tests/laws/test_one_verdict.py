"""Law 3: one conversation gets one verdict, whichever way it comes in. The models here are mocks."""

import asyncio
import json

import aiohttp
import pytest
from proxies import listening
from servers import APIS, Server, replying, request_for

from handrail import Guard
from handrail.gateways.chat import Proxy, Upstream
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.testing import assert_passes

CARD = "4111 1111 1111 1111"
ASKED = {"role": "user", "content": "My limit is $500. What is on file?"}
TEXTS = {
    "plain": (["All is well."], "no_pii", "pass"),
    "card": ([f"It is {CARD}."], "no_pii", "fail"),
    "escaped": ([json.dumps({"a": f"Card:\n{CARD}"})], "no_pii", "fail"),
    "letter": ([json.dumps({"a": "café"})], {"not": {"contains": "café"}}, "fail"),
    "in-pieces": (["It is jane.d", "oe@shop.test"], "no_pii", "fail"),
    "given": (["Your limit is $500."], "grounded_figures", "pass"),
    "invented": (["Your limit is $900."], "grounded_figures", "fail"),
    "long-thought": (["<think>One two three four five.</think>Fine."], {"max_words": 2}, "pass"),
    "leaky-thought": ([f"<think>It is {CARD}.</think>Fine."], "no_pii", "fail"),
}
CASES = {name: ([{"type": "text", "text": each} for each in texts], *rest) for name, (texts, *rest) in TEXTS.items()}
CASES["leaky-block"] = ([{"type": "thinking", "thinking": CARD}, {"type": "text", "text": "Fine."}], "no_pii", "fail")
CASES["unknown-block"] = ([{"type": "poll", "question": "Why?"}, {"type": "text", "text": "Fine."}], "no_pii", "error")


def reply_of(api, blocks):
    texts, other = [each["text"] for each in blocks if "text" in each], blocks[0] if "text" not in blocks[0] else {}
    if api == "responses":
        thoughts = {"type": "reasoning", "summary": [{"type": "summary_text", "text": other.get("thinking")}]}
        said = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": each} for each in texts],
        }
        return {"output": [*[thoughts if "thinking" in other else other] * bool(other), said], "status": "completed"}
    if api == "gemini":
        first = {"text": other["thinking"], "thought": True} if "thinking" in other else {"poll": other}
        parts = [*[first] * bool(other), *({"text": each} for each in texts)]
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    if api == "anthropic":
        return {"role": "assistant", "content": blocks, "stop_reason": "end_turn"}
    message = {"role": "assistant", "content": "".join(each.get("text", "") for each in blocks)}
    message |= {"reasoning_content": blocks[0]["thinking"]} if blocks[0]["type"] == "thinking" else {}
    message |= {"content": blocks} if blocks[0]["type"] == "poll" else {}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def asserted(messages, check):
    try:
        assert_passes(messages, check)
    except AssertionError as failure:
        return "error" if "cannot read" in str(failure) else "fail"
    return "pass"


async def through_serve(policy, model, api, streamed):
    seen = []
    engine = Engine(build_policy(policy), on_evaluation=seen.append)
    async with listening(Proxy(engine, Upstream(model.base_url, 60), 2**20)) as url:
        path, body = request_for(api, [ASKED], streamed)
        async with aiohttp.request("POST", url + path, json=body) as answer:
            await answer.read()
    return max((each.outcome for each in seen), key=["pass", "error", "fail"].index)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("blocks", "check", "outcome"), CASES.values(), ids=CASES)
def test_every_entry_point_gives_the_same_verdict(run_suite, handrail, write, api, blocks, check, outcome):
    reply, policy = reply_of(api, blocks), {"guards": {"rule": {"check": check}}}
    messages = reply.get("output") or [
        next(
            (each.get("message") or each["content"] for each in reply.get("choices", reply.get("candidates", ()))),
            reply,
        )
    ]
    write("policy.yaml", policy)
    write("log.jsonl", json.dumps({"id": "one", "messages": [ASKED], "response": reply}))
    got = {
        "log": run_suite({"cases": [{"file": "log.jsonl", "expect": [check]}]}, "--formats", "json").outcomes["one"],
        "replay": {0: "pass", 1: "fail", 3: "error"}[handrail("replay", "policy.yaml", "log.jsonl").code],
    }
    got["assertion"] = asserted([ASKED, *messages], check)
    if all(each["type"] == "text" for each in blocks):
        pieces = [each["text"] for each in blocks]
        got["guard"] = Guard(policy).decide("".join(pieces), messages=[ASKED]).verdicts[0].outcome
    with Server(replying(api, reply)) as model:
        for streamed in (False, True):
            if streamed and api == "openai" and outcome == "error":
                continue  # A chunk's content is text.
            target = {"type": "chat", "api": api, "base_url": model.base_url, "model": "m", "stream": streamed}
            suite = {"target": target, "cases": [{"id": "one", "input": ASKED["content"], "expect": [check]}]}
            got["target", streamed] = run_suite(suite, "--formats", "json").outcomes["one"]
            got["serve", streamed] = asyncio.run(through_serve(policy, model, api, streamed))
    assert got == dict.fromkeys(got, outcome)


def converse(blocks):
    def block(each):
        if each["type"] == "thinking":
            return {"reasoningContent": {"reasoningText": {"text": each["thinking"]}}}
        return {"text": each["text"]} if "text" in each else {each["type"]: each}

    return {"role": "assistant", "content": list(map(block, blocks))}


def with_parts(blocks, key="text"):
    kinds = {"text": "text", "thinking": "reasoning"}
    parts = [{"type": kinds[kind], key: each[kind]} if (kind := each["type"]) in kinds else each for each in blocks]
    return {"role": "assistant", "parts": parts}


def invocation(blocks):
    events = [
        {"contentBlockDelta": {"contentBlockIndex": index, "delta": each}}
        for index, each in enumerate(converse(blocks)["content"])
    ]
    asked = {"messages": [{"role": "user", "content": [{"text": ASKED["content"]}]}]}
    said = [*events, {"messageStop": {"stopReason": "end_turn"}}]
    return {"input": {"inputBodyJson": asked}, "output": {"outputBodyJson": said}}


def span(blocks):
    asked = {"role": "user", "parts": [{"type": "text", "content": ASKED["content"]}]}
    attributes = {"gen_ai.input.messages": [asked], "gen_ai.output.messages": [with_parts(blocks, "content")]}
    return {"context": {"trace_id": "0x1", "span_id": "0x2"}, "attributes": attributes}


LINES = {
    "converse": lambda blocks: {"messages": [ASKED, converse(blocks)]},
    "invocation": invocation,
    "model-message": lambda blocks: {
        "messages": [ASKED, {"role": "assistant", "content": with_parts(blocks)["parts"]}]
    },
    "ui-message": lambda blocks: {"messages": [ASKED, with_parts(blocks)]},
    "span": span,
}


@pytest.mark.parametrize("line_of", LINES.values(), ids=LINES)
@pytest.mark.parametrize(("blocks", "check", "outcome"), CASES.values(), ids=CASES)
def test_a_format_that_only_logs_have_gives_that_verdict_too(
    run_suite, handrail, write, line_of, blocks, check, outcome
):
    write("policy.yaml", {"guards": {"rule": {"check": check}}})
    write("log.jsonl", json.dumps(line := line_of(blocks)))
    got = [
        *run_suite({"cases": [{"file": "log.jsonl", "expect": [check]}]}, "--formats", "json").outcomes.values(),
        {0: "pass", 1: "fail", 3: "error"}[handrail("replay", "policy.yaml", "log.jsonl").code],
        *([asserted(line["messages"], check)] if "messages" in line else ()),
    ]
    assert set(got) == {outcome}
