prompts: ["{{text}}"]
providers: [echo]
defaultTest:
  vars:
    text:
      - <order><id>7</id><note/></order>
      - "See <order><id>7</id></order> above"
      - <order><id>7</order>
      - <div class="a"><p>Hi<br>there</p></div>
      - Say <b>hi</b>
      - <!DOCTYPE html><html><body>Hi</body></html>
      - 3 < 4 and 5 > 2, Q&A
tests:
  - assert: [{type: is-xml}]
  - assert: [{type: is-xml, value: {requiredElements: [order.note]}}]
  - assert: [{type: contains-xml}]
  - assert: [{type: contains-xml, value: order.id}]
  - assert: [{type: is-html}]
  - assert: [{type: contains-html}]
  - assert: [{type: not-contains-html}]
