import os
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

PASSWORD = "fake-horse-battery"


class Cluster:
    """A real PostgreSQL on loopback, in a folder of its own."""

    def __init__(self, folder, initdb, server):
        self._data, self._server, self._process = folder / "data", server, None
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # It refuses to run as root.
            self._options["user"] = "nobody"
            for each in (folder, folder / "password"):
                shutil.chown(each, "nobody")
        options = [
            "--username=tester",
            "--pwfile=password",
            "--auth=md5",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run([initdb, *options, self._data], check=True, **self._options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        sql(self.url("postgres"), f"CREATE DATABASE {(name := f'test_{secrets.token_hex(4)}')} {options}")
        return self.url(name)

    def start(self):
        import psycopg

        options = ["-D", self._data, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._process = subprocess.Popen([self._server, *options], **self._options)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return
            time.sleep(0.05)
        pytest.fail("PostgreSQL did not start")

    def stop(self):
        """As in a crash: it writes no checkpoint, and recovers from its log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hung(self):
        """Its sockets stay open, and nothing answers."""
        pids = [self._process.pid, *(pid for (pid,) in sql(self.url("postgres"), "SELECT pid FROM pg_stat_activity"))]

        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)


def sql(address, statement):
    """Runs a statement past Handrail, and gives its rows."""
    if "://" not in address:
        with closing(sqlite3.connect(Path(address, "store.sqlite"), isolation_level=None)) as db:
            return db.execute(statement).fetchall()
    import psycopg

    with psycopg.connect(address, autocommit=True, options="-c search_path=handrail") as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


@pytest.fixture(name="sql")
def sql_fixture():
    return sql


@pytest.fixture(scope="session")
def cluster(program):
    if sys.platform == "win32":
        pytest.skip("needs signals")
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder), program("initdb"), program("postgres"))
        cluster.start()
        yield cluster
        cluster.stop()


@pytest.fixture
def url(cluster, write):
    """An empty database."""
    yield (url := cluster.new_database())
    sql(cluster.url("postgres"), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def address(request, write):
    return "store" if request.param == "sqlite" else request.getfixturevalue("url")
