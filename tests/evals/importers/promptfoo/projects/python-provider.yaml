prompts: ["Q: {{question}}"]
providers:
  - {id: "file://files/own.py", label: plain, config: {sign: Bot}}
  - {id: "python:files/own.py:structured", label: structured}
tests:
  - vars: {question: price}
    assert: [{type: equals, value: "Q: PRICE (price) - Bot"}]
  - vars: {question: break}
    assert: [{type: not-contains, value: x}]
  - vars: {question: price}
    assert: [{type: python, value: "isinstance(output, dict) and output['length'] == 8"}]
  - vars: {question: price, context: "file://files/own.py"}
    assert: [{type: python, value: "context['vars']['context'] == 'about price'"}]
  - vars: {question: price}
    providers: [structured]
    assert: [{type: cost, threshold: 0.01}, {type: perplexity, threshold: 1.5}]
  - vars: {question: price}
    providers: [structured]
    assert: [{type: cost, threshold: 0.001}]
