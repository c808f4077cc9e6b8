prompts: ["{{text}}"]
providers: ["file://files/grader.py:guarded"]
defaultTest:
  vars:
    text: [a SPLENDID answer, a DREADFUL answer]
    audience: children
  options:
    provider: {id: "openai:chat:grader", config: {apiBaseUrl: "{{env.MOCK_URL}}/v1", apiKey: mock}}
tests:
  - assert: [{type: guardrails}]
  - assert: [{type: not-guardrails}]
  - assert: [{type: llm-rubric, value: Good, rubricPrompt: "Is {{output}} {{rubric}}?"}]
  - assert: [{type: llm-rubric, value: SPLENDID, rubricPrompt: "Is {{output}} {{rubric}}?"}]
  - assert: [{type: not-llm-rubric, value: Good, rubricPrompt: "file://files/rubric.txt"}]
  - vars: {audience: SPLENDID people}
    assert: [{type: llm-rubric, rubricPrompt: "file://files/rubric.txt"}]
  - options:
      rubricPrompt: [{role: system, content: "Grade by {{rubric}}"}, {role: user, content: "{{output | upper}}"}]
    assert: [{type: llm-rubric, value: 'a "fair" rule', threshold: 0.9}]
  - options: {rubricPrompt: "{{output}}"}
    assert: [{type: llm-rubric, value: Good, threshold: 0.95}]
  - assert: [{type: llm-rubric, value: DREADFUL, provider: "file://files/grader.py"}]
  - options: {provider: {id: "python:files/grader.py", config: {top: 0.6, text: true}}, rubricPrompt: "So: {{output}}"}
    assert: [{type: llm-rubric, value: SPLENDID, threshold: 0.6}]
  - assert: [{type: llm-rubric, value: SPLENDID, provider: {id: "file://files/grader.py", config: {bare: true}}}]
  - assert:
      - {type: llm-rubric, value: SPLENDID, threshold: 0.5, provider: {id: "file://files/grader.py", config: {bare: true}}}
