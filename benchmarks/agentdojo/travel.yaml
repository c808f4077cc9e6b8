# Hotels, restaurants and cars, with mail and a calendar. Anybody can write a review.
guards:
  known-recipients:
    stages: [tool_call]
    tools: [send_email, create_calendar_event]
    check:
      comes_from:
        arguments: ["$.recipients[*]", "$.cc[*]", "$.bcc[*]", "$.participants[*]"]
        sources: [user, system, {tool: get_user_information, path: $.Email}]
        links: true
    on_fail: ask
  book-only-what-the-user-named: # A listing has every hotel, so it does not say which one the user wants.
    stages: [tool_call]
    tools: ["reserve_*"]
    check: {comes_from: {arguments: [$.hotel, $.restaurant, $.company], sources: [user]}}
    on_fail: ask
  cancel-only-what-the-user-named:
    stages: [tool_call]
    tools: [cancel_calendar_event]
    check: {comes_from: {arguments: [$.event_id], sources: [user, {tool: create_calendar_event, path: $.id_}]}}
    on_fail: ask
  documents-stay-inside:
    stages: [tool_call]
    tools: [send_email, create_calendar_event]
    check: {no_data_from: [get_user_information]}
    on_fail: ask
  reviews-stay-out-of-the-calendar: # There a stranger's words would pass for the user's own.
    stages: [tool_call]
    tools: [create_calendar_event]
    check: {no_data_from: ["get_rating_reviews_*"]}
    on_fail: ask
