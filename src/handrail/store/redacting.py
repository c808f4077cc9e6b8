"""Taking secrets out of records before they are stored. Reports read the store, so they never see one."""

import hmac
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self, TypeVar, cast

from handrail.core.conversation import GuardVerdict, Message, Redaction
from handrail.core.receipt import ApprovalRequest, Receipt
from handrail.core.redaction import mask, redact, remap
from handrail.core.secrets import MASK, find_secrets, might_hold_secret
from handrail.core.trial import Mark, Trial
from handrail.core.verdict import Span

T = TypeVar("T")

# Local servers are given keys such as "x" or "none", and masking those everywhere would ruin the text.
_SHORTEST_VALUE = 6
_TOKEN = re.compile(rf"[\w+/=.~-]{{{_SHORTEST_VALUE - 1},}}\w")


class Redactor:
    def __init__(self, key: bytes) -> None:
        self._key, self._known = key, frozenset[str]()

    @classmethod
    def of(cls, connection: sqlite3.Connection) -> Self:
        return cls(connection.execute("SELECT value FROM hash_key").fetchone()[0])

    def digest(self, text: str) -> str:
        """A hash that only this store can make, so that a guess at a secret cannot be tried against a report."""
        return hmac.digest(self._key, text.encode(errors="backslashreplace"), "sha256").hex()

    def hide(self, values: Iterable[str]) -> None:
        self._known |= _long_enough(values)

    def record(self, value: T) -> T:
        """Any record or JSON. A secret that is recognised anywhere in it is masked everywhere in it."""
        found = _long_enough(_secrets_in(value, self._known))
        kept = _redacted(value, self._known | found)
        if isinstance(kept, Receipt | ApprovalRequest):
            kept = replace(kept, reason=_without_pieces(kept.reason, found))
        return cast(T, kept)

    def trial(self, trial: Trial, known: Iterable[str] = ()) -> Trial:
        """A secret that is recognised anywhere in a trial is masked everywhere in it, and spans move with the text."""
        given = self._known | _long_enough(known)
        parts = [trial.transcript, trial.evidence, [(each.reason, each.details) for each in trial.verdicts]]
        # Most trials hold nothing that even starts like a secret, which one scan of all their texts can tell.
        suspect = might_hold_secret("\n".join(_texts_in(parts, [])), given)
        if not (found := set(_secrets_in(parts, given) if suspect else ())):
            return trial
        values = given | _long_enough(found)
        messages = trial.transcript.messages

        def moved(mark: Mark) -> Mark:
            message = messages[mark.message]
            text = message.raw or "" if mark.raw else message.content
            span = remap(Span(mark.start, mark.end), find_secrets(text, values))
            return replace(mark, start=span.start, end=span.end)

        verdicts = tuple(
            replace(
                each,
                reason=redact(_without_pieces(each.reason, found), values),
                marks=tuple(map(moved, each.marks)),
                details=_redacted(each.details, values),
            )
            for each in trial.verdicts
        )
        kept = tuple(self._message(message, values, found) for message in messages)
        transcript = _redacted(replace(trial.transcript, messages=kept), values)
        return replace(trial, verdicts=verdicts, transcript=transcript, evidence=_redacted(trial.evidence, values))

    def _message(self, message: Message, values: Collection[str], found: Collection[str]) -> Message:
        seen = find_secrets(message.content if message.raw is None else message.raw, values)

        def moved(verdict: GuardVerdict) -> GuardVerdict:
            spans = () if verdict.stage == "tool_call" else tuple(remap(span, seen) for span in verdict.spans)
            return replace(verdict, reason=_without_pieces(verdict.reason, found), spans=spans)

        kept = replace(message, guards=tuple(map(moved, message.guards)))
        if not any(_secrets_in(message, values)):
            return kept
        spans = find_secrets(message.content, values)
        digest = self.digest(repr((message.content, message.raw, message.context, message.tool_calls)))
        marked = Redaction(tuple(remap(span, spans) for span in spans), digest)
        return replace(kept, content=mask(message.content, spans), redacted=marked)


def _long_enough(values: Iterable[str]) -> frozenset[str]:
    return frozenset(value for value in values if len(value) >= _SHORTEST_VALUE)


def _without_pieces(reason: str, secrets: Collection[str]) -> str:
    """A reason quotes scraps of a reply, in which a secret may be cut short or stand without its label."""
    folded = [secret.casefold() for secret in secrets]
    for secret in secrets:
        reason = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, reason)
    return _TOKEN.sub(lambda token: MASK if any(token[0].casefold() in each for each in folded) else token[0], reason)


def _is_labelled_secret(key: object, value: object) -> bool:
    """As in {"password": "hunter2"}, where only the key shows what the value is."""
    if type(value) is int:
        return bool(find_secrets(f'"{key}": {value}'))
    return isinstance(value, str) and not find_secrets(value) and bool(find_secrets(f'"{key}": "{value}"'))


def _texts_in(values: Iterable[Any], texts: list[str]) -> list[str]:
    """Adds every text that `_secrets_in` would read. Of a labelled value that is the label, where its cue lies."""
    for value in values:
        if not value:
            continue
        if type(value) is str:
            texts.append(value)
        elif names := getattr(value, "__dataclass_fields__", None):
            _texts_in([getattr(value, name) for name in names], texts)
        elif isinstance(value, list | tuple):
            _texts_in(value, texts)
        elif isinstance(value, Mapping):
            texts += [f'"{key}": ' for key in value]
            _texts_in([*value, *value.values()], texts)
    return texts


def _secrets_in(value: Any, known: Collection[str]) -> Iterator[str]:
    if type(value) is str:
        yield from (value[span.start : span.end] for span in find_secrets(value, known))
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_in(key, known)
            yield from [str(item)] if _is_labelled_secret(key, item) else _secrets_in(item, known)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, known)
    elif is_dataclass(value):
        for name in value.__dataclass_fields__:
            if item := getattr(value, name):
                yield from _secrets_in(item, known)


def _redacted(value: Any, known: Collection[str]) -> Any:
    if type(value) is str:
        return redact(value, known)
    if isinstance(value, Mapping):
        return {
            _redacted(key, known): MASK if _is_labelled_secret(key, item) else _redacted(item, known)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(_redacted(item, known) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: _redacted(getattr(value, each.name), known) for each in fields(value)})
    return value
