"""Credentials in a reply, and the verdict on findings that are too sensitive to quote."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from handrail.core.check import check
from handrail.core.errors import Problem
from handrail.core.reply import Reply
from handrail.core.scanner import Cutter
from handrail.core.secrets import cues, find_secrets, unfinished
from handrail.core.settings import Items, Text
from handrail.core.verdict import Span, Verdict


def absence(spans: Sequence[Span], clean: Verdict) -> Verdict:
    """`clean` when nothing was found. Otherwise the reason counts each kind."""
    if not spans:
        return clean
    counts = Counter(span.kind for span in spans)
    return Verdict.of(False, "found " + ", ".join(f"{kind} ({count})" for kind, count in counts.items()), spans)


_CLEAN = Verdict.of(True, "no secrets")


def _value(value: str) -> str:
    if re.fullmatch(r"\$\{\w+(:-.*)?\}", value := value.strip()):
        raise Problem("is not read from the environment here, so it would never be found. Write the value itself")
    return value


@lru_cache(maxsize=64)
def _cutter(values: tuple[str, ...]) -> Cutter:
    return Cutter(unfinished(values))


@check(private=True, settled=lambda text, values: _cutter(values).in_text(text), cues=cues)
def no_secrets(reply: Reply, values: Items[Annotated[Text, AfterValidator(_value)]] = ()) -> Verdict:
    """The text holds no credential.

    It finds the common providers' keys, JWTs, private keys, passwords in URLs, bearer tokens, values after names such
    as `password` or `api_key`, and the exact `values` that you list. It does not find a secret that is encoded, split
    up, or has neither a known format nor a name. The reason never quotes what was found.
    """
    return absence(find_secrets(reply.text, values), _CLEAN)
