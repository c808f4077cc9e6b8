prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    reference: The cat sat on the mat. It didn't move, at all.
    text:
      - The cat sat on the mat. It didn't move, at all.
      - The cat sat on a mat. It did not move at all!
      - It didn't move. On the mat sat the "cat".
      - the cat
      - Dogs bark
tests:
  - assert: [{type: levenshtein, value: "{{reference}}", threshold: 8}]
  - assert: [{type: levenshtein, value: The bat}]
  - assert: [{type: rouge-n, value: "{{reference}}"}]
  - assert: [{type: rouge-n, value: "{{reference}}", threshold: 0.66}]
  - assert: [{type: not-rouge-n, value: "{{reference}}", threshold: 0.2}]
  - assert: [{type: rouge-l, value: "{{reference}}", threshold: 0.55}]
  - assert: [{type: rouge-s, value: "{{reference}}", threshold: 0.3}]
  - assert: [{type: bleu, value: "{{reference}}", threshold: 0.25}]
  - assert: [{type: bleu, value: ["{{reference}}", the cat ran]}]
  - assert: [{type: gleu, value: "{{reference}}", threshold: 0.12}]
  - assert: [{type: word-count, value: 2}]
  - assert: [{type: word-count, value: {min: 3, max: 11}}]
  - assert: [{type: not-word-count, value: {max: 9}}]
