"""`handrail replay` on a terminal."""

from rich.console import Console
from rich.table import Table

from handrail.core.printable import printable
from handrail.core.wording import counted, listing
from handrail.release.replay import Objection, Replay
from handrail.report.terminal import plain, print_trimmed


def objection_line(objection: Objection) -> str:
    """It starts with the place, so that an editor can jump to it."""
    parts = [objection.turn and f"turn {objection.turn}", objection.stage, objection.tool]
    where = f"{', '.join(part for part in parts if part)}: " if any(parts) else ""
    reason = " ".join(objection.reason.split())
    return printable(f"{objection.place}: {where}{objection.rule} ({objection.action}): {reason}")


def show_replay(replay: Replay, console: Console) -> None:
    if replay.objections:
        table = Table("Rule", "Action", box=None, pad_edge=False, header_style="dim")
        table.add_column("Times", justify="right")
        table.add_column("Conversations", justify="right")
        for (rule, action), count in replay.objections.most_common():
            table.add_row(plain(rule), action, f"{count:,}", f"{replay.touched[rule, action]:,}")
        console.print()
        print_trimmed(table, console)
    sentences = [
        f"The policy would have stopped {replay.stopped:,} of {counted(replay.conversations, 'conversation')}."
    ]
    if replay.unknown:
        sentences.append(f"{replay.unknown:,} more could not be checked in full.")
    if replay.idle:
        sentences.append(f"The log holds nothing for {listing(replay.idle)} to look at.")
    print_trimmed(plain("\n" + " ".join(sentences)), console)
