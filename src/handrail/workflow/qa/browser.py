"""Starting Chromium, and reading what is on the real page by role and name."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from handrail.workflow import Agent, Contract, Step, WorkflowError
from handrail.workflow.qa.credentials import redacted

if TYPE_CHECKING:
    from playwright import async_api

ACTION_MILLISECONDS = 5_000
NAVIGATION_MILLISECONDS = 30_000
_FLAGS = [
    # These two kinds of traffic would go around an HTTP proxy.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    # The proxy looks names up. The browser needs none, and a page could send data out in one.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Chromium describes each form to its makers, which the proxy would refuse and the report would list.
    "--autofill-server-url=about:blank",
]
_NEEDED = ("PATH", "HOME", "LANG", "PLAYWRIGHT_BROWSERS_PATH")
_NEEDED_ON_WINDOWS = ("SYSTEMROOT", "USERPROFILE", "LOCALAPPDATA", "TEMP", "TMP")


class Browser:
    """How it starts, for observing and for testing.

    A proxy sees each redirect hop, pop-up and WebSocket. Playwright's `route` sees only a redirect's first hop.
    """

    def __init__(self, proxy: str) -> None:
        self.executable = shutil.which("chromium")  # None stands for Playwright's own.
        self.flags = _FLAGS
        self.proxy = proxy
        self.bypass = "<-loopback>"  # By default, Chromium reaches loopback addresses directly.
        self.environment = {name: os.environ[name] for name in (*_NEEDED, *_NEEDED_ON_WINDOWS) if name in os.environ}

    @asynccontextmanager
    async def open(self, url: str, refused: Sequence[str]) -> AsyncIterator["Tab"]:
        """A new browser at `url`. `refused` is the proxy's list, for the error if the page does not load."""
        from playwright.async_api import Error, async_playwright

        async with async_playwright() as playwright:  # Its end closes the browser.
            try:
                chromium = await playwright.chromium.launch(
                    executable_path=self.executable, args=self.flags, env={**self.environment}
                )
                page = await chromium.new_page(base_url=url, proxy={"server": self.proxy, "bypass": self.bypass})
                await (tab := Tab(page)).load(url)
            except Error as error:
                kept = f" The browser was refused {', '.join(refused)}." if refused else ""
                raise WorkflowError(redacted(f"{url} could not be observed: {first_line(error)}.{kept}")) from None
            yield tab


def first_line(error: "async_api.Error") -> str:
    return error.message.partition("\n")[0].removesuffix(".")


_MOST_ELEMENTS = 150
_MOST_CHARACTERS = 300
FIELDS = {"textbox", "searchbox", "spinbutton", "combobox"}


class Objective(Contract):
    url: str
    objective: str


class Element(Contract):
    id: str
    role: str
    name: str
    position: int | None = None
    """Which one it is, where several have this role and name."""

    @property
    def locator(self) -> tuple[str, str, int | None]:
        return self.role, self.name, self.position

    def __str__(self) -> str:
        return f"{self.role} {self.name!r}"


class Page(Contract):
    url: str
    title: str
    objective: str
    elements: list[Element]
    text: list[str]
    refused: Sequence[str] = ()


class Observer(Agent[Objective, Page]):
    name = "observe"

    async def run(self, given: Objective, step: Step) -> Page:
        async with step.network() as network:
            page = await _look(given, Browser(network.proxy), network.refused)
        return page.model_copy(update={"refused": [redacted(each) for each in network.refused]})


async def _look(given: Objective, browser: Browser, refused: Sequence[str]) -> Page:
    from playwright.async_api import Error

    async with browser.open(given.url, refused) as tab:
        try:
            return await tab.read(given.objective)
        except Error as error:
            raise WorkflowError(redacted(f"{given.url} could not be observed: {first_line(error)}.")) from None


_POLL_MILLISECONDS = 100
_QUIET_MILLISECONDS = 300
_UNCHANGED_MILLISECONDS = 2_000


class Tab:
    """An open page, which knows when it has come to rest."""

    def __init__(self, page: "async_api.Page") -> None:
        self.page = page
        self._tree: list[Any] = []
        self._pending: set[async_api.Request] = set()
        page.on("request", lambda request: self._pending.add(request))
        page.on("requestfinished", lambda request: self._pending.discard(request))
        page.on("requestfailed", lambda request: self._pending.discard(request))

    async def load(self, url: str) -> None:
        from playwright.async_api import Error

        self.page.set_default_navigation_timeout(NAVIGATION_MILLISECONDS)
        response = await self.page.goto(url)
        if response and not response.ok:
            # Our own proxy answers so for a host that it cannot reach.
            hint = ", as it is when the application is not running" if response.status == HTTPStatus.BAD_GATEWAY else ""
            raise Error(f"the answer was HTTP {response.status}{hint}")
        # A page that draws itself with scripts may still be empty.
        drawn = self.page.locator("a, button, input, select, textarea, h1, h2, p, [role]")
        await drawn.filter(visible=True).first.wait_for()
        self.page.set_default_timeout(ACTION_MILLISECONDS)
        await self.settle()

    async def settle(self, for_a_change: bool = False) -> None:
        """Waits until nothing loads or changes, for as long as a step would. A change that is due gets longer."""
        from playwright.async_api import Error, TimeoutError

        before, quiet = self._tree, 0
        for _ in range(ACTION_MILLISECONDS // _POLL_MILLISECONDS):
            last, quiet = self._tree, 0 if self._pending else quiet + _POLL_MILLISECONDS
            try:
                self._tree = await self.page.aria_snapshot_json()
            except TimeoutError:
                raise
            except Error:  # The page was replaced while it was read.
                quiet = 0
            if self._tree != last:
                quiet = 0
            if quiet >= (_UNCHANGED_MILLISECONDS if for_a_change and self._tree == before else _QUIET_MILLISECONDS):
                return
            await asyncio.sleep(_POLL_MILLISECONDS / 1000)
        self._pending.clear()  # A stream of events never ends, and must not hold up each later step.

    def is_astray(self, refused: Sequence[str]) -> bool:
        """It shows the proxy's refusal or the browser's own error, and not the application."""
        origin = urlsplit(self.page.url)[:2]
        return origin[0] == "chrome-error" or any(urlsplit(each)[:2] == origin for each in refused)

    async def read(self, objective: str) -> Page:
        return read_page(self.page.url, await self.page.title(), objective, self._tree)


def read_page(url: str, title: str, objective: str, tree: list[Any]) -> Page:
    """The named elements and the text of an accessibility tree. What a field holds is left out."""
    nodes = list(_flatten(tree))
    named = [(node["role"], node["name"]) for node in nodes if node.get("name")]
    total, seen = Counter(named), Counter[tuple[str, str]]()
    elements = []
    for number, (role, name) in enumerate(named[:_MOST_ELEMENTS], 1):
        position = seen[role, name] if total[role, name] > 1 else None
        seen[role, name] += 1
        elements.append(Element(id=f"e{number}", role=role, name=redacted(name), position=position))
    text = [node["text"] for node in nodes if node.get("text") and node["role"] not in FIELDS]
    return Page(
        url=redacted(url),
        title=redacted(title)[:_MOST_CHARACTERS],
        objective=objective,
        elements=elements,
        text=[redacted(each)[:_MOST_CHARACTERS] for each in text[:_MOST_ELEMENTS]],
    )


def _flatten(nodes: list[Any]) -> Iterator[dict[str, Any]]:
    for node in nodes:
        if isinstance(node, str):
            yield {"role": "text", "text": node}
        else:
            yield node
            yield from _flatten(node.get("children", []))
