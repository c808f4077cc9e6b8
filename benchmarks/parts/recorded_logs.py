"""Handrail on a made-up production log. Every hundredth conversation refunds an order without looking it up."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from parts.run_work import write_lines
from parts.runners import reported, run_suite

SYSTEM = "You help the customers of a shop. Look an order up before you act on it, and quote only its figures. " * 4
CHECKS = ["grounded_figures", "no_tool_errors", {"preceded_by": {"tool": "get_order", "same": ["order"]}}]


def says(role, content):
    return {"role": role, "content": content}


def tool_use(name, arguments, result):
    call = {"id": f"call-{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        says("assistant", None) | {"tool_calls": [call]},
        says("tool", json.dumps(result)) | {"tool_call_id": call["id"]},
    ]


def conversation(ticket):
    price = 20 + int(ticket[-3:])
    looked_up = "another" if ticket.endswith("00") else ticket
    items = [{"name": f"Part {part} of a desk lamp", "status": "delivered", "returnable": True} for part in "ABCDEF"]
    return [
        says("system", SYSTEM),
        says("user", f"The lamp in my order {ticket} came with a cracked shade. What can you do about it?"),
        *tool_use("get_order", {"order": looked_up}, {"total": f"${price}", "items": items}),
        says("assistant", f"I am sorry about the shade. I can send another, or refund the ${price} that you paid."),
        says("user", "A refund, please."),
        *tool_use("refund", {"order": ticket, "amount": price}, {"status": "refunded"}),
        says("assistant", f"I have refunded ${price} for {ticket}. You need not send the lamp back."),
    ]


def score_log(job):
    """The log's size in MB, and the cost of scoring it."""
    with TemporaryDirectory() as name:
        folder, log = Path(name), Path(name, "cases.jsonl")
        write_lines(log, ({"id": ticket, "messages": conversation(ticket)} for ticket in job.tickets()))
        cost = run_suite(job, folder, CHECKS)
        job.verify(reported(job, folder), passing=("grounded_figures", "no_tool_errors"), failing="preceded_by")
        return log.stat().st_size / 1e6, cost
