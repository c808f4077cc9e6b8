import sys
from pathlib import Path

from handrail.cli.options import Ci, Overrides, SuitePath
from handrail.core.problems import InputError


def coverage(path: SuitePath = Path(), overrides: Overrides = None, ci: Ci = False) -> None:
    """Find the guards and permissions that a suite does not test.

    Exits 0 if each is covered, 1 if one is not, and 3 if errors leave that unknown.
    """
    import asyncio

    from handrail.cli.screen import console
    from handrail.report.coverage import show_coverage
    from handrail.runner.coverage import coverage_of
    from handrail.suite import load_suite

    suite = load_suite(path, overrides or ())
    policy = suite.engine and suite.engine.policy
    if not policy or not (policy.guards or (policy.permissions and policy.permissions.rules())):
        raise InputError(f'{suite.file}: the suite has no "policy" with guards or rules, so there is nothing to cover.')
    found = asyncio.run(coverage_of(suite, policy))
    show_coverage(found, console(ci))
    gaps = [each for each in found if not each.covered]
    sys.exit(0 if not gaps else 3 if all(each.unknown for each in gaps) else 1)
