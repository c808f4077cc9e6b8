"""The end of a pytest session: each suite's reports and release decision."""

from collections.abc import Mapping
from pathlib import Path

import pytest

from handrail.core.printable import printable
from handrail.core.problems import InputError
from handrail.release import Readiness, summarize
from handrail.report.terminal import COLOURS
from handrail.results import Results
from handrail.store import Store
from handrail.testing.options import report_files, store_folder, worded


def conclude(config: pytest.Config, runs: Mapping[str, str]) -> tuple[list[tuple[str, str]], bool]:
    """Writes the reports. Gives the lines to show, each with any colour, and whether pytest may exit with 0."""
    lines, holds = [], True
    for file, run in sorted(runs.items()):
        if not run:
            lines.append((f"NOT RUN  {printable(file)}", "red"))
            holds = False
            continue
        try:
            with Store.open(store_folder(config)) as store, store.snapshot():
                results = Results(store, store.run(run))
                decision = results.release.decision
                lines.append((f"{decision.upper()}  {printable(results.run.suite)}  run {run}", COLOURS[decision]))
                lines += [(f"  {printable(sentence)}", "") for sentence in summarize(results.release)]
                holds &= _may_succeed(results)
                if written := report_files(config, Path(file)).write(results):
                    lines.append((f"  Wrote {', '.join(each.name for each in written)} in {written[0].parent}", ""))
        except InputError as error:
            lines.append((worded(error), "red"))
            holds = False
    return lines, holds


def _may_succeed(results: Results) -> bool:
    """Whoever selects some cases asks about those alone. Of a whole suite, only `ship` will do."""
    decision = results.release.decision
    return decision is Readiness.SHIP or (decision is Readiness.INCONCLUSIVE and bool(results.run.left_out))
