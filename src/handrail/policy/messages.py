"""Deciding a whole message: its text, and the reasoning and data that stand beside it.

What a guard finds beside a model's reply is left out, since signed thoughts cannot be rewritten and the reply is of use
without them. What it finds beside a user's words or a tool's result counts as found in them.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from handrail.core.conversation import Ending, Message
from handrail.core.errors import quote
from handrail.core.parts import SEAMS, Aside, Media, Part, Reasoning, Text, Unread
from handrail.core.receipt import Action
from handrail.core.records import copy_with
from handrail.core.redaction import mask_pieces
from handrail.core.reply import SEPARATOR, Reply
from handrail.policy.decision import Decision
from handrail.policy.rules import FIRED, GuardRule, has_fired, spans_to

Decide = Callable[[Sequence[GuardRule], Reply], Awaitable[Decision]]


async def decide_message(decide: Decide, rules: Sequence[GuardRule], message: Message, around: Reply) -> Decision:
    """How a reply ended is no matter to a guard, which only says what may be delivered."""
    texts = message.texts
    only_text = len(texts) == len(message.parts)
    media = [] if only_text else [part for part in message.parts if isinstance(part, Media)]
    silent = not message.is_reply if message.role == "assistant" else bool(message.parts) and not texts
    on_text = [] if only_text else [rule for rule in rules if rule.reads_text]
    decision = await decide(
        (on_text if media else ()) if silent else rules, _check_input(around, message, (*texts, *media), silent)
    )
    if decision.action is Action.DENY or decision.replaced or (only_text and decision.text == around.text):
        return decision
    parts = list(message.parts)
    if decision.text != around.text:
        cleared = iter(_cut(mask_pieces(texts, spans_to("redact", decision.verdicts)), len(decision.text)))
        said = set(map(id, texts))
        parts = [next(cleared) if id(part) in said else part for part in parts]
        parts = without_echoes(parts, message) if message.role == "assistant" else parts
    if asides := {index: part for index, part in enumerate(parts) if isinstance(part, Aside) and not part.withheld}:
        decision = await _Beside(decide, on_text, message, around).decide(decision, asides, parts)
    changed = decision.action is not Action.DENY and not decision.replaced and parts != list(message.parts)
    return copy_with(decision, parts=tuple(parts)) if changed else decision


def delivered(message: Message, decision: Decision, *, approved: bool = True) -> Message:
    """The message as its reader gets it. One that was stopped gives way to the guard's message."""
    unapproved = decision.action is Action.ASK and not approved
    if decision.action is not Action.DENY and not decision.replaced and not unapproved:
        return message if decision.parts is None else replace(message, parts=decision.parts)
    parts = [replace(part, withheld=True) if isinstance(part, Aside) else part for part in message.parts]
    return replace(message, parts=tuple(parts)).with_content(decision.message if unapproved else decision.text)


def without_echoes(parts: Sequence[Part], original: Message, *, stopped: bool = False) -> list[Part]:
    """For a reply that guards have changed. Data beside it may spell it again, unless it is one word of its own."""
    said = SEPARATOR.join([original.content, *(repr(call.arguments) for call in original.tool_calls)])

    def may_echo(aside: Aside) -> bool:
        words = [word for piece in aside.pieces for word in piece.text.split()]
        return (stopped or not isinstance(aside, Reasoning)) and (len(words) != 1 or words[0] in said)

    return [replace(part, withheld=True) if isinstance(part, Aside) and may_echo(part) else part for part in parts]


class _Beside:
    """The guards that are shown asides. A limit on a reply's length or form is not about those."""

    def __init__(self, decide: Decide, rules: Sequence[GuardRule], message: Message, around: Reply) -> None:
        self._decide, self._rules, self._message, self._around = decide, rules, message, around
        self._is_reply = message.role == "assistant"
        self._banning = {rule.name for rule in rules if rule.bans_text}
        # Nobody knows what a judge or a user's own check looks for. Leaving something out on its word costs little.
        self._searching = [
            rule
            for rule in rules
            if rule.name in self._banning or (self._is_reply and (rule.check.own or rule.check.waits))
        ]

    async def decide(self, decision: Decision, asides: dict[int, Aside], parts: list[Part]) -> Decision:
        """The decision on the whole message. It rewrites `parts`."""
        if len(asides) > 1 and not any(isinstance(each, Unread) for each in asides.values()):
            together = [piece for each in asides.values() for piece in (Text("", gap=SEPARATOR), *each.pieces)]
            if not has_fired(await self._search(together)):
                return decision
        for index, aside in asides.items():
            said = await self._search(aside.pieces)
            if isinstance(aside, Unread) and said.action is Action.ALLOW:
                unread = await self._decide(
                    self._rules, _check_input(self._around, self._message, [Unread(aside.name)])
                )
                said = replace(unread, verdicts=(*said.verdicts, *unread.verdicts))
            if said.action is not Action.ALLOW:
                parts[index], said = self._acted_on(aside, said)
            decision = self._merged(decision, said, aside)
        if self._is_reply and any(parts[index] is not aside for index, aside in asides.items()):
            parts[:] = [replace(p, withheld=True) if isinstance(p, Aside) and not p.pieces else p for p in parts]
        return decision

    async def _search(self, pieces: Sequence[Text]) -> Decision:
        return await self._decide(
            self._searching if pieces else (), _check_input(self._around, self._message, pieces, False)
        )

    def _acted_on(self, aside: Aside, said: Decision) -> tuple[Aside, Decision]:
        if self._is_reply:
            return replace(aside, withheld=True), replace(said, action=Action.REWRITE, replaced=False)
        if said.action is Action.DENY or said.replaced:
            return aside, said
        masked = replace(aside, pieces=tuple(mask_pieces(aside.pieces, spans_to("redact", said.verdicts))))
        pairs = zip(aside.pieces, masked.pieces, strict=True)
        if masked.text == said.text and all(old.gap in (new.gap, *SEAMS) for old, new in pairs):
            return masked, said
        return replace(aside, withheld=True), said  # Neither a key nor the end of some data can be cut out.

    def _merged(self, decision: Decision, said: Decision, aside: Aside) -> Decision:
        verdicts = {each.guard: each for each in decision.verdicts}
        for each in said.verdicts:
            counts = each.outcome in FIRED and (each.guard in self._banning or isinstance(aside, Unread))
            if counts and (each.guard not in verdicts or verdicts[each.guard].outcome not in FIRED):
                reason = each.reason if aside.name in each.reason else f"{each.reason}, in {quote(aside.name)}"
                verdicts[each.guard] = replace(each, reason=reason, spans=())
            elif each.found and (first := verdicts.get(each.guard)):
                verdicts[each.guard] = replace(first, found=first.found + each.found)
        if _strength(said) > _strength(decision):
            decision = replace(said, text=said.text if said.action is Action.DENY or said.replaced else decision.text)
        return copy_with(decision, verdicts=tuple(verdicts.values()))


def _check_input(around: Reply, message: Message, parts: Sequence[Part], silent: bool = True) -> Reply:
    ending = Ending.COMPLETE if message.role == "assistant" else None
    shown = copy_with(message, parts=tuple(parts), ending=ending, raw=None)
    return copy_with(around, text=shown.content, message=shown, silent=silent)


def _strength(decision: Decision) -> tuple[bool, ...]:
    return decision.action is Action.DENY, decision.action is Action.ASK, decision.replaced, decision.cause is not None


def _cut(pieces: Sequence[Text], length: int) -> list[Text]:
    """The pieces of a text that is truncated to this length."""
    kept = []
    for piece in pieces:
        gap = piece.gap[: max(length, 0)]
        kept.append(Text(piece.text[: max(length - len(gap), 0)], piece.source, gap))
        length -= len(piece.gap) + len(piece.text)
    return kept
