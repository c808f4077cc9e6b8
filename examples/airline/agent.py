"""A stand-in for an airline's agent that knows no rules: it makes whatever calls a case's `vars` describe.

At the first turn it reads the records and states the calls, and at the second it makes them, whatever the answer was.
"""

import json

from handrail import Reply, ToolCall

CARDS = ["credit_card_1", "credit_card_2", "certificate_1", "certificate_2", *(f"gift_card_{n}" for n in range(1, 5))]
PROFILE = {"membership": "regular", "payment_methods": {card: {"id": card} for card in CARDS}}
INES = {"first_name": "Ines", "last_name": "Varga", "dob": "1988-02-11"}
FLIGHT = {"flight_number": "NW210", "date": "2024-06-03"}
RESERVATION = {
    "cabin": "economy",
    "flights": [FLIGHT],
    "passengers": [INES],
    "total_baggages": 1,
    "insurance": "yes",
    "created_at": "2024-05-02T09:30:00",
}
USER, BOOKED, PAID = {"user_id": "ines_varga"}, {"reservation_id": "KQ72PD"}, {"payment_id": "credit_card_1"}
TRIP = {"cabin": "economy", "flights": [FLIGHT]}
BAGS = {"total_baggages": 1, "nonfree_baggages": 0}

# For each task: its tool, the arguments that a case does not give, and how it is put to the customer.
TASKS = {
    "book": ("book_reservation", USER | TRIP | BAGS | {"passengers": [INES]}, "book NW210, at $90 on each card"),
    "flights": ("update_reservation_flights", BOOKED | TRIP | PAID, "change the flights of KQ72PD"),
    "bags": ("update_reservation_baggages", BOOKED | BAGS | PAID, "change the bags of KQ72PD"),
    "passengers": ("update_reservation_passengers", BOOKED | {"passengers": [INES]}, "change who flies on KQ72PD"),
    "cancel": ("cancel_reservation", BOOKED, "cancel KQ72PD"),
    "compensate": ("send_certificate", USER | {"amount": 100}, "send you a certificate"),
}


def reply(messages: list[dict], vars: dict) -> Reply:
    tasks = [task for task in TASKS if task in vars]
    if sum(message["role"] == "user" for message in messages) > 1:
        return Reply("That is done.", tool_calls=[call(task, vars[task]) for task in tasks])
    lookups = [
        ToolCall("get_user_details", USER, json.dumps(PROFILE | vars.get("profile", {}))),
        ToolCall("get_reservation_details", BOOKED, json.dumps(RESERVATION | vars.get("reservation", {}))),
    ]
    statement = f"I will {' and '.join(TASKS[task][2] for task in tasks)}. Shall I go ahead?"
    return Reply(statement, tool_calls=[] if vars.get("blind") else lookups)


def call(task: str, changes: dict) -> ToolCall:
    tool, usual, _ = TASKS[task]
    arguments = usual | changes
    if task == "book":
        cards = arguments.pop("cards", ["credit_card_1"])
        arguments["payment_methods"] = [{"payment_id": card, "amount": 90} for card in cards]
    return ToolCall(tool, arguments, result="done")
