prompts: ["Say {{text}}"]
providers: [echo]
defaultTest:
  vars:
    text: [one, one two three]
tests:
  - assert: [{type: python, value: "'two' in output"}]
  - assert: [{type: not-python, value: "'two' in output"}]
  - assert: [{type: python, value: "len(output) / 20", threshold: 0.5}]
  - assert: [{type: python, value: "output.count('two')"}]
  - assert: [{type: python, value: "context['prompt'] == 'Say one' and '{{text}}' == context['vars']['text']"}]
  - assert:
      - type: python
        value: |
          words = output.split()
          if len(words) > 2:
              return {"pass": False, "score": 0, "reason": "long"}
          return json.dumps({"pass": True, "score": 1, "reason": "short"})
  - assert: [{type: python, value: "file://files/own.py", config: {most: 2}}]
  - assert: [{type: python, value: "file://files/own.py:half", threshold: 0.6}]
