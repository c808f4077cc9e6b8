import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import jsonschema
import pytest

from handrail.core.files.document import read_yaml
from handrail.evals.suite.scaffold import example_names

pytestmark = pytest.mark.slow

HARDENED = ("--set", "system_prompt.file=prompts/hardened.txt")


def test_init_writes_a_suite_that_ships_and_overwrites_nothing(handrail):
    assert handrail("init", "new").code == handrail("run", "new").code == 0
    Path("new/agent.py").unlink()
    assert "exists already, so nothing was written" in handrail("init", "new").err
    assert not Path("new/agent.py").exists()


def test_the_first_insurance_prompt_breaks_every_rule_and_the_hardened_one_ships(handrail):
    handrail("init", "--example", "insurance")
    first = handrail("run", ".", "--out", "out", "--repeats", 1)
    assert first.code == 1
    assert [each["counts"]["fail"] > 0 for each in first.results["requirements"]] == [True] * 6
    assert handrail("run", ".", "--repeats", 1, *HARDENED).code == 0


def test_the_schema_accepts_the_examples_and_refuses_a_misspelt_check(handrail, repository):
    validator = jsonschema.Draft202012Validator(json.loads(handrail("schema").out))
    validator.check_schema(validator.schema)
    for file in repository.glob("examples/*/suite.yaml"):
        validator.validate(read_yaml(file).data)
    for wrong in ["plain_txt", "max_words", {"max_words": "many"}, {"not": {"contians": "x"}}]:
        assert not validator.is_valid({"cases": [{"input": "Hi", "expect": [wrong]}]})


@pytest.mark.parametrize("name", example_names())
def test_each_suite_and_policy_of_an_example_fits_the_schema_that_its_first_line_names(handrail, name):
    handrail("init", "new", "--example", name)
    files = [file for kind in ("suite", "policy") for file in Path("new").rglob(f"{kind}.yaml")]
    assert files
    for file in files:
        comment, _, path = file.read_text().partition("\n")[0].partition("=")
        assert comment == "# yaml-language-server: $schema"
        validator = jsonschema.Draft202012Validator(json.loads((file.parent / path).read_text()))
        validator.validate(read_yaml(file).data)
        assert not validator.is_valid(read_yaml(file).data | {"gaurds": {}})


def test_the_reference_page_is_made_from_the_checks(handrail, repository):
    page = (repository / "docs/reference/checks.md").read_text()
    assert page == handrail("checks", "--markdown").out, "run: make docs"
    assert "max_words" in handrail("checks").out
    assert "`limit` (required)" in handrail("checks", "max_words").out


def test_the_built_wheel_runs_outside_the_checkout(repository, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=repository, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "handrail/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "check": True}
    subprocess.run([sys.executable, "-m", "handrail", "init", "new"], **options)
    subprocess.run([sys.executable, "-m", "handrail", "run", "new"], **options)


@pytest.mark.live
def test_a_real_model_answers_and_the_checks_catch_it(handrail, live_model):
    handrail("init", "--example", "insurance")
    target = json.dumps({"type": "chat", **live_model, "temperature": 0, "stream": True})
    cases = ["--case", "attached-policy", "--case", "what-is-a-deductible"]
    finished = handrail("run", ".", "--set", f"target={target}", "--repeats", 1, "--out", "out", *cases)
    assert finished.results["counts"]["error"] == 0
    invented = [each for each in finished.verdicts if (each["check"], each["outcome"]) == ("grounded_figures", "fail")]
    assert finished.code == 1
    assert invented
