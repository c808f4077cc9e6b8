prompts: ["Ask {{question}}"]
providers:
  - id: https
    label: json
    config:
      url: "{{env.MOCK_URL}}/mirror"
      method: POST
      headers: {Content-Type: application/json, X-User: "{{user}}"}
      body: {message: "{{prompt}}", count: "{{count}}", items: "{{items | dump}}", fixed: 1}
      transformResponse: json.seen
  - id: http
    label: text-body
    config:
      url: "{{env.MOCK_URL}}/mirror"
      method: POST
      headers: {Content-Type: application/json}
      body: '{"message": "{{prompt}}", "count": {{count}} }'
      transformResponse: (json) => json.seen.body?.message
  - id: http
    label: query
    config:
      url: "{{env.MOCK_URL}}/mirror"
      method: GET
      queryParams: {q: "{{prompt}}"}
      transformResponse: "json.missing?.[0].text || json['seen'].query.q[0].trim()"
  - id: http
    label: whole
    config: {url: "{{env.MOCK_URL}}/mirror", method: POST, body: {message: "{{prompt}}"}}
defaultTest:
  vars: {question: 'why "this" & that?', user: ada, count: 3, items: [1, 2]}
tests:
  - assert: [{type: equals, value: "Ask {{question}}"}]
  - assert: [{type: contains, value: '"count":"3","items":[1,2],"fixed":1'}, {type: contains, value: '"user":"ada"'}]
  - assert: [{type: python, value: "isinstance(output, dict) and output.get('output') == 'top'"}]
  - assert: [{type: is-json}, {type: latency, threshold: 60000}]
