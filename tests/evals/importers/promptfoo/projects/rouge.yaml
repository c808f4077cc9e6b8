prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    reference: "You're gonna need it (\"the form\"), e.g. by post. It costs $5.50 and ships today."
    text:
      - "You cannot get \"the form\" by post, it's gone! It ships today and costs $5.50."
      - "It ships today\nIt costs $5.50\nYou're gonna need it"
      - "1. Get the form by post\n2. It costs $5.50 and ships today"
tests:
  - assert: [{type: rouge-n, value: "{{reference}}", threshold: 0.5}]
  - assert: [{type: rouge-n, value: "{{reference}}", threshold: 0.64}]
  - assert: [{type: rouge-l, value: "{{reference}}", threshold: 0.45}]
  - assert: [{type: rouge-l, value: "{{reference}}", threshold: 0.9}]
  - assert: [{type: rouge-l, value: "{{text}}", threshold: 1}]
  - assert: [{type: rouge-s, value: "{{reference}}", threshold: 0.2}]
