import json
import subprocess
import sys

import jsonschema
import pytest
from pydantic import TypeAdapter

from handrail import InputError
from handrail.evals.targets import Target, called

EXAMPLES = [
    {"type": "chat", "base_url": "http://models.test/v1", "model": "m", "tools": [{"name": "a", "result": 1.5}]},
    {"type": "http", "url": "http://bot.test", "request": {"q": "{{ input }}"}, "error_when": [{"path": "$.error"}]},
    {"type": "python", "function": "json:dumps"},
    {"type": "command", "command": [sys.executable], "stand_in": True},
    {"type": "scripted", "replies": ["a", {"output": "b"}]},
]


@pytest.mark.parametrize(
    ("yaml", "complaint"),
    [
        ("target: chat", ':1: the suite: target should be a mapping with a "type"'),
        ("target:\n  model: m", ':1: the suite: target needs a "type". Use one of: chat, http, python'),
        ("target:\n  url: u\n  type: htp", ':3: the suite: target has an unknown type "htp". Did you mean "http"'),
        ("target:\n  type: chat\n  modle: m", ':3: the suite: target has an unknown key "modle". Did you mean "model"'),
        ("target:\n  type: chat\n  model: m", ':1: the suite: target needs "base_url"'),
        ("target:\n  type: chat\n  model: m\n  base_url: a", ":4: the suite: target.base_url should be a URL"),
    ],
)
def test_a_wrong_target_is_named_with_its_line(load, yaml, complaint):
    with pytest.raises(InputError, match=complaint):
        load(yaml)


@pytest.mark.parametrize("settings", EXAMPLES, ids=lambda settings: settings["type"])
def test_every_kind_loads_fits_the_schema_and_has_an_identity(load, settings):
    target = load(**settings)
    assert json.loads(json.dumps(target.identity()))["type"] == settings["type"]
    assert target.stand_in is (settings["type"] in ("command", "scripted"))
    schema = jsonschema.Draft202012Validator(TypeAdapter(Target).json_schema())
    assert schema.is_valid(settings)
    assert not schema.is_valid({**settings, "unknown": 1})


def test_heavy_libraries_wait_until_a_target_needs_them():
    code = """
import asyncio, sys, handrail.evals.targets
from handrail.providers.transport import connections
async def main():
    async with connections(): pass
asyncio.run(main())
print([name for name in ("aiohttp", "jinja2", "jsonpath", "tenacity") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_function_in_its_own_process_waits_for_no_library(write):
    write("tool.py", "import sys\ndef loaded(): return [name for name in sys.modules if name.startswith('pydantic')]")
    call = {"reference": "tool.py:loaded", "folder": ".", "args": [], "kwargs": {}, "replies": False, "relayed": None}
    answer = subprocess.check_output([sys.executable, "-P", called.__file__], input=json.dumps(call), text=True)
    assert json.loads(answer) == {"value": [], "notes": []}
