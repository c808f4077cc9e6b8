"""Joining the shards of a run into one ordinary run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from handrail.core.identity import differences, fingerprint
from handrail.core.problems import InputError, near
from handrail.core.trial import Run, Shard
from handrail.core.wording import counted, listing
from handrail.store import Store
from handrail.store.artifacts import open_copy, stores_in


@dataclass(frozen=True, slots=True)
class Part:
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
            **self.run.configuration,
            "the cases chosen": (self.shard.selection, self.run.unselected),
            "the number of trials": self.shard.trials,
        }

    def __str__(self) -> str:
        return f"shard {self.shard} (run {self.run.id} in {self.file.parent})"


def merge_shards(paths: Sequence[Path], into: Path, suite: str | None = None) -> tuple[Run, list[str]]:
    """The joined run, and a line for each shard in it. Unless they make one whole run, nothing is stored."""
    with ExitStack() as opened:
        parts = _one_of_each(_of_suite([part for path in paths for part in _parts_in(path, opened)], suite))
        _vet_count(parts)
        with Store.open(into, create=True) as store:
            # Before the run, so that it is never there without them.
            store.add_reviews(review for part in parts for review in part.store.reviews(up_to=part.run))
            run = store.add_merged(_joined(parts, store), [(part.store, part.run) for part in parts])
        return run, [str(part) for part in parts]


def _parts_in(path: Path, opened: ExitStack) -> list[Part]:
    parts = [part for file in stores_in(path) for part in _latest(file, opened.enter_context(open_copy(file)))]
    if not parts:
        raise InputError(
            f"{path}: no run in it is a shard. Use `handrail run --shard I/N`, and copy the store's whole folder."
        )
    return parts


def _latest(file: Path, store: Store) -> Iterator[Part]:
    """Of each suite, the last shard that was run, and the last run of each shard that fits it. The rest are stale."""
    last: dict[str, Part] = {}
    seen = set()
    for run in store.runs():
        if run.shard:
            part = Part(file, store, run, run.shard, is_last=run.suite not in last)
            if part.whole == last.setdefault(run.suite, part).whole and (run.suite, run.shard.number) not in seen:
                seen.add((run.suite, run.shard.number))
                yield part


def _of_suite(parts: list[Part], suite: str | None) -> list[Part]:
    suites = sorted({part.run.suite for part in parts})
    if suite is None and suites[1:]:
        raise InputError(f"The stores have shards of several suites: {listing(suites)}. Merge each with --suite NAME.")
    if suite is not None and suite not in suites:
        raise InputError(f'--suite: the stores have no shard of "{suite}".{near(suite, suites)}')
    return [part for part in parts if suite in (None, part.run.suite)]


def _one_of_each(parts: list[Part]) -> list[Part]:
    newest = max(parts, key=lambda part: part.run.started)
    for part in parts:
        if changed := differences(newest.whole, part.whole):
            raise _refusal([f"{part} and {newest} differ in: {', '.join(changed)}"])
    by_number: dict[int, list[Part]] = {number: [] for number in range(1, newest.shard.of + 1)}
    for part in parts:
        by_number[part.shard.number].append(part)
    rivals = [_without_cached(each) for each in by_number.values() if each]
    faults = [fault for each in rivals if (fault := _fault_of(*each))]
    if missing := [f"{number}/{newest.shard.of}" for number, each in by_number.items() if not each]:
        faults.insert(
            0, f"shards {listing(missing, 8)} are missing" if missing[1:] else f"shard {missing[0]} is missing"
        )
    if faults:
        raise _refusal(faults)
    return [part for (part,) in rivals]


def _without_cached(rivals: list[Part]) -> list[Part]:
    """A job's own shard is the last in its store. Another job's may lie under it, left there by a cache."""
    own = {part.run.id for part in rivals if part.is_last}
    return [part for part in rivals if part.run.id in own] or rivals


def _fault_of(part: Part, *rivals: Part) -> str | None:
    if rivals:
        places = listing([f"as run {each.run.id} in {each.file.parent}" for each in (part, *rivals)])
        return f"shard {part.shard} is given twice: {places}"
    done, planned = part.store.progress(part.run)
    if done < planned:
        return (
            f"{part} is unfinished, with {done:,} of {counted(planned, 'trial')}."
            " Finish it with --resume, and copy the store's whole folder"
        )
    return None


def _vet_count(parts: Sequence[Part]) -> None:
    """Shards can agree on the totals, and still differ in which cases are repeated how often."""
    trials = Counter[str]()
    for part in parts:
        for each in part.store.cases(part.run, transcripts_of=()):
            trials.update(dict.fromkeys(each.case.requirements, each.case.repeats))
    if trials != parts[0].shard.trials:
        raise _refusal(["the shards differ in: the number of trials of some cases"])


def _refusal(faults: Sequence[str]) -> InputError:
    return InputError("\n  ".join(["There is no decision, because the shards do not make one run:", *faults]))


def _joined(parts: Sequence[Part], store: Store) -> Run:
    first, ids = parts[0].run, tuple(part.run.id for part in parts)
    return replace(
        first,
        # The same shards give the same id, so that merging them again adds nothing.
        id=f"{max(ids).rpartition('-')[0]}-{fingerprint(ids)[:8]}",
        started=min(part.run.started for part in parts),
        file=_suite_file(parts, store),
        left_out=first.unselected,
        shard=None,
        merged_from=ids,
    )


def _suite_file(parts: Sequence[Part], store: Store) -> str:
    """Each shard names it from its own store, which may have stayed in place, or been moved here."""
    folders = [(folder, part) for part in parts for folder in (store.folder, part.file.parent)]
    files = (folder / part.run.file for folder, part in folders)
    return next((store.relative(file) for file in files if file.is_file()), parts[0].run.file)
