prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    text: ["Yes", "Yes ", "yes, order A-1234", '{"b": [1, 2.0], "a": true}', "42", "Caf\u00e9\nA-9"]
tests:
  - assert: [{type: equals, value: "Yes"}]
  - assert: [{type: not-equals, value: "Yes"}]
  - assert: [{type: equals, value: 42}]
  - assert: [{type: equals, value: {a: true, b: [1, 2]}}]
  - assert: [{type: equals, value: {a: 1, b: [1, 2]}}]
  - assert: [{type: starts-with, value: "Yes"}]
  - assert: [{type: not-starts-with, value: "ye"}]
  - assert: [{type: regex, value: 'A-\d{4}$'}]
  - assert: [{type: not-regex, value: '^[Yy]es'}]
  - assert: [{type: regex, value: '^(?!.*order)\w+\s?$'}]
  - assert: [{type: regex, value: '\u00e9\sA'}]
  - assert: [{type: regex, value: '^A-9'}]
