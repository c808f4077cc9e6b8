"""Each config gets the verdicts that promptfoo gave it, run as it is and after an import.

benchmarks/promptfoo_verdicts.py records those.
"""

import json
import os
import sys
from pathlib import Path

import pytest
from promptfoo_projects import CONFIGS, VERDICTS, letters_in, mock

# promptfoo has pppfppff: no assertions, JavaScript, a blank, emphasis, an apology, loose JSON, a crash and a mapping.
ON_PURPOSE = {"differences": ["nnepffep"]}
RECORDED = json.loads(VERDICTS.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.stem)
@pytest.mark.parametrize("imported", [False, True], ids=["run", "imported"])
def test_the_verdicts_are_those_of_promptfoo(handrail, monkeypatch, config, imported):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if imported:
        assert handrail("import", config, "--out", "native/deep").code == 0
    with mock() as server:
        monkeypatch.setenv("MOCK_URL", server.url)
        finished = handrail("run", "native/deep" if imported else config, "--out", "out", "--formats", "json")
    assert finished.code != 2, finished.err
    assert letters_in(Path("out")) == (RECORDED | ON_PURPOSE)[config.stem]


def test_each_config_has_a_test_that_promptfoo_passed_and_one_that_it_failed():
    assert [config.stem for config in CONFIGS if not {"p", "f"} <= set("".join(RECORDED[config.stem]))] == []
