"""The test account, which only the browser and the test process may see."""

import html
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, quote_plus

from handrail import redact
from handrail.workflow import WorkflowError

VARIABLES = {"email": "TEST_USER_EMAIL", "password": "TEST_USER_PASSWORD"}

_MASK = b"[REDACTED]"
_SIGNS_IN = re.compile("cookie|authorization|token|api-?key", re.IGNORECASE)
_SHORTEST = 8  # A shorter value, such as "yes", signs nobody in, and stands in much else.


def account(variables: Iterable[str]) -> dict[str, str]:
    names = sorted(set(variables))
    if unset := [name for name in names if not os.environ.get(name)]:
        raise WorkflowError(f"The tests need the test account. Set {' and '.join(unset)}.")
    return {name: os.environ[name] for name in names}


def redacted(text: str) -> str:
    """The text without the test account, and without any other secret."""
    return redact(text, account_forms())


def redact_files(folder: Path) -> None:
    """Playwright's reports and traces record what was typed and what was sent."""
    for file in folder.rglob("*"):
        if file.suffix == ".zip":
            _redact_trace(file)
        elif file.is_file() and file.suffix != ".png":
            file.write_bytes(_masked(file.read_bytes()))


def _redact_trace(file: Path) -> None:
    try:
        with zipfile.ZipFile(file) as trace:
            entries = {name: trace.read(name) for name in trace.namelist()}
    except zipfile.BadZipFile:  # The time limit cut it short. It cannot be cleaned, or opened.
        file.unlink()
        return
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as trace:
        sessions = {value for name in entries if name.endswith(".network") for value in _sessions_in(entries[name])}
        for name, content in entries.items():
            trace.writestr(name, _masked(content, sessions))


def _sessions_in(network: bytes) -> Iterator[str]:
    """What the browser signed in with, as it stands in a trace: its cookies, and headers that authorize."""
    for line in network.splitlines():
        exchange = json.loads(line).get("snapshot", {})
        for side in (exchange.get("request", {}), exchange.get("response", {})):
            headers = [each for each in side.get("headers", ()) if _SIGNS_IN.search(each["name"])]
            values = (each["value"] for each in (*headers, *side.get("cookies", ())))
            yield from (json.dumps(value, ensure_ascii=False)[1:-1] for value in values if len(value) >= _SHORTEST)


def _masked(content: bytes, also: Iterable[str] = ()) -> bytes:
    for form in (*sorted(also, key=len, reverse=True), *account_forms()):
        content = content.replace(form.encode(), _MASK)
    return content


def account_forms() -> list[str]:
    """The email and the password as they stand in text, a URL, a form, markup and JSON. The longest come first."""
    plain = {value for name in VARIABLES.values() if (value := os.environ.get(name))}
    found = set(plain)
    for value in plain:
        form = quote_plus(value, safe="*").replace("~", "%7E")
        found |= {quote(value), quote(value, safe="!*'()"), quote_plus(value), form, repr(value)[1:-1]}
    found |= {json.dumps(each, ensure_ascii=only)[1:-1] for each in found for only in (True, False)}
    found |= {html.escape(each, quote=quotes) for each in found for quotes in (True, False)}
    return sorted(found, key=len, reverse=True)
