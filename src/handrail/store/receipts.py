"""Receipts, each chained to the one before by a hash."""

import json
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from hashlib import sha256
from math import isfinite
from typing import Any

from handrail.core.errors import InputError
from handrail.core.receipt import Action, CallOutcome, Cause, GuardOutcome, Receipt, RuleKind
from handrail.core.text import map_leaves
from handrail.core.verdict import Outcome
from handrail.store.database import SharedStore

_LONGEST_TEXT = 4000
_PAGE = 1000


@dataclass(frozen=True, slots=True)
class StoredReceipt:
    number: int
    time: str
    receipt: Receipt
    ending: CallOutcome | None


@dataclass(frozen=True, slots=True)
class Chain:
    """What verifying found. Keep `head` elsewhere, and a chain that was rewritten whole can be told too."""

    length: int
    head: str
    faults: tuple[str, ...]


class Receipts(SharedStore):
    """A store's receipts. Give it to a guard as `receipts=`. Any number of processes can write at once.

    Args:
        folder: The store's folder. It is made when it is first used.
    """

    def add(self, record: Receipt | CallOutcome) -> int:
        """Appends a record with its secrets masked, and gives its number.

        Args:
            record: A decision, or what came of a call.
        """
        with self._transaction() as (db, redactor):
            text = json.dumps(map_leaves(_bounded, asdict(redactor.record(record))))
            number, time = _last_number(db) + 1, _stamp(datetime.now(UTC))
            (previous,) = db.execute("SELECT hash FROM receipts ORDER BY number DESC LIMIT 1").fetchone() or [""]
            row = (number, time, "decision" if isinstance(record, Receipt) else "ending", text)
            db.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?)", (*row, _link(previous, row)))
        return number

    def number_of(self, call: str) -> int | None:
        """The latest receipt for a caller's own id."""
        with self._transaction(writes=False) as (db, _):
            query = "SELECT max(number) FROM receipts WHERE json_extract(record, '$.call') = ?"
            number: int | None = db.execute(query, (call,)).fetchone()[0]
        return number

    def read(self, last: int | None = None, *, since: datetime | None = None) -> Iterator[StoredReceipt]:
        """The decisions that are stored now, oldest first, each with what came of its call. Any number fit in memory.

        Args:
            last: How many of the latest to read. By default, all.
            since: Leaves out those before this time.
        """
        return self._read("time >= ?", (_stamp(since) if since else "",), last)

    def latest_for(self, approval: str, asked: float) -> StoredReceipt | None:
        """The last decision on a request for approval. Only the receipts since it was `asked` are searched."""
        condition = """json_extract(record, '$.approval') = ?
            AND number > coalesce((SELECT number FROM receipts WHERE time < ? ORDER BY number DESC LIMIT 1), 0)"""
        return next(self._read(condition, (approval, _stamp(datetime.fromtimestamp(asked, UTC))), 1), None)

    def _read(self, condition: str, values: tuple[str, ...], last: int | None) -> Iterator[StoredReceipt]:
        """A page at a time, so that a slow reader keeps no writer waiting."""
        chosen = f"FROM receipts AS decision WHERE kind = 'decision' AND {condition}"
        with self._transaction(writes=False) as (db, _):
            numbers = (
                f"SELECT number {chosen} ORDER BY number DESC LIMIT {last:d}" if last else f"SELECT number {chosen}"
            )
            first, end = db.execute(f"SELECT min(number), max(number) FROM ({numbers}) AS found", values).fetchone()
        query = f"""SELECT number, time, record,
            (SELECT record FROM receipts WHERE json_extract(record, '$.receipt') = +decision.number LIMIT 1)
            {chosen} AND number BETWEEN ? AND ? ORDER BY number LIMIT {_PAGE}"""
        while first:
            with self._transaction(writes=False) as (db, _):
                rows = db.execute(query, (*values, first, end)).fetchall()
            first = rows[-1][0] + 1 if len(rows) == _PAGE else None
            for number, time, record, ending in rows:
                try:
                    receipt = _receipt_in(json.loads(record))
                    ended = ending and CallOutcome(**json.loads(ending))
                except (ValueError, KeyError, TypeError, AttributeError):
                    advice = "`handrail receipts --verify` tells whether it was edited."
                    raise InputError(f"{self.folder}: record {number} cannot be read. {advice}") from None
                yield StoredReceipt(number, time, receipt, ended)

    def verify(self, head: str | None = None) -> Chain:
        """Finds rows that were edited or removed.

        Args:
            head: The `head` of an earlier verification, which must still be in the chain.
        """
        faults, previous, expected = [], "", 1
        with self._transaction(writes=False) as (db, _):
            for *row, stored in db.execute("SELECT * FROM receipts ORDER BY number"):
                if row[0] != expected:
                    faults.append(_removed(expected, row[0] - 1))
                elif stored != _link(previous, row):
                    faults.append(f"Record {row[0]} was edited.")
                previous, expected, head = stored, row[0] + 1, None if stored == head else head
            if (last := _last_number(db)) >= expected:
                faults.append(_removed(expected, last))
        if head:
            faults.append(f"No record has the hash {head}, so the chain was cut or rewritten.")
        return Chain(expected - 1, previous, tuple(faults))


def _receipt_in(keys: dict[str, Any]) -> Receipt:
    if "cause" not in keys:
        keys["cause"], keys["rule_kind"] = _cause_in_format_1(keys)
    guards = [GuardOutcome(**each | {"outcome": Outcome(each["outcome"])}) for each in keys.get("guards", ())]
    typed: dict[str, Any] = {
        "decision": Action(keys["decision"]),
        "grants": tuple(map(tuple, keys["grants"])),
        "cause": keys["cause"] and Cause(keys["cause"]),
        "guards": tuple(guards),
        "rule_kind": keys["rule_kind"] and RuleKind(keys["rule_kind"]),
    }
    return Receipt(**keys | typed)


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


def _last_number(db: sqlite3.Connection) -> int:
    """SQLite remembers the highest number ever used, which gives away a removal from the end."""
    number: int = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'receipts'").fetchone()[0]
    return number


def _stamp(time: datetime) -> str:
    """Texts in this form sort by time."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds")


def _link(previous: str, row: Any) -> str:
    return sha256(json.dumps([previous, *row], default=repr).encode()).hexdigest()


def _removed(first: int, last: int) -> str:
    return f"Record {first} was removed." if first == last else f"Records {first} to {last} were removed."


def _bounded(value: Any) -> Any:
    """A whole file may be an argument. Its start and its hash say which it was."""
    if isinstance(value, float) and not isfinite(value):
        return str(value)  # JSON has no infinity, and SQLite refuses a record that is not JSON.
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        digest = sha256(value.encode(errors="replace")).hexdigest()
        return f"{value[:_LONGEST_TEXT]}… ({len(value):,} characters, sha256 {digest})"
    return value
