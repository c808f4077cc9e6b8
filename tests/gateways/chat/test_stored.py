"""Conversations that the upstream keeps. It is a mock, which refuses what OpenAI's refuses."""

import openai
import pytest
from servers import Says, Server, Stream, as_events, chat_model, sse, status

from handrail.providers.messages import read_messages

EMAIL = "desk@shop.test"
GUARDS = {
    "grounded": {"check": "grounded_figures", "message": "Not grounded."},
    "once": {"check": {"max_tool_calls": 1}, "stages": "tool_call", "message": "Only once."},
    "pii": {"check": "no_pii", "stages": ["input", "output"], "on_fail": "redact"},
    "words": {"check": {"banned_words": "hell"}, "stages": "input", "message": "No."},
}


class Storing:
    """It says what follows "say", and calls a tool when it is told to. `seen` is all that its model was shown last."""

    def __init__(self, lists_earlier=False):
        self.stored, self.seen, self.lists_earlier, self.is_readable = {}, [], lists_earlier, True
        self.model = chat_model(self._script)

    def _script(self, request):
        last = request.messages[-1].content
        return Says(calls=[("refund", {})]) if "call" in last else last.removeprefix("say ").replace(" at ", "@")

    async def answer(self, request):
        if request.method == "GET":
            return self._read(request)
        body = request.json
        if (previous := body.get("previous_response_id")) and previous not in self.stored:
            return status(400, '{"error": {"message": "Previous response not found."}}')
        own = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        own = [{"id": f"in_{request.number}_{at}"} | each for at, each in enumerate(own)]
        self.seen = [*self.stored[previous]["all"], *own] if previous else own
        answered = [each["call_id"] for each in self.seen if each.get("type") == "function_call_output"]
        if answered != [each["call_id"] for each in self.seen if each.get("type") == "function_call"]:
            return status(400, '{"error": {"message": "No tool output found."}}')
        request.body = request.body.replace(b'"stream":true', b'"stream":false')
        reply = await self.model.handler(request) | {"previous_response_id": previous}
        listed = self.seen if self.lists_earlier else own
        self.stored[reply["id"]] = {"reply": reply, "inputs": listed, "all": [*self.seen, *reply["output"]]}
        return Stream(sse(*as_events("responses", reply))) if body.get("stream") else reply

    def _read(self, request):
        _, _, _, name, *listing = request.path.split("/")
        if not self.is_readable or name not in self.stored:
            return status(404)
        if not listing:
            return self.stored[name]["reply"]
        ids = [None, *(each["id"] for each in self.stored[name]["inputs"])]
        rest = self.stored[name]["inputs"][ids.index(request.query.get("after")) :]
        return {"data": rest[:1], "has_more": len(rest) > 1}

    @property
    def texts(self):
        return [each.content for each in read_messages(self.seen)]


@pytest.fixture
def upstream():
    with Server((storing := Storing()).answer) as server:
        storing.url = server.url
        yield storing


def talk(proxy, streamed, *inputs, after=None):
    for said in inputs:
        if said == "result":
            said = [{"type": "function_call_output", "call_id": after.output[-1].call_id, "output": "ok"}]
        after = proxy.response(streamed, input=said, previous_response_id=after and after.id)
    return after


@pytest.mark.parametrize("restarts", ["never", "listing each", "listing all"])
def test_guards_have_the_history_of_a_previous_response(serve, upstream, streamed, restarts):
    upstream.lists_earlier = restarts == "listing all"
    proxy = serve(GUARDS, url=upstream.url)
    last = talk(proxy, streamed, "say I have $500.", "call", "result", "say Fine.")
    upstream.is_readable = restarts != "never"
    proxy = proxy if restarts == "never" else serve(GUARDS, url=upstream.url)
    assert talk(proxy, streamed, "call", after=last).output_text == "Only once."
    upstream.model = chat_model("You have $500.")
    assert talk(proxy, streamed, "How much?", after=last).output_text == "You have $500."


def test_an_earlier_call_is_counted_once(serve, upstream):
    upstream.lists_earlier, twice = True, {"twice": {"check": {"max_tool_calls": 2}, "stages": "tool_call"}}
    last = talk(serve(twice, url=upstream.url), False, "call", "result", "say Fine.")
    assert talk(serve(twice, url=upstream.url), False, "call", after=last).output[0].type == "function_call"


def test_without_the_history_only_the_guards_that_need_it_deny(serve, upstream, streamed):
    last = talk(serve(GUARDS, url=upstream.url), streamed, "say Fine.")
    upstream.is_readable = False
    assert talk(serve(GUARDS, url=upstream.url), streamed, "call", after=last).output_text == "Only once."
    only_pii = serve({"pii": GUARDS["pii"]}, url=upstream.url)
    assert talk(only_pii, streamed, "say desk at shop.test", after=last).output_text == "[REDACTED]"


def test_the_model_sees_what_the_client_got(serve, upstream, streamed):
    inputs = ["say One.", "say desk at shop.test", "Go to hell", "call", "result", "call", f"say {EMAIL}", "say Two."]
    assert talk(serve(GUARDS, url=upstream.url), streamed, *inputs).output_text == "Two."
    assert upstream.texts == [
        *("say One.", "One.", "say desk at shop.test", "[REDACTED]", "call", "", "ok", "ok"),
        *("call", "Only once.", "say [REDACTED]", "[REDACTED]", "say Two."),
    ]


def test_a_conversation_goes_on_after_a_first_message_that_was_blocked(serve, upstream, streamed):
    assert talk(serve(GUARDS, url=upstream.url), streamed, "Go to hell", "say Sorry.").output_text == "Sorry."


def test_another_key_cannot_continue_what_only_the_proxy_knows(serve, upstream):
    proxy = serve(GUARDS, url=upstream.url)
    last = talk(proxy, False, "say My secret.", "Go to hell")
    with pytest.raises(openai.BadRequestError, match="not found"):
        proxy.openai.with_options(api_key="other").responses.create(model="m", input="Hi", previous_response_id=last.id)


def test_a_reference_stands_for_the_item_that_the_client_got(serve, upstream):
    proxy = serve(GUARDS, url=upstream.url)
    said = talk(proxy, False, "say desk at shop.test").output[0]
    talk(proxy, False, [{"type": "item_reference", "id": said.id}, {"role": "user", "content": "Hi"}])
    assert upstream.texts == ["[REDACTED]", "Hi"]
    unknown = [{"type": "item_reference", "id": "fc_9"}, {"role": "user", "content": "call"}]
    assert talk(proxy, False, unknown).output_text == "Only once."


def test_instructions_hold_for_one_request(serve, upstream):
    proxy, upstream.model = serve(GUARDS, url=upstream.url), chat_model("It is $500.")
    first = proxy.response(False, input="Hi", instructions="The limit is $500.")
    assert first.output_text == "It is $500."
    assert talk(proxy, False, "Hi", after=first).output_text == "Not grounded."


def test_what_came_with_a_blocked_message_is_not_lost(serve, upstream, streamed):
    proxy = serve(GUARDS, url=upstream.url)
    blocked = {"role": "user", "content": "Go to hell"}
    start = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": f"I am {EMAIL}"}, blocked]
    last = talk(proxy, streamed, start, "Go to hell", "call")
    result = {"type": "function_call_output", "call_id": last.output[-1].call_id, "output": "ok"}
    assert talk(proxy, streamed, [result, blocked], "say Sorry.", after=last).output_text == "Sorry."
    assert upstream.texts == ["Be brief.", "I am [REDACTED]", "call", "", "ok", "say Sorry."]


def test_guards_do_not_get_the_history_of_another_key(serve, upstream):
    proxy = serve(GUARDS, url=upstream.url)
    last = talk(proxy, False, "say I have $500.")
    upstream.is_readable, upstream.model = False, chat_model("You have $500.")
    other = proxy.openai.with_options(api_key="other")
    assert other.responses.create(model="m", input="Hi", previous_response_id=last.id).output_text == "Not grounded."


@pytest.mark.parametrize(("calls", "wanted"), [(0, "function_call"), (1, "message"), (None, "message")])
def test_guards_have_the_items_of_a_conversation_or_deny(serve, streamed, calls, wanted):
    made = {"id": "fc_1", "type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"}
    answered = {"id": "out_1", "type": "function_call_output", "call_id": "c", "output": "ok"}

    def script(request):
        if request.method == "POST":
            return Says(calls=[("refund", {})])
        assert request.path == "/v1/conversations/conv_1/items"
        return status(404) if calls is None else {"data": [made, answered] * calls, "has_more": False}

    response = serve({"once": GUARDS["once"]}, script).response(streamed, conversation="conv_1")
    assert [each.type for each in response.output] == [wanted]


def test_a_conversation_goes_on_from_what_the_client_got_after_a_denied_call(serve, upstream, streamed):
    never = {"never": {"check": {"max_tool_calls": 0}, "stages": "tool_call", "message": "say Sorry."}}
    last = talk(serve(never, url=upstream.url, retries=1), streamed, "say One.", "call", "say Two.")
    assert (last.output_text, upstream.texts) == ("Two.", ["say One.", "One.", "call", "Sorry.", "say Two."])
