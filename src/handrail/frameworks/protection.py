"""A guard around an agent's loop, in the terms of no framework. It decides drafts, and edits them in place."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from handrail.core.conversation import Message
from handrail.core.history import History
from handrail.core.parts import Aside, Media, Part, Text, ToolCall
from handrail.core.receipt import Action, Cause
from handrail.frameworks.dumps import DENIED
from handrail.frameworks.reasoning import TICKET, Thoughts, repair
from handrail.frameworks.targets import engine_in_trial
from handrail.policy.arguments import as_json
from handrail.policy.conversation import Conversation, current
from handrail.policy.decision import Blocked, Decision, changed_verdict, denial
from handrail.policy.engine import Engine
from handrail.policy.guard import Guard
from handrail.policy.messages import without_echoes
from handrail.policy.requests import RequestGuard, Rewrite, rewritten
from handrail.policy.surroundings import Surroundings
from handrail.policy.tool_calls import GuardedCall
from handrail.providers.draft import Draft
from handrail.providers.fields import Json


class Protection:
    """One guard on one agent, which all its runs share."""

    def __init__(self, guard: Guard) -> None:
        if not isinstance(guard, Guard):
            raise TypeError(f'protect takes a Guard, such as Guard.load("policy.yaml"), not {type(guard).__name__}.')
        self.guard, self._engine, self._requests = guard, guard._engine, RequestGuard(asks_again=False)
        self.holds_back = (
            self._engine.enforces("output") or self._engine.enforces("tool_call") or self._engine.enforces_permissions
        )
        """A stream cannot be passed on as it comes."""
        self.thoughts = Thoughts()

    def at(self, history: Sequence[Message] | None, *, blocking: bool = False) -> "Checkpoint":
        """Call it in the framework's own thread or task, whose context it reads."""
        context = conversation.context if (conversation := current.get()) else None
        return Checkpoint(engine_in_trial(self._engine), history, context, blocking, self._requests, self.thoughts)

    def trust(self, read: Callable[[], Sequence[Draft]]) -> None:
        """Takes a guarded call's result in the form in which later requests will bring it."""
        if self._engine.rules("tool_result"):
            self._requests.trust(read()[-1].message())

    def reads_results_of(self, tool: str) -> bool:
        return bool(self._engine.rules("tool_result", tool))

    def checks_results_of(self, tool: str) -> bool:
        return self._engine.enforces("tool_result", tool)

    def refuse_unseen(self, tools: Iterable[str]) -> None:
        """For tools that run where no guard can stop them."""
        for tool in tools:
            if (
                self._engine.enforces_permissions
                or self._engine.enforces("tool_call", tool)
                or self.checks_results_of(tool)
            ):
                raise NotImplementedError(
                    f'The policy has rules for "{tool}", but Handrail cannot see the calls of that kind of tool. '
                    "Give the agent a function tool in its place."
                )

    def refuse_direct_reply(self, setting: str) -> None:
        if self._engine.enforces("output"):
            raise NotImplementedError(
                f"With {setting}, a tool's result becomes the reply, and would pass by the policy's output guards. "
                "Let the model write the reply."
            )

    def refuse_quoted_input(self, setting: str) -> None:
        if self._engine.enforces("input"):
            raise NotImplementedError(
                f"With {setting}, the model is told the user's words in a summary, which would pass by the policy's "
                "input guards. Turn it off."
            )


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The guard at one point of one run."""

    engine: Engine
    history: Sequence[Message] | None
    """None where the framework does not have all of it."""
    context: tuple[str, ...] | None
    blocking: bool
    _requests: RequestGuard
    _thoughts: Thoughts

    async def clear_request(self, drafts: Sequence[Draft]) -> "Checkpoint":
        """Edits them to what the model may see, and gives the point after. Raises `Blocked` for a new input.

        Frameworks keep what the user really wrote, and send it again at each step. So earlier messages are rewritten
        too, and one that was stopped gives way to the guard's message.
        """
        messages = self.history or [draft.message() for draft in drafts]
        around = self.around(None) if self.history is None else Surroundings(context=self.context)
        rewrites = await self._requests.clear(self.engine, messages, around, blocking=self.blocking)
        for draft, rewrite in zip(drafts, rewrites, strict=True):
            _put(draft, rewrite)
        return self if self.history is None else replace(self, history=list(map(rewritten, messages, rewrites)))

    async def clear_response(
        self,
        draft: Draft,
        blocks: list[Any],
        flow: "Flow | None" = None,
        *,
        structured: bool = False,
        shown: Collection[str] = (),
        outputs: Collection[str] = (),
    ) -> Json:
        """Edits a model's message to what may be delivered, or raises `Blocked`. It gives any ticket to keep with it.

        Args:
            draft: The message.
            blocks: The list that its content was read from.
            flow: The stream that it came in.
            structured: Its text should be JSON.
            shown: The tools whose calls a consumer sees before they are made.
            outputs: The tools whose arguments are really the reply.
        """
        before, released = list(blocks), flow.shown if flow else ""
        said = draft.message()
        if self.engine.enforces("output") and Media("audio clip") in said.parts:
            raise NotImplementedError("Output guards cannot check audio. Ask the model for text.")
        parts = list(said.parts)
        if len(parts) > len(said.tool_calls):
            decision = await self._enforce_output(said, structured and "{" in said.content)
            notice = released + "\n\n" * bool(released[-1:].strip()) + decision.text
            parts = _saying(said, notice) if decision.replaced else list(decision.parts or parts)
        if not next((part.text for part in parts if isinstance(part, Text)), "").startswith(released):
            raise changed_verdict("output")
        cleared = list(parts)
        for index in draft.asked:
            call = cast(ToolCall, parts[index])
            if call.name in outputs:
                decision = await self._enforce_output(Message("assistant", as_json(call.arguments)), True)
                cleared[index] = replace(call, arguments=json.loads(decision.text))
            elif call.name in shown:
                cleared[index] = replace(call, arguments=await self._fit_to_show(call, said))
        if not draft.put(parts if cleared == parts else without_echoes(cleared, said)) and not (flow and flow.withheld):
            return {}
        withheld = {id(block) for index, block in enumerate(before) if flow and index in flow.withheld}
        blocks[:] = [block for block in blocks if id(block) not in withheld]
        left_out = repair(before, blocks)
        return {TICKET: self._thoughts.keep(left_out)} if left_out and draft.asked else {}

    def call(self, call: ToolCall) -> "AgentCall":
        history = None if self.history is None else _History(self.history, self.context, call.id)
        return AgentCall(self.engine, call.name, call.arguments, history, blocking=self.blocking)

    async def _enforce_output(self, said: Message, is_json: bool) -> Decision:
        """JSON may stand in a code fence, from which a framework takes it."""
        decision = await self.engine.enforce(said, "output", self.around(self.history), blocking=self.blocking)
        if is_json and (decision.replaced or (_is_object(said.content) and not _is_object(decision.text))):
            raise Blocked(replace(decision, action=Action.DENY, text=decision.message))
        return decision

    async def _fit_to_show(self, call: ToolCall, said: Message) -> Mapping[str, Any]:
        """The call is decided again when it is made, since the calls before it may change what it would do."""
        around = self.around(None if self.history is None else [*self.history, said])
        around["call_id"] = call.id
        decision = await self.engine.decide_tool(call.name, call.arguments, around)
        if decision.action is not Action.DENY and decision.arguments == call.arguments:
            return call.arguments
        try:
            if decision.action is Action.ASK:
                later = await self.engine.decide_tool(call.name, decision.arguments or {}, around)
                if later.action is not Action.ASK:  # The redaction takes away what a person had to be asked about.
                    decision = await self.engine.enforcer.enforce(decision, None, self.blocking, call.id)
                    return decision.arguments or {}
            if (decision := self.engine.enforcer.record(decision, call=call.id)).action is Action.DENY:
                raise Blocked(decision)
        except Blocked as blocked:
            return {DENIED: blocked.message}
        return decision.arguments or {}

    def around(self, history: Sequence[Message] | None) -> Surroundings:
        return {"messages": history, "context": self.context}


class Flow:
    """A streamed reply, of which the first text goes out as it is cleared. What comes after it waits for the whole."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._engine = checkpoint, checkpoint.engine
        self._around = checkpoint.around(checkpoint.history)
        self._held = self._engine.holdback("output", self._around)
        self._block: object = ...
        self._pieces: list[str] = []
        self._is_open = True
        self.withheld: set[int] = set()
        """The indexes of the blocks before the text that did not go out."""

    @property
    def shown(self) -> str:
        return "".join(self._pieces)

    async def add(self, block: object, piece: str, read_lead: Callable[[], tuple[Draft, list[Any]]]) -> str:
        """Takes a piece of the text of some `block`, and gives the text that is cleared by now, or raises `Blocked`.

        Just before the first text goes out, `read_lead` gives the blocks in front of it, to be edited and go too.
        """
        if not piece:
            return ""
        self._block = block if self._block is ... else self._block
        self._is_open &= block == self._block and not self._held.over
        if not (self._is_open and self._held.add(piece)):
            return ""
        text = await self._held.advance()
        if self._held.violation is not None and self._held.violation.action is Action.DENY:
            await self._engine.end_stream(self._held, self._around, blocking=self._checkpoint.blocking)
        if text and not self._pieces:
            self._is_open = await self._clear_lead(*read_lead())
        if not (text and self._is_open):
            return ""
        self._pieces.append(text)
        return text

    async def _clear_lead(self, draft: Draft, blocks: list[Any]) -> bool:
        """Whether they can go out now. It leaves no receipt, since they are decided again with the whole."""
        said, before = draft.message(), list(blocks)
        if draft.asked or any(isinstance(part, Text | Media) for part in said.parts):
            return False
        if not (said.asides and self._engine.enforces("output")):
            return True
        decision = await self._engine.decide(said, "output", self._around)
        if decision.action not in (Action.ALLOW, Action.REWRITE) or decision.replaced:
            return False
        if draft.put(decision.parts or said.parts):
            self.withheld = {index for index, block in enumerate(before) if not any(block is each for each in blocks)}
            blocks.append(text := {"type": "text"})
            repair([*before, text], blocks)
            blocks.pop()
        return True


class AgentCall(GuardedCall):
    """A call that a model asked for. Where a step raises `Blocked`, tell the model that the call failed, and why."""

    async def admit(self) -> dict[str, Any]:
        refuse_withheld(self._call.arguments)
        return await super().admit()

    async def make(
        self, work: Awaitable[Any], *pauses: type[Exception], repeated: tuple[type[Exception], ...] = ()
    ) -> Any:
        """Awaits the tool. A framework puts a call off by its `pauses`, and makes it again after the `repeated`."""
        try:
            return await work
        except pauses as pause:
            self.pause(repeats=isinstance(pause, repeated))
            raise
        except Exception as error:
            await self.clear_error(error)
            raise

    def pause(self, *, repeats: bool) -> None:
        """A call that the framework `repeats` when it resumes is decided again, and counts for its caller only then."""
        if repeats and self._admitted is not None:
            self._engine.enforcer.withdraw(self._admitted)
        self.abandon()

    async def deliver(self, result: Any, *, failed: bool = False) -> Any:
        try:
            return await super().deliver(result, failed=failed)
        except Blocked as blocked:
            return blocked.message  # The call did happen, and must not count as a failure in the history.

    async def deliver_blocks(self, result: Draft) -> bool:
        """`deliver` for a result that is content for a model. It edits it in place, and says whether it did."""
        try:
            decision = await self.clear(result.message(), failed=result.failed)
            rewrite = decision.text if decision.replaced else decision.parts
        except Blocked as blocked:
            rewrite = blocked.message
        _put(result, rewrite)
        return rewrite is not None


class _History(Conversation):
    """The framework's history, which already holds the call. Only its id tells it from a parallel twin."""

    def __init__(self, messages: Sequence[Message], context: Iterable[str] | None, call_id: str) -> None:
        super().__init__(messages, context)
        self._call_id = call_id

    def begin(self, call: ToolCall) -> tuple[ToolCall, History]:
        return replace(call, id=self._call_id), self.history


def refuse_withheld(arguments: Mapping[str, Any]) -> None:
    if DENIED in arguments:
        raise Blocked(replace(denial("tool_call", Cause.INVALID_CALL, "withheld", ""), text=str(arguments[DENIED])))


def _put(draft: Draft, rewrite: Rewrite) -> None:
    if isinstance(rewrite, str):
        draft.replace_with(rewrite)
    elif rewrite is not None:
        draft.put(rewrite)


def _saying(said: Message, text: str) -> list[Part]:
    """Its parts, with nothing left of them but the calls and this text."""
    texts = iter([text])
    parts = [replace(part, withheld=True) if isinstance(part, Aside) else part for part in said.parts]
    return [replace(part, text=next(texts, "")) if isinstance(part, Text) else part for part in parts]


def _is_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False
