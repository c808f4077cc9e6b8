import pytest

from handrail.evals.suite import load_suite


@pytest.fixture
def load(write):
    """Loads a suite whose cases are those of one file."""

    def load(name, content, known=(), judged=False, **entry):
        write(name, content.encode() if isinstance(content, str) else content)
        suite = {
            "target": {"type": "scripted", "replies": ["x"]},
            "requirements": {name: {"checks": ["plain_text"]} for name in known},
            "cases": [{"file": name, **entry}],
        }
        if judged:
            suite["judge"] = {"base_url": "http://127.0.0.1/v1", "model": "never-called"}
        return load_suite(write("suite.yaml", suite))

    return load
