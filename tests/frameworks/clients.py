"""An agent in each framework, with that framework's own client for one of the `providers`.

`turn` continues the conversation. It adds to `seen` the repr of all that the caller gets, and gives the reply. With
`on_text` it streams, and passes each piece of text to that function.
"""

import warnings

import pytest
from frameworks.providers import Anthropic, Chat, DeepSeek, Gemini, GeminiChat, Responses
from frameworks.rigs import no_certificates, openai_client


def note(text: str) -> str:
    """Takes a note."""
    return "Noted for kim@shop.test"


class OpenAIAgents:
    module = "openai_agents"
    providers = (Chat, DeepSeek, GeminiChat, Responses)

    def __init__(self, provider, guard):
        from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, function_tool

        from handrail.frameworks.openai_agents import protect

        kind = OpenAIResponsesModel if isinstance(provider, Responses) else OpenAIChatCompletionsModel
        model = kind(provider.model, openai_client(provider.base_url))
        self.agent, self.history, self.seen = Agent("desk", model=model, tools=[function_tool(note)]), [], []
        if guard:
            protect(guard, self.agent)

    async def turn(self, text, on_text=None):
        from agents import Runner

        given = [*self.history, {"role": "user", "content": text}]
        result = Runner.run_streamed(self.agent, given) if on_text else await Runner.run(self.agent, given)
        if on_text:
            async for event in result.stream_events():
                data = event.item.raw_item if hasattr(event, "item") else getattr(event, "data", None)
                self.seen.append(repr(data))
                if getattr(data, "type", "") == "response.output_text.delta":
                    on_text(data.delta)
        self.history = result.to_input_list()
        self.seen.append(repr(self.history))
        return result.final_output


class PydanticAI:
    module = "pydantic_ai"
    providers = (Chat, DeepSeek, Responses, Anthropic, Gemini)

    def __init__(self, provider, guard):
        from pydantic_ai import Agent

        from handrail.frameworks.pydantic_ai import protect

        self.agent = Agent(self.model(provider), tools=[note], capabilities=[protect(guard)] if guard else [])
        self.history, self.seen = [], []

    def model(self, provider):
        if isinstance(provider, Anthropic):
            from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            http = DefaultAsyncHttpxClient(verify=no_certificates(), trust_env=False)
            client = AsyncAnthropic(base_url=provider.url, api_key="none", max_retries=0, http_client=http)
            settings = {"max_tokens": 2000}
            return AnthropicModel(
                provider.model, provider=AnthropicProvider(anthropic_client=client), settings=settings
            )
        if isinstance(provider, Gemini):
            from pydantic_ai.models.google import GoogleModel
            from pydantic_ai.providers.google import GoogleProvider

            return GoogleModel(provider.model, provider=GoogleProvider(api_key="none", base_url=provider.url))
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.deepseek import DeepSeekProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        maker = DeepSeekProvider if isinstance(provider, DeepSeek) else OpenAIProvider
        kind = OpenAIResponsesModel if isinstance(provider, Responses) else OpenAIChatModel
        return kind(provider.model, provider=maker(openai_client=openai_client(provider.base_url)))

    async def turn(self, text, on_text=None):
        from pydantic_ai import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

        async def listen(context, events):
            async for event in events:
                self.seen.append(repr(event))
                match event:
                    case PartStartEvent(part=TextPart(piece)) | PartDeltaEvent(delta=TextPartDelta(piece)):
                        on_text(piece)

        result = await self.agent.run(text, message_history=self.history, event_stream_handler=on_text and listen)
        self.history = result.all_messages()
        self.seen.append(repr(self.history))
        return result.output


class LangChain:
    module = "langchain"
    providers = (Chat, Responses, Anthropic, Gemini)

    def __init__(self, provider, guard, **options):
        from langchain.agents import create_agent

        from handrail.frameworks.langchain import protect

        self.agent = create_agent(self.model(provider, **options), [note], middleware=[protect(guard)] if guard else [])
        self.history, self.seen = [], []

    def model(self, provider, **options):
        options |= {"model": provider.model, "api_key": "none", "max_retries": 0}
        if isinstance(provider, Anthropic):
            from langchain_anthropic import ChatAnthropic

            return ChatAnthropic(base_url=provider.url, max_tokens=2000, **options)
        if isinstance(provider, Gemini):
            from langchain_google_genai import ChatGoogleGenerativeAI

            return ChatGoogleGenerativeAI(base_url=provider.url, **options)
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(base_url=provider.base_url, use_responses_api=isinstance(provider, Responses), **options)

    async def turn(self, text, on_text=None):
        given = {"messages": [*self.history, ("user", text)]}
        async for mode, event in self.agent.astream(given, stream_mode=["values", *["messages"] * bool(on_text)]):
            self.take(mode, event, on_text)
        return self.history[-1].text

    def take(self, mode, event, on_text):
        self.seen.append(repr(event))
        if mode == "values":
            self.history = event["messages"]
        elif event[0].type != "tool":
            on_text(str(event[0].text))


class LangChainSync(LangChain):
    """It also has LangChain's own format for blocks, in place of each provider's."""

    def __init__(self, provider, guard):
        super().__init__(provider, guard, output_version="v1")

    async def turn(self, text, on_text=None):
        given = {"messages": [*self.history, ("user", text)]}
        for mode, event in self.agent.stream(given, stream_mode=["values", *["messages"] * bool(on_text)]):
            self.take(mode, event, on_text)
        return self.history[-1].text


class LangChainEvents(LangChain):
    """It streams by the protocol of version 3, in which LangChain builds each message again from events."""

    async def turn(self, text, on_text=None):
        if not on_text:
            return await super().turn(text)
        with warnings.catch_warnings(action="ignore"):  # It is experimental.
            run = self.agent.stream_events({"messages": [*self.history, ("user", text)]}, version="v3")
        for message in run.messages:
            for event in message:
                self.seen.append(repr(event))
                if event.get("delta", {}).get("type") == "text-delta":
                    on_text(event["delta"]["text"])
        self.take("values", run.output, on_text)
        return self.history[-1].text


def with_each_client(*quick):
    """Runs a test for each `client` and `provider`. Those of other providers than these are slow."""
    cases = [
        pytest.param(client, provider, marks=() if provider in quick else pytest.mark.slow)
        for client in (OpenAIAgents, PydanticAI, LangChain, LangChainSync, LangChainEvents)
        for provider in client.providers
    ]
    return pytest.mark.parametrize(("client", "provider"), cases)
