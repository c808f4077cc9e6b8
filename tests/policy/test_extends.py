import json
import random

import pytest

from handrail import Guard
from handrail.core.errors import InputError
from handrail.policy.loader import load_policy, reread

BASE = """
guards:
  pii: {check: no_pii, stages: [input, output], on_fail: redact}
  big: {check: {json_path: {path: $.n, max: 5}}, stages: [tool_call], tools: [pay, wire], message: No.}
permissions:
  read: {allow: ["**"], deny: [.env]}
  write: {allow: ["src/**"], ask: [notes.txt]}
  hosts: {allow: ["*.shop.test"]}
  commands: {allow: [git, ls], deny: [git push]}
  tools: {allow: [pay, "mcp__docs__*"]}
production_hosts: [shop.example]
limits: {characters: 1000}
"""
OWN = "from handrail import Verdict\ndef own(reply):\n    return Verdict.of({word!r} not in reply.text)\n"


@pytest.fixture
def child(tmp_path):
    def write(keys="", base=BASE):
        (tmp_path / "base.yaml").write_text(base)
        (file := tmp_path / "child.yaml").write_text(f"extends: base.yaml\n{keys}")
        return file

    return write


def shell(guard, command):
    return guard.decide_tool("Bash", {"command": command}).action


def test_a_child_has_the_rules_of_both(child):
    keys = """
guards: {words: {check: {banned_words: [zebra]}}, pii: {on_fail: block}}
permissions: {commands: {deny: [ls -R], ask: [git commit]}}
"""
    guard = Guard.load(child(keys))
    assert [guard.decide(text).rule for text in ("zebra", "ann@shop.test")] == ["words", "pii"]
    assert guard.decide("ann@shop.test", "input").action == "deny"
    commands = ("git status", "git push", "git commit", "ls -R")
    assert [shell(guard, each) for each in commands] == ["allow", "deny", "ask", "deny"]


LOOSER = {
    "mode: monitor": "mode",
    "guards: {pii: {on_fail: monitor}}": "guards.pii",
    "guards: {pii: {on_fail: ask}}": "guards.pii",
    "guards: {pii: {stages: [output]}}": "guards.pii",
    "guards: {pii: {check: no_secrets}}": "guards.pii",
    "guards: {big: {tools: [pay]}}": "guards.big",
    "guards: {big: {message: null}}": "guards.big",
    "permissions: {arguments: {pay: {file: read}}}": "permissions.arguments",  # It would grant mcp__x__pay.
    "permissions: {mode: monitor}": "permissions.mode",
    "permissions: {otherwise: ask}": "permissions.otherwise",
    "permissions: {root: src}": "permissions.root",
    "permissions: {arguments: {wipe: {}}}": "permissions.arguments",
    "permissions: {read: {allow: ['~/**']}}": "permissions.read.allow",
    "permissions: {read: {allow: ['{a,/etc}/**']}}": "permissions.read.allow",
    "permissions: {write: {allow: ['src*/**']}}": "permissions.write.allow",
    "permissions: {hosts: {allow: [shop.test]}}": "permissions.hosts.allow",
    "permissions: {hosts: {allow: ['a.shop.test:81']}}": "permissions.hosts.allow",
    "permissions: {commands: {allow: [git, rm]}}": "permissions.commands.allow",
    "permissions: {commands: {allow: []}}": "permissions.commands.allow",
    "permissions: {tools: {allow: ['mcp__*']}}": "permissions.tools.allow",
    "production_approvals: [{host: shop.example, approved_by: QA, expires: 2099-01-01}]": "production_approvals",
    "limits: {characters: 1001}": "limits.characters",
    "limits: {steps: 21}": "limits.steps",
}


@pytest.mark.parametrize(("keys", "key"), LOOSER.items())
def test_a_loosening_is_refused_unless_it_is_named_and_then_it_is_shown(child, keys, key):
    with pytest.raises(InputError, match=rf'child.yaml:2: .* add {key} under "loosens"'):
        load_policy(child(keys))
    assert f"base.yaml: {key} " in load_policy(child(f"{keys}\nloosens: [{key}]")).notices[0]


@pytest.mark.parametrize(
    "keys",
    [
        "guards: {pii: {stages: [input, output, tool_result], message: No.}, big: {tools: [pay, wire, x]}}",
        "permissions: {read: {allow: ['docs/*.md']}, write: {allow: ['src/{a,b}/**']}, root: .}",
        "permissions: {hosts: {allow: ['https://a.shop.test', '*.eu.shop.test']}, commands: {allow: [git log]}}",
        "permissions: {tools: {allow: [mcp__docs__find, 'mcp__docs__get_*']}}",
        "limits: {characters: 10}\nproduction_hosts: [more.example]\nmode: enforce",
    ],
)
def test_a_tightening_needs_no_word(child, keys):
    assert load_policy(child(keys)).notices == []


@pytest.mark.parametrize(("keys", "key"), [("otherwise: ask", "otherwise"), ("tools: {ask: [wipe]}", "tools.ask")])
def test_asking_loosens_a_base_that_defers_since_that_denies_outside_a_coding_agent(child, keys, key):
    base = "permissions: {otherwise: defer}"
    assert Guard.load(child(base=base)).decide_tool("wipe", {}).action == "deny"
    with pytest.raises(InputError, match=f"add permissions.{key} under"):
        load_policy(child(f"permissions: {{{keys}}}", base))


@pytest.mark.parametrize(
    ("check", "file", "contents"),
    [
        ("{python: 'checks.py:own'}", "checks.py", [OWN.format(word="a"), OWN.format(word="b")]),
        ("{json_schema: reply.json}", "reply.json", ['{"type": "object"}', '{"type": "array"}']),
    ],
)
def test_a_check_that_is_spelled_the_same_in_another_folder_is_another(tmp_path, check, file, contents):
    for folder, content, keys in zip(("shared", "team"), contents, ("", "extends: ../shared/policy.yaml"), strict=True):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text(content)
        (tmp_path / folder / "policy.yaml").write_text(f"{keys}\nguards: {{a: {{check: {check}}}}}")
    with pytest.raises(InputError, match="has another check"):
        load_policy(tmp_path / "team" / "policy.yaml")


def test_a_base_with_no_permissions_keeps_its_protection(child):
    with pytest.raises(InputError, match="protected from Write"):
        load_policy(child("permissions: {arguments: {Write: {}}}", "guards: {pii: {check: no_pii}}"))


def test_an_ask_opens_nothing_that_the_base_denies(child):
    keys = "permissions: {commands: {ask: [rm]}, hosts: {ask: [a.shop.test]}}"
    guard = Guard.load(child(keys))
    urls = ("http://a.shop.test", "http://a.shop.test:81")
    assert [guard.decide_tool("WebFetch", {"url": url}).action for url in urls] == ["ask", "deny"]
    assert shell(guard, "rm src/a") == "deny"
    opened = load_policy(child(f"{keys}\nloosens: permissions.commands.ask"))
    assert (shell(Guard(opened), "rm src/a"), "approve rm" in opened.notices[0]) == ("ask", True)


def test_no_child_that_loads_decides_a_call_more_leniently(child):
    chance, order, loaded = random.Random(2), ["deny", "ask", "allow"], 0
    entries = {
        "write": ["**", "src/**", "src/a/**", "src/*.py", "SRC/**", "notes.txt", "/tmp/**", "src"],
        "commands": ["git", "git log", "git … -p", "rm", "ls -a", "gitk"],
        "tools": ["pay", "p*", "PAY", "mcp__docs__a", "*"],
    }
    calls = [("Write", {"file_path": path, "content": ""}) for path in ("src/a/b", "SRC/a", "notes.txt", "src", "x")]
    calls += [("Bash", {"command": each}) for each in ("git log -p", "/x/git log", "rm src/a", "ls -a", "git push")]
    calls += [(tool, {"n": 1}) for tool in ("pay", "PAY", "put", "mcp__docs__a", "mcp__x__pay")]
    base = Guard.load(child())
    for _ in range(60):
        name = chance.choice(list(entries))
        lists = {action: chance.sample(entries[name], 1) for action in chance.sample(order, 2)}
        try:
            guard = Guard.load(child(f"permissions: {json.dumps({name: lists})}"))
        except InputError:
            continue
        loaded += 1
        for call in calls:
            assert order.index(guard.decide_tool(*call).action) <= order.index(base.decide_tool(*call).action), lists
    assert loaded > 20


def test_each_file_has_its_own_paths_and_all_are_hashed_and_protected(tmp_path):
    shared, team = tmp_path / "shared", tmp_path / "team"
    for folder in (shared, team):
        folder.mkdir()
        (folder / "checks.py").write_text(OWN.format(word=folder.name))
    (shared / "reply.json").write_text('{"type": "object"}')
    base = "guards:\n  a: {check: {python: 'checks.py:own'}}\n  c: {check: {json_schema: reply.json}, stages: input}\n"
    (shared / "base.yaml").write_text(base)
    (file := team / "policy.yaml").write_text(
        "extends: ../shared/base.yaml\nguards: {b: {check: {python: 'checks.py:own'}}}\n"
        "permissions: {root: .., write: {allow: ['**']}}"
    )
    policy = load_policy(file)
    guard = Guard(policy)
    assert [guard.decide(text).rule for text in ("shared", "team")] == ["a", "b"]
    files = [each for folder in (shared, team) for each in folder.iterdir() if each.is_file()]
    assert {each.resolve() for each in policy.files} == set(files)
    assert {guard.decide_tool("Write", {"file_path": str(each), "content": ""}).rule for each in files} == {"protected"}
    (shared / "base.yaml").write_text(base + "limits: {steps: 3}")
    assert reread(policy).hash != policy.hash


def test_relative_paths_under_two_roots_are_refused(tmp_path, child):
    (tmp_path / "team").mkdir()
    (file := tmp_path / "team" / "policy.yaml").write_text("extends: ../child.yaml\npermissions: {read: {deny: [a]}}")
    child()
    with pytest.raises(InputError, match=r'policy.yaml:2: .* Give it a "root"'):
        load_policy(file)


def test_a_grandchild_shows_what_its_base_loosened(tmp_path, child):
    child("mode: monitor\nloosens: [mode]")
    (file := tmp_path / "leaf.yaml").write_text("extends: child.yaml")
    assert (load_policy(file).mode, len(load_policy(file).notices)) == ("monitor", 2)
    file.write_text("extends: child.yaml\nmode: enforce")
    assert shell(Guard.load(file), "git push") == "deny"


def test_a_child_cannot_swap_the_judge_of_its_base(child):
    def judge(name):
        return f"judge: {{base_url: 'http://127.0.0.1:9/v1', model: {name}}}\n"

    base, own = judge("strict") + "guards: {a: {check: no_toxicity}}", "guards: {b: {check: no_toxicity}}"
    for keys, models in ((own, ["strict", "strict"]), (judge("lax") + own, ["strict", "lax"])):
        guards = load_policy(child(keys, base)).guards.values()
        assert [guard.check.parameters["model"].model for guard in guards] == models
    with pytest.raises(InputError, match="has another check"):
        load_policy(child(judge("lax") + "guards: {a: {check: no_toxicity}}", base))


@pytest.mark.parametrize(
    ("base", "error"),
    [
        ("extends: child.yaml", r"base.yaml:1: .*circle: .*child.yaml extends .*base.yaml extends .*child.yaml"),
        ("extends: gone.yaml", r'base.yaml:1: .*"gone.yaml", which is no file'),
        ("extends: [a, b]", r"base.yaml:1: .*one policy file"),
        ("extends:", r"base.yaml:1: .*one policy file"),
        ("\nguards: {a: {check: no_pi}}", r'base.yaml:2: guard "a".*no_pii'),
        ("loosens: [mode]", r"base.yaml:1: .*extends no base"),
    ],
)
def test_an_error_names_the_file_that_has_it(child, base, error):
    with pytest.raises(InputError, match=error):
        load_policy(child(base=base))


def test_keys_in_python_extend_a_file(child):
    base = child().with_name("base.yaml")
    assert Guard({"extends": base}).decide("ann@shop.test").rule == "pii"
    with pytest.raises(InputError, match="loosens"):
        Guard({"extends": str(base), "mode": "monitor"})
