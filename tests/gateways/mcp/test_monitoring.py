def test_a_monitored_call_its_result_and_its_schema_are_unchanged(proxy, write, scripted, store):
    guards = {"pii": {"check": "no_pii", "stages": ["tool_call", "tool_result"], "on_fail": "redact"}}
    write("policy.yaml", {"mode": "monitor", "guards": guards, "permissions": {"tools": {"ask": ["*"]}}})
    schema = {"type": "object", "properties": {"to": {"type": "string", "pattern": "@"}}}
    scripted.offer(tools := [{"name": "find", "inputSchema": {"type": "object"}, "outputSchema": schema}])
    client = proxy()
    assert client.ask("tools/list")["result"]["tools"] == tools
    assert (
        client.call("find", respond={"result": {"content": [{"type": "text", "text": "a@shop.test"}]}}) == "a@shop.test"
    )
    decided = [(each.receipt.stage, each.receipt.decision, each.receipt.monitored) for each in store.receipts()]
    assert decided == [("tool_call", "ask", True), ("tool_result", "rewrite", True)]
