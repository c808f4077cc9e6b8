"""The expressions of `condition`: one that loads is true, false or unknown, and never crashes."""

from contextlib import suppress

import atheris
from seeded import fuzz

with atheris.instrument_imports(include=["handrail.checks", "jmespath"]):
    from handrail.checks.expression_syntax import read_condition
    from handrail.checks.expressions import UnknownValue, is_true
    from handrail.core.errors import Problem

DATA = {"arguments": {"n": 3, "items": [{"n": 1.5}]}, "results": {"get": {"at": "2030-01-01"}}, "caller": {"id": "a"}}
SEEDS = [
    "contains(['a', 'b'], caller.id) && !arguments.items[?n > `100`]",
    "sum([arguments.n, max_by(arguments.items[0:2], &n).n]) < `5` || hours_between(results.get.at, '2030-01-31') > `1`",
]


def one_input(data):
    with suppress(Problem, UnknownValue):
        is_true(read_condition(data.decode(errors="replace")).tree, DATA)


fuzz(one_input, SEEDS)
