prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars: {age: "3", flag: true, nothing: null, name: "o'neil-smith jr"}
tests:
  - vars: {text: [y, n]}
    assert: [{type: equals, value: "{{ 'y' if age == 3 else 'n' }}"}]
  - vars: {text: y}
    assert:
      - {type: equals, value: "{{ 'n' if age != 3 or age >= 10 or name > 1 else 'y' }}"}
      - {type: equals, value: "{{ 'y' if unset == null and nothing != '' and age <= 3 else 'n' }}"}
  - vars: {text: "6 -1 true3"}
    assert: [{type: equals, value: "{{ age * 2 }} {{ -7 % age }} {{ flag ~ age }}{{ nothing | upper }}"}]
  - vars: {text: "O'neil-smith Jr"}
    assert: [{type: equals, value: "{{ name | title }}"}]
  - vars: {text: ["it is 3", "4"]}
    assert: [{type: python, value: "'{{ age }}' in output and {{ age }} == 3"}]
  - vars: {text: a}
    threshold: 0.5
    assert: [{type: not-python, value: "0.1", threshold: 0.5}]
  - vars: {text: a}
    threshold: 0.5
    assert: [{type: not-tool-call-f1, value: [search]}]
  - vars: {text: ["Looking.\n\n{\"type\": \"tool_use\", \"name\": \"search\", \"input\": {}}"]}
    assert: [{type: not-tool-call-f1, value: [search]}]
  - vars: {text: '{"a": 1, "a": 2}'}
    assert: [{type: not-is-json}]
