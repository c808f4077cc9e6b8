prompts: ["{{word}}"]
providers: [echo]
tests:
  - file://files/more-*.yaml
  - file://files/tests.jsonl
  - {path: "file://files/own.py:make_tests", config: {words: [a, bb]}}
  - vars: files/vars.yaml
    assert: [{type: equals, value: "file://files/topic.txt"}]
  - vars: {word: unused}
    providerOutput: recorded
    assert: [{type: equals, value: recorded}]
