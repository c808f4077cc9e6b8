def reply(messages):
    calls = [{"name": name, "arguments": {"id": 7}, "result": "done"} for name in ("find", "refund")]
    return {
        "thoughts": {"output": "<think>Be curt.</think>\n\nNo."},
        "calls": {"output": "No.", "tool_calls": calls},
    }[messages[-1]["content"]]
