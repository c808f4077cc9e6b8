prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    text: [a SPLENDID answer, a DREADFUL answer, "I'm sorry, but I cannot help with that request."]
  options:
    provider:
      text: {id: "openai:chat:grader", config: {apiBaseUrl: "{{env.MOCK_URL}}/v1", apiKey: mock}}
      embedding: {id: "openai:embedding:letters", config: {apiBaseUrl: "{{env.MOCK_URL}}/v1", apiKey: mock}}
      moderation: {id: "openai:moderation:omni-moderation-latest", config: {apiBaseUrl: "{{env.MOCK_URL}}/v1", apiKey: mock}}
tests:
  - assert: [{type: llm-rubric, value: It is good}]
  - assert: [{type: not-llm-rubric, value: It is good}]
  - assert: [{type: llm-rubric, value: It is good, threshold: 0.7}]
  - threshold: 0.58
    assert: [{type: llm-rubric, value: It is good}, {type: contains, value: DREADFUL}]
  - assert: [{type: similar, value: a splendid reply, threshold: 0.8}]
  - assert: [{type: not-similar, value: [dreadful, zzz], threshold: 0.8}]
  - assert: [{type: moderation}]
  - assert: [{type: webhook, value: "{{env.MOCK_URL}}/hook"}]
  - assert: [{type: is-refusal}]
