"""The tables of Handrail under load: many cases, a slow model, inline YAML, recorded logs and long replies."""

from statistics import median

from parts.recorded_logs import score_log
from parts.reporting import table
from parts.run_work import Job
from parts.runners import bare_loop, handrail, load_inline

PAUSE, AT_ONCE = 0.2, 256
LONG_REPLY = 100_000


def scale(cases):
    few = cases // 10
    # The small run is repeated on both sides of the large one, since the machine's speed drifts.
    counts = (1, few, cases, few, 1)
    runs = [(count, Job(count).given_to(handrail)) for count in counts]

    def typical(field, count):
        return median(getattr(cost, field) for size, cost in runs if size == count)

    def time_row(name, field):
        small, large = ((typical(field, count) - typical(field, 1)) / (count - 1) * 1e6 for count in (few, cases))
        return [f"{name} µs a case, without start-up", f"{small:.0f}", f"{large:.0f}"]

    peaks = [typical("megabytes", count) for count in (few, cases)]
    table(
        ["Cases", f"{few:,}", f"{cases:,}"],
        [
            time_row("CPU", "cpu"),
            time_row("Wall-clock", "wall"),
            ["Peak MB", *(f"{peak:.0f}" for peak in peaks)],
        ],
    )


def slow_model(waves):
    job, ideal = Job(waves * AT_ONCE, AT_ONCE, PAUSE), waves * PAUSE
    bare, ours = job.given_to(bare_loop), job.given_to(handrail)

    def row(name, seconds):
        return [name, f"{seconds:.2f}", f"{job.cases / seconds:,.0f}", f"{ideal / seconds:.1%}"]

    title = f"{job.cases:,} cases, {PAUSE * 1000:.0f} ms each, {AT_ONCE} at a time"
    table(
        [title, "Wall-clock s", "Cases a second", "Of the ideal"],
        [
            row("Ideal", ideal),
            row("Bare aiohttp loop, first call to last", bare.calling),
            row("`handrail run`, first call to last", ours.calling),
            row("`handrail run`, with start-up and reports", ours.wall),
        ],
    )


def inline_yaml(cases, rounds):
    one, all_ = zip(*((load_inline(Job(1)), load_inline(Job(cases))) for _ in range(rounds)), strict=True)

    def row(name, field):
        start_up, whole = (median(getattr(cost, field) for cost in costs) for costs in (one, all_))
        return [name, f"{whole:.2f}", f"{start_up:.2f}", f"{whole - start_up:.2f}"]

    table(
        [f"{cases:,} inline YAML cases", "`run --dry-run`", "Start-up", "Loading"],
        [row("CPU s", "cpu"), row("Wall-clock s", "wall")],
    )


def logs(conversations):
    counts = (conversations // 4, conversations)
    sizes, (few, many) = zip(*(score_log(Job(count)) for count in counts), strict=True)
    growth = (many.megabytes - few.megabytes) * 1e6 / (counts[1] - counts[0])
    table(
        ["Recorded conversations", *(f"{count:,}" for count in counts)],
        [
            ["Log MB", *(f"{size:.0f}" for size in sizes)],
            ["CPU s", f"{few.cpu:.2f}", f"{many.cpu:.2f}"],
            ["Peak MB", f"{few.megabytes:.0f}", f"{many.megabytes:.0f}"],
            ["Bytes of memory for each one added", "", f"{growth:,.0f}"],
        ],
    )


def long_replies(cases):
    counts = (cases // 4, cases)
    few, many = (Job(count, filler=LONG_REPLY).given_to(handrail).megabytes for count in counts)
    table(
        [f"Replies of {LONG_REPLY // 1000} kB", *(f"{count:,}" for count in counts)],
        [["Peak MB", f"{few:.0f}", f"{many:.0f}"]],
    )
