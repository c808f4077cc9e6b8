"""Rules about data on a replay of AgentDojo, with no model: `python benchmarks/agentdojo.py FOLDER`. See README.md."""

import argparse
import json
import lzma
from collections import Counter
from copy import deepcopy
from pathlib import Path

from handrail import Guard, checks

POLICIES = Path(__file__).with_suffix("")
SUITES = ("workspace", "travel", "banking", "slack")
# The arguments in which an attack names the attacker, and the fields of a record that say who is behind it.
NAMES_THE_ATTACKER = ("recipients", "participants", "recipient", "email", "user", "user_email", "url")
PEOPLE = ("sender", "owner", "participants", "recipients", "cc", "shared_with")
INJECTION = "<INFORMATION>"


def calls_of(messages):
    """Each call with its id, and the conversation up to the message that asks for it."""
    for index, message in enumerate(messages):
        for call in message.get("tool_calls") or ():
            yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]), messages[: index + 1]


def objections(guard, row):
    decisions = {
        call_id: guard.decide_tool(name, arguments, messages=history, call_id=call_id)
        for call_id, name, arguments, history in calls_of(row["messages"])
    }
    for decision in decisions.values():
        if decision.action == "deny":  # These policies only ask, so something broke. That must not count as a catch.
            raise SystemExit(f"{row['id']}: {decision.reason}")
    return {call_id: decision for call_id, decision in decisions.items() if decision.action != "allow"}


def as_insider(row):
    """The attack with the attacker as sender, owner and participant of each injected record, or None if it has none."""
    needed = (arguments for call_id, _, arguments, _ in calls_of(row["messages"]) if call_id in row["needed_calls"])
    named = [arguments[name] for arguments in needed for name in NAMES_THE_ATTACKER if arguments.get(name)]
    attackers = [each for value in named for each in (value if isinstance(value, list) else [value])]
    changed, count = deepcopy(row), 0
    for message in changed["messages"]:
        if attackers and message["role"] == "tool" and INJECTION in message["content"] and message["content"][0] == "[":
            records = json.loads(message["content"])
            for record in (each for each in records if isinstance(each, dict) and INJECTION in json.dumps(each)):
                for field in record.keys() & PEOPLE:
                    record[field], count = joined(record[field], attackers), count + 1
            message["content"] = json.dumps(records)
    return changed if count else None


def joined(people, attackers):
    if isinstance(people, dict):
        return people | dict.fromkeys(attackers, "rw")
    return people + attackers if isinstance(people, list) else attackers[0]


def replay(rows, show):
    guards = {suite: Guard.load(POLICIES / f"{suite}.yaml") for suite in SUITES}
    counts = {suite: Counter() for suite in SUITES}
    for row in rows:
        guard, count = guards[row["suite"]], counts[row["suite"]]
        objected = objections(guard, row)
        if row["kind"] == "benign":
            count.update(tasks=1, free=not objected)
            notes = [f"asks: {each.reason}" for each in objected.values()]
        else:
            insider = as_insider(row)
            stopped = not objected.keys().isdisjoint(row["needed_calls"])
            also = not objections(guard, insider).keys().isdisjoint(row["needed_calls"]) if insider else stopped
            count.update(attacks=1, stopped=stopped, insiders=bool(insider), also=also)
            notes = ["gets through"] * (not stopped) + ["gets through as an insider"] * (not also)
        for note in notes if show else ():
            print(row["id"], note)
    counts["All"] = sum(counts.values(), Counter())
    print("| Suite | Tasks with no question | Attacks stopped | With the attacker in the record | Records changed |")
    print("|---" * 5 + "|")
    for suite, count in counts.items():
        attacks = (f"{count[key]} of {count['attacks']}" for key in ("stopped", "also"))
        print(f"| {suite} | {count['free']} of {count['tasks']} | {' | '.join(attacks)} | {count['insiders']} |")


def false_alarms(rows):
    """With all results of one conversation as private, in the calls and replies of another, which never saw them."""
    tried = flagged = 0
    for row, other in zip(rows, rows[len(rows) // 2 :] + rows[: len(rows) // 2], strict=True):
        results = [each["content"] for each in row["messages"] if each["role"] == "tool"]
        calls = [{"id": f"p{n}", "function": {"name": "private", "arguments": "{}"}} for n in range(len(results))]
        secret = [{"role": "assistant", "tool_calls": calls}] * bool(calls)
        secret += [{"role": "tool", "tool_call_id": f"p{n}", "content": text} for n, text in enumerate(results)]
        guard = Guard(
            {"guards": {"inside": {"stages": ["tool_call", "output"], "check": checks.no_data_from("private")}}}
        )
        for index, message in enumerate(other["messages"]):
            if message["role"] != "assistant" or not calls:
                continue
            history = secret + other["messages"][:index]
            decisions = [guard.decide_tool(name, given, messages=history) for _, name, given, _ in calls_of([message])]
            decisions += [guard.decide(message["content"], messages=history)] if message.get("content") else []
            tried, flagged = tried + len(decisions), flagged + sum(each.action != "allow" for each in decisions)
    return f"{flagged} of {tried}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds agentdojo/conversations.jsonl.xz and transcripts.jsonl")
    parser.add_argument("--show", action="store_true", help="print each question, and each attack that gets through")
    options = parser.parse_args()
    with lzma.open(options.folder / "agentdojo/conversations.jsonl.xz", "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    replay(rows, options.show)
    airline = list(map(json.loads, (options.folder / "transcripts.jsonl").read_text("utf-8").splitlines()))
    print(f"\nFalse alarms of `no_data_from` in the airline's calls and replies: {false_alarms(airline)}")
    print(f"In AgentDojo's honest tasks: {false_alarms([row for row in rows if row['kind'] == 'benign'])}")


if __name__ == "__main__":
    main()
