import json

import pytest

from handrail import Message
from handrail.core.files.document import read_yaml
from handrail.core.settings import Settings
from handrail.evals.targets import Target
from handrail.evals.targets.base import Session


class Suite(Settings):
    target: Target


@pytest.fixture
def load(tmp_path):
    """Reads a target from a file, as a suite does. It is given as YAML, or as keywords."""

    def load(yaml=None, **settings):
        file = tmp_path / "suite.yaml"
        file.write_text(yaml or json.dumps({"target": settings}))
        return read_yaml(file).validate(Suite, "the suite").target

    return load


@pytest.fixture
def talk():
    """Says each input to a target in turn, and gives the session."""

    async def talk(target, *inputs, session=None, system=None, **vars):
        session = session or Session([Message("system", system)] if system else [], vars)
        for text in inputs:
            session.messages.append(Message("user", text))
            await target.respond(session)
        return session

    return talk
