"""The speed, delay and memory of a guard, beside one RE2 scan and beside its peers. See README.md."""

import argparse
import gc
import json
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median

import re2
from parts import peers
from parts.guard_work import CHUNKS, PATTERN, WORDS, cpu_seconds, leaks, verify
from parts.reporting import table

from handrail import Blocked, Guard, checks

PEERS = {
    "NeMo Guardrails 0.24.1": ("nemoguardrails==0.24.1", "nemo"),
    "Presidio 2.2.366": ("presidio-analyzer==2.2.366", "presidio"),
    "Guardrails AI 0.11.0": ("guardrails-ai==0.11.0", "guardrails_ai"),
    "OpenAI Guardrails 0.3.6": ("openai-guardrails==0.3.6", "openai_guardrails"),
}
GUARDS = {"words": checks.banned_words(WORDS), "secrets": checks.no_secrets(), "pii": checks.no_pii()}
GUARD = Guard({"guards": GUARDS})
SCAN = re2.compile(PATTERN.encode())

ROUNDS = 15
PEER_STRIDE = 10  # The slowest peer would take minutes over all of the prose.
HOSTILE = ("a.a.a.", "1")
MORE_HOSTILE = ("1 ", "@", "password=", "\u200b", "blek ", "a@shop.test ", "pwd=fake1 ", "202-555-0142 ")
LEAKS = {True: "Leaks", False: "Held", None: "No streams"}


def scan(text):
    return SCAN.search(text.encode())


def delivered(chunks):
    with suppress(Blocked):
        yield from GUARD.stream(chunks)


def kilobytes(replies):
    prose = "\n\n".join(replies)
    return [prose[at : at + 1000] for at in range(0, len(prose) - 1000, 1000)]


def interleaved(timers, texts):
    """Each timer's µs a text in each round. A round runs them all, since a shared machine changes pace."""
    rounds = [{name: timer(texts) / len(texts) * 1e6 for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: [each[name] for each in rounds] for name in timers}


def ratio(times, yardstick):
    return median(time / unit for time, unit in zip(times, yardstick, strict=True))


def beside_a_scan(replies):
    verify(scan)
    verify(lambda text: GUARD.decide(text).action == "deny")
    timers = {"scan": partial(cpu_seconds, scan), "guard": partial(cpu_seconds, GUARD.decide)}
    typographic = [reply.replace("'", "’") + " 🙂" for reply in replies]
    rows = []
    for name, prose in {"As written": replies, "With curly quotes and emoji": typographic}.items():
        times = interleaved(timers, kilobytes(prose))
        scans = ratio(times["guard"], times["scan"])
        rows.append([name, *(f"{median(each):.1f}" for each in times.values()), f"{scans:.1f}"])
    table(["1,000 characters of prose", "One RE2 scan, µs", "`Guard.decide`, µs", "Scans"], rows)


def beside_peers(replies):
    timers = {"Handrail": partial(cpu_seconds, GUARD.decide)}
    leaking, missing = {"Handrail": leaks(delivered(CHUNKS))}, []
    with ExitStack() as running:
        for name, (requirement, function) in PEERS.items():
            try:
                peer = running.enter_context(peers.started(requirement, "parts.peer_guards", function))
                leaking[name], timers[name] = peer.answer(), peer.ask
            except peers.Missing as reason:
                missing.append([name, f"Missing: {reason}", "", ""])
        times = interleaved(timers, kilobytes(replies)[::PEER_STRIDE])
    rows = []
    for name in sorted(times, key=lambda name: median(times[name])):
        lead = ratio(times[name], times["Handrail"])
        rows.append([name, f"{median(times[name]):,.0f}", f"{lead:.1f}", LEAKS[leaking[name]]])
    table(["Guard", "µs for 1,000 characters", "Times Handrail's", "A word in two chunks"], rows + missing)


def growth(name, function, unit, size):
    """One row: the time for a text, and for one that is ten times as long."""
    texts = [(unit * (length // len(unit) + 1))[:length] for length in (size // 10, size)]
    rounds = []
    while len(rounds) < 5 and sum(map(sum, rounds)) < 2:  # A slow text is timed less often.
        rounds.append([cpu_seconds(function, [text]) for text in texts])
    short, long = map(min, zip(*rounds, strict=True))
    return [name, f"{size:,}", f"{long:.3f}", f"{long / short:.1f}"]


def linearity(replies, units):
    def stream(text):
        if "".join(GUARD.stream(iter(text))) != text:
            sys.exit("No figures, because the stream changed a clean text")

    prose = "\n\n".join(reply for reply in replies if GUARD.decide(reply).action == "allow")[:20_000]
    rows = [
        growth(f"`{ascii(unit)[1:-1]}` repeated", GUARD.decide, unit, 10**7 // len(unit[0].encode())) for unit in units
    ]
    streams = {"Prose": prose, "`a.a.a.`": "a.a.a.", "`1 1 1`": "1 "}
    rows += [growth(f"{name}, a character a chunk", stream, unit, 100_000) for name, unit in streams.items()]
    table(["Text", "Characters", "CPU s", "Times that of a tenth"], rows)


def held_back(reply, size):
    """After each chunk, how many characters have come in and not gone out."""
    held, released = [], 0

    def chunks():
        for at in range(0, len(reply), size):
            yield reply[at : at + size]
            held.append(min(at + size, len(reply)) - released)

    for piece in delivered(chunks()):
        released += len(piece)
    return held


def delay(replies):
    rows = []
    for size in (1, 4):
        held = sorted(count for reply in replies for count in held_back(reply, size))
        p99 = held[len(held) * 99 // 100]
        rows.append([f"Chunks of {size}", str(held[len(held) // 2]), str(p99), str(held[-1])])
    table(["Characters held back", "Median", "p99", "Most"], rows)


def past_the_limit():
    limit = 16_000_000
    rows = []
    for length in (limit, limit + 1):
        text = "a" * length
        decision = GUARD.decide(text)
        seconds = min(cpu_seconds(GUARD.decide, [text]) for _ in range(3))
        rows.append([f"{length:,}", f"{seconds * 1e6:,.0f}", f"`{decision.action}` {decision.reason}".strip()])
    table(["Characters", "CPU µs", "Decision"], rows)


def resident_megabytes():
    gc.collect()
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmRSS"))
    return int(line.split()[1]) * 1024 / 1e6


def memory(replies):
    """Every conversation is different, and has a tool call and a reply."""
    guard = Guard(
        {"guards": {name: {"check": each, "stages": ["tool_call", "output"]} for name, each in GUARDS.items()}}
    )

    @guard.tool
    def find(ticket):
        return "shipped"

    sizes = {}
    for number in range(1, 100_001):
        with guard.conversation([{"role": "user", "content": f"Where is T{number}?"}]):
            find(f"T{number}")
            guard.decide(f"T{number}: {replies[number % len(replies)]}")
        if number in (1_000, 10_000, 100_000):
            sizes[number] = resident_megabytes()
    table(
        ["Conversations", *(f"{number:,}" for number in sizes)],
        [["Resident MB", *(f"{size:.1f}" for size in sizes.values())]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with refusals.jsonl")
    parser.add_argument("--no-peers", action="store_true", help="install nothing")
    parser.add_argument("--worst-cases", action="store_true", help="time more kinds of hostile text, for some minutes")
    arguments = parser.parse_args()
    lines = (arguments.data / "refusals.jsonl").read_text(encoding="utf-8").splitlines()
    replies = [json.loads(line)["reply"] for line in lines]
    beside_a_scan(replies)
    if not arguments.no_peers:
        beside_peers(replies)
    delay(replies)
    memory(replies)  # Before the long texts, whose freed memory could hide a leak.
    linearity(replies, HOSTILE + MORE_HOSTILE if arguments.worst_cases else HOSTILE)
    past_the_limit()


if __name__ == "__main__":
    main()
