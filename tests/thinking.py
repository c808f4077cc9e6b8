"""Mocks of models that think before a call, and that refuse the next request unless their thinking comes back."""

import json

from servers import Server, replying, status

SIGNATURE = "c2lnbmVk"
SERVERS = {
    "deepseek": "openai",
    "openrouter": "openai",
    "gemini-compatible": "openai",
    "responses": "responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
}
"""Each with the API that it speaks."""

_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"id": 104}'}}


def thinking_model(server, thought="I should look.", text="Looking."):
    """It calls `find`, and says "Done." once that has been answered."""
    api = SERVERS[server]

    def answer(request):
        if request.messages[-1].role != "tool":
            return replying(api, _reply(api, _first(server, thought, text), "tool_use"))(request)
        if not _came_back(server, request.json, thought):
            return status(400, json.dumps({"error": {"code": 400, "message": "The reasoning is missing."}}))
        return replying(api, _reply(api, _last(api), "end_turn"))(request)

    return Server(answer)


def _message(item_id, text):
    said = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": item_id, "type": "message", "role": "assistant", "status": "completed", "content": said}


def _first(server, thought, text):
    said = {"role": "assistant", "content": text, "tool_calls": [{"index": 0} | _CALL]}
    signed = {"index": 0, "extra_content": {"google": {"thought_signature": SIGNATURE}}} | _CALL
    summary = [{"type": "summary_text", "text": thought}]
    return {
        "deepseek": {"reasoning_content": thought} | said,
        "openrouter": {"reasoning_details": [{"type": "reasoning.text", "text": thought, "signature": SIGNATURE}]}
        | said,
        "gemini-compatible": said | {"tool_calls": [signed]},
        "responses": [
            {"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE},
            _message("msg_1", text),
            {"id": "fc_1", "type": "function_call", "call_id": "c1", **_CALL["function"]},
        ],
        "anthropic": [
            {"type": "thinking", "thinking": thought, "signature": SIGNATURE},
            {"type": "text", "text": text},
            {"type": "tool_use", "id": "c1", "name": "find", "input": {"id": 104}},
        ],
        "gemini": [
            {"text": thought, "thought": True},
            {"text": text},
            {"functionCall": {"name": "find", "args": {"id": 104}}, "thoughtSignature": SIGNATURE},
        ],
    }[server]


def _last(api):
    return {
        "openai": {"role": "assistant", "content": "Done."},
        "responses": [_message("msg_2", "Done.")],
        "anthropic": [{"type": "text", "text": "Done."}],
        "gemini": [{"text": "Done."}],
    }[api]


def _reply(api, said, stop):
    head = {"id": "r1", "model": "m"}
    usage = {"input_tokens": 7, "output_tokens": 3}
    return {
        "openai": head
        | {"object": "chat.completion", "choices": [{"index": 0, "message": said, "finish_reason": "stop"}]},
        "responses": head | {"object": "response", "status": "completed", "output": said},
        "anthropic": head
        | {"type": "message", "role": "assistant", "content": said, "stop_reason": stop, "usage": usage},
        "gemini": {"candidates": [{"content": {"role": "model", "parts": said}, "finishReason": "STOP"}]},
    }[api]


def _came_back(server, body, thought):
    if server == "responses":
        thoughts, *after = body["input"][1:-1]
        return thoughts.get("encrypted_content") == SIGNATURE and [each.get("id") for each in after] == [
            "msg_1",
            "fc_1",
        ]
    if server == "gemini":
        parts = [part for each in body["contents"] for part in each["parts"]]
        return [part.get("thoughtSignature") for part in parts if "functionCall" in part] == [SIGNATURE]
    said, first = body["messages"][1], _first(server, thought, "")
    if server == "anthropic":
        return said["content"][0] == first[0] and said["content"][-1]["input"] == {"id": 104}
    if server == "gemini-compatible":
        return said["tool_calls"][0].get("extra_content") == first["tool_calls"][0]["extra_content"]
    return all(said.get(key) == first[key] for key in first if key.startswith("reasoning"))
