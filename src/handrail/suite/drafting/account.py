"""What to tell the person who has to review a drafted suite."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from handrail.core.problems import quote
from handrail.core.wording import counted
from handrail.suite.drafting.draft import Draft


def account(drafts: Sequence[Draft], set_aside: Sequence[str]) -> Iterator[str]:
    states = [draft.state for draft in drafts]
    width = max(map(len, states))
    yield f"{'Line':>4}  {'Checked by':{width}}  Instruction"
    for draft, state in zip(drafts, states, strict=True):
        yield f"{draft.instruction.line:4}  {state:{width}}  {quote(draft.instruction.text, 70)}"
    yield ""
    yield from set_aside
    faults = defaultdict(list)
    for draft in drafts:
        if draft.fault:
            faults[draft.fault].append(draft.instruction.line)
    for fault, lines in faults.items():
        yield f"The model drafted nothing for {line_numbers(lines)}: {fault}"
    yield f"{counted(len(drafts), 'draft requirement')} to review, {sum(draft.open for draft in drafts)} open."
    if any(draft.open for draft in drafts):
        yield "The suite cannot ship until each open draft has a check or is deleted."
    if any(draft.judge for draft in drafts):
        yield "The suite cannot ship until you have read each judge, and deleted the `unchecked` beside it."


def line_numbers(numbers: Sequence[int]) -> str:
    distinct = sorted(set(numbers))
    runs = [[line for _, line in run] for _, run in groupby(enumerate(distinct), lambda pair: pair[1] - pair[0])]
    spelled = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"lines {spelled}" if distinct[1:] else f"line {spelled}"
