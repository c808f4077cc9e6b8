"""One process on a node, and the bundle from which it loads a suite, since it shares no files with the driver.

It tries one case at a time. So if it dies, it is known which trial it died in.
"""

import asyncio
import io
import os
import re
import sys
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter

from handrail.core.concurrency import in_thread
from handrail.core.errors import InputError, explain
from handrail.core.files.document import read_yaml
from handrail.core.files.environment import variables_in
from handrail.core.findings import Finding
from handrail.core.identity import fingerprint
from handrail.core.redaction import redact
from handrail.core.trial import PlannedCase, Trial
from handrail.evals.permission_tests.evidence.fixture import is_left_by_runs, version_of
from handrail.evals.runner.cluster.meter import MeterRequest, RemoteMeter
from handrail.evals.runner.trials import try_case
from handrail.evals.suite import Case, Suite, load_suite
from handrail.evals.suite.loader import connection_settings, read_suite
from handrail.providers.meter import current_meter
from handrail.providers.transport import Pace, connections

LARGEST = 200 * 2**20

_NOT_SENT = (".git", ".env", ".env.*", "node_modules")
_NAMING_FILES = ("file", "policy", "workspace", "function", "functions", "setup", "python", "command")


@dataclass(frozen=True, slots=True)
class Bundle:
    archive: bytes = field(repr=False)
    file: str
    """The suite's, in the archive."""
    overrides: tuple[str, ...] = field(repr=False)

    def unpack(self, folder: Path) -> Path:
        with tarfile.open(fileobj=io.BytesIO(self.archive)) as archive:
            archive.extractall(folder, filter=_as_ones_own)
        return folder / self.file


def _as_ones_own(member: tarfile.TarInfo, _: str) -> tarfile.TarInfo:
    """The usual filters change modes, which are part of a workspace's hash. The driver made the archive."""
    if sys.platform == "win32":
        return member
    return member.replace(uid=os.geteuid(), gid=os.getegid(), uname="", gname="")


def identity_of(suite: Suite) -> dict[str, str]:
    """What a worker's suite must have in common with the driver's, as hashes."""
    parts = {**suite.configuration, "workspace": version_of(suite.workspace)}
    return {name: fingerprint(value) for name, value in parts.items()}


def pack(suite: Suite, overrides: Sequence[str]) -> tuple[Bundle, dict[str, str | None]]:
    """The suite's files, and the variables that it names. One that is None must be unset, so that its default holds."""
    data = read_suite(suite.file, overrides)
    documents = [data.document, *data.policies.values()]
    folder = suite.file.parent.resolve()
    inherited = (file.resolve() for engine in suite.engines if engine.policy.bases for file in engine.policy.files)
    roots = {folder, *_outside(folder, [each.data for each in documents]), *inherited}
    top = Path(os.path.commonpath(list(roots))).parent  # The folder's own name may be the suite's.
    bundle = Bundle(
        _archive(roots, top, suite), (folder.relative_to(top) / suite.file.name).as_posix(), tuple(overrides)
    )
    policies = [read_yaml(file) for engine in suite.engines for file in engine.policy.files if file.suffix != ".py"]
    named = variables_in([connection_settings(each) for each in (*documents, *policies) if isinstance(each.data, dict)])
    usual = (name for model in suite.called for name in model.environment)
    return bundle, {name: os.environ.get(name) for name in (*named, *usual, *suite.settings.environment)}


def _texts(data: object, key: object = None) -> Iterator[tuple[object, str]]:
    """Each text, with the key that it stands under."""
    if isinstance(data, str):
        yield key, data
    elif isinstance(data, dict):
        for name, value in data.items():
            yield from _texts(value, key if key == "functions" else name)
    elif isinstance(data, list):
        for item in data:
            yield from _texts(item, key)


def _outside(folder: Path, documents: Sequence[Any]) -> Iterator[Path]:
    """What the suite names above its folder, such as ../policy.yaml."""
    for key, text in _texts(list(documents)):
        if key in _NAMING_FILES and text.startswith("../"):
            path = Path(os.path.normpath(folder / re.sub(r"(?<=\.py):\w+$", "", text)))
            if path.is_file() or (key == "workspace" and path.is_dir()):
                yield path


def _archive(roots: set[Path], top: Path, suite: Suite) -> bytes:
    packed = io.BytesIO()
    try:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in dict.fromkeys(path for root in sorted(roots) for path in _contents(root, suite.workspace)):
                # A worker cannot follow a link to a file that stays here. The workspace's links are part of the test.
                archive.dereference = path.is_file() and not _is_in(suite.workspace, path)
                if packed.tell() + (path.stat() if archive.dereference else path.lstat()).st_size > LARGEST:
                    raise InputError(
                        f"{path}: with this, the suite's folder is more than the {LARGEST // 2**20} MB that --ray"
                        " sends. Give the suite a folder of its own, or put large files on the nodes."
                    )
                archive.add(path, str(path.relative_to(top)), recursive=False)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be sent to the cluster: {error.strerror}.") from None
    return packed.getvalue()


def _contents(path: Path, workspace: Path | None) -> Iterator[Path]:
    yield path
    if path.is_dir() and not path.is_symlink():
        for each in sorted(path.iterdir()):
            stays = any(map(each.match, _NOT_SENT)) or (each / "pyvenv.cfg").exists()
            if not is_left_by_runs(each) and (not stays or _is_in(workspace, each)):
                yield from _contents(each, workspace)


def _is_in(folder: Path | None, path: Path) -> bool:
    return folder is not None and path.is_relative_to(folder)


# As JSON, because a check's details may be of classes that only this process has loaded.
RESULT = TypeAdapter(tuple[Trial, frozenset[str | Finding], list[Finding]])
"""A trial is written without its findings, which the driver needs in order to mask them."""
_SHORTEST_SECRET = 6


def pace_by(limiter: Any) -> Pace | None:
    return (lambda: limiter.wait.remote()) if limiter else None


class Worker:
    """A Ray actor. Its methods raise nothing but an `InputError` with no secret in it, since Ray logs exceptions."""

    def __init__(self, limiter: Any) -> None:
        self._pace, self._meter = pace_by(limiter), RemoteMeter()
        self._secrets: set[str] = set()
        self._rest: Iterator[tuple[PlannedCase, Case]] = iter(())
        self._last: list[tuple[PlannedCase, Case]] = []
        self._trying: asyncio.Task[Any] | None = None

    @cached_property
    def _folder(self) -> "TemporaryDirectory[str]":
        return TemporaryDirectory(prefix="handrail-", ignore_cleanup_errors=True)

    async def load(self, bundle: Bundle, variables: Mapping[str, str | None]) -> dict[str, str]:
        """Gives the identity of the suite as it is here."""
        _silence()
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._secrets = {value for value in variables.values() if value and len(value) >= _SHORTEST_SECRET}
        with self._errors():
            file = bundle.unpack(Path(self._folder.name))
            os.chdir(file.parent)
            # A user's module may start an event loop of its own as it loads.
            self._suite = await in_thread(lambda: load_suite(file, bundle.overrides))
            self._secrets |= self._suite.secrets
            return identity_of(self._suite)

    async def answer(self) -> None:
        """Shows that it is alive."""

    async def run(self, name: str, repeat: int) -> bytes:
        self._trying = asyncio.current_task()
        current_meter.set(self._meter)
        with self._errors(), closing(self._meter):
            async with connections(self._pace):
                trial, secrets = await try_case(self._suite, *self._find(name), repeat)
                return RESULT.dump_json((trial, secrets, trial.found), fallback=repr)

    async def next_request(self) -> MeterRequest | None:
        return await self._meter.next_request()

    async def reply(self, number: int, value: str | None) -> None:
        self._meter.reply(number, value)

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
    def _errors(self) -> Iterator[None]:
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
