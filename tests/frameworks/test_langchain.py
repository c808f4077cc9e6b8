import pytest
from frameworks.rigs import Kept, LangChain, calling
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ProviderStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from servers import Says, Server, chat_model

from handrail import Blocked, Guard
from handrail.frameworks.langchain import as_target, protect

HI = {"messages": [("user", "Hi")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Ticket(BaseModel):
    summary: str


def on_words(stage="output", on_fail="redact"):
    return Guard({"guards": {"words": {"check": {"banned_words": "damn"}, "stages": [stage], "on_fail": on_fail}}})


def test_a_sync_stream_gives_only_cleared_text():
    with chat_model(Says(["Oh da", "mn it"])) as model:
        pieces = LangChain(model.base_url, on_words()).agent.stream(HI, stream_mode="messages")
        assert "".join(message.text for message, _ in pieces) == "Oh [REDACTED] it"


@pytest.mark.parametrize("streams", [True, False])
def test_a_guarded_model_streams_by_itself(streams):
    with chat_model(Says(["Oh da", "mn it"])) as model:
        (inner := LangChain(model.base_url).model).disable_streaming = not streams
        pieces = [each.text for each in protect(on_words()).model(inner).stream("Hi")]
    assert ("".join(pieces), len(pieces) > 1) == ("Oh [REDACTED] it", streams)


def test_a_blocked_input_that_a_checkpointer_kept_is_not_sent_with_the_next():
    with chat_model("Hello") as model:
        agent = LangChain(model.base_url, on_words("input", "block"), checkpointer=InMemorySaver()).agent
        with pytest.raises(Blocked):
            agent.invoke({"messages": [("user", "Oh damn")]}, THREAD)
        agent.invoke(HI, THREAD)
    assert [each.content for each in model.requests[0].messages[1:]] == ["I can't help with that message.", "Hi"]


def test_a_tool_can_interrupt_and_its_result_in_a_command_is_guarded():
    def note(runtime: ToolRuntime) -> Command:
        return Command(update={"messages": [ToolMessage(interrupt("What?"), tool_call_id=runtime.tool_call_id)]})

    with chat_model(calling([("note", {})])) as model:
        rig = LangChain(model.base_url, on_words("tool_result"), [note], checkpointer=InMemorySaver())
        rig.agent.invoke(HI, THREAD)
        assert rig.output(rig.agent.invoke(Command(resume="Oh damn"), THREAD)) == "Told: Oh [REDACTED]"


def test_a_structured_reply_from_the_provider_is_redacted():
    with chat_model('{"summary": "Oh\\ndamn"}') as model:
        rig = LangChain(model.base_url, on_words(), output=ProviderStrategy(Ticket))
        assert rig.run("Hi") == Ticket(summary="Oh\n[REDACTED]")


def test_a_structured_reply_in_a_graph_of_your_own_is_redacted():
    with chat_model(Says(calls=[("Ticket", {"summary": "Oh damn"})])) as model:
        guarded = protect(on_words()).model(LangChain(model.base_url).model)
        assert guarded.with_structured_output(Ticket).invoke("Hi") == Ticket(summary="Oh [REDACTED]")


def test_a_cached_reply_is_guarded_by_the_policy_that_asks_for_it(monkeypatch):
    monkeypatch.setattr("langchain_core.globals._llm_cache", InMemoryCache())
    with chat_model("Oh damn") as model:
        replies = [LangChain(model.base_url, on_words(on_fail=each)).run("Hi") for each in ("monitor", "redact")]
    assert (replies, len(model.requests)) == (["Oh damn", "Oh [REDACTED]"], 1)


def test_middleware_that_takes_the_guarded_model_away_is_an_error():
    swap = wrap_model_call(lambda request, handler: handler(request.override(model=rig.model)), name="swap")
    with chat_model("Oh damn") as model:
        rig = LangChain(model.base_url, middleware=[swap, protect(on_words())])
        assert rig.run("Hi") == "Oh [REDACTED]"
        with pytest.raises(RuntimeError, match="last"):
            LangChain(model.base_url, middleware=[protect(on_words()), swap]).run("Hi")


@pytest.mark.parametrize(
    ("stage", "offered", "named"),
    [
        ("tool_call", {"type": "web_search"}, "web_search"),
        ("tool_call", {"google_search": {}}, "google_search"),
        ("output", tool("note", description="A tool.", return_direct=True)(lambda: "damn"), "return_direct"),
    ],
)
def test_what_would_pass_by_the_policy_is_refused(stage, offered, named):
    with chat_model("Hello") as model, pytest.raises(NotImplementedError, match=named):
        LangChain(model.base_url, on_words(stage), [offered]).run("Hi")


def test_a_providers_tool_is_refused_however_it_is_bound():
    guarding, search = protect(on_words("tool_call")), [{"type": "web_search"}]
    with chat_model("Hello") as model:
        inner = LangChain(model.base_url).model
        with pytest.raises(NotImplementedError, match="web_search"):
            guarding.model(inner.bind_tools(search))
        with pytest.raises(NotImplementedError, match="web_search"):
            guarding.model(inner).bind(tools=search).invoke("Hi")
        assert guarding.model(inner.bind_tools([Ticket])).bind(temperature=0).invoke("Hi").text == "Hello"


@pytest.mark.parametrize(
    "block",
    [
        {"type": "json", "json": {"note": "Oh\ndamn"}},
        {"type": "search_result", "title": "A", "source": "b", "content": [{"type": "text", "text": "Oh damn"}]},
    ],
)
def test_a_result_in_blocks_other_than_text_is_guarded(block):
    def look() -> list:
        return [block]

    with chat_model(lambda request: Says(calls=[("look", {})]) if request.number == 1 else "Done") as model:
        LangChain(model.base_url, on_words("tool_result"), [look]).run("Hi")
    assert (b"[REDACTED]" in model.requests[1].body, b"damn" in model.requests[1].body) == (True, False)


def test_json_that_a_graph_of_your_own_asks_for_is_redacted():
    with chat_model('{"summary": "Oh\\ndamn"}') as model:
        guarded = protect(on_words()).model(LangChain(model.base_url).model)
        assert "damn" not in repr(guarded.bind(response_format={"type": "json_object"}).invoke("Hi"))


def test_a_call_that_is_interrupted_has_not_failed():
    def note() -> str:
        return interrupt("What?")

    guard = Guard({"permissions": {"tools": {"allow": ["note"]}}}, receipts=(kept := Kept()))
    with chat_model(calling([("note", {})])) as model:
        LangChain(model.base_url, guard, [note], checkpointer=InMemorySaver()).agent.invoke(HI, THREAD)
    assert kept[-1].outcome == "unknown"


async def test_a_target_shows_each_calls_own_arguments_though_their_ids_repeat():
    def note(text: str) -> str:
        return "noted"

    def answer(request):
        function = {"name": "note", "arguments": f'{{"text": "{["a", "damn b", "c", ""][request.number - 1]}"}}'}
        said = {"tool_calls": [{"id": "0", "type": "function", "function": function}]} if request.number < 4 else {}
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": "So", **said}}]}

    with Server(answer) as model:
        agent = LangChain(model.base_url, on_words("tool_call"), [note]).agent
        turn = await as_target(agent)([{"role": "user", "content": "Hi"}])
    calls = [call for each in turn["messages"] for call in each.get("tool_calls", ())]
    assert [call["arguments"]["text"] for call in calls] == ["a", "damn b", "c"]


def test_passages_that_come_with_a_reply_are_guarded():
    mock = GenericFakeChatModel(messages=iter([AIMessage("Fine.", additional_kwargs={"context": ["Oh damn"]})]))
    reply = protect(on_words()).model(mock).invoke("Hi")
    assert (reply.text, reply.additional_kwargs) == ("Fine.", {})


def test_geminis_audio_is_refused_only_under_an_output_guard():
    def speak(stage):
        mock = GenericFakeChatModel(messages=iter([AIMessage("", additional_kwargs={"audio": b"RIFF"})]))
        return protect(on_words(stage)).model(mock).invoke("Hi")

    assert speak("input").additional_kwargs == {"audio": b"RIFF"}
    with pytest.raises(NotImplementedError, match="audio"):
        speak("output")


@pytest.mark.parametrize("kind", ["executable_code", "code_execution_result"])
def test_code_that_gemini_ran_is_read(kind):
    mock = GenericFakeChatModel(messages=iter([AIMessage([{"type": kind, kind: "Oh damn"}, "Fine."])]))
    assert protect(on_words()).model(mock).invoke("Hi").content == ["Fine."]
