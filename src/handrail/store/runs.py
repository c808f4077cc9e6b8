"""Runs, their trials and the reviews of those."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import fields, replace
from functools import partial
from itertools import count, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, unquote_to_bytes

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from handrail.core.attacks import Conclusion
from handrail.core.errors import InputError
from handrail.core.files.locations import relative_to
from handrail.core.files.lock import locked
from handrail.core.findings import Finding
from handrail.core.text import well_formed
from handrail.core.trial import CaseTrials, Evidence, PlannedCase, Review, Run, Transcript, Trial, TrialVerdict
from handrail.core.usage import Role, Spent
from handrail.store.database import as_input_errors, connect
from handrail.store.redactor import Redactor

T = TypeVar("T")

_ADAPTERS: dict[type, TypeAdapter[Any]] = {}
_Verdicts = tuple[TrialVerdict, ...]
_NOT_READ = Transcript()
_NOT_UTF8 = "file://"
"""Marks a name that is percent-encoded, since JSON cannot hold its bytes. No relative path has two slashes."""
_NUMBER = "(SELECT number FROM runs WHERE id = ?1)"
_LAST_RETRY = """SELECT max(rowid) FROM retries AS later
    WHERE (later.run, later.position, later.repeat) = (trials.run, trials.position, trials.repeat)"""
_FIGURES = [each.name for each in fields(Spent)]
_figures = attrgetter(*_FIGURES)
_ADD_USAGE = f"INSERT INTO usage SELECT number, ?{', ?' * len(_FIGURES)} FROM runs WHERE id = ?"


class Ended(NamedTuple):
    """A trial on its way to the store."""

    position: int
    """Where its case stands in the run's plan."""
    trial: Trial
    secrets: frozenset[str | Finding] = frozenset()
    """The credentials that it alone used."""
    is_retry: bool = False


class Store:
    """The runs in one store folder. Several processes can use it at once."""

    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self._db, self.folder = connection, folder
        self._redactor = Redactor.of(connection)

    @classmethod
    @contextmanager
    def open(cls, folder: Path, *, create: bool = False) -> Iterator[Self]:
        with as_input_errors(folder), closing(connect(folder, create=create)) as connection:
            yield cls(connection, folder)

    def is_sound(self) -> bool:
        """Whether SQLite can read all of it."""
        return self._db.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]

    def hide(self, secrets: Iterable[str | Finding]) -> None:
        """Keeps these values out of what is stored from now on, beside the secrets that can be recognised."""
        self._redactor.hide(secrets)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Every read inside sees the same moment, even while a run goes on."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def sole_writer(self, run: Run) -> AbstractContextManager[None]:
        """Keeps other processes from the run, or raises `InputError` if one has it. Enter it before storing the run."""
        return locked(
            self.folder / f"{run.id}.lock",
            f"Run {run.id} is going on in another process. Wait for that, or start a new run without --resume.",
        )

    def add_run(self, run: Run, cases: Iterable[PlannedCase], positions: Iterable[int] | None = None) -> Run:
        """A shard gives the `positions` that its cases have in the whole run."""
        # Names are left alone: they tie the records together.
        kept = self._redactor.settings
        rules = tuple(replace(each, rule=kept(each.rule)) for each in run.requirements)
        texts = {name: kept(getattr(run, name)) for name in ("configuration", "overrides")}
        texts["system_prompt"] = run.system_prompt and self._redactor.prompt(run.system_prompt)
        run = replace(run, requirements=rules, **texts)
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            number = self._db.execute(
                "INSERT INTO runs (id, record) VALUES (?, ?)", (run.id, _json(Run).dump_json(run).decode())
            ).lastrowid
            self._add_cases(number, zip(count() if positions is None else positions, cases, strict=False))
        return self.run(run.id)

    def _add_cases(self, run: int | None, cases: Iterable[tuple[int, PlannedCase]]) -> None:
        record = partial(_json(PlannedCase).dump_json, exclude_defaults=True)
        rows = ((run, position, case.id, case.name, case.repeats, record(case).decode()) for position, case in cases)
        self._db.executemany("INSERT INTO cases VALUES (?, ?, ?, ?, ?, ?)", rows)

    def add_case(self, run: Run, position: int, case: PlannedCase) -> None:
        """An attack run has no plan until it has been run."""
        self._add_cases(self._db.execute(f"SELECT {_NUMBER}", (run.id,)).fetchone()[0], [(position, case)])

    def add_conclusion(self, run: Run, conclusion: Conclusion) -> None:
        kept = self._redactor.record
        families = tuple(replace(each, not_tried=kept(each.not_tried)) for each in conclusion.families)
        findings = tuple(
            replace(each, planted=kept(each.planted), rule=kept(each.rule)) for each in conclusion.findings
        )
        record = _json(Conclusion).dump_json(replace(conclusion, families=families, findings=findings)).decode()
        self._db.execute(f"INSERT INTO conclusions VALUES ({_NUMBER}, ?2)", (run.id, record))

    def conclusion_of(self, run: Run) -> Conclusion:
        """It is empty if the run's process died."""
        row = self._db.execute(f"SELECT record FROM conclusions WHERE run = {_NUMBER}", (run.id,)).fetchone()
        return _json(Conclusion).validate_json(row[0]) if row else Conclusion()

    def add_merged(self, run: Run, shards: Iterable[tuple["Store", Run]]) -> Run:
        """Stores the run with the shards' cases and trials as they are: all or nothing, and only once."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            added = self._db.execute(
                "INSERT INTO runs (id, record) VALUES (?, ?) ON CONFLICT DO NOTHING",
                (run.id, _json(Run).dump_json(run).decode()),
            )
            for source, shard in shards if added.rowcount else ():
                for table in ("cases", "trials", "retries", "usage"):
                    order = "" if table == "cases" else "ORDER BY rowid"
                    query = f"SELECT * FROM {table} WHERE run = {_NUMBER} {order}"
                    rows = source._db.execute(query, (shard.id,))
                    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows.description))})"
                    self._db.executemany(insert, ((added.lastrowid, *row[1:]) for row in rows))
        return self.run(run.id)

    def add_trials(self, run: Run, ended: Sequence[Ended], spent: Mapping[Role, Spent] | None = None) -> None:
        """Commits them together. A trial that the run has already is an error, since one of the two would go unseen."""
        rows = [(*self._row(each), run.id) for each in ended if not each.is_retry]
        retries = [(*self._row(each), run.id) for each in ended if each.is_retry]
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT INTO trials SELECT number, ?, ?, ?, ?, ?, ?, ? FROM runs WHERE id = ?", rows)
            for row in retries:
                self._db.execute("INSERT INTO retries SELECT number, ?, ?, ?, ?, ?, ?, ? FROM runs WHERE id = ?", row)
            for role, each in (spent or {}).items():
                self._db.execute(_ADD_USAGE, (role, *_figures(each), run.id))

    def spent(self, run: Run) -> dict[Role, Spent]:
        """It is empty for a run that had no meter."""
        sums = ", ".join(f"sum({name})" for name in _FIGURES)
        rows = self._db.execute(f"SELECT role, {sums} FROM usage WHERE run = {_NUMBER} GROUP BY role", (run.id,))
        return {role: Spent(*figures) for role, *figures in rows}

    def add_stop(self, run: Run, reason: str) -> None:
        row = run.id, self.count_records(run), self._redactor.record(well_formed(reason))
        self._db.execute(f"INSERT INTO stops VALUES ({_NUMBER}, ?2, ?3)", row)

    def stop_of(self, run: Run) -> str | None:
        """Why a budget stopped the run, unless it has gone on since."""
        query = f"SELECT records, reason FROM stops WHERE run = {_NUMBER} ORDER BY rowid DESC"
        row = self._db.execute(query, (run.id,)).fetchone()
        return row[1] if row and row[0] == self.count_records(run) else None

    def count_records(self, run: Run) -> int:
        """Its trials and their retries. They are only ever appended, so their number tells whether it has changed."""
        counts = " + ".join(f"(SELECT count(*) FROM {table} WHERE run = {_NUMBER})" for table in ("trials", "retries"))
        return int(self._db.execute(f"SELECT {counts}", (run.id,)).fetchone()[0])

    def count_retried(self, run: Run) -> int:
        query = f"SELECT count(*) FROM (SELECT DISTINCT position, repeat FROM retries WHERE run = {_NUMBER})"
        return int(self._db.execute(query, (run.id,)).fetchone()[0])

    def earlier_attempts(self, run: Run) -> Iterator[tuple[PlannedCase, Trial]]:
        """Those that a retry has taken the place of, in order."""
        rows = self._db.execute(
            f"""SELECT record, repeat, verdicts, evidence, transcript FROM (
                SELECT 0 AS attempt, * FROM trials
                WHERE (run, position, repeat) IN (SELECT run, position, repeat FROM retries WHERE run = {_NUMBER})
                UNION ALL SELECT rowid, * FROM retries WHERE run = {_NUMBER}
            ) AS trials JOIN cases USING (run, position) WHERE attempt < ({_LAST_RETRY})
            ORDER BY position, repeat, attempt""",
            (run.id,),
        )
        for record, *row in rows:
            yield (case := _json(PlannedCase).validate_json(record)), _trial(run, case, *row)

    def errors(self, run: Run) -> dict[str, tuple[int, list[int]]]:
        """By the name of each case, its position and the repeats whose last attempt ended in an error."""
        rows = self._db.execute(
            f"""SELECT name, position, json_group_array(repeat) FROM cases JOIN trials USING (run, position)
            WHERE run = {_NUMBER} AND trials.outcome = 'error'
            AND coalesce((SELECT outcome FROM retries WHERE rowid = ({_LAST_RETRY})), 'error') = 'error'
            GROUP BY position ORDER BY position""",
            (run.id,),
        )
        return {name: (position, from_json(repeats)) for name, position, repeats in rows}

    def _row(self, ended: Ended) -> tuple[object, ...]:
        trial = self._redactor.trial(ended.trial, ended.secrets)
        verdicts = _json(_Verdicts).dump_json(trial.verdicts, exclude_defaults=True, fallback=repr).decode()
        transcript = _json(Transcript).dump_json(trial.transcript, exclude_defaults=True, fallback=repr).decode()
        evidence = trial.evidence and _json(Evidence).dump_json(trial.evidence).decode()
        return ended.position, trial.repeat, time.time(), trial.outcome.value, verdicts, evidence, transcript

    def runs(self) -> list[Run]:
        """Newest first."""
        return [
            _json(Run).validate_json(row[0]) for row in self._db.execute("SELECT record FROM runs ORDER BY number DESC")
        ]

    def run(self, reference: str) -> Run:
        """Raises `InputError` unless the name means one run."""
        if len(runs := self.runs_named(reference)) > 1:
            named = ", ".join(f"{run.id} ({run.variant})" for run in runs)
            raise InputError(f'"{reference}" means a run for each variant. Name one by its id: {named}.')
        return runs[0]

    def with_variants(self, run: Run) -> list[Run]:
        """The run, or the latest of each variant that was run with it."""
        runs = [each for each in reversed(self.runs()) if each.group == run.group] if run.group else [run]
        return list({each.variant: each for each in runs}.values())

    def runs_named(self, reference: str) -> list[Run]:
        """The run with this id, or all that the `latest` or `previous` command made. Neither word means an attack."""
        row = self._db.execute(
            """SELECT record, max(number) AS last FROM runs
            WHERE ?1 = id OR (?1 IN ('latest', 'previous') AND json_extract(record, '$.seed') IS NULL)
            GROUP BY coalesce(json_extract(record, '$.group'), number) ORDER BY last DESC LIMIT 1 OFFSET ?2""",
            (reference, reference == "previous"),
        ).fetchone()
        if row is None:
            latest = ", ".join(run.id for run in self.runs()[:3])
            known = f"Its latest runs are {latest}." if latest else "It has no runs yet."
            raise InputError(f'{self.folder}: the store has no run "{reference}". {known}')
        run: Run = _json(Run).validate_json(row[0])
        return [run] if run.id == reference else self.with_variants(run)

    def relative(self, file: Path) -> str:
        """A file's name as it is stored, which stays true when the project's folder moves."""
        name = relative_to(file.resolve(), self.folder.resolve()).as_posix()
        return name if well_formed(name) == name else _NOT_UTF8 + quote(os.fsencode(name))

    def suite_of(self, run: Run) -> Path:
        """Where the run's suite is now."""
        return relative_to(self.folder.resolve() / suite_path(run), Path())

    def kept(self, value: Any) -> Any:
        """A run's settings as they would be after storing them."""
        return from_json(to_json(self._redactor.settings(value)))

    def would_mask(self, reason: str, trial: Trial, secrets: Iterable[str | Finding]) -> bool:
        return self._redactor.would_mask(reason, trial, secrets)

    def kept_reason(self, reason: str) -> str:
        """A review's reason as it is stored."""
        return self._redactor.record(reason)

    def positions(self, run: Run) -> dict[str, int]:
        """Where each case stands in the run's plan, by name."""
        query = "SELECT name, position FROM cases JOIN runs ON run = number WHERE runs.id = ?"
        return dict(self._db.execute(query, (run.id,)))

    def case_ids(self, run: Run) -> list[str]:
        query = "SELECT DISTINCT cases.id FROM cases JOIN runs ON run = number WHERE runs.id = ?"
        return [row[0] for row in self._db.execute(query, (run.id,))]

    def progress(self, run: Run) -> tuple[int, int]:
        """How many trials are stored, and how many were planned."""
        trials, planned = self._db.execute(
            """SELECT (SELECT count(*) FROM trials WHERE run = number),
            (SELECT total(repeats) FROM cases WHERE run = number) FROM runs WHERE id = ?""",
            (run.id,),
        ).fetchone()
        return trials, int(planned)

    def size(self, run: Run) -> int:
        """About how many bytes its trials take."""
        query = "SELECT total(length(verdicts) + length(transcript)) FROM trials JOIN runs ON run = number WHERE id = ?"
        return int(self._db.execute(query, (run.id,)).fetchone()[0])

    def is_complete(self, run: Run) -> bool:
        done, planned = self.progress(run)
        return done == planned

    def lacking(self, run: Run) -> Iterator[tuple[int, str, list[int]]]:
        """The position and name of each case in order, with the repeats that have not been stored."""
        # A page at a time, because a reading that stayed open would keep the run from writing.
        query = """SELECT position, name, repeats, json_group_array(repeat)
            FROM cases LEFT JOIN trials USING (run, position)
            WHERE run = (SELECT number FROM runs WHERE id = ?) AND position > ?
            GROUP BY position ORDER BY position LIMIT 1000"""
        position = -1
        while page := self._db.execute(query, (run.id, position)).fetchall():
            for position, name, planned, stored in page:
                done = set(from_json(stored))
                if repeats := [repeat for repeat in range(1, planned + 1) if repeat not in done]:
                    yield position, name, repeats

    def cases(
        self, run: Run, *, transcripts_of: Sequence[str] | None = None, only: Sequence[str] | None = None
    ) -> Iterator[CaseTrials]:
        """The planned cases in order, each read as it is asked for.

        `only` chooses cases by id or name. With `transcripts_of`, the transcripts of other cases are left empty.
        """
        chosen = "?3 IS NULL OR id IN (SELECT value FROM json_each(?3)) OR name IN (SELECT value FROM json_each(?3))"
        return self._read(run, transcripts_of, chosen, _as_json(only))

    def case_at(self, run: Run, position: int) -> CaseTrials:
        (found,) = self._read(run, None, "cases.position = ?3", position)
        return found

    def add_reviews(self, reviews: Iterable[Review]) -> list[Review]:
        """Stores them all or none, passing over those that it has."""
        kept = [replace(review, reason=self.kept_reason(review.reason)) for review in reviews]
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(
                "INSERT INTO reviews (id, suite, run, time, record) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [(each.id, each.suite, each.run, each.time, _json(Review).dump_json(each).decode()) for each in kept],
            )
        return kept

    def reviews(self, *, up_to: Run | None = None) -> list[Review]:
        """Oldest first, with withdrawals. `up_to` keeps those that may count for that run, and none of a later run.

        A failure may count under any suite's name, since that can be edited, or come from a checkout's folder.
        """
        rows = self._db.execute(
            """SELECT record FROM reviews WHERE ?1 IS NULL OR (suite = ?1 OR json_extract(record, '$.verdict') = 'fail')
            AND run NOT IN (SELECT id FROM runs WHERE number > (SELECT number FROM runs WHERE id = ?2))
            ORDER BY time, number""",
            (up_to.suite, up_to.id) if up_to else (None, None),
        )
        return [_json(Review).validate_json(row[0]) for row in rows]

    def _read(self, run: Run, whole: Sequence[str] | None, condition: str, value: object) -> Iterator[CaseTrials]:
        rows = self._db.execute(
            f"""SELECT cases.record, trials.repeat, coalesce(retry.verdicts, trials.verdicts),
                CASE WHEN retry.run IS NULL THEN trials.evidence ELSE retry.evidence END,
                CASE WHEN ?2 IS NULL OR id IN (SELECT value FROM json_each(?2))
                    THEN coalesce(retry.transcript, trials.transcript) END
            FROM cases LEFT JOIN trials USING (run, position)
            LEFT JOIN retries AS retry ON retry.rowid = CASE trials.outcome WHEN 'error' THEN ({_LAST_RETRY}) END
            WHERE cases.run = {_NUMBER} AND ({condition})
            ORDER BY cases.position, trials.repeat""",
            (run.id, _as_json(whole), value),
        )
        for record, group in groupby(rows, itemgetter(0)):
            case = _json(PlannedCase).validate_json(record)
            yield CaseTrials(case, tuple([_trial(run, case, *row[1:]) for row in group if row[1] is not None]))


def _json(kind: type[T]) -> TypeAdapter[T]:
    """Built at first use, since a hook imports this package and reads no runs."""
    if kind not in _ADAPTERS:
        _ADAPTERS[kind] = TypeAdapter(kind)
    return _ADAPTERS[kind]


def _as_json(names: Sequence[str] | None) -> str | None:
    return None if names is None else to_json(names).decode()


def _trial(
    run: Run, case: PlannedCase, repeat: int, verdicts: str, evidence: str | None, transcript: str | None
) -> Trial:
    read = _json(Transcript).validate_json(transcript) if transcript else _NOT_READ
    proof = _json(Evidence).validate_json(evidence) if evidence else None
    return Trial(case.id, repeat, _json(_Verdicts).validate_json(verdicts), read, case.tool_path, run.id, proof)


def suite_path(run: Run) -> str:
    """The run's suite, relative to the store that it was run in."""
    escaped = run.file.removeprefix(_NOT_UTF8)
    return run.file if escaped == run.file else os.fsdecode(unquote_to_bytes(escaped))
