import ast
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.workflow import Project
from handrail.workflow.qa import generator
from handrail.workflow.qa.browser import Element, read_page
from handrail.workflow.qa.generator import acted_on, build, candidates_for
from handrail.workflow.qa.planner import Scenario
from handrail.workflow.qa.script import Script, step_at

CLICK, SEE = {"action": "click", "element": "e1"}, {"action": "expect_visible", "element": "e1"}
BUTTON = Element(id="e1", role="button", name="Go")
PATH = "tests/generated/test_a.py"


def generated(text="Go", steps=(CLICK, SEE), elements=(BUTTON,), language="python"):
    plan = {"preconditions": [], "steps": [{"action": "a", "expected": "b"}], "automatable": True, "risks": []}
    scenario = Scenario(id="TS-1", title=text, requirements=["REQ-1"], priority="P0", **plan)
    project = Project(base_url="http://shop.test/login?a=1#b", language=language)
    return build(project, scenario, Script(name="a", steps=steps), list(elements))


def saying(text, language):
    steps = [{"action": "fill", "element": "e1", "text": text}, {"action": "expect_text", "text": text}]
    return generated(text, steps, [Element(id="e1", role="textbox", name=text)], language)


awkward = st.lists(st.sampled_from(["'", '"', "\\", "\n", "\r", "\u2028", "{x}", "${x}", "`", "\0", "😀"]) | st.text())


@given(awkward.map(lambda parts: f"a{''.join(parts)}z"))
def test_any_text_enters_the_code_only_as_a_literal(text):
    def shape(code):
        return [type(node) for node in ast.walk(ast.parse(code))]

    code = saying(text, "python").code
    assert shape(code) == shape(saying("plain", "python").code)
    assert [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)].count(text) == 3
    literal = r'"(?:[ !#-\[\]-~\x7f]|\\.)*"'
    typescript = [re.sub(literal, "", saying(each, "typescript").code).splitlines()[1:] for each in (text, "plain")]
    assert typescript[0] == typescript[1]


@pytest.mark.parametrize("name", ["../a", "a/b", "a\\b", "/a", "a.py", "a\n", "", "A", "a" * 61])
def test_a_name_is_never_a_path(name):
    with pytest.raises(ValueError, match="name"):
        Script(name=name, steps=[SEE])


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([SEE, CLICK], "must be an expectation"),
        ([CLICK, {"action": "expect_no_text", "text": "Error"}], "must follow an expectation"),
        ([{"action": "expect_text", "text": " "}], "at least 1 character"),
        ([{"action": "evaluate", "text": "alert(1)"}, SEE], "evaluate"),
        ([SEE | {"element": "e9"}], "no element with the id 'e9'"),
        ([{"action": "fill", "element": "e1", "text": "a"}, SEE], "fill does not work on e1"),
    ],
)
def test_a_script_that_cannot_fail_or_cannot_run_is_refused(steps, complaint):
    with pytest.raises(ValueError, match=complaint):
        Script(name="a", steps=steps).require_fit([BUTTON])


@pytest.mark.parametrize("link", ["tests", "tests/generated", PATH])
def test_nothing_is_written_through_a_link(tmp_path, link):
    (outside := tmp_path / "outside").mkdir()
    (place := tmp_path / "root" / link).parent.mkdir(parents=True)
    place.symlink_to(outside / "new.py" if link == PATH else outside)
    with pytest.raises(generator.NotWritten, match="is a link"):
        generator.write(tmp_path / "root", PATH, generated().code, "#")
    assert list(outside.iterdir()) == []


def test_only_an_untouched_generated_file_is_replaced(tmp_path):
    generator.write(tmp_path, PATH, generated("Old").code, "#")
    generator.write(tmp_path, PATH, generated("New").code, "#")
    assert "New" in Path(tmp_path, PATH).read_text()
    Path(tmp_path, PATH).write_text("def test_mine(): ...\n")
    with pytest.raises(generator.NotWritten, match="by somebody"):
        generator.write(tmp_path, PATH, generated().code, "#")


def test_twins_are_told_apart_and_what_a_field_holds_is_not_observed():
    tree = [{"role": "main", "children": [{"role": "button", "name": "Go"}] * 2}]
    page = read_page("", "", "", [*tree, {"role": "textbox", "name": "Card", "text": "private"}])
    assert "private" not in page.model_dump_json()
    test = generated(steps=[CLICK | {"element": "e2"}, SEE], elements=page.elements)
    assert "exact=True).nth(1).click()" in test.code


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_only_an_action_can_be_repaired(language):
    test = generated(language=language)
    lines = test.code.splitlines()
    repairable = [line for at, line in enumerate(lines, 1) if acted_on(test, step_at(at, test.code, test.script))]
    assert repairable == [line for line in lines if ".click()" in line] != []


@pytest.mark.parametrize(
    ("now", "candidates"),
    [
        ([("button", "Run"), ("button", "Skip"), ("link", "Help")], ["Run"]),
        ([("button", "Skip")], []),
        ([("button", "Go"), ("button", "Run")], []),
    ],
)
def test_only_a_new_element_can_stand_for_one_that_is_gone(now, candidates):
    test = generated(elements=[BUTTON, Element(id="e2", role="button", name="Skip")])
    page = read_page("", "", "", [{"role": role, "name": name} for role, name in now])
    assert [each.name for each in candidates_for(BUTTON, test, page)] == candidates
