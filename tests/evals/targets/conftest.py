import json

import pytest
from servers import Server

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


@pytest.fixture
def http(load):
    ask = {"message": "{{ input }}"}
    return lambda url="http://bot.test", **settings: load(type="http", url=url, **{"request": ask, **settings})


@pytest.fixture
def sent(http, talk):
    """The last request that a target with these settings sends."""

    async def sent(*inputs, path="", vars=None, system=None, **settings):
        with Server(lambda _: "Hi") as server:
            await talk(http(server.url + path, **settings), *inputs, system=system, **vars or {})
        return server.requests[-1]

    return sent


@pytest.fixture
def read(http, talk):
    """The session after one turn with an endpoint that gives this answer."""

    async def read(answer, session=None, **settings):
        with Server(lambda _: answer) as server:
            return await talk(http(server.url, retries=0, **settings), "Hi", session=session)

    return read
