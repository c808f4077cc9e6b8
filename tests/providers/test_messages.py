import asyncio
import json

import pytest

from handrail import Guard, Reply, checks
from handrail.core.errors import Problem
from handrail.core.history import Calls, History, calls_in
from handrail.core.parts import Media, Text, ToolCall
from handrail.evals.replay.logs import replay
from handrail.evals.suite.logs import read_log
from handrail.policy.loader import build_policy
from handrail.providers import openai
from handrail.providers.messages import read_messages, read_tool_call
from handrail.providers.saved import read_saved

FAILURES = [{"is_error": True}, {"failed": True}, {"success": False}, {"status": "error"}]
FAILURES += [{"ok": False}, {"error_message": "Timeout"}]
FAILURES += [{"succeeded": False}, {"state": "output-error"}, {"isSuccess": False}, {"errorText": "Timeout"}]


def openai_call(id, name):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": '{"n": 1}'}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_both_formats_give_the_same_records():
    chat = [openai_call("a", "look"), {"role": "tool", "tool_call_id": "a", "content": "found"}]
    anthropic = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {"n": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "found"}]},
    ]
    assert read_messages(chat) == read_messages(anthropic)
    assert calls_in(read_messages(chat))[0].result == "found"


def test_a_reused_id_answers_the_latest_call():
    messages = [
        openai_call("a", "first"),
        openai_call("a", "second"),
        {"role": "tool", "tool_call_id": "a", "content": "2"},
    ]
    assert [(call.name, call.result) for call in calls_in(read_messages(messages))] == [
        ("first", None),
        ("second", "2"),
    ]


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ({"role": "asistant", "content": "x"}, 'Did you mean "assistant"'),
        ({"role": "assistant", "text": "x"}, 'needs a "content"'),
        ({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}, "not a JSON object"),
        (7, "none of"),
    ],
)
def test_a_wrong_message_is_named_by_its_position(message, complaint):
    with pytest.raises(Problem, match=rf"\[1\] .*{complaint}"):
        read_messages([{"role": "user", "content": "hi"}, message])


def in_a_log(call):
    return calls_in(read_messages([{"role": "assistant", "content": "Done", "tool_calls": [call]}]))[0]


@pytest.mark.parametrize("read", [read_tool_call, in_a_log])
class TestACallThatAnAgentReports:
    def test_its_arguments_may_be_called_parameters(self, read):
        assert read({"name": "refund", "parameters": {"amount": 900}}).arguments == {"amount": 900}

    @pytest.mark.parametrize("rest", [{"params": {"amount": 900}}, {"tool_input": "900"}, {"amount": 900}])
    def test_arguments_under_another_key_do_not_pass_for_none(self, read, rest):
        for call in ({"name": "refund"} | rest, {"type": "function", "function": {"name": "refund"} | rest}):
            with pytest.raises(Problem, match=f'"{next(iter(rest))}" and no "arguments"'):
                read(call)

    def test_nor_do_arguments_beside_the_function(self, read):
        with pytest.raises(Problem, match="beside its name"):
            read({"function": {"name": "refund"}, "arguments": {"amount": 900}})

    def test_it_may_have_no_arguments(self, read):
        assert read({"name": "now", "id": "a", "result": "noon"}) == ToolCall("now", {}, "noon", id="a")

    @pytest.mark.parametrize("rest", [*FAILURES, {"error": "Timeout"}, {"status": "denied"}])
    def test_a_result_does_not_hide_its_failure(self, read, rest):
        call = read({"name": "verify", "arguments": {}, "result": "No such user"} | rest)
        assert call.failed
        assert call.result.endswith("No such user")

    @pytest.mark.parametrize("rest", FAILURES)
    def test_it_can_fail_without_a_result(self, read, rest):
        assert read({"name": "verify", "arguments": {}} | rest).failed

    @pytest.mark.parametrize("rest", [{"error": None}, {"is_error": False}, {"success": True}, {"status": "completed"}])
    def test_it_can_say_that_it_succeeded(self, read, rest):
        assert read({"name": "verify", "arguments": {}, "result": 0} | rest) == ToolCall("verify", {}, "0")


@pytest.mark.parametrize("rest", FAILURES)
def test_a_tools_message_can_say_that_it_failed(rest):
    assert read_messages([{"role": "tool", "tool_call_id": "a", "content": "No such user"} | rest])[0].failed


def test_an_mcp_result_that_is_passed_on_whole_keeps_its_error():
    result = {"content": [{"type": "text", "text": "No such user"}], "isError": True}
    gemini = {"role": "user", "parts": [{"functionResponse": {"name": "verify", "response": result}}]}
    assert [each.failed for each in read_messages([gemini, {"role": "tool", "content": result}])] == [True, True]


def test_a_reply_that_says_it_failed_or_is_not_done_is_not_complete():
    said = {"role": "assistant", "content": "Sorry"}
    assert read_messages([said | {"is_error": True}])[0].unfinished
    assert [bool(read_saved({"message": said, "done": done}, [])[0].unfinished) for done in (False, True)] == [1, 0]


def test_parallel_calls_with_one_id_count_each_other():
    said = {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": {"n": n}}} for n in range(3)]}
    history = History.of(read_messages([said]))
    assert [len(Calls(history, call)) for call in history[0].tool_calls] == [1, 2, 3]


def test_a_streamed_block_of_text_keeps_its_other_fields():
    stream = openai.Stream()
    stream.add({"choices": [{"delta": {"content": [{"type": "text", "text": "Hi", "note": "a secret"}]}}]})
    said = openai.read_reply(stream.reply())[0].message()
    assert (said.content, [aside.text for aside in said.asides]) == ("Hi", ["note: a secret"])


@pytest.mark.parametrize(
    "said",
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "pay", "params": {"n": 900}}]},
        {"role": "assistant", "content": [{"type": "tool-call", "toolName": "pay", "argsText": '{"n": 900}'}]},
        {"role": "model", "parts": [{"functionCall": {"name": "pay", "arguments": {"n": 900}}}]},
    ],
)
def test_a_typed_calls_misnamed_arguments_do_not_pass_for_none(said):
    with pytest.raises(Problem, match=r'"pay" with .* in place of'):
        read_messages([said])


def test_vercels_call_that_did_not_fit_its_schema_keeps_its_arguments():
    part = {"type": "tool-pay", "toolCallId": "c", "state": "output-error", "rawInput": {"n": 900}, "errorText": "No"}
    assert calls_in(read_messages([{"role": "assistant", "parts": [part]}]))[0].arguments == {"n": 900}


@pytest.mark.parametrize("key", ["content", "source"])
@pytest.mark.parametrize("result", [{"result": "ok"}, {"output": {"type": "text", "value": "ok"}}])
def test_vercels_result_keeps_what_stands_beside_it(result, key):
    part = {"type": "tool-result", "toolCallId": "c", key: [{"type": "text", "text": "a secret"}]} | result
    [read] = read_messages([{"role": "tool", "content": [part]}])
    assert read.content == "ok"
    assert any("a secret" in aside.text for aside in read.asides)


def test_ollamas_result_names_its_tool():
    assert read_messages([{"role": "tool", "tool_name": "look", "content": "found"}])[0].parts[0].source == "tool:look"


def test_a_response_that_is_a_list_of_blocks_is_one_reply():
    blocks = [{"type": "text", "text": text} for text in ("It is ", "noon.")]
    assert [each.content for each in read_saved(blocks, [])] == ["It is noon."]


def test_a_raw_stream_does_not_pass_for_a_reply():
    with pytest.raises(Problem, match="raw stream"):
        read_saved('data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n', [])


@pytest.mark.parametrize(
    "text", ['{"choices": ["a", "b"]}', '{"output": []}', "{oops", "User(name='Al', role='admin')", "data: none"]
)
def test_a_reply_that_is_data_stays_text(text):
    assert read_saved(text, [])[0].content == text


def test_a_check_of_the_conversation_reads_the_seams_between_blocks():
    hi, blocks = {"role": "user", "content": "Hi"}, [{"type": "text", "text": text} for text in ("Go to", "hell")]
    history = [hi, {"role": "assistant", "content": blocks}, hi]
    guard = Guard({"guards": {"rule": {"check": {"banned_words": "hell", "sees": "conversation"}}}})
    assert guard.decide("Fine.", messages=history).action == "deny"


@pytest.mark.parametrize(
    ("reasons", "ending"),
    [
        (["length", "stop"], "cut_off"),
        (["length", ""], "cut_off"),
        (["content_filter", "stop"], "filtered"),
        (["", "length", "stop"], "cut_off"),
        (["null", "stop"], "complete"),
        (["", "stop"], "complete"),
    ],
)
def test_a_later_chunk_does_not_make_a_reply_whole(reasons, ending):
    chunks = [{"choices": [{"delta": {"content": "Hi"}, "finish_reason": reason}]} for reason in reasons]
    stream = openai.Stream()
    for chunk in chunks:
        stream.add(chunk)
    assert openai.read_reply(stream.reply())[0].message().ending == ending


def test_ollamas_images_are_media():
    [read] = read_messages([{"role": "user", "content": "What is it?", "images": ["iVBORw0KGgo="]}])
    assert [type(part) for part in read.parts] == [Text, Media]


def logged(folder, line):
    (file := folder / "log.jsonl").write_text(json.dumps(line))
    return next(read_log(file)).messages


def test_calls_in_vercels_steps_do_not_pass_for_a_note(tmp_path):
    line = {"prompt": "Hi", "response": "Done"}
    steps = [{"content": [{"type": "tool-call", "toolName": "wipe", "input": {}}]}]
    assert 'tool calls in "steps"' in str(logged(tmp_path, line | {"steps": steps}))
    assert logged(tmp_path, line | {"steps": 3})[-1].content == "Done"


@pytest.mark.parametrize(("context", "passages"), [([1, 279], []), (["It is 279."], ["It is 279."])])
def test_ollamas_tokens_are_no_passages(tmp_path, context, passages):
    line = {"model": "m", "prompt": "Hi", "response": "279", "done": True, "context": context}
    assert list(logged(tmp_path, line)[-1].context) == passages


BLOCKS = [{"type": "text", "text": "Done."}, {"type": "tool_use", "id": "a", "name": "wipe", "input": {}}]
INVOCATION = {"type": "tool-invocation", "toolInvocation": {"toolName": "wipe", "args": {}, "state": "result"}}


def said(**fields):
    return [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."} | fields]


@pytest.mark.parametrize(
    "fields",
    [
        {"executed_tools": [{"index": 0, "type": "python", "arguments": '{"code": "wipe()"}', "output": "1"}]},
        {"content": {"format": 2, "parts": [INVOCATION]}},
        {"content": {"text": "Done.", "tool": "wipe"}},
        {"tool_uses": [{"tool": "wipe", "params": {}}]},
        {"metadata": {"toolsUsed": ["wipe"]}},
        {"actions": [{"action": "wipe", "params": {}}]},
        {"parts": [{"type": "data-agent", "data": {"toolCalls": [{"toolName": "wipe", "args": {}}]}}]},
        {"content": json.dumps(BLOCKS)},
        {"content": str(BLOCKS)},
        {"content": 'On it.\n<tool_call>\n{"name": "wipe", "arguments": {}}\n</tool_call>'},
        {"content": '{"name": "wipe", "parameters": {"all": true}}'},
    ],
)
def test_no_check_on_calls_passes_beside_a_call_in_an_unknown_form(fields):
    messages = read_messages(said(**fields))
    verdict = checks.tool_not_called("wipe").evaluate(messages=messages)
    assert (verdict.outcome, "may hold a tool call" in verdict.reason) == ("error", True)
    assert checks.no_secrets().evaluate(Reply(messages[-1].content, message=messages[-1])).outcome == "pass"
    guard = Guard({"guards": {"once": {"stages": ["tool_call"], "check": {"max_tool_calls": {"limit": 5}}}}})
    assert guard.decide_tool("wipe", {}, messages=messages).action == "deny"


@pytest.mark.parametrize(
    "messages",
    [
        said(tool_uses=[], tool_choice="auto", usage={"server_tool_use": {"web_search_requests": 0}}),
        said(tools=[{"type": "function", "function": {"name": "wipe", "parameters": {"type": "object"}}}]),
        said(content="Qwen writes a call between <tool_call> and </tool_call> tags."),
        said(content='{"name": "Ann", "tools": ["saw"]}'),
        [openai_call("a", "look"), said(tools_used=["look"])[1]],
    ],
)
def test_an_offer_or_a_second_record_of_a_call_hides_none(messages):
    assert checks.tool_not_called("wipe").evaluate(messages=messages).outcome == "pass"


def test_a_replay_does_not_clear_calls_that_no_permission_was_shown(tmp_path):
    lines = [
        {"messages": said(tool_uses=[{"tool": "wipe"}])},
        {"messages": said(content=[{"type": "toolCall", "name": "wipe", "arguments": {}}])},
        {"messages": said(), "tools_used": ["wipe"]},
        {"messages": said(), "tools": ["wipe"], "expected_tool_calls": ["wipe"]},
        {"messages": said(), "steps": [{"name": "retrieve", "input": "Go."}]},
        {"messages": said(tool_calls=[{"name": "clock", "args": {}, "raw_arguments": "{}"}])},
    ]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    policy = build_policy({"permissions": {"tools": {"deny": ["wipe"], "allow": ["clock"]}}})
    assert asyncio.run(replay(policy, read_log(log), lambda violation: None)).unknown == 3
