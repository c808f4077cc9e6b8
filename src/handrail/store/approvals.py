"""Approvals that wait in the store, where a person finds them with `handrail approvals` or `handrail view`."""

import json
import os
import secrets
import shlex
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

from handrail.core.problems import InputError
from handrail.core.receipt import Answer, ApprovalRequest
from handrail.core.store_names import DEFAULT_STORE
from handrail.store.shared import SharedStore

_POLL_SECONDS = 0.1
_OPEN = "expires > ? AND id NOT IN (SELECT approval FROM approval_uses)"


@dataclass(frozen=True, slots=True)
class Waiting:
    id: str
    expires: float
    request: ApprovalRequest


class Approvals(SharedStore):
    """An approver for a guard, and the other end, where a person answers.

    A call waits for `wait` seconds and is then denied, but its request stays until it `expires`: the same call, from
    this process or a later one, finds it and its answer again. An answer serves one call.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        wait: float = 300,
        expires: float = 900,
        on_wait: Callable[[str], object] | None = None,
    ) -> None:
        """`on_wait` is called with the id of each request that starts to wait."""
        super().__init__(folder)
        self._wait, self._lifetime, self._on_wait = wait, expires, on_wait

    async def __call__(self, request: ApprovalRequest) -> Answer:
        import asyncio

        deadline, announced = time.monotonic() + min(self._wait, self._lifetime), None
        while isinstance(found := self.claim(request), str):
            if self._on_wait and found != announced:
                self._on_wait(announced := found)
            if time.monotonic() + _POLL_SECONDS >= deadline:
                return Answer(None, note=self.how_to_grant(found))
            await asyncio.sleep(_POLL_SECONDS)
        return found

    def how_to_grant(self, approval: str) -> str:
        command = f"handrail approvals --approve {approval} --store {shlex.quote(str(self.folder))}"
        return f"Nobody has answered. A person can grant it with `{command}`; then make the same call again."

    def claim(self, request: ApprovalRequest) -> Answer | str:
        """Uses up the answer to this exact request, or else gives the id under which it waits."""
        with self._transaction() as (db, redactor):
            subject, now = redactor.digest(json.dumps(asdict(request), sort_keys=True)), time.time()
            found = db.execute(
                f"""SELECT id, approved, author, note FROM approvals LEFT JOIN approval_answers ON approval = id
                WHERE subject = ? AND {_OPEN} ORDER BY approved IS NULL""",
                (subject, now),
            ).fetchone()
            if found is None:
                name, record = secrets.token_hex(4), json.dumps(asdict(redactor.record(request)))
                db.execute(
                    "INSERT INTO approvals VALUES (?, ?, ?, ?, ?)", (name, subject, now, now + self._lifetime, record)
                )
                return name
            name, approved, author, note = found
            if approved is None:
                return str(name)
            db.execute("INSERT INTO approval_uses VALUES (?, ?)", (name, now))
            return Answer(bool(approved), author, note)

    def waiting(self) -> list[Waiting]:
        """The requests that have no answer and have not expired, oldest first."""
        query = f"""SELECT id, expires, record FROM approvals
            WHERE {_OPEN} AND id NOT IN (SELECT approval FROM approval_answers) ORDER BY asked"""
        with self._transaction(writes=False) as (db, _):
            rows = [(*row[:2], json.loads(row[2])) for row in db.execute(query, (time.time(),))]
        return [
            Waiting(name, ends, ApprovalRequest(**keys | {"touches": tuple(keys["touches"])}))
            for name, ends, keys in rows
        ]

    def answer(self, approval: str, approved: bool, author: str, note: str = "") -> None:
        """Raises `InputError` unless the request is still waiting."""
        with self._transaction() as (db, redactor):
            row = db.execute(
                "SELECT expires, author FROM approvals LEFT JOIN approval_answers ON approval = id WHERE id = ?",
                (approval,),
            ).fetchone()
            if row is None:
                raise InputError(f'{self.folder}: the store has no approval "{approval}".')
            if row[1] is not None:
                raise InputError(f"Approval {approval} was answered already, by {row[1]}.")
            if row[0] <= time.time():
                raise InputError(f"Approval {approval} has expired. The agent has to make the call again.")
            answer = (approval, approved, author, redactor.record(note), time.time())
            db.execute("INSERT INTO approval_answers VALUES (?, ?, ?, ?, ?)", answer)
