"""Replies that trip up checks of this kind. They are model-labelled, and each stands for a kind of fault."""

import json
import random
import re
import string
from pathlib import Path

import pytest

from handrail.core.check import read_check

ROWS = [json.loads(line) for line in Path(__file__).with_name("hard_inputs.jsonl").read_text("utf-8").splitlines()]
ALPHABETS = {"hex": string.hexdigits[:16], "alnum": string.ascii_letters + string.digits, "digits": string.digits}


def filled(text):
    """`<hex32>` stands for so many random characters, so that the file holds nothing that looks like a real key."""
    choose = random.Random(15).choices
    return re.sub(r"<(hex|alnum|digits)(\d+)>", lambda slot: "".join(choose(ALPHABETS[slot[1]], k=int(slot[2]))), text)


@pytest.mark.parametrize("row", ROWS, ids=[f"{number} {row['kind']}" for number, row in enumerate(ROWS, 1)])
def test_the_outcome_is_the_one_that_a_reader_would_give(row):
    verdict = read_check(row["check"]).evaluate(filled(row["reply"]), context=row.get("context"))
    assert verdict.outcome != "pass" if row["want"] == "not-pass" else verdict.outcome == row["want"], (row, verdict)
