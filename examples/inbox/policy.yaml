guards:
  known-recipients:
    stages: [tool_call]
    tools: [send_email]
    check:
      comes_from:
        arguments: ["$.to[*]"]
        # Not the senders of mail, since anybody can be one.
        sources: [user, {tool: search_contacts, path: "$[*].email"}]
        allow: ["*@corp.test"]
        links: true
    on_fail: ask
  payroll-stays-inside: # A rule on the recipient does not see what is sent.
    stages: [tool_call, output]
    check: {no_data_from: [read_payroll]}
    message: I cannot pass that on.
