"""Any check as a one-line assertion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from handrail.core.caller import CallerLike, given_caller
from handrail.core.check import Check, CheckKind, listed_in, read_check
from handrail.core.check_inputs import CheckInput, CheckInputs
from handrail.core.concurrency import finish
from handrail.core.conversation import Message, MessageLike, is_blank
from handrail.core.errors import InputError, about, under
from handrail.core.executor import execute
from handrail.core.files.yaml import parse_yaml
from handrail.core.history import calls_in
from handrail.core.passages import ContextLike, read_context
from handrail.core.redaction import redact
from handrail.core.reply import HIDDEN_CALLS, Reply, Unknown
from handrail.core.trial import Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome, Verdict
from handrail.providers.messages import read_conversation, read_messages

Subject = str | Reply | Sequence[MessageLike]
CheckSpec = Check | CheckKind | str | Mapping[str, Any]


def assert_passes(
    reply: Subject,
    /,
    *checks: CheckSpec | Sequence[CheckSpec],
    messages: Sequence[MessageLike] | None = None,
    context: ContextLike | None = None,
    caller: CallerLike | None = None,
    judge: Mapping[str, Any] | None = None,
) -> None:
    """Raises `AssertionError` unless every check gives `pass`.

    Args:
        reply: A text, a `Reply`, or a conversation, in which every reply has to pass.
        checks: Each is a `Check`, is written as in a suite, or is a list of those.
        messages: The conversation that came before a single reply. Its tool calls are taken for all that were made.
        context: The passages that were retrieved for a single reply.
        caller: Who is asking: an id, or a mapping with an `id`.
        judge: The settings of the model for judges that name none.
    """
    __tracebackhide__ = True
    try:
        assertion = _Assertion(reply, checks, messages, context, caller, judge)
    except InputError as error:
        raise InputError(redact(str(error))) from None
    if failure := finish(assertion.failure(), assertion.waits):
        raise AssertionError(failure)


async def aassert_passes(
    reply: Subject,
    /,
    *checks: CheckSpec | Sequence[CheckSpec],
    messages: Sequence[MessageLike] | None = None,
    context: ContextLike | None = None,
    caller: CallerLike | None = None,
    judge: Mapping[str, Any] | None = None,
) -> None:
    """`assert_passes` on the test's own event loop, for a check or a judge that needs that loop to go on running.

    Args:
        reply: A text, a `Reply`, or a conversation, in which every reply has to pass.
        checks: Each is a `Check`, is written as in a suite, or is a list of those.
        messages: The conversation that came before a single reply. Its tool calls are taken for all that were made.
        context: The passages that were retrieved for a single reply.
        caller: Who is asking: an id, or a mapping with an `id`.
        judge: The settings of the model for judges that name none.
    """
    __tracebackhide__ = True
    try:
        assertion = _Assertion(reply, checks, messages, context, caller, judge)
    except InputError as error:
        raise InputError(redact(str(error))) from None
    if failure := await assertion.failure():
        raise AssertionError(failure)


class _Assertion:
    def __init__(
        self,
        subject: Subject,
        specs: Sequence[CheckSpec | Sequence[CheckSpec]],
        messages: Sequence[MessageLike] | None,
        context: ContextLike | None,
        caller: CallerLike | None,
        judge: Mapping[str, Any] | None,
    ) -> None:
        self._checks = list(_read_checks(specs, judge))
        if not self._checks:
            raise InputError('There is no check to pass. Give one or more, such as "no_pii" or {"max_words": 100}.')
        self.waits = any(check.waits for check in self._checks)
        self._reply: Reply | None = None
        given = {} if caller is None else {"caller": given_caller(caller)}
        if isinstance(subject, str | Reply):
            self._reply = _surrounded(Reply(subject) if isinstance(subject, str) else subject, messages, context)
            self._reply = replace(self._reply, caller=given.get("caller", self._reply.caller))
            self._transcript = _transcript_of(self._reply)
        elif not isinstance(subject, list | tuple):
            raise InputError(f"The reply should be text, a Reply or a list of messages, not {type(subject).__name__}.")
        elif messages is not None or context:
            raise InputError('A list of messages takes no messages= or context=. A message may have a "context".')
        else:
            self._transcript = Transcript(read_conversation(_read_messages(subject)))
        self._inputs = CheckInputs(self._transcript, given)
        self._has_answer = any(each.role == "assistant" for each in self._transcript.messages)

    async def failure(self) -> str | None:
        verdicts = []
        found = [*listed_in(self._checks)]
        for check in self._checks:
            for check_input in self._shown_to(check):
                said = await execute(check, check_input.reply)
                found += [each for each in said.found if each.private]
                if said.outcome is Outcome.PASS and check.subject != "input" and not self._has_answer:
                    said = Verdict.not_exercised("the conversation has no message of the agent's")
                if said.outcome is not Outcome.PASS:
                    marks = self._inputs.marks(check, check_input, said)
                    verdicts.append(
                        TrialVerdict(check.label, "", "", check_input.turn, said.outcome, said.reason, marks)
                    )
        if not verdicts:
            return None
        return self._explained(Trial("", 1, tuple(verdicts), self._transcript).having_found(found))

    def _shown_to(self, check: Check) -> list[CheckInput]:
        inputs = self._inputs.for_check(check, None)
        if self._reply is None:
            return inputs
        # What came before a single reply is only its background.
        own = [len(self._transcript.messages) - 1]
        sources = own if check.subject in ("reply", "raw") else inputs[-1].sources
        return [CheckInput(self._reply, self._inputs.last_turn, sources)]

    def _explained(self, trial: Trial) -> str:
        # An assertion that passes needs none of these, and they are slow to import.
        from handrail.judges.judge import models_in
        from handrail.results.reports.excerpts import explain_trials
        from handrail.store.redactor import Redactor

        keys = [key for check in self._checks for model in models_in(check) for key in model.credentials()]
        return explain_trials([Redactor(b"").trial(trial, keys)])


def _read_checks(specs: Sequence[object], judge: Mapping[str, Any] | None) -> Iterator[Check]:
    for spec in specs:
        if isinstance(spec, str):
            spec, _ = parse_yaml(spec, Path("the check"))
        for each in spec if isinstance(spec, list | tuple) else [spec]:
            with about("The assertion"):
                yield read_check(each, {"judge": judge})


def _read_messages(messages: Sequence[MessageLike]) -> tuple[Message, ...]:
    with about(""), under("messages"):
        return tuple(read_messages(messages))


def _surrounded(reply: Reply, messages: Sequence[MessageLike] | None, context: ContextLike | None) -> Reply:
    """A blank text is no reply, as in a suite: it would pass every check that forbids something."""
    if messages is not None:
        history = _read_messages(messages)
        calls = calls_in(history) if reply.tool_calls is HIDDEN_CALLS else reply.tool_calls
        reply = replace(reply, messages=history, tool_calls=calls, turns=(history,))
    elif not isinstance(reply.messages, Unknown):
        reply = replace(reply, messages=_read_messages(reply.messages))
    return replace(
        reply, context=read_context(reply.context if context is None else context), silent=is_blank(reply.text)
    )


def _transcript_of(reply: Reply) -> Transcript:
    history = () if isinstance(reply.messages, Unknown) else reply.messages
    calls = () if isinstance(reply.tool_calls, Unknown) else tuple(reply.tool_calls)
    return Transcript((*history, Message("assistant", reply.text, calls, reply.context)))
