prompts: ['{"answer": " {{text}} ", "tags": ["a", "b"]}']
providers: [echo, {id: echo, label: inner, transform: "JSON.stringify(JSON.parse(output))"}]
defaultTest:
  vars:
    text: [Paris, Lyon]
tests:
  - options: {transform: JSON.parse(output).answer.trim()}
    assert: [{type: equals, value: Paris}, {type: not-contains, value: tags}]
  - options: {transform: JSON.parse(output)}
    assert: [{type: contains, value: paris, transform: output.answer.toLowerCase()}]
  - assert: [{type: python, value: "output == ['a', 'b']", transform: JSON.parse(output).tags}]
  - assert: [{type: not-contains, value: noyL, transform: "file://files/own.py"}]
  - assert: [{type: equals, value: 2, transform: JSON.parse(output).tags.length}]
  - assert: [{type: starts-with, value: '{"answer"'}]
