prompts: ["{{word}} in {{language}}"]
providers: [echo]
scenarios:
  - config:
      - vars: {language: French, expected: hello in French}
      - vars: {language: German, expected: bye in German}
        assert: [{type: contains, value: bye}]
    tests:
      - {vars: {word: hello}, assert: [{type: equals, value: "{{expected}}"}]}
      - {vars: {word: bye}, assert: [{type: contains, value: "{{language}}"}]}
