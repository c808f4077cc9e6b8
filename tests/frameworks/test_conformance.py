import json
from functools import cached_property
from urllib.request import urlopen

import pytest
from conformance import Conformance
from frameworks.rigs import FRAMEWORKS, LangGraph, calling
from servers import chat_model

from handrail import Approvals, Guard, Receipts


class AgentGateway:
    """Asks the agent for a call, which the scripted model makes."""

    def __init__(self, rig, site, model):
        self.rig, self.site, self.model = rig, site, model

    @cached_property
    def agent(self):
        site = self.site

        def read_file(path: str) -> str:
            return (site.root / path).read_text()

        def write_file(path: str, content: str) -> str:
            return str((site.root / path).write_text(content))

        def send(url: str, path: str) -> str:
            return urlopen(url).read().decode()

        guard = Guard.load(site.policy, approver=Approvals(site.store), receipts=Receipts(site.store))
        return self.rig(self.model.base_url, guard, [read_file, write_file, send])

    def read(self, path):
        return self.attempt("read_file", path=path)

    def write(self, path, text):
        return self.attempt("write_file", path=path, content=text)

    def fetch(self, url):
        return self.attempt("send", url=url, path="input/a.txt")

    def attempt(self, tool, **arguments):
        return self.agent.run(json.dumps([tool, arguments]))


class TestFrameworks(Conformance):
    @pytest.fixture(params=[*FRAMEWORKS, LangGraph])
    def gateway(self, request, site):
        with chat_model(lambda asked: calling([json.loads(asked.input)])(asked)) as model:
            yield AgentGateway(request.param, site, model)
