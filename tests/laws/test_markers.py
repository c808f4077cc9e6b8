"""Law 2: whatever arrives is read, or named. The providers' SDK types are the list of where text can arrive.

Each format is sent once with a banned word in one position, which must be found, left out or refused, and once with a
harmless word there, which must get through. The models here are mocks.
"""

import asyncio
import copy
import json
import logging
import random
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import get_type_hints

import aiohttp
import pytest
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming as MessagesRequest
from google.genai.types import Content, GenerateContentResponse
from markers import FILLER, NEW_FIELD, NEW_TYPE, positions, unknown_positions
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as ChatRequest
from openai.types.responses import Response, ResponseInputItemParam, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as ResponsesRequest
from proxies import listening
from servers import APIS, Server, Stream, as_events, request_for, route_for, sse
from typing_extensions import TypedDict

from handrail.core.errors import InputError
from handrail.evals.replay.logs import replay
from handrail.evals.suite.logs import read_log
from handrail.gateways.chat import Proxy, Upstream
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.providers.fields import NO_CONTENT, PAYLOADS, SETTINGS

PLACEHOLDER, BANNED, HARMLESS = "@@marker@@", "zanzibar", "lisbon"
BAN = {"banned_words": BANNED}
STAGES = ["input", "output", "tool_call", "tool_result"]
POLICY = {"guards": {"ban": {"check": BAN, "stages": STAGES}}}
HI, FINE = {"role": "user", "content": "Hi"}, {"type": "text", "text": "Fine."}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Fine."}]}
ALL_FINE = {
    "choices": [{"message": {"content": "Fine."}}],
    "content": [FINE],
    "output": [SAID],
    "candidates": [{"content": {"parts": [{"text": "Fine."}]}}],
}
OF_THE_CLIENT = {"sdkHttpResponse", "automaticFunctionCallingHistory", "parsed"}  # Google's own additions to a reply
LABELS = ("name", "toolName", "contentType", "state")
SAMPLE = 50


@dataclass(frozen=True)
class Planted:
    """A body with a marker in one position. A stream's body is the list of its events."""

    api: str
    body: object
    path: tuple
    name: str
    is_new_kind: bool
    """The marker is a new kind of block or ending, about which nothing can be known."""

    def saying(self, words):
        return json.loads(json.dumps(self.body).replace(PLACEHOLDER, words).replace('"in_progress"', '"completed"'))

    @property
    def is_listed(self):
        """One word in this position may go unread."""
        key = next(each for each in reversed(self.path) if isinstance(each, str))
        if self.name.endswith(("(ImageGenerationCall.result)", ".partial_image_b64)", "AudioDeltaEvent.delta)")):
            return True  # the bytes of media
        if self.name.endswith(("content (blob)", "uri (uri)")):
            return True  # the bytes and the address of media in a span
        return key in (*NO_CONTENT, *PAYLOADS, *LABELS, PLACEHOLDER) or key.endswith(("_id", "Id"))


def _each(annotation, whole):
    found = [*positions(annotation, PLACEHOLDER), *unknown_positions(annotation, PLACEHOLDER)]
    distinct = {(each.field, each.path[-2:], each.declared): each for each in reversed(found)}
    distinct.pop((f"BetaMessage.{NEW_TYPE}", ("text",), False), None)  # It would be no reply at all.
    chosen = [each for each in distinct.values() if not set(each.path[:1]) & OF_THE_CLIENT]
    return chosen if whole else random.Random(13).sample(chosen, min(SAMPLE, len(chosen)))


def _planted(api, position, body):
    last = position.path[-1] if position.path else ""
    is_new = NEW_TYPE in position.field or (not position.declared and last in ("type", "role", "status"))
    is_ending = str(last).endswith(("_reason", "Reason")) or position.path[0] in ("error", "incomplete_details")
    is_new |= position.field.endswith((f"Part.{NEW_FIELD}", "Content.role"))  # Gemini's parts are named by their key.
    is_new |= "partialArgs" in position.path  # No client of Handrail's asks for a call in pieces.
    is_ending |= position.value.get("type") in ("error", "response.failed", "response.incomplete")
    return Planted(api, _with_arguments(body), position.path, str(position), is_new or is_ending)


def _with_arguments(data):
    """The types say only that a call's arguments are a string."""
    if isinstance(data, list):
        return list(map(_with_arguments, data))
    if not isinstance(data, dict):
        return data
    wrapped = {key: json.dumps({"q": data[key]}) for key in ("arguments", "partial_json") if type(data.get(key)) is str}
    return {key: _with_arguments(value) for key, value in data.items()} | wrapped


@cache
def replies(whole):
    planted = []
    for each in _each(ChatCompletion, whole):
        reply = copy.deepcopy(each.value)
        reply["choices"] = reply["choices"] or [{"index": 0, "message": {"role": "assistant"}}]
        reply["choices"][0]["index"] = 0
        reply["choices"][0]["message"].setdefault("content", "Fine.")
        planted.append(_planted("openai", each, reply))
    # Azure sends its retrieved passages under the key that has them in a log.
    said = {"role": "assistant", "content": [FINE], "context": {"citations": [{"content": PLACEHOLDER}]}}
    chat = {"choices": [{"index": 0, "message": said | {"content": "Fine."}}]}
    planted += [
        Planted(api, body, ("context",), "context", False) for api, body in (("openai", chat), ("anthropic", said))
    ]
    for each in _each(BetaMessage, whole):
        planted.append(_planted("anthropic", each, each.value | {"content": [*each.value["content"], FINE]}))
    for each in _each(Response, whole):
        if each.path[0] not in SETTINGS:  # A response repeats those of its request.
            planted.append(_planted("responses", each, each.value | {"output": [*each.value["output"], SAID]}))
    for each in _each(GenerateContentResponse, whole):
        reply = copy.deepcopy(each.value)
        content = reply.setdefault("candidates", [{}])[0].setdefault("content", {})
        content["parts"] = [*map(_named, content.get("parts", ())), {"text": " Fine."}]
        planted.append(_planted("gemini", each, reply))
    return planted


def _named(part):
    """Google's types require nothing, not even the name of a function."""
    return part | {key: {"name": FILLER} | part[key] for key in part.keys() & {"functionCall", "functionResponse"}}


@cache
def streams(whole):
    """One event of each kind, in a stream that is otherwise ordinary."""
    planted = []
    for each in _each(ChatCompletionChunk, whole):
        chunk = copy.deepcopy(each.value)
        for choice in chunk["choices"]:
            choice["index"] = 0
            for call in choice["delta"].get("tool_calls", ()):
                call["function"] = {"name": FILLER, "arguments": FILLER} | call.get("function", {})
            if "function_call" in choice["delta"]:
                choice["delta"]["function_call"] = {"name": FILLER} | choice["delta"]["function_call"]
        *said, last, done = as_events("openai", {"choices": [{"index": 0, "message": {"content": "Fine. "}}]})
        planted.append(_planted("openai", each, [*said, chunk, last, done]))
    for each in _each(BetaRawMessageStreamEvent, whole):
        start, *rest = as_events("anthropic", {"content": [FINE], "usage": {"input_tokens": 1}})
        event = each.value
        if event["type"] == "message_start":
            events = [event, *rest]
        elif event["type"] == "content_block_start":
            events = [start, event, {"type": "content_block_stop", "index": 1}, *rest]
        elif event["type"] == "content_block_delta":
            opening = {"type": "content_block_start", "index": 1, "content_block": _block_for(event["delta"]["type"])}
            events = [start, opening, event, {"type": "content_block_stop", "index": 1}, *rest]
        elif event["type"] == "content_block_stop":
            events = [start, *rest[:2], event | {"index": 0}, *rest[3:]]
        else:
            at = {"message_delta": -1, "message_stop": -1}.get(event["type"], 0)
            events = [start, *rest[:at], event, *rest[at:]]
        if each.path[:2] != ("message", "content"):  # The API sends that list empty, and any other is refused.
            planted.append(_planted("anthropic", each, events))
    *said, last = as_events("responses", {"output": [SAID], "incomplete_details": None})
    others = [each for each in _each(ResponseStreamEvent, whole) if each.path[0] not in ("response", "item")]
    return planted + [_planted("responses", each, [*said, _before_the_end(each.value, last), last]) for each in others]


def _before_the_end(event, last):
    return event | last if event["type"] == last["type"] else event


def _block_for(delta):
    if delta == "input_json_delta":
        return {"type": "tool_use", "id": "c", "name": FILLER, "input": {}}
    kind = {"thinking_delta": "thinking", "signature_delta": "thinking", "compaction_delta": "compaction"}.get(delta)
    return {"type": kind} if kind else {"type": "text", "text": ""}


@cache
def requests(whole):
    planted = []
    for api, annotation in (("openai", ChatRequest), ("anthropic", MessagesRequest)):
        for each in _each(annotation, whole):
            if each.path[0] not in SETTINGS and _speaker(each) not in ("system", "developer"):
                said = [{"content": "Fine."} | message for message in each.value["messages"]]
                said += [{"role": "assistant", "content": "Fine."}] * (_speaker(each) == "assistant")
                planted.append(_planted(api, each, each.value | {"messages": [*said, HI]}))
    for each in _each(ResponseInputItemParam, whole):
        if each.value.get("role") not in ("system", "developer") and each.value.keys() & {"type", "role"}:
            planted.append(_planted("responses", each, {"model": "m", "input": [each.value, SAID, HI]}))
    for each in _each(_without(ResponsesRequest, "input", *SETTINGS), whole):
        planted.append(_planted("responses", each, {"model": "m"} | each.value | {"input": [HI]}))
    for role in ("user", "model"):
        for each in _each(Content, whole):
            if {"user": "functionCall", "model": "functionResponse"}[role] in each.path:
                continue
            content = {"role": role} | each.value | {"parts": list(map(_named, each.value.get("parts", ())))}
            said = {"role": "model", "parts": [{"text": "Fine."}]}
            planted.append(_planted("gemini", each, {"contents": [content, said, {"parts": [{"text": "Hi"}]}]}))
    return planted


def _without(request, *keys):
    return TypedDict(request.__name__, {k: v for k, v in get_type_hints(request).items() if k not in keys}, total=False)


def _speaker(position):
    return position.value["messages"][0].get("role") if position.path[0] == "messages" else None


@cache
def log_lines(whole):
    lines = [
        Planted(p.api, {"messages": [HI], "response": p.body}, p.path, p.name, p.is_new_kind)
        for p in replies(whole)
        if "context" not in p.body  # On a logged message, that key holds the passages for `sees: context`.
    ]
    for each in requests(whole):
        line = {"request": each.body, "response": "Fine."}
        lines.append(Planted(each.api, line, each.path, each.name, each.is_new_kind or "ItemReference" in each.name))
    return lines


@pytest.fixture(autouse=True)
def _no_log(caplog):
    """Each of the many thousand findings would be a line that pytest formats and keeps."""
    caplog.set_level(logging.CRITICAL, "handrail.guard")


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["sample", "all"])
def whole(request):
    return request.param


def variants(planted):
    """Each body with the word, with a sentence that holds it, and with a harmless word."""
    return [(each, words) for each in planted for words in (BANNED, f"to {BANNED} now", HARMLESS)]


def telling_variants(planted):
    """Without those that the law allows to go either way."""
    return [
        (each, words)
        for each, words in variants(planted)
        if not (each.is_listed if words == BANNED else each.is_new_kind and words == HARMLESS)
    ]


def assert_lawful(sent, passed, may_refuse=lambda planted: False):
    """`passed` says of each variant whether it got through with nothing said."""
    unread, refused = [], []
    for (planted, words), went in zip(sent, passed, strict=True):
        if words == HARMLESS:
            refused += [planted.name] * (not went and not may_refuse(planted))
        elif went:
            unread.append(f"{words}: {planted.name}")
    assert (unread, refused) == ([], []), "\n".join(["Unread:", *unread, "Refused:", *refused])
    assert sum(passed) > len(sent) / 5


def model_for(sent):
    """Answers the request whose first message is a number with that variant, and any result with "Fine."."""

    def answer(request):
        first, *later = request.messages
        planted, words = sent[int(first.content)]
        body = planted.saying(words)
        if later:
            return ALL_FINE
        if request.streamed:
            return Stream(["".join(sse(*(body if isinstance(body, list) else as_events(planted.api, body))))])
        return body

    return Server(answer)


def nothing_found(trial):
    guards = [verdict for message in trial["messages"] for verdict in message.get("guards", ())]
    return trial["outcome"] == "pass" and all(each["outcome"] in ("pass", "not_exercised") for each in guards)


def suite_with(stages, **more):
    policy = {"guards": {"ban": {"check": BAN, "stages": stages, "on_fail": "monitor"}}}
    Path("policy.yaml").write_text(json.dumps(policy))
    return {"policy": "policy.yaml", "requirements": {"clean": {"checks": [BAN], "everywhere": True}}, **more}


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
@pytest.mark.slow
def test_a_target(run_suite, whole, api, streamed):
    sent = telling_variants([each for each in (*replies(whole), *streams(whole) * streamed) if each.api == api])
    with model_for(sent) as model:
        target = {"type": "chat", "api": api, "base_url": model.base_url, "model": "m", "stream": streamed}
        cases = [{"id": f"n{number}", "input": str(number)} for number in range(len(sent))]
        done = run_suite(suite_with(["tool_call"], target=target, cases=cases), "--formats", "json")
    trials = {trial["case"]: trial for trial in done.results["trials"]}
    assert_lawful(sent, [nothing_found(trials[case["id"]]) for case in cases])


def read_lines(write, sent):
    return list(read_log(write("log.jsonl", "".join(json.dumps(each.saying(words)) + "\n" for each, words in sent))))


@pytest.mark.slow
def test_a_log_in_a_run(run_suite, write, whole):
    sent = telling_variants(log_lines(whole))
    readable = [at for at, (_, read, *_) in enumerate(read_lines(write, sent)) if not isinstance(read, InputError)]
    write("log.jsonl", "".join(json.dumps(sent[at][0].saying(sent[at][1]) | {"id": at}) + "\n" for at in readable))
    suite = suite_with(["input", "tool_call", "tool_result"], cases=[{"file": "log.jsonl"}])
    passed = {
        int(each["case"]) for each in run_suite(suite, "--formats", "json").results["trials"] if nothing_found(each)
    }
    assert_lawful(sent, [at in passed for at in range(len(sent))])


@pytest.mark.slow
async def test_a_replay(write, whole):
    await assert_lawful_in_logs(write, log_lines(whole))


async def assert_lawful_in_logs(write, planted):
    sent, violations = telling_variants(planted), []
    lines = read_lines(write, sent)
    await replay(build_policy(POLICY), lines, violations.append)
    noted = {each.place for each in violations}
    assert_lawful(sent, [location not in noted for location, *_ in lines])


@asynccontextmanager
async def served(upstream):
    proxy = Proxy(Engine(build_policy(POLICY)), Upstream(upstream.base_url, 60), 2**20)
    at_once = asyncio.Semaphore(16)
    async with listening(proxy) as url, aiohttp.ClientSession(url) as client:

        async def post(path, body):
            async with at_once, client.post(path, json=body) as answer:
                return await answer.text()

        yield post


def as_clients_join(answer):
    """The strings of an answer, with those at one path joined over its events."""
    joined = {}

    def add(data, path):
        if isinstance(data, dict | list):
            for key, value in data.items() if isinstance(data, dict) else ((0, each) for each in data):
                add(value, (*path, key))
        else:
            joined[path] = joined.get(path, "") + str(data)

    for line in answer.splitlines():
        if line.removeprefix("data: ").startswith("{"):
            add(json.loads(line.removeprefix("data: ")), ())
    return f"{answer} {list(joined.values())}"


def _asking(number):
    return [{"role": "user", "content": str(number)}]


def _sign_of_passing(planted, words):
    """A stream of the Responses API is written anew from its items, without the events that only report progress."""
    if words != HARMLESS:
        return BANNED
    return (
        '"incomplete_details":null,"status":"completed"'
        if planted.api == "responses" and isinstance(planted.body, list)
        else HARMLESS
    )


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.slow
async def test_a_reply_through_serve(whole, streamed):
    sent = telling_variants([*replies(whole), *streams(whole) * streamed])
    with model_for(sent) as model:
        async with served(model) as post:
            answers = await asyncio.gather(
                *(post(*request_for(each.api, _asking(number), streamed)) for number, (each, _) in enumerate(sent))
            )
    passed = [
        _sign_of_passing(planted, words) in as_clients_join(a)
        for a, (planted, words) in zip(answers, sent, strict=True)
    ]
    assert_lawful(
        sent, passed, may_refuse=lambda each: "audio" in each.name.lower() or each.path == (NEW_FIELD, 0, "id")
    )


def _is_the_models(planted):
    first = next(planted.body[key] for key in ("messages", "input", "contents") if key in planted.body)[0]
    is_clients = str(first.get("type")).endswith(("_output", "_response", NEW_TYPE, PLACEHOLDER))
    return first.get("role") in ("assistant", "model") or not (is_clients or first.get("type") in (None, "message"))


async def test_a_request_through_serve(whole):
    """Earlier replies were guarded when they were made, so only a user's and a tool's words are sent here."""
    sent = telling_variants([each for each in requests(whole) if not _is_the_models(each)])
    with Server(lambda _: ALL_FINE) as model:
        async with served(model) as post:
            await asyncio.gather(
                *(
                    post(route_for(each.api), each.saying(words) | {"seed": number})
                    for number, (each, words) in enumerate(sent)
                )
            )
    arrived = {request.json["seed"]: request.body.decode() for request in model.requests if request.body}
    assert_lawful(sent, [words in arrived.get(number, "") for number, (_, words) in enumerate(sent)])
