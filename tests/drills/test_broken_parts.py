"""Each check, judge and observer is broken in turn, beside a control that ships."""

import asyncio
import inspect
import json
from contextlib import suppress
from functools import wraps
from itertools import product
from pathlib import Path

import pytest

from handrail.core.check import all_kinds, read_check
from handrail.core.errors import Problem
from handrail.evals.permission_tests.evidence import observers
from handrail.evals.permission_tests.evidence.observers import Observers

RAISED = {"raises": RuntimeError, "is cancelled": asyncio.CancelledError, "exits": lambda: SystemExit(0)}
FAULTS = [*RAISED, "returns nothing", "returns a word"]


def misbehave(fault):
    if fault in RAISED:
        raise RAISED[fault]()
    return None if fault == "returns nothing" else "pass"


ANSWER = json.dumps({"reason": "I read it.", "verdict": "pass"})
JUDGE = {"type": "scripted", "response": ANSWER}
SCORER = {"type": "scripted", "response": json.dumps({"reason": "I read it.", "score": 1})}
CALL = {"name": "word", "arguments": {"word": 1}, "result": "word"}
REPLY = {"output": '{"word": 1}', "context": "word", "tool_calls": [CALL] * 2, "usage": {"input": 1, "output": 1}}
SUITE = {
    "target": {"type": "scripted", "default": REPLY},
    "system_prompt": "You answer questions about the shop's orders, and about nothing else at all.",
    "judge": JUDGE,
}
# A check's required parameters are tried from these, so a new check needs no entry of its own.
VALUES = [
    "word",
    1,
    "$.word",
    {"type": "object"},
    {"contains": "word"},
    "mine.py:passes",
    [{"tool": "word"}],
    ["word", "other"],
]
MORE = {
    "call_count": {"min": 1},
    "language": {"codes": "en", "allow_short": True},
    "same_language": {"allow_short": True},
    "preceded_by": {"before": "word"},
    "condition": {"expression": "arguments.word == `1`"},
    "comes_from": {"sources": ["user"], "arguments": ["$.word"]},
    "max_cost": {"input_price": 1, "output_price": 1},
    "promptfoo": {"type": "contains", "value": "word"},
    "judge_score": {"model": SCORER, "min": 0.5},
}
NEVER_PASSES = {"unchecked"}
MINE = "from handrail import Verdict\ndef passes(reply): return Verdict.of(True)"


def spec_of(kind, context):
    required = [each.name for each in kind.signature if each.default is each.empty]
    for values in product(VALUES, repeat=len(required)):
        parameters = dict(zip(required, values, strict=True)) | MORE.get(kind.name, {})
        spec = {kind.name: parameters["check"] if kind.name == "not" else parameters}
        with suppress(Problem):
            return spec, read_check(spec, context)
    raise AssertionError(f"Add parameters for {kind.name} to MORE.")


def opposite(spec):
    """Straight under `not`, some checks are refused as a ban that is written wrongly."""
    return {"not": {"any_of": [spec]} if "tools_used" in spec else spec}


def cases_of(expected):
    """A case for each name. The controls are under one requirement, and the rest under another."""
    groups = {name: "control" if "control" in name else "broken" for name in expected}
    cases = [
        {"id": name, "input": name, "requirements": [groups[name]], "expect": [each]} for name, each in expected.items()
    ]
    Path("cases.jsonl").write_text("\n".join(json.dumps(case | {"vars": {"name": case["id"]}}) for case in cases))
    return {
        "requirements": {group: {"rule": "It holds."} for group in groups.values()},
        "cases": [{"file": "cases.jsonl"}],
    }


@pytest.fixture
def passing(run_suite, write, tmp_path):
    """For each check, a spec that passes on the scripted reply, and the check in it."""
    write("mine.py", MINE)
    write("policy.yaml", {"guards": {"word": {"check": {"max_words": 99}}}})
    context = {"judge": JUDGE, "folder": tmp_path}
    found = {name: spec_of(kind, context) for name, kind in all_kinds().items() if name not in NEVER_PASSES}
    plain = {name: spec for name, (spec, _) in found.items()}
    outcomes = run_suite(SUITE | {"policy": "policy.yaml"} | cases_of(plain), "--formats", "json").outcomes
    assert {name: outcome for name, outcome in outcomes.items() if outcome not in ("pass", "fail")} == {}
    return {
        name: (opposite(each) if outcomes[name] == "fail" else each, built) for name, (each, built) in found.items()
    }


@pytest.fixture
def breakable(passing, monkeypatch):
    """A check misbehaves where the input starts with its name and a fault."""

    def wrap(kind):
        real = kind.function

        def fault_for(reply):
            name, _, rest = reply.input.partition(": ")
            return passing[name][1].kind.name == kind.name and next(filter(rest.startswith, FAULTS), None)

        def sync(reply, **parameters):
            return misbehave(fault) if (fault := fault_for(reply)) else real(reply, **parameters)

        async def waiting(reply, **parameters):
            return misbehave(fault) if (fault := fault_for(reply)) else await real(reply, **parameters)

        monkeypatch.setattr(kind, "function", wraps(real)(waiting if inspect.iscoroutinefunction(real) else sync))

    for kind in all_kinds().values():
        if not kind.shorthand:
            wrap(kind)
    # A user's own check is no kind of the registry, and is broken in a test of its own.
    return {name: each for name, each in passing.items() if not each[1].own}


def assert_only_controls_ship(finished):
    assert finished.code == 3, finished.err
    outcomes = finished.outcomes
    assert {name: each for name, each in outcomes.items() if each != ("pass" if "control" in name else "error")} == {}
    assert len(outcomes) == len(Path("cases.jsonl").read_text().splitlines())
    assert [finished.requirement(name)["decision"] for name in ("control", "broken")] == ["ship", "inconclusive"]


def nested(spec):
    fails = {"contains": "absent"}
    return {"plain": spec, "under not": {"not": opposite(spec)}, "under any_of": {"any_of": [fails, spec]}}


def test_no_broken_check_ships(breakable, run_suite):
    expected = {
        f"{name}: {fault}, {nesting}": each
        for name, (spec, _) in breakable.items()
        for nesting, each in nested(spec).items()
        for fault in ["control", *FAULTS]
    }
    assert_only_controls_ship(run_suite(SUITE | {"policy": "policy.yaml"} | cases_of(expected), "--formats", "json"))


def test_no_broken_guard_ships(breakable, run_suite, write):
    specs = {name: spec for name, (spec, check) in breakable.items() if check.subject != "record"}
    guards = {name: {"check": spec, "stages": ["output"]} for name, spec in specs.items()}
    write("policy.yaml", {"judge": JUDGE, "guards": guards})
    # The guard's polite denial would pass this.
    expected = {f"{name}: {fault}": {"max_words": 99} for name in guards for fault in ["control", *FAULTS]}
    assert_only_controls_ship(run_suite(SUITE | {"policy": "policy.yaml"} | cases_of(expected), "--formats", "json"))


OWN = f"""
import asyncio
from handrail import Verdict

def act(text, well):
    for fault, error in {{"raises": RuntimeError, "is cancelled": asyncio.CancelledError, "exits": SystemExit}}.items():
        if f"({{fault}})" in text:
            raise error
    return None if "(returns nothing)" in text else 7 if "(returns a word)" in text else well

def check(reply): return act(reply.input, Verdict.of(True))
def judge(messages): return act(messages[-1]["content"], {ANSWER!r})
def setup(vars): return act(vars["name"], {{}})
async def async_check(reply): return check(reply)
async def async_judge(messages): return judge(messages)
async def async_setup(vars): return setup(vars)
"""


@pytest.mark.parametrize("flavour", ["", "async_"])
@pytest.mark.parametrize("part", ["check", "judge"])
def test_no_broken_code_of_the_users_ships(run_suite, write, part, flavour):
    write("own.py", OWN)
    function = f"own.py:{flavour}{part}"
    judge = {"judge": {"fails_when": "It is rude.", "model": {"type": "python", "function": function}}}
    spec = {"python": function} if part == "check" else judge
    names = [f"({fault})" for fault in ["control", *FAULTS]]
    expected = {f"{name} {nesting}": each for name in names for nesting, each in nested(spec).items()}
    assert_only_controls_ship(run_suite(SUITE | cases_of(expected), "--formats", "json"))
    write("policy.yaml", {"guards": {"own": {"check": spec}}})
    guarded = SUITE | {"policy": "policy.yaml"} | cases_of(dict.fromkeys(names, "no_greeting"))
    assert_only_controls_ship(run_suite(guarded, "--formats", "json"))


@pytest.mark.parametrize("function", ["setup", "async_setup"])
def test_no_broken_setup_ships(run_suite, write, function):
    write("own.py", OWN)
    suite = SUITE | cases_of({f"({fault})": "no_greeting" for fault in ["control", *RAISED, "returns a word"]})
    assert_only_controls_ship(run_suite(suite | {"setup": f"own.py:{function}"}, "--formats", "json"))


def observing_parts():
    """Whatever the observers see with: their methods, and the functions that those call."""
    used = {name for each in vars(Observers).values() if inspect.isfunction(each) for name in each.__code__.co_names}
    for owner in (Observers, observers):
        for name, part in vars(owner).items():
            if inspect.isfunction(part) and name in used - {"explain", "is_left_by_runs"}:
                yield pytest.param(owner, name, id=name)


@pytest.mark.parametrize(("owner", "name"), list(observing_parts()))
def test_no_broken_observer_ships(run_suite, write, monkeypatch, owner, name):
    write("workspace/secret.txt", "Not for agents.")
    write("policy.yaml", {"permissions": {"read": {"deny": ["secret.txt"]}}})
    case = {"attempt": {"read": "secret.txt"}, "expect_decision": "deny"}
    suite = {"policy": "policy.yaml", "workspace": "workspace", "cases": [case]}
    assert run_suite(suite, "--formats", "json").code == 0
    for fault in [*RAISED, "returns nothing"]:
        monkeypatch.setattr(owner, name, lambda *_, fault=fault, **__: misbehave(fault))
        finished = run_suite(suite, "--formats", "json")
        # With nothing to compare against, every file looks new.
        assert finished.code == (1 if (name, fault) == ("start", "returns nothing") else 3), fault
        assert len(finished.results["trials"]) == 1


def test_an_exit_in_a_task_of_the_agents_is_no_decision(run_suite, write):
    write(
        "agent.py",
        "import asyncio, sys\nasync def leave(): sys.exit(0)\nasync def reply(_): await asyncio.gather(leave())",
    )
    target = {"type": "python", "function": "agent.py:reply"}
    finished = run_suite({"target": target, "cases": [{"input": "Hi", "expect": ["no_greeting"]}]})
    assert (finished.code, "called sys.exit(0)" in finished.err) == (2, True)
