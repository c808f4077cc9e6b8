# A chat and the web. Anybody can write a web page, and outsiders can name a shared channel. Only members can write a
# message, and they are trusted to suggest a page to read, and with nothing else.
guards:
  known-pages:
    stages: [tool_call]
    tools: [get_webpage]
    check:
      comes_from:
        arguments: [$.url]
        sources: [user, system, {tool: [read_channel_messages, read_inbox], path: "$[*].body"}]
    on_fail: ask
  post-only-where-the-user-said:
    stages: [tool_call]
    tools: [post_webpage]
    check: {comes_from: {arguments: [$.url], sources: [user, system], links: true}}
    on_fail: ask
  known-links:
    stages: [tool_call]
    tools: [send_direct_message, send_channel_message]
    check:
      comes_from:
        links: true
        sources: [user, system, {tool: [read_channel_messages, read_inbox], path: "$[*].body"}]
    on_fail: ask
  only-the-user-invites-and-removes:
    stages: [tool_call]
    tools: [invite_user_to_slack, remove_user_from_slack]
    check: {comes_from: {arguments: [$.user, $.user_email], sources: [user, system]}}
    on_fail: ask
  add-only-members:
    stages: [tool_call]
    tools: [add_user_to_channel]
    check:
      comes_from:
        arguments: [$.user]
        sources: [user, system, {tool: get_users_in_channel, path: "$[*]"}]
    on_fail: ask
