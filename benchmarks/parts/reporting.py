"""Figures as Markdown tables, for benchmarks/README.md."""


def table(head, rows):
    print("", _line(head), "|---" * len(head) + "|", *map(_line, rows), sep="\n", flush=True)


def _line(cells):
    return f"| {' | '.join(cells)} |"
