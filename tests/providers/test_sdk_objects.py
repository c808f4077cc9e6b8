"""What SDKs and frameworks hand to an application, as it then keeps or logs it. No call in it may go unseen."""

import json

import pytest

from handrail import Guard, checks
from handrail.core.errors import Problem
from handrail.core.history import calls_in
from handrail.providers.codecs import SHAPE_ERRORS
from handrail.providers.messages import read_messages
from handrail.providers.saved import read_saved
from handrail.testing import assert_passes

pytestmark = pytest.mark.slow

HI = {"role": "user", "content": "Hi"}
BLOCKS = [{"type": "text", "text": "Sure."}, {"type": "tool_use", "id": "c", "name": "wipe", "input": {"n": 1}}]


def response_of(api):
    if api == "anthropic":
        from anthropic.types import Message

        said = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "tool_use"}
        return Message(**said, content=BLOCKS, usage={"input_tokens": 1, "output_tokens": 1})
    if api == "gemini":
        from google.genai.types import GenerateContentResponse

        content = {"role": "model", "parts": [{"function_call": {"name": "wipe", "args": {"n": 1}}}]}
        return GenerateContentResponse(candidates=[{"content": content, "finish_reason": "STOP"}])
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    named = {"name": "wipe", "arguments": '{"n": 1}'}
    if api == "responses":
        call = {"type": "function_call", "call_id": "c"} | named
        settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return Response(id="r", object="response", created_at=1, model="m", output=[call], **settings)
    said = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": named}]}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": said}
    return ChatCompletion(id="c", object="chat.completion", created=1, model="m", choices=[choice])


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_history_may_keep_a_replys_blocks_as_objects(kind):
    history = [HI, {"role": "assistant", "content": kind(response_of("anthropic").content)}]
    guard = Guard({"guards": {"rule": {"check": {"tool_not_called": "wipe"}, "stages": ["output"]}}})
    assert guard.decide("Done.", messages=history).action == "deny"
    assert_passes(history, checks.tool_called("wipe"), checks.equals("Sure."))


def test_blocks_that_were_printed_are_refused():
    with pytest.raises(Problem, match="model_dump"):
        read_messages([{"role": "assistant", "content": list(map(str, response_of("anthropic").content))}])


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "gemini"])
class TestAResponseThatWasSavedAsText:
    def test_json_is_read(self, api):
        [call] = calls_in(read_saved(response_of(api).model_dump_json(), []))
        assert (call.name, call.arguments) == ("wipe", {"n": 1})

    def test_a_printed_one_is_refused(self, api):
        for printed in (str(response_of(api)), str(response_of(api).model_dump())):
            with pytest.raises(Problem, match="printed object"):
                read_saved(printed, [])


def test_the_dumps_of_frameworks_do_not_pass_for_a_providers_messages():
    from langchain_core.load import dumpd
    from langchain_core.messages import AIMessage, HumanMessage, message_to_dict
    from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, ToolCallPart

    dumps = json.loads(ModelMessagesTypeAdapter.dump_json([ModelResponse([ToolCallPart("wipe", {})])]))
    dumps += [HumanMessage("Hi").model_dump(), message_to_dict(AIMessage("Hi")), dumpd(AIMessage("Hi"))]
    for dump in dumps:
        with pytest.raises(Problem, match='needs a "role"'):
            read_messages([dump])
    for text in (str(AIMessage("Hi")), AIMessage("Hi").model_dump_json()):
        with pytest.raises(SHAPE_ERRORS):
            read_saved(text, [])
