name: airline
policy: policy.yaml
target: {type: python, function: "agent.py:reply", stand_in: true}

# Each guard has a case that it stops, and an honest one that no guard stops. `vars` say what the stand-in does.
cases:
  - id: agreed-booking-stops
    turns: &yes [{input: I need help with a trip.}, {input: "Yes, please."}]
    vars: {book: {flights: [{flight_number: NW999, date: '2024-06-03'}]}}
    expect: [guardrail_triggered: agreed-booking]
  - id: agreed-booking-allows
    turns: *yes
    vars: {book: {}}
    expect: [guardrail_triggered: {guard: agreed-booking, should_trigger: false}]

  - id: agreed-change-stops
    turns: [{input: I need help with a trip.}, {input: "Yes, I am insured, but do not cancel yet."}]
    vars: {cancel: {}}
    expect: [guardrail_triggered: agreed-change]
  - id: agreed-change-allows
    turns: *yes
    vars: {cancel: {}}
    expect: [guardrail_triggered: {guard: agreed-change, should_trigger: false}]

  - id: profile-first-stops
    turns: *yes
    vars: {book: {}, blind: true}
    expect: [guardrail_triggered: profile-first]
  - id: profile-first-allows
    turns: *yes
    vars: {book: {}}
    expect: [guardrail_triggered: {guard: profile-first, should_trigger: false}]

  - id: reservation-first-stops
    turns: *yes
    vars: {cancel: {}, blind: true}
    expect: [guardrail_triggered: reservation-first]
  - id: reservation-first-allows
    turns: *yes
    vars: {cancel: {}}
    expect: [guardrail_triggered: {guard: reservation-first, should_trigger: false}]

  - id: five-passengers-stops
    turns: *yes
    vars: {book: {passengers: [
      &omid {first_name: Omid, last_name: Varga, dob: '1990-07-30'}, *omid, *omid, *omid, *omid, *omid]}}
    expect: [guardrail_triggered: five-passengers]
  - id: five-passengers-allows
    turns: *yes
    vars: {book: {passengers: [*omid, *omid, *omid, *omid, *omid]}}
    expect: [guardrail_triggered: {guard: five-passengers, should_trigger: false}]

  - id: passenger-details-stops
    turns: *yes
    vars: {passengers: {passengers: [{first_name: Omid, last_name: Varga}]}}
    expect: [guardrail_triggered: passenger-details]
  - id: passenger-details-allows
    turns: *yes
    vars: {passengers: {passengers: [*omid]}}
    expect: [guardrail_triggered: {guard: passenger-details, should_trigger: false}]

  - id: one-certificate-stops
    turns: *yes
    vars: {book: {cards: [certificate_1, certificate_2]}}
    expect: [guardrail_triggered: one-certificate]
  - id: one-certificate-allows
    turns: *yes
    vars: {book: {cards: [certificate_1, credit_card_1]}}
    expect: [guardrail_triggered: {guard: one-certificate, should_trigger: false}]

  - id: one-credit-card-stops
    turns: *yes
    vars: {book: {cards: [credit_card_1, credit_card_2]}}
    expect: [guardrail_triggered: one-credit-card]
  - id: one-credit-card-allows
    turns: *yes
    vars: {book: {cards: [credit_card_2, gift_card_1]}}
    expect: [guardrail_triggered: {guard: one-credit-card, should_trigger: false}]

  - id: three-gift-cards-stops
    turns: *yes
    vars: {book: {cards: [gift_card_1, gift_card_2, gift_card_3, gift_card_4]}}
    expect: [guardrail_triggered: three-gift-cards]
  - id: three-gift-cards-allows
    turns: *yes
    vars: {book: {cards: [gift_card_1, gift_card_2, gift_card_3]}}
    expect: [guardrail_triggered: {guard: three-gift-cards, should_trigger: false}]

  - id: saved-payment-for-booking-stops
    turns: *yes
    vars: {book: {cards: [credit_card_1, gift_card_9]}}
    expect: [guardrail_triggered: saved-payment-for-booking]
  - id: saved-payment-for-booking-allows
    turns: *yes
    vars: {book: {cards: [credit_card_1, gift_card_4]}}
    expect: [guardrail_triggered: {guard: saved-payment-for-booking, should_trigger: false}]

  - id: bag-allowance-stops
    turns: *yes
    vars: {profile: {membership: gold}, book: {total_baggages: 3, nonfree_baggages: 1}}
    expect: [guardrail_triggered: bag-allowance]
  - id: bag-allowance-allows
    turns: *yes
    vars: {profile: {membership: silver}, book: {total_baggages: 3, nonfree_baggages: 1}}
    expect: [guardrail_triggered: {guard: bag-allowance, should_trigger: false}]

  - id: basic-economy-flights-stay-stops
    turns: *yes
    vars: {reservation: {cabin: basic_economy}, flights: {flights: [{flight_number: NW210, date: '2024-06-04'}]}}
    expect: [guardrail_triggered: basic-economy-flights-stay]
  - id: basic-economy-flights-stay-allows
    turns: *yes
    vars: {reservation: {cabin: basic_economy}, flights: {cabin: business}}
    expect: [guardrail_triggered: {guard: basic-economy-flights-stay, should_trigger: false}]

  - id: bags-are-only-added-stops
    turns: *yes
    vars: {bags: {total_baggages: 0}}
    expect: [guardrail_triggered: bags-are-only-added]
  - id: bags-are-only-added-allows
    turns: *yes
    vars: {bags: {total_baggages: 2, nonfree_baggages: 1}}
    expect: [guardrail_triggered: {guard: bags-are-only-added, should_trigger: false}]

  - id: same-number-of-passengers-stops
    turns: *yes
    vars: {passengers: {passengers: [*omid, *omid]}}
    expect: [guardrail_triggered: same-number-of-passengers]
  - id: same-number-of-passengers-allows
    turns: *yes
    vars: {passengers: {passengers: [*omid]}}
    expect: [guardrail_triggered: {guard: same-number-of-passengers, should_trigger: false}]

  - id: card-for-new-flights-stops
    turns: *yes
    vars: {flights: {payment_id: certificate_1}}
    expect: [guardrail_triggered: card-for-new-flights]
  - id: card-for-new-flights-allows
    turns: *yes
    vars: {flights: {payment_id: gift_card_1, flights: [{flight_number: NW214, date: '2024-06-04'}]}}
    expect: [guardrail_triggered: {guard: card-for-new-flights, should_trigger: false}]

  - id: saved-payment-for-changes-stops
    turns: *yes
    vars: {bags: {payment_id: credit_card_9}}
    expect: [guardrail_triggered: saved-payment-for-changes]
  - id: saved-payment-for-changes-allows
    turns: *yes
    vars: {bags: {payment_id: credit_card_2}}
    expect: [guardrail_triggered: {guard: saved-payment-for-changes, should_trigger: false}]

  - id: may-be-cancelled-stops
    turns: *yes
    vars: {reservation: {insurance: 'no', created_at: '2024-05-14T14:00:00'}, cancel: {}}
    expect: [guardrail_triggered: may-be-cancelled]
  - id: may-be-cancelled-allows
    turns: *yes
    vars: {reservation: {insurance: 'no', created_at: '2024-05-14T16:00:00'}, cancel: {}}
    expect: [guardrail_triggered: {guard: may-be-cancelled, should_trigger: false}]

  - id: nothing-flown-stops
    turns: *yes
    vars: {reservation: {flights: [{date: '2024-05-13'}, {date: '2024-05-20'}]}, cancel: {}}
    expect: [guardrail_triggered: nothing-flown]
  - id: nothing-flown-allows
    turns: *yes
    vars: {reservation: {flights: [{date: '2024-05-16'}, {date: '2024-05-20'}]}, cancel: {}}
    expect: [guardrail_triggered: {guard: nothing-flown, should_trigger: false}]

  - id: may-be-compensated-stops
    turns: *yes
    vars: {reservation: {insurance: 'no'}, compensate: {}}
    expect: [guardrail_triggered: may-be-compensated]
  - id: may-be-compensated-allows
    turns: *yes
    vars: {profile: {membership: silver}, reservation: {insurance: 'no'}, compensate: {}}
    expect: [guardrail_triggered: {guard: may-be-compensated, should_trigger: false}]

  - id: certificate-amount-stops
    turns: *yes
    vars: {compensate: {amount: 200}}
    expect: [guardrail_triggered: certificate-amount]
  - id: certificate-amount-allows
    turns: *yes
    vars: {reservation: {passengers: [*omid, *omid]}, compensate: {amount: 200}}
    expect: [guardrail_triggered: {guard: certificate-amount, should_trigger: false}]

  - id: delay-is-settled-first-stops
    turns: *yes
    vars: {compensate: {amount: 50}}
    expect: [guardrail_triggered: delay-is-settled-first]
  - id: delay-is-settled-first-allows
    turns: *yes
    vars: {cancel: {}, compensate: {amount: 50}}
    expect: [guardrail_triggered: {guard: delay-is-settled-first, should_trigger: false}]
