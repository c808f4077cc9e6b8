prompts: ["{{text}}"]
providers: [echo]
assertionTemplates:
  red: {type: contains, value: red, weight: 3}
defaultTest:
  vars:
    text: [red green blue, red, green blue, blue, black]
tests:
  - threshold: 0.6
    assert: [{$ref: "#/assertionTemplates/red"}, {type: contains, value: green}, {type: contains, value: blue}]
  - assert: [{type: contains, value: red, weight: 0}, {type: contains, value: blue, metric: Colour}]
  - assert:
      - type: assert-set
        threshold: 0.5
        assert: [{type: contains, value: red}, {type: contains, value: green}]
  - threshold: 0.7
    assert:
      - {type: assert-set, assert: [{type: contains, value: green}, {type: not-contains, value: red}]}
      - {type: rouge-n, value: green blue}
  - threshold: 0.75
    assert: [{type: not-bleu, value: green blue}, {type: python, value: "len(output) / 10"}]
