"""Each framework with its default settings, told only where the proxy is. The models are mocks."""

import re
from typing import ClassVar

import pytest
from frameworks.providers import Anthropic, Chat, Gemini, Responses, Step

pytestmark = pytest.mark.slow

EMAIL = "kim@shop.test"
GUARDS = {
    "pii": {"check": "no_pii", "stages": ["input", "output", "tool_call", "tool_result"], "on_fail": "redact"},
    "words": {"check": {"banned_words": "hell"}, "stages": ["input", "output", "tool_call"], "message": "Not that."},
}


class Desk:
    """An agent with one tool. `turn` continues its conversation and gives the reply. `seen` is all that it got."""

    def __init__(self, provider, streamed):
        self.streamed, self.notes, self.history, self.seen = streamed, [], [], []

        def note(text: str) -> str:
            """Takes a note."""
            self.notes.append(text)
            return f"Noted for {EMAIL}"

        self.model, self.agent = provider, self.build(provider, note)

    async def talk(self, text, *steps):
        """A turn in which the model takes exactly these steps."""
        self.model.steps += steps
        reply = await self.turn(text)
        assert not self.model.steps
        return reply


class OpenAIAgents(Desk):
    def build(self, provider, note):
        from agents import Agent, OpenAIProvider, RunConfig, function_tool
        from openai import AsyncOpenAI

        # The default provider would keep its connections from one test's event loop to the next.
        models = OpenAIProvider(openai_client=AsyncOpenAI(), use_responses=isinstance(provider, Responses))
        self.config = RunConfig(model_provider=models, tracing_disabled=True)
        return Agent("desk", instructions="Help.", tools=[function_tool(note)])

    async def turn(self, text):
        result = await self.run([*self.history, {"role": "user", "content": text}])
        self.history = result.to_input_list()
        return result.final_output

    async def run(self, given, **options):
        from agents import Runner

        if self.streamed:
            result = Runner.run_streamed(self.agent, given, run_config=self.config, **options)
            self.seen += [getattr(event, "data", None) async for event in result.stream_events()]
        else:
            result = await Runner.run(self.agent, given, run_config=self.config, **options)
        self.seen.append(result.raw_responses)
        return result


class PydanticAI(Desk):
    prefixes: ClassVar = {Chat: "openai-chat", Responses: "openai", Anthropic: "anthropic", Gemini: "google"}

    def build(self, provider, note):
        from pydantic_ai import Agent

        return Agent(f"{self.prefixes[type(provider)]}:{provider.model}", instructions="Help.", tools=[note])

    async def turn(self, text):
        async def listen(context, events):
            self.seen += [event async for event in events if "result" not in event.event_kind]

        handler = listen if self.streamed else None
        result = await self.agent.run(text, message_history=self.history, event_stream_handler=handler)
        self.history = result.all_messages()
        self.seen += [each for each in self.history if each.kind == "response"]
        return result.output


class LangChain(Desk):
    prefixes: ClassVar = {Chat: "openai", Responses: "openai", Anthropic: "anthropic", Gemini: "google_genai"}

    def build(self, provider, note):
        from langchain.agents import create_agent
        from langchain.chat_models import init_chat_model

        options = {"use_responses_api": True} if isinstance(provider, Responses) else {}
        model = init_chat_model(f"{self.prefixes[type(provider)]}:{provider.model}", **options)
        return create_agent(model, [note], system_prompt="Help.")

    async def turn(self, text):
        given = {"messages": [*self.history, ("user", text)]}
        async for mode, event in self.agent.astream(given, stream_mode=["values", *["messages"] * self.streamed]):
            self.history = event["messages"] if mode == "values" else self.history
            self.seen += [event[0]] if mode == "messages" and event[0].type != "tool" else []
        self.seen += [each for each in self.history if each.type == "ai"]
        return self.history[-1].text


PAIRS = [
    (OpenAIAgents, Responses),
    (OpenAIAgents, Chat),
    *((framework, provider) for framework in (PydanticAI, LangChain) for provider in framework.prefixes),
]


@pytest.fixture(params=PAIRS, ids=lambda pair: "-".join(each.__name__ for each in pair))
def pair(request):
    return request.param


@pytest.fixture
def point_at(monkeypatch):
    def point_at(proxy):
        urls = {"OPENAI": f"{proxy.url}/v1", "ANTHROPIC": proxy.url, "GOOGLE_GEMINI": proxy.url}
        for maker, url in urls.items():
            monkeypatch.setenv(f"{maker}_BASE_URL", url)
            monkeypatch.setenv(f"{maker.removesuffix('_GEMINI')}_API_KEY", "dummy")

    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    return point_at


@pytest.fixture
def desk(serve, point_at, pair, streamed):
    framework, provider = pair
    with provider() as model:
        point_at(serve(GUARDS, url=model.url))
        yield framework(model, streamed)


def look(thought="I should note it.", text=("One ", "moment."), note="tea"):
    return Step(thought, list(text), {"text": note})


def say(*pieces):
    return Step("That went well.", list(pieces))


async def test_a_conversation_goes_on_after_each_kind_of_decision(desk):
    assert await desk.talk("Note tea.", look(), look(note="milk"), say("All ", "done.")) == "All done."

    leaky = look(f"It is {EMAIL}.", ["So kim@", "shop.test."], EMAIL)
    assert await desk.talk(f"I am {EMAIL}.", leaky, say("Sent to kim@", "shop.test.")) == "Sent to [REDACTED]."

    assert await desk.talk("Go to hell.") == "Not that."
    assert await desk.talk("Sorry.", look(), say("Fine.")) == "Fine."

    assert (await desk.talk("Swear.", look(), say("Go to he", "ll."))).endswith("Not that.")
    assert await desk.talk("Again.", look(), say("Fine.")) == "Fine."

    for text in ([], ["One ", "moment."]):
        denied = look(text=text, note="hell")
        assert (await desk.talk("Note it.", denied)).endswith("Not that.")
        denied.call = None  # The mock would miss it in the history.
        assert await desk.talk("Again.", look(), say("Fine.")) == "Fine."

    assert desk.notes == ["tea", "milk", "[REDACTED]", *["tea"] * 5]
    assert not re.search(r"kim@|\bhell\b", repr(desk.seen))
    # The provider gets back what its own model thought.
    told = b"".join(each.body for each in desk.model.requests).decode().replace(leaky.thought, "")
    assert not re.search(r"kim@|\bhell\b", told)


async def test_an_agent_goes_on_with_what_its_model_does_after_a_denial(serve, point_at, pair, streamed):
    framework, provider = pair
    with provider() as model:
        point_at(serve(GUARDS, url=model.url, retries=1))
        desk, denied, check = framework(model, streamed), look("First.", [], "hell"), model.check

        def check_and_forget(body):  # Only the request that follows it has the denied call.
            check(body)
            if len(model.requests) == 2:
                denied.call = None

        model.check = check_and_forget
        assert await desk.talk("Note it.", denied, look(), say("Done.")) == "Done."
    assert (desk.notes, b"Not that." in model.requests[1].body) == (["tea"], True)
    assert not re.search(r"\bhell\b", repr(desk.seen))


class Storing(Responses):
    """It keeps each response, and checks the conversation that a request continues."""

    def __init__(self):
        super().__init__()
        self.stored, self.seen = {None: []}, []

    def check(self, body):
        self.seen = [*self.stored[body.get("previous_response_id")], *body["input"]]
        kinds = [item.get("type") for item in self.seen]
        assert kinds.count("function_call") == kinds.count("function_call_output"), "a call has no output"

    def handle(self, request):
        answer, number = super().handle(request), request.number
        self.stored[f"resp_{number}"] = [*self.seen, *self.reply(self.given[number], number)["output"]]
        return answer


class Continuing(OpenAIAgents):
    previous = None

    async def turn(self, text):
        result = await self.run(text, previous_response_id=self.previous, auto_previous_response_id=True)
        self.previous = result.last_response_id
        return result.final_output


async def test_the_agents_sdk_goes_on_by_previous_response_id(serve, point_at, streamed):
    limit = {"limit": {"check": {"max_tool_calls": 3}, "stages": "tool_call", "message": "Enough."}}
    with Storing() as model:
        point_at(serve(GUARDS | limit, url=model.url))
        desk = Continuing(model, streamed)
        assert await desk.talk("Go to hell.") == "Not that."
        assert await desk.talk("Note tea.", look(), say("Done.")) == "Done."
        assert await desk.talk(f"I am {EMAIL}.", look(note=EMAIL), say(f"Hi {EMAIL}")) == "Hi [REDACTED]"
        assert await desk.talk("Go to hell.") == "Not that."
        assert await desk.talk("Swear.", say("hell")) == "Not that."
        assert (await desk.talk("Note it.", look(note="hell"))).endswith("Not that.")
        assert (await desk.talk("Twice.", look(note="milk"), look())).endswith("Enough.")
        assert await desk.talk("Thanks.", say("Fine.")) == "Fine."
    assert desk.notes == ["tea", "[REDACTED]", "milk"]
    asked = [each["content"] for each in model.seen if each.get("role") == "user"]
    assert asked == ["Note tea.", "I am [REDACTED].", "Swear.", "Note it.", "Twice.", "Thanks."]
    assert not re.search(r"kim@|\bhell\b", repr([desk.seen, model.seen]))
    assert len(model.requests[-1].json["input"]) < len(model.seen)
