name: desk
target: {type: python, function: "desk.py:small", stand_in: true}
judge: {type: python, function: "desk.py:judge"}
prices: {agent: {call: 0.25}}
variants:
  small: {}
  large: {target.function: "desk.py:large"}
requirements:
  no-promises: {rule: Promises nothing., tolerance: zero, checks: [{banned_words: [guarantee]}], everywhere: true}
cases:
  - id: passages
    input: What is my deductible?
    context: [{id: policy-7, text: The deductible is $500., year: 2026}]
    caller: {id: c-104}
    expect: [grounded_figures, no_commitments]
  - id: history
    messages: [{role: user, content: Is my bike covered?}, {role: assistant, content: "Yes."}]
    input: And my jewelry?
  - id: flaky
    input: Are you busy?
  - id: parts
    messages:
      - {role: user, content: [{type: text, text: What is this?}, {type: image, source: {type: url, url: "https://shop.test/a.png"}}]}
      - role: assistant
        content: [{type: thinking, thinking: A bike., signature: s}, {type: text, text: It is a bike.}]
