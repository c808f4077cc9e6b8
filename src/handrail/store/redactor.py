"""Taking what was found out of records before they are stored. Reports read the store, so they never see it."""

import hmac
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from hashlib import sha256
from itertools import repeat, starmap
from typing import Any, Self, TypeVar

from handrail.core.conversation import GuardVerdict, Message, Redaction, is_only_text
from handrail.core.findings import CREDENTIALS, PROMPT, Finding
from handrail.core.masker import SHORTEST, ApproversMasker, Masker, labelled_secret
from handrail.core.parts import Aside, Text, joined, seams_in
from handrail.core.receipt import ApprovalRequest
from handrail.core.redaction import redact
from handrail.core.secrets import MASK, find_secrets, might_hold_secret
from handrail.core.trial import Mark, Trial, TrialVerdict
from handrail.core.verdict import Outcome, Span
from handrail.core.views import View, rejoined

T = TypeVar("T")

# Reviews travel between stores, so they cannot rest on a keyed hash. These few digits tell one card from another,
# and are too few to confirm a guess at it.
_PORTABLE_DIGITS = 3
_SMALLEST_SECRET = 10 ** (SHORTEST - 1)


class Redactor:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._known: dict[str, Finding] = {}
        self._prompts: dict[str, Message] = {}

    @classmethod
    def of(cls, connection: sqlite3.Connection) -> Self:
        return cls(connection.execute("SELECT value FROM hash_key").fetchone()[0])

    def digest(self, text: str) -> str:
        """A hash that only this store can make, so that a guess at a secret cannot be tried against a report."""
        return hmac.digest(self._key, text.encode(errors="backslashreplace"), "sha256").hex()

    def hide(self, secrets: Iterable[str | Finding]) -> None:
        """From now on these are masked, whether or not a check finds them. A plain text is a credential."""
        for each in _as_findings(secrets):
            self._known[each.value] = each
            if each.kind == PROMPT:  # It opens every trial, so it is masked only once.
                self._prompts[each.value] = self._message(Message("system", each.value), Masker([each]), keyed=False)

    def record(self, value: T, found: Iterable[Finding] = ()) -> T:
        """Any record or JSON. A secret that is recognised anywhere in it is masked everywhere in it."""
        return Masker([*found, *self._known.values(), *_long_enough(_Texts(value).secrets())]).record(value)

    @staticmethod
    def for_approver(request: ApprovalRequest) -> ApprovalRequest:
        """The request as a person sees it, with its recipients, amounts and words."""
        return ApproversMasker([*request.found, *_long_enough(_Texts(request).secrets())]).record(request)

    def prompt(self, text: str) -> str:
        """A system prompt as it stands in a trial."""
        return self._prompts[text].content if text in self._prompts else self.record(text)

    def settings(self, value: Any) -> Any:
        """JSON that later runs are compared with, so its masks have no hint that could differ."""
        if isinstance(value, Mapping):
            return {
                self.settings(key): MASK if labelled_secret(key, item) else self.settings(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return type(value)(map(self.settings, value))
        return redact(value, self._known) if type(value) is str else value

    def trial(self, trial: Trial, known: Iterable[str | Finding] = ()) -> Trial:
        """What was found anywhere in a trial is masked everywhere in it, and spans move with the text."""
        messages, found = trial.transcript.messages, trial.found
        own = {each.value: each for each in _as_findings(known)} if known else {}
        given = self._known | own if own else self._known
        if self._prompts and messages[:1] and messages[0].role == "system" and messages[0].content in self._prompts:
            messages = (self._prompts[messages[0].content], *messages[1:])
            trial = replace(trial, transcript=replace(trial.transcript, messages=messages))
        parts: list[object] = [*messages, trial.transcript.fault, trial.evidence]
        parts += [each.fault for each in trial.transcript.attempts]
        parts += [said for each in trial.verdicts for said in (each.reason, each.details)]
        texts = _Texts(*parts)
        secrets = texts.secrets(given) if found or texts.might_hold_secret(given) else []
        if not secrets and not found:
            return trial
        if any(each.kind == PROMPT for each in found):  # A leak may be reworded, and its source would give it away.
            found += [Finding(each.content, PROMPT) for each in messages if each.role == "system" and not each.redacted]
        found = list(dict.fromkeys([*found, *given.values(), *_long_enough(secrets)]))
        keyed = bool(secrets) or any(each.kind in CREDENTIALS and each.value not in given for each in found)
        return self._masked(trial, Masker(found), Masker([*found, *secrets]), keyed)

    def would_mask(self, reason: str, trial: Trial, known: Iterable[str | Finding] = ()) -> bool:
        """Whether any of this text would be masked, were it the reason of one more verdict on the trial."""
        verdicts = (*trial.verdicts, TrialVerdict("", "", "", None, Outcome.PASS, reason))
        return self.trial(replace(trial, verdicts=verdicts), known).verdicts[-1].reason != reason

    def _masked(self, trial: Trial, masker: Masker, of_reasons: Masker, keyed: bool) -> Trial:
        """A reason may quote a short secret without the label by which it is known."""
        messages, masked = trial.transcript.messages, cache(masker.masked)

        def moved(mark: Mark) -> Mark:
            span = masked(mark.text_in(messages[mark.message])).moved(Span(mark.start, mark.end))
            return replace(mark, start=span.start, end=span.end)

        def of_check(verdict: TrialVerdict) -> TrialVerdict:
            details = masker.record(verdict.details)
            if verdict.details and verdict.judged:  # Reports know a judge's verdict by its keys.
                details = {key: masker.record(value) for key, value in verdict.details.items()}
            marks, reason = tuple(map(moved, verdict.marks)), of_reasons.reason(verdict.reason)
            return replace(verdict, reason=reason, marks=marks, details=details, found=())

        def of_guard(verdict: GuardVerdict, seen: str) -> GuardVerdict:
            spans = () if verdict.stage == "tool_call" else tuple(map(masked(seen).moved, verdict.spans))
            return replace(verdict, reason=of_reasons.reason(verdict.reason), spans=spans, found=())

        kept = []
        for each in messages:
            guards = tuple(of_guard(verdict, each.content if each.raw is None else each.raw) for verdict in each.guards)
            kept.append(replace(self._message(replace(each, guards=()), masker, keyed), guards=guards))
        transcript = replace(masker.record(replace(trial.transcript, messages=())), messages=tuple(kept))
        verdicts = tuple(map(of_check, trial.verdicts))
        return replace(trial, verdicts=verdicts, transcript=transcript, evidence=masker.record(trial.evidence))

    def _message(self, message: Message, masker: Masker, keyed: bool) -> Message:
        """A finding may lie across the pieces of a text, so they are masked as one."""
        content = masker.masked(message.content)
        parts = [_aside(part, masker) if isinstance(part, Aside) else part for part in message.parts]
        kept = masker.record(replace(message, parts=tuple(parts)).with_content(content.text))
        if kept == message and kept.dump() == message.dump():  # Only the second compares its parts' sources.
            return message
        texts = [aside.text for aside in message.asides]
        earlier = [message.redacted.digest] if message.redacted else []
        calls = [(call.name, call.arguments, call.result) for call in message.tool_calls]  # Ids differ in each run.
        said = ascii((message.content, message.raw, message.context.passages, calls, *texts, *earlier))
        digest = self.digest(said) if keyed else sha256(said.encode()).hexdigest()[:_PORTABLE_DIGITS]
        spans = {*content.spans, *map(content.moved, message.redacted.spans if message.redacted else ())}
        return replace(kept, redacted=Redaction(tuple(sorted(spans)), digest))


def _aside(aside: Aside, masker: Masker) -> Aside:
    """A secret may also be known by the key in front of it."""
    masked = masker.text(aside.text)
    return aside if masked == aside.text else replace(aside, pieces=(Text(masked),))


def _as_findings(secrets: Iterable[str | Finding]) -> Iterator[Finding]:
    for each in secrets:
        yield from [each] if isinstance(each, Finding) else _long_enough([Finding(each)])


def _long_enough(secrets: Iterable[Finding]) -> list[Finding]:
    """Local servers are given keys such as "x" or "none", and masking those everywhere would ruin the text."""
    return [each for each in secrets if len(each.value) >= SHORTEST]


class _Texts:
    """Every text in some records or JSON, in each form in which a check would read it."""

    __slots__ = ("_labelled", "_texts")

    def __init__(self, *values: object) -> None:
        self._texts: list[str] = []
        self._labelled: list[tuple[object, object]] = []
        self._add(values)

    def might_hold_secret(self, known: Iterable[str]) -> bool:
        """Most hold nothing that even starts like one, which a single scan can tell."""
        return might_hold_secret("\n".join([*self._texts, *[f'"{key}": ' for key, _ in self._labelled]]), known)

    def secrets(self, known: Collection[str] = ()) -> list[Finding]:
        found = [Finding(text[at.start : at.end], at.kind) for text in self._texts for at in find_secrets(text, known)]
        return [*found, *filter(None, starmap(labelled_secret, self._labelled))]

    def _add(self, values: Iterable[Any]) -> None:
        for value in filter(None, values):
            if isinstance(value, str):
                self._texts.append(value)
            elif isinstance(value, (tuple, list)):
                self._add(value)
            elif (kind := type(value)) is int or kind is float:
                if value >= _SMALLEST_SECRET:
                    self._texts.append(str(value))
            elif kind is Message and is_only_text(value):
                self._add({**vars(value), "parts": value.content, "ending": None}.values())
            elif names := getattr(value, "__dataclass_fields__", None):
                self._add(map(getattr, repeat(value), names))
                if isinstance(value, (Message, Aside)):
                    self._add_joined(value.pieces if isinstance(value, Aside) else value.texts)
            elif isinstance(value, Mapping):
                self._labelled += value.items()
                self._add([*value, *value.values()])

    def _add_joined(self, pieces: Sequence[Text]) -> None:
        if len(pieces) > 1 or (pieces and pieces[0].gap):
            whole = View(joined(pieces))
            self._texts += [view.text for view in (whole, *rejoined(whole, seams_in(pieces)))]
