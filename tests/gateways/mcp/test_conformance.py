from contextlib import ExitStack
from functools import cached_property

import pytest
from anyio.from_thread import start_blocking_portal
from conformance import Conformance
from mcp import Client


class McpGateway:
    """The official client, in front of the proxy."""

    def __init__(self, site, stack, front, kind, server, fetcher):
        self.site, self.stack, self.front, self.kind = site, stack, front, kind
        self.server, self.fetcher = server, fetcher
        self.portal = stack.enter_context(start_blocking_portal())

    @cached_property
    def client(self):
        target = self.front(self.kind, "--policy", self.site.policy, "--store", self.site.store, *self.server)
        return self.stack.enter_context(self.portal.wrap_async_context_manager(Client(target)))

    def read(self, path):
        return self.attempt("read_text_file", path=path)

    def write(self, path, text):
        return self.attempt("write_file", path=path, content=text)

    def fetch(self, url):
        self.site.set_policy(arguments={"fetch": {"url": "hosts"}})
        self.server = self.fetcher
        return self.attempt("fetch", url=url)

    def attempt(self, tool, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments).model_dump_json()


class TestStdio(Conformance):
    @pytest.fixture
    def gateway(self, site, front, program, scripted):
        # Its folder is not the workspace, so it would take a relative path for another file.
        filesystem = ["--", program("mcp-server-filesystem"), site.root.parent]
        with ExitStack() as stack:
            yield McpGateway(site, stack, front, "stdio", filesystem, ["--", *scripted.command])


class TestHttp(Conformance):
    @pytest.fixture
    def gateway(self, site, front, sdk_url):
        with ExitStack() as stack:
            yield McpGateway(site, stack, front, "http", ["--url", sdk_url], ["--url", sdk_url])
