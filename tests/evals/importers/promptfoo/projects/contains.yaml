prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    text: [Paris is the capital of France., "paris, FRANCE", "It costs 42 euros; **cheap**", "Lyon\nis not  it"]
tests:
  - assert: [{type: contains, value: Paris}]
  - assert: [{type: icontains, value: PARIS}]
  - assert: [{type: not-contains, value: France}]
  - assert: [{type: not-icontains, value: "paris, france"}]
  - assert: [{type: contains, value: 42}]
  - assert: [{type: contains-all, value: [Paris, France]}]
  - assert: [{type: not-contains-all, value: [Paris, euros]}]
  - assert: [{type: icontains-all, value: "paris, France"}]
  - assert: [{type: contains-any, value: [Lyon, 42]}]
  - assert: [{type: not-icontains-any, value: [LYON, Capital]}]
  - assert: [{type: not-contains, value: "**"}]
  - assert: [{type: not-contains, value: "\n"}]
  - assert: [{type: contains, value: "not  it"}]
