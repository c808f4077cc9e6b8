import shutil

import pytest

from handrail.suite.examples import copy_example


@pytest.fixture(scope="session")
def first_copy(tmp_path_factory):
    copy_example("invoices", folder := tmp_path_factory.mktemp("invoices"))
    return folder


@pytest.fixture
def invoices(first_copy, write, tmp_path):
    """The example in the working folder, as `init` writes it. Its schemas are slow to make, so they are made once."""
    shutil.copytree(first_copy, tmp_path, dirs_exist_ok=True)
