"""Results for Python: plain data that needs no open store, and draws as a table in a notebook."""

import os
from pathlib import Path
from typing import Any, NoReturn

from handrail.core.store_names import DEFAULT_STORE
from handrail.core.text import printable
from handrail.results.lookup import open_results
from handrail.results.reports.html.page import report_templates
from handrail.results.reports.rows import rows_of
from handrail.results.runs import Results
from handrail.results.variants import Variants
from handrail.store import Store


class SuiteResults:
    """What `run`, `arun` and `load_results` give. Since a decision has three values, `bool()` of it raises.

    Attributes:
        decision: "ship", "block" or "inconclusive". With variants, the worst one's.
        summary: Why, in a few sentences.
        run: The run's id. With variants, the first one's.
        usage: Calls, tokens, cost and seconds for the agent, the judges and the simulator, as in `results.json`.
        variants: Each variant's own results, by name.
    """

    def __init__(self, results: Results | Variants) -> None:
        table = results if isinstance(results, Variants) else Variants([results])
        self.decision: str = results.decision.value
        self.summary: str = results.summary
        self.run: str = results.run.id
        self.usage: dict[str, Any] = results.usage.as_json()
        self.variants: dict[str, SuiteResults] = {}
        if isinstance(results, Variants):
            self.variants = {name: SuiteResults(each) for name, each in results.each.items()}
            self._rows: list[dict[str, Any]] = [row for each in self.variants.values() for row in each._rows]
        else:
            self._rows = [row for each in results.cases() for row in rows_of(results.run, each)]
        self._names, self._table = list(table.each), table.rows

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each verdict, with the columns of `results.csv`. `pandas.DataFrame` takes them as they are."""
        return [dict(row) for row in self._rows]

    def __bool__(self) -> NoReturn:
        raise TypeError('A decision has three values. Write `results.decision == "ship"`.')

    def __repr__(self) -> str:
        return printable(f"<{self.decision}, run {self.run}: {self.summary}>")

    def _repr_html_(self) -> str:
        values = {"summary": self.summary, "names": self._names, "rows": self._table}
        return "".join(report_templates().render("notebook.html", **values))


def load_results(
    source: str | os.PathLike[str] = "latest", *, store: str | os.PathLike[str] = DEFAULT_STORE
) -> SuiteResults:
    """The results of an earlier run.

    Args:
        source: A `results.json` or its folder, or a stored run's id, `latest` or `previous`. Those two name all the
            variants that were run together.
        store: Where the run is stored.

    Raises:
        InputError: There is no such run, or the file is no run's results.
    """
    with open_results(source if isinstance(source, str) else Path(source), Path(store)) as results:
        return SuiteResults(results)


def list_runs(*, store: str | os.PathLike[str] = DEFAULT_STORE) -> list[dict[str, Any]]:
    """The runs, newest first, each with `run`, `started`, `suite`, `variant`, `decision`, `passed` and `trials`.

    Args:
        store: Where the runs are stored.
    """
    with Store.open(Path(store)) as opened, opened.snapshot():
        return [_listed(Results(opened, run)) for run in opened.runs()]


def _listed(results: Results) -> dict[str, Any]:
    run, release = results.run, results.release
    about = {"run": run.id, "started": run.started, "suite": run.suite, "variant": run.variant}
    return about | {"decision": release.decision.value, "passed": release.counts.passed, "trials": release.planned}
