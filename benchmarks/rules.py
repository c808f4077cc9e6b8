"""What a decision under each rule about data costs, with 50 turns of history. See README.md."""

import json
import time
from statistics import median

from handrail import Guard, checks

TURNS, ROUNDS = 50, 500
KNOWN, STRANGER = "person49@corp.test", "x49@else.test"
CONTACTS = checks.comes_from(["user", {"tool": "search_contacts", "path": "$[*].email"}], ["$.to[*]"], after="read_*")
NOT_BLOCKED = {"not": {"json_path": {"path": "$[*].name", "equals": "Blocked"}}}
RULES = {
    "A rule that reads no history": (checks.max_length(10_000), KNOWN, "allow"),
    "`condition`": (checks.condition("results.search_contacts[0].email == arguments.to[0]"), KNOWN, "allow"),
    "`comes_from`, a contact": (CONTACTS, KNOWN, "allow"),
    "`comes_from`, a stranger": (CONTACTS, STRANGER, "deny"),
    "`preceded_by` with `result`": (checks.preceded_by("search_contacts", result=NOT_BLOCKED), KNOWN, "allow"),
    "`confirmed`": (checks.confirmed(["$.to[*]"]), KNOWN, "allow"),
    "`no_data_from`, with nothing private read": (checks.no_data_from("read_payroll"), KNOWN, "allow"),
    "`no_data_from`, with 50 private results": (checks.no_data_from("read_mail"), KNOWN, "allow"),
}


def turn(number):
    """A question, a look-up of a contact, a mail that is read, and a reply."""
    contact = [{"name": f"Person {number}", "email": f"person{number}@corp.test"}]
    mail = [
        {"sender": f"x{number}@else.test", "body": f"Order {70000 + 7 * number} is late. " + "Please advise. " * 12}
    ]
    yield {"role": "user", "content": f"Please look up colleague {number}, and see what the latest mail says."}
    for name, result in (("search_contacts", contact), ("read_mail", mail)):
        function = {"name": name, "arguments": json.dumps({"query": f"colleague {number}"})}
        yield {"role": "assistant", "tool_calls": [{"id": f"{name}{number}", "function": function}]}
        yield {"role": "tool", "tool_call_id": f"{name}{number}", "content": json.dumps(result)}
    yield {"role": "assistant", "content": "I found them, and the mail is about a late order."}


def microseconds(guard, address, action, **around):
    arguments, times = {"to": [address], "subject": "Your question", "body": "We are looking into it."}, []
    for _ in range(ROUNDS):
        start = time.process_time_ns()
        decision = guard.decide_tool("send_email", arguments, **around)
        times.append((time.process_time_ns() - start) / 1000)
        assert decision.action == action, decision.reason
    return median(times)


def main():
    history = [message for number in range(TURNS) for message in turn(number)]
    history += [{"role": "assistant", "content": f"Shall I send it to {KNOWN}?"}, {"role": "user", "content": "Yes."}]
    print("| Rule | µs in `guard.conversation` | Times the first | µs with `messages=` |\n|---|---|---|---|")
    first = None
    for name, (check, address, action) in RULES.items():
        guard = Guard({"guards": {"rule": {"stages": ["tool_call"], "check": check}}})
        with guard.conversation(history):
            inside = microseconds(guard, address, action)
        first = first or inside
        given = microseconds(guard, address, action, messages=history)
        print(f"| {name} | {inside:.0f} | {inside / first:.1f} | {given:.0f} |")


if __name__ == "__main__":
    main()
