"""Suite files: requirements, cases and the target, checked in full before any call is made."""

from handrail.evals.suite.case import Case, Expectation
from handrail.evals.suite.loader import load_suite, suite_file
from handrail.evals.suite.suite import Suite

__all__ = ["Case", "Expectation", "Suite", "load_suite", "suite_file"]
