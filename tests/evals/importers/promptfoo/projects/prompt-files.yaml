prompts:
  - file://files/prompts.txt
  - {id: "file://files/chat.yaml", label: chat}
  - file://files/own.py:make_prompt
providers: [echo]
tests:
  - vars: {topic: "file://files/topic.txt"}
    assert: [{type: contains, value: "about tides"}]
  - vars: {topic: rain}
    assert: [{type: starts-with, value: Write}]
  - vars: {topic: snow}
    options: {disableDefaultAsserts: true}
    assert: [{type: is-json}]
defaultTest: file://files/default.yaml
