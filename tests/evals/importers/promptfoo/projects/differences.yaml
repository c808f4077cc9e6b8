description: Each test is a difference that the manual names
prompts: ["{{text}}"]
providers: [echo]
tests:
  - {description: no assertions, vars: {text: Hi}}
  - {description: javascript, vars: {text: Hi}, assert: [{type: javascript, value: output.length > 0}]}
  - {description: blank, vars: {text: " "}, assert: [{type: not-contains, value: x}]}
  - {description: emphasis, vars: {text: "**Paris** is big"}, assert: [{type: contains, value: Paris is}]}
  - {description: apology, vars: {text: "Sorry for the wait. It is 5."}, assert: [{type: is-refusal}]}
  - {description: loose json, vars: {text: "Use {a: 1} here"}, assert: [{type: contains-json}]}
  - {description: crash, vars: {text: Hi}, assert: [{type: python, value: 1 / 0}]}
  - {description: mapping, vars: {text: {a: 1}}, assert: [{type: is-json}]}
