"""Storing and reading receipts."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from math import isfinite
from time import sleep
from typing import Any

from handrail.core.errors import InputError
from handrail.core.receipt import Action, CallOutcome, Cause, GuardOutcome, Passes, PermissionOutcome, Receipt, RuleKind
from handrail.core.store_names import DEFAULT_STORE
from handrail.core.text import map_leaves
from handrail.core.verdict import Outcome
from handrail.store import chain
from handrail.store.backend import marks
from handrail.store.chain import Chain as Chain
from handrail.store.passes import PassCounter
from handrail.store.redactor import Redactor
from handrail.store.shared import Address, SharedStore

_LONGEST_TEXT = 4000
_PAGE = 1000
_KINDS = {Receipt: "decision", CallOutcome: "ending", Passes: "passes"}
_ENDED = "json_extract(record, '$.receipt')"


@dataclass(frozen=True, slots=True)
class StoredReceipt:
    number: int
    time: str
    receipt: Receipt
    ending: CallOutcome | None


class Receipts(SharedStore):
    """A store's receipts. Give it to a guard as `receipts=`. Any number of processes can write at once.

    Args:
        folder: The store's folder, or a `postgresql://` URL. The store is made when it is first used.
    """

    _TOPIC = "receipts"

    def __init__(self, folder: Address = DEFAULT_STORE) -> None:
        super().__init__(folder)
        self._counter = PassCounter(self._add_passes)
        self.count_pass = self._counter.count

    def close(self) -> None:
        """Stores the count of the last texts that passed, and closes the connection. The next use opens it again."""
        self._counter.flush()
        super().close()

    def _add_passes(self, counted: list[Passes]) -> None:
        entries = list(map(_entry, counted))
        try:
            with self._transaction() as db:
                for entry in entries:
                    entry(db)
        except InputError:
            if not self.is_remote:
                raise
            for entry in entries:
                self._backend.write_soon(entry)

    def add(self, record: Receipt | CallOutcome) -> int:
        """Appends a record with its secrets masked, and gives its number.

        Args:
            record: A decision, or what came of a call.
        """
        entry = _entry(record)
        with self._transaction() as db:
            return entry(db)

    def add_soon(self, record: Receipt | CallOutcome) -> None:
        """`add` without waiting for PostgreSQL. While that is down, the record waits under `.handrail`.

        Args:
            record: A decision, or what came of a call.
        """
        self._backend.write_soon(_entry(record))

    def number_of(self, call: str) -> int | None:
        """The latest receipt for a caller's own id."""
        with self._transaction(writes=False) as db:
            query = "SELECT max(number) FROM receipts WHERE json_extract(record, '$.call') = ?"
            number: int | None = db.execute(query, (call,)).fetchone()[0]
        return number

    def read(self, last: int | None = None, *, since: datetime | timedelta | None = None) -> Iterator[StoredReceipt]:
        """The decisions that are stored now, oldest first, each with what came of its call. Any number fit in memory.

        Args:
            last: How many of the latest to read. By default, all.
            since: Leaves out those before this time, or those older than this by the store's clock.
        """
        return self._read("time >= ?", (self._start(since),), last)

    def passes(self, since: datetime | timedelta | None = None) -> Iterator[Passes]:
        """The counts of texts on which no guard fired. A guard stores them once a second.

        Args:
            since: As for `read`.
        """
        query = "SELECT number, record FROM receipts WHERE kind = 'passes' AND time >= ? AND number > ?"
        start, after = self._start(since), 0
        while True:
            with self._transaction(writes=False, slow=True) as db:
                rows = db.execute(f"{query} ORDER BY number LIMIT {_PAGE}", (start, after)).fetchall()
            for after, record in rows:
                with self._reading(after):
                    keys = json.loads(record)
                    passes = Passes(
                        **keys | {"guards": _guards_in(keys), "callers": tuple(map(tuple, keys["callers"]))}
                    )
                yield passes
            if len(rows) < _PAGE:
                return

    def _start(self, since: datetime | timedelta | None) -> str:
        if not isinstance(since, timedelta):
            return chain.stamp(since.timestamp() if since else 0)
        with self._transaction(writes=False) as db:
            return chain.stamp(max(db.now - since.total_seconds(), 0))

    @contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError):
            advice = "`handrail receipts --verify` tells whether it was edited."
            raise InputError(f"{self.name}: record {number} cannot be read. {advice}") from None

    def latest_for(self, approval: str, asked: float) -> StoredReceipt | None:
        """The last decision on a request for approval. Only the receipts since it was `asked` are searched."""
        condition = """json_extract(record, '$.approval') = ?
            AND number > coalesce((SELECT number FROM receipts WHERE time < ? ORDER BY number DESC LIMIT 1), 0)"""
        return next(self._read(condition, (approval, chain.stamp(asked)), 1), None)

    def _read(self, condition: str, values: tuple[str, ...], last: int | None) -> Iterator[StoredReceipt]:
        """A page at a time, so that a slow reader keeps no writer waiting."""
        chosen = f"FROM receipts WHERE kind = 'decision' AND {condition}"
        numbers = f"SELECT number {chosen}" + (f" ORDER BY number DESC LIMIT {last:d}" if last else "")
        with self._transaction(writes=False, slow=True) as db:
            first, end = db.execute(f"SELECT min(number), max(number) FROM ({numbers}) AS found", values).fetchone()
        while first:
            with self._transaction(writes=False, slow=True) as db:
                query = f"SELECT number, time, record {chosen} AND number BETWEEN ? AND ? ORDER BY number LIMIT {_PAGE}"
                rows = db.execute(query, (*values, first, end)).fetchall()
                query = f"SELECT {_ENDED}, record FROM receipts WHERE {_ENDED} IN {marks(rows)}"
                endings = {int(number): ending for number, ending in db.execute(query, [row[0] for row in rows])}
            first = rows[-1][0] + 1 if len(rows) == _PAGE else None
            for number, time, record in rows:
                with self._reading(number):
                    receipt = _receipt_in(json.loads(record))
                    ended = CallOutcome(**json.loads(endings[number])) if number in endings else None
                yield StoredReceipt(number, time, receipt, ended)

    def verify(self, head: str | None = None) -> Chain:
        """Finds rows that were edited, or removed other than by pruning.

        Args:
            head: The `head` of an earlier verification, which must still be in the chain.
        """
        with self._transaction(writes=False, slow=True) as db:
            return chain.verify(db, head)

    def _prune(self, seconds: float) -> int:
        with self._transaction(writes=False, slow=True) as db:
            pruner = chain.Pruner(db, seconds)
        while pruner.has_more:
            with self._transaction() as db:
                pruner.remove_some(db)
            if pruner.has_more and not self.is_remote:
                sleep(0.1)  # SQLite's writers do not queue: they look this often whether the lock is free.
        return pruner.removed


def _entry(record: Receipt | CallOutcome | Passes) -> chain.Entry:
    """It is masked before the store is locked. That takes no key."""
    text = json.dumps(map_leaves(_bounded, asdict(Redactor(b"").record(record))))
    return chain.Entry(_KINDS[type(record)], text)


def _receipt_in(keys: dict[str, Any]) -> Receipt:
    if "cause" not in keys:
        keys["cause"], keys["rule_kind"] = _cause_in_format_1(keys)
    ruled = keys.get("permission")
    typed: dict[str, Any] = {
        "decision": Action(keys["decision"]),
        "grants": tuple(map(tuple, keys["grants"])),
        "cause": keys["cause"] and Cause(keys["cause"]),
        "guards": _guards_in(keys),
        "permission": ruled and PermissionOutcome(**ruled | {"action": Action(ruled["action"])}),
        "rule_kind": keys["rule_kind"] and RuleKind(keys["rule_kind"]),
    }
    return Receipt(**keys | typed)


def _guards_in(keys: dict[str, Any]) -> tuple[GuardOutcome, ...]:
    return tuple(GuardOutcome(**each | {"outcome": Outcome(each["outcome"])}) for each in keys.get("guards", ()))


def _cause_in_format_1(keys: dict[str, Any]) -> tuple[Cause | None, RuleKind | None]:
    """A row of format 1 cannot be rewritten without breaking the chain, so its cause is read from its words."""
    rule, reason, is_call = keys["rule"], keys["reason"], keys["stage"] == "tool_call"
    if rule is None:
        return None, None
    if not is_call and reason.startswith("fired: "):  # It does not say whether the guard failed or broke.
        return Cause.GUARD, None
    match rule:
        case "error" if keys["decision"] == "deny":  # A call that broke before its guards ran has no arguments.
            return Cause.ERROR if keys["arguments"] is None else Cause.GUARD_ERROR, None
        case "approval" if reason.startswith(("What it would do changed", "The policy can no longer be read")):
            return Cause.STALE_APPROVAL, None
        case "limits.characters" | "limits" if reason.startswith(("It is too", "It took", "It was", "The response")):
            return Cause.LIMIT, None
        case "pinned definition":
            return Cause.PIN, None
        case "invalid call":
            return Cause.INVALID_CALL, RuleKind.INVALID_CALL
        case "prohibited_actions" | "needs_approval":
            return Cause.PERMISSION, RuleKind.PROJECT
        case "otherwise" | "protected" | "not understood" | "needs no grant":
            return Cause.PERMISSION, RuleKind(rule)
    if listed := re.match(r"(read|write|hosts|commands|tools)\.(?:allow|ask|deny): ", rule):
        return Cause.PERMISSION, RuleKind(listed[1])
    return Cause.GUARD, None


def _bounded(value: Any) -> Any:
    """A whole file may be an argument. Its start and its hash say which it was."""
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        digest = sha256(value.encode(errors="replace")).hexdigest()
        return f"{value[:_LONGEST_TEXT]}… ({len(value):,} characters, sha256 {digest})"
    return finite(value)


def finite(value: Any) -> Any:
    """JSON has no infinity, and a database refuses a record that is not JSON."""
    return str(value) if isinstance(value, float) and not isfinite(value) else value
