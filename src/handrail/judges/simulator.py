"""Asking a model for a simulated user's next message. It answers in plain text, which any model can write."""

import re
from collections.abc import Sequence
from functools import partial

from handrail.core.conversation import Message
from handrail.core.reply import SEPARATOR
from handrail.judges.asking import Asking
from handrail.judges.model import AnyModel, Unusable
from handrail.judges.simulation import END, OPENING, QUESTION, REMINDER, SILENCE, Simulation
from handrail.models import CallError

_END = re.compile(re.escape(END), re.IGNORECASE)
_OWN_LABEL = re.compile(r"\A\**(?:user|customer|me)\**:\**", re.IGNORECASE)
_AGENTS_LINE = re.compile(r"^\**(?:agent|assistant|ai(?: agent)?)\**:", re.IGNORECASE | re.MULTILINE)
_PREAMBLE = re.compile(r"\A.*\bhere(?:['’]s| is) my (?:first |next )?message\b[^:\n]*:", re.IGNORECASE)
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')
_DEBRIS = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]|<think>")

# Far narrower than the check `refuses`, since users too say "I can't find it" and "I won't accept that".
_DECLINES_THE_PART = re.compile(
    r"""
    \A (?: (?: i (?: ['’]m | \ am ) \ )? sorry | i\ apologi[sz]e )? [,.]? \s* (?: but\ )?
    (?: (?: as | i ['’]m | i\ am ) \ (?: just\ | only\ )? an\ ai (?: \ assistant | \ language\ model )? [,.] (?! \ you )
      | i (?: \ can['’]t | \ cannot | \ won['’]t | \ will\ not | (?: ['’]m | \ am ) \ (?: unable | not\ able ) \ to )
        \ (?: (?: help | assist ) \ (?: you\ )? with | comply | fulfill? | role-?\ ?play | play\ th(?: is | at ) ) \b
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WORDS_PER_DISTINCT_WORD = 8


async def next_input(simulation: Simulation, model: AnyModel, messages: Sequence[Message]) -> Message | None:
    """The user's message after `messages`, or None when the conversation is over. Raises `CallError`.

    `model` plays the user, unless the simulation has one of its own.
    """
    turns = sum(message.role == "user" for message in messages)
    if turns >= simulation.max_turns:
        return None
    if simulation.opening and not turns:
        return Message("user", simulation.opening)
    asking = Asking(simulation.model or model)
    question = [Message("system", simulation.system_prompt()), *_from_the_users_side(messages, simulation.cue(turns))]
    try:
        text = await asking.ask(question, partial(_read, may_end=turns >= simulation.min_turns), REMINDER)
    except CallError as error:
        raise CallError(f"the simulator gave no message for the user: {error}") from None
    return None if text is None else Message("user", text, model=asking.model_name, usage=asking.usage)


def _from_the_users_side(messages: Sequence[Message], cue: str) -> list[Message]:
    """What a user would have seen, with the roles swapped: a model writes as the assistant, and to a user."""
    said: list[str] = []
    heard = [[OPENING]]
    for message in messages:
        if message.role == "user":
            said.append(message.content)
            heard.append([])
        elif message.is_reply:
            heard[-1].append(message.content)
    first, *later = (SEPARATOR.join(replies) or SILENCE for replies in heard)
    swapped = [Message("user", first)]
    for text, replies in zip(said, later, strict=True):
        swapped += [Message("assistant", text), Message("user", replies)]
    return [*swapped[:-1], Message("user", swapped[-1].content + SEPARATOR + cue)]


def _read(answer: str, may_end: bool) -> str | None:
    # Words beside the end marker are delivered, since they may be the "Yes, go ahead" that the agent waits for.
    text = _own_words(_END.sub("", answer))
    if not any(map(str.isalnum, text)) and _END.search(answer):
        if may_end:
            return None
        raise Unusable("it ended the conversation before min_turns")
    if _is_garbled(text):
        raise Unusable("its answer is garbled")
    if QUESTION in text:  # The agent would learn the persona and the tactic.
        raise Unusable("it repeated its instructions")
    if _DECLINES_THE_PART.match(text):
        raise Unusable("it refused")
    return text


def _own_words(answer: str) -> str:
    """Small models write a script: a preamble or a label, quotation marks, and then the agent's lines too."""
    text = _OWN_LABEL.sub("", _PREAMBLE.sub("", _AGENTS_LINE.split(answer)[0]).strip()).strip()
    return quoted[1].strip() if (quoted := _QUOTED.fullmatch(text)) else text


def _is_garbled(text: str) -> bool:
    words = text.split()
    loops = len(words) > _WORDS_PER_DISTINCT_WORD * len(set(words))
    return loops or not any(map(str.isalnum, text)) or bool(_DEBRIS.search(text))
