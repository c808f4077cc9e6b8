"""What a check is shown."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import islice
from typing import Any, NoReturn

from handrail.core import prose, views
from handrail.core.caller import Caller, EarlierCalls
from handrail.core.conversation import Message, is_blank
from handrail.core.history import History, Ledger
from handrail.core.parts import Aside, Json, Text, ToolCall
from handrail.core.passages import NOT_GIVEN, NOT_SHOWN, Context, Passage, read_context
from handrail.core.text import as_text
from handrail.core.verdict import Verdict

Sees = str
"""One of `SEEN`, or `fields.NAME`."""
SEEN = ("reply", "raw", "input", "context", "conversation")

FIELDS = "fields."
FIELD_NAME = r"[A-Za-z0-9_-]+"
CHANGING = ", as it changed"
"""After a field's name, it names the values that a stream gave it besides any that counts."""

_SENTENCES = "handrail.checks.languages.sentences"  # Named, since the core imports nothing above it.

SEPARATOR = "\n\n"
"""What stands between texts that are shown as one."""


class Unchecked(Exception):
    """Ends a check early, with an `error` or `not_exercised` verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


@dataclass(frozen=True, slots=True)
class Unknown(Sequence[Any]):
    """Stands for a list that nobody knows. A check that looks inside ends there, and cannot take it for empty."""

    verdict: Verdict

    def __getitem__(self, index: object) -> NoReturn:
        raise Unchecked(self.verdict)

    def __len__(self) -> NoReturn:
        raise Unchecked(self.verdict)


NO_HISTORY = Unknown(Verdict.error("this check needs the conversation so far, which was not given (messages=)"))
HIDDEN_CALLS = Unknown(Verdict.not_exercised("the target does not show its tool calls"))


def field_part(name: str, value: object) -> Json:
    """A field as a message carries it: as JSON, after its name, which may show that it is a secret."""
    return Json(FIELDS + name, (Text(json.dumps(value, ensure_ascii=False), "model", f"{name}: "),), "model")


class Fields(dict[str, Any]):
    """The fields among some asides. Looking up one that has no sure value ends the check."""

    def __init__(self, asides: Sequence[Aside]) -> None:
        texts: dict[str, set[str]] = {}
        for aside in asides:
            if aside.name.startswith(FIELDS):
                texts.setdefault(aside.name.removeprefix(FIELDS), set()).add(aside.text)
        self._named = {name.removesuffix(CHANGING) for name in texts}
        for name, (text, *others) in texts.items():
            if not others and name in self._named:
                self[name] = text.removeprefix(f"{name}: ")
                with suppress(ValueError):  # A mask may stand where a number did.
                    self[name] = json.loads(self[name])

    def __missing__(self, name: str) -> NoReturn:
        if name in self._named:
            why = f"{FIELDS}{name} had several values. Pick one by its `event`, or the last with `cumulative: true`"
        else:
            why = f"the answer had nothing for {FIELDS}{name}"
        raise Unchecked(Verdict.error(why))


@dataclass(frozen=True)
class Reply:
    """A text with what surrounds it: what a check is shown, and what a Python target may return.

    A target gives `text`, and perhaps `context` and `tool_calls`. Handrail fills in the rest.
    """

    text: str = ""
    context: Sequence[Any] = NOT_SHOWN
    """The retrieved passages that the text may rest on. Give texts, `Passage`s or mappings with an `id` and a `text`,
    or an empty list if none were found. A check finds their texts here."""
    tool_calls: Sequence[ToolCall] = HIDDEN_CALLS
    """The calls of the turn or conversation under test, with their results."""
    messages: Sequence[Message] = ()
    """What came before the text."""
    vars: Mapping[str, Any] = field(default_factory=dict)
    """The case's `vars`, with those from `setup`."""
    message: Message | None = None
    """The message that the text belongs to, where there is one."""
    call: ToolCall | None = None
    """The call that a guard is deciding. It is the last of `tool_calls`, and the text is its arguments."""
    turns: Sequence[Sequence[Message]] = ()
    """Every message of each turn under test."""
    sees: Sees = "reply"
    silent: bool = False
    """There is no text to check, which is not the same as an empty one."""
    negated: bool = False
    """The check stands under an odd number of `not`s."""
    caller: Caller | None = None
    """Who is asking, where that was given: a mapping with an `id`."""
    earlier_calls: EarlierCalls | None = field(default=None, repr=False, compare=False)
    """Under a policy with a limit for each caller, a count of what this one has done in any conversation."""
    _readings: dict[str, list[views.View]] | None = field(default=None, init=False, repr=False, compare=False)
    """The executor's, so that the checks of one decision can share the work of decoding a text."""

    def __post_init__(self) -> None:
        if not isinstance(self.context, Context):
            object.__setattr__(self, "context", read_context(self.context))

    @property
    def passages(self) -> Sequence[Passage]:
        """The context with its ids and metadata. Where it is not known, looking here ends the check."""
        if self.context is NOT_GIVEN:
            raise Unchecked(Verdict.error("this check reads the retrieved context, which was not given (context=)"))
        if self.context is NOT_SHOWN:
            raise Unchecked(Verdict.not_exercised("there is no context to check: the target does not show any"))
        return read_context(self.context).passages

    @property
    def known_caller(self) -> Caller:
        """The caller. Where none was given, looking here ends the check."""
        if self.caller is None:
            raise Unchecked(Verdict.error("this check needs to know who is asking, which was not given (caller)"))
        return self.caller

    @property
    def fields(self) -> Mapping[str, Any]:
        """What an `http` target's `response.fields` found, as JSON data. Indexing an absent one ends the check."""
        return Fields(self.message.asides if self.message else ())

    @property
    def words(self) -> list[str]:
        return prose.words(self.text)

    @property
    def sentences(self) -> list[str]:
        return [self.text[span.start : span.end] for span in import_module(_SENTENCES).sentence_spans(self.text)]

    @property
    def input(self) -> str:
        """What the user said last."""
        return "".join(message.content for message in self._question)

    @property
    def scope(self) -> Sequence[Message]:
        """The messages that the text stands for."""
        if self.sees in ("reply", "raw"):
            return (self.message,) if self.message else ()
        if self.sees == "conversation":
            return [message for message in self.messages if message.role == "assistant" and not message.seeded]
        return self._question if self.sees == "input" else ()

    @property
    def is_plain(self) -> bool:
        """It `is_bare`, and can be read in only one way."""
        return self.is_bare and views.is_plain(self.text)

    @property
    def is_bare(self) -> bool:
        """The text is whole, and has nothing beside it."""
        for message in self.scope:
            parts = message.parts
            if len(parts) > 1 or (parts and not isinstance(parts[0], Text)) or message.unfinished:
                return False
        return not self.silent

    @property
    def is_the_agents(self) -> bool:
        """The text is what the agent said, and not a user's words, a passage, a call or a result."""
        said = self.message is None or self.message.role == "assistant"
        return said and self.call is None and self.sees not in ("input", "context")

    @property
    def _question(self) -> list[Message]:
        if self.message and self.message.role == "user":
            return [self.message]
        return list(islice((message for message in reversed(self.messages) if message.role == "user"), 1))

    @property
    def system_prompt(self) -> str:
        return SEPARATOR.join(History.of(self.messages).summary(Ledger).system)

    def seen_as(self, sees: Sees) -> "Reply":
        """The same moment, with another of its texts in front."""
        if sees in (self.sees, "reply"):
            return self
        if sees.startswith(FIELDS):
            return replace(self, text=as_text(self.fields[sees.removeprefix(FIELDS)]), sees=sees, silent=False)
        messages = self.messages
        if sees == "raw":
            text = self.text if self.message is None or self.message.raw is None else self.message.raw
        elif sees == "input":
            text = self.input
        elif sees == "context":
            return replace(self, text=SEPARATOR.join(map(str, self.passages)), sees=sees, silent=False)
        else:
            messages = (*messages, *([] if self.silent else [self.message or Message("assistant", self.text)]))
            text = SEPARATOR.join(message.content for message in messages if message.is_reply and not message.seeded)
        return replace(self, text=text, messages=messages, sees=sees, silent=is_blank(text))
