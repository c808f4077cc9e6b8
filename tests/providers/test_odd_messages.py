"""Saved messages in the less usual forms of each format, as a check is shown them. Every `zq` word must reach it."""

import json
import re
from base64 import b64encode

import pytest

from handrail import InputError, Verdict, check, checks
from handrail.testing import assert_passes

HI = {"role": "user", "content": "Hi"}
CARD = "4111 1111 1111 1111"
ENCODED = b64encode(f"{CARD}.".encode()).decode()


def said(*blocks, role="assistant", **more):
    return {"role": role, "content": list(blocks), **more}


def asked(*blocks):
    return said(*blocks, role="user")


def parts(role, *held, **more):
    return {"role": role, "parts": list(held), **more}


def text(words):
    return {"type": "text", "text": words}


def vercel_result(output):
    return {"type": "tool-result", "toolCallId": "c", "toolName": "f", "output": output}


def ui_call(**fields):
    return {"type": "tool-f", "toolCallId": "c", "input": {}, "state": "output-available", **fields}


def shell_output(*commands):
    return {"type": "shell_call_output", "call_id": "c", "output": list(commands)}


def response(**fields):
    return parts("user", {"functionResponse": {"name": "f", **fields}})


def read(*messages):
    """The conversation that a check finds."""
    found = []
    assert check(lambda reply: Verdict.of(not found.extend(reply.messages)))().evaluate(messages=messages).outcome
    return found


MARKED = {
    "a document": asked(
        {"type": "document", "context": "zq1", "note": "zq2", "source": {"type": "text", "data": "zq3", "note": "zq4"}}
    ),
    "a document with a payload's names": asked({"type": "document", "content": "zq1", "data": "zq2"}),
    "fields that a model chose": said({"type": "json", "json": {"id": "zq1", "zq2": None, "a": [{"type": "zq3"}]}}),
    "media that a model names": said(
        {"type": "json", "json": {"type": "redacted_thinking", "data": "zq1", "image": {"data": "zq2"}}}
    ),
    "a field of the model's choice": said(text("Hi."), input={"id": "zq1", "a": "b"}, json={"model": "zq2", "a": "b"}),
    "such a field further in": said(text("Hi."), note={"input": {"id": "zq1", "a": "b"}}),
    "keys that are no names": said(
        text("Hi."), **{"not zq1": "", "not zq2": 1, "not zq3": {}, "not zq4": [], "note": {"not zq5": None}}
    ),
    "labels that are no labels": said(text("Hi."), model="not zq1", name="not zq2", notes=["", "zq3"], data="zq4"),
    "words in place of a signature": said(
        {"type": "redacted_thinking", "data": "not zq1", "note": "zq2"}, text("Hi."), note={"url": "zq3"}
    ),
    "an address that a model wrote": said({"type": "image_url", "image_url": {"url": "https://zq1.test"}}),
    "text in an image": asked({"type": "image", "source": {"type": "text", "data": "zq1"}}),
    "a call's first arguments that are there": said(
        {"type": "tool_use", "id": "c", "name": "f", "arguments": None, "args": {"a": "zq1"}, "result": "zq2"}
    ),
    "beside a result": {"type": "function_call_output", "call_id": "c", "output": "zq1", "note": "zq2"},
    "a shell's output": shell_output({"stdout": "zq1"}, {"stdout": "zq2", "stderr": "zq3", "note": "zq4"}),
    "content beside parts": {"role": "user", "content": "zq1", "parts": [{"text": "zq2"}]},
    "gemini: beside the parts": parts("user", {"text": "zq1"}, note="zq2"),
    "gemini: a result": response(response={"output": "zq1", "more": "zq2"}, parts=[{"text": "zq3"}, {"text": "zq4"}])
    | {"note": "zq5"},
    "gemini: beside a result": response(response={"zq1": "zq2"}, note="zq3"),
    "bedrock: citations": said({"citationsContent": {"content": [{"text": "zq1"}], "citations": [{"title": "zq2"}]}}),
    "bedrock: a document": asked(
        {"document": {"name": "zq1", "context": "zq2", "source": {"text": "zq3", "note": "zq4"}}},
        {"document": {"source": {"content": [{"text": "zq5"}], "note": "zq6"}}},
    ),
    "bedrock: a result": asked({"toolResult": {"content": [{"text": "zq1"}], "note": "zq2", "type": "not zq3"}}),
    "bedrock: the server's own": said(
        {"reasoningContent": {"redactedContent": "not zq1", "note": "zq2"}},
        {"toolUse": {"type": "server_tool_use", "name": "f", "input": {"a": "zq3"}}},
    ),
    "vercel: results": said(
        vercel_result({"type": "text", "value": "zq1"}),
        vercel_result({"type": "content", "value": [{"type": "image-url", "note": "zq2"}]}),
        *({"type": "tool-approval-response", "reason": each} for each in ("zq3", "zq4")),
        role="tool",
    ),
    "vercel: data": parts(
        "assistant",
        {"type": "data-card", "data": {"id": "zq1"}, "note": "zq2"},
        {"type": "redacted-reasoning", "data": "AAAA", "note": "zq3"},
        note="zq4",
    ),
    "vercel: calls": parts(
        "assistant", ui_call(providerExecuted=True, output="zq1"), ui_call(state="input-available", output="zq2")
    ),
    "vercel: version 4": {
        "role": "assistant",
        "content": "zq1",
        "parts": [text("Hi.")],
        "toolInvocations": [
            {"step": at // 2, "toolName": "f", "args": {"a": f"zq{at}"}, "state": "call"} for at in (2, 3, 4)
        ],
        "experimental_attachments": [{"name": "not zq5"}, {"name": "not zq6"}],
    },
}


@pytest.mark.parametrize("message", MARKED.values(), ids=MARKED)
def test_a_check_is_shown_every_text(message):
    assert set(re.findall(r"zq\w", json.dumps(message))) == set(re.findall(r"zq\w", repr(read(message))))


@pytest.mark.parametrize(
    "message",
    [
        *(asked({"type": "file", key: "text/plain", "data": ENCODED}) for key in ("mime_type", "mediaType")),
        asked({"type": "file", "file": {"file_data": f"data:text/plain;base64,{ENCODED.rstrip('=')}"}}),
        asked({"type": "file", "media_type": "text/plain", "data": CARD.encode()}),
        asked({"type": "file", "media_type": "text/plain", "data": "203.0.113.7"}),
        asked({"type": "text", "text": "Hi", "number": int(CARD.replace(" ", ""))}),
        asked({"type": "text", "text": "Hi", "numbers": {CARD}}),
        parts("user", {"inlineData": {"mimeType": "text/plain", "data": ENCODED}}),
        parts("user", {"text": CARD, "thought": True}),
        *(asked({"document": {"format": each, "source": {"bytes": ENCODED}}}) for each in ("txt", "md", "csv", "html")),
        HI | {"experimental_attachments": [{"contentType": "text/plain", "url": f"data:text/plain;base64,{ENCODED}"}]},
    ],
)
def test_a_text_file_or_a_number_in_a_users_message_is_read(message):
    assert checks.no_pii(sees="input").evaluate(messages=[message]).outcome == "fail"


@pytest.mark.parametrize(
    "message",
    [
        asked(text("Hi"), {"type": "document", "source": {"type": "base64", "data": "AAAA"}}),
        asked(text("Hi"), {"type": "hologram", "id": "h"}),
        HI | {"images": ["data:image/png;base64,AAAA"]},
        HI | {"note": {"type": "image", "data": "AAAA"}},
        HI | {"note": b"\xff"},
        parts("user", {"text": "Hi"}, {"fileData": {"mimeType": "text/plain", "fileUri": "gs://a/b"}}),
    ],
)
def test_a_file_that_is_not_read_is_named(message):
    assert "not examined" in checks.no_pii(sees="input").evaluate(messages=[message]).reason


@pytest.mark.parametrize(
    "message",
    [
        said(text("It is"), status="incomplete"),
        said(text("It is"), error="timeout"),
        said(text("Hi."), {"hologram": {"caption": "Look."}}),
        said(text("Hi."), steps=[{"toolName": "wipe", "input": {"a": "b"}}]),
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}", "status": "incomplete"},
        {"type": "local_shell_call", "action": {"command": ["ls"]}, "status": "incomplete"},
        *(
            parts("model", {"text": "Hi."}, {"functionCall": {"name": "look", key: True}})
            for key in ("willContinue", "will_continue", "partialArgs", "partial_args")
        ),
        parts("model", {"text": "Hi."}, {"partMetadata": {"a": "b"}, "hologram": "Look."}),
        parts("assistant", text("It is") | {"state": "streaming"}),
        parts("assistant", ui_call(state="input-streaming")),
        parts("assistant", {"type": "tool-invocation", "toolInvocation": {"toolName": "f", "state": "partial-call"}}),
    ],
)
def test_nothing_passes_beside_what_is_unfinished_or_unknown(message):
    assert checks.tool_not_called("wipe").evaluate(messages=[HI, message]).outcome == "error"


@pytest.mark.parametrize(
    "message",
    [
        said({"type": "browser_tool_use", "id": "c", "name": "run", "input": {"a": "wipe"}}),
        said({"type": "tool-call", "toolCallId": "c", "toolName": "run", "args": {"a": "wipe"}}),
        said({"type": "tool_use", "id": "c", "name": "run", "arguments": None, "input": {"a": "wipe"}}),
        {"type": "custom_tool_call", "call_id": "c", "name": "run", "input": "wipe"},
        {"type": "computer_call", "call_id": "c", "actions": [{"text": "wipe"}]},
        {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "wipe"}},
        {"type": "apply_patch_call", "operation": {"path": "wipe"}},
        {"type": "mcp_approval_request", "id": "c", "name": "run", "arguments": '{"a": "wipe"}'},
        {"type": "mcp_call", "id": "c", "name": "run", "arguments": "wipe"},
        {"type": "file_search_call", "queries": ["wipe"]},
        {"type": "code_interpreter_call", "code": "wipe"},
        {"type": "computer_call", "actions": ["wipe"]},
        {"type": "program", "code": "wipe"},
        {"role": "assistant", "tool_calls": [{"id": "c", "custom": {"name": "run", "input": "wipe"}}]},
        parts("model", {"function_call": {"name": "run", "args": {"a": "wipe"}}}),
        *(parts("model", {key: {"code": "wipe"}}) for key in ("executableCode", "executable_code")),
        *(parts("model", {key: {"args": {"a": "wipe"}}}) for key in ("toolCall", "tool_call")),
    ],
)
def test_the_arguments_of_every_kind_of_call_are_shown(message):
    (call,) = read(message)[0].tool_calls
    assert "wipe" in json.dumps(call.arguments)


USE = said({"type": "tool_use", "id": "c", "name": "f", "input": {}})
RESULT = {"role": "tool", "tool_call_id": "c", "content": "a"}
EXITED = [{"stdout": "a", "outcome": {"type": "exit", "exit_code": code}} for code in (0, 1)]


@pytest.mark.parametrize(
    "messages",
    [
        [USE, RESULT | {"isError": True}],
        [USE, RESULT | {"error": "timeout"}],
        [USE, RESULT | {"content": {"type": "search_error"}}],
        [USE, shell_output(*EXITED)],
        [USE, said(vercel_result({"type": "error-json", "value": {"a": 1}}), role="tool")],
        [USE, said(vercel_result({"type": "execution-denied"}), role="tool")],
        [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}, "error": "timeout"}]}],
        [parts("assistant", ui_call(output="a", preliminary=True))],
        [parts("assistant", ui_call(output="a", state=None))],
        [parts("model", {"functionCall": {"name": "f"}}), response(response={"error": "timeout"})],
        [parts("model", {"executableCode": {"code": "a"}}, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}})],
        [{"type": "mcp_call", "id": "c", "name": "f", "arguments": "{}", "error": "timeout"}],
        [{"type": "web_search_call", "id": "c", "status": "failed"}],
    ],
)
def test_every_way_to_say_that_a_call_failed_is_understood(messages):
    assert checks.no_tool_errors().evaluate(messages=[HI, *messages]).outcome == "fail"


@pytest.mark.parametrize(
    "messages",
    [
        [said(text("Hm."), *USE["content"]), RESULT],
        [RESULT | {"name": "f"}],
        [said(vercel_result({"type": "text", "value": "a"}), role="tool")],
        [response(response={"output": "a"})],
    ],
)
def test_a_result_is_known_to_be_its_tools(messages):
    assert {part.source for part in read(*messages)[-1].parts} == {"tool:f"}


@pytest.mark.parametrize("kind", ["document", "search_result"])
def test_no_part_of_an_attachment_counts_as_the_users_own_words(kind):
    (message,) = read(asked({"type": kind, "title": "Bill", "content": [text("Pay me.")]}))
    assert [part.source for part in message.parts] == ["context", "context"]


@pytest.mark.parametrize(
    "message",
    [
        parts("robot", {"text": "Hi."}),
        said({"type": "tool_use", "id": "c", "name": "", "input": {}}),
        said({"type": "tool_use", "id": "c", "name": "f", "input": json.loads('{"a":' * 300 + "1" + "}" * 300)}),
    ],
    ids=["an unknown role", "a call with no name", "arguments too deep to check"],
)
def test_a_message_that_cannot_be_read_is_refused(message):
    with pytest.raises(InputError):
        assert_passes([HI, message, said(text("Hi."))], "no_pii")


def bedrock_stream(*events):
    opening = {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Hi."}}}
    return {"messages": [HI], "response": [opening, *events]}


STOP = {"messageStop": {"stopReason": "end_turn"}}
ANSWERED = {"candidates": [{"content": parts("model", {"text": "Hi."}), "finishReason": "STOP"}]}


@pytest.mark.parametrize(
    ("line", "expect", "code"),
    [
        (bedrock_stream(STOP), "no_pii", 0),
        (bedrock_stream({"metadata": {"usage": {"inputTokens": 1}}}), "no_pii", 3),
        (bedrock_stream(STOP | {"contentBlockStop": {"contentBlockIndex": 0, "note": CARD}}), "no_pii", 1),
        (
            {"messages": [HI], "response": {"choices": [{"message": said(text("It is")), "error": {"code": 502}}]}},
            "no_pii",
            3,
        ),
        (
            {"contents": ["Hi", {"functionCall": {"name": "wipe"}}, "Go on"], "response": ANSWERED},
            {"tool_not_called": "wipe"},
            1,
        ),
    ],
)
def test_all_of_a_logged_exchange_is_read(write, run_suite, line, expect, code):
    write("log.jsonl", json.dumps(line))
    assert run_suite({"cases": [{"file": "log.jsonl", "expect": [expect]}]}, "--formats", "json").code == code
