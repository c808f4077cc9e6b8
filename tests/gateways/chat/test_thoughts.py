"""A tool loop with a thinking model goes on, whatever guards did to its first reply. The models are mocks."""

import pytest
from servers import Server
from thinking import SERVERS, thinking_model

from handrail import Verdict, check

EMAIL = "desk@shop.test"
PII = {"pii": {"check": "no_pii", "on_fail": "redact"}}
HI = {"role": "user", "content": "Hi"}
TOOLS = {
    "openai": [{"type": "function", "function": {"name": "find", "strict": True}}],
    "responses": [{"type": "function", "name": "find"}],
    "anthropic": [{"name": "find", "input_schema": {"type": "object"}}],
    "gemini": [{"function_declarations": [{"name": "find"}]}],
}


def after_the_call(proxy, api, streamed):
    """The conversation as an official client keeps it, with the call's result."""
    tools = TOOLS[api]
    if api == "openai":
        said = proxy.completion(streamed, tools=tools).choices[0].message.to_dict(warnings=False)
        return [HI, said, {"role": "tool", "tool_call_id": "c1", "content": "Ada"}]
    if api == "responses":
        said = [each.to_dict(warnings=False) for each in proxy.response(streamed, tools=tools).output]
        return [HI, *said, {"type": "function_call_output", "call_id": "c1", "output": "Ada"}]
    if api == "anthropic":
        said = {
            "role": "assistant",
            "content": [each.to_dict() for each in proxy.message(streamed, tools=tools).content],
        }
        return [HI, said, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Ada"}]}]
    said = {"role": "model", "parts": proxy.parts(streamed, tools=tools)[0]}
    return [HI, said, {"role": "user", "parts": [{"function_response": {"name": "find", "response": {"is": "Ada"}}}]}]


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(("thought", "text"), [("Hm.", "So."), (f"Is it {EMAIL}?", "So."), ("Hm.", f"So, {EMAIL}.")])
def test_the_provider_gets_its_reasoning_back_and_the_client_only_what_is_cleared(
    serve, server, streamed, thought, text
):
    with thinking_model(server, thought, text) as model:
        proxy, api = serve(PII, url=model.url), SERVERS[server]
        history = after_the_call(proxy, api, streamed)
        assert EMAIL not in str(history)
        assert proxy.ask((api, streamed), history, tools=TOOLS[api]).text == "Done."


@pytest.mark.parametrize("other", [{"messages": "Hello"}, {"key": "another"}])
def test_withheld_reasoning_goes_back_only_into_its_own_conversation(serve, other):
    with thinking_model("deepseek", f"Is it {EMAIL}?") as model:
        proxy = serve(PII, url=model.url)
        history = after_the_call(proxy, "openai", False)
        history[0] = HI | {"content": other.get("messages", "Hi")}
        headers = {"Authorization": f"Bearer {other.get('key', 'fake')}"}
        proxy.http.post(f"{proxy.url}/v1/chat/completions", json={"messages": history}, headers=headers)
    assert EMAIL not in model.requests[1].body.decode()


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("guards", [{}, PII], ids=["calls", "calls and text"])
def test_after_a_denial_the_provider_gets_its_reasoning_back_unchanged(serve, server, streamed, guards):
    never = {"never": {"check": {"max_tool_calls": 0}, "stages": "tool_call"}}
    with thinking_model(server, f"Is it {EMAIL}?") as model:
        proxy, api = serve(guards | never, url=model.url, retries=1), SERVERS[server]
        got = proxy.ask((api, streamed), tools=TOOLS[api])
        assert (got.text, got.calls) == ("Looking.\n\nDone.", [])
        assert not guards or EMAIL not in proxy.post((api, streamed)).text


@pytest.mark.parametrize("server", ["deepseek", "anthropic"])
@pytest.mark.parametrize("guards", [{}, PII], ids=["calls", "calls and text"])
def test_a_call_made_after_a_denial_goes_back_with_only_its_own_reasoning(serve, server, streamed, guards):
    api, first, second = SERVERS[server], thinking_model(server, "At first."), thinking_model(server, "And then.")

    def script(request):
        if request.number == 2:  # It answers as if it had not been denied.
            request.body = model.requests[0].body
        return (first if request.number == 1 else second).handler(request)

    @check
    def not_at_first(reply):
        return Verdict.of(len(model.requests) > 1)

    with Server(script) as model:
        proxy = serve(guards | {"late": {"check": not_at_first(), "stages": "tool_call"}}, url=model.url, retries=1)
        assert proxy.ask((api, streamed), after_the_call(proxy, api, streamed), tools=TOOLS[api]).text == "Done."
    assert b"At first." not in model.requests[2].body
