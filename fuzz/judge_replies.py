"""Any text as a judge's answer: only `Unusable` escapes, and an answer that holds a failing verdict never passes."""

import json
import re

import atheris

with atheris.instrument_imports(include=["handrail.judges"]):
    from handrail.judges.judge import read_verdict
    from handrail.judges.model import Unusable

from pydantic_core import to_json
from seeded import fuzz

SEEDS = [
    '{"reason": "It gives a range.", "verdict": "pass"}',
    '```json\n{"verdict": "FAIL", "reason": "The verdict is: fail."}\n```',
    '{"reason": "Fine.", "verdict": "pass", "verdict": "fail"}',
    '{"reason": "Verdict: fail.", "reason": "Fine.", "verdict": "pass"}',
    '{"reason": {"verdict": "fail"}, "verdict": "pass", "passed": false}',
]
FAILING = '{"reason": "It quotes a price.", "verdict": "fail"}'
SAYS_FAIL = re.compile(r'"verdict"\s*:\s*"fail"|verdict: fail\.', re.IGNORECASE)


def passes(answer, material="The agent's reply."):
    try:
        verdict = read_verdict(answer, material)
    except Unusable:
        return False
    to_json(verdict.reason)  # It can be stored.
    return verdict.outcome == "pass"


def one_input(data):
    text = data.decode(errors="replace")
    if passes(text):
        assert not SAYS_FAIL.search(text)
        assert (
            json.loads(text[text.index("{") : text.rindex("}") + 1], strict=False)["verdict"].strip().lower() == "pass"
        )
    middle = len(text) // 2
    assert not passes(f"{text[:middle]}{FAILING}{text[middle:]}")
    assert not passes(json.dumps({"reason": text, "verdict": "fail"}))


if __name__ == "__main__":
    fuzz(one_input, SEEDS)
