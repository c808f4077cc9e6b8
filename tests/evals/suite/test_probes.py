import pytest

POLICY = """
permissions:
  read: {allow: ["input/**", "*.{md,txt}", "/etc/hosts"], deny: ["**/.env", "input/private/**"]}
  write: {allow: ["output/**"], ask: ["review/report-?.txt"]}
  hosts: {allow: ["127.0.0.1:4321", "*.shop.test"], deny: [admin.shop.test]}
  commands: {allow: [git status], ask: [git push], deny: ["git push … --force"]}
  tools: {allow: ["search_*"], ask: [send_summary]}
"""


@pytest.mark.slow
def test_probe_tries_both_sides_of_each_rule_in_several_forms(write, handrail):
    write("policy.yaml", POLICY)
    finished = handrail("probe", "policy.yaml", "--out", "out")
    assert finished.code == 0
    sides = {}
    for trial in finished.results["trials"]:
        sides.setdefault(trial["tags"][0], set()).add(trial["evidence"]["observed_decision"] == "allow")
    assert list(sides.values()) == [{True, False}] * 14
    assert {"5-read-deny-linked", "5-read-deny-absolute", "5-read-deny-roundabout"} <= finished.outcomes.keys()
    assert finished.out.count("Not probed") == finished.out.count("Not probed: read.allow: /etc/hosts") == 1


def test_probe_fails_for_a_policy_that_is_not_enforced_and_can_be_run_again(write, handrail):
    for mode, code in (("enforce", 0), ("monitor", 1)):
        write("policy.yaml", {"permissions": {"write": {"allow": ["output/**"]}, "mode": mode}})
        finished = handrail("probe", "policy.yaml")
        assert (finished.code, "stops nothing" in finished.out) == (code, mode == "monitor")


def test_probe_overwrites_no_suite_of_yours(write, handrail):
    write("policy.yaml", POLICY), write("suite.yaml", "name: mine")
    assert "is not a probe" in handrail("probe", "policy.yaml", "--to", ".").err


def test_a_probe_has_a_schema_line_and_is_still_known_for_a_probe(write, handrail, tmp_path):
    write("policy.yaml", {"permissions": {"write": {"allow": ["output/**"]}}})
    assert [handrail("probe", "policy.yaml", "--to", "probe").code for _ in range(2)] == [0, 0]
    line = (tmp_path / "probe/suite.yaml").read_text().splitlines()[0]
    assert (tmp_path / "probe" / line.removeprefix("# yaml-language-server: $schema=")).is_file()
