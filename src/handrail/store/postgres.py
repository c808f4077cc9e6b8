"""The PostgreSQL backend. No call waits for longer than the timeout, and the next one connects again."""

import atexit
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import Any
from zlib import crc32

import psycopg
from psycopg.conninfo import conninfo_to_dict

from handrail.core.errors import InputError
from handrail.core.text import counted
from handrail.store.backend import Rows, Write, marks
from handrail.store.chain import Entry
from handrail.store.outbox import Outbox
from handrail.store.postgres_schema import MIGRATIONS
from handrail.store.redactor import Redactor

logger = logging.getLogger("handrail.store")

_TIMEOUT = 5  # seconds, unless the URL has a connect_timeout
_SLOW_TIMEOUT = 600
_RETRY_SECONDS = 1
_LONGEST_QUEUE = 10_000
_BATCH = 100
# With any other @, libpq would take a part of the password for the host or the database, and quote it in its errors.
_UNAMBIGUOUS = re.compile(r"\w+://(?:[^@/?]*@)?[^@]*")


class _Connection(psycopg.Connection[Any]):
    seconds: float

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """The server's own timeouts do not help where it is the server that hangs."""
        return super().wait(gen, interval, timeout or self.seconds)


class _Transaction:
    def __init__(self, connection: _Connection, redactor: Redactor, now: float) -> None:
        self._connection, self.redactor, self.now = connection, redactor, now

    def execute(self, query: str, values: Sequence[object] = (), /) -> Rows:
        return self._connection.execute(query.replace("?", "%s"), list(map(_untyped, values)))

    def insert(self, table: str, **row: object) -> int:
        query = f"INSERT INTO {table} ({', '.join(row)}) VALUES {marks(row)} RETURNING number"
        return int(self.execute(query, list(row.values())).fetchone()[0])

    def last_receipt(self) -> int:
        return int(self.execute("SELECT coalesce(max(number), 0) FROM last_receipt").fetchone()[0])

    @contextmanager
    def deleting(self, *tables: str) -> Iterator[None]:
        self.execute("SET LOCAL handrail.pruning = 'on'")
        yield


class Postgres:
    def __init__(self, url: str, topic: str) -> None:
        self._settings = _settings_in(url)
        self.name, self._topic, self._seconds = _name_of(self._settings), topic, int(self._settings["connect_timeout"])
        self._outbox = Outbox(self.name)
        self._start_afresh()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):  # A server's workers must not talk over their parent's socket.
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._turn, self._sending = threading.Lock(), threading.Lock()
        self._open: tuple[_Connection, Redactor] | None = None
        self._queue = deque[Write]()
        self._outage: tuple[float, str] | None = None
        self._has_outbox = False
        """It may hold something, of this process or of one that has ended."""

    def require_store(self) -> None:
        with self._in_turn():
            self._open = self._open or self._connect(create=False)

    @contextmanager
    def transaction(self, *, writes: bool, slow: bool) -> Iterator[_Transaction]:
        with self._in_turn():
            self._write_queued()  # So that a count sees what this process has withdrawn.
            if writes:
                self._write_outbox()  # So that an outage's receipts come before the next, unless there are many.
            with self._begun(writes, _SLOW_TIMEOUT if slow else self._seconds) as db:
                yield db

    def write_soon(self, write: Write) -> None:
        if not (self._is_down and not self._queue and self._set_aside([write])):
            if len(self._queue) >= _LONGEST_QUEUE:
                raise InputError(f"{self.name}: {_LONGEST_QUEUE:,} records already wait to be stored.")
            self._queue.append(write)
        self._send_soon()

    def compact(self) -> None:
        with self._in_turn():
            self._open = connection, _ = self._open or self._connect(create=False)
            connection.seconds = _SLOW_TIMEOUT
            connection.execute("VACUUM handrail.receipts, handrail.approvals, handrail.approval_answers")
            connection.execute("VACUUM handrail.approval_copies, handrail.caller_calls")

    def close(self) -> None:
        try:
            with self._in_turn():
                while self._queue:
                    self._write_queued()
                while self._has_outbox and self._open:
                    self._write_outbox()
                self._disconnect()
        except InputError:
            if self._queue:
                logger.error("%s: %s could not be stored", self.name, counted(len(self._queue), "record"))

    def _send_soon(self) -> None:
        with suppress(RuntimeError):  # The process is exiting.
            threading.Thread(target=self._send, daemon=True).start()

    def _send(self) -> None:
        while (self._queue or self._has_outbox) and self._sending.acquire(blocking=False):
            try:
                with self._in_turn():
                    self._write_outbox()
                    self._write_queued()
            except InputError:
                time.sleep(_RETRY_SECONDS)
            finally:
                self._sending.release()

    def _write_queued(self) -> None:
        if count := min(len(self._queue), _BATCH):
            with self._begun(True, self._seconds) as db:
                for write in list(islice(self._queue.copy(), count)):
                    write(db)
            for _ in range(count):
                self._queue.popleft()

    @property
    def _is_down(self) -> bool:
        return bool(self._outage and not self._open)

    def _set_aside(self, writes: Sequence[Write]) -> bool:
        """Only receipts. Without the other writes, a call goes on counting and a lease runs out."""
        if not (entries := [each for each in writes if isinstance(each, Entry)]):
            return False
        try:
            self._outbox.add(entries)
        except InputError as error:
            logger.error("receipts wait in memory only: %s", error)
            return False
        self._has_outbox = True
        return True

    def _write_outbox(self) -> None:
        """It connects first, so that no other process waits for the outbox while the database hangs."""
        if self._has_outbox:
            self._open = self._open or self._connect(create=True)
            self._has_outbox = False
            try:
                with self._outbox.taking() as entries:
                    if entries:
                        self._has_outbox = True
                        with self._begun(True, self._seconds) as db:
                            for entry in entries:
                                entry(db)
            except InputError as error:  # A damaged outbox must not deny every call.
                self._has_outbox = False
                logger.error("%s", error)

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        arrived = time.monotonic()
        if not self._turn.acquire(timeout=2 * self._seconds):
            raise InputError(f"{self.name}: the store is too busy.")
        try:
            if self._outage and self._outage[0] > arrived:  # Or each call in the line would wait out its own timeout.
                raise InputError(self._outage[1])
            yield
        except psycopg.Error as error:
            self._disconnect()
            # Its further lines may quote a row.
            why = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
            message = f"{self.name}: the store cannot be used: {why}."
            self._outage = time.monotonic(), message
            raise InputError(message) from None
        finally:
            queued = self._queue.copy() if self._is_down else ()
            if self._set_aside(queued):
                for _ in queued:
                    self._queue.popleft()
            self._turn.release()

    @contextmanager
    def _begun(self, writes: bool, seconds: float) -> Iterator[_Transaction]:
        if self._open:
            try:
                now = _begin(self._open[0], self._topic if writes else None, seconds)
            except psycopg.Error:
                if not self._open[0].broken:
                    raise
                self._disconnect()  # The server has restarted since. Nothing was done yet, so it is safe to try again.
        if not self._open:
            self._open = self._connect(create=True)
            now = _begin(self._open[0], self._topic if writes else None, seconds)
        try:
            yield _Transaction(*self._open, now)
        except BaseException:
            self._disconnect()  # It rolls back, and unlike ROLLBACK it cannot hang.
            raise
        self._open[0].execute("COMMIT")

    def _connect(self, *, create: bool) -> tuple[_Connection, Redactor]:
        connection = _Connection.connect(**self._settings, autocommit=True, prepare_threshold=None)
        try:
            if connection.info.parameter_status("server_encoding") != "UTF8":
                raise InputError(f"{self.name}: the database's encoding should be UTF8.")
            _begin(connection, "migration", self._seconds)
            self._migrate(connection, create)
            ((key,),) = connection.execute("SELECT value FROM hash_key")
            connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        if create and self._topic == "receipts" and self._outbox.exists:
            self._has_outbox = True
            self._send_soon()
        return connection, Redactor(key)

    def _migrate(self, connection: _Connection, create: bool) -> None:
        """It asks before it creates, so that a role which may only use the tables can open them."""
        ((has_schema, has_tables),) = connection.execute(
            """SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'handrail'),
                EXISTS (SELECT FROM pg_tables WHERE schemaname = 'handrail' AND tablename = 'format')"""
        )
        if not has_tables and not create:
            raise InputError(f"{self.name}: there is no store here. Nothing has been stored yet.")
        ((version,),) = connection.execute("SELECT version FROM handrail.format") if has_tables else [(0,)]
        if version > len(MIGRATIONS):
            raise InputError(f"{self.name}: a newer Handrail wrote this store (schema {version}). Upgrade to open it.")
        if not has_schema:
            connection.execute("CREATE SCHEMA handrail")
        for step in MIGRATIONS[version:]:
            connection.execute(step)
            connection.execute("UPDATE format SET version = version + 1")

    def _disconnect(self) -> None:
        if self._open:
            self._open[0].close()
        self._open = None


backend_for = cache(Postgres)
"""A process has one connection for each topic, however often its policy is loaded."""


def _begin(connection: _Connection, lock: str | None, seconds: float) -> float:
    """Gives the server's time. A replica that freezes with the lock loses it before the others give up on it."""
    connection.seconds = seconds
    locking = f"SELECT pg_advisory_xact_lock({crc32(f'handrail {lock}'.encode())});" if lock else ""
    cursor = connection.execute(
        f"""BEGIN ISOLATION LEVEL {"READ COMMITTED" if lock else "REPEATABLE READ"};
        SET LOCAL search_path = handrail;
        SET LOCAL jit = off;
        SET LOCAL statement_timeout = {seconds * 1000:.0f};
        SET LOCAL idle_in_transaction_session_timeout = {seconds * 700:.0f};
        {locking} SELECT extract(epoch FROM clock_timestamp())"""
    )
    ((now,),) = cursor.set_result(-1)
    return float(now)


def _untyped(value: object) -> str | None:
    """As in SQLite, a value takes the type of the column that it meets. PostgreSQL's text cannot hold a NUL."""
    return None if value is None else str(int(value) if isinstance(value, bool) else value).replace("\0", "\ufffd")


def _settings_in(url: str) -> dict[str, Any]:
    defaults = {"connect_timeout": _TIMEOUT, "keepalives_idle": 30, "application_name": "handrail"}
    with suppress(psycopg.Error, ValueError):  # Their messages quote the URL.
        settings: dict[str, Any] = {**defaults, **conninfo_to_dict(url), "client_encoding": "UTF8"}
        has_ports = re.fullmatch(r"[\d,]*", settings.get("port", ""))
        if _UNAMBIGUOUS.fullmatch(url) and has_ports and int(settings["connect_timeout"]) > 0:
            return settings
    raise InputError(
        "The store's URL cannot be read. It should be postgresql://USER@HOST:PORT/DATABASE, with only libpq's options"
        " after a ?, and with any @ / ? & or % in a name or password percent-encoded."
    )


def _name_of(settings: dict[str, Any]) -> str:
    user, host, port, database = (settings.get(key, "") for key in ("user", "host", "port", "dbname"))
    return f"postgresql://{user and f'{user}@'}{f'[{host}]' if ':' in host else host}{port and f':{port}'}/{database}"
