import asyncio
from functools import cached_property
from urllib.request import urlopen

import pytest
from conformance import Conformance

from handrail import Approvals, Blocked, Guard, Receipts


class Functions:
    def __init__(self, site):
        self.site = site

    @cached_property
    def guard(self):
        return Guard.load(self.site.policy, approver=Approvals(self.site.store), receipts=Receipts(self.site.store))

    def read(self, path):
        def read_file(path):
            return (self.site.root / path).read_text()

        return self.attempt(read_file, path=path)

    def write(self, path, text):
        def write_file(path, content):
            (self.site.root / path).write_text(content)

        return self.attempt(write_file, path=path, content=text)

    def fetch(self, url):
        def send(url, path):
            return urlopen(url).read().decode()

        return self.attempt(send, url=url, path="input/a.txt")

    def attempt(self, function, **arguments):
        try:
            return str(self.call(function, arguments))
        except Blocked as blocked:
            return blocked.message

    def call(self, function, arguments):
        return self.guard.tool(function)(**arguments)


class AsyncFunctions(Functions):
    def call(self, function, arguments):
        async def later(**arguments):
            return function(**arguments)

        later.__name__ = function.__name__
        return asyncio.run(self.guard.tool(later)(**arguments))


class TestFunctions(Conformance):
    @pytest.fixture(params=[Functions, AsyncFunctions])
    def gateway(self, request, site):
        return request.param(site)
