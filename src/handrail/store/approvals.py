"""Approvals that wait in the store, where a person finds them with `handrail approvals` or `handrail view`."""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from hashlib import sha256
from pathlib import Path
from typing import Any

from handrail.core.caller import id_of
from handrail.core.errors import InputError
from handrail.core.files.locations import as_typed
from handrail.core.files.text import writing
from handrail.core.receipt import Answer, ApprovalRequest, RuleKind
from handrail.core.store_names import DEFAULT_STORE
from handrail.store.database import SharedStore
from handrail.store.waiters import Waiters

_POLL_SECONDS = 0.1
_UNUSED = "expires > ? AND id NOT IN (SELECT approval FROM approval_uses)"
# A request of format 1 has no row here, and was always kept for a retry.
_KEPT_FOR_RETRY = "coalesce((SELECT retry FROM approval_waits WHERE approval = id ORDER BY number DESC LIMIT 1), 1)"
_ANSWERED = "SELECT approval FROM approval_answers"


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
        folder: The store's folder. It is made when it is first used.
        wait: How many seconds a call waits for an answer.
        expires: How many seconds a request can be answered, and its answer used.
        on_wait: Is called with the id of each request that starts to wait.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        wait: float = 300,
        expires: float = 900,
        on_wait: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__(folder)
        self._wait, self._lifetime, self._on_wait = wait, expires, on_wait
        self._waiters = Waiters(self.folder)

    async def __call__(self, request: ApprovalRequest) -> Answer:
        import asyncio

        deadline, known = time.monotonic() + min(self._wait, self._lifetime), None
        with ExitStack() as presence:
            while True:
                is_last = time.monotonic() + _POLL_SECONDS >= deadline
                found = self._claim(request, known, None if is_last else presence)
                if isinstance(found, Answer):
                    return found
                if self._on_wait and found != known:
                    self._on_wait(found)
                if is_last:
                    return Answer(None, note=self.how_to_grant(found), approval=found)
                known = found
                await asyncio.sleep(_POLL_SECONDS)

    def how_to_grant(self, approval: str) -> str:
        command = f"handrail approvals --approve {approval} --store {as_typed(self.folder)}"
        return f"Nobody has answered. A person can grant it with `{command}`; then make the same call again."

    def _claim(self, request: ApprovalRequest, known: str | None, presence: ExitStack | None) -> Answer | str:
        """Uses up the answer to this exact request, or else gives the id under which it waits.

        `known` is the id that this call has waited under so far. It is seen to wait for as long as `presence` is open.
        Without one it waits no longer, and the request is kept for a retry.
        """
        with self._transaction() as (db, redactor):
            subjects, now = list(map(redactor.digest, _subjects(request))), time.time()
            rows = db.execute(
                f"""SELECT id, approved, author, note, {_KEPT_FOR_RETRY} FROM approvals
                LEFT JOIN approval_answers ON approval = id
                WHERE subject IN (SELECT value FROM json_each(?)) AND {_UNUSED} ORDER BY approved IS NULL""",
                (json.dumps(subjects), now),
            ).fetchall()
            live = (row for *row, retry in rows if retry or row[0] == known or self._waiters.any_on(row[0]))
            name, approved, author, note = next(live, ("", None, "", ""))
            if approved is not None:
                db.execute("INSERT INTO approval_uses VALUES (?, ?)", (name, now))
                return Answer(bool(approved), author, note, name)
            if not name:
                self._forget_closed(db)
                name, record = secrets.token_hex(4), _as_json(redactor.record(request, request.found))
                if (shown := _as_json(redactor.for_approver(request))) != record:
                    self._keep_for_approver(name, shown)
                db.execute(
                    "INSERT INTO approvals VALUES (?, ?, ?, ?, ?)",
                    (name, subjects[-1], now, now + self._lifetime, record),
                )
            if name != known or presence is None:
                db.execute("INSERT INTO approval_waits VALUES (NULL, ?, ?, ?)", (name, presence is None, now))
            if name != known and presence is not None:
                presence.close()
                presence.enter_context(self._waiters.waiting_on(name))
            return str(name)

    def waiting(self) -> list[StoredRequest]:
        """The requests that a person can still answer, oldest first."""
        condition = f"{_UNUSED} AND approved IS NULL"
        has_copies = any(self._copies())
        with self._transaction(writes=has_copies) as (db, _):
            if has_copies:
                self._forget_closed(db)
            return [each for each in self._read(db, condition, time.time()) if each.is_open]

    def find(self, approvals: Sequence[str]) -> list[StoredRequest]:
        """The requests with these ids, whatever became of them, oldest first."""
        # Under the write lock, or a call that takes its answer and ends meanwhile would seem to have given up.
        with self._transaction() as (db, _):
            return self._read(db, "id IN (SELECT value FROM json_each(?))", json.dumps(approvals))

    def _read(self, db: sqlite3.Connection, condition: str, value: object) -> list[StoredRequest]:
        rows = db.execute(
            f"""SELECT id, expires, record, asked, id IN (SELECT approval FROM approval_uses), {_KEPT_FOR_RETRY},
                approved, author, note
            FROM approvals LEFT JOIN approval_answers ON approval = id WHERE {condition} ORDER BY asked""",
            (value,),
        )
        found = []
        for name, expires, record, asked, used, retry, approved, author, note in rows:
            answer = None if approved is None else Answer(bool(approved), author, note, name)
            state = State.USED if used else self._state_of_unused(name, expires, retry)
            with suppress(FileNotFoundError):
                record = self._copy_of(name).read_text("utf-8")
            found.append(StoredRequest(name, expires, _request_in(json.loads(record)), asked, state, answer))
        return found

    def _keep_for_approver(self, approval: str, shown: str) -> None:
        """A row stays for good, so what a person needs beyond its masks is in a file until the request is closed."""
        file = self._copy_of(approval)
        with writing(file):
            file.touch(0o600)
            file.write_text(shown, "utf-8")

    def _copy_of(self, approval: str) -> Path:
        return self.folder / f"approval-{approval}.json"

    def _copies(self) -> Iterator[Path]:
        return self.folder.glob(f"approval-{'[0-9a-f]' * 8}.json")

    def _forget_closed(self, db: sqlite3.Connection) -> None:
        """Call it under the write lock, since only then does every file have its row."""
        for file in self._copies():
            query = f"SELECT expires, {_KEPT_FOR_RETRY} FROM approvals WHERE id = ? AND id NOT IN ({_ANSWERED})"
            row = db.execute(query, (approval := file.stem.removeprefix("approval-"),)).fetchone()
            if not row or self._state_of_unused(approval, *row) not in (State.WAITING, State.RETRY):
                file.unlink(missing_ok=True)

    def _state_of_unused(self, approval: str, expires: float, retry: bool) -> State:
        if expires <= time.time():
            return State.EXPIRED
        if self._waiters.any_on(approval):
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
        with self._transaction() as (db, redactor):
            found = next(iter(self._read(db, "id = ?", approval)), None)
            if found is None:
                raise InputError(f'{self.folder}: the store has no approval "{approval}".')
            if found.answer:
                raise InputError(f"Approval {approval} was answered already, by {found.answer.by}.")
            if found.state is State.EXPIRED:
                raise InputError(f"Approval {approval} has expired. The agent has to make the call again.")
            if found.state is State.ABANDONED:
                raise InputError(f"Approval {approval} no longer waits: its agent gave up, and the call was not made.")
            answer = (approval, approved, author, redactor.record(note), time.time())
            db.execute("INSERT INTO approval_answers VALUES (?, ?, ?, ?, ?)", answer)
            self._forget_closed(db)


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
