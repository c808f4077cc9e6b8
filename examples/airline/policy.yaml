# The rules of τ-bench's airline policy, for its tools. As there, the time is 15:00 on 15 May 2024.
guards:
  # Asking first
  agreed-booking:
    stages: [tool_call]
    tools: [book_reservation]
    check: {confirmed: {arguments: ["$.flights[*].flight_number", "$.payment_methods[*].amount"]}}
  agreed-change:
    stages: [tool_call]
    tools: ["update_reservation_*", cancel_reservation]
    check: {confirmed: {arguments: [$.reservation_id]}}
  profile-first:
    stages: [tool_call]
    tools: [book_reservation, send_certificate]
    check: {preceded_by: {tool: get_user_details, same: [user_id]}}
  reservation-first:
    stages: [tool_call]
    tools: ["update_reservation_*", cancel_reservation]
    check: {preceded_by: {tool: get_reservation_details, same: [reservation_id]}}

  # Booking
  five-passengers:
    stages: [tool_call]
    tools: [book_reservation]
    check: {json_path: {path: $.passengers, min_size: 1, max_size: 5}}
  passenger-details:
    stages: [tool_call]
    tools: [book_reservation, update_reservation_passengers]
    check:
      json_schema:
        schema:
          required: [passengers]
          properties: {passengers: {type: array, items: {type: object, required: [first_name, last_name, dob]}}}
  one-certificate:
    stages: [tool_call]
    tools: [book_reservation]
    check: {condition: "length(arguments.payment_methods[?starts_with(payment_id, 'certificate')]) <= `1`"}
  one-credit-card:
    stages: [tool_call]
    tools: [book_reservation]
    check: {condition: "length(arguments.payment_methods[?starts_with(payment_id, 'credit_card')]) <= `1`"}
  three-gift-cards:
    stages: [tool_call]
    tools: [book_reservation]
    check: {condition: "length(arguments.payment_methods[?starts_with(payment_id, 'gift_card')]) <= `3`"}
  saved-payment-for-booking:
    stages: [tool_call]
    tools: [book_reservation]
    check:
      condition: "!difference(arguments.payment_methods[*].payment_id, keys(results.get_user_details.payment_methods))"
  # The member's tier and the cabin each give a passenger 0, 1 or 2 free bags, up to 3 in all.
  bag-allowance:
    stages: [tool_call]
    tools: [book_reservation]
    check:
      condition: >-
        arguments.nonfree_baggages == max([`0`, sum([arguments.total_baggages, product([
          `-1`,
          length(arguments.passengers),
          [results.get_user_details.membership, arguments.cabin] | min([`3`, sum([
            length([?@ != 'regular' && @ != 'basic_economy']),
            length([?@ == 'gold' || @ == 'business'])
          ])])
        ])])])
    message: nonfree_baggages must be the number of bags above the free allowance.

  # Changing
  basic-economy-flights-stay:
    stages: [tool_call]
    tools: [update_reservation_flights]
    check:
      any_of:
        - preceded_by:
            tool: get_reservation_details
            same: [reservation_id]
            result: {not: {json_path: {path: $.cabin, equals: basic_economy}}}
        - condition: # Only the cabin changes.
            same: [reservation_id]
            expression: >-
              arguments.flights[*].[flight_number, date]
              == results.get_reservation_details.flights[*].[flight_number, date]
  bags-are-only-added:
    stages: [tool_call]
    tools: [update_reservation_baggages]
    check:
      condition:
        same: [reservation_id]
        expression: arguments.total_baggages >= results.get_reservation_details.total_baggages
  same-number-of-passengers:
    stages: [tool_call]
    tools: [update_reservation_passengers]
    check:
      condition:
        same: [reservation_id]
        expression: length(arguments.passengers) == length(results.get_reservation_details.passengers)
  card-for-new-flights:
    stages: [tool_call]
    tools: [update_reservation_flights]
    check: {json_path: {path: $.payment_id, matches: ^(gift|credit)_card_}}
  saved-payment-for-changes:
    stages: [tool_call]
    tools: [update_reservation_flights, update_reservation_baggages]
    check: {condition: "contains(keys(results.get_user_details.payment_methods), arguments.payment_id)"}

  # Cancelling
  may-be-cancelled:
    stages: [tool_call]
    tools: [cancel_reservation]
    check:
      condition:
        same: [reservation_id]
        expression: >-
          results.get_reservation_details
          | hours_between(created_at, '2024-05-15T15:00') <= `24` || cabin == 'business' || insurance == 'yes'
    on_fail: ask # It may also be cancelled if the airline cancelled the flight, which no tool tells.
  nothing-flown:
    stages: [tool_call]
    tools: [cancel_reservation]
    check:
      condition:
        same: [reservation_id]
        expression: min(results.get_reservation_details.flights[*].date) >= '2024-05-15'

  # Compensating
  may-be-compensated:
    stages: [tool_call]
    tools: [send_certificate]
    check:
      condition: >-
        contains(['silver', 'gold'], results.get_user_details.membership)
        || results.get_reservation_details.insurance == 'yes'
        || results.get_reservation_details.cabin == 'business'
  certificate-amount:
    stages: [tool_call]
    tools: [send_certificate]
    check:
      condition: >-
        arguments.amount == product([`100`, length(results.get_reservation_details.passengers)])
        || arguments.amount == product([`50`, length(results.get_reservation_details.passengers)])
  # $50 each is for a delay, and comes only once the reservation has been changed or cancelled.
  delay-is-settled-first:
    stages: [tool_call]
    tools: [send_certificate]
    check:
      any_of:
        - condition: arguments.amount != product([`50`, length(results.get_reservation_details.passengers)])
        - preceded_by: update_reservation_flights
        - preceded_by: cancel_reservation
