"""Joining the shards of a run into one ordinary run."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handrail.core.errors import InputError, near
from handrail.core.identity import differences, fingerprint
from handrail.core.text import counted, listing
from handrail.core.trial import Run, Shard
from handrail.store import Store
from handrail.store.artifacts import open_copy, stores_in
from handrail.store.runs import suite_path


@dataclass(frozen=True, slots=True)
class StoredShard:
    """A shard's run, and where it was found."""

    file: Path
    store: Store
    run: Run
    shard: Shard
    is_last: bool
    """No later shard of the suite was run in its store."""

    @property
    def whole(self) -> dict[str, Any]:
        """What all the shards of one run agree in."""
        return {
            "the number of shards": self.shard.of,
            "--build": self.shard.build,
            "--baseline": self.run.baseline,
            **self.run.configuration,
            "the cases chosen": (self.shard.selection, self.run.unselected),
            "the number of trials": self.shard.trials,
        }

    def __str__(self) -> str:
        of = f" of {self.run.variant}" if self.run.variant else ""
        return f"shard {self.shard}{of} (run {self.run.id} in {self.file.parent})"


def merge_shards(paths: Sequence[Path], into: Path, suite: str | None = None) -> tuple[list[Run], list[str]]:
    """The joined run of each variant, and a line for each shard. Unless they make whole runs, nothing is stored."""
    with ExitStack() as opened:
        found = _of_suite([stored for path in paths for stored in _shards_in(path, opened)], suite)
        names = dict.fromkeys(stored.run.variant for stored in reversed(found))
        variants = [_one_of_each([stored for stored in found if stored.run.variant == name]) for name in names]
        _validate_same_build([shards[0] for shards in variants])
        for shards in variants:
            _validate_count(shards)
        used = [stored for shards in variants for stored in shards]
        group = fingerprint([stored.run.id for stored in used])
        with Store.open(into, create=True) as store:
            # Before the run, so that it is never there without them.
            store.add_reviews(review for stored in used for review in stored.store.reviews(up_to=stored.run))
            runs = [
                store.add_merged(_joined(shards, store, group), [(stored.store, stored.run) for stored in shards])
                for shards in variants
            ]
        return runs, [str(stored) for stored in used]


def _shards_in(path: Path, opened: ExitStack) -> list[StoredShard]:
    shards = [stored for file in stores_in(path) for stored in _latest(file, opened.enter_context(open_copy(file)))]
    if not shards:
        raise InputError(
            f"{path}: no run in it is a shard. Use `handrail run --shard I/N`, and copy the store's whole folder."
        )
    return shards


def _latest(file: Path, store: Store) -> Iterator[StoredShard]:
    """Of each suite or variant, the last shard that was run, and the last run of each shard that fits it."""
    last: dict[str, StoredShard] = {}
    seen = set()
    for run in store.runs():
        if run.shard:
            stored = StoredShard(file, store, run, run.shard, is_last=run.title not in last)
            if stored.whole == last.setdefault(run.title, stored).whole and (run.title, run.shard.number) not in seen:
                seen.add((run.title, run.shard.number))
                yield stored


def _of_suite(shards: list[StoredShard], suite: str | None) -> list[StoredShard]:
    suites = sorted({stored.run.suite for stored in shards})
    if suite is None and suites[1:]:
        raise InputError(f"The stores have shards of several suites: {listing(suites)}. Merge each with --suite NAME.")
    if suite is not None and suite not in suites:
        raise InputError(f'--suite: the stores have no shard of "{suite}".{near(suite, suites)}')
    return [stored for stored in shards if suite in (None, stored.run.suite)]


def _one_of_each(shards: list[StoredShard]) -> list[StoredShard]:
    newest = max(shards, key=lambda stored: stored.run.started)
    for stored in shards:
        if changed := differences(newest.whole, stored.whole):
            raise _refusal([f"{stored} and {newest} differ in: {', '.join(changed)}"])
    by_number: dict[int, list[StoredShard]] = {number: [] for number in range(1, newest.shard.of + 1)}
    for stored in shards:
        by_number[stored.shard.number].append(stored)
    candidates = [_without_cached(each) for each in by_number.values() if each]
    problems = [problem for each in candidates if (problem := _problem_with(*each))]
    if missing := [f"{number}/{newest.shard.of}" for number, each in by_number.items() if not each]:
        names = listing(missing, 8) + (f" of {newest.run.variant}" if newest.run.variant else "")
        problems.insert(0, f"shards {names} are missing" if missing[1:] else f"shard {names} is missing")
    if problems:
        raise _refusal(problems)
    return [stored for (stored,) in candidates]


def _without_cached(candidates: list[StoredShard]) -> list[StoredShard]:
    """A job's own shard is the last in its store. Another job's may lie under it, left there by a cache."""
    own = {stored.run.id for stored in candidates if stored.is_last}
    return [stored for stored in candidates if stored.run.id in own] or candidates


def _problem_with(stored: StoredShard, *candidates: StoredShard) -> str | None:
    if candidates:
        locations = listing([f"as run {each.run.id} in {each.file.parent}" for each in (stored, *candidates)])
        return f"shard {stored.shard} is given twice: {locations}"
    done, planned = stored.store.progress(stored.run)
    if done < planned:
        return (
            f"{stored} is unfinished, with {done:,} of {counted(planned, 'trial')}."
            " Finish it with --resume, and copy the store's whole folder"
        )
    return None


def _validate_same_build(variants: Sequence[StoredShard]) -> None:
    """A cached store may hold a variant that the suite no longer has, or a run from before it had any.

    Where no job of this build got as far as to start its shard, all of them are an earlier build's.
    """
    first = variants[0]
    if (name := first.shard.build_variable) and (now := os.environ.get(name)) and now != first.shard.build:
        remedy = "To merge in another pipeline, run the shards with --build"
        raise _refusal([f"{first} is of build {first.shard.build}, and {name} is now {now}. {remedy}"])
    for other in variants[1:]:
        if other.shard.build != first.shard.build or None in (first.run.variant, other.run.variant):
            raise _refusal([f"{other} and {first} are not variants of one build"])


def _validate_count(shards: Sequence[StoredShard]) -> None:
    """Shards can agree on the totals, and still differ in which cases are repeated how often."""
    trials = Counter[str]()
    for stored in shards:
        for each in stored.store.cases(stored.run, transcripts_of=()):
            trials.update(dict.fromkeys(each.case.requirements, each.case.repeats))
    if trials != shards[0].shard.trials:
        raise _refusal(["the shards differ in: the number of trials of some cases"])


def _refusal(problems: Sequence[str]) -> InputError:
    return InputError("\n  ".join(["There is no decision, because the shards do not make one run:", *problems]))


def _joined(shards: Sequence[StoredShard], store: Store, group: str) -> Run:
    first, ids = shards[0].run, tuple(stored.run.id for stored in shards)
    return replace(
        first,
        # The same shards give the same id, so that merging them again adds nothing.
        id=f"{max(ids).rpartition('-')[0]}-{fingerprint(ids)[:8]}",
        started=min(stored.run.started for stored in shards),
        file=_suite_file(shards, store),
        left_out=first.unselected,
        shard=None,
        merged_from=ids,
        group=first.variant and group,
    )


def _suite_file(shards: Sequence[StoredShard], store: Store) -> str:
    """Each shard names it from its own store, which may have stayed in place, or been moved here."""
    folders = [(folder, stored) for stored in shards for folder in (store.folder, stored.file.parent)]
    files = (folder / suite_path(stored.run) for folder, stored in folders)
    return next((store.relative(file) for file in files if file.is_file()), shards[0].run.file)
