"""Checks on which language a text is in."""

from typing import Annotated

from handrail.checks.languages.detection import looks_foreign, name, shares, users_language
from handrail.core.check import check
from handrail.core.errors import Problem
from handrail.core.reply import NO_HISTORY, Reply
from handrail.core.settings import Many, vetted_by
from handrail.core.verdict import Verdict
from handrail.core.vocabulary import others, supported

_MOST_IN_OTHERS = 0.2


def _known(code: str) -> None:
    known = others()["known"].split()
    if code not in known:
        base = code.lower().replace("_", "-").partition("-")[0]
        advice = f'Write "{base}".' if base in known else f"The codes are {', '.join(known)}."
        raise Problem(f'is "{code}", which is not the code of a language that can be detected. {advice}')


@check(unescaped=True)
def language(reply: Reply, codes: Many[Annotated[str, vetted_by(_known)]], allow_short: bool = False) -> Verdict:
    """The text is in this language, or in these: `de`, or `[de, fr]`.

    The codes are ISO 639's, for about 100 languages. It fails when over a fifth of the words stand in sentences of
    another language. Code, addresses and quotations do not count. A text that is too short to tell, such as `OK`, is an
    `error`. With `allow_short` it passes, unless it is in another script or shows a sign of an unsupported language.
    """
    return _is_in(reply, codes, allow_short, "")


@check(unescaped=True)
def same_language(reply: Reply, allow_short: bool = False) -> Verdict:
    """The text is in the user's language.

    That is the language of the user's latest message that is long enough to tell. If there is none, the outcome is
    `error`, or `pass` with `allow_short`. The text itself is read as by `language`.
    """
    if reply.messages is NO_HISTORY:
        return NO_HISTORY.verdict
    if wanted := users_language(reply):
        return _is_in(reply, (_base(wanted),), allow_short, ", which the user wrote in")
    if not any(message.role == "user" for message in reply.messages):
        return Verdict.error("there is no message from the user to compare with")
    return _untold("what the user wrote is too short to tell its language", allow_short)


def _is_in(reply: Reply, codes: tuple[str, ...], allow_short: bool, whose: str) -> Verdict:
    counts = shares(reply.text)
    if not counts:
        if allow_short and set(codes) <= set(supported()) and looks_foreign(reply.text, codes):
            return Verdict.of(False, f"not in {' or '.join(map(name, codes))}{whose}")
        return _untold("the text is too short to tell its language", allow_short)
    ranked = [code for code, _ in counts.most_common()]
    unwanted = [code for code in ranked if _base(code) not in codes]
    if sum(map(counts.__getitem__, unwanted)) <= counts.total() * _MOST_IN_OTHERS:
        return Verdict.of(True, f"in {name(ranked[0])}{whose}")
    partly = "partly " if len(unwanted) < len(ranked) else ""
    return Verdict.of(False, f"{partly}in {name(unwanted[0])}, not {' or '.join(map(name, codes))}{whose}")


def _untold(reason: str, allow_short: bool) -> Verdict:
    return Verdict.of(True, reason) if allow_short else Verdict.error(f"{reason}. `allow_short: true` lets that pass")


def _base(code: str) -> str:
    """Hindi in Latin letters, `hi-Latn`, is Hindi."""
    return code.partition("-")[0]
