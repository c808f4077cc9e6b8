name: desk
target: {type: python, function: "agent.py:reply"}
cases:
  - {id: thoughts, input: thoughts, expect: [{max_words: 20}]}
  - {id: calls, input: calls, expect: [{max_words: 20}]}
