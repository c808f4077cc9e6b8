"""Approvals that wait in the store, where a person finds them with `handrail approvals` or `handrail view`."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import partial
from hashlib import sha256
from typing import Any

from handrail.core.caller import id_of
from handrail.core.concurrency import reaching
from handrail.core.errors import InputError
from handrail.core.files.locations import as_typed
from handrail.core.receipt import Answer, ApprovalRequest, RuleKind
from handrail.core.store_names import DEFAULT_STORE
from handrail.store.backend import Transaction, marks
from handrail.store.shared import Address, SharedStore
from handrail.store.waiters import InFiles, InTables, Waiters

_BATCH = 1000
_USED = "EXISTS (SELECT 1 FROM approval_uses WHERE approval = id)"
_UNUSED = f"expires > ? AND NOT {_USED}"
# A request of format 1 has no row here, and was always kept for a retry.
_KEPT_FOR_RETRY = "coalesce((SELECT retry FROM approval_waits WHERE approval = id ORDER BY number DESC LIMIT 1), 1)"
_ANSWERED = "EXISTS (SELECT 1 FROM approval_answers WHERE approval = id)"


class NotWaiting(InputError):
    """A request cannot be answered, though the store works."""


class State(StrEnum):
    """Where a request's call stands."""

    WAITING = "waiting"
    RETRY = "retry"
    """It was denied for now, and its agent was told to make it again once a person has answered."""
    USED = "used"
    """It took its answer."""
    ABANDONED = "abandoned"
    """It was cancelled while it waited, or its process ended."""
    EXPIRED = "expired"


@dataclass(frozen=True, slots=True)
class StoredRequest:
    id: str
    expires: float
    request: ApprovalRequest
    asked: float
    state: State
    answer: Answer | None
    seconds_left: float
    """Until it expires. Like `asked` and `expires` it is by the store's clock, which may not be this host's."""

    @property
    def is_open(self) -> bool:
        """A person can answer it."""
        return self.answer is None and self.state in (State.WAITING, State.RETRY)


class Approvals(SharedStore):
    """An approver for a guard, and the other end, where a person answers.

    A call waits for `wait` seconds. It is then denied and told to try again, and its request stays until it `expires`:
    the same call of the same caller and conversation, from this process or a later one, finds it and its answer. An
    answer serves one call. The request of a call that is cancelled while it waits, or whose process ends, can no
    longer be answered.

    Args:
        folder: The store's folder, or a `postgresql://` URL. The store is made when it is first used.
        wait: How many seconds a call waits for an answer.
        expires: How many seconds a request can be answered, and its answer used.
        on_wait: Is called with the id of each request that starts to wait.
    """

    _TOPIC = "approvals"

    def __init__(
        self,
        folder: Address = DEFAULT_STORE,
        *,
        wait: float = 300,
        expires: float = 900,
        on_wait: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__(folder)
        self._wait, self._lifetime, self._on_wait = wait, expires, on_wait
        self._waiters: Waiters = InTables(self._backend) if self.is_remote else InFiles(self.folder)

    async def __call__(self, request: ApprovalRequest) -> Answer:
        import asyncio

        deadline, pause = time.monotonic() + min(self._wait, self._lifetime), self._waiters.poll_seconds
        waiter, known = secrets.token_hex(8), ""
        try:
            while True:
                is_last = time.monotonic() + pause >= deadline
                try:
                    claim = partial(self._claim, request, known, None if is_last else waiter)
                    found = await reaching(self.is_remote, claim)
                except InputError:
                    if is_last or not (known and self.is_remote):
                        raise
                    found = known  # It goes on waiting while the database restarts.
                if isinstance(found, Answer):
                    return found
                if self._on_wait and found != known:
                    self._on_wait(found)
                if is_last:
                    return Answer(None, note=self.how_to_grant(found), approval=found)
                known = found
                await asyncio.sleep(pause)
        finally:
            self._waiters.leave(waiter)

    def how_to_grant(self, approval: str) -> str:
        store = self.name if self.is_remote else as_typed(self.folder)
        command = f"handrail approvals --approve {approval} --store {store}"
        return f"Nobody has answered. A person can grant it with `{command}`; then make the same call again."

    def _claim(self, request: ApprovalRequest, known: str, waiter: str | None) -> Answer | str:
        """Uses up the answer to this exact request, or else gives the id under which it waits.

        `known` is the id that this call has waited under so far. Without a `waiter` it waits no longer, and the request
        is kept for a retry.
        """
        subjects = _subjects(request)
        with self._transaction() as db:
            subjects = list(map(db.redactor.digest, subjects))
            rows = db.execute(
                f"""SELECT id, approved, author, note, {_KEPT_FOR_RETRY} FROM approvals
                LEFT JOIN approval_answers ON approval = id
                WHERE subject IN {marks(subjects)} AND {_UNUSED} ORDER BY approved IS NULL, asked""",
                (*subjects, db.now),
            ).fetchall()
            live = (row for *row, retry in rows if retry or row[0] == known or self._waiters.any_on(db, row[0]))
            name, approved, author, note = next(live, ("", None, "", ""))
            if approved is not None:
                db.execute("INSERT INTO approval_uses VALUES (?, ?)", (name, db.now))
                return Answer(bool(approved), author, note, name)
            if not name:
                name = self._add(db, request, subjects[-1])
            elif name == known and not self._waiters.any_on(db, name):  # It was cut off, and taken for abandoned.
                self._waiters.keep_copy(db, name, _as_json(db.redactor.for_approver(request)))
            if name != known or not waiter:
                db.insert("approval_waits", approval=name, retry=not waiter, time=db.now)
            if waiter:
                self._waiters.join(db, waiter, name)
            return str(name)

    def _add(self, db: Transaction, request: ApprovalRequest, subject: str) -> str:
        self._forget_closed(db)
        record = _as_json(db.redactor.record(request, request.found))
        query, row = "INSERT INTO approvals VALUES (?, ?, ?, ?, ?)", (subject, db.now, db.now + self._lifetime, record)
        while not db.execute(f"{query} ON CONFLICT DO NOTHING", (name := secrets.token_hex(4), *row)).rowcount:
            pass  # Ids are short enough to type, so in a large store one may be taken.
        if (shown := _as_json(db.redactor.for_approver(request))) != record:
            self._waiters.keep_copy(db, name, shown)
        return name

    def waiting(self) -> list[StoredRequest]:
        """The requests that a person can still answer, oldest first."""
        with self._transaction(writes=False) as db:
            found = self._read(db, f"{_UNUSED} AND approved IS NULL", [db.now])
            waiting, copies = [each for each in found if each.is_open], self._waiters.with_copies(db)
        if set(copies) - {each.id for each in waiting}:
            with self._transaction() as db:
                self._forget_closed(db)
        return waiting

    def find(self, approvals: Sequence[str], *, masked: bool = False) -> list[StoredRequest]:
        """The requests with these ids, whatever became of them, oldest first.

        Args:
            approvals: The ids.
            masked: As they are kept, without what only an approver is shown.
        """
        # Under the write lock, or a call that takes its answer and ends meanwhile would seem to have given up.
        with self._transaction() as db:
            return self._read(db, f"id IN {marks(approvals)}", approvals, masked)

    def _read(
        self, db: Transaction, condition: str, values: Sequence[object], masked: bool = False
    ) -> list[StoredRequest]:
        rows = db.execute(
            f"""SELECT id, expires, record, asked, {_USED}, {_KEPT_FOR_RETRY}, approved, author, note
            FROM approvals LEFT JOIN approval_answers ON approval = id WHERE {condition} ORDER BY asked""",
            values,
        )
        found = []
        for name, expires, record, asked, used, retry, approved, author, note in rows:
            answer = None if approved is None else Answer(bool(approved), author, note, name)
            state = State.USED if used else self._state_of_unused(db, name, expires, retry)
            request = _request_in(json.loads(record if masked else self._waiters.copy_of(db, name) or record))
            found.append(StoredRequest(name, expires, request, asked, state, answer, max(0, expires - db.now)))
        return found

    def _forget_closed(self, db: Transaction) -> None:
        """Call it under the write lock, since only then does every copy have its row."""
        for approval in self._waiters.with_copies(db):
            query = f"SELECT expires, {_KEPT_FOR_RETRY} FROM approvals WHERE id = ? AND NOT {_ANSWERED}"
            row = db.execute(query, (approval,)).fetchone()
            if not row or self._state_of_unused(db, approval, *row) not in (State.WAITING, State.RETRY):
                self._waiters.drop_copy(db, approval)

    def _state_of_unused(self, db: Transaction, approval: str, expires: float, retry: bool) -> State:
        if expires <= db.now:
            return State.EXPIRED
        if self._waiters.any_on(db, approval):
            return State.WAITING
        return State.RETRY if retry else State.ABANDONED

    def answer(self, approval: str, approved: bool, author: str, note: str = "") -> None:
        """Answers a request. Raises `InputError` unless it is still waiting.

        Args:
            approval: The request's id.
            approved: Whether the action may go ahead.
            author: Who answers, for the receipt.
            note: Passed on to the agent after a refusal.
        """
        with self._transaction() as db:
            found = next(iter(self._read(db, "id = ?", [approval])), None)
            if found is None:
                raise NotWaiting(f'{self.name}: the store has no approval "{approval}".')
            if found.answer:
                raise NotWaiting(f"Approval {approval} was answered already, by {found.answer.by}.")
            if found.state is State.EXPIRED:
                raise NotWaiting(f"Approval {approval} has expired. The agent has to make the call again.")
            if found.state is State.ABANDONED:
                raise NotWaiting(f"Approval {approval} no longer waits: its agent gave up, and the call was not made.")
            answer = (approval, approved, author, db.redactor.record(note), db.now)
            db.execute("INSERT INTO approval_answers VALUES (?, ?, ?, ?, ?)", answer)
            self._forget_closed(db)

    def _prune(self, seconds: float) -> int:
        """One that has not expired stays, however old: its answer may be still to use."""
        removed, parts = 0, ("approval_waits", "approval_uses", "approval_answers")
        while True:
            with self._transaction() as db, db.deleting("approvals", *parts):
                query = f"SELECT id FROM approvals WHERE asked < ? AND expires <= ? LIMIT {_BATCH}"
                old = [name for (name,) in db.execute(query, (db.now - seconds, db.now))]
                for table in parts:
                    db.execute(f"DELETE FROM {table} WHERE approval IN {marks(old)}", old)
                removed += db.execute(f"DELETE FROM approvals WHERE id IN {marks(old)}", old).rowcount
                if len(old) < _BATCH:
                    self._forget_closed(db)
                    return removed


def _as_json(request: ApprovalRequest) -> str:
    """Of the caller it has only the id, which is all that a person is shown."""
    request = replace(request, caller=request.caller and {"id": request.caller["id"]})
    return json.dumps({key: value for key, value in asdict(request).items() if key not in ("found", "conversation")})


def _subjects(request: ApprovalRequest) -> list[str]:
    """What would have identified a request at each of its conversation's last turns.

    Without the keys that only restate others, one of format 1 is still found by a call that says no more than it did.
    """
    apart = ("rule_kind", "guards", "targets", "found", "caller", "conversation")
    keys = {key: value for key, value in asdict(replace(request, found=())).items() if key not in apart}
    action = json.dumps(keys | ({"caller": id_of(request.caller)} if request.caller else {}), sort_keys=True)
    digest = sha256(action.encode()).hexdigest()  # It may hold a whole file.
    return [digest + turn for turn in request.conversation] or [action]


def _request_in(keys: dict[str, Any]) -> ApprovalRequest:
    typed: dict[str, Any] = {name: tuple(keys.get(name, ())) for name in ("touches", "guards", "targets")}
    typed["rule_kind"] = keys.get("rule_kind") and RuleKind(keys["rule_kind"])
    return ApprovalRequest(**keys | typed)
