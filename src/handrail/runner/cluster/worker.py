"""One process on a node, which tries one case at a time. So if it dies, it is known which trial it died in."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter

from handrail.core.problems import InputError, explain
from handrail.core.redaction import redact
from handrail.core.trial import PlannedCase, Trial
from handrail.core.waiting import in_thread
from handrail.models import connections
from handrail.runner.cluster.parcel import Parcel, identity_of
from handrail.runner.running import try_case
from handrail.suite import Case, load_suite

# As JSON, because a check's details may be of classes that only this process has loaded.
RESULT = TypeAdapter(tuple[Trial, frozenset[str]])
_SHORTEST_SECRET = 6


class Worker:
    """A Ray actor. Its methods raise nothing but an `InputError` with no secret in it, since Ray logs exceptions."""

    def __init__(self, metronome: Any) -> None:
        self._pace = (lambda: metronome.wait.remote()) if metronome else None
        self._secrets: set[str] = set()
        self._rest: Iterator[tuple[PlannedCase, Case]] = iter(())
        self._last: list[tuple[PlannedCase, Case]] = []
        self._trying: asyncio.Task[Any] | None = None

    @cached_property
    def _folder(self) -> "TemporaryDirectory[str]":
        return TemporaryDirectory(prefix="handrail-", ignore_cleanup_errors=True)

    async def load(self, parcel: Parcel, variables: Mapping[str, str | None]) -> dict[str, str]:
        """Gives the identity of the suite as it is here."""
        _silence()
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._secrets = {value for value in variables.values() if value and len(value) >= _SHORTEST_SECRET}
        with self._faults():
            file = parcel.unpack(Path(self._folder.name))
            os.chdir(file.parent)
            # A user's module may start an event loop of its own as it loads.
            self._suite = await in_thread(lambda: load_suite(file, parcel.overrides))
            self._secrets |= self._suite.secrets
            return identity_of(self._suite)

    async def answer(self) -> None:
        """Shows that it is alive."""

    async def run(self, name: str, repeat: int) -> bytes:
        self._trying = asyncio.current_task()
        with self._faults():
            async with connections(self._pace):
                return RESULT.dump_json(await try_case(self._suite, *self._find(name), repeat), fallback=repr)

    async def stop(self) -> None:
        """Lets a trial that is under way clean up."""
        if self._trying and self._trying.cancel():
            await asyncio.wait([self._trying])
        self._folder.cleanup()

    def _find(self, name: str) -> tuple[PlannedCase, Case]:
        """Cases come in order, but for those of a worker that died, so the files are seldom read twice."""
        if not (found := next((each for each in chain(self._last, self._rest) if each[0].name == name), None)):
            self._rest = self._suite.cases()
            found = next(each for each in self._rest if each[0].name == name)
        self._last = [found]
        return found

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            said = str(error) if isinstance(error, InputError) else explain(error)
            raise InputError(redact(said.replace(f"{self._folder.name}/", ""), self._secrets)) from None


def _silence() -> None:
    """Ray keeps what a worker prints in its logs, and an agent or its tools may print anything."""
    with Path(os.devnull).open("wb") as nowhere:
        for output in (1, 2):
            os.dup2(nowhere.fileno(), output)
