"""Finding the results that a user names: a stored run or a file, and with variants, all that were run together."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from handrail.core.errors import InputError
from handrail.core.text import listing
from handrail.results.baseline import BaselineOutcomes
from handrail.results.reports.formats import ReportFiles
from handrail.results.results_file import ResultsFile, SideBySide
from handrail.results.runs import Results
from handrail.results.variants import Variants, results_of
from handrail.store import Store

T = TypeVar("T")

_RUN = r"latest|previous|\d{8}-\d{6}-\w+"


@contextmanager
def open_results(reference: str | Path, store_folder: Path) -> Iterator[Results | Variants]:
    """A run's id, `latest` or `previous`, or else a `results.json` or its folder."""
    if isinstance(reference, str) and re.fullmatch(_RUN, reference):
        with Store.open(store_folder) as store, store.snapshot():
            yield stored_results(store, reference)
    elif not str(reference).strip():
        raise InputError("The name of the results is empty. Is the variable that should give it set?")
    elif (path := Path(reference)).exists():
        yield _read(path / "results.json" if path.is_dir() else path)
    else:
        raise InputError(f"{reference}: there is no such file, and it is not a run's id, latest or previous.")


def stored_results(store: Store, reference: str) -> Results | Variants:
    """An id names one run. `latest` and `previous` name all that one command made."""
    runs = store.runs_named(reference)
    return Results(store, runs[0]) if reference == runs[0].id else results_of(store, runs)


def _read(file: Path) -> Results | Variants:
    try:
        return ResultsFile(file)
    except SideBySide as index:
        runs = index.runs
    variants = [ResultsFile(file.parent / name / "results.json") for name in runs]
    for each, (name, run) in zip(variants, runs.items(), strict=True):
        if (each.run.variant, each.run.id) != (name, run):
            raise InputError(f"{each.path}: it is of another run than the one that {file} names, {run}.")
    return Variants(variants)


def by_variant(results: Results | Variants) -> dict[str | None, Results]:
    """One run alone stands under None, even if it is of a variant."""
    if isinstance(results, Variants):
        return {each.run.variant: each for each in results.each.values()}
    return {None: results}


def read_baselines(
    reference: str | Path | None, store_folder: Path, to_clear: ReportFiles | None, variants: Sequence[str]
) -> dict[str | None, BaselineOutcomes]:
    """By variant. The reports are cleared however this ends, and only then, since the baseline may be among them."""
    try:
        if reference is None:
            return {}
        with open_results(reference, store_folder) as results:
            return {name: BaselineOutcomes.of(each) for name, each in by_variant(results).items()}
    finally:
        if to_clear:
            to_clear.clear(variants)


def counterpart(earlier: Mapping[str | None, T], variant: str | None) -> T:
    """A variant is held to the earlier one of its name. One run alone serves for every variant."""
    if None in earlier or variant in earlier:
        return earlier[None if None in earlier else variant]
    lacking = f'but no variant "{variant}"' if variant else "and these have none"
    raise InputError(
        f"The earlier results have the variants {listing([str(name) for name in earlier])}, {lacking}."
        " Name the run or the results.json of one of them."
    )
