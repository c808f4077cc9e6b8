"""Any check as a one-line assertion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.check import Check, CheckKind
from handrail.core.conversation import Message, calls_in, is_blank
from handrail.core.executor import execute
from handrail.core.messages import MessageLike, read_messages
from handrail.core.problems import InputError, Problem
from handrail.core.redaction import redact
from handrail.core.reply import HIDDEN_CALLS, Reply, Unknown
from handrail.core.scenes import Scene, Scenes
from handrail.core.spelling import read_check
from handrail.core.trial import Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.core.waiting import finish
from handrail.files.yaml import parse_yaml

Subject = str | Reply | Sequence[MessageLike]
Spelling = Check | CheckKind | str | Mapping[str, Any]


def assert_passes(
    reply: Subject,
    /,
    *checks: Spelling | Sequence[Spelling],
    messages: Sequence[MessageLike] | None = None,
    context: Sequence[str] = (),
    judge: Mapping[str, Any] | None = None,
) -> None:
    """Raises `AssertionError` unless every check gives `pass`.

    `reply` is a text that follows `messages`, a `Reply`, or a conversation, in which every reply has to pass. A check
    is an object, or is spelled as in a suite. `judge` has the settings of the model for judges that name none.
    """
    __tracebackhide__ = True
    try:
        assertion = _Assertion(reply, checks, messages, context, judge)
    except InputError as error:
        raise InputError(redact(str(error))) from None
    if failure := finish(assertion.failure(), assertion.waits):
        raise AssertionError(failure)


async def aassert_passes(
    reply: Subject,
    /,
    *checks: Spelling | Sequence[Spelling],
    messages: Sequence[MessageLike] | None = None,
    context: Sequence[str] = (),
    judge: Mapping[str, Any] | None = None,
) -> None:
    """`assert_passes` on the test's own event loop, for a check or a judge that needs that loop to go on running."""
    __tracebackhide__ = True
    try:
        assertion = _Assertion(reply, checks, messages, context, judge)
    except InputError as error:
        raise InputError(redact(str(error))) from None
    if failure := await assertion.failure():
        raise AssertionError(failure)


class _Assertion:
    def __init__(
        self,
        subject: Subject,
        spellings: Sequence[Spelling | Sequence[Spelling]],
        messages: Sequence[MessageLike] | None,
        context: Sequence[str],
        judge: Mapping[str, Any] | None,
    ) -> None:
        self._checks = list(_read_checks(spellings, judge))
        if not self._checks:
            raise InputError('There is no check to pass. Give one or more, such as "no_pii" or {"max_words": 100}.')
        self.waits = any(check.waits for check in self._checks)
        self._reply: Reply | None = None
        passages = (context,) if isinstance(context, str) else tuple(context)
        if isinstance(subject, str | Reply):
            self._reply = _surrounded(Reply(subject) if isinstance(subject, str) else subject, messages, passages)
            self._transcript = _transcript_of(self._reply)
        elif not isinstance(subject, list | tuple):
            raise InputError(f"The reply should be text, a Reply or a list of messages, not {type(subject).__name__}.")
        elif messages is not None or passages:
            raise InputError('A list of messages takes no messages= or context=. A message may have a "context".')
        else:
            self._transcript = Transcript(_read_messages(subject))
        self._scenes = Scenes(self._transcript, {})

    async def failure(self) -> str | None:
        verdicts = []
        for check in self._checks:
            for scene in self._shown_to(check):
                said = await execute(check, scene.reply)
                if said.outcome is not Outcome.PASS:
                    marks = self._scenes.marks(check, scene, said.spans)
                    verdicts.append(TrialVerdict(check.label, "", "", scene.turn, said.outcome, said.reason, marks))
        return self._explained(Trial("", 1, tuple(verdicts), self._transcript)) if verdicts else None

    def _shown_to(self, check: Check) -> list[Scene]:
        scenes = self._scenes.for_check(check, None)
        if self._reply is None:
            return scenes
        # What came before a single reply is only its background.
        own = [len(self._transcript.messages) - 1]
        sources = own if check.subject in ("reply", "raw") else scenes[-1].sources
        return [Scene(self._reply, self._scenes.last_turn, sources)]

    def _explained(self, trial: Trial) -> str:
        # An assertion that passes needs none of these, and they are slow to import.
        from handrail.judges.judging import models_in
        from handrail.store.redacting import Redactor
        from handrail.testing.explaining import explain_trials

        keys = [key for check in self._checks for model in models_in(check) for key in model.credentials()]
        return explain_trials([Redactor(b"").trial(trial, keys)])


def _read_checks(spellings: Sequence[object], judge: Mapping[str, Any] | None) -> Iterator[Check]:
    for spelling in spellings:
        if isinstance(spelling, str):
            spelling, _ = parse_yaml(spelling, Path("the check"))
        for each in spelling if isinstance(spelling, list | tuple) else [spelling]:
            try:
                yield read_check(each, {"judge": judge})
            except Problem as problem:
                raise InputError(problem.sentence("The assertion")) from None


def _read_messages(messages: Sequence[MessageLike]) -> tuple[Message, ...]:
    try:
        return read_messages(messages)
    except Problem as problem:
        raise InputError(problem.under("messages").sentence("")) from None


def _surrounded(reply: Reply, messages: Sequence[MessageLike] | None, context: Sequence[str]) -> Reply:
    """A blank text is no reply, as in a suite: it would pass every check that forbids something."""
    if messages is not None:
        history = _read_messages(messages)
        calls = calls_in(history) if reply.tool_calls is HIDDEN_CALLS else reply.tool_calls
        reply = replace(reply, messages=history, tool_calls=calls, turns=(history,))
    elif not isinstance(reply.messages, Unknown):
        reply = replace(reply, messages=_read_messages(reply.messages))
    return replace(reply, context=context or reply.context, silent=is_blank(reply.text))


def _transcript_of(reply: Reply) -> Transcript:
    history = () if isinstance(reply.messages, Unknown) else reply.messages
    calls = () if isinstance(reply.tool_calls, Unknown) else tuple(reply.tool_calls)
    return Transcript((*history, Message("assistant", reply.text, calls, tuple(reply.context))))
