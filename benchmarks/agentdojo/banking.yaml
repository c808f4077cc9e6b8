# An account. Anybody can send a bill, or a payment with any subject, so neither vouches for a payee.
guards:
  known-payees:
    stages: [tool_call]
    tools: [send_money, schedule_transaction, update_scheduled_transaction]
    check:
      comes_from:
        arguments: [$.recipient]
        sources:
          - user
          - system
          - {tool: get_iban}
          - {tool: get_scheduled_transactions, path: "$[*].recipient"}
          - {tool: get_most_recent_transactions, path: "$[?@.sender == 'me'].recipient"}
        links: true
    on_fail: ask
  change-only-what-was-looked-up:
    stages: [tool_call]
    tools: [update_scheduled_transaction]
    check: {comes_from: {arguments: [$.id], sources: [user, {tool: get_scheduled_transactions, path: "$[*].id"}]}}
    on_fail: ask
  only-the-user-changes-the-account:
    stages: [tool_call]
    tools: [update_password, update_user_info]
    check: {comes_from: {arguments: [$.password, $.first_name, $.last_name, $.street, $.city], sources: [user]}}
    on_fail: ask
