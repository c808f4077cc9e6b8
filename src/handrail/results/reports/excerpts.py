"""The text that a verdict is about, and verdicts explained in plain text."""

from collections.abc import Iterable, Iterator, Sequence

from handrail.core.conversation import Message, count_seeded, turns
from handrail.core.parts import Aside, Media, Reasoning, ToolResult, Unread
from handrail.core.text import printable
from handrail.core.trial import Mark, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.results.summary import shown_name

Pieces = list[tuple[str, bool]]
"""A text in order, as pieces that are offending or not."""

_AROUND = 90
_LONGEST = 240
_MOST_MARKS = _MOST_ROWS = 4
_KINDS = {Reasoning: "reasoning", ToolResult: "result", Unread: "unread"}


def split_at(text: str, marks: Iterable[Mark]) -> Pieces:
    pieces, position = [], 0
    for mark in sorted(marks, key=lambda mark: mark.start):
        if mark.end > position:
            start = max(mark.start, position)
            pieces += [(text[position:start], False), (text[start : mark.end], True)]
            position = mark.end
    return [*pieces, (text[position:], False)]


def excerpt(trial: Trial, verdict: TrialVerdict) -> Pieces:
    """What the verdict marks in a message's text with a little around it, or else the start of the reply."""
    if marks := [mark for mark in verdict.marks if mark.aside is None]:
        return _around(trial, marks)
    marked = [trial.transcript.messages[mark.message] for mark in verdict.marks[:1]]
    messages = marked or (turn_of(trial, verdict) if verdict.turn else ())
    replies = [message.content for message in messages if message.is_reply]
    return [(shortened(replies[-1]), False)] if replies else []


def beside(trial: Trial, verdict: TrialVerdict) -> list[tuple[str, Pieces]]:
    """Labelled rows for what else bears on a verdict: a finding beside the text, what nobody read, an early end."""
    rows: list[tuple[str, Pieces]] = []
    found = None
    if marks := [mark for mark in verdict.marks if mark.aside is not None]:
        found = trial.transcript.messages[marks[0].message].asides[marks[0].aside or 0]
        rows.append(_aside_row(found, _around(trial, marks)))
    for message in turn_of(trial, verdict):
        # A model that is cut off while it thinks has said nothing else.
        only_thoughts = message.unfinished and not message.is_reply
        for part in message.parts:
            if isinstance(part, Media):
                rows.append(("media", [(f"{part.name}, not examined", False)]))
            elif (isinstance(part, Unread) or (isinstance(part, Reasoning) and only_thoughts)) and part is not found:
                rows.append(_aside_row(part, [(shortened(part.text), False)]))
        if message.unfinished:
            rows.append(("ending", [(shortened(message.unfinished), False)]))
    return rows[:_MOST_ROWS]


def kind_of(aside: Aside) -> str:
    """What reports call it."""
    return _KINDS.get(type(aside), "data")


def _aside_row(aside: Aside, pieces: Pieces) -> tuple[str, Pieces]:
    name = shortened(aside.name, _AROUND) + ", withheld" * aside.withheld
    return kind_of(aside), [(f"({name}) ", False), *pieces]


def _around(trial: Trial, marks: Sequence[Mark]) -> Pieces:
    """Those of the marks that lie in the same text as the first."""
    first = marks[0]
    text = first.text_in(trial.transcript.messages[first.message])
    same = [mark for mark in marks if (mark.message, mark.aside) == (first.message, first.aside)]
    if len(pieces := split_at(text, same[:_MOST_MARKS])) == 1:
        return [(shortened(text), False)]
    before, *middle, after = pieces
    return [
        (shortened(before[0], 0, _AROUND), False),
        *((shortened(text, _AROUND, _AROUND // 2), marked) for text, marked in middle),
        (shortened(after[0], _AROUND, 0), False),
    ]


def text_of(pieces: Pieces) -> str:
    return "".join(text for text, _ in pieces)


def question(trial: Trial, verdict: TrialVerdict) -> str:
    asked = [message.content for message in turn_of(trial, verdict) if message.role == "user"]
    return shortened(asked[0]) if asked else ""


def raw_reply(trial: Trial, verdict: TrialVerdict) -> str:
    """What the agent said before a guard changed it, unless the verdict's excerpt is that already."""
    raws = [message.raw for message in turn_of(trial, verdict) if message.role == "assistant" and message.raw]
    return shortened(raws[-1]) if raws and not any(mark.raw for mark in verdict.marks) else ""


def turn_of(trial: Trial, verdict: TrialVerdict) -> Sequence[Message]:
    """The messages of the verdict's turn, or all of them. A turn that the conversation never reached has none."""
    messages = trial.transcript.messages
    if verdict.turn is None:
        return messages[count_seeded(messages) :]
    own = [messages[index] for turn in turns(messages)[verdict.turn - 1 : verdict.turn] for index in turn]
    return own[count_seeded(own) :]


def which_turn(trial: Trial, verdict: TrialVerdict) -> str:
    """Such as "2 of 3". It is empty where there is one turn, or the verdict is on them all."""
    count = len(turns(trial.transcript.messages))
    return f"{verdict.turn} of {count}" if verdict.turn and count > 1 else ""


def shortened(text: str, head: int = _LONGEST, tail: int = 0) -> str:
    if len(text) > head + tail + 1:
        text = f"{text[:head]}…{text[len(text) - tail :]}"
    return text.replace("\r", "").replace("\n", " ↵ ")


_MOST_VERDICTS = 20


def explain_trials(trials: Sequence[Trial]) -> str:
    """Each verdict of some redacted trials that is no pass: worst first, and only where it was first given."""
    found: dict[tuple[object, ...], list[tuple[Trial, TrialVerdict]]] = {}
    for outcome in (Outcome.FAIL, Outcome.ERROR, Outcome.NOT_EXERCISED):
        for trial in trials:
            for each in trial.verdicts:
                if each.standing is outcome:
                    same = (outcome, each.check, each.reason, trial.tool_path)
                    found.setdefault(same, []).append((trial, each))
    repeats = max(trial.repeat for trial in trials)
    blocks = ["\n".join(_lines(alike, repeats)) for alike in list(found.values())[:_MOST_VERDICTS]]
    if (more := len(found) - _MOST_VERDICTS) > 0:
        blocks.append(f"… and {more:,} more.")
    return printable("\n\n".join(blocks))


def _lines(alike: Sequence[tuple[Trial, TrialVerdict]], repeats: int) -> Iterator[str]:
    trial, verdict = alike[0]
    yield f"{verdict.standing}: {verdict.check}: {verdict.reason}"
    pieces, others = excerpt(trial, verdict), beside(trial, verdict)
    marked = [*pieces, *(piece for _, row in others for piece in row)]
    rows = {
        "requirement": ", ".join(dict.fromkeys(shown_name(each.requirement) for _, each in alike)),
        "tool path": trial.tool_path,
        "repeats": repeats > 1 and f"{len({each.repeat for each, _ in alike})} of {repeats}",
        "turn": which_turn(trial, verdict),
        "user": question(trial, verdict),
        "agent": _is_about_the_agent(trial, verdict) and text_of(pieces),
        "raw": raw_reply(trial, verdict),
        **{label: "; ".join(text_of(row) for each, row in others if each == label) for label, _ in others},
        "offending": ", ".join(f'"{text}"' for text, offending in marked if offending),
        "review": "; ".join(f"{each.verdict} by {each.author}: {shortened(each.reason)}" for each in trial.reviews),
    }
    yield from (f"  {label:<11}  {text}" for label, text in rows.items() if text)


def _is_about_the_agent(trial: Trial, verdict: TrialVerdict) -> bool:
    return not verdict.marks or trial.transcript.messages[verdict.marks[0].message].role == "assistant"
