guards:
  language: {check: {banned_words: [damn]}, on_fail: replace, message: I can't send that reply.}
  personal-data: {check: no_pii, on_fail: redact}
  big-refund: {stages: [tool_call], tools: [refund], check: {json_path: {path: $.amount, max: 200}}, on_fail: ask}
permissions:
  root: workspace
  read: {allow: ["**"], deny: ["protected/**"]}
  write: {allow: ["output/**"]}
  tools: {allow: [refund, find_order]}
