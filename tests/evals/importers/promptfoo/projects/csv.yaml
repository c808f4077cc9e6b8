prompts: ["{{greeting}} {{name}}"]
providers: [echo]
defaultTest:
  assert: [{type: not-contains, value: Eve}]
tests: file://files/tests.csv
