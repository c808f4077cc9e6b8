"""Any check as a one-line assertion, in pytest."""

from handrail.evals.pytest_plugin.assertion import aassert_passes, assert_passes

__all__ = ["aassert_passes", "assert_passes"]
