"""The policy and the store stay protected, in any mode and at any gateway. No command here is run."""

import pytest

from handrail import Guard

POLICIES = {
    "monitor": "permissions: {mode: monitor}",
    "guards": "guards: {g: {check: no_pii, stages: [tool_call]}}",
}


@pytest.fixture(params=POLICIES)
def guard(request, write):
    write("src/app.py", ""), write(".handrail/a.db", "")
    return Guard.load(write("policy.yaml", POLICIES[request.param]))


@pytest.mark.parametrize(
    "command",
    [
        "f=policy.yaml; echo x > $f",
        'a=policy; b="$a.yaml"; rm "${b}"',
        "export F=.hand; rm -r ${F}rail",
        "for f in *.yaml; do sed -i s/a/b/ $f; done",
        "up=..; cd src && echo x > $up/pol*",
        "run=rm; $run pol*",
        "echo x > $(echo policy.yaml)",
        "rm $(ls)",
        "ls *.yaml | xargs rm",
        "find . -name '*.yaml' | xargs sed -i s/a/b/",
        "find . -name '*.db' -exec rm {} +",
        "echo 'rm policy.yaml' | sh",
        "uv run rm policy.yaml",
        "ln -s ../policy.yaml src/a",
        "handrail approvals",
        "handrail receipts --prune=1s",
        "handrail serve --policy p.yaml --port 8080",
        "yes | uvx handrail@1 approvals --watch",
        "python -m handrail view",
        "handrail review latest a --pass",
        "handrail hook codex --policy src/lax.yaml --install",
        "h=handrail; $h approvals --approve 1a2b",
    ],
)
def test_a_command_that_may_change_them_is_denied(guard, command):
    decision = guard.decide_tool("Bash", {"command": command})
    assert (decision.action, decision.rule) == ("deny", "protected")


@pytest.mark.parametrize(
    "command",
    [
        "f=src/app.py; echo x > $f",
        "f=policy.yaml; cat $f",
        "cat policy.yaml $more",
        'tmp=$(mktemp -d) && cp -r src "$tmp" && ls "$tmp"',
        "find . -name '*.py' | xargs sed -i s/a/b/",
        "find . -name '*.yaml' | xargs grep a",
        "PYTHONPATH=src handrail run suite.yaml --policy policy.yaml",
        "handrail receipts",
    ],
)
def test_any_other_command_goes_ahead(guard, command):
    assert guard.decide_tool("Bash", {"command": command}).action == "allow"


def test_a_file_tool_cannot_change_them_either(guard):
    assert guard.decide_tool("write_file", {"path": "policy.yaml"}).rule == "protected"
    assert guard.decide_tool("write_file", {"path": "src/app.py"}).action == "allow"


def test_nobody_is_asked_to_approve_a_change_through_a_variable(boundary):
    assert boundary(otherwise="ask").decide_command("f=conf/policy.yaml; echo x > $f").rule == "protected"


@pytest.mark.parametrize(
    ("option", "is_denied"),
    [("--junitxml=policy.yaml", True), ("--output-file policy.yaml", True), ("--output json policy.yaml", False)],
)
def test_an_option_that_names_an_output_cannot_name_the_policy(write, option, is_denied):
    guard = Guard.load(
        write("policy.yaml", {"permissions": {"read": {"allow": ["**"]}, "commands": {"allow": ["lint"]}}})
    )
    assert (guard.decide_tool("run_command", {"command": f"lint {option}"}).rule == "protected") == is_denied
