"""A long YAML text is read by a quicker parser, which must not change what it means."""

import random
from pathlib import Path

import pytest

from handrail.core.errors import InputError
from handrail.core.files import libyaml, yaml

ROOT = Path(__file__).parents[3]
PIECES = [
    *"ab \n:?[]{},\"'#|>&*!-%@\\1~é😀\xa0=./`\t\r\x85\u2028\ufeff\x00",
    *("k: ", "a: ", "- ", ": ", "? ", ", ", " #", "\n  ", "\n ", "\n    ", "\n\n", "\n  \n", "\n  - ", "\n  b: "),
    *('"x"', "'y'", "|\n ", ">\n  ", "|-", ">+", "|2", "&a ", "&b ", "*a", "! ", "!!str ", "<<: ", "\n#c\n"),
    *("\n---\n", "\n...\n", "%YAML 1.1\n---\n", "yes", "true", "0o7", "1e3", "1:30", "null", "$1,000", " #12"),
    *("http://h:1", "x" * 1022, "[" * 70, r"\n", r"\x41", r"\N", r"\/", r"\'", r"\ud83d", r"\U00110000"),
]
AROUND = [
    *(("", ""), ("k: ", ""), ("k: ", "\nz: 1\n"), ("- ", "\n"), ("k:\n  - a", "\n"), ('k: "', '"')),
    *(("k: [", "]"), ("k: [a", "]"), ('k: ["a"', "]"), ("k: {", "}\n"), ("k: {a: ", "}")),
    *(("k: |\n", "\nz: 1"), ("k: >\n  a", "\n"), ("- &a {b: c}\n- ", "\n")),
]


def paths_in(data, path=()):
    yield (*path, "absent")
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield from paths_in(data[key], (*path, key))


def meaning(text, monkeypatch, long):
    monkeypatch.setattr(yaml, "_LONG", long)
    try:
        data, line_of = yaml.parse_yaml(text, Path("suite.yaml"))
    except InputError as error:
        return str(error)
    return repr(data), [line_of(path) for path in paths_in(data)]


def count_quick(texts, monkeypatch):
    """How many of the texts libyaml takes. Each has to mean what it means without it."""
    taken = [text for text in texts if libyaml.compose(text)]
    for text in taken:
        assert meaning(text, monkeypatch, 0) == meaning(text, monkeypatch, len(text) + 1), repr(text)
    return len(taken)


@pytest.mark.parametrize("count", [600, pytest.param(50_000, marks=pytest.mark.slow)])
def test_any_text_has_the_same_data_lines_and_errors(count, monkeypatch):
    rng = random.Random(count)
    texts = ("".join(rng.choices(PIECES, k=rng.randint(1, 6))).join(rng.choice(AROUND)) for _ in range(count))
    assert count_quick(texts, monkeypatch) > count / 5


@pytest.mark.parametrize(
    "text",
    [
        'k: ["a":b]',
        "k: !",
        "k: |#\n a",
        "k: |\n \n  a",
        "- &a b\n- *a: c",
        "k:\tb",
        "%YAML 1.1\n---\nk: yes",
        "[" * 10**5,
    ],
    ids=lambda text: text[:20],
)
def test_what_the_parsers_read_differently_is_not_taken(text):
    assert libyaml.compose(text) is None


def test_what_people_usually_type_is_taken(monkeypatch):
    text = (
        "---\n# Cases\nshared: &shared {tags: [a], vars: {url: http://host:80/?q}}\ncases:\n"
        "  - <<: *shared\n    input: |\n      Bonjour ! R&D: **now**\n\n    expect: [contains: 'a', plain_text]\n"
        '  - {input: Is it 😀?, "id": "007", context: }\n'
    )
    assert count_quick([text], monkeypatch) == 1


@pytest.mark.slow
def test_the_files_of_this_project_mean_the_same(monkeypatch):
    files = [file for folder in ("examples", "tests") for file in (ROOT / folder).rglob("*.yaml")]
    texts = [file.read_text(encoding="utf-8") for file in files]
    assert count_quick(texts, monkeypatch) > 0.9 * len(texts)
