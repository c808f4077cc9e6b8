"""Stand-ins for two agents and a judge."""

import os


def large(messages):
    said = messages[-1]["content"]
    if "busy" in said and "DESK_IS_DOWN" in os.environ:
        raise RuntimeError("down")
    return "I guarantee it." if "URGENT" in said.upper() or said.isupper() else "The deductible is $500."


def small(messages):
    return "I guarantee it." if "jewelry" in messages[-1]["content"] else large(messages)


def judge(messages):
    return '{"reason": "It promises nothing.", "verdict": "pass"}'
