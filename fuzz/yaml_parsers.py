"""Any text as YAML: libyaml and ruamel.yaml give the same data on the same lines, or the same `InputError`."""

from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handrail.core.files", "ruamel"]):
    from handrail.core.errors import InputError
    from handrail.core.files import libyaml, yaml  # noqa: F401

from seeded import fuzz

SEEDS = [
    "shared: &a {tags: [a], url: http://host:80/?q}\ncases:\n  - <<: *a\n    input: |\n      Hi\n\n    n: 1.10\n",
    "---\n# Cases\n- {input: \"Hi\\n\", 'id': 007, context: }\n- text: >-\n    one\n    two\n  more: a\n    b\n",
]


def paths_in(data, path=()):
    yield path
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield from paths_in(data[key], (*path, key))


def meaning(text, long):
    yaml._LONG = long
    try:
        data, line_of = yaml.parse_yaml(text, Path("suite.yaml"))
    except InputError as error:
        return str(error)
    return repr(data), [line_of(path) for path in paths_in(data)]


def one_input(data):
    text = data.decode(errors="replace")
    assert meaning(text, 0) == meaning(text, len(text) + 1), text


if __name__ == "__main__":
    fuzz(one_input, SEEDS)
