"""Real Chromium, as a plugin for the tests of pages."""

import asyncio
from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def chromium(program):
    """Gives the one browser, which starts when it is first asked for."""
    path = program("chromium")

    @cache
    def launch():
        playwright = stack.enter_context(sync_playwright())
        flags = ["--disable-quic", "--disable-gpu", "--disable-software-rasterizer"]
        browser = stack.enter_context(playwright.chromium.launch(executable_path=path, args=flags))
        stack.callback(chromium)  # To close the browser takes its loop.
        return browser, asyncio.get_running_loop()

    def chromium():
        browser, loop = launch()
        asyncio._set_running_loop(loop)
        return browser

    with ExitStack() as stack:
        yield chromium


@pytest.fixture
def browse(chromium):
    """Opens an address. An error in a script, or anything that a page's own policy refuses, fails the test.

    From the first call on, Playwright's loop is running: run suites before it, or in a process of their own.
    """
    complaints = []

    def browse(address, **options):
        page = stack.enter_context(chromium().new_page(**options))
        page.set_default_timeout(10_000)
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and complaints.append(said.text))
        page.goto(address)
        return page

    with ExitStack() as stack:
        stack.callback(asyncio._set_running_loop, None)  # The next test may run a suite first.
        yield browse
    assert not complaints
