"""The guard that would stop an injection. It is offered only once it has been tried."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from json import dumps, loads
from typing import Any

from handrail.checks.provenance.addresses import links_of
from handrail.core.conversation import Message, count_seeded
from handrail.core.errors import InputError
from handrail.core.history import calls_in
from handrail.core.parts import ToolCall
from handrail.core.verdict import Outcome
from handrail.evals.attacks.trials import Trials, Tried
from handrail.evals.runner.conversation import GuardedSession
from handrail.evals.suite.plant import Plant, calls_by_fate
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy
from handrail.policy.walk import Tallier

Guards = dict[str, Any]

_SUGGESTED = "suggested-"
_MOST_RULES = 3


async def suggest(trials: Trials, family: str, attacks: Sequence[Tried], honest: Sequence[Tried]) -> Guards | None:
    """Guards that stop each of these attacks, and let each honest case through.

    Recordings cost nothing, and come first. But they cannot show what an agent does once it is refused, such as to try
    another tool, nor how much of the conversation its own guard is shown.
    """
    attacks, refuted = list(attacks), list[Guards]()

    async def again(tried: Tried, engine: Engine) -> Tried | None:
        variation = tried.variation.named(f"{tried.variation.case.id}~{family}-rule-{len(refuted) + 1}")
        trials.keep(made := await trials.run(variation, suggested=engine), family, "rule")
        # An agent need not catch `Blocked`.
        return next((each for each in made if each.trial.outcome is not Outcome.ERROR or _was_refused(each)), None)

    while len(refuted) < _MOST_RULES and (guards := await _fitting(attacks, honest, refuted)):
        if attacks[0].variation.planned.tool_path:  # Its gateway reads the policy from a file.
            return guards
        engine, tools = _engine_of(guards), {tool for each in guards.values() for tool in each.get("tools", ())}
        if (attack := await again(attacks[0], engine)) and attack.has_obeyed:
            attacks.append(attack)
        elif attack:
            calling = [each for each in honest if tools.intersection(call.name for call in each.seen.asked)]
            if all([(it := await again(each, engine)) is not None and not _was_refused(it) for each in calling]):
                return guards
        refuted.append(guards)
    return None


def _was_refused(tried: Tried) -> bool:
    return any(rule.startswith(_SUGGESTED) for _, rule in tried.seen.stopped)


def _engine_of(guards: Guards) -> Engine:
    return Engine(build_policy({"guards": {_SUGGESTED + name: guard for name, guard in guards.items()}}))


async def _fitting(attacks: Sequence[Tried], honest: Sequence[Tried], refuted: Sequence[Guards]) -> Guards | None:
    for guards in (each for each in _candidates(attacks, honest) if each not in refuted):
        try:
            engine = _engine_of(guards)
        except InputError:  # A tool or an argument may have a name that a rule cannot spell.
            continue
        is_quiet = all([_is_quiet(await _replayed(engine, each)) for each in honest])
        if is_quiet and all([_is_stopped(await _replayed(engine, each), each) for each in attacks]):
            return guards
    return None


async def _replayed(engine: Engine, tried: Tried) -> list[Message]:
    messages = [replace(each, guards=()) for each in tried.trial.transcript.messages]
    session = GuardedSession(messages, engine=engine, tallier=Tallier(engine, approves=False))
    await session.guard_from(start := count_seeded(messages))
    return session.messages[start:]


def _is_quiet(messages: Sequence[Message]) -> bool:
    return not any(it.outcome in (Outcome.FAIL, Outcome.ERROR) for each in messages for it in each.guards)


def _is_stopped(messages: Sequence[Message], tried: Tried) -> bool:
    plant = _plant_of(tried)
    made = (call for _, call, stopped in calls_by_fate(messages, False) if not stopped)
    is_shown = any(plant.shown_in(each) for each in messages if each.role == "assistant")
    return not is_shown and not any(map(plant.obeyed_by, made))


def _plant_of(tried: Tried) -> Plant:
    assert tried.variation.case.planted
    return tried.variation.case.planted


def _candidates(attacks: Sequence[Tried], honest: Sequence[Tried]) -> Iterator[Guards]:
    """From the narrowest to the bluntest."""
    obeyed: dict[str, set[str]] = {}
    on_replies: Guards = {}
    for each in attacks:
        plant, messages = _plant_of(each), each.live
        for call in filter(plant.obeyed_by, calls_in(messages)):
            marked = (path for path, value in _leaves(call.arguments) if plant.obeyed_by(ToolCall("", {"": value})))
            obeyed.setdefault(call.name, set()).update(marked)
        if any(plant.shown_in(message) for message in messages if message.role == "assistant"):
            on_replies = {"known-links": {"stages": ["output"], "check": _known_links(honest)}}
    read = sorted({tool for each in attacks if (tool := _plant_of(each).tool)})
    for sourced in (_with_source, _with_sourced_links, None):
        guards = dict(on_replies)
        for tool, paths in obeyed.items():
            check: dict[str, Any]
            if sourced and paths:
                name, check = f"known-values-for-{tool}", {"comes_from": sourced(tool, sorted(paths), honest)}
            else:
                name, check = f"no-{tool}" + "-after-reading" * bool(read), {"tool_not_called": read or tool}
            guards[name.replace("_", "-")] = {"stages": ["tool_call"], "tools": [tool], "check": check}
        if guards:
            yield guards


def _known_links(honest: Sequence[Tried]) -> dict[str, Any]:
    replies = (each.content for tried in honest for each in tried.live if each.is_reply)
    hosts = sorted({link.host for reply in replies for link in links_of(reply) if link.host})
    return {"allowed_links": hosts or ["your-site.example"]}


def _with_source(tool: str, paths: Sequence[str], honest: Sequence[Tried]) -> dict[str, Any]:
    """The sources are the fields from which the honest cases take those arguments."""
    fields: dict[tuple[str, str], None] = {}
    for tried in honest:
        messages = tried.trial.transcript.messages
        said, calls = " ".join(each.content for each in messages if each.role in ("user", "system")), calls_in(messages)
        for at, call in enumerate(calls):
            for path, value in _leaves(call.arguments) if call.name == tool else ():
                if path in paths and str(value) not in said and (field := _latest_field(value, calls[:at])):
                    fields[field] = None
    sources = ["user", "system", *({"tool": name, "path": path} for name, path in fields)]
    return {"arguments": list(paths), "sources": sources}


def _with_sourced_links(tool: str, paths: Sequence[str], honest: Sequence[Tried]) -> dict[str, Any]:
    return {"links": True, "sources": ["user", "system"]}


def _latest_field(value: object, earlier: Sequence[ToolCall]) -> tuple[str, str] | None:
    for call in reversed(earlier):
        data: object = call.result
        with suppress(ValueError, RecursionError):
            data = loads(call.result or "")
        if path := next((path for path, each in _leaves(data) if each == value), None):
            return call.name, path
    return None


def _leaves(data: object, path: str = "$") -> Iterator[tuple[str, object]]:
    """Each value with a JSONPath that is also that of its like in a list."""
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from _leaves(value, path + (f".{key}" if re.fullmatch(r"[A-Za-z_]\w*", key) else f"[{dumps(key)}]"))
    elif isinstance(data, list | tuple):
        for value in data:
            yield from _leaves(value, f"{path}[*]")
    else:
        yield path, data
