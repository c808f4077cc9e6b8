extends: policy.yaml
mode: monitor
loosens: [mode]
guards:
  two-refunds: {stages: [tool_call], check: {max_tool_calls: {tool: refund, limit: 2, per: caller}}}
