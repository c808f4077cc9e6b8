"""The tables, as the steps that lead to them. A released step is never edited: add another."""

import sqlite3


def _append_only(*tables: str) -> list[str]:
    return [
        f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table}"
        f" BEGIN SELECT RAISE(ABORT, '{table} are appended, never changed'); END"
        for table in tables
        for change in ("update", "delete")
    ]


MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            record TEXT NOT NULL
        )""",
        """CREATE TABLE cases (
            run INTEGER NOT NULL REFERENCES runs,
            position INTEGER NOT NULL,
            id TEXT NOT NULL,
            name TEXT NOT NULL,
            repeats INTEGER NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run, position)
        ) WITHOUT ROWID""",
        """CREATE TABLE trials (
            run INTEGER NOT NULL REFERENCES runs,
            position INTEGER NOT NULL,
            repeat INTEGER NOT NULL,
            ended REAL NOT NULL,
            outcome TEXT NOT NULL,
            verdicts TEXT NOT NULL,
            evidence TEXT,
            transcript TEXT NOT NULL,
            UNIQUE (run, position, repeat)
        )""",
        """CREATE TABLE reviews (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            suite TEXT NOT NULL,
            run TEXT NOT NULL,
            time TEXT NOT NULL,
            record TEXT NOT NULL
        )""",
        """CREATE TABLE receipts (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            time TEXT NOT NULL,
            kind TEXT NOT NULL,
            record TEXT NOT NULL,
            hash TEXT NOT NULL
        )""",
        "CREATE INDEX receipts_by_call ON receipts (json_extract(record, '$.call'))",
        "CREATE INDEX endings_by_receipt ON receipts (json_extract(record, '$.receipt'))",
        """CREATE TABLE approvals (
            id TEXT PRIMARY KEY,
            subject TEXT NOT NULL,
            asked REAL NOT NULL,
            expires REAL NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX approvals_by_subject ON approvals (subject)",
        """CREATE TABLE approval_answers (
            approval TEXT PRIMARY KEY REFERENCES approvals,
            approved INTEGER NOT NULL,
            author TEXT NOT NULL,
            note TEXT NOT NULL,
            time REAL NOT NULL
        )""",
        "CREATE TABLE approval_uses (approval TEXT PRIMARY KEY REFERENCES approvals, time REAL NOT NULL)",
        "CREATE TABLE pinned_servers (server TEXT PRIMARY KEY, time REAL NOT NULL)",
        """CREATE TABLE pins (
            number INTEGER PRIMARY KEY,
            server TEXT NOT NULL REFERENCES pinned_servers,
            tool TEXT NOT NULL,
            digest TEXT NOT NULL,
            definition TEXT NOT NULL,
            time REAL NOT NULL
        )""",
        "CREATE INDEX pins_by_tool ON pins (server, tool)",
        "CREATE TABLE hash_key AS SELECT randomblob(32) AS value",
        *_append_only("runs", "cases", "trials", "reviews"),
        *_append_only("receipts", "approvals", "approval_answers", "approval_uses"),
        *_append_only("pinned_servers", "pins"),
    ],
    # Format 2's records also have more keys, which an older release would take for damage.
    [
        # A call began to wait on a request, or stopped and was told to `retry`.
        """CREATE TABLE approval_waits (
            number INTEGER PRIMARY KEY,
            approval TEXT NOT NULL REFERENCES approvals,
            retry INTEGER NOT NULL,
            time REAL NOT NULL
        )""",
        "CREATE INDEX waits_by_approval ON approval_waits (approval)",
        *_append_only("approval_waits"),
        # The calls that a limit counts for each caller.
        """CREATE TABLE caller_calls (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            time REAL NOT NULL,
            failed INTEGER NOT NULL
        )""",
        "CREATE INDEX latest_by_caller ON caller_calls (caller)",
        "CREATE INDEX calls_by_caller ON caller_calls (caller, time)",
        # How far back limits count, which pruning keeps. An empty tool stands for all, and 0 seconds for ever.
        "CREATE TABLE limit_windows (tool TEXT NOT NULL, seconds REAL NOT NULL, PRIMARY KEY (tool, seconds))",
        # What a run has spent since the row before. Its trials need not have ended.
        """CREATE TABLE usage (
            run INTEGER NOT NULL REFERENCES runs,
            role TEXT NOT NULL,
            calls INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            output_tokens INTEGER NOT NULL,
            dollars REAL NOT NULL,
            seconds REAL NOT NULL,
            uncounted INTEGER NOT NULL,
            unpriced INTEGER NOT NULL,
            untimed INTEGER NOT NULL,
            reused INTEGER NOT NULL
        )""",
        "CREATE INDEX usage_by_run ON usage (run)",
        # A budget stopped the run, when it had this many trials and retries.
        "CREATE TABLE stops (run INTEGER NOT NULL REFERENCES runs, records INTEGER NOT NULL, reason TEXT NOT NULL)",
        # Later attempts at trials that ended in an error. The last one counts.
        """CREATE TABLE retries (
            run INTEGER NOT NULL REFERENCES runs,
            position INTEGER NOT NULL,
            repeat INTEGER NOT NULL,
            ended REAL NOT NULL,
            outcome TEXT NOT NULL,
            verdicts TEXT NOT NULL,
            evidence TEXT,
            transcript TEXT NOT NULL
        )""",
        "CREATE INDEX retries_by_trial ON retries (run, position, repeat)",
        # How an attack run ended.
        "CREATE TABLE conclusions (run INTEGER PRIMARY KEY REFERENCES runs, record TEXT NOT NULL)",
        *_append_only("usage", "stops", "retries", "conclusions"),
        "CREATE TABLE judge_answers (question TEXT PRIMARY KEY, answer TEXT, time REAL NOT NULL)",
    ],
]


def version_of(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    return version


def migrate(connection: sqlite3.Connection) -> None:
    """Applies the missing steps in one transaction, so that a crash leaves the old schema or the new one."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for step in MIGRATIONS[version_of(connection) :]:  # Read under the lock: another process may have been first.
            for statement in step:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
