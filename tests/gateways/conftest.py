import sys

import pytest
from forking import *  # noqa: F403


@pytest.fixture(autouse=True)
def bytecode(tmp_path_factory, monkeypatch):
    """Where bytecode is turned off, each process that these tests start afresh would compile the package."""
    if sys.dont_write_bytecode:
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
