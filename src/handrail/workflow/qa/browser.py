"""Starting Chromium, and reading what is on the real page by role and name."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any

from handrail.workflow import Agent, Contract, Step, WorkflowError
from handrail.workflow.qa.credentials import redacted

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
        from playwright.async_api import Error

        async with step.network() as network:
            try:
                url, title, tree = await _look(given.url, Browser(network.proxy))
            except Error as error:
                refused = f" The browser was refused {', '.join(network.refused)}." if network.refused else ""
                reason = error.message.partition("\n")[0]
                raise WorkflowError(redacted(f"{given.url} could not be observed: {reason}.{refused}")) from None
        page = read_page(url, title, given.objective, tree)
        return page.model_copy(update={"refused": [redacted(each) for each in network.refused]})


async def _look(url: str, browser: Browser) -> tuple[str, str, list[Any]]:
    from playwright.async_api import Error, async_playwright

    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(
            executable_path=browser.executable, args=browser.flags, env={**browser.environment}
        ) as chromium,
    ):
        page = await chromium.new_page(proxy={"server": browser.proxy, "bypass": browser.bypass})
        response = await page.goto(url)
        if response and not response.ok:
            # Our own proxy answers so for a host that it cannot reach.
            hint = ", as it is when the application is not running" if response.status == HTTPStatus.BAD_GATEWAY else ""
            raise Error(f"the answer was HTTP {response.status}{hint}")
        # A page that draws itself with scripts may still be empty.
        await (
            page.locator("a, button, input, select, textarea, h1, h2, p, [role]").filter(visible=True).first.wait_for()
        )
        return page.url, await page.title(), await page.aria_snapshot_json()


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
