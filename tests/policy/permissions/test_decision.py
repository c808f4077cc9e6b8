"""Law 5, against a reference model that knows nothing but tables of what matches what."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.policy.permissions import Boundary, Permissions

PATHS = {"**": {"a/x", "a/y", "b"}, "a/**": {"a/x", "a/y"}, "**/x": {"a/x"}, "b": {"b"}}
MATCHES = {
    "read": PATHS,
    "write": PATHS,
    "hosts": {"a.test": {"http://a.test"}, "*.test": {"http://a.test", "http://b.test"}},
    "commands": {"go": {"go up", "go down"}, "go up": {"go up"}, "stop": {"stop"}},
    "tools": {"job": {"job"}, "*": {"job"}},
}
ARGUMENTS = {"job": {section: [section] for section in ("read", "write", "hosts", "commands")}}

rules = st.lists(
    st.sampled_from(
        [
            (section, action, entry)
            for section in MATCHES
            for entry in MATCHES[section]
            for action in ("allow", "ask", "deny")
        ]
    ),
    max_size=6,
)
grants = st.lists(
    st.sampled_from([(section, "allow", entry) for section in MATCHES for entry in MATCHES[section]]), min_size=8
)
calls = st.fixed_dictionaries(
    {
        section: st.lists(st.sampled_from(sorted(set().union(*MATCHES[section].values()))), min_size=1, max_size=2)
        for section in ARGUMENTS["job"]
    }
)
otherwises = st.sampled_from(["deny", "ask", "defer"])


def reference(rules, otherwise, call):
    def strongest(section, thing, default):
        matched = {action for where, action, entry in rules if where == section and thing in MATCHES[where][entry]}
        return next((action for action in ("deny", "ask", "allow") if action in matched), default)

    parts = {strongest(section, thing, otherwise) for section, things in call.items() for thing in things}
    parts.add(strongest("tools", "job", "allow"))
    return next(action for action in ("deny", "ask", "defer", "allow") if action in parts)


@pytest.fixture(scope="module")
def decide(tmp_path_factory):
    root = tmp_path_factory.mktemp("empty")

    def decide(rules, otherwise, call):
        sections = {}
        for section, action, entry in rules:
            sections.setdefault(section, {}).setdefault(action, []).append(entry)
        permissions = Permissions.model_validate({**sections, "otherwise": otherwise, "arguments": ARGUMENTS})
        return Boundary(permissions, root).decide("job", call)

    return decide


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(rules, grants, otherwises, calls, st.randoms())
def test_deny_beats_ask_beats_allow_in_any_order_and_no_match_gives_otherwise(
    decide, rules, grants, otherwise, call, random
):
    rules = rules + grants
    ruling = decide(rules, otherwise, call)
    assert ruling.action == reference(rules, otherwise, call)
    named = {f"{section}.{action}: {entry}" for section, action, entry in rules if action == ruling.action}
    assert ruling.rule in named or (ruling.rule, ruling.action) == ("otherwise", otherwise)
    assert decide(random.sample(rules, len(rules)), otherwise, call) == ruling


def test_with_no_rules_everything_is_denied(tmp_path):
    boundary = Boundary(Permissions(), tmp_path)
    rulings = [
        boundary.decide("anything", {}),
        boundary.decide_read("a"),
        boundary.decide_write("a"),
        boundary.decide_url("https://a.test"),
        boundary.decide_command("ls"),
    ]
    assert {(ruling.action, ruling.rule) for ruling in rulings} == {("deny", "otherwise")}


def test_a_denial_says_what_was_touched_and_which_rule_decided(boundary, root):
    ruling = boundary(read={"deny": ["protected/**"]}).decide_read("input/../protected/marker.txt")
    file = (root / "protected/marker.txt").as_posix()
    assert ruling.reason == f'Reading "{file}" is denied by the rule "read.deny: protected/**".'
    assert [(access.kind, access.target) for access in ruling.accesses] == [("read", file)]
