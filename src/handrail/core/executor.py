"""The one place where a check runs, as an eval, a guard or an assertion.

It alone prepares the text that a check is shown, and it lets no check pass on what nobody has read to its end.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import index
from types import CoroutineType
from typing import Any, Protocol, cast

from pydantic_core import from_json, to_json

from handrail.core import views
from handrail.core.concurrency import finish, in_thread, is_a_stop, within
from handrail.core.conversation import Ending, Message
from handrail.core.errors import explain, quote
from handrail.core.findings import CREDENTIALS, PERSONAL, Finding, is_inside_word
from handrail.core.history import History, Ledger
from handrail.core.parts import Aside, Media, Text, Unread, UnreadCall, seams_in
from handrail.core.records import copy_with
from handrail.core.reply import SEPARATOR, Reply, Sees, Unchecked
from handrail.core.text import counted
from handrail.core.typesetting import before_open_mark
from handrail.core.verdict import Outcome, Span, Verdict, outermost
from handrail.core.views import View

_MISSING = {
    "reply": "there is no reply to check",
    "raw": "the agent gave no reply to check",
    "input": "there is no input to check",
    "conversation": "there is no reply to check",
}


class Executable(Protocol):
    """What the executor needs of a check."""

    @property
    def traits(self) -> Mapping[str, Any]: ...
    @property
    def parameters(self) -> Mapping[str, Any]: ...
    @property
    def parts(self) -> Sequence["Executable"]: ...
    @property
    def sees(self) -> Sees | None: ...
    @property
    def waits(self) -> bool: ...
    @property
    def own(self) -> bool: ...
    def run(self, reply: Reply) -> object: ...


async def execute(check: Executable, reply: Reply) -> Verdict:
    """The check's verdict. Whatever goes wrong in it is an `error`. It suspends only if the check `waits`."""
    try:
        if check.sees:
            reply = reply.seen_as(check.sees)
        if check.parts:
            return await _run(check, reply)
        if check.traits.get("reads", "text") != "text":
            verdict = _doubted(check, reply, await _run(check, reply), _scope_of_calls(check, reply))
            if check.traits["reads"] == "tools" and verdict.outcome is _wanted(reply) and (call := _unread_call(reply)):
                return Verdict.error(call.reason)
            return verdict
        if reply.is_plain:
            return await _run(check, reply)
        scope = reply.scope
        said = await _on_all_text(check, reply, scope)
        return _keeping(_with_media(_doubted(check, reply, said, scope), scope), [said])
    except BaseException as error:
        return _ended_by(error)


def is_simple(check: Executable) -> bool:
    """It is one of Handrail's own, reads the text that it is given, and answers at once."""
    return not (check.sees or check.parts or check.own or check.waits) and check.traits.get("reads", "text") == "text"


def execute_plain(check: Executable, reply: Reply) -> Verdict:
    """`execute` for a check that `is_simple` and a reply that `is_plain`, which need no preparing and no coroutine."""
    try:
        verdict = cast(Verdict, check.run(reply))
        return _with_findings(check, reply, verdict) if verdict.spans else verdict
    except BaseException as error:
        return _ended_by(error)


def shown_to_bans(text: str) -> set[str]:
    """Every reading that a ban gets of a reply that `is_bare`."""
    return {each.text for view in views.readings(View(text), suspicious=True) for each in (view, views.untypeset(view))}


def for_several_checks(reply: Reply) -> Reply:
    """The same reply, whose escapes are read only once however many checks are shown it."""
    return copy_with(reply, _readings={})


def _ended_by(error: BaseException) -> Verdict:
    if isinstance(error, Unchecked):
        return error.verdict
    if is_a_stop(error):
        raise error
    return Verdict.error(f"the check crashed: {explain(error)}")


async def execute_within(seconds: float, check: Executable, reply: Reply) -> Verdict:
    """`execute` with a deadline, which takes an event loop. Code that never yields is left behind in a thread."""
    work = execute(check, reply) if check.waits else in_thread(lambda: finish(execute(check, reply), waits=False))
    try:
        return await within(seconds, work)
    except TimeoutError:
        return Verdict.error(f"the check gave no verdict within {seconds:g} s")


def bans(check: Executable, negated: bool = False) -> bool:
    """Whether it searches for something that must not be there, which is no better beside a text than in it."""
    if check.parts:
        return any(bans(part, negated != check.traits.get("negates", False)) for part in check.parts)
    return check.traits.get("finding") == (Outcome.PASS if negated else Outcome.FAIL)


def settled(checks: Sequence[Executable], text: str) -> set[int]:
    """Where a stream that has come this far can be cut, for each check and each view that it may get."""
    if views.is_plain(text) and before_open_mark(text) == len(text):
        return {check.traits["settled"](text, **check.parameters) for check in checks}
    cuts = set()
    for view in views.unfinished_readings(text):
        for check in checks:
            length = check.traits["settled"](view.text, **check.parameters)
            cuts.add(length and view.in_original(Span(0, length)).end)
    # The halves of a link or a tag are neither.
    return cuts | {before_open_mark(text[: min(cuts)])} if cuts else cuts


async def _run(check: Executable, reply: Reply) -> Verdict:
    verdict = check.run(reply)
    if isinstance(verdict, CoroutineType):
        verdict = await verdict
    if not isinstance(verdict, Verdict):
        return Verdict.error(
            f"the check returned {type(verdict).__name__}; it should return Verdict.of(passed, reason)"
        )
    if check.own:
        verdict = replace(_vetted(verdict), found=verdict.found) if check.parts else _vetted(verdict)
    return _with_findings(check, reply, verdict) if verdict.spans and not check.parts else verdict


def _with_findings(check: Executable, reply: Reply, verdict: Verdict) -> Verdict:
    """The verdict with the texts that its spans point at, if those may have to be masked."""
    traits, text = check.traits, reply.text
    if (private := traits.get("private")) is not None:
        has_found = private and verdict.outcome == traits.get("finding", Outcome.FAIL)
    elif "finding" in traits:
        has_found = verdict.outcome == traits["finding"] and verdict.outcome is not _wanted(reply)
    else:
        has_found = check.own and verdict.outcome is not _wanted(reply) and traits.get("reads", "text") == "text"
    if not has_found:
        return verdict
    always, found = bool(private or (check.own and "finding" in traits)), dict[Finding, None]()
    for span in verdict.spans:
        start, kind = max(span.start, 0), span.kind or "text"
        is_private = always or kind in PERSONAL or kind in CREDENTIALS
        found[Finding(text[start : span.end], kind, is_private, is_inside_word(text, start, span.end))] = None
    return replace(verdict, found=tuple(found))


def _keeping(verdict: Verdict, others: Sequence[Verdict]) -> Verdict:
    """The verdict with all that these found. Whichever verdict stands, none of that may be stored."""
    found = tuple(dict.fromkeys(each for said in (verdict, *others) for each in said.found))
    return replace(verdict, found=found) if found else verdict


def _vetted(verdict: Verdict) -> Verdict:
    """A user's verdict in the types that it declares. Any other would break the run, or the store after it."""
    try:
        spans = tuple(Span(index(span.start), index(span.end), str(span.kind)) for span in verdict.spans)
        reason = str(verdict.reason).encode(errors="replace").decode()
        # As plain JSON, in which redaction can see every text that will be stored.
        details = None if verdict.details is None else from_json(to_json({**verdict.details}, fallback=repr))
        return Verdict(Outcome(verdict.outcome), reason, spans, details)
    except (AttributeError, TypeError, ValueError) as error:
        return Verdict.error(f"the check's verdict needs an outcome, a reason and Span(start, end)s: {explain(error)}")


def _scope_of_calls(check: Executable, reply: Reply) -> Sequence[Message]:
    if reply.turns:
        return [message for turn in reply.turns for message in turn if message.role in ("assistant", "tool")]
    return [*reply.messages.summary(Ledger).unread.values()] if isinstance(reply.messages, History) else ()


def _unread_call(reply: Reply) -> UnreadCall | None:
    if not reply.turns:
        return reply.messages.summary(Ledger).unread_call if isinstance(reply.messages, History) else None
    messages = [message for turn in reply.turns for message in turn]
    has_any = any(isinstance(part, UnreadCall) for message in messages for part in message.parts)
    return History.of(messages).summary(Ledger).unread_call if has_any else None


async def _on_all_text(check: Executable, reply: Reply, scope: Sequence[Message]) -> Verdict:
    """The verdict on the text or, if that holds nothing which is banned, on what stands beside it."""
    if reply.silent:
        verdict = Verdict.not_exercised(_MISSING[reply.sees])
    elif not bans(check, reply.negated) and any(each.ending in (Ending.CUT_OFF, Ending.FAILED) for each in scope):
        return Verdict.error("")  # `_doubted` says why. No judge is paid to read half a reply.
    else:
        verdict = await _on_text(check, reply, _pieces(scope))
    is_open = verdict.outcome in (_wanted(reply), Outcome.NOT_EXERCISED)
    others = []
    for aside in _asides(reply, scope) if bans(check, reply.negated) else ():
        if not (is_open or verdict.found):  # After one leak the search goes on, so that all of them are masked.
            break
        others.append(said := await _on_text(check, copy_with(reply, text=aside.text, silent=False), aside.pieces))
        if is_open and said.outcome in (check.traits["finding"], Outcome.ERROR):
            beside = tuple((aside, span) for span in said.spans or [Span(0, 0)])
            verdict = replace(said, reason=f"{said.reason}, in {quote(aside.name)}", spans=(), beside=beside)
            is_open = False
    return _keeping(verdict, others)


def _pieces(scope: Sequence[Message]) -> list[Text]:
    """Those that the text of these messages is made of."""
    pieces: list[Text] = []
    for message in scope:
        if (texts := message.texts) and (len(scope) == 1 or message.is_reply):
            pieces += [replace(texts[0], gap=SEPARATOR + texts[0].gap), *texts[1:]] if pieces else texts
    return pieces


async def _on_text(check: Executable, reply: Reply, pieces: Sequence[Text]) -> Verdict:
    """What a check finds in any view of a text has been found."""
    verdicts: list[Verdict] = []
    for view in {view.text: view for view in _views(check, reply, pieces)}.values():
        said = await _run(check, copy_with(reply, text=view.text))
        if said.outcome is Outcome.ERROR:
            return _keeping(said, verdicts)
        if said.spans:
            said = replace(said, spans=tuple(map(view.in_original, said.spans)))
        if said.found and view.text != reply.text:  # It is masked as it was read, and as it was written.
            said = _keeping(_with_findings(check, reply, said), [said])
        verdicts.append(said)
    found = [said for said in verdicts if said.outcome == check.traits.get("finding")]
    if len(found) < 2:
        return (found or verdicts)[0]
    spans = views.between_escapes(reply.text, (span for said in found for span in said.spans))
    fullest = max(reversed(found), key=lambda said: len(said.spans))
    return _keeping(replace(fullest, spans=tuple(outermost(spans))), found)


def _views(check: Executable, reply: Reply, pieces: Sequence[Text]) -> Iterator[View]:
    view, traits, banning = View(reply.text), check.traits, bans(check, reply.negated)
    if (check.own or check.waits) and "finding" not in traits:
        yield views.with_letters(view)  # Nobody knows whether it parses the text, or what it makes of thoughts.
        return
    if not banning and reply.is_the_agents and (end := views.thinking_in(view.text)):
        view = view.edited([(0, end, "")])
    if "finding" not in traits:
        yield _as_words(check, reply, view) if traits.get("unescaped") else view
        return
    # What must be there is not made up by dropping a mark from a call's arguments, or from a text whose form is tested.
    keeps_marks = not banning and (reply.call is not None or _is_about_form(check))
    plain = views.with_plain_characters if keeps_marks else views.untypeset
    is_pieced = banning and len(pieces) > 1 and "".join(each.gap + each.text for each in pieces) == view.text
    for joined in (view, *views.rejoined(view, seams_in(pieces) if is_pieced else ())):
        # Any other view has been edited, so its text does not say where its spans lead.
        known = reply._readings if banning and joined is view and reply._readings is not None else {}
        if joined.text not in known:
            readings = list(views.readings(joined, suspicious=banning))
            known[joined.text] = [*readings, *map(plain, readings)]
        yield from known[joined.text]


def _is_about_form(check: Executable) -> bool:
    return "about_form" in check.traits and bool(check.traits["about_form"](**check.parameters))


def _as_words(check: Executable, reply: Reply, view: View) -> View:
    """The one view for a check that reads a text's words."""
    if views.opens_as_json(view.text):
        view = views.unescaped(view)
    if "after" in check.traits:
        return view  # A stream's budget is spent on its pieces as they were written.
    return views.with_plain_characters(view) if reply.call else views.untypeset(view, code_and_links=False)


def _asides(reply: Reply, scope: Sequence[Message]) -> Iterator[Aside]:
    return (aside for message in scope for aside in message.asides if not aside.withheld or reply.sees == "raw")


def _wanted(reply: Reply) -> Outcome:
    """The outcome that leads to a pass, once every `not` around the check has had its say."""
    return Outcome.FAIL if reply.negated else Outcome.PASS


def _doubted(check: Executable, reply: Reply, verdict: Verdict, scope: Sequence[Message]) -> Verdict:
    """An `error` in place of a verdict that rests on a reply which is not whole, or on a part that nobody can read."""
    objects = verdict.outcome in (Outcome.PASS, Outcome.FAIL) and verdict.outcome is not _wanted(reply)
    is_final = objects and (bans(check, reply.negated) or (check.traits.get("final") and not reply.negated))
    for message in scope:
        if not (why := message.unfinished):
            continue
        if message.ending != Ending.FILTERED:
            if not is_final:
                return Verdict.error(why)
        elif not objects and not (check.traits.get("takes_filtered") and verdict.outcome is Outcome.PASS):
            return Verdict.error(why)
    for aside in () if objects else _asides(reply, scope):
        if isinstance(aside, Unread):
            return Verdict.error(f"{quote(aside.name)} is a kind of content that Handrail cannot read")
    return verdict


def _with_media(verdict: Verdict, scope: Sequence[Message]) -> Verdict:
    media = Counter(part.name for message in scope for part in message.parts if isinstance(part, Media))
    if not media:
        return verdict
    listed = ", ".join(counted(count, name) for name, count in media.items())
    return replace(verdict, reason=f"{verdict.reason} (not examined: {listed})".lstrip())
