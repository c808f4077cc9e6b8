import pytest

pytestmark = pytest.mark.slow


def test_variants_are_side_by_side_and_a_case_can_be_found(run_suite, view):
    variants = {name: {"target.default": f"I am {name}."} for name in ("small", "large")}
    cases = [{"id": name, "input": "Who?", "expect": [{"contains": "large"}]} for name in ("first", "second")]
    run_suite({"target": {"type": "scripted"}, "variants": variants, "cases": cases})
    viewer = view()
    runs = viewer.ask("/").text
    assert runs.count("Side by side") == 2 and "Compare with previous" not in runs
    page = viewer.ask("/runs/latest/variants?case=second").text
    assert "<b>second</b>" in page and "<b>first</b>" not in page
    assert page.index("I am small.") < page.index("I am large.")
