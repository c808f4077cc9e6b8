"""promptfoo's templates: each is rendered or refused, and never ends in a traceback."""

from contextlib import suppress

import atheris
from seeded import fuzz

with atheris.instrument_imports(include=["handrail.judges.imported", "jinja2"]):
    from handrail.core.errors import Problem
    from handrail.judges.imported.nunjucks import render

VARS = {"a": 'x"y', "n": "3", "list": ["p", 1, None], "map": {"b": [1]}}
SEEDS = [
    '{{ a }} {{ list | join(", ") }} {% for k, v in map %}{{ k ~ v | dump(2) }}{% endfor %}',
    '{% if n > 2 and a == "x" %}y{% elseif not list %}z{% endif %}{% set x = n * 2 %}{# c #}',
    "{% macro f(x, y=1) %}{{ x }}{% endmacro %}{{ f(map.b[0]) }}{% raw %}{{ a }}{% endraw %}",
]


def one_input(data):
    for into in ("text", "json"):
        with suppress(Problem):
            render(data.decode(errors="replace"), VARS, into)


fuzz(one_input, SEEDS)
