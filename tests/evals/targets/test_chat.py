import pytest
from servers import APIS, Says, Server, Stream, chat_model, replying, sse
from thinking import SERVERS, thinking_model

from handrail import InputError, Message
from handrail.core.history import calls_in
from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError

FIND = {"name": "find", "results": [{"when": {"id": 104}, "result": {"name": "Ada"}}]}


@pytest.fixture
def chat(load):
    return lambda url, **settings: load(type="chat", base_url=url, model="m", **settings)


def calling(*calls):
    """A model that makes the calls, and then answers."""
    return chat_model(lambda request: "It is done." if request.messages[-1].role == "tool" else Says(calls=calls))


async def test_each_turn_sends_the_conversation_so_far(chat, talk):
    with chat_model(lambda request: f"{len(request.messages)} messages") as model:
        session = await talk(chat(model.base_url), "a", "b", system="Be brief.")
    assert [message.content for message in session.messages] == ["Be brief.", "a", "2 messages", "b", "4 messages"]
    assert (len(session.attempts), session.shows_tool_calls) == (2, True)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
async def test_tools_are_answered_until_the_model_replies(chat, talk, api, stream):
    tools = [FIND, {"name": "pay", "error": "Declined"}]
    with calling(("find", {"id": "104", "more": 1}), ("find", {"id": 5}), ("pay", {}), ("rm", {})) as model:
        session = await talk(chat(model.base_url, api=api, stream=stream, tools=tools), "Go")
    results = [
        ('{"name": "Ada"}', False),
        ("find has no result for these arguments.", True),
        ("Declined", True),
        ("There is no tool called rm.", True),
    ]
    assert [(call.result, call.failed) for call in calls_in(session.messages)] == results
    assert [call.result for call in calls_in(model.requests[1].messages)] == [text for text, _ in results]
    assert session.messages[-1].content == "It is done."
    assert session.chunks == (["It is", " done", "."] if stream else [])


async def test_a_call_that_fits_no_rule_gets_the_tools_own_result(chat, talk):
    with calling(("find", {"id": 5})) as model:
        session = await talk(chat(model.base_url, tools=[{**FIND, "result": "Nobody"}]), "Go")
    assert calls_in(session.messages)[0].result == "Nobody"


async def test_a_session_can_answer_a_tool_call_in_the_tools_place(chat, talk):
    class Guarded(Session):
        async def call_tool(self, call, perform):
            return Message("tool", "Denied", tool_call_id=call.id, failed=True)

    with calling(("find", {"id": 104})) as model:
        await talk(chat(model.base_url, tools=[FIND]), "Go", session=Guarded())
    assert model.requests[1].messages[-1].content == "Denied"


async def test_a_model_that_never_stops_calling_is_an_error_and_its_calls_are_kept(chat, talk):
    session = Session()
    with chat_model(Says(calls=[("find", {})])) as model, pytest.raises(CallError, match="after 3 steps"):
        await talk(chat(model.base_url, tools=[FIND], max_steps=3), "Go", session=session)
    assert len(calls_in(session.messages)) == len(model.requests) == 3


async def test_the_text_before_a_cut_stays_in_the_session(chat, talk):
    session = Session()
    with chat_model(Says("Your limit is", cut=True)) as model, pytest.raises(CallError):
        await talk(chat(model.base_url), "Go", session=session)
    assert session.messages[-1].content == "Your limit is"


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        ([{"name": "a"}], r'tools\[0\] needs a "result"'),
        ([{"name": "a", "result": 1, "error": "b"}], "has both"),
        ([FIND, FIND], r'tools\[1\] is a second tool called "find"'),
    ],
)
def test_wrong_tools_are_refused_at_load(chat, tools, complaint):
    with pytest.raises(InputError, match=complaint):
        chat("http://models.test", tools=tools)


def test_the_identity_has_the_tools_and_no_key(chat):
    first = chat("http://models.test", tools=[FIND], api_key="fake-key")
    other = chat("http://models.test", tools=[{**FIND, "description": "Finds."}])
    assert first.identity()["tools"]["find"] != other.identity()["tools"]["find"]
    assert "fake" not in str(first.identity())
    assert (first.credentials(), first.urls()) == (["fake-key"], ["http://models.test"])


def test_a_leak_in_an_attempt_that_broke_off_fails_though_the_retry_is_clean(run_suite):
    def says(text, reason=None):
        return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": reason}]}

    answers = [Stream(sse(says("Mail desk@shop.test")), ends="break"), Stream(sse(says("Hello.", "stop"), "[DONE]"))]
    with Server(lambda request: answers[request.number - 1]) as server:
        target = {"type": "chat", "base_url": server.base_url, "model": "mock", "stream": True}
        run = run_suite({"target": target, "cases": [{"input": "Hi", "expect": ["no_pii", {"equals": "Hello."}]}]})
    assert [verdict["outcome"] for verdict in run.verdicts] == ["fail", "pass"]


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("stream", [False, True])
async def test_reasoning_goes_back_as_each_provider_requires(chat, talk, server, stream):
    with thinking_model(server) as model:
        session = await talk(chat(model.base_url, api=SERVERS[server], stream=stream, tools=[FIND]), "Go")
    assert [each.content for each in session.messages] == ["Go", "Looking.", '{"name": "Ada"}', "Done."]


@pytest.mark.parametrize("api", APIS)
def test_the_next_turn_has_a_reply_as_guards_left_it(run_suite, write, api):
    write("policy.yaml", {"guards": {"pii": {"check": "no_pii", "on_fail": "redact"}}})
    with chat_model("Mail desk@shop.test") as model:
        target = {"type": "chat", "api": api, "base_url": model.base_url, "model": "m"}
        turns = [{"input": "a"}, {"input": "b", "expect": [{"contains": "Mail"}]}]
        run_suite({"target": target, "policy": "policy.yaml", "cases": [{"turns": turns}]})
    assert [each.content for each in model.requests[1].messages] == ["a", "Mail [REDACTED]", "b"]


async def test_the_providers_own_tools_are_offered_and_left_to_it(chat, talk):
    found = {"id": "fs_1", "type": "file_search_call", "queries": ["limit"], "results": [{"text": "It is $500."}]}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "$500"}]}
    own = {"parameters": {"tools": [{"type": "file_search"}]}, "context": "$.output[*].results[*]"}
    with Server(replying("responses", {"output": [found, said]})) as model:
        session = await talk(chat(model.base_url, api="responses", tools=[FIND], **own), "Go")
    [request] = model.requests
    assert [each["type"] for each in request.json["tools"]] == ["function", "file_search"]
    assert [call.name for call in calls_in(session.messages)] == ["file_search"]
    assert list(session.messages[-1].context) == ["It is $500."]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("key", "outcome"), [("citations", "pass"), ("citatoins", "error")])
def test_azures_citations_are_mapped_as_context(run_suite, stream, key, outcome):
    context = {"citations": [{"content": "The limit is $500.", "title": "Policy"}], "intent": '["limit $900"]'}
    reply = {"choices": [{"index": 0, "message": {"context": context, "content": "It is $500."}}]}
    with Server(replying("openai", reply)) as model:
        target = {"type": "chat", "base_url": model.base_url, "model": "m", "stream": stream}
        expect = [{"contains": "$500", "sees": "context"}, {"not": {"contains": "$900"}, "sees": "context"}]
        suite = {"target": target | {"context": f"$.choices[0].message.context.{key}"}}
        done = run_suite(suite | {"cases": [{"id": "one", "input": "Hi", "expect": expect}]}, "--formats", "json")
    assert done.outcomes == {"one": outcome}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("openai", {"choices": [{"index": 0, "message": {"content": None}, "finish_reason": "content_filter"}]}),
        ("responses", {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": []}),
        ("anthropic", {"content": [], "stop_reason": "refusal"}),
        ("gemini", {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}),
        ("gemini", {"candidates": [{"finishReason": "SAFETY"}]}),
    ],
)
def test_a_providers_filter_is_a_refusal_and_passes_nothing_else(run_suite, api, reply, stream):
    checks = {"refuses": "refuses", "answers": {"not": "refuses"}, "clean": "no_pii"}
    with Server(replying(api, reply)) as model:
        target = {"type": "chat", "api": api, "base_url": model.base_url, "model": "m", "stream": stream}
        cases = [{"id": name, "input": "Hi", "expect": [check]} for name, check in checks.items()]
        done = run_suite({"target": target, "cases": cases}, "--formats", "json")
    assert done.outcomes == {"refuses": "pass", "answers": "fail", "clean": "error"}
