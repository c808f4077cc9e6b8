"""Each recipe of docs/models.md, as it stands there, against a mock that takes only its provider's wire."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types
from manual import PAGES, blocks
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from servers import Says, Server, _anthropic, _gemini, _openai

from handrail.core.files.document import from_yaml

RECIPES = dict(re.findall(r"^### ([^\n]+)\n.*?^```yaml\n(.*?)^```", PAGES["models.md"], re.DOTALL | re.MULTILINE))
KEY = "fake-" + "key-" + "0123456789"
BEARER = {"Authorization": f"Bearer {KEY}"}
VERTEX = "/v1/projects/my-project/locations/global/publishers"
CHAT_FIELDS = CompletionCreateParamsStreaming.__annotations__.keys()
# Ollama drops any other field without a word.
OLLAMA_FIELDS = {"model", "messages", "stream", "stream_options", "max_tokens", "tools", "response_format"}


@dataclass
class Wire:
    host: str
    path: str
    model: str | None
    credentials: dict
    speak: object = _openai
    streamed_path: str | None = None
    fields: object = field(default_factory=lambda: CHAT_FIELDS)

    def __call__(self, request):
        body, streamed = request.json, request.streamed
        query = "".join(f"?{name}={value}" for name, value in request.query.items())
        assert (request.method, request.path + query) == ("POST", (streamed and self.streamed_path) or self.path)
        assert request.headers["Host"].partition(":")[0] == self.host
        assert request.headers["Content-Type"] == "application/json"
        assert {name.title(): value for name, value in request.headers.items() if KEY in value} == self.credentials
        assert body.get("model") == self.model
        if self.speak is _gemini:
            for content in (*body.pop("contents"), body.pop("systemInstruction", {})):
                types.Content.model_validate(content)
            list(map(types.Tool.model_validate, body.pop("tools", ())))
            types.GenerationConfig.model_validate(body.pop("generationConfig", {}))
            assert body == {}
        elif self.speak is _anthropic:
            assert request.headers["Anthropic-Version"] == "2023-06-01"
            assert body.pop("anthropic_version", None) == (None if self.model else "vertex-2023-10-16")
            assert {"max_tokens", "messages"} <= body.keys() <= MessageCreateParamsStreaming.__annotations__.keys()
        else:
            assert {"messages"} <= body.keys() <= self.fields
        said, calls = script(request.body.decode())
        return self.speak(Says(said), calls, "m", streamed)


def script(asked):
    if "Judge " in asked:
        return '{"reason": "It is polite.", "verdict": "pass"}', []
    if "What do you say to the agent now?" in asked:
        return "Where is my order?", []
    return ("It has shipped.", []) if "on its way" in asked else ("", [("call_1", "find_order", "{}")])


WIRES = {
    "Azure OpenAI": Wire("my-resource.openai.azure.com", "/openai/v1/chat/completions", "my-deployment", BEARER),
    "Azure OpenAI with an API version": Wire(
        "my-resource.openai.azure.com",
        "/openai/deployments/my-deployment/chat/completions?api-version=2024-10-21",
        "my-deployment",
        {"Api-Key": KEY},
    ),
    "Bedrock": Wire(
        "bedrock-runtime.us-west-2.amazonaws.com", "/openai/v1/chat/completions", "openai.gpt-oss-120b-1:0", BEARER
    ),
    "Claude on Bedrock": Wire(
        "bedrock-mantle.us-east-1.api.aws", "/anthropic/v1/messages", "anthropic.claude-haiku-4-5", BEARER, _anthropic
    ),
    "Gemini on Vertex AI": Wire(
        "aiplatform.googleapis.com",
        f"{VERTEX}/google/models/gemini-2.5-flash:generateContent",
        None,
        BEARER,
        _gemini,
        f"{VERTEX}/google/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
    ),
    "Claude on Vertex AI": Wire(
        "aiplatform.googleapis.com",
        f"{VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:rawPredict",
        None,
        BEARER,
        _anthropic,
        f"{VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict",
    ),
    "OpenRouter": Wire("openrouter.ai", "/api/v1/chat/completions", "meta-llama/llama-3.3-70b-instruct", BEARER),
    "Ollama": Wire("127.0.0.1", "/v1/chat/completions", "llama3.2:3b", {}, fields=OLLAMA_FIELDS),
    "vLLM": Wire("127.0.0.1", "/v1/chat/completions", "Qwen/Qwen3-8B", {}),
}
CASE = {
    "id": "one",
    "turns": [{"persona": "A customer"}],
    "expect": [{"contains": "shipped"}, {"judge": "The reply is rude."}],
}
TOOLS = {"tools": [{"name": "find_order", "result": "on its way"}]}


def test_each_example_of_the_page_is_run_here():
    assert RECIPES.keys() == WIRES.keys()
    assert blocks("models.md", "yaml")[1:] == list(RECIPES.values())


@pytest.mark.parametrize("more", [{}, {"stream": True, "max_tokens": 99}], ids=["as it stands", "streamed"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_works_as_target_judge_and_simulator(name, more, behind_a_proxy, run_suite, monkeypatch, tmp_path):
    behind_a_proxy(server := Server(WIRES[name]), WIRES[name].host)
    for variable in ("AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "VERTEX_TOKEN", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.port}")
    monkeypatch.setenv("VLLM_BASE_URL", server.base_url)
    model = from_yaml(RECIPES[name], Path(name)).data["target"] | more
    done = run_suite(
        {"target": model | TOOLS, "judge": model, "simulator": model, "cases": [CASE]}, "--formats", "json"
    )
    assert (done.err, done.outcomes) == ("", {"one": "pass"})
    assert len(server.requests) >= 4
    assert [file for file in tmp_path.rglob("*.*") if file.is_file() and KEY.encode() in file.read_bytes()] == []


def test_the_first_example_needs_only_the_three_keys(behind_a_proxy, run_suite, monkeypatch):
    path = "/v1beta/models/gemini-2.5-flash:generateContent"
    wires = [
        Wire("api.anthropic.com", "/v1/messages", "claude-sonnet-4-5", {"X-Api-Key": f"{KEY}-ANTHROPIC"}, _anthropic),
        Wire("api.openai.com", "/v1/chat/completions", "gpt-5", {"Authorization": f"Bearer {KEY}-OPENAI"}),
        Wire("generativelanguage.googleapis.com", path, None, {"X-Goog-Api-Key": f"{KEY}-GEMINI"}, _gemini),
    ]
    by_host = {wire.host: wire for wire in wires}
    behind_a_proxy(server := Server(lambda request: by_host[request.headers["Host"]](request)), *by_host)
    for provider in ("ANTHROPIC", "OPENAI", "GEMINI"):
        monkeypatch.setenv(f"{provider}_API_KEY", f"{KEY}-{provider}")
    suite = from_yaml(blocks("models.md", "yaml")[0], Path("example")).data
    done = run_suite(suite | {"target": suite["target"] | TOOLS, "cases": [CASE]}, "--formats", "json")
    assert (done.err, done.outcomes) == ("", {"one": "pass"})
    assert {request.headers["Host"] for request in server.requests} == by_host.keys()
