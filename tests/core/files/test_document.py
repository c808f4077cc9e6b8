import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.core.errors import InputError, Problem
from handrail.core.files.document import from_yaml, line_in_json, read_json, read_yaml
from handrail.core.files.environment import UnsetVariable, expand_environment

NESTED = st.recursive(
    st.none() | st.integers() | st.text(',:[]{}" a\\'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a:,"', max_size=2), inner, max_size=3),
    max_leaves=8,
)


def paths_in(data):
    yield ()
    members = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    yield from ((key, *path) for key, value in members for path in paths_in(value))


@pytest.mark.slow
@given(NESTED)
def test_json_and_yaml_agree_on_the_line_of_any_value(data):
    text = "\n" + json.dumps(data, indent=1)
    as_yaml = from_yaml(text, Path("f"))
    for path in paths_in(data):
        for asked in (path, (*path, "missing")):
            assert f"f:{line_in_json(text, asked)}" == as_yaml.location_of(asked)


def test_a_location_is_found_in_json_that_is_too_large_for_yaml(write):
    document = read_json(write("big.json", ["x" * 9_000_000, {"a": 1}]))
    assert document.location_of([1, "a"]).endswith("big.json:4")


@pytest.mark.parametrize("read", [read_json, read_yaml])
def test_half_a_character_is_replaced_and_a_whole_one_is_kept(write, read):
    file = write("f", r'{"a\ud83d": ["\ude00 \ud83d\ude00 \\ud83d"]}')
    assert read(file).data == {"a\ufffd": ["\ufffd 😀 \\ud83d"]}


def test_an_unset_variable_can_be_told_from_a_wrong_file():
    document = from_yaml("key: ${HANDRAIL_TEST_UNSET}", Path("f"))
    with pytest.raises(Problem) as raised:
        expand_environment(document.data, set())
    assert type(document.error(raised.value.under("target"), "the suite")) is UnsetVariable
    assert type(document.error(Problem("is wrong"), "the suite")) is InputError


@pytest.mark.parametrize("text", [r'a: "\U00110000"', r'a: "\UFFFFFFFF"', "%YAML 1.3\n---\na: 1"])
def test_yaml_on_which_the_parser_itself_breaks_is_refused_with_its_line(text):
    with pytest.raises(InputError, match=r"^f:[23]: not valid YAML"):
        from_yaml(f"\n{text}", Path("f"))


def test_an_error_of_which_the_parser_gives_only_the_context_has_its_line():
    with pytest.raises(InputError, match=r"^f:\d: not valid YAML: more indented"):
        from_yaml("a: |\n \n  \n    text\n", Path("f"))


def test_yes_is_true_where_a_file_asks_for_the_older_yaml():
    assert from_yaml("%YAML 1.1\n---\n[yes, On, no, off]", Path("f")).data == [True, True, False, False]
