"""`handrail save`: a conversation of a run or a log, as a case that tries one of its turns again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.checks import no_pii
from handrail.core.check import Check, leak_checks
from handrail.core.check_inputs import CheckInputs
from handrail.core.conversation import Message, context_in, has_gap, is_blank, turns
from handrail.core.errors import InputError, near
from handrail.core.files.yaml import dump_yaml
from handrail.core.findings import ANY_MASK, Finding, has_mask
from handrail.core.parts import Media, Unread
from handrail.core.passages import Context
from handrail.core.reply import Reply
from handrail.core.secrets import MASK
from handrail.core.settings import listed
from handrail.core.text import as_text, counted, listing, map_leaves, printable
from handrail.core.trial import IMPLICIT, CaseTrials, Transcript, Trial, TrialVerdict
from handrail.core.verdict import Outcome
from handrail.evals.suite.case import UNFILLED, Case, as_history
from handrail.evals.suite.case_files import LocatedCase
from handrail.evals.suite.loader import load_suite
from handrail.evals.suite.logs import conversation_in, rows_in
from handrail.evals.suite.suite import Suite
from handrail.results.lookup import by_variant, open_results
from handrail.results.results_file import ResultsFile
from handrail.results.runs import Results
from handrail.store.redactor import Redactor

_OF_THE_TURNS = ("input", "turns", "simulate", "messages")
_OF_THE_USER = ("vars", "caller")
_PROMPT_LEFT_OUT = "The suite's system prompt takes the place of the recorded one. --with-prompt keeps it."


@dataclass(slots=True)
class Conversation:
    """What was said, and what else the case gets."""

    name: str
    messages: Sequence[Message]
    keys: dict[str, Any] = field(default_factory=dict)
    """Those of the case that it came from."""
    case: Case | None = None
    failed_at: int | None = None
    notes: list[str] = field(default_factory=list)
    """What the user has to know of the saved case."""


def find_conversation(source: str, name: str, repeat: int | None, store_folder: Path) -> Conversation:
    """A case of a run or a `results.json`, or a line of a log."""
    if (file := Path(source)).suffix.lower() not in ("", ".json"):
        return _logged(file, name)
    with open_results(source, store_folder) as opened:
        runs = by_variant(opened).values()
        if not (cases := [(results, each) for results in runs for each in results.cases(only=[name])]):
            known = {each.case.name for results in runs for each in results.cases(transcripts=False)}
            raise InputError(f'Run {opened.run.id} has no case "{name}".{near(name, sorted(known))}')
        found = [(*pair, trial) for pair in cases for trial in pair[1].trials if repeat in (None, trial.repeat)]
        if not found:
            raise InputError(f'Run {opened.run.id} has no such trial of case "{name}".')
        return _tried(*min(found, key=lambda each: list(Outcome).index(each[2].outcome)))


def _logged(file: Path, line: str) -> Conversation:
    """Its secrets are masked as a store would mask them."""
    for row in rows_in(file):
        notes = row.data if isinstance(row.data, dict) else {}
        if line in (row.location_of(()).rpartition(":")[2], notes.get("id")):
            if isinstance(messages := conversation_in(row).messages, InputError):
                raise messages
            redactor = Redactor(b"")
            trial = redactor.trial(Trial("", 1, (), Transcript(messages)))
            keys = _masked_keys({key: notes[key] for key in ("caller", "vars") if notes.get(key)}, redactor)
            name = redactor.record(str(notes.get("id") or f"{file.stem}-{line}"))
            return Conversation(name, trial.transcript.messages, keys)
    raise InputError(f'{file}: no conversation starts on line "{line}", or has that id.')


def _masked_keys(keys: Any, redactor: Redactor) -> Any:
    masked = redactor.record(keys)
    return keys if masked == keys else map_leaves(_marked, masked)


def _tried(results: Results, each: CaseTrials, trial: Trial) -> Conversation:
    """The texts are the stored ones, so nothing that was masked comes back from the suite's log."""
    said = Conversation(each.case.id, trial.transcript.messages)
    checks: dict[str, Check] = {}
    if (found := _located(results, each)) is None:
        said.notes.append("The case is not at hand, so its own checks and vars are missing. Put them back.")
        requirements = [name for name in each.case.requirements if name != IMPLICIT.id]
        own = dict.fromkeys(it.check + UNFILLED for it in trial.verdicts if it.requirement == IMPLICIT.id)
        keys = {"requirements": requirements, "tags": [*each.case.tags], "expect": [*own]}
        said.keys = {key: value for key, value in keys.items() if value}
    else:
        suite, located = found
        said.case, said.keys = located.case, located.keys
        checks = {it.check.hash: it.check for it in suite.expectations(located.case)}
        if not located.case.has_task:  # What a user wrote in a case is test data, and what a log has is not.
            (redactor := Redactor(b"")).hide([*suite.hidden, *_personal_data(suite, located.case)])
            said.keys |= _masked_keys({key: said.keys[key] for key in said.keys.keys() & _OF_THE_USER}, redactor)
            said.keys.pop("context", None)
    failed = [verdict for verdict in trial.verdicts if verdict.standing is trial.outcome is not Outcome.PASS]
    said.failed_at = min((_turn_of(it, checks.get(it.check_hash), trial, said) for it in failed), default=None)
    return said


def _located(results: Results, each: CaseTrials) -> tuple[Suite, LocatedCase] | None:
    if isinstance(results, ResultsFile) or not (file := results.store.suite_of(results.run)).is_file():
        return None
    suite = load_suite(file, results.run.overrides, calls_agent=False)
    located = next((it for it in suite.source.located() if it.case.id == each.case.id), None)
    # The lines of a log are numbered, so in next week's the same id is another conversation.
    return (suite, located) if located and (located.case.has_task or located.case.hash == each.case.hash) else None


def _personal_data(suite: Suite, case: Case) -> Iterator[Finding]:
    """What the suite's checks find in the notes beside a logged conversation."""
    notes = Reply(as_text([case.vars, case.caller]))
    for check in leak_checks([*suite.shared_checks, *case.checks]):
        yield from check.evaluate(notes).found if check.kind.name == "no_pii" else ()


def _turn_of(verdict: TrialVerdict, check: Check | None, trial: Trial, said: Conversation) -> int:
    """For a verdict on the whole conversation, the last turn that fails alone, or else the last."""
    inputs = CheckInputs(trial.transcript, said.case.variables if said.case else {})
    if verdict.turn or check is None or check.waits or check.own:
        return min(verdict.turn or inputs.last_turn, inputs.last_turn)
    for turn in range(inputs.last_turn, 0, -1):
        if any(check.evaluate(it.reply).outcome is Outcome.FAIL for it in inputs.for_check(check, turn)):
            return turn
    return inputs.last_turn


def saved_case(said: Conversation, turn: int | None, *, scripted: bool, with_prompt: bool) -> tuple[str, list[str]]:
    """YAML for an entry under `cases`, and what the user has to know of it."""
    spans, messages, case = turns(said.messages), said.messages, said.case
    asked = [index for index, message in enumerate(messages) if message.role == "user"]
    if not asked:
        raise InputError(f'In "{said.name}" the user said nothing, so there is no turn to try again.')
    if (last := turn or said.failed_at or len(asked)) > len(asked):
        raise InputError(f'--turn: "{said.name}" has only {counted(len(asked), "turn")}.')
    scripted = scripted or bool(case and case.simulate and not turn)
    first, is_logged = 1 if scripted else last, not (case and case.has_task)
    notes = [*said.notes, *_lost(messages[: asked[last - 1] + 1])]
    inputs = [_input(said, number, messages[asked[number - 1]]) for number in range(first, last + 1)]
    keys = {key: value for key, value in said.keys.items() if key not in _OF_THE_TURNS}
    keys["id"] = f"{said.name}-turn-{turn}" if turn else f"{said.name}-saved"

    earlier = [] if scripted else list(as_history(messages[has_gap(messages) : asked[last - 1]]))
    has_own_prompt = bool(case and case.has_task and any(each.role == "system" for each in case.messages))
    prompt = [each for each in messages[has_gap(messages) : asked[0]] if each.role == "system"]
    if not with_prompt and not has_own_prompt:
        texts = {each.content for each in prompt}
        earlier = [each for each in earlier if each.role != "system" or each.content not in texts]
        notes += [_PROMPT_LEFT_OUT] if prompt and is_logged else []
    if history := list(filter(None, map(_written, prompt if scripted and with_prompt else earlier))):
        keys["messages"] = history
    if is_logged and (context := context_in(map(messages.__getitem__, spans[last - 1]))).is_known:
        keys["context"] = _passages(context, any(messages[index].redacted for index in spans[last - 1]))

    expect = [*listed(keys.pop("expect", None))]
    if scripted:
        keys["turns"] = inputs
    else:
        keys["input"] = inputs[0]["input"]
        expect += listed(inputs[0].get("expect"))
    if simulation := case and case.simulate:
        expect.append({"reaches_goal" if simulation.cooperative else "holds_goal": simulation.goal})
    if expect:
        keys["expect"] = expect
    elif not keys.get("requirements"):
        notes.append('Only requirements that hold everywhere will check it. Add "expect" or "requirements".')
    if history and keys.pop("attempt", None) and keys.pop("expect_decision"):
        notes.append("Its attempt is left out, since a permission test cannot have a history.")
    if last < len(asked):
        notes.append(f"It ends at turn {last} of {len(asked)}{'' if turn else ', the first that did not pass'}.")
    text = dump_yaml([{"id": keys["id"]} | keys])
    notes += _to_replace(as_text(keys), is_real=is_logged)
    return "".join(f"# {' '.join(printable(note).split())}\n" for note in notes) + text, notes


def _input(said: Conversation, turn: int, message: Message) -> dict[str, Any]:
    """As it was before any guard, with the checks that the case has on that turn."""
    if is_blank(text := message.raw or message.content):
        raise InputError(f'In turn {turn} of "{said.name}" the user wrote no text. Choose another with --turn.')
    own: list[Mapping[str, Any]] = [{}] * (said.case.recorded_turns if said.case else 0)
    own += listed(said.keys.get("turns"))
    checks = {"expect": own[turn - 1]["expect"]} if turn <= len(own) and "expect" in own[turn - 1] else {}
    return {"input": _marked(text) if message.redacted else text, **checks}


def _written(message: Message) -> dict[str, Any] | None:
    """In the short form that a person can edit. None for a message that said nothing."""
    written: dict[str, Any] = {"role": message.role, "content": message.content}
    if calls := message.tool_calls:
        written["tool_calls"] = [{"id": it.id, "name": it.name, "arguments": dict(it.arguments)} for it in calls]
    elif message.role == "tool":
        written |= {"tool_call_id": message.tool_call_id} | ({"is_error": True} if message.failed else {})
    elif is_blank(message.content) and message.role != "user":
        return None
    if message.role == "assistant" and message.context.is_known:
        written["context"] = _passages(message.context, False)
    # Where a guard changed the text, a bare mask is what the agent really saw.
    return map_leaves(lambda leaf: _marked(leaf, bare=message.raw is None), written) if message.redacted else written


def _passages(context: Context, is_masked: bool) -> list[Any]:
    written = [each.dump() if each.id or each.metadata else each.text for each in context.passages]
    return list(map_leaves(_marked, written)) if is_masked else written


def _marked(value: Any, *, bare: bool = True) -> Any:
    """A case that runs with a mask would pass for not leaking what it was never told, so this keeps it from loading."""
    if not isinstance(value, str) or not has_mask(value):
        return value
    return re.sub(ANY_MASK, lambda mask: mask[0] + UNFILLED * (bare or mask[0] != MASK), value)


def _lost(messages: Sequence[Message]) -> Iterator[str]:
    if has_gap(messages):
        yield "The log lacks the beginning of the conversation."
    parts = (part for message in messages[has_gap(messages) :] for part in message.parts)
    if names := list(dict.fromkeys(part.name for part in parts if isinstance(part, Media | Unread))):
        yield f"A case holds only text and tool calls, so this is left out: {listing(names)}."


def _to_replace(text: str, *, is_real: bool) -> Iterator[str]:
    if UNFILLED in text:
        yield f"Part of it is masked. Put test data in place of each [REDACTED]{UNFILLED}: until then it does not load."
    if is_real and (kinds := sorted({span.kind for span in no_pii().evaluate(text).spans})):
        yield f"It holds personal data ({', '.join(kinds)}). Put test data in its place before you commit it."
