prompts: ["{{request}}"]
providers:
  - id: openai:chat:small
    config:
      apiBaseUrl: "{{env.MOCK_URL}}/v1"
      apiKey: mock
      tools:
        - type: function
          function:
            name: weather
            parameters: {type: object, required: [city], properties: {city: {type: string}}}
defaultTest:
  vars:
    request: ['call weather {"city": "Oslo"}', 'call weather {"town": 1}', "call news {}", hello]
tests:
  - assert: [{type: is-valid-openai-tools-call}]
  - assert: [{type: tool-call-f1, value: [weather]}]
  - assert: [{type: tool-call-f1, value: "weather, news", threshold: 0.6}]
  - assert: [{type: finish-reason, value: tool_calls}]
  - assert: [{type: contains, value: Oslo}]
