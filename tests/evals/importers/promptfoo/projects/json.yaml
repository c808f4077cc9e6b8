prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    text:
      - '{"name": "Ada", "age": 36, "mail": "ada@shop.test"}'
      - '{"name": "Ada", "age": "old"}'
      - '{"name": "Ada", "age": 36, "mail": "none"}'
      - 'Here: {"x": 1} and {"name": "Bo", "age": 3}. Done.'
      - "```json\n{\"name\": \"Cy\"}\n```"
      - "[1, 2]"
      - NaN
      - no data
tests:
  - assert: [{type: is-json}]
  - assert: [{type: not-is-json}]
  - assert: [{type: contains-json}]
  - assert: [{type: not-contains-json}]
  - assert: [{type: is-json, value: "file://files/person.json"}]
  - assert: [{type: contains-json, value: "file://files/person.json"}]
  - assert: [{type: is-json, value: {type: object, properties: {mail: {type: string, format: email}}}}]
  - assert: [{type: is-json, value: {type: object, dependencies: {age: [mail]}}}]
  - assert: [{type: not-is-json, value: "type: array"}]
