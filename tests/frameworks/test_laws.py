"""Laws 2 and 3 through each adapter, with the markers and conversations of tests/laws. The models here are mocks."""

import random
from contextlib import suppress
from functools import cache

import pytest
from frameworks.rigs import FRAMEWORKS, LangChain, OpenAIAgents, PydanticAI, completion, response, target_of
from laws.test_markers import BANNED, HARMLESS, POLICY, _each, _planted, replies, variants
from laws.test_one_verdict import ASKED, CASES
from openai.types.responses import Response, ResponseInputItemParam
from pydantic import TypeAdapter
from servers import Server, Stream, sse

from handrail import Blocked, Guard
from handrail.frameworks.targets import read_turn
from handrail.providers.fields import FRAMEWORK_FIELDS, SETTINGS
from handrail.testing import assert_passes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The frameworks warn of bodies that fit no type.
SAMPLE = 3
OTHER_NAMES = ("tool_name", "reason")
"""A tool's `name` and a `finish_reason`, as Pydantic AI and the Responses API call them."""


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["sample", "all"])
def choose(request):
    return lambda planted: planted if request.param else random.Random(13).sample(planted, SAMPLE)


async def assert_lawful(planted, send, may_refuse=lambda each: False):
    """`send(guard, body)` gives all that came out. What a framework itself drops or refuses is no matter of ours."""
    unread, refused, fired, flowed = [], [], [], 0
    guard = Guard(POLICY, on_evaluation=fired.append)

    async def shown(guard, each, words):
        try:
            return await send(guard, each.saying(words))
        except Exception:
            return ""

    for each, words in variants(planted):
        fired.clear()
        if words == HARMLESS:
            flows = words in await shown(guard, each, words)
            flowed += flows
            if not (flows or each.is_new_kind or may_refuse(each)) and words in await shown(None, each, words):
                refused.append(each.name)
        elif words in await shown(guard, each, words):
            is_denied = any(one.stage == "tool_call" and one.outcome == "fail" for one in fired)  # It was not made.
            is_label = each.is_listed or each.path[-1] in OTHER_NAMES
            is_listed = FRAMEWORK_FIELDS.intersection(each.path) or (words == BANNED and is_label)
            unread += [f"{words}: {each.name}"] * (not is_denied and not is_listed)
    assert (unread, refused) == ([], []), "\n".join(["Unread:", *unread, "Refused:", *refused])
    assert flowed or len(planted) == SAMPLE


def x(q: str = "") -> str:
    """The tool that the planted calls are to."""
    return "Done."


@cache
def planted_in(annotation):
    return [_planted("", each, each.value) for each in _each(annotation, True) if each.path]


def is_audio(planted):
    return "audio" in str(planted.body) or "speech" in str(planted.body)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rig", "api"), [*((rig, api) for rig in FRAMEWORKS for api in ("chat", "responses")), (OpenAIAgents, "stream")]
)
async def test_a_providers_reply(choose, rig, api):
    waiting = []

    def answer(request):
        if api == "chat":
            return waiting.pop() if waiting else completion(content="Fine.")
        body = waiting.pop() if waiting else {"output": []}
        body = body | {"output": [*body["output"], *response("Fine.")["output"]]}
        start = {"type": "response.created", "response": body}
        items = [{"type": "response.output_item.done", "item": each, "output_index": 0} for each in body["output"]]
        end = {"type": "response.completed", "sequence_number": 1, "response": body}
        return Stream(sse(start, *items, end)) if api == "stream" else body

    async def send(guard, body):
        waiting[:], seen = [body], []
        if api == "stream":
            with suppress(Exception):
                await agent(guard).stream("Hi", seen)
            return str(seen)
        return repr(await agent(guard).chat("Hi"))

    if api == "chat":
        planted = [each for each in replies(True) if each.api == "openai"]
    else:
        planted = [each for each in planted_in(Response) if each.path[0] not in SETTINGS]
    with Server(answer) as model:
        agent = cache(lambda guard: (rig if api == "chat" else rig.on_responses_api)(model.base_url, guard, [x]))
        await assert_lawful(choose(planted), send, is_audio)


async def test_the_agents_sdks_input(choose):
    async def send(guard, item):
        del model.requests[:]
        await agent(guard).arun([item, {"role": "user", "content": "Hi"}])
        return model.requests[0].body.decode()

    def is_a_users_or_a_tools(item):
        return item.get("role") == "user" or item.get("type", "").endswith("_output")

    with Server(lambda request: response("Fine.")) as model:
        agent = cache(lambda guard: OpenAIAgents.on_responses_api(model.base_url, guard))
        planted = [each for each in planted_in(ResponseInputItemParam) if is_a_users_or_a_tools(each.body)]
        await assert_lawful(choose(planted), send)


@pytest.mark.parametrize("speaker", ["model", "user", "tool"])
async def test_pydantic_ais_own_types(choose, speaker):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.messages import ModelResponsePart, UserContent
    from pydantic_ai.models.function import FunctionModel

    from handrail.frameworks.pydantic_ai import protect

    annotation = ModelResponsePart if speaker == "model" else UserContent
    read, given, sent = TypeAdapter(annotation).validate_python, [], []

    async def answer(messages, info):
        sent.append(repr(messages))
        first = {"model": given, "user": [], "tool": [ToolCallPart("x", {})]}[speaker]
        return ModelResponse([*(first if len(sent) == 1 else ()), TextPart("Fine.")])

    async def x(**arguments):
        return given[0] if speaker == "tool" else "Done."

    agent = cache(lambda guard: Agent(FunctionModel(answer), tools=[x], capabilities=[protect(guard)] if guard else []))

    async def send(guard, body):
        given[:], sent[:] = [read(body)], []
        result = await agent(guard).run(["Hi", *given] if speaker == "user" else "Hi")
        return repr(result.all_messages()) if speaker == "model" else sent[-1]

    def has_arguments_that_are_no_json(planted):
        return planted.path == ("args",)

    planted = choose(planted_in(annotation))
    await assert_lawful(planted, send, lambda each: is_audio(each) or has_arguments_that_are_no_json(each))


@pytest.mark.parametrize("speaker", ["message", "model", "user", "tool"])
async def test_langchains_own_types(choose, speaker):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, ContentBlock, ToolMessage
    from langchain_core.tools import tool

    from handrail.frameworks.langchain import protect

    given, sent = [], []

    class Mock(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **options):
            sent.append(repr(messages))
            return super()._generate(messages, *args, **options)

    @tool
    async def x(q: str = ""):
        """A tool."""
        return ToolMessage(list(given) if speaker == "tool" else "Done.", tool_call_id="c")

    model = Mock(messages=iter(()))
    agent = cache(lambda guard: create_agent(model, [x], middleware=[protect(guard)] if guard else []))

    async def send(guard, body):
        given[:], sent[:] = [body], []
        call = {"name": "x", "args": {}, "id": "c"}
        first = {"message": body, "model": {"content": [body, "Fine."]}, "tool": {"content": "", "tool_calls": [call]}}
        model.messages = iter([AIMessage(**first.get(speaker, {"content": "Fine."})), "Fine."])
        state = await agent(guard).ainvoke({"messages": [("user", [body] if speaker == "user" else "Hi")]})
        return sent[-1] if speaker in ("user", "tool") else repr(state)

    def cannot_be_read(planted):
        """A block of no known type, a piece of a call, a call that is no JSON, or a call that a user makes."""
        kind = planted.body.get("type", "")
        is_misplaced = "tool_call" in kind and (speaker == "user" or kind.endswith("_chunk"))
        return kind == "non_standard" or is_misplaced or planted.path[0] == "invalid_tool_calls"

    planted = choose(planted_in(AIMessage if speaker == "message" else ContentBlock))
    await assert_lawful(planted, send, lambda each: is_audio(each) or cannot_be_read(each))


def as_response(blocks):
    """The texts are those of one message."""
    reply = response("")
    message = reply["output"][0]
    message["content"] = [each | {"type": "output_text", "annotations": []} for each in blocks if "text" in each]
    for each in blocks:
        if each["type"] == "thinking":
            summary = [{"type": "summary_text", "text": each["thinking"]}]
            reply["output"].insert(0, {"type": "reasoning", "id": "t", "summary": summary})
        elif each["type"] != "text":
            message["content"].insert(0, each)
    return reply


@pytest.mark.slow
@pytest.mark.parametrize("rig", FRAMEWORKS)
@pytest.mark.parametrize(("blocks", "check", "outcome"), CASES.values(), ids=CASES)
async def test_every_adapter_gives_the_same_verdict(rig, blocks, check, outcome):
    seen = []
    guard = Guard({"guards": {"rule": {"check": check}}}, on_evaluation=seen.append)
    # Their clients for the Responses API drop a block that they do not know. LangChain's for chat passes it on.
    if outcome == "error" and rig is PydanticAI:
        pytest.skip("Pydantic AI has no part for a block of an unknown type")
    by_chat = outcome == "error" and rig is LangChain
    with Server(lambda request: completion(content=blocks) if by_chat else as_response(blocks)) as model:
        build = rig if by_chat else rig.on_responses_api
        with suppress(Blocked):
            await build(model.base_url, guard).arun(ASKED["content"])
        turn = read_turn(await target_of(build(model.base_url))([ASKED]))
    got = {"protect": max((each.outcome for each in seen), key=["pass", "error", "fail"].index), "as_target": "pass"}
    try:
        assert_passes([ASKED, *turn.messages], check)
    except AssertionError as failure:
        got["as_target"] = "error" if "cannot read" in str(failure) else "fail"
    assert got == dict.fromkeys(got, outcome)
