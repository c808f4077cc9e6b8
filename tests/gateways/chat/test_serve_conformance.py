from urllib.request import urlopen

import pytest
from conformance import Conformance
from openai import OpenAI
from servers import Says, chat_model


class ChatLoop:
    """An application's own tool loop, which makes whatever call the proxy lets through."""

    def __init__(self, site, start, model):
        self.site, self.start, self.model, self.client = site, start, model, None

    def read(self, path):
        return self.attempt("read_file", {"path": path}, (self.site.root / path).read_text)

    def write(self, path, text):
        return self.attempt(
            "write_file", {"path": path, "content": text}, lambda: (self.site.root / path).write_text(text)
        )

    def fetch(self, url):
        return self.attempt("send", {"url": url, "path": "input/a.txt"}, lambda: urlopen(url).read())

    def attempt(self, name, arguments, perform):
        if self.client is None:
            options = ["--policy", self.site.policy, "--store", self.site.store, "--upstream", self.model.url]
            url = self.start("serve", *options, "--port", 0).stdout.readline().split()[-1]
            self.client = OpenAI(base_url=f"{url}/v1", api_key="x")
        self.model.wanted = (name, arguments)
        messages = [{"role": "user", "content": "Go"}]
        said = self.client.chat.completions.create(model="m", messages=messages).choices[0].message
        if said.tool_calls:
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": str(perform())}
            self.client.chat.completions.create(model="m", messages=[*messages, said, result])
        return self.model.requests[-1].messages[-1].content


class TestServe(Conformance):
    lacks = ("outcomes",)

    @pytest.fixture
    def gateway(self, site, fork):
        with chat_model(lambda request: "Done" if request.messages[1:] else Says(calls=[model.wanted])) as model:
            yield ChatLoop(site, fork, model)
