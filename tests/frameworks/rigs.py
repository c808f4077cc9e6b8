"""The same agent in each framework, against a model on loopback. A framework is imported when its rig is used.

`run` and `arun` give the final output. `stream` adds to `seen` the repr of all that a consumer of the stream gets.
"""

import ssl
from importlib import import_module

from servers import Says


def no_certificates():
    """Loading the system's certificates takes longer than a test."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def openai_client(url):
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    # No connection is kept, since a test may use one agent in several event loops.
    http = DefaultAsyncHttpxClient(verify=no_certificates(), headers={"connection": "close"}, trust_env=False)
    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


def calling(*steps, then=None):
    """A script that makes each step's calls, and then says `then`, or what the last call gave."""

    def script(request):
        turn = request.messages[max(at for at, each in enumerate(request.messages) if each.role == "user") :]
        step = sum(each.role == "assistant" for each in turn)
        return Says(calls=steps[step]) if step < len(steps) else then or f"Told: {turn[-1].content}"

    return script


def completion(finish_reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return {"id": "1", "created": 1, "model": "m", "object": "chat.completion", "choices": [choice]}


def response(*output):
    """A reply of the Responses API. A string stands for a message."""
    items = [each if isinstance(each, dict) else _message(f"m{at}", each) for at, each in enumerate(output)]
    return {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed", "output": items}


def _message(name, text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": name, "role": "assistant", "status": "completed", "content": [part]}


def target_of(rig):
    return import_module(f"handrail.frameworks.{rig.module}").as_target(rig.agent)


class Kept(list):
    """A sink for receipts."""

    def add(self, record):
        self.append(record)
        return len(self)


class OpenAIAgents:
    module = "openai_agents"

    def __init__(self, url, guard=None, tools=(), output=None, **options):
        from agents import Agent, OpenAIChatCompletionsModel, function_tool

        from handrail.frameworks.openai_agents import protect

        self.model = OpenAIChatCompletionsModel("m", openai_client(url))
        tools = [function_tool(each) if callable(each) else each for each in tools]
        settings = {"name": "desk", "instructions": "Be brief.", "model": self.model, **options}
        self.agent = Agent(tools=tools, output_type=output, **settings)
        if guard:
            protect(guard, self.agent)

    @classmethod
    def on_responses_api(cls, url, *more):
        from agents import OpenAIResponsesModel

        return cls(url, *more, model=OpenAIResponsesModel("m", openai_client(url)))

    def run(self, text):
        from agents import Runner

        return Runner.run_sync(self.agent, text).final_output

    async def arun(self, text):
        from agents import Runner

        return (await Runner.run(self.agent, text)).final_output

    async def chat(self, *texts, history=()):
        from agents import Runner

        for text in texts:
            result = await Runner.run(self.agent, [*history, {"role": "user", "content": text}])
            history = result.to_input_list()
        return history

    async def after(self, unanswered, text):
        await self.arun([{"role": "user", "content": each} for each in (unanswered, text)])

    async def stream(self, text, seen):
        from agents import Runner

        async for event in Runner.run_streamed(self.agent, text).stream_events():
            seen.append(repr(event.item.raw_item if hasattr(event, "item") else getattr(event, "data", "")))


class PydanticAI:
    module = "pydantic_ai"

    def __init__(self, url, guard=None, tools=(), output=None, **options):
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from handrail.frameworks.pydantic_ai import protect

        self.model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=openai_client(url)))
        settings = {"system_prompt": "Be brief.", "capabilities": [protect(guard)] if guard else [], **options}
        self.agent = Agent(self.model, tools=tools, output_type=output or str, **settings)

    @classmethod
    def on_responses_api(cls, url, *more):
        from pydantic_ai.models.openai import OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        rig = cls(url, *more)
        rig.agent.model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=openai_client(url)))
        return rig

    def run(self, text):
        return self.agent.run_sync(text).output

    async def arun(self, text):
        return (await self.agent.run(text)).output

    async def chat(self, *texts, history=()):
        for text in texts:
            history = (await self.agent.run(text, message_history=history)).all_messages()
        return history

    async def after(self, unanswered, text):
        from pydantic_ai import ModelRequest, SystemPromptPart, UserPromptPart

        kept = ModelRequest([SystemPromptPart("Be brief."), UserPromptPart(unanswered)])
        await self.agent.run(text, message_history=[kept])

    async def stream(self, text, seen):
        async with self.agent.run_stream_events(text) as events:
            async for event in events:
                seen.append(repr(event))


class LangChain:
    module = "langchain"

    def __init__(self, url, guard=None, tools=(), output=None, **options):
        from langchain_core.tools import tool
        from langchain_openai import ChatOpenAI
        from openai import DefaultHttpxClient

        from handrail.frameworks.langchain import protect

        clients = {
            "http_client": DefaultHttpxClient(verify=no_certificates(), trust_env=False),
            "http_async_client": openai_client(url)._client,
        }
        self.model = ChatOpenAI(model="m", base_url=url, api_key="none", max_retries=0, **clients)
        tools = [tool(each, description="A tool.") if callable(each) else each for each in tools]
        self.agent = self.build(guard and protect(guard), tools, output, **options)

    @classmethod
    def on_responses_api(cls, url, *more):
        rig = cls(url, *more)
        rig.model.use_responses_api = True
        return rig

    def build(self, guarding, tools, output, **options):
        from langchain.agents import create_agent

        settings = {"system_prompt": "Be brief.", "middleware": [guarding] if guarding else [], **options}
        return create_agent(self.model, tools, response_format=output, **settings)

    def run(self, text):
        return self.output(self.agent.invoke({"messages": [("user", text)]}))

    async def arun(self, text):
        return self.output(await self.agent.ainvoke({"messages": [("user", text)]}))

    def output(self, state):
        return state.get("structured_response") or state["messages"][-1].text

    async def chat(self, *texts, history=()):
        for text in texts:
            history = (await self.agent.ainvoke({"messages": [*history, ("user", text)]}))["messages"]
        return history

    async def after(self, unanswered, text):
        await self.agent.ainvoke({"messages": [("user", unanswered), ("user", text)]})

    async def stream(self, text, seen):
        async for event in self.agent.astream({"messages": [("user", text)]}, stream_mode=["messages", "updates"]):
            seen.append(repr(event))


class LangChainEvents(LangChain):
    async def stream(self, text, seen):
        async for event in self.agent.astream_events({"messages": [("user", text)]}):
            seen.append(repr(event))


class LangGraph(LangChain):
    """A graph that is built by hand."""

    def build(self, guarding, tools, output):
        from langchain_core.runnables import RunnableLambda
        from langgraph.graph import MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        model = guarding.model(self.model) if guarding else self.model
        model = model.bind_tools(tools) if tools else model
        graph = StateGraph(MessagesState)
        graph.add_node("model", RunnableLambda(lambda state: state["messages"]) | model | (lambda m: {"messages": m}))
        graph.add_node("tools", guarding.tool_node(tools) if guarding else ToolNode(tools))
        graph.add_edge("__start__", "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
        return graph.compile()


FRAMEWORKS = [OpenAIAgents, PydanticAI, LangChain]
