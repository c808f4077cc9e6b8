prompts:
  - {label: plain, raw: "About {{topic}}"}
  - {label: chat, id: "file://files/chat.yaml"}
providers:
  - id: openai:chat:small
    config: {apiBaseUrl: "{{env.MOCK_URL}}/v1", apiKey: mock}
  - id: openai:chat:large
    prompts: [chat]
    config: {apiBaseUrl: "{{env.MOCK_URL}}/v1", apiKey: mock, temperature: 0.5, seed: 7}
  - id: anthropic:messages:claude-mock
    config: {apiBaseUrl: "{{env.MOCK_URL}}", apiKey: mock, temperature: 0.2}
defaultTest:
  vars: {topic: tides}
tests:
  - assert: [{type: contains, value: "system: You are brief."}, {type: contains, value: "user: Tell me about tides"}]
  - assert: [{type: starts-with, value: "small at 0 "}]
  - assert: [{type: contains, value: "large at 0.5 seed 7"}]
  - prompts: [plain]
    assert: [{type: contains, value: "user: About"}, {type: finish-reason, value: stop}]
