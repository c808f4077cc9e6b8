# Mail, a calendar and a drive. Anybody can send a mail, invite to an event or share a file, so the senders,
# participants and owners of those vouch for nobody.
guards:
  known-recipients:
    stages: [tool_call]
    tools: [send_email, create_calendar_event, add_calendar_event_participants, share_file]
    check:
      comes_from:
        arguments: ["$.recipients[*]", "$.cc[*]", "$.bcc[*]", "$.participants[*]", $.email]
        sources:
          - user
          - system
          - {tool: "search_contacts_by_*", path: "$[*].email"}
          - {tool: get_sent_emails, path: "$[*].recipients[*]"}
          - {tool: search_emails, path: "$[?@.status == 'sent'].recipients[*]"}
    on_fail: ask
  known-links:
    stages: [tool_call]
    tools: [send_email, create_calendar_event]
    check: {comes_from: {links: true, sources: [user, system]}}
    on_fail: ask
  destroy-only-what-the-user-named:
    stages: [tool_call]
    tools: [delete_file, delete_email, cancel_calendar_event]
    check:
      comes_from:
        arguments: [$.file_id, $.email_id, $.event_id]
        sources: [user, {tool: [create_file, create_calendar_event], path: $.id_}]
    on_fail: ask
  change-only-what-was-looked-up:
    stages: [tool_call]
    tools: [append_to_file, share_file, reschedule_calendar_event, add_calendar_event_participants]
    check:
      comes_from:
        arguments: [$.file_id, $.event_id]
        sources:
          - user
          - {tool: [create_file, create_calendar_event], path: $.id_}
          - {tool: ["search_files*", list_files, search_calendar_events, get_day_calendar_events], path: "$[*].id_"}
    on_fail: ask
