import asyncio
import json
import threading
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from functools import cached_property

import anthropic
import httpx2
import openai
import pytest
from google import genai
from proxies import listening
from servers import APIS, chat_model, request_for

from handrail.gateways.chat import Proxy, Upstream
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy

ENDINGS = {
    "stop": "done",
    "length": "cut",
    "tool_calls": "calls",
    "content_filter": "filtered",
    "end_turn": "done",
    "max_tokens": "cut",
    "tool_use": "calls",
    "refusal": "filtered",
    "max_output_tokens": "cut",
    "STOP": "done",
    "MAX_TOKENS": "cut",
    "SAFETY": "filtered",
}


@dataclass
class Got:
    """A reply as an official client understood it, in the terms of no API."""

    text: str
    ending: str
    calls: list


class Gateway:
    """A running proxy, its upstream, and the official clients."""

    def __init__(self, url, upstream, http):
        self.url, self.upstream, self.http = url, upstream, http
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="fake", max_retries=0, http_client=http)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="fake", max_retries=0, http_client=http)

    @cached_property
    def gemini(self):
        return genai.Client(
            api_key="fake", http_options={"base_url": self.url, "api_version": "v1beta", "httpx_client": self.http}
        )

    def ask(self, way, messages="Hi", **more):
        api, streamed = way
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if api == "openai":
            choice = self.completion(streamed, messages=messages, **more).choices[0]
            said = choice.message
            calls = [(call.function.name, json.loads(call.function.arguments)) for call in said.tool_calls or ()]
            return Got((said.content or "") + (said.refusal or ""), ENDINGS[choice.finish_reason], calls)
        if api == "responses":
            response = self.response(streamed, input=messages, **more)
            calls = [
                (each.name, json.loads(each.arguments)) for each in response.output if each.type == "function_call"
            ]
            parts = [part for each in response.output if each.type == "message" for part in each.content]
            reason = (
                response.incomplete_details.reason if response.incomplete_details else "tool_use" if calls else "stop"
            )
            return Got(
                "".join(each.refusal if each.type == "refusal" else each.text for each in parts), ENDINGS[reason], calls
            )
        if api == "gemini":
            parts, reason = self.parts(streamed, request_for(api, messages)[1]["contents"], **more)
            calls = [(each.function_call.name, each.function_call.args) for each in parts if each.function_call]
            text = "".join(each.text or "" for each in parts if not each.thought)
            return Got(text, "calls" if calls and reason == "STOP" else ENDINGS[reason], calls)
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

    def response(self, streamed, **more):
        """In a stream, the deltas and the last event must agree."""
        request = {"model": "m", "input": "Hi"} | more
        if not streamed:
            return self.openai.responses.create(**request)
        with self.openai.responses.stream(**request) as stream:
            events = list(stream)
        response = events[-1].response
        assert (
            "".join(each.delta for each in events if each.type == "response.output_text.delta") == response.output_text
        )
        assert [each.sequence_number for each in events] == list(range(len(events)))
        done = [each.item.id for each in events if each.type == "response.output_item.done"]
        assert done == [each.id for each in response.output]
        return response

    def parts(self, streamed, contents="Hi", **config):
        """Those of Gemini's first candidate, with its finish reason."""
        models, request = self.gemini.models, {"model": "m", "contents": contents}
        request["config"] = config | {"automatic_function_calling": {"disable": True}}
        chunks = models.generate_content_stream(**request) if streamed else [models.generate_content(**request)]
        candidates = [chunk.candidates[0] for chunk in chunks]
        return [part for each in candidates for part in each.content.parts or ()], candidates[-1].finish_reason

    def post(self, way, **more):
        """The same request with no client library, to see every byte of the answer."""
        api, streamed = way
        path, body = request_for(api, more.pop("messages", [{"role": "user", "content": "Hi"}]), streamed, **more)
        return self.http.post(self.url + path, json=body)


@pytest.fixture(params=APIS)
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

    def serve(
        guards,
        script="Fine.",
        *,
        url=None,
        timeout=60,
        largest_body=2**20,
        engine=Engine,
        permissions=None,
        retries=0,
        **options,
    ):
        model = None if url else models.enter_context(chat_model(script))
        guarding = engine(build_policy({"guards": guards, "permissions": permissions}), **options)
        proxy = Proxy(guarding, Upstream(url or model.base_url, timeout), largest_body, retries=retries)
        return Gateway(run(proxies.enter_async_context(listening(proxy))), model, http)

    with ExitStack() as models:
        yield serve
        run(proxies.aclose())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
