prompts: ["{{text}}"]
providers:
  - {id: "exec: python files/program.py 'a b'", config: {sign: Bot}}
defaultTest:
  vars:
    text: ["$(echo hi); 'x'", fail]
tests:
  - assert: [{type: equals, value: "a b|{{text}}|Bot|{{text}}"}]
  - assert: [{type: contains, value: nothing}]
