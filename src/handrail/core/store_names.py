"""What a store is called. The guard and the observers must know one when they see it, and import no store."""

import os
import re

from handrail.core.errors import InputError

DEFAULT_STORE = ".handrail"
DATABASE = "store.sqlite"


class Store:
    """Receipts, approvals or counts in a store of Handrail's, as against a sink or an approver of the user's own."""

    address: str | os.PathLike[str]
    is_remote: bool


def is_url(address: object) -> bool:
    return isinstance(address, str) and bool(re.match(r"[a-zA-Z][\w+.-]+://", address))


def require_folder(store: str | os.PathLike[str]) -> None:
    """Refuses a database's address, also one that was taken for a path, and does not repeat it or its password."""
    if re.search(r"(?i)\bpostgres(ql)?(\+\w+)?:[/\\]|\w\w:[/\\].*@|\b(dbname|password) ?=", os.fspath(store)):
        raise InputError(
            "The store has to be a folder here. PostgreSQL holds only receipts, approvals and limits, for `serve`,"
            " `mcp`, `exec`, `approvals`, `receipts`, `replay` and `view`. In Python, give its URL as a string."
        )
