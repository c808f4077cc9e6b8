import pytest

from handrail.evals.suite.scaffold import copy_example


@pytest.fixture
def invoices(write, tmp_path):
    """The example in the working folder, as `init` writes it."""
    copy_example("invoices", tmp_path)
