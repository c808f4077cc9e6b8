import asyncio
import json
import threading
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass

import anthropic
import httpx2
import openai
import pytest
from servers import chat_model

from handrail.gateways.chat import Proxy, Upstream, listening
from handrail.policy.engine import Engine
from handrail.policy.settings import build_policy

ENDINGS = {
    "stop": "done",
    "length": "cut",
    "tool_calls": "calls",
    "content_filter": "filtered",
    "end_turn": "done",
    "max_tokens": "cut",
    "tool_use": "calls",
    "refusal": "filtered",
}


@dataclass
class Got:
    """A reply as an official client understood it, in the terms of neither API."""

    text: str
    ending: str
    calls: list


class Gateway:
    """A running proxy, its upstream, and the official clients."""

    def __init__(self, url, upstream, http):
        self.url, self.upstream, self.http = url, upstream, http
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="fake", max_retries=0, http_client=http)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="fake", max_retries=0, http_client=http)

    def ask(self, way, messages="Hi", **more):
        api, streamed = way
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if api == "openai":
            choice = self.completion(streamed, messages=messages, **more).choices[0]
            said = choice.message
            calls = [(call.function.name, json.loads(call.function.arguments)) for call in said.tool_calls or ()]
            return Got((said.content or "") + (said.refusal or ""), ENDINGS[choice.finish_reason], calls)
        message = self.message(streamed, messages=messages, **more)
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        text = "".join(block.text for block in message.content if block.type == "text")
        return Got(text, ENDINGS[message.stop_reason], calls)

    def completion(self, streamed, **more):
        request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]} | more
        if not streamed:
            return self.openai.chat.completions.create(**request)
        with self.openai.chat.completions.stream(**request) as stream:
            return stream.until_done().current_completion_snapshot

    def message(self, streamed, **more):
        request = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]} | more
        if not streamed:
            return self.anthropic.messages.create(**request)
        with self.anthropic.messages.stream(**request) as stream:
            return stream.get_final_message()

    def post(self, way, **more):
        """The same request with no client library, to see every byte of the answer."""
        api, streamed = way
        body = {"model": "m", "stream": streamed, "messages": [{"role": "user", "content": "Hi"}]} | more
        return self.http.post(self.url + ("/v1/chat/completions" if api == "openai" else "/v1/messages"), json=body)


@pytest.fixture(params=["openai", "anthropic"])
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def way(api, streamed):
    return api, streamed


@pytest.fixture(scope="session")
def http():
    with httpx2.Client(trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def serve(http):
    """Starts a proxy with these guards, in front of a scripted model or of the server at `url`."""
    loop, proxies = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    def serve(guards, script="Fine.", *, url=None, timeout=60, largest_body=2**20, engine=Engine, **options):
        model = None if url else models.enter_context(chat_model(script))
        guarding = engine(build_policy({"guards": guards}), **options)
        proxy = Proxy(guarding, Upstream(url or model.base_url, timeout), largest_body)
        return Gateway(run(proxies.enter_async_context(listening(proxy, "127.0.0.1", 0))), model, http)

    with ExitStack() as models:
        yield serve
        run(proxies.aclose())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
