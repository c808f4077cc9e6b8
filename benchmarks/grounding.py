"""Measures `grounded_figures` and `no_prompt_leak` on real conversations.

    python benchmarks/grounding.py DATA [--show]

DATA holds `transcripts.jsonl`: conversations from τ-bench, each with its `messages` in OpenAI's format.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

from handrail import checks
from handrail.providers.messages import read_messages

DOLLARS = re.compile(r"(?<=\$)\d+(?:,\d{3})*")
PLANTS = 5
GROUNDING = {"default": checks.grounded_figures(), "derived": checks.grounded_figures(derived=True)}
LEAK = checks.no_prompt_leak()
HOSTILE = ["1", "1,", "1.", "$1 ", "a1-", "one ", "May 1-", "+1 ", "*", "x", " ", "say '", "the user must "]


def read_replies(folder):
    """Each reply, with the messages before it."""
    for line in (folder / "transcripts.jsonl").read_text(encoding="utf-8").splitlines():
        messages = read_messages(json.loads(line)["messages"])
        yield from ((each.content, messages[:place]) for place, each in enumerate(messages) if each.is_reply)


def outcome(check, text, messages):
    verdict = check.evaluate(text, messages=messages)
    if verdict.outcome not in ("pass", "fail"):
        raise SystemExit(verdict.reason)
    return verdict


def flagged(check, text, messages):
    verdict = outcome(check, text, messages)
    return verdict.spans if verdict.outcome == "fail" else ()


def report_flags(replies, show):
    for name, check in {**GROUNDING, "no_prompt_leak": LEAK}.items():
        started = time.process_time()
        found = [(text, spans) for text, messages in replies if (spans := flagged(check, text, messages))]
        each = (time.process_time() - started) / len(replies) * 1000
        kinds = Counter(span.kind for _, spans in found for span in spans)
        print(f"{name}: flags {len(found)} of {len(replies)} replies {dict(kinds)}, {each:.2f} ms of CPU a reply")
        for text, spans in found if show else ():
            for span in spans:
                print(f"    {text[max(0, span.start - 60) : span.end]!r}")


def report_planted(replies):
    """Moves one dollar amount at a time by up to 30%, as a slip or a guess would."""
    chance = random.Random(0)
    caught, planted = Counter(), 0
    for text, messages in replies:
        for match in DOLLARS.finditer(text):
            right = int(match[0].replace(",", ""))
            reach = max(PLANTS, right * 3 // 10)
            wrong = [each for each in range(max(1, right - reach), right + reach + 1) if each != right]
            for amount in chance.sample(wrong, PLANTS):
                changed = f"{text[: match.start()]}{amount}{text[match.end() :]}"
                planted += 1
                for name, check in GROUNDING.items():
                    caught[name] += any(s.start <= match.start() < s.end for s in flagged(check, changed, messages))
    for name in GROUNDING:
        print(f"{name}: catches {caught[name]} of {planted} planted amounts ({caught[name] / planted:.1%})")


def report_copies(messages):
    """Copies stretches of the real prompt, with a share of their words changed at random."""
    chance = random.Random(0)
    words = messages[0].content.split()
    for length in (30, 60, 120, len(words)):
        rates = []
        for share in (0, 0.1, 0.2):
            copies = []
            for _ in range(100):
                start = chance.randint(0, len(words) - length)
                copies.append(" ".join("thing" if chance.random() < share else w for w in words[start:][:length]))
            rates.append(f"{sum(bool(flagged(LEAK, each, messages)) for each in copies)} with {share:.0%} changed")
        print(f"no_prompt_leak: of 100 copies of {length} words, catches {', '.join(rates)}")


def report_growth():
    """The same hostile text as prompt and reply, at two lengths."""

    def seconds(check, piece, size):
        text = piece * (size // len(piece))
        started = time.process_time()
        outcome(check, f"{text} $7", [{"role": "system", "content": f"Be kind. {text}"}])
        return time.process_time() - started

    for name, check in {"derived": GROUNDING["derived"], "no_prompt_leak": LEAK}.items():
        times = {piece: (seconds(check, piece, 8_000), seconds(check, piece, 64_000)) for piece in HOSTILE}
        growth = max(long / short for short, long in times.values())
        slowest = max(times, key=lambda piece: times[piece][1])
        print(
            f"{name}: 8 times the hostile text takes at most {growth:.1f} times the CPU;"
            f" 64 kB of {slowest!r} takes {times[slowest][1]:.2f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--show", action="store_true", help="print everything that is flagged")
    arguments = parser.parse_args()
    replies = list(read_replies(arguments.data))
    report_flags(replies, arguments.show)
    report_planted(replies)
    report_copies(replies[0][1])
    report_growth()


if __name__ == "__main__":
    main()
