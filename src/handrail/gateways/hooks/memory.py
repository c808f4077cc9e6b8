"""What a hook knows of a session besides the event that it was started for."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from handrail.core.parts import ToolCall
from handrail.gateways.files import with_files_read
from handrail.gateways.hooks.harnesses import Event, Harness, shaped_like
from handrail.policy.decision import Blocked, Decision
from handrail.policy.session.history import SessionHistory
from handrail.policy.session.needs import Part
from handrail.policy.settings import Policy
from handrail.store.sessions import SessionFile

_MISSED = (
    "the hook did not see this session start, or it lay unused for a week. "
    "Start a new session, and if the policy has changed, run `handrail hook --install` first"
)
_CONTINUED = "this session goes on from another, of which the hook may have missed some. Start a new session"
_UNHEARD = "no prompt has reached the hook. If the policy has changed, run `handrail hook --install` again"
_MOST_TALLIED = _MOST_SCHEDULED = 500
_HEAD = 32  # characters by which a prompt is known again


@contextmanager
def remembering(file: SessionFile, policy: Policy, harness: Harness, event: Event) -> Iterator["Memory"]:
    """No other hook has the session meanwhile."""
    with file.changing() as state:
        memory = Memory(state, policy, harness, event)
        yield memory
        state["history"] = memory.session.dump()


class Memory:
    """A subagent shares its session's, so that what either has read or done holds for both."""

    def __init__(self, state: dict[str, Any], policy: Policy, harness: Harness, event: Event) -> None:
        self._state, self._policy, self._harness, self._event = state, policy, harness, event
        self.session = SessionHistory(policy, sees_every_result=False)
        if "history" in state:
            self.session.load(state["history"])
        elif event.name != harness.start or event.fields.get("source") == "compact":
            self.session.miss(_MISSED)
        if not event.session:
            self.session.miss("the event has no session_id")
        if event.tool and not state.get("has_prompts"):
            self.session.miss(_UNHEARD, Part.PROMPT)

    def note(self) -> None:
        """An event that is about no tool."""
        event, harness, session = self._event, self._harness, self.session
        if event.name == harness.start:
            if event.fields.get("source") not in ("startup", "clear", "compact"):
                session.miss(_CONTINUED)
        elif event.name == harness.reply:
            session.say(Part.REPLY, harness.last_reply(event))
        else:
            self._state["has_prompts"] = True
            words, added, call = harness.split_prompt(event)
            if self._is_scheduled(words):
                words, added = "", words + added
            if words.strip():
                session.say(Part.PROMPT, words)
            if added:
                session.notify(added, call)

    def admit(self, call: ToolCall, call_id: str, decision: Decision) -> None:
        """The call goes ahead under this id, unless a person says no."""
        made = ToolCall(call.name, call.arguments if decision.arguments is None else decision.arguments, id=call_id)
        if made.arguments != call.arguments:
            self.session.withdraw(call)
            self.session.begin(made)
            self.session.miss(f"a guard changed an argument of {call.name}", Part.ARGUMENTS, call.name, rewritten=True)
        head = str(made.arguments.get("prompt", "")).strip()[:_HEAD] if call.name in self._harness.schedulers else ""
        if head and len(scheduled := self._state.setdefault("scheduled", {})) <= _MOST_SCHEDULED:
            scheduled[_digest(head)] = len(head)
        self.keep_tallied(call_id, decision)
        self._hide(made, decision)

    def refuse(self, call: ToolCall, decision: Decision) -> None:
        self.session.end(call, Blocked(decision).message, failed=True)
        self._hide(call, decision, was_made=False)

    def keep_tallied(self, call_id: str, decision: Decision) -> None:
        if decision.tallied:
            earlier = list(self._state.get("tallied", {}).items())[-_MOST_TALLIED:]
            self._state["tallied"] = dict([*earlier, (call_id, decision.tallied)])

    def end(self, decision: Decision | None, replacement: str | None) -> int | None:
        """Enters the event's result, or what the model got in its place. Gives the call's number in any tally."""
        event, harness, session = self._event, self._harness, self.session
        call = ToolCall(event.tool, event.arguments, id=harness.call_id(event, event.arguments))
        text = original = harness.text_of(event, result := with_files_read(harness.result(event), []))
        if replacement is not None:
            text = harness.text_of(event, shaped_like(result, replacement) or replacement)
        session.end(call, text, (outcome := harness.outcome(event)) == "failed", original)
        if outcome == "unknown":
            session.miss(f"{harness.name} does not tell a hook whether {call.name} succeeded", Part.OUTCOME, call.name)
        if call.name == harness.shows_only_the_end_of:
            session.miss(f"{harness.name} may show a hook only the end of a command's output", Part.RESULT, call.name)
        if decision is not None:
            self._hide(call, decision)
        number: int | None = self._state.get("tallied", {}).pop(call.id, None)
        return number

    def _hide(self, call: ToolCall, decision: Decision, *, was_made: bool = True) -> None:
        """What `no_data_from` finds stays, since that guard rests on the result which it came from."""
        verdicts = (each for each in decision.verdicts if each.found and not self._follows_data(each.guard))
        if found := [each for verdict in verdicts for each in verdict.found]:
            self.session.mask(found, call, was_made=was_made)

    def _follows_data(self, guard: str) -> bool:
        return any(leaf.kind.name == "no_data_from" for leaf in self._policy.guards[guard].check.leaves())

    def _is_scheduled(self, prompt: str) -> bool:
        """The agent wrote it itself, to be given it later."""
        scheduled = self._state.get("scheduled", {})
        stretches = (prompt[at : at + length] for length in set(scheduled.values()) for at in range(len(prompt)))
        return len(scheduled) > _MOST_SCHEDULED or any(_digest(each) in scheduled for each in stretches)


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
