from typing import Annotated, Literal

import typer

from handrail.cli.options import DEFAULT_STORE, Author, CaseId, Repeat, RunName, StoreFolder
from handrail.core.printable import printable
from handrail.core.problems import InputError
from handrail.core.wording import counted


def review(
    run: RunName,
    case: CaseId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is stored with the review.")],
    verdict: Annotated[Literal["pass", "fail"] | None, typer.Option(help="Your verdict.")] = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take back the reviews instead.")] = False,
    repeat: Repeat = None,
    check: Annotated[str | None, typer.Option(metavar="LABEL", help="Only this check, not the whole trial.")] = None,
    tool_path: Annotated[str | None, typer.Option(metavar="NAME", help="Which tool path of the case.")] = None,
    author: Author = None,
    store_folder: StoreFolder = DEFAULT_STORE,
) -> None:
    """Overrule or confirm a trial, or one of its verdicts."""
    from handrail.core.verdict import Outcome
    from handrail.results import Chosen, Results, add_review, withdraw_reviews
    from handrail.store import Store

    if withdraw == bool(verdict):
        raise InputError("Give either --verdict or --withdraw.")
    with Store.open(store_folder) as store:
        chosen = Chosen(store.run(run), case, repeat, check, tool_path)
        if withdraw:
            done = f"Withdrew {counted(len(withdraw_reviews(store, chosen, reason, author)), 'review')}"
        else:
            added = add_review(store, chosen, Outcome.PASS if verdict == "pass" else Outcome.FAIL, reason, author)
            done = f"Recorded {verdict} for {counted(len(added), 'trial')}"
        decision = Results(store, chosen.run).release.decision
    print(printable(f"{done} of case {case}. The decision of run {chosen.run.id} is now {decision}."))
