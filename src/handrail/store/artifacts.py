"""Finding and reading the stores that CI jobs have uploaded."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from handrail.core.errors import InputError
from handrail.core.store_names import DATABASE
from handrail.store.runs import Store


def stores_in(path: Path) -> list[Path]:
    """The database files at any depth, since CI systems put each download in folders of their own."""
    if found := [path] if path.is_file() else sorted(path.rglob(DATABASE)):
        return found
    if not path.exists():
        raise InputError(f"{path}: there is no such folder.")
    raise InputError(f"{path}: there is no store in it. Did the upload leave out hidden folders, such as .handrail?")


@contextmanager
def open_copy(file: Path) -> Iterator[Store]:
    """Even to read a store, SQLite writes beside it, and folds its log into it. So this opens a copy."""
    with TemporaryDirectory(prefix="handrail-") as folder, ExitStack() as opened:
        try:
            shutil.copyfile(file, Path(folder, DATABASE))
            if (log := file.with_name(f"{file.name}-wal")).exists():
                shutil.copyfile(log, Path(folder, f"{DATABASE}-wal"))
            # In a block of its own, so that an error in another store is not blamed on this one.
            with Store.open(Path(folder)) as store:
                if not store.is_sound():
                    raise InputError(f"{file}: the store is damaged. Was it copied while its run went on?")
            store = opened.enter_context(Store.open(Path(folder)))
        except OSError as error:
            raise InputError(f"{file}: the store cannot be read: {error.strerror}.") from None
        except InputError as error:
            named = str(error).replace(str(Path(folder, DATABASE)), folder).replace(folder, str(file))
            raise InputError(named) from None
        yield store
