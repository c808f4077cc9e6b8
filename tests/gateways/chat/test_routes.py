import http.client

import anthropic
import openai
import pytest
from google import genai
from servers import Server, chat_model

GUARDS = {
    "words": {"check": {"banned_words": ["hell"]}, "stages": ["input", "output"], "message": "No."},
    "pii": {"check": "no_pii", "stages": "input", "on_fail": "redact"},
}
ANYTHING = {"data": [{"id": "m", "embedding": [0.5]}], "models": [{"name": "m"}], "embeddings": [{"values": [0.5]}]}


def asked(text):
    return [{"role": "user", "content": text}]


MEASURES = {
    "/v1/embeddings": lambda proxy, text: proxy.openai.embeddings.create(model="m", input=["Hi", text]),
    "/v1/responses/input_tokens": lambda proxy, text: proxy.openai.responses.input_tokens.count(input=text),
    "/v1/responses/compact": lambda proxy, text: proxy.openai.responses.compact(model="m", input=text),
    "/v1/messages/count_tokens": lambda proxy, text: proxy.anthropic.messages.count_tokens(
        model="m", messages=asked(text)
    ),
    "/v1beta/models/m:countTokens": lambda proxy, text: proxy.gemini.models.count_tokens(model="m", contents=text),
    "/v1beta/models/m:batchEmbedContents": lambda proxy, text: proxy.gemini.models.embed_content(
        model="m", contents=text
    ),
}


@pytest.mark.parametrize("path", MEASURES)
def test_a_route_that_returns_no_model_text_is_passed_on_with_its_input_guarded(serve, path):
    proxy = serve(GUARDS, lambda _: ANYTHING)
    MEASURES[path](proxy, "Mail desk@shop.test")
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError), match=r"No\."):
        MEASURES[path](proxy, "Go to hell")
    [seen] = proxy.upstream.requests
    assert (seen.path, b'"Mail [REDACTED]"' in seen.body) == (path, True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"input": "hell"}),
        ("/v1/embeddings", {"input": "Hi", "instruction": "hell"}),
        ("/v1beta/models/m:embedContent", {"content": {"parts": {"text": "Hi"}}, "title": "hell"}),
        (
            "/v1/projects/p/locations/l/publishers/google/models/text-embedding-5:predict",
            {"instances": [{"content": "hell"}]},
        ),
        ("/v1beta/models/m:countTokens", {"generateContentRequest": {"contents": [{"parts": [{"text": "hell"}]}]}}),
        (
            "/v1beta/models/m:countTokens",
            {"contents": [], "generateContentRequest": {"contents": {"parts": {"text": "hell"}}}},
        ),
    ],
)
def test_no_form_of_such_input_goes_unread(serve, path, body):
    proxy = serve(GUARDS, lambda _: ANYTHING)
    answer = proxy.http.post(proxy.url + path, json=body)
    assert (answer.status_code, "No." in answer.text, proxy.upstream.requests) == (400, True, [])


def test_tokens_are_embedded_only_where_no_guard_has_to_read_them(serve):
    with pytest.raises(openai.BadRequestError, match="tokens in place of text"):
        serve(GUARDS, lambda _: ANYTHING).openai.embeddings.create(model="m", input=[[15339]])
    only_output = serve({"words": {"check": {"banned_words": "hell"}}}, lambda _: ANYTHING)
    assert only_output.openai.embeddings.create(model="m", input=[[15339]]).data[0].embedding == [0.5]


def test_models_are_listed(serve):
    proxy = serve(GUARDS, lambda _: ANYTHING)
    assert [each.id for client in (proxy.openai, proxy.anthropic) for each in client.models.list()] == ["m", "m"]
    assert [each.name for each in proxy.gemini.models.list()] == ["m"]
    proxy.openai.models.retrieve("meta/llama-3.1:free")
    paths = ["/v1/models", "/v1/models", "/v1beta/models", "/v1/models/meta/llama-3.1:free"]
    assert [each.path for each in proxy.upstream.requests] == paths
    assert proxy.http.get(f"{proxy.url}/health").json()["status"] == "ok"


@pytest.mark.parametrize(
    "line",
    [
        "POST /v1/completions",
        "GET /v1/chat/completions",
        "GET /v1/responses/resp_1",
        "POST /v1/responses/resp_1/cancel",
        "POST /v1/messages/batches",
        "POST /v1beta/interactions",
        "GET /v1beta/models/veo/operations/o1",
        "GET /v1/models/veo/operations/o1",
        "GET /v1beta/models/m:generateContent",
        "POST /v1/projects/p/locations/l/publishers/google/models/text-bison:predict",
        "GET /v1/models/../responses/resp_1",
        "GET /v1/models/m/../../responses/resp_1",
        "GET /v1/models/m%2F%2E%2E%2F%2E%2E%2Fresponses",
        "POST /openai/deployments/../embeddings",
    ],
)
def test_any_other_route_is_refused(serve, line):
    proxy = serve(GUARDS)
    client = http.client.HTTPConnection(proxy.url.removeprefix("http://"))  # It leaves a path as it is.
    client.request(*line.split(), body="{}")
    answer = client.getresponse()
    assert (answer.status, b"cannot be guarded" in answer.read(), proxy.upstream.requests) == (404, True, [])
    client.close()


@pytest.mark.parametrize(
    ("path", "body", "advice"),
    [
        ("/v1/responses", {"input": "Hi", "background": True}, "Stream it"),
        ("/v1beta/models/m:streamGenerateContent", {"contents": []}, "alt=sse"),
        (
            "/v1beta/models/m:generateContent",
            {"contents": [], "toolConfig": {"functionCallingConfig": {"streamFunctionCallArguments": True}}},
            "Leave out",
        ),
    ],
)
def test_a_way_of_asking_that_cannot_be_guarded_is_refused(serve, path, body, advice):
    proxy = serve(GUARDS)
    answer = proxy.http.post(proxy.url + path, json=body)
    assert (answer.status_code, advice in answer.text, proxy.upstream.requests) == (400, True, [])


@pytest.mark.parametrize("suffix", ["", "/openai", "/openai/v1/"])
def test_azures_client_keeps_its_path_key_and_version(serve, suffix):
    with chat_model("Go to hell") as model:
        proxy = serve(GUARDS, url=model.url + suffix)
        client = openai.AzureOpenAI(
            azure_endpoint=proxy.url, api_key="fake", api_version="2025-04-01", http_client=proxy.http
        )
        assert client.chat.completions.create(model="gpt-4.1", messages=asked("Hi")).choices[0].message.content == "No."
        assert client.responses.create(model="gpt-4.1", input="Hi").output_text == "No."
    assert [each.path for each in model.requests] == [
        "/openai/deployments/gpt-4.1/chat/completions",
        "/openai/responses",
    ]
    assert {(each.headers["api-key"], each.query["api-version"]) for each in model.requests} == {("fake", "2025-04-01")}


def test_vertexs_clients_are_guarded(serve):
    said = {"content": [{"type": "text", "text": "hell"}], "candidates": [{"content": {"parts": [{"text": "hell"}]}}]}
    with Server(
        lambda request: {key: said[key] for key in said if (key == "content") == ("claude" in request.path)}
    ) as model:
        proxy = serve(GUARDS, url=model.url)
        claude = anthropic.AnthropicVertex(
            base_url=f"{proxy.url}/v1", region="eu", project_id="p", access_token="fake", http_client=proxy.http
        )
        assert claude.messages.create(model="claude-x@1", max_tokens=9, messages=asked("Hi")).content[0].text == "No."
        gemini = genai.Client(vertexai=True, api_key="fake", http_options={"base_url": proxy.url})
        assert gemini.models.generate_content(model="m", contents="Hi").text == "No."
    assert model.requests[0].path == "/v1/projects/p/locations/eu/publishers/anthropic/models/claude-x@1:rawPredict"


def test_a_websocket_is_refused_with_the_status_on_which_clients_fall_back(serve):
    proxy = serve(GUARDS)
    answer = proxy.http.get(f"{proxy.url}/v1/responses", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert (answer.status_code, proxy.upstream.requests) == (426, [])
