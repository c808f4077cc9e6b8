"""What a worker needs in order to load a suite, when it shares no files with the driver."""

import io
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.core.identity import fingerprint
from handrail.core.problems import InputError
from handrail.evidence.files import is_left_by_runs
from handrail.evidence.fixture import version_of
from handrail.files import read_yaml
from handrail.files.environment import variables_in
from handrail.suite import Suite
from handrail.suite.loading import connection_settings, read_suite

LARGEST = 200 * 2**20

_NOT_SENT = (".git", ".env", ".env.*", "node_modules")
_NAMING_FILES = ("file", "policy", "workspace", "function", "functions", "setup", "python", "command")


@dataclass(frozen=True, slots=True)
class Parcel:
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
    return member.replace(uid=os.geteuid(), gid=os.getegid(), uname="", gname="")


def identity_of(suite: Suite) -> dict[str, str]:
    """What a worker's suite must have in common with the driver's, as hashes."""
    parts = {**suite.configuration, "workspace": version_of(suite.workspace)}
    return {name: fingerprint(value) for name, value in parts.items()}


def pack(suite: Suite, overrides: Sequence[str]) -> tuple[Parcel, dict[str, str | None]]:
    """The suite's files, and the variables that it names. One that is None must be unset, so that its default holds."""
    data = read_suite(suite.file, overrides)
    documents = [data.document, *data.policies.values()]
    folder = suite.file.parent.resolve()
    roots = {folder, *_outside(folder, [each.data for each in documents])}
    top = Path(os.path.commonpath(list(roots))).parent  # The folder's own name may be the suite's.
    parcel = Parcel(_archive(roots, top, suite), str(folder.relative_to(top) / suite.file.name), tuple(overrides))
    policies = [read_yaml(file) for engine in suite.engines for file in engine.policy.files if file.suffix != ".py"]
    named = variables_in([connection_settings(each) for each in (*documents, *policies) if isinstance(each.data, dict)])
    return parcel, {name: os.environ.get(name) for name in (*named, *suite.settings.environment)}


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
