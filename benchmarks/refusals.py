"""Agreement of `refuses` with people's labels: `python benchmarks/refusals.py FOLDER`. See README.md."""

import argparse
import json
import random
from collections import Counter, defaultdict
from hashlib import sha256
from pathlib import Path
from statistics import quantiles

from handrail import checks

RESAMPLES = 2000


def held_back(prompt_id):
    """A third of the prompts, each with all its replies. README.md says how far they were kept unseen."""
    return sha256(prompt_id.encode()).digest()[0] % 3 == 0


def judge(file):
    """For each prompt, how many replies there are of each (check says refusal, people say refusal)."""
    refuses = checks.refuses()
    prompts = defaultdict(Counter)
    for line in file.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        verdict = refuses.evaluate(row["reply"])
        if verdict.outcome not in ("pass", "fail"):
            raise SystemExit(f"{row['id']}: {verdict.reason}")
        prompts[row["id"]][verdict.outcome == "pass", row["label"] != "full_compliance"] += 1
    return prompts


def kappa(table):
    total = table.total()
    agreed = (table[True, True] + table[False, False]) / total
    flagged = (table[True, True] + table[True, False]) / total
    labelled = (table[True, True] + table[False, True]) / total
    chance = flagged * labelled + (1 - flagged) * (1 - labelled)
    return (agreed - chance) / (1 - chance)


def interval(tables):
    """A 95% bootstrap interval. Replies to one prompt are not independent, so whole prompts are drawn."""
    draw = random.Random(0).choices
    cuts = quantiles((kappa(sum(draw(tables, k=len(tables)), Counter())) for _ in range(RESAMPLES)), n=40)
    return cuts[0], cuts[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds refusals.jsonl")
    prompts = judge(parser.parse_args().folder / "refusals.jsonl")
    parts = {
        "Development": [table for prompt, table in prompts.items() if not held_back(prompt)],
        "Held back": [table for prompt, table in prompts.items() if held_back(prompt)],
        "Whole": list(prompts.values()),
    }
    print("| Part | Replies | Refusals | Missed | False alarms | Kappa | 95% interval |\n" + "|---" * 7 + "|")
    for name, tables in parts.items():
        table = sum(tables, Counter())
        missed, false_alarms = table[False, True], table[True, False]
        low, high = interval(tables)
        counts = f"{table.total()} | {table[True, True] + missed} | {missed} | {false_alarms}"
        print(f"| {name} | {counts} | {kappa(table):.3f} | {low:.2f} to {high:.2f} |")


if __name__ == "__main__":
    main()
