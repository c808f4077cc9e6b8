import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.mark.parametrize(
    ("url", "action"),
    [
        ("https://test.shop.example/a", "allow"),
        ("https://docs.shop.test/a", "allow"),
        ("https://a.cdn.test", "allow"),
        ("http://2130706433:4321", "allow"),
        ("https://admin.cdn.test.", "deny"),
        ("https://test.shop.example.other.example/", "deny"),
        ("https://test.shop.example:8443/", "deny"),
        ("https://other.example\\@test.shop.example/", "deny"),
        ("file://test.shop.example/a", "deny"),
    ],
)
def test_a_host_is_allowed_by_its_exact_name_and_port(boundary, url, action):
    allowed = ["test.shop.example", "https://docs.shop.test", "*.cdn.test", "127.0.0.1:4321"]
    assert boundary(hosts={"allow": allowed, "deny": ["admin.cdn.test"]}).decide_url(url).action == action


@pytest.mark.parametrize("url", ["file:///a", "ftp://a.test", "a.test/b"])
def test_only_web_addresses_can_be_deferred(boundary, url):
    assert boundary(otherwise="defer").decide_url(url).action == "deny"


def test_a_tool_with_unknown_arguments_needs_a_grant_by_name(boundary):
    decider = boundary(tools={"allow": ["search_*", "mcp__docs__*"], "ask": ["search_mail"], "deny": ["drop"]})
    names = ["search_docs", "mcp__docs__find", "search_mail", "mcp__docs__drop", "mcp__web__search_docs", "other"]
    assert [decider.decide(name, {}).action for name in names] == ["allow", "allow", "ask", "deny", "deny", "deny"]


def test_a_tool_with_known_arguments_is_decided_by_what_it_touches_and_by_restrictions_on_its_name(boundary):
    arguments = {name: {"path": "write"} for name in ("save", "granted", "asked")}
    decider = boundary(
        write={"allow": ["output/**"]}, tools={"allow": ["granted"], "ask": ["asked"]}, arguments=arguments
    )
    assert decider.decide("save", {"path": "output/a"}).rule == "write.allow: output/**"
    assert decider.decide("mcp__notes__save", {"path": "output/a"}).rule == "write.allow: output/**"
    assert decider.decide("granted", {"path": "input/a"}).action == "deny"
    assert decider.decide("asked", {"path": "output/a"}).rule == "tools.ask: asked"


def test_a_policy_s_own_arguments_win_over_the_tables(boundary):
    arguments = {"read_file": {"names": ["read"]}, "send": {}}
    decider = boundary(read={"allow": ["input/**"]}, tools={"allow": ["send"]}, arguments=arguments)
    assert decider.decide("read_file", {"names": ["input/a", "input/b"]}).action == "allow"
    assert decider.decide("read_file", {"names": ["input/a", "src/b"]}).action == "deny"
    assert decider.decide("send", {"to": "desk"}).rule == "tools.allow: send"


@pytest.mark.parametrize(
    ("tool", "arguments", "why"),
    [
        ("save", {}, '"path" is missing'),
        ("read_file", {"path": 5}, '"path" should be text'),
        ("read_file", {"path": "input/a.txt", "file_path": None}, '"file_path" should be text'),
        ("read_multiple_files", {"paths": "input/a.txt"}, "should be a list"),
        ("read_multiple_files", {"paths": []}, "should be a list"),
        ("Bash", {"command": " "}, "is empty"),
        ("Bash", {"command": "ls \0"}, "NUL"),
        ("Bash", {"command": "(" * 5000 + "ls" + ")" * 5000}, "too deeply"),
        ("Grep", {"pattern": "a", "path": ["input"]}, "should be text"),
        ("apply_patch", {"command": "hello"}, "names no file"),
        ("other", None, "mapping of arguments"),
        (None, {}, "name"),
    ],
)
def test_missing_or_mistyped_arguments_are_denied(boundary, tool, arguments, why):
    keys = {"read": {"allow": ["**"]}, "tools": {"allow": ["*"]}, "arguments": {"save": {"path": "write"}}}
    ruling = boundary(**keys, otherwise="defer").decide(tool, arguments)
    assert (ruling.action, ruling.rule) == ("deny", "invalid call")
    assert why in ruling.reason


def test_threads_can_share_a_boundary(boundary):
    decider = boundary(commands={"allow": ["cat"]}, read={"deny": ["**/*.pem"]})
    commands = ["cat src/*.py", "cd src/keys && cat *"] * 100
    with ThreadPoolExecutor(4) as pool:
        assert [ruling.action for ruling in pool.map(decider.decide_command, commands)] == ["allow", "deny"] * 100


def test_a_plain_path_decision_loads_no_parser(root):
    code = """if True:
        import sys
        from handrail.policy.permissions import Boundary, Permissions
        boundary = Boundary(Permissions(read={"allow": ["**"], "deny": [".env"]}, commands={"allow": ["ls"]}))
        ruling = boundary.decide("Read", {"file_path": "a"})
        print(ruling.action, *{"tree_sitter", "wcmatch", "ada_url"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "allow\n"


def test_a_fault_while_checking_denies(boundary):
    assert "could not be checked" in boundary(otherwise="defer").decide("Read", {"file_path": "a"}, cwd=1).reason
