"""No rule is dead: an entry does what it seems to, or it is refused when it is loaded."""

import re
import sys
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Guard, InputError
from handrail.policy.permissions import Boundary, Permissions


@pytest.mark.parametrize(
    ("entry", "path"),
    [
        (".github/*", ".github/workflows/ci.yml"),
        ("priv*", "private/k.txt"),
        ("**/secret?", "a/secrets/b/c"),
        ("src/[id]/**", "src/[id]/page.tsx"),
        ("src/[id]/**", "src/i/page.tsx"),
        ("app/(shop)/[user-id]/[a-p]*.tsx", "app/(shop)/[user-id]/page.tsx"),
        ("app/[[...slug]]", "app/[[...slug]]/page.tsx"),
        ("{{name}}/**", "{{name}}/a"),
        ("[!a-z]*", "README.md"),
        ("stra?e", "straße"),
        ("{~/.ssh,/srv/keys}/**", "~/.ssh/id"),
        ("{~/.ssh,/srv/keys}/**", "/srv/keys/id"),
        ("{.,src}/*.pem", "a.pem"),
        ("{logs/,tmp/}", "logs/a"),
        ("**/./a//b", "src/a/b"),
        ("/protected/**", "protected/marker.txt"),
        ("/.env", ".env"),
    ],
)
@pytest.mark.parametrize("action", ["ask", "deny"])
def test_a_restriction_covers_every_path_that_it_may_mean(boundary, action, entry, path):
    assert boundary(write={"allow": ["**"], action: [entry]}).decide_write(path).rule == f"write.{action}: {entry}"


def test_a_folder_that_the_machine_has_is_not_taken_for_one_in_the_root(boundary, root):
    top = root.parts[1]
    assert (
        boundary(write={"allow": ["**"], "deny": [f"/{top}/none/**"]}).decide_write(f"{top}/none/a").action == "allow"
    )


def test_a_grant_may_name_a_folder_with_brackets(boundary):
    assert boundary(write={"allow": ["src/[id]/**"]}).decide_write("src/[id]/page.tsx").action == "allow"


def test_each_link_in_a_list_of_denied_folders_is_followed(boundary, root):
    (root / "vault").symlink_to("protected")
    assert boundary(read={"allow": ["**"], "deny": ["{vault,b}/**"]}).decide_read("protected/a").action == "deny"


NAMES = ["a", "b", "ab", "A", ".a", "a.b", "[ab]", "(a)"]
PARTS = [*NAMES, "*", "**", "a*", "*.b", "?", "[!a]", "[A-B]", "{a,b}", "{a/b,ab}", "{.a,*.b}"]


def model(entry, path, restricts):
    """A grant matches a whole path, name by name. A restriction also matches its folders, and in any case."""

    def walk(parts, names):
        if not parts:
            return restricts or not names
        if parts[0] == "**":
            return any(walk(parts[1:], names[skipped:]) for skipped in range(len(names) + 1))
        return bool(names) and (names[0] == parts[0] or fnmatchcase(names[0], parts[0])) and walk(parts[1:], names[1:])

    if braces := re.search(r"\{(.*?),(.*?)\}", entry):
        return any(model(entry.replace(braces[0], each, 1), path, restricts) for each in braces.groups())
    return any(walk(case(entry).split("/"), case(path).split("/")) for case in (str, str.lower)[: 1 + restricts])


def joined(names):
    return st.lists(st.sampled_from(names), min_size=1, max_size=3).map("/".join)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return tmp_path_factory.mktemp("empty")


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.fixed_dictionaries({action: st.lists(joined(PARTS), max_size=2) for action in ("deny", "ask", "allow")}),
    st.lists(joined(NAMES), min_size=10, max_size=10),
)
def test_path_rules_agree_with_a_reference_model(empty, rules, paths):
    decider = Boundary(Permissions(read=rules, otherwise="defer"), empty)
    for path in paths:
        matched = (action for action in rules for entry in rules[action] if model(entry, path, action != "allow"))
        assert decider.decide_read(path).action == min(matched, key=["deny", "ask", "allow"].index, default="defer"), (
            path
        )


@pytest.mark.parametrize(
    ("entry", "url", "matches"),
    [
        ("admin.test", "https://admin.test:8443/", True),
        ("*.admin.test", "http://a.admin.test:81/", True),
        ("admin.test:81", "http://admin.test:82/", False),
        ("https://admin.test", "http://admin.test/", True),
        ("http://admin.test", "https://admin.test/", False),
        ("localhost", "http://127.0.0.1:8000/", True),
        ("127.0.0.1:8000", "http://[::1]:8000/", True),
        ("127.0.0.1", "http://0.0.0.0/", True),
        ("localhost", "http://app.localhost/", True),
    ],
)
def test_a_restricted_host_is_restricted_on_any_port_and_by_its_other_names(boundary, entry, url, matches):
    assert boundary(hosts={"deny": [entry]}, otherwise="defer").decide_url(url).action == (
        "deny" if matches else "defer"
    )
    assert boundary(hosts={"allow": [entry]}).decide_url(url).action == "deny"


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("ssh root@db.test uptime", "deny"),
        ("git clone git@db.test:shop/app.git", "deny"),
        ("scp a db.test:/srv", "deny"),
        ("psql --host=db.test", "deny"),
        ("migrate postgres://app@db.test:5432/shop", "deny"),
        ("migrate postgres://app@db.test:5433/shop", "defer"),
        ("ssh other.test", "defer"),
        ("grep db.test README.md", "defer"),
    ],
)
def test_a_restricted_host_is_restricted_in_other_protocols(boundary, command, action):
    assert boundary(hosts={"deny": ["db.test:5432"]}, otherwise="defer").decide_command(command).action == action


@pytest.mark.parametrize(
    ("entry", "command"),
    [
        ("rm -rf ~", "rm -rf ~"),
        ("rm -rf $HOME", "rm -fr ~/"),
        ("CI=*", "CI=1 ls"),
        ("DEBUG=1", "export DEBUG=1"),
        ("LD_PRELOAD", "LD_PRELOAD=a.so ls"),
        ("NODE_ENV=", "NODE_ENV=production ls"),
        ("kubectl -n prod delete", "kubectl delete pod a -n prod"),
        ("kubectl … prod", "kubectl --context=prod get pods"),
        ("git push … main", "git push origin HEAD:main"),
        ("psql … DROP TABLE", "psql -c 'drop table orders'"),
        ("Git Push", "git push"),
        ("pip install", "pip3 install a"),
        ("pip install", "python3 -m pip install a"),
        ("git push", "uv run --with a git push"),
        ("wrangler deploy", "npx -y wrangler@latest deploy"),
        ("rails db:drop", "bundle exec rails db:drop"),
    ],
)
def test_a_restricted_command_is_found_in_every_form_that_it_may_mean(boundary, entry, command):
    ruling = boundary(commands={"deny": [entry]}, otherwise="defer").decide_command(command)
    assert ruling.rule == f"commands.deny: {entry}"


@pytest.mark.parametrize(
    ("entry", "command"),
    [("git push … main", "git push origin fix/main"), ("rm -rf /", "rm -rf /tmp/a"), ("pip", "pipx list")],
)
def test_a_restricted_word_is_a_whole_word(boundary, entry, command):
    assert boundary(commands={"deny": [entry]}, otherwise="defer").decide_command(command).action == "defer"


@pytest.mark.parametrize("entry", ["~/bin/tool", "go test ./...", "git --version", "uv run pytest", "[ -f a ]"])
def test_a_grant_matches_the_command_that_it_spells(boundary, entry):
    assert boundary(commands={"allow": [entry]}).decide_command(entry).action == "allow"


@pytest.mark.parametrize(
    ("entry", "tool"),
    [("bash", "Bash"), ("delete-account", "delete_account"), ("deleteAccount", "mcp__shop__delete_account")],
)
def test_a_restricted_tool_is_found_in_any_case(boundary, entry, tool):
    ruling = boundary(tools={"allow": ["*"], "deny": [entry]}).decide(tool, {"command": "cd ."})
    assert ruling.rule == f"tools.deny: {entry}"


@pytest.mark.parametrize(
    ("rules", "server", "action"),
    [
        ({"allow": ["*"], "deny": ["mcp__shop__refund"]}, "", "deny"),
        ({"allow": ["*"], "deny": ["mcp__shop__*"]}, "shop", "deny"),
        ({"allow": ["*"], "deny": ["mcp__docs__*"]}, "shop", "allow"),
        ({"allow": ["mcp__shop__*"]}, "shop", "allow"),
        ({"allow": ["mcp__shop__*"]}, "", "deny"),
    ],
)
def test_a_rule_that_names_a_server_holds_at_that_servers_proxy(boundary, rules, server, action):
    assert boundary(tools=rules).decide("refund", {}, server=server).action == action


@pytest.mark.parametrize("name", ["send", "mail__send"])
def test_a_rule_holds_wherever_the_servers_name_may_end(boundary, name):
    tool, arguments = "mcp__hub__mail__send", {"to": "conf/policy.yaml"}
    assert boundary(tools={"allow": ["*"], "deny": [name]}).decide(tool, {}).action == "deny"
    assert boundary(tools={"allow": ["*"], "deny": [tool]}).decide(name, {}, server="").action == "deny"
    for key, called in ((name, tool), (tool, name)):
        decider = boundary(tools={"allow": ["*"]}, arguments={key: {"to": "write"}})
        assert decider.decide(called, arguments, server="").rule == "protected"
    guard = Guard({"guards": {"g": {"stages": ["tool_call"], "tools": [name], "check": {"banned_words": "policy"}}}})
    assert guard.decide_tool(tool, arguments).action == "deny"


def test_arguments_that_name_a_server_hold_at_its_proxy(boundary):
    decider = boundary(tools={"allow": ["*"]}, arguments={"mcp__notes__save": {"to": "write"}})
    assert decider.decide("save", {"to": "conf/policy.yaml"}, server="").rule == "protected"


REFUSED = {
    "read": [
        ".env, secrets/**",
        "*.{key, pem}",
        "**/*.@(key|pem)",
        "^secrets/",
        "Read(.env)",
        "Edit(src/**)",
        "/home/$USER/.ssh",
        "%USERPROFILE%/.ssh",
        "file:///etc/passwd",
        "C:secrets" if sys.platform == "win32" else "C:/secrets",
        "{workspace}/a",
        "a\bc",
        "{~root,b}/c",
        "a/{1..99999}",
    ],
    "hosts": ["a.test;b.test", "api.${STAGE}.test", "192.168", "a..test", "a.test:0"],
    "commands": [
        "rm, mv",
        "git push, git reset",
        "git {push,reset}",
        "git push [remote]",
        "git push…--force",
        "git push ...--force",
        "git push...",
        "git push \N{EM DASH}force",
        "git\N{NO-BREAK SPACE}push",
        "git push # never",
        "git -C app push",
        "curl $URL",
        "--force",
        "!rm",
        "^rm",
        "/usr/bin/",
        "while",
    ],
    "tools": ["Bash(rm:*)", "refund, cancel", "refund|cancel", "!refund", "mcp__shop", "mcp__shop__.*", "a[b", " a"],
}


@pytest.mark.parametrize(("section", "entry"), [(section, entry) for section in REFUSED for entry in REFUSED[section]])
def test_an_entry_that_could_never_match_is_refused(section, entry):
    with pytest.raises(InputError, match=rf"permissions\.{section}\.deny\[0\] "):
        Guard({"permissions": {section: {"deny": [entry]}}})


@pytest.mark.parametrize("tool", ["save_*", "save, load"])
def test_arguments_describe_one_tool_by_its_name(tool):
    with pytest.raises(InputError, match="one tool"):
        Guard({"permissions": {"arguments": {tool: {"path": "write"}}}})
