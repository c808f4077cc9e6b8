prompts:
  - "{{flag}}|{{none}}|{{missing}}|{{missing.deep}}|{{ratio}}|{{numbers}}|{{user.name | upper}}|{{numbers.length}}"
  - "{% if empty %}some{% else %}none{% endif %}|{% for k, v in user %}{{k}}={{v}};{% endfor %}|{{ user | dump }}"
  - "{% if ratio > 2 %}a{% elseif flag %}b{% endif %}|{{ numbers | join('-') }}|{{ gone | default('x') }}|{{nested}}"
  - '[{"role": "user", "content": "Say {{quoted}}"}]'
  - "An open {{ tag\nand {{flag}} ${HOME}"
providers: [echo]
defaultTest:
  vars:
    flag: true
    ratio: 2.0
    numbers: [1, 2]
    empty: []
    user: {name: Ada, age: 36}
    who: Bo
    nested: "Hi {{who}}"
    quoted: '"x"'
tests:
  - assert: [{type: equals, value: "true||||2|1,2|ADA|2"}]
  - assert: [{type: equals, value: 'some|name=Ada;age=36;|{"name":"Ada","age":36}'}]
  - assert: [{type: equals, value: "b|1-2|x|{{nested}}"}]
  - assert: [{type: equals, value: [{role: user, content: 'Say "x"'}]}]
  - assert: [{type: regex, value: 'and ..flag.. \$.HOME'}]
